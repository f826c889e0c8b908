"""Type rules. Where NumPy has the op, NumPy decides."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rtckern.ir.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT64,
    INT64,
    POWERS_OF_TWO,
    UINT64,
    WEAK_DEFAULTS,
    DType,
    ElementType,
    as_dtype,
)

Resolved = tuple[Sequence[DType], DType]


def _through_numpy(types: Sequence[ElementType], resolve: Callable[..., Sequence[Any]]) -> Resolved:
    """Ask NumPy, with float16 standing in for bfloat16 and float32 for smaller floats."""
    only_bfloat16 = BFLOAT16 in types and FLOAT16 not in types

    def stand_in(of: ElementType) -> Any:
        if not isinstance(of, DType):
            return BOOL.numpy if of is bool else of
        if of is FLOAT16 or (of is BFLOAT16 and only_bfloat16):
            return FLOAT16.numpy
        return of.widened.numpy

    resolved = [as_dtype(dtype) for dtype in resolve(*map(stand_in, types))]
    *operands, result = [
        BFLOAT16 if only_bfloat16 and dtype is FLOAT16 else dtype for dtype in resolved
    ]
    return operands, result


def _result_type(*types: Any) -> np.dtype[Any]:
    return np.result_type(*(of() if isinstance(of, type) else of for of in types))


def promote(*types: ElementType) -> DType:
    return _through_numpy(types, lambda *them: [_result_type(*them)])[1]


@dataclass(frozen=True)
class Like:
    """Takes an op's types from a NumPy ufunc. With `same_values`, that also computes it on
    scalars."""

    ufunc: np.ufunc
    same_values: bool = True

    def __call__(self, types: Sequence[ElementType], dtype: DType | None) -> Resolved:
        return _resolve_ufunc(self.ufunc, tuple(types))


@functools.cache
def _resolve_ufunc(ufunc: np.ufunc, types: tuple[ElementType, ...]) -> Resolved:
    return _through_numpy(types, lambda *them: ufunc.resolve_dtypes((*them, None)))


def promoted(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    common = promote(*types)
    return [common] * len(types), common


def floating(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    """Return the smallest float that holds the typed operands; weak parameters never widen it."""
    typed = [of for of in types if isinstance(of, DType) or of is complex]
    common = promote(*typed)
    if common.kind not in "fc":
        common = promote(common, FLOAT16)
    return [common] * len(types), common


def dividing(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    common = promote(*types)
    common = common if common.kind in "fc" else FLOAT64
    return [common] * len(types), common


def testing(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    return promoted(types, None)[0], BOOL


def logical(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    return [BOOL] * len(types), BOOL


def first(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    """Convert nothing, and give the result the first operand's dtype."""
    dtypes = [of if isinstance(of, DType) else WEAK_DEFAULTS[of] for of in types]
    return dtypes, dtypes[0]


def reinterpreting(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    dtypes, source = first(types, None)
    assert dtype is not None
    if dtype.itemsize != source.itemsize:
        raise TypeError(f"{dtype} has another size")
    return dtypes, dtype


def float_to_int32(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    return floating(types, None)[0], as_dtype("int32")


def real_part(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    common = promote(*types)
    return [common], common.real


def phase(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    return real_part([FLOAT64] if types[0] is BOOL else floating(types, None)[0], None)


def summing(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    common = promote(*types)
    common = {"b": INT64, "i": INT64, "u": UINT64}.get(common.kind, common)
    return [common], common


def averaging(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    """Sum wide integers as floats, since they could overflow. Narrow ones cannot, and add
    quicker."""
    common = promote(*types)
    common = FLOAT64 if common.is_integer and common.itemsize > 2 else common
    return [common], common


def rounding(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    if dtype is None or dtype.kind != "f" or dtype in (FLOAT64, POWERS_OF_TWO):
        raise TypeError(f"it rounds to float32 or a narrower float with a sign, not to {dtype}")
    return floating(types, None)[0], dtype


def counting(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    if promote(*types).kind not in "iu":
        raise TypeError("it must be an integer")
    return promoted(types, None)


def drawing(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    if any(promote(of).kind not in "iu" for of in types):
        raise TypeError("the seed and the offset are integers")
    if dtype is None or dtype.kind != "f":
        raise TypeError(f"it draws floats, not {dtype}")
    return [UINT64, UINT64], dtype
