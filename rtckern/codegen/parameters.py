"""A launch's one parameter, packed as `struct Args` in the kernel template declares."""

import struct

from rtckern.errors import BadValue
from rtckern.ir.stage import Body
from rtckern.limits import MAX_PARAMETER_BYTES
from rtckern.schedule.layout import Layout
from rtckern.source_text import Grid


def formats_of(body: Body) -> tuple[str, ...]:
    """Those of the fields that a call fills in."""
    arguments = ("Q" if it.is_table else it.dtype.packing for it in body.arguments)
    return *"Q" * (len(body.inputs) + len(body.outputs)), *arguments


def table_capacity(table_bytes: int, parameter_bytes: int) -> int:
    """As `struct Entries` declares."""
    return (table_bytes - 4) // (parameter_bytes + 4)


def grid_for(body: Body, layout: Layout) -> Grid:
    bits, packing = layout.loop.index_bits, struct.Struct("".join(formats_of(body)))
    values = [value % (1 << bits) for value in layout.values]
    constant = ("I" if bits == 32 else "Q") * len(values)
    fixed = struct.pack(f"{packing.size}x{constant}0Q", *values)[packing.size :]
    if packing.size + len(fixed) > MAX_PARAMETER_BYTES:
        raise BadValue(
            f"the launch needs over {MAX_PARAMETER_BYTES} bytes of parameters; "
            "use fewer operands, or make some of them contiguous"
        )
    return Grid(layout.blocks, layout.threads, layout.cluster, layout.shared_bytes, packing, fixed)
