"""Inputs at which other libraries' formulas go wrong. The values are mpmath's or NumPy's."""

from math import inf, nan

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import assert_same, ulp_distance

f16, f32, f64, i32, i64, u32, u64 = (
    np.float16,
    np.float32,
    np.float64,
    np.int32,
    np.int64,
    np.uint32,
    np.uint64,
)

# The op, its operands (each becomes an array), and the result.
CLOSE = [
    ("logaddexp", f32(89), f32(89), f32(89.693146)),
    ("logaddexp", f64(710), f64(710), f64(710.6931471805599)),
    ("logaddexp", f64(-750), f64(-750), f64(-749.3068528194401)),
    ("logaddexp", f64(0), f64(-40), f64(4.248354255291589e-18)),
    ("log_sigmoid", f32(-89), f32(-89)),
    ("log_sigmoid", f32(-120), f32(-120)),
    ("log_sigmoid", f32(20), f32(-2.0611537e-9)),
    ("log_sigmoid", f64(-710), f64(-710)),
    ("log_sigmoid", f64(40), f64(-4.248354255291589e-18)),
    ("log_sigmoid_backward", f32(1), f32(20), f32(2.0611537e-9)),
    ("log_sigmoid_backward", f32(1), f32(-inf), f32(1)),
    ("softrelu", f32(-20), f32(2.0611537e-9)),
    ("softrelu", f64(-40), f64(4.248354255291589e-18)),
    ("softrelu", f64(21), f64(21.000000000758256)),
    ("softplus", f32(100), f32(100)),
    ("mish", f32(-20), f32(-4.122307e-8)),
    ("sigmoid", f32(-89), f32(2.227364e-39)),
    ("gelu", f64(1), f64(0.8413447460685429)),
    ("gelu", f64(-10), f64(-7.619853024160526e-23)),
    ("gelu", f32(-6), f32(-5.9195258e-9)),
    ("gelu", f32(-5.25), f32(-3.9926041e-7)),
    ("gelu", f32(-7), f32(-8.958688e-12)),
    ("digamma", f64(0.5), f64(-1.9635100260214235)),
    ("digamma", f64(1e39), f64(89.80081862676778)),
    ("digamma", f32(1.4616321), f32(-1.2036052e-8)),
    ("sqrt", i32(2), f64(2**0.5)),
    ("exp", i32(2), f64(7.38905609893065)),
    ("hypot", i32(1), i32(1), f64(2**0.5)),
    ("sigmoid", i32(1), f64(0.7310585786300049)),
    ("softsign", i32(3), f64(0.75)),
]
EXACT = [
    ("ldexp", f64(1e-300), i32(1100), f64(1.3582985290493859e31)),
    ("ldexp", f64(0), i32(1100), f64(0)),
    ("ldexp", f64(1e300), i32(-1100), f64(7.362151829022863e-32)),
    ("ldexp", f32(0.5), i32(128), f32(1.7014118e38)),
    ("clip", f64(1), f64(0), f64(0.1), f64(0.1)),
    ("clip", f64(1e300), f64(0), f64(1e200), f64(1e200)),
    ("clip", f64(5), f64(nan), f64(1e9), f64(nan)),
    ("clip", f64(0), f64(3), f64(1), f64(1)),
    ("clip", i32(2**30), i32(0), i32(16777217), i32(16777217)),
    ("floor_divide", f32(1), f32(0.1), f32(9)),
    ("floor_divide", f64(1), f64(0.1), f64(9)),
    ("floor_divide", i64(2**53 + 1), i64(1), i64(2**53 + 1)),
    ("floor_divide", i32(7), i32(0), i32(0)),
    ("floor_divide", i32(-(2**31)), i32(-1), i32(-(2**31))),
    ("smooth_l1", f32(0), f32(1e20), f32(0)),
    ("radians", f64(3), f64(0.05235987755982989)),
    ("mod", i64(2**53 + 1), i64(2), i64(1)),
    ("fmod", i64(2**53 + 1), i64(2), i64(1)),
    ("mod", f64(1), f64(0), f64(nan)),
    ("mod", f64(nan), f64(0), f64(nan)),
    ("mod", f64(4), f64(-2), f64(-0.0)),
    ("mod", f64(-0.0), f64(2), f64(0)),
    ("mod", f64(3), f64(inf), f64(3)),
    ("mod", f64(-3), f64(inf), f64(inf)),
    ("mod", f64(1e17), f64(3), f64(1)),
    ("fmod", f64(1), f64(0), f64(nan)),
    ("abs", i64(-(2**53) - 1), i64(2**53 + 1)),
    ("abs", i32(-(2**31)), i32(-(2**31))),
    ("power", i32(3), i32(16), i32(43046721)),
    ("power", i32(2), i32(-1), i32(0)),
    ("power", i64(3), i64(39), i64(4052555153018976267)),
    ("div", i32(-7), i32(2), f64(-3.5)),
    ("reciprocal", i32(0), i32(0)),
    ("gcd", i32(-(2**31)), i32(6), i32(2)),
    ("gcd", i32(6), i64(2**32 + 2), i64(6)),
    ("lcm", i32(3), i64(2**31), i64(6442450944)),
    ("add", i32(-2), u32(1), i64(-1)),
    ("max", i32(-1), u32(1), i64(1)),
    ("max", f64(nan), f64(1), f64(nan)),
    ("max", f64(1), f64(nan), f64(nan)),
    ("np_equal", i64(2**24 + 1), f32(2**24), np.False_),
    ("np_less", u64(2**63), i64(0), np.False_),
    ("left_shift", i32(1), i32(32), i32(0)),
    ("left_shift", i32(1), i32(-1), i32(0)),
    ("left_shift", i64(1), i64(2**32), i64(0)),
    ("right_shift", i64(8), i64(2**32 + 1), i64(0)),
    ("copysign", f64(1), f64(-0.0), f64(-1)),
    ("copysign", f64(-0.0), f64(1), f64(0)),
    ("copysign", f64(1), f64(nan), f64(1)),
    ("sign", f64(nan), f64(nan)),
    ("digamma", f64(0), f64(-inf)),
    ("digamma", f64(-0.0), f64(inf)),
    ("digamma", f64(-1), f64(nan)),
    ("digamma", f64(-inf), f64(nan)),
    ("gammaln", f64(-inf), f64(inf)),
    ("mul", f32(2.0**-126), f32(0.25), f32(2.0**-128)),
    ("gelu", f32(-inf), f32(-0.0)),
    ("gelu", f32(inf), f32(inf)),
    ("silu", f32(-inf), f32(-0.0)),
    ("silu", f32(inf), f32(inf)),
    ("gelu", f16(-inf), f16(-0.0)),
    ("silu", f16(-inf), f16(-0.0)),
    ("threshold", f32(nan), f32(1), f32(5), f32(nan)),
]


