"""Lay a chain out. Every part is a row program, with the same threads and units in a block."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.shapes import VECTOR_BYTES, ArraySpec, Shape
from rtckern.ir.stage import Stage
from rtckern.schedule.bundles import bundled
from rtckern.schedule.chains.edges import cut_at_edges
from rtckern.schedule.chains.locality import Units
from rtckern.schedule.chains.row_form import as_row_program
from rtckern.schedule.layout import Layout, Loop
from rtckern.schedule.operands import operands_of
from rtckern.schedule.records import Chain, Launch
from rtckern.schedule.reduction import Reduction
from rtckern.schedule.resident.plan import plan_in_chain
from rtckern.schedule.resident.rows import describe_rows
from rtckern.schedule.resident.sharing import Residence, Sharer, Sharing
from rtckern.schedule.resident.vectors import ChainBlock, Extras, RowAccess, choose_access
from rtckern.targets.chip import Chip
from rtckern.util.integers import divide_up, round_up

_THREADS = 128, 256, 512  # a block has the fewest with which every row fits in registers


class _Part(NamedTuple):
    stage: Stage
    rows: Reduction
    extras: Extras
    unit_rows: int


class _Shared(NamedTuple):
    """Says how a block's threads share a part's rows."""

    access: RowAccess
    sharing: Sharing


def lay_out(
    stages: Sequence[Stage],
    units: Units,
    on_chip: Sequence[str],
    specs: Mapping[str, ArraySpec],
    chip: Chip,
) -> Chain | None:
    """Return None if the rows lie across the memory, or the chip has no room for them."""
    described = [
        _part(piece, axes, units.total, specs)
        for stage, axes in zip(stages, units.axes, strict=True)
        for piece in cut_at_edges(stage, axes)
    ]
    parts = list(filter(None, described))
    if len(parts) < len(described) or not (block := _choose_block(parts, chip)):
        return None
    block_units, ways = block
    shares = {name: block_units * (specs[name].nbytes // units.total) for name in on_chip}
    launches = []
    for (stage, *_, unit_rows), way in zip(parts, ways, strict=True):
        rows, pitches = block_units * unit_rows, _pitches(stage, shares, specs)
        launches.append(Launch(stage, plan_in_chain(stage.body, *way, chip, rows, pitches)))
    places, end = {}, max(launch.layout.shared_bytes for launch in launches)
    for name, share in shares.items():
        places[name] = end
        end += round_up(share, VECTOR_BYTES)
    first, loops = launches[0].layout, tuple(launch.layout.loop for launch in launches)
    if end > chip.shared_bytes or len({loop.index_bits for loop in loops}) > 1:
        return None
    constants = ("THREADS", _THREADS[-1]), ("LEAST_BLOCKS", 1)
    loop = Loop("chain", first.loop.index_bits, constants, (), (), parts=loops)
    return Chain(tuple(launches), Layout(loop, (), first.blocks, first.threads, 1, end), places)


def _part(
    stage: Stage, unit_axes: Shape, units: int, specs: Mapping[str, ArraySpec]
) -> _Part | None:
    stage = bundled(as_row_program(stage, unit_axes), specs)
    described = stage.axes and describe_rows(stage, *operands_of(stage, specs), unit_axes)
    if not (described and described[0].is_inner):
        return None
    rows, extras = described
    return _Part(stage, rows, extras, math.prod(rows.kept) // units)


def _choose_block(parts: Sequence[_Part], chip: Chip) -> tuple[int, list[_Shared]] | None:
    """Return a block's units, which give all its threads work in the largest part, and how those
    threads share each part."""
    largest = max(parts, key=lambda part: math.prod(part.stage.shape))
    for threads in _THREADS:
        if not (lead := _share(largest, chip, threads, block_rows=threads)):
            continue
        units = divide_up(lead.sharing.rows, largest.unit_rows)
        tried = (_share(part, chip, threads, units * part.unit_rows) for part in parts)
        ways = list(filter(None, tried))
        fits = all(way.sharing.residence is Residence.REGISTERS for way in ways)
        if len(ways) == len(parts) and (fits or threads == _THREADS[-1]):
            return units, ways
    return None


def _share(part: _Part, chip: Chip, threads: int, block_rows: int) -> _Shared | None:
    body, extras = part.stage.body, part.extras._replace(chain=ChainBlock(threads, block_rows))
    access = choose_access(part.rows, extras, body.statement_count)
    sharing = next(Sharer(body, access, chip).choices(), None)
    return sharing and _Shared(access, sharing)


def _pitches(
    stage: Stage, shares: Mapping[str, int], specs: Mapping[str, ArraySpec]
) -> dict[str, int]:
    """Return, for each field that stands for a buffer on the chip, a block's elements of that.

    The `shares` are in bytes, since a bundle's elements are wider than its buffer's."""
    inputs, outputs = operands_of(stage, specs)
    accesses = zip((*inputs, *outputs), (*stage.reads, *stage.writes), strict=True)
    pitches = {
        operand.name: shares[buffer] // (operand.itemsize or specs[buffer].dtype.itemsize)
        for operand, (buffer, *_) in accesses
        if buffer in shares
    }
    arguments = zip(stage.body.arguments, stage.arguments, strict=True)
    tables = [table.name for table, buffer in arguments if table.is_table and buffer in shares]
    return pitches | dict.fromkeys(tables, 0)
