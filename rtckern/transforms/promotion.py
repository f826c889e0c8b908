"""The dtypes that an op works in, given its operands' types."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from rtckern.errors import BadType
from rtckern.ir.dtypes import BOOL, DType, ElementType, type_name
from rtckern.ir.node import Node
from rtckern.ir.op import Op, for_kind
from rtckern.ir.printer import describe
from rtckern.ir.types import Type


class Promotion(NamedTuple):
    operands: Sequence[DType]  # what each is converted to
    result: DType
    is_weak: bool


def resolve(op: Op, args: Sequence[Node], dtype: DType | None) -> Promotion:
    """Return the dtypes that an op works in. `dtype` is the op's setting, if it has one."""
    try:
        return _resolve(op, tuple([(arg.type.dtype, arg.type.is_weak) for arg in args]), dtype)
    except TypeError as error:
        given = ", ".join(f"{describe(arg)} ({type_name(arg.type.element)})" for arg in args)
        advice = ("" if "ufunc" in str(error) else str(error)) or op.advice
        raise BadType(f"{op.noun or op.name} cannot take {given}: {advice}") from None


@functools.lru_cache(maxsize=4096)
def _resolve(op: Op, types: tuple[tuple[DType, bool], ...], dtype: DType | None) -> Promotion:
    if op.rule is None:  # a conversion
        assert dtype is not None
        return Promotion([dtype], dtype, is_weak=False)
    conditions = [*op.roles.values()].count("condition")
    types = types[conditions:]
    all_weak = all(is_weak for _, is_weak in types)
    elements: list[ElementType] = [
        Type(given, is_weak=is_weak and not all_weak).element for given, is_weak in types
    ]
    operands, result = op.rule(elements, dtype)
    if op.code and for_kind(op.code, operands[0].kind) is None:
        raise TypeError
    return Promotion([BOOL] * conditions + [*operands], result, all_weak and dtype is None)
