"""Every op's dtypes, and the exact ops' values, against NumPy."""

import inspect
import itertools

import numpy as np
import pytest

import rtckern as rk
from rtckern.ops import BUILTIN
from tests.support.helpers import (
    BF16,
    FLOATS,
    INTEGERS,
    REALS,
    assert_same,
    edge_values,
    on_device,
    refused,
    sample,
)
from tests.support.oracles import (
    APPROXIMATE,
    ELSEWHERE,
    EXACT,
    EXACT_BINARY,
    FREE_ZERO_SIGN,
    INTEGER_POWERS,
)

UFUNCS = {
    name: oracle.wide
    for name, oracle in APPROXIMATE.items()
    if oracle.wide is getattr(np, name, None)
} | {"float_power": np.float_power}


def _expected(oracle, operands):
    """NumPy's results as a tuple, or None if it refuses these dtypes."""
    try:
        with np.errstate(all="ignore"):
            results = oracle(*operands)
    except TypeError:
        return None
    return results if isinstance(results, tuple) else (results,)


def _check_values(oracles, operands):
    expected = {
        name: outcome
        for name, oracle in oracles.items()
        if (outcome := _expected(oracle, operands))
    }
    args = ", ".join("abc"[: len(operands)])
    lines, outputs = [], []
    for name, results in expected.items():
        names_here = [f"{name}_{n}" for n in range(len(results))]
        lines.append(f"{', '.join(names_here)} = {name}({args})")
        outputs += names_here
    results = iter(
        rk.apply(
            "\n".join([*lines, ", ".join(outputs)]), [on_device(operand) for operand in operands]
        )
    )
    for name, wanted in expected.items():
        for part in wanted:
            assert_same(next(results), part, signed_zeros=name not in FREE_ZERO_SIGN, what=name)


def test_every_op_has_an_oracle():
    covered = {name.partition("(")[0] for name in APPROXIMATE}.union(*EXACT.values(), ELSEWHERE)
    assert {op.name for op in BUILTIN.values() if op.public} == covered


@pytest.mark.parametrize("dtype", REALS, ids=str)
@pytest.mark.parametrize("arity", EXACT)
def test_exact_ops(target, arity, dtype):
    values = edge_values(dtype)
    values = values[::3] if arity == 3 and len(values) > 2 else values
    operands = [grid.ravel() for grid in np.meshgrid(*[values] * arity)]
    powers = INTEGER_POWERS if arity == 2 and dtype.kind != "f" else {}
    _check_values(EXACT[arity] | powers, operands)


@pytest.mark.parametrize(
    "pair",
    [
        "int32 uint32",
        "int64 uint64",
        "uint64 int8",
        "int64 float32",
        "bool float16",
        "float64 int32",
        "int8 uint8",
        "float16 float32",
    ],
)
def test_exact_ops_on_mixed_dtypes(target, pair):
    grids = np.meshgrid(*map(edge_values, pair.split()))
    _check_values(EXACT_BINARY, [grid.ravel() for grid in grids])


def test_exact_ops_on_bfloat16_are_float32_rounded_once(target):
    a, b = (grid.ravel() for grid in np.meshgrid(*[edge_values(BF16)] * 2))
    names = ["add", "sub", "mul", "div", "mod", "floor_divide", "copysign", "less", "equal"]
    results = rk.apply(", ".join(f"{name}(a, b)" for name in names) + ", nextafter(a, b)", a, b)
    with np.errstate(all="ignore"):
        for name, result in zip(names, results, strict=False):
            wide = EXACT_BINARY[name](a.astype(np.float32), b.astype(np.float32))
            assert_same(result, wide if wide.dtype == bool else wide.astype(BF16), what=name)
        assert_same(results[-1], np.nextafter(a, b), signed_zeros=False)


@pytest.mark.parametrize("name", [*EXACT[1], *EXACT[2], *UFUNCS])
def test_result_dtypes_and_refusals(name):
    oracle = UFUNCS.get(name) or EXACT[1].get(name) or EXACT[2][name]
    arity = 1 if name in EXACT[1] else len(BUILTIN[name].operands)
    for dtypes in itertools.product(REALS, repeat=arity):
        operands = [np.empty(0, dtype) for dtype in dtypes]  # nothing is compiled for these
        expected = _expected(oracle, operands)
        if expected is None:
            with refused(TypeError, "cannot take"):
                rk.apply(name, operands, device="cpu")
        else:
            results = rk.apply(name, operands, device="cpu")
            results = results if isinstance(results, tuple) else (results,)
            assert [result.dtype for result in results] == [
                reference.dtype for reference in expected
            ], dtypes


@pytest.mark.parametrize(
    "name", ["sigmoid", "gelu", "erf", "digamma", "smooth_l1", "leaky_relu", "rsqrt"]
)
def test_other_float_ops_take_the_smallest_float_that_fits(name):
    for dtype in REALS:
        result = rk.apply(name, np.empty(0, dtype), device="cpu")
        assert result.dtype == np.exp(np.empty(0, dtype)).dtype


def test_bfloat16_promotes_as_float16_does():
    def result_type(name, *dtypes):
        return rk.apply(name, [np.empty(0, dtype) for dtype in dtypes], device="cpu").dtype

    for name, other in itertools.product(
        ["add", "div", "hypot"], [np.dtype(bool), *INTEGERS, *FLOATS[1:]]
    ):
        like_half = getattr(np, BUILTIN[name].rule.ufunc.__name__)(
            np.empty(0, "f2"), np.empty(0, other)
        )
        assert result_type(name, BF16, other) == (
            BF16 if like_half.dtype == "f2" else like_half.dtype
        )
    assert result_type("add", BF16, "float16") == np.float32


