"""Seeded matrices, and comparisons with NumPy whose tolerance follows the dtype."""

import numpy as np

import rtckern as rk
from tests.support.parity import placed

# Of the largest element of a result. These allow for sums of a few hundred terms, in any order.
TOLERANCES = {2: 2e-3, 4: 1e-5, 8: 1e-12}


def random(*shape, dtype="float64", seed=0):
    generator = np.random.default_rng([seed, *shape])
    kind = np.dtype(dtype).kind
    if kind in "biu":
        return generator.integers(
            0 if kind in "bu" else -100, 2 if kind == "b" else 100, shape, dtype
        )
    values = generator.standard_normal(shape)
    return np.asarray(
        values + 1j * generator.standard_normal(shape) if kind == "c" else values, dtype
    )


def well_conditioned(*shape, dtype="float64"):
    """The largest elements lie off the diagonal, so a solver has to exchange rows."""
    size = shape[-1]
    return (random(*shape, dtype=dtype) + (3 + size) * np.roll(np.eye(size), 1, 0)).astype(dtype)


def positive_definite(*shape, dtype="float64"):
    a = random(*shape, dtype=dtype)
    return (a @ a.mT.conj() + shape[-1] * np.eye(shape[-1])).astype(dtype)


def assert_close(actual, expected):
    if isinstance(expected, tuple | list):
        assert type(actual) is type(expected)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_close(ours, theirs)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected, strict=True)
        return
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    tolerance = TOLERANCES[expected.real.itemsize] * float(largest)
    np.testing.assert_allclose(actual, expected, 0, tolerance, strict=True)


def check(function, *arguments, places=(rk.to_device,)):
    """Compare the results and the arguments afterwards. The third call takes the fast path."""
    kernel, theirs = rk.fuse(function), placed(arguments, np.copy)
    with np.errstate(all="ignore"):
        expected = function(*theirs)
    for place in places:
        for _ in range(3):
            ours = placed(arguments, place)
            result = kernel(*ours)
            if expected is not None:
                assert_close(result, expected)
            assert_close(ours, theirs)
    return kernel


def steps_of(function, *arguments):
    """Return the loop or the library of each step."""
    return [launch.loop for launch in rk.fuse(function).explain(*arguments).launches]
