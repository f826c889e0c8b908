"""Values that come from an element's position: indices, random numbers and the fills."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

from rtckern.errors import BadType
from rtckern.ir.dtypes import DType, as_dtype
from rtckern.ir.op import Kind, Op
from rtckern.ops.array import Array, xp
from rtckern.ops.rules import drawing, first, rounding


class Draw(NamedTuple):
    distribution: str  # its C class
    has_operands_dtype: bool = False
    stays_below_one: bool = False  # even once it is rounded to a narrow float


def _positional(*fields: Any, **named: Any) -> Op:
    return replace(Op(*fields, **named), kind=Kind.POSITIONAL)


def _draw(name: str, parameters: str, doc: str, **named: Any) -> Op:
    flat = ("0",) * (2 if named.get("public", True) else 3)
    return _positional(name, parameters, doc, drawing, {}, flat, checks=_SEED_CHECKS, **named)


def _working_float(dtype: DType) -> str:
    """Return the float that a random fill is computed in: wide enough to reach every value of
    `dtype`."""
    if dtype.kind == "b":
        raise BadType("a random fill needs a numeric dtype; for a mask, write rand(seed) < p")
    is_wide = dtype.itemsize >= {"f": 8, "c": 16}.get(dtype.kind, 4)
    return "float64" if is_wide else "float32"


def _random_fill(draw: Callable[[], Array], int_scale: Array | None, dtype: DType) -> Array:
    """Bring what `draw` gives into the dtype. A complex fill draws once for each part."""

    def part() -> Array:
        value = xp.floor(draw()) if dtype.is_integer else draw()
        if int_scale is None:
            return value
        scaled = xp.ldexp(value, int_scale)
        return xp.where(xp.isinf(scaled), value, xp.ldexp(xp.trunc(scaled), -int_scale))

    return xp.cast(part() + part() * 1j if dtype.kind == "c" else part(), dtype)


def _uniform(
    low: Array, high: Array, seed: Array, offset: Array, int_scale: Array | None, dtype: DType
) -> Array:
    working = _working_float(dtype)
    rounded = dtype.name if dtype.kind == "f" else working

    def draw() -> Array:
        value = xp.cast(low + (high - low) * xp.rand(seed, offset, dtype=working), rounded)
        return xp.fmax(xp.fmin(value, xp.just_below(high, rounded)), xp.cast(low, rounded))

    return _random_fill(draw, int_scale, dtype)


def _uniform_checks(bound: Mapping[str, Any]) -> list[str]:
    """Return the checks on the bounds. Any that the dtype cannot reach would pile numbers up at its
    ends."""
    dtype = bound["dtype"]
    width = as_dtype(_working_float(dtype)).bounds[1]
    least, greatest = dtype.bounds
    within = [f"low >= {least}", f"high <= {greatest + dtype.is_integer}", f"high - low <= {width}"]
    return ["low <= high", *within, "int_scale >= 0"]


def _gaussian(
    mean: Array, stddev: Array, seed: Array, offset: Array, int_scale: Array | None, dtype: DType
) -> Array:
    working = _working_float(dtype)
    return _random_fill(
        lambda: mean + stddev * xp.randn(seed, offset, dtype=working), int_scale, dtype
    )


def _linear(start: Array, delta_row: Array, delta_column: Array, dtype: DType) -> Array:
    value = start + delta_row * xp.matrix_index(-1) + delta_column * xp.matrix_index(-2)
    return xp.cast(value, dtype)


def _stochastic_round(x: Array, dtype: DType, seed: Array, offset: Array) -> Array:
    x = xp.as_float(x)
    return xp.cast(xp.round_by(x, xp.draw_like(x, seed, offset), dtype), dtype)


_SEED_CHECKS = ("seed >= 0", "seed < 2**64", "offset >= 0", "offset < 2**64")
_RANDOM = "*, seed=None, offset=0, int_scale=None, dtype='float32'"

# fmt: off
FILLS = (
    Op("uniform", f"low=0, high=1, {_RANDOM}", "Uniform random numbers in [low, high).",
       definition=_uniform, checks=_uniform_checks),
    Op("gaussian", f"mean=0, stddev=1, {_RANDOM}", "Normal random numbers.", aliases=("normal",),
       definition=_gaussian, checks=("stddev >= 0", "int_scale >= 0")),
    Op("linear", "start=0, delta_row=0, delta_column=0, *, dtype='float32'",
       "start + delta_row * c + delta_column * s, where c is the last index and s the one before "
       "(the names are CUTLASS's, whose matrices are column-major).",
       definition=_linear),
    Op("eye", "*, dtype='float32'",
       "1 where the last two indices are equal, else 0. As a function, eye(n) is n by n.",
       definition=lambda dtype: xp.cast(xp.matrix_index(-1) == xp.matrix_index(-2), dtype)),
)

DRAWS = {
    _draw("rand", "seed=None, offset=0, dtype='float32'", "A uniform random number in [0, 1)."):
        Draw("Uniform", stays_below_one=True),
    _draw("randn", "seed=None, offset=0, dtype='float32'", "A standard normal random number."):
        Draw("Normal"),
    _draw("draw_for", "x, seed, offset", "A float32 rand for each element of x.", public=False):
        Draw("Uniform"),
    _draw("draw_like", "x, seed, offset", "draw_for, in float64 if x is, and typed as x.",
          noun="stochastic_round", public=False): Draw("Uniform", has_operands_dtype=True),
}

OPS = (
    *FILLS,
    _positional("index", "axis", "The element's position along an axis, as int64."),
    _positional("matrix_index", "axis", "index, and 0 along an axis that the shape lacks.",
                public=False),
    *DRAWS,
    Op("stochastic_round", "x, dtype, seed=None, offset=0",
       "x in a narrower float, rounded away from 0 with the probability that makes it unbiased.",
       definition=_stochastic_round),
    Op("round_by", "x, u, dtype", "x rounded away from 0 if it is past the fraction u of a step.",
       rounding, {"f": "round_by<$R>($x, $u)"}, ("1", "0"), noun="stochastic_round", public=False),
    Op("just_below", "x, dtype", "The float of a dtype that comes before x, once that is rounded.",
       None, {"f": "step_towards<$S>($x, -infinity<$T>())"}, ("1",), public=False),
    Op("below_one", "x", "x, kept from rounding up to 1.", first,
       {"f": "fmin($x, step_towards<$S>(1.0f, 0.0f))"}, ("0",), public=False),
)
# fmt: on


def shape_of_fill(fill: Op, given: Any) -> Any:
    """Return a fill's shape. As in NumPy, eye(n) is n by n."""
    return (given, given) if fill.name == "eye" and isinstance(given, Integral) else given
