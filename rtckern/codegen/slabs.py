"""The loop for many short reductions.

A slab is all that belongs to one step along the outermost kept axis; most often, a row. A block
copies a run of slabs to shared memory as it lies, and there each thread folds whole reductions.
"""

import math

from rtckern.codegen.layout import WORD_BYTES, Lanes, Layout, LayoutBuilder, Port
from rtckern.codegen.reduction import Reduction
from rtckern.codegen.tuning import THREADS, Tuning
from rtckern.shapes import VECTOR_BYTES, divide_up

_MOST_STAGED = 4


def plan_slabs(reduction: Reduction, tuning: Tuning) -> Layout | None:
    """The layout, or None if the reductions are long, or vectors suit them as they are."""
    shape, inputs = reduction.shape, reduction.inputs
    leads = [port for port in inputs if port.itemsize and min(port.strides) > 0]
    if not leads or reduction.stores or len(reduction.folded) > 1 or tuning.width == 1:
        return None
    lead = max(leads, key=lambda port: port.itemsize)
    slabs, pitch, slab_results = shape[0], lead.strides[0], math.prod(reduction.kept[1:])
    reach = 1 + sum((n - 1) * step for n, step in zip(shape[1:], lead.strides[1:], strict=True))
    staged = [port for port in leads if port.strides == lead.strides][:_MOST_STAGED]
    element_bytes = sum(port.itemsize for port in staged)
    span = 1 << (tuning.slab_bytes // element_bytes).bit_length() - 1
    room = span - VECTOR_BYTES  # a run may start anywhere within its first 16 bytes
    if (
        not 0 < reach <= pitch <= room // 8
        or 0 in shape
        or pitch * lead.itemsize > tuning.most_slab_row_bytes * slab_results
        or _has_whole_vectors(reduction, lead)
    ):
        return None

    # A thread takes rows that make whole words, so that a warp's threads read different banks.
    width = WORD_BYTES // math.gcd(WORD_BYTES, pitch * lead.itemsize) if slab_results == 1 else 1
    block_slabs = room // pitch
    whole = THREADS * width if block_slabs > THREADS * width * 4 else 32 if block_slabs > 128 else width
    block_slabs -= block_slabs % whole

    ports = [*inputs, *reduction.totals]
    builder = LayoutBuilder(shape, ports)
    builder.staged = tuple(port.name for port in staged)
    builder.number(slabs=slabs, block_slabs=block_slabs, slab_results=slab_results)
    builder.number(pitch=pitch, reach=reach, steps=shape[-1])
    builder.extents("kept", reduction.kept)
    builder.strides(ports)
    lanes = {p.name: Lanes.STRIDED if p.strides[0] and width > 1 else Lanes.SAME for p in inputs}
    sizes = {"kept_rank": len(reduction.kept), "span": span, "width": width}
    return builder.finish("slabs", divide_up(slabs, block_slabs), lanes, "", **sizes)


def _has_whole_vectors(reduction: Reduction, lead: Port) -> bool:
    """Whether the fastest axis is made of whole sectors, which the other loop reads as they are."""
    axis = -1 if reduction.is_along else len(reduction.kept) - 1
    run = 2 * VECTOR_BYTES // lead.itemsize
    return not reduction.shape[axis] % run
