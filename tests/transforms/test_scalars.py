"""Weak scalars, typed scalars, and 16-bit floats within an expression."""

import enum
import math
import operator

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import assert_same, compiles, edge_values, on_device, refused

f32 = np.float32


def test_scalars_do_not_widen(target):
    x = f32([1, 3])
    assert_same(rk.apply("x * (0.5 * h)", x, 3.0), f32([1.5, 4.5]))
    assert_same(
        rk.apply("x / sqrt(s) * log(big)", x, 2.0, 1e300), x / math.sqrt(2) * math.log(1e300)
    )
    assert_same(rk.apply("x * where(x > 2, 1.0, where(x > 0, s, 7))", x, 0.1), x * f32([0.1, 1]))
    assert_same(rk.apply("x * erf(s)", x, 0.5), x * math.erf(0.5))
    assert_same(rk.apply("where(x > 2, 1.0, 0.5)", x), np.array([0.5, 1]))


def test_numpy_scalars_and_0d_arrays_are_typed(target):
    x = on_device(f32([1, 3]))
    for scalar in (np.float64(0.1), np.array(0.1), rk.to_device(np.array(0.1))):
        assert_same(rk.mul(x, scalar), f32([1, 3]) * np.float64(0.1))
    assert_same(rk.add(np.int8([1]), enum.IntEnum("Level", "LOW").LOW), np.int8([2]))


def test_a_new_value_never_recompiles(target):
    x, kernel = on_device(np.array([5.0])), rk.fuse("minimum(x, c) + 0 * x")
    kernel(x, 0.5)
    before = compiles()
    assert [kernel(x, c).item() for c in (1.0, 2.0, 3.0, -0.0, math.inf)] == [1, 2, 3, 0, 5]
    assert compiles() == before


def test_operators_among_scalars_follow_python(target):
    x, kernel = on_device(np.int32([10])), rk.fuse("x * (a ** b)")
    for a, b in [(2, 3), (2, -1), (2, 2), (True, True)]:
        assert_same(kernel(x, a, b), np.int32([10]) * a**b)
    assert_same(rk.apply("x + (n * n) // (n * n - 1)", x, 2**100), np.int32([11]))


@pytest.mark.parametrize(
    ("text", "value", "builtin", "match"),
    [
        ("x * (1 / s)", 0, ZeroDivisionError, "1 / s"),
        ("x * s ** 0.5", -1.0, ValueError, "complex"),
        ("x * s ** s ** s", 9, OverflowError, "1024 bits"),
        ("x * (1 << s)", 10**12, OverflowError, "1024 bits"),
        ("x * 10.0 ** s", 400, OverflowError, "scalars"),
        ("x * s", 10**400, OverflowError, "s is too large"),
    ],
)
def test_host_arithmetic_errors(text, value, builtin, match):
    with refused(builtin, match):
        rk.apply(text, f32([1]), value, device="cpu")


def test_integers_out_of_range(target):
    x = on_device(np.uint8([0, 7, 255]))
    assert_same(rk.add(x, 3), np.uint8([3, 10, 2]))
    for call in (
        lambda: rk.add(x, 300),
        lambda: rk.apply("x + 300", x),
        lambda: rk.where(x, x, -1),
    ):
        with refused(OverflowError, "(300|-1).*uint8"):
            call()
    assert_same(rk.apply("x + where(x, 300, 0)", x), np.int64([0, 307, 555]))
    assert_same(rk.div(x, 300), np.uint8([0, 7, 255]) / 300)
    assert_same(rk.clip(x, -5, 300), np.uint8([0, 7, 255]))
    assert_same(rk.logical_and(x, 256), [False, True, True])


@pytest.mark.parametrize("dtype", ["uint8", "int64", "uint64"])
def test_comparisons_take_any_integer(target, dtype):
    x = edge_values(dtype)
    kernel = rk.fuse("x < c, x <= c, c == x, x != c, c > x, x >= c, x < 2**70, -300 < x")
    tests = (operator.lt, operator.le, operator.eq, operator.ne, operator.lt, operator.ge)
    for c in (-(2**80), -(2**63), -1, 0, 7, 255, 256, 2**63, 2**64 - 1, 2**64):
        expected = [*(test(x, c) for test in tests), x < 2**70, x > -300]
        for result, wanted in zip(kernel(x, c), expected, strict=True):
            assert_same(result, wanted)


def test_integer_powers(target):
    x = np.int32([2, 5])
    assert_same(rk.power(x, -1.0), [0.5, 0.2])
    assert_same(rk.power(x, 2), x**2)
    for exponent in (-1, np.int32(-1), np.array(-1)):
        with refused(ValueError, "negative power"):
            rk.power(x, exponent)
    with refused(ValueError, "negative power"):
        rk.apply("x ** -1", x)


def test_a_scalar_too_large_for_float32_is_infinite(target):
    assert_same(rk.mul(f32([1, -1]), 1e300), f32([np.inf, -np.inf]))


def test_constants_are_told_apart_by_type_and_bits(target):
    x = np.int8([1])
    results = rk.apply("x * 1, x * 1.0, copysign(x, 0.0), copysign(x, -0.0), (x > 0) + True", x)
    for result, expected in zip(results, [x, [1.0], [1.0], [-1.0], [True]], strict=True):
        assert_same(result, expected)


def test_float16_is_computed_in_float32(target):
    x = np.float16([1024, 0.1, 60000])
    wide = x.astype(f32)
    scaled, squared, rounded, equal = rk.apply(
        "x / 131072.0, x * x / x, astype(x * x, 'float16') / x, x * 3 == astype(x * 3, 'float16')",
        x,
    )
    assert_same(scaled, (wide / f32(131072)).astype("f2"))
    assert_same(squared, (wide * wide / wide).astype("f2"))
    with np.errstate(over="ignore"):
        assert_same(rounded, x * x / x)
    assert equal.all()
    assert_same(rk.equal(x, 0.1), x == 0.1)


def test_scalars_alone_give_a_0d_result(target):
    assert_same(rk.add(1, 2.5), 3.5)
    assert_same(rk.div(1.0, 0.0), np.inf)
    assert isinstance(rk.add(f32(1), 2), np.ndarray)
    assert_same(rk.apply("a + 1", 2, shape=(2, 3)), np.full((2, 3), 3))


def test_constants_keep_their_digits_under_numpys_legacy_printing(target):
    x = np.ones(3, f32)
    with np.printoptions(legacy="1.13"):
        assert_same(rk.fuse("x * 0.123456789")(x), x * f32(0.123456789))
