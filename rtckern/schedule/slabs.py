"""The loop for many short reductions.

A slab is all that belongs to one step along the outermost kept axis; most often, a row. A block
copies a run of slabs to shared memory as it lies, and reduces them there element by element.
"""

import math

from rtckern.ir.shapes import VECTOR_BYTES
from rtckern.schedule.layout import (
    SECTOR_BYTES,
    THREADS,
    WARP,
    WORD_BYTES,
    AccessPattern,
    Layout,
    LayoutBuilder,
    Operand,
)
from rtckern.schedule.reduction import Reduction
from rtckern.schedule.tuning import Tuning
from rtckern.util.integers import divide_up, power_of_two_below

_ALL_BANKS_BYTES = WARP * WORD_BYTES


def plan_slabs(reduction: Reduction, tuning: Tuning) -> Layout | None:
    """Return the layout, or None if the reductions are long, or vectors suit them better."""
    shape, inputs = reduction.shape, reduction.inputs
    leads = [operand for operand in inputs if operand.itemsize and min(operand.strides) > 0]
    lead = max(leads, key=lambda operand: operand.itemsize, default=None)
    if lead is None or lead.itemsize > VECTOR_BYTES or not _suits(reduction, lead, tuning):
        return None
    staged = [operand for operand in leads if operand.strides == lead.strides][: tuning.most_staged]
    span = power_of_two_below(tuning.slab_bytes // sum(operand.itemsize for operand in staged))
    pitch, slab_results, steps = lead.strides[0], math.prod(reduction.kept[1:]), shape[-1]
    reach = 1 + sum((n - 1) * step for n, step in zip(shape[1:], lead.strides[1:], strict=True))
    block_slabs = (span - VECTOR_BYTES) // pitch  # a run may start anywhere in its first 16 bytes
    if not block_slabs or reach > pitch:
        return None

    width = 1
    if slab_results == 1:
        # A thread takes rows that make whole words, so that a warp's threads read different banks.
        width = WORD_BYTES // math.gcd(WORD_BYTES, pitch * lead.itemsize % WORD_BYTES)
        in_one_store = VECTOR_BYTES // max(operand.itemsize for operand in reduction.totals) or 1
        width = min(width, in_one_store, reduction.most_results, power_of_two_below(block_slabs))
        block_slabs -= block_slabs % (WARP if block_slabs > 4 * WARP else width)
    outputs = min(divide_up(block_slabs * slab_results, width), THREADS)
    thread_steps = _thread_steps(outputs, steps, tuning)
    if reduction.is_inner and lead.itemsize == 1 and 2 * thread_steps < steps:
        thread_steps, outputs = _avoid_bank_conflicts(outputs, steps, width * pitch, tuning)

    operands = [*inputs, *reduction.totals]
    builder = LayoutBuilder(shape, operands, staged)
    builder.number(slabs=shape[0], block_slabs=block_slabs, slab_results=slab_results)
    builder.number(pitch=pitch, reach=reach, steps=steps, thread_steps=thread_steps)
    builder.extents("threads", (divide_up(steps, thread_steps), outputs))
    builder.extents("kept", reduction.kept)
    builder.strides(operands)
    patterns = {
        p.name: AccessPattern.STRIDED if p.strides[0] and width > 1 else AccessPattern.SAME
        for p in inputs
    }
    sizes = {
        "kept_rank": len(reduction.kept),
        "span": span,
        "width": width,
        "round": tuning.slab_round,
    }
    return builder.finish("slabs", divide_up(shape[0], block_slabs), patterns, "", **sizes)


def _suits(reduction: Reduction, lead: Operand, tuning: Tuning) -> bool:
    if 0 in reduction.shape or len(reduction.reduced) > 1 or not reduction.most_results:
        return False
    pitch_bytes = lead.strides[0] * lead.itemsize
    is_sparse = pitch_bytes >= 2 * math.prod(reduction.shape[1:]) * lead.itemsize + SECTOR_BYTES
    if is_sparse or reduction.stores or tuning.has_long_body:
        return False
    if not reduction.is_inner:
        row_bytes = reduction.kept[-1] * lead.itemsize
        is_awkward = row_bytes < tuning.most_slab_row and row_bytes % SECTOR_BYTES > 0
        return is_awkward and len(reduction.kept) > 1
    # Threads that are a multiple of several words apart take turns at the same banks.
    turns = math.gcd(pitch_bytes % _ALL_BANKS_BYTES, _ALL_BANKS_BYTES) // WORD_BYTES
    return pitch_bytes <= tuning.most_slab_run and turns <= 2 * lead.itemsize


def _thread_steps(outputs: int, steps: int, tuning: Tuning) -> int:
    """Return the steps for each thread of an output's group, so that all of a block's have work."""
    group = min(THREADS // outputs, tuning.most_slab_group, divide_up(steps, tuning.slab_round))
    return divide_up(steps, group)


def _avoid_bank_conflicts(
    outputs: int, steps: int, output_bytes: int, tuning: Tuning
) -> tuple[int, int]:
    """Return the bytes for each thread, and a number of outputs. A thread begins at the bank after
    the last that its neighbour reads, and a few idle outputs let each take fewer bytes."""
    counts = range(outputs, outputs + tuning.most_idle_outputs + 1)
    choices = [(_thread_steps(n, steps, tuning), n) for n in counts]
    return min((least + (n * output_bytes - least) % _ALL_BANKS_BYTES, n) for least, n in choices)
