"""A launch's one parameter, packed as `struct Args` in the kernel template declares."""

import struct

from rtckern.errors import BadValue
from rtckern.ir.stage import Body
from rtckern.limits import MAX_PARAMETER_BYTES
from rtckern.schedule.layout import Layout
from rtckern.source_text import Grid


def grid_for(body: Body, layout: Layout) -> Grid:
    bits, pointers = layout.loop.index_bits, len(body.inputs) + len(body.outputs)
    arguments = ("Q" if it.is_table else it.dtype.packing for it in body.arguments)
    packing = struct.Struct("Q" * pointers + "".join(arguments))
    values = [value % (1 << bits) for value in layout.values]
    constant = ("I" if bits == 32 else "Q") * len(values)
    fixed = struct.pack(f"{packing.size}x{constant}0Q", *values)[packing.size :]
    if packing.size + len(fixed) > MAX_PARAMETER_BYTES:
        raise BadValue(
            f"the launch needs over {MAX_PARAMETER_BYTES} bytes of parameters; "
            "use fewer operands, or make some of them contiguous"
        )
    return Grid(layout.blocks, layout.threads, layout.cluster, layout.shared_bytes, packing, fixed)
