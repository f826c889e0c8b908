"""The benchmark's formulas, and random ones: their values, their gradients and their bytes."""

import statistics

import numpy as np
import pytest

import rtckern as rk
from benchmarks.programs.formulas import held_out, tuned
from benchmarks.programs.formulas.generated import random_formula
from benchmarks.programs.namespaces import (
    numpy_namespace,
    rtckern_namespace,
    torch_namespace,
    with_namespace,
)
from tests.support.helpers import BF16, host, on_device

torch = pytest.importorskip("torch")

REAL = [*tuned.FORMULAS, *held_out.FORMULAS]
RANDOM = [random_formula(seed) for seed in range(100, 140)]
_MOST_BYTES = 1.15
_READ_TWICE = ("response_norm",)  # each element waits for a whole image of over a megabyte


def each(formulas):
    return pytest.mark.parametrize("formula", formulas, ids=lambda formula: formula.name)


def fused(formula):
    return rk.fuse(with_namespace(formula.function, rtckern_namespace()))


def small_sizes(formula):
    """Rows keep their real lengths, and there are few of them."""
    sizes = formula.sizes(0, most_count=100 if formula.is_all_pairs else 3)
    if "s" in sizes and "h" in sizes:
        sizes |= {"h": 2, "s": min(sizes["s"], 200)}
    return sizes | ({"v": 999} if formula.name == "embed_and_norm" else {}) | _few_tokens(sizes)


def _few_tokens(sizes):
    return {"s": 5} if "s" in sizes and "v" in sizes else {}


def small_tensors(formula):
    generator = torch.Generator().manual_seed(0)
    return [data.draw(generator) for data in formula.data(small_sizes(formula))]


def as_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(BF16)
    return tensor.numpy()


def assert_close(actual, expected):
    actual, expected = host(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if actual.itemsize == 1:
        # A code may differ where the last bit of a sum or a function decides it.
        assert np.mean(actual.view("u1") != expected.view("u1")) < 2e-4
    else:
        allowed = 2**-7 if actual.dtype == BF16 else 2e-5
        wanted = expected.astype("f8")
        typical = np.sqrt(np.mean(wanted[np.isfinite(wanted)] ** 2))
        np.testing.assert_allclose(actual.astype("f8"), wanted, allowed, allowed * typical)


@each([*REAL, *RANDOM])
def test_values_are_numpys(target, formula):
    arrays = list(map(as_numpy, small_tensors(formula)))
    wide = [array.astype("f4") if array.dtype == BF16 else array for array in arrays]
    results = fused(formula)(*on_device(*arrays, None)[:-1])
    expected = formula.function(numpy_namespace(), *wide)
    pairs = (
        zip(results, expected, strict=True)
        if isinstance(expected, tuple)
        else [(results, expected)]
    )
    for result, wanted in pairs:
        assert_close(result, wanted)


@each(
    [
        *(formula for formula in REAL if formula.gradients),
        *(f._replace(gradients=("x", "w")) for f in RANDOM[:20]),
    ]
)
def test_gradients_are_torchs(target, formula):
    tensors = small_tensors(formula)
    wide = {
        name: tensor.double().requires_grad_() if tensor.is_floating_point() else tensor
        for name, tensor in zip(formula.operands, tensors, strict=True)
    }
    result = formula.function(torch_namespace(), *wide.values())
    upstream = (
        torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).bfloat16().float()
    )
    expected = torch.autograd.grad(
        result, [wide[name] for name in formula.gradients], upstream.double()
    )
    arrays = on_device(*map(as_numpy, [*tensors, upstream]))
    gradients = fused(formula).grad(formula.gradients)(*arrays)
    for gradient, wanted in zip(
        gradients if len(expected) > 1 else [gradients], expected, strict=True
    ):
        assert_close(gradient, wanted.numpy())


def without_data(shape, dtype):
    strides = np.cumprod([np.dtype(dtype).itemsize, *shape[:0:-1]])[::-1][: len(shape)]
    return np.lib.stride_tricks.as_strided(np.empty(64, dtype), shape, strides)


def bytes_over_the_least(formula):
    kernel, sizes = fused(formula), formula.sizes(0)
    arrays = [without_data(data.shape, data.dtype) for data in formula.data(sizes)]
    plans = [kernel.explain(*arrays)]
    if formula.gradients:
        tensors = [
            torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="meta")
            for array in arrays
        ]
        result = formula.function(torch_namespace(), *tensors)
        upstream = without_data(result.shape, str(result.dtype).removeprefix("torch."))
        plans.append(kernel.grad(formula.gradients).explain(*arrays, upstream))
    moved, least = (
        sum(getattr(plan, name) for plan in plans) for name in ("bytes_moved", "least_bytes")
    )
    return moved / least


@each([f for f in REAL if not (f.is_all_pairs or f.name in _READ_TWICE)])
def test_hardly_more_than_the_least_bytes_are_moved(formula):
    assert bytes_over_the_least(formula) <= _MOST_BYTES


def test_random_formulas_move_hardly_more():
    """A few do not fuse, such as sums down the columns of a rolled scan."""
    ratios = [bytes_over_the_least(random_formula(seed)) for seed in range(100, 250)]
    assert statistics.geometric_mean(ratios) <= 1.05
    assert np.mean(np.array(ratios) <= _MOST_BYTES) > 0.95
