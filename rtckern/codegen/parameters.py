"""A launch's one parameter, packed as `struct Args` in the kernel template declares."""

import struct

from rtckern.codegen.body import Body
from rtckern.errors import BadValue
from rtckern.limits import MAX_PARAMETER_BYTES
from rtckern.schedule.layout import Layout
from rtckern.schedule.tuning import THREADS
from rtckern.source_text import Grid


def grid_for(body: Body, layout: Layout, divisor: int) -> Grid:
    """`divisor` is what a mean divides by."""
    bits, pointers = layout.loop.index_bits, len(body.inputs) + len(body.outputs)
    changing = "Q" * pointers + "".join(scalar.dtype.packing for scalar in body.arguments)
    values: list[float] = [value % (1 << bits) for value in layout.values]
    constant = ("I" if bits == 32 else "Q") * len(values)
    for out in body.outputs:
        if out.reducer and out.reducer.averages:
            constant += out.dtype.real.packing
            values.append(divisor)
    packing = struct.Struct(changing)
    fixed = struct.pack(f"{packing.size}x{constant}0Q", *values)[packing.size :]
    if packing.size + len(fixed) > MAX_PARAMETER_BYTES:
        raise BadValue(
            f"the launch needs over {MAX_PARAMETER_BYTES} bytes of parameters; "
            "use fewer operands, or make some of them contiguous"
        )
    return Grid(layout.blocks, THREADS, packing, fixed)