def _results(rows):
    """Each row with its result. Rows share kernels, twelve at a time."""
    for start in range(0, len(rows), 12):
        batch, calls, arrays = rows[start : start + 12], [], []
        for name, *operands, _ in batch:
            calls.append(
                f"{name}({', '.join(f'x{len(arrays) + n}' for n in range(len(operands)))})"
            )
            arrays += [np.array([operand]) for operand in operands]
        yield from zip(batch, rk.apply(", ".join([*calls, "x0"]), arrays), strict=False)


def test_close_values(target):
    for row, result in _results(CLOSE):
        assert result.dtype == row[-1].dtype, row
        assert ulp_distance(result, [row[-1]]) <= 8, row


def test_exact_values(target):
    for row, result in _results(EXACT):
        assert_same(result, [row[-1]], what=str(row))


def test_a_double_is_rounded_once_to_float16(target):
    value = 1 + 2.0**-11 + 2.0**-30
    assert_same(rk.identity(f64([value]), out_dtype=f16), f16([1.0009765625]))
    assert_same(rk.identity(value, out=np.empty(1, f16)), f16([1.0009765625]))
    assert_same(rk.apply(f"x + astype({value!r}, 'float16')", f16([0])), f16([1.0009765625]))


def test_float_to_integer_saturates(target):
    assert_same(rk.astype(f32([nan, 3e9, -3e9]), "int32"), i32([0, 2**31 - 1, -(2**31)]))


def test_products_are_not_contracted_unless_asked(target):
    x = f32([4097])
    assert_same(rk.apply("a*b - c*d", x, x, x, x), f32([0]))
    assert_same(rk.apply("fma(a, a, -(a * a))", x), f32([1]))
    assert rk.fuse("a*b - c*d", fast_math=True)(x, x, x, x)[0] in (-1, 0, 1)


@pytest.mark.parametrize(
    ("name", "operands"),
    [
        ("ldexp", [f64([1]), 0.5]),
        ("gcd", [f32([1])] * 2),
        ("lcm", [f32([1])] * 2),
        ("bitwise_not", [f32([1])]),
    ],
)
def test_floats_are_refused_where_integers_are_meant(name, operands):
    with pytest.raises(TypeError, match=f"{name} cannot take"):
        rk.apply(name, operands, device="cpu")
