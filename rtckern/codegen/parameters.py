"""A launch's one parameter, packed as `struct Args` in the kernel template declares."""

import functools
import itertools
import struct
from collections.abc import Sequence

from rtckern.ir.body import Body
from rtckern.schedule.layout import Layout, Loop


def entry_name(body: Body, loop: Loop) -> str:
    return f"rk_{body.name}_{loop.template}"


def formats_of(body: Body) -> tuple[str, ...]:
    """Return the `struct` formats of the fields that a call fills in: addresses, then scalars."""
    scalars = ("q" if argument.is_table else argument.dtype.packing for argument in body.arguments)
    return *"q" * (len(body.inputs) + len(body.outputs)), *scalars


def number_formats(layout: Layout) -> str:
    """Return the `struct` formats of a layout's numbers, which follow the body's fields."""
    return ("I" if layout.loop.index_bits == 32 else "Q") * len(layout.values)


@functools.lru_cache(maxsize=256)
def spans_of(formats: tuple[str, ...]) -> list[range]:
    """Return the bytes of each field."""
    ends = map(struct.calcsize, itertools.accumulate(formats))
    return [
        range(end - struct.calcsize(format), end) for format, end in zip(formats, ends, strict=True)
    ]


def table_capacity(table_bytes: int, parameter_bytes: int) -> int:
    """Return how many calls' arguments fit in a table, as `struct Entries` computes it."""
    return (table_bytes - 4) // (parameter_bytes + 4)


def packing_for(formats: Sequence[str]) -> struct.Struct:
    return struct.Struct("".join(formats) + "0Q")


def numbers_of(layout: Layout) -> tuple[int, ...]:
    return tuple([value % (1 << layout.loop.index_bits) for value in layout.values])
