"""The type of a value: its dtype and its shape."""

from typing import NamedTuple

from rtckern.ir.dtypes import WEAK_DEFAULTS, DType, ElementType
from rtckern.ir.shapes import Shape

_WEAK_CLASSES = {dtype.kind: weak for weak, dtype in WEAK_DEFAULTS.items()} | {"u": int}


class Type(NamedTuple):
    dtype: DType  # the storage dtype: in registers, a float16 value lives in a float
    shape: Shape = ()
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
