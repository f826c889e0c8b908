"""Solvers and image pipelines in tiles, beside the untiled plan and `jax.jit`."""

from unittest import mock

import numpy as np

import rtckern as rk
from benchmarks.stencil_functions import CASES
from benchmarks.timing import Row, empty_caches, microseconds, seconds
from rtckern.frontend.python.loops import SHORT
from rtckern.fusion import plan


class _Mutable(np.lib.mixins.NDArrayOperatorsMixin):
    """This lets NumPy's source, with its assignments, run on JAX's arrays."""

    def __init__(self, array):
        self.array = array

    def __getitem__(self, key):
        return _Mutable(self.array[key])

    def __setitem__(self, key, value):
        self.array = self.array.at[key].set(_plain(value))

    def copy(self):
        return _Mutable(self.array)

    def __array_function__(self, function, types, args, keywords):
        import jax.numpy as jnp

        return _Mutable(getattr(jnp, function.__name__)(*map(_plain, args), **keywords))

    def __array_ufunc__(self, ufunc, method, *args, out=None):
        return self.__array_function__(ufunc, (), args, {})


def _plain(value):
    return value.array if isinstance(value, _Mutable) else value


def _arrays(case, seed):
    count = case.array_count
    return [rk.uniform(case.shape, dtype=case.dtype, seed=seed + n) for n in range(count)]


def _in_jax(case, arrays):
    """Return the time of a call, in which JAX may reuse the memory of what is assigned to."""
    import jax

    jax.config.update("jax_enable_x64", True)

    def whole(*given):
        fields = list(map(_Mutable, given))
        results = case.function(*fields, case.steps)
        results = results if isinstance(results, tuple) else [results]
        return tuple(map(_plain, fields)), list(map(_plain, results))

    jitted, state = jax.jit(whole, donate_argnums=range(len(arrays))), []
    state[:] = (jax.numpy.copy(jax.dlpack.from_dlpack(array)) for array in arrays)

    def call():
        state[:], results = jitted(*state)
        return state, results

    return microseconds(call, calls=3, rounds=3, wait=jax.block_until_ready)


def _as_numpy(results):
    parts = results if isinstance(results, tuple | list) else [results]
    return [x.to_numpy() if isinstance(x, rk.DeviceArray) else x for x in parts]


def _check(case):
    """Compare with NumPy on a grid that is just large enough for tiles."""
    shrink = (plan.LEAST_TILED * 2 / np.prod(case.shape)) ** (1 / sum(n > 3 for n in case.shape))
    small = case._replace(shape=tuple(int(n * shrink) if n > 3 else n for n in case.shape))
    ours, steps = _arrays(small, 0), min(case.steps, 12)
    theirs = _as_numpy(ours)
    actual, expected = rk.fuse(case.function)(*ours, steps), case.function(*theirs, steps)
    np.testing.assert_equal(_as_numpy(actual) + _as_numpy(ours), _as_numpy(expected) + theirs)


def _row(case, run):
    _check(case)
    arrays, kernel = _arrays(case, run.seed), rk.fuse(case.function)
    floor = case.steps * case.passes * arrays[0].nbytes / run.rate
    with empty_caches():
        rk.synchronize()
        first_call = seconds(kernel, *arrays, case.steps)

    def over_the_floor(kernel):
        calls = 1 if case.steps > SHORT else 5
        return microseconds(lambda: kernel(*arrays, case.steps), calls, rounds=3) / floor

    figures = {"rtckern": over_the_floor(kernel)}
    with mock.patch.object(plan, "LEAST_TILED", 1 << 60):
        figures["untiled"] = over_the_floor(rk.fuse(case.function))
    if run.has("jax") and case.steps <= SHORT:
        figures["jax.jit"] = _in_jax(case, arrays) / floor
    figures["first call, in s"] = first_call
    figures["arrays of scratch"] = (
        kernel.explain(*arrays, case.steps).scratch_bytes / arrays[0].nbytes
    )
    steps = f"{case.steps} step{'s' * (case.steps > 1)}"
    return Row(f"{case.function.__name__}, {case.dtype} {case.shape}, {steps}", figures)


def stencils(run, *, are_held_out):
    return (_row(case, run) for case in CASES if case.is_held_out == are_held_out)


def _misfit(u, conductivity, steps):
    u = u.copy()
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += conductivity[1:-1, 1:-1] * (around - 4 * u[1:-1, 1:-1])
    return ((u - 0.5) ** 2).sum()


def solver_gradient(run, steps=2000):
    u, conductivity = (rk.uniform((2048, 2048), 0, top, dtype="float64") for top in (1, 0.2))

    def for_each_step(kernel, *upstream):
        return microseconds(lambda: kernel(u, conductivity, steps, *upstream), 1, rounds=1) / steps

    figures = {
        "forward": for_each_step(rk.fuse(_misfit)),
        "gradient": for_each_step(rk.fuse(_misfit).grad("conductivity"), 1.0),
    }
    with mock.patch.object(plan, "LEAST_TILED", 1 << 60):
        figures["untiled"] = for_each_step(rk.fuse(_misfit).grad("conductivity"), 1.0)
    yield Row(f"heat, float64 {u.shape}, {steps} steps", figures)
