"""The type of a value: a dtype, and a shape whose sizes may be symbols."""

from collections.abc import Sequence
from typing import NamedTuple

from rtckern.ir.dtypes import WEAK_DEFAULTS, DType, ElementType
from rtckern.ir.shapes import Shape

_WEAK_CLASSES = {dtype.kind: weak for weak, dtype in WEAK_DEFAULTS.items()} | {"u": int}


class Size:
    """A size that is not 0 or 1, and differs from every other Size in its graph.

    `index` says which of a call's sizes it is. `example` is its value in the call that was
    planned first, for messages and for choosing that plan's guards.
    """

    __slots__ = ("example", "index")

    def __init__(self, index: int, example: int) -> None:
        self.index = index
        self.example = example

    def __repr__(self) -> str:
        return str(self.example)


Dims = tuple[int | Size, ...]


class Type(NamedTuple):
    dtype: DType  # nominal: a float16 value lives in a float
    shape: Dims = ()
    is_weak: bool = False  # like a Python scalar, it takes the dtype of what it meets
    is_host: bool = False  # it follows from the call's scalars and sizes alone

    @classmethod
    def of_scalar(cls, element: ElementType) -> "Type":
        if isinstance(element, DType):
            return cls(element, is_host=True)
        return cls(WEAK_DEFAULTS[element], is_weak=True, is_host=True)

    @property
    def element(self) -> ElementType:
        return _WEAK_CLASSES[self.dtype.kind] if self.is_weak else self.dtype


def bind_dims(dims: Dims, sizes: Sequence[int]) -> Shape:
    return tuple([sizes[dim.index] if isinstance(dim, Size) else dim for dim in dims])
