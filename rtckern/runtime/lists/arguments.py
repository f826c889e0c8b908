"""The arguments of `foreach`: which of them vary down the list, and what each entry gets."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from contextlib import contextmanager
from itertools import accumulate
from operator import getitem
from typing import Any, NamedTuple

from rtckern.errors import BadType, BadValue, Error
from rtckern.frontend.definition import Definition
from rtckern.ir.shapes import is_sequence
from rtckern.runtime.call import is_static
from rtckern.runtime.view import View
from rtckern.util.imports import is_instance


class Lists(NamedTuple):
    """A call's arguments. Those that vary are `list`s, and an entry is one position in all of
    them."""

    operands: list[Any]
    outs: list[Any]  # for each output a list, an array of totals, or None; empty without out=
    length: int

    def entry(self, number: int) -> list[Any]:
        return [operand[number] if type(operand) is list else operand for operand in self.operands]

    def outs_of(self, number: int, element: Callable[[Any, int], Any] = getitem) -> list[Any]:
        """Return one entry's outs. `element` picks its element from an array of totals."""
        return [
            out[number] if type(out) is list else None if out is None else element(out, number)
            for out in self.outs
        ]

    def items(self) -> Iterator[Any]:
        for value in (*self.operands, *self.outs):
            yield from value if type(value) is list else [value]


def read_lists(
    definition: Definition, operands: Sequence[Any], out: Any, count_outputs: Callable[[Lists], int]
) -> Lists:
    def is_setting(value: Any) -> bool:
        return isinstance(value, tuple) and bool(value) and is_static(definition, value)

    given = [
        list(operand) if _varies(operand) and not is_setting(operand) else operand
        for operand in operands
    ]
    out = list(out) if _varies(out) else out
    lengths = {
        name: len(value)
        for name, value in zip(definition.operands, given, strict=True)
        if type(value) is list
    }
    if type(out) is not list:
        outs = [] if out is None else [out]
    elif any(map(_varies, out)) or (
        _may_be_totals(out, lengths) and count_outputs(Lists(given, [], 0)) == len(out)
    ):
        outs = [list(item) if _varies(item) else item for item in out]
    else:
        outs = [out]
    lengths |= {out_name(n, outs): len(item) for n, item in enumerate(outs) if type(item) is list}
    if not lengths:
        raise BadType("foreach needs a list or a tuple of arrays among its operands")
    first, length = next(iter(lengths.items()))
    for name, other in lengths.items():
        if other != length:
            short = name if other < length else first
            raise BadValue(
                f"the lists must have one length, but {first} has {length} entries and {name} "
                f"has {other}; {short} ends before position {min(other, length)}"
            )
    for number, item in enumerate(outs):
        if type(item) is not list and item is not None and _shape_of(item) != (length,):
            raise BadValue(
                f"{out_name(number, outs)} must be a list of {length} arrays or, for results of "
                f"one element, an array of shape ({length},)"
            )
    return Lists(given, outs, length)


def first_positions(lists: Lists, keywords: Mapping[str, Any]) -> list[Any]:
    """Return where each entry's elements would begin if all lay end to end."""

    def size(number: int) -> Any:
        shapes = [shape for shape in map(_shape_of, lists.entry(number)) if shape]
        given = keywords.get("shape")
        asked = map(_shape_of, lists.outs_of(number, lambda *_: None)) if given is None else [given]
        shapes = shapes or [tuple(shape) if is_sequence(shape) else (shape,) for shape in asked]
        # A framework's symbolic size never stands for 1, and comparing it would leave a guard.
        columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
        long = ([n for n in column if type(n) is not int or n != 1] for column in columns)
        return math.prod(sizes[0] for sizes in long if sizes)

    return list(accumulate(map(size, range(lists.length - 1)), initial=0))


def has_dimensions(lists: Lists, keywords: Mapping[str, Any]) -> bool:
    return any(map(_shape_of, lists.items())) or bool(keywords.get("shape"))


def out_name(number: int, outs: Sequence[Any]) -> str:
    return f"out[{number}]" if len(outs) > 1 else "out"


@contextmanager
def at_position(number: int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.args = (f"at position {number} of the lists: {error}",)
        raise


def _varies(value: Any) -> bool:
    """Tell whether an argument varies down the list. It may be an iterator, like
    `model.parameters()`."""
    kinds = list | tuple | Iterator | ValuesView
    return isinstance(value, kinds) or is_instance(value, "torch.nn", "ParameterList")


def _may_be_totals(out: Sequence[Any], lengths: Mapping[str, int]) -> bool:
    length = next(iter(lengths.values()), 0)
    are_fit = all(item is None or _shape_of(item) == (length,) for item in out)
    return are_fit and length > 0 and (len(out), length) != (1, 1)


def _shape_of(value: Any) -> tuple[Any, ...]:
    if isinstance(value, View):
        return value.spec.shape
    return () if isinstance(value, type) else tuple(getattr(value, "shape", ()))
