"""A launch's one parameter, packed as `struct Args` in the kernel template declares."""

import functools
import itertools
import struct

from rtckern.config import MAX_PARAMETER_BYTES
from rtckern.errors import BadValue
from rtckern.ir.body import Body
from rtckern.schedule.layout import Layout


def formats_of(body: Body) -> tuple[str, ...]:
    """Those of the fields that a call fills in."""
    arguments = ("Q" if it.is_table else it.dtype.packing for it in body.arguments)
    return *"Q" * (len(body.inputs) + len(body.outputs)), *arguments


@functools.lru_cache(maxsize=256)
def spans_of(formats: tuple[str, ...]) -> list[range]:
    """The bytes of each field."""
    ends = map(struct.calcsize, itertools.accumulate(formats))
    return [range(end - struct.calcsize(it), end) for it, end in zip(formats, ends, strict=True)]


def table_capacity(table_bytes: int, parameter_bytes: int) -> int:
    """As `struct Entries` declares."""
    return (table_bytes - 4) // (parameter_bytes + 4)


def packing_for(body: Body, layout: Layout) -> struct.Struct:
    """Of the fields that a call fills in, and then the layout's `numbers_of`."""
    index = "I" if layout.loop.index_bits == 32 else "Q"
    packing = struct.Struct("".join(formats_of(body)) + index * len(layout.values) + "0Q")
    if packing.size > MAX_PARAMETER_BYTES:
        raise BadValue(
            f"the launch needs over {MAX_PARAMETER_BYTES} bytes of parameters; "
            "use fewer operands, or make some of them contiguous"
        )
    return packing


def numbers_of(layout: Layout) -> tuple[int, ...]:
    return tuple([value % (1 << layout.loop.index_bits) for value in layout.values])