ALIASES = """
    subtract=sub multiply=mul divide=div true_divide=div remainder=mod pow=power maximum=max
    minimum=min atan2=arctan2 np_equal=equal np_not_equal=not_equal np_greater=greater
    np_greater_equal=greater_equal np_less=less np_less_equal=less_equal np_logical_and=logical_and
    np_logical_or=logical_or np_logical_xor=logical_xor np_logical_not=logical_not
    is_nonzero=NonZero invert=bitwise_not bitwise_invert=bitwise_not left_shift=bitwise_left_shift
    right_shift=bitwise_right_shift positive=identity negative=negation neg=negation absolute=abs
    astype=cast zeros_like=zero ones_like=one clamp=clip fix=trunc asin=arcsin acos=arccos
    atan=arctan asinh=arcsinh acosh=arccosh atanh=arctanh rad2deg=degrees deg2rad=radians
    lgamma=gammaln psi=digamma expit=sigmoid log_expit=log_sigmoid logsigmoid=log_sigmoid
    gelu=gelu_erf normal=gaussian"""


def test_aliases_are_the_same_op():
    for alias, name in (pair.split("=") for pair in ALIASES.split()):
        assert BUILTIN[alias] is BUILTIN[name]
        assert alias in rk.list_ops()
        assert getattr(rk, alias).__name__ == alias


def test_op_functions_describe_themselves():
    assert str(inspect.signature(rk.smooth_l1)).startswith(
        "(x, sigma=1, *, out=None, out_dtype=None"
    )
    assert str(inspect.signature(rk.uniform)).startswith("(shape=None, low=0, high=1, *, seed=None")
    assert "softrelu" in rk.mish.__doc__


@pytest.mark.parametrize("source", [*REALS, BF16], ids=str)
def test_casts(target, source):
    x = edge_values(source)
    targets = [*REALS, BF16]
    results = rk.apply(
        ", ".join(f"astype(x, '{dtype_to.name}')" for dtype_to in targets), on_device(x)
    )
    for dtype, result in zip(targets, results, strict=True):
        with np.errstate(all="ignore"):
            if dtype.kind in "iu" and source.kind not in "biu":
                info = np.iinfo(dtype)
                wide = np.nan_to_num(x.astype(float), posinf=1e300, neginf=-1e300)
                expected = np.array(
                    [min(max(int(value), info.min), info.max) for value in wide], dtype
                )
            else:
                expected = x.astype(dtype)
        assert_same(result, expected, what=dtype.name)


def test_bitcast_keeps_every_bit(target):
    bits = np.arange(1 << 16, dtype=np.uint16)
    for dtype in (np.float16, BF16):
        assert_same(rk.bitcast(bits.view(dtype), "uint16"), bits)
        assert_same(rk.signbit(bits.view(dtype)), bits >= 0x8000)
    assert_same(rk.bitcast(np.int32([0x3F800000]), np.float32), np.float32([1]))
    with refused(TypeError, "another size"):
        rk.bitcast(bits, "float32")


def test_optional_operands(target):
    x = edge_values(np.float32)
    assert_same(rk.clip(x, hi=2), np.clip(x, None, 2))
    assert_same(rk.apply("clip(x, 1, None)", x), np.clip(x, 1, None))
    assert_same(rk.nan_to_num(x, 5, neginf=-9.0), np.nan_to_num(x, nan=5, neginf=-9.0))


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_isclose(target, dtype):
    a, b = (grid.ravel() for grid in np.meshgrid(*[edge_values(dtype)] * 2))
    with np.errstate(all="ignore"):
        assert_same(rk.isclose(a, b), np.isclose(a, b))
        assert_same(rk.isclose(a, b, 0.25, 0.5, True), np.isclose(a, b, 0.25, 0.5, True))


def test_every_op_is_in_the_modules_dictionary():
    assert eval("mish(relu(x))", {**vars(rk), "x": np.zeros(1)}) == 0


@pytest.mark.parametrize(("wide", "narrow"), [("f8", "f4"), ("c16", "c8")])
def test_a_conversion_there_and_back_rounds(target, wide, narrow):
    x = sample(64, wide)
    assert_same(rk.fuse(lambda x: x.astype(narrow).astype(wide))(x), x.astype(narrow).astype(wide))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_extremes_of_negated_integers(target, dtype):
    def function(x, y, z):
        larger, smaller = np.where(-x > -y, -x, -y), np.where(-x >= -y, -y, -x)
        return (
            np.maximum(np.maximum(-x, -y), -z),
            np.fmin(np.minimum(0 - x, y * ~dtype.type(0)), -z),
            np.clip(x, -y, -z),
            np.where(larger < -z, -z, larger),
            np.where(smaller <= -z, smaller, -z),
            (-x).max(axis=1),
            (-x).astype(dtype.kind + "8").max(axis=1),
            np.nanmin(-x, axis=0),
        )

    arrays = sample((3, 32, 64), dtype)
    for number, expected in enumerate(function(*arrays)):
        assert_same(rk.fuse(lambda x, y, z, n=number: function(x, y, z)[n])(*arrays), expected)
