"""Choose how a tile's points are shared among threads, by what each choice would cost."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.node import Node
from rtckern.ir.primitives import LOAD
from rtckern.schedule.arithmetic import LAUNCH_BYTES, instructions, overlapped
from rtckern.schedule.layout import SECTOR_BYTES, WARP, WORD_BYTES
from rtckern.schedule.planes.tiles import Border
from rtckern.schedule.planes.windows import Axes, Offset, Window, taps_of
from rtckern.targets.chip import REGISTERS, Chip
from rtckern.util.integers import divide_up, round_up

_FLAT_WIDTHS, _LINE_WIDTHS = (2, 4, 8), (4, 8)
_DEEP_HEIGHTS = {2: (1, 2, 3, 4), 4: (1, 2, 3, 4), 8: (1, 2)}  # by width
_DEEP_WARPS = 8, 12, 16
_FLAT_TILES_IN_BLOCK = 4

_MOST_REGISTERS = 255
_SPARE_REGISTERS = 20  # for addresses and the values in between
_REGISTER_UNIT = 8
_MOST_WARPS, _ENOUGH_WARPS = 20, 8  # of a processor
_MOST_STAGED, _RESERVED_SHARED = 48 << 10, 1 << 10  # bytes of a block
_BYTES_IN_FLIGHT = 48 << 10  # for each processor, which keeps the memory busy
_LEAST_AHEAD, _MOST_AHEAD = 2, 8  # planes
_MOST_UNROLLED = 12_000  # instructions of one step, which must compile quickly and fit a cache
_LONGEST_LOOPS = {4: 1600, 2: 2400}  # the same, for each number of steps written out
_STEP_INSTRUCTIONS, _ACCESS_INSTRUCTIONS = 8, 12  # for each thread
_SHUFFLE = 3  # instructions for each word
_MOST_WAVES, _STARTING_STEPS = 6, 2  # A tile takes as long to start as so many steps.
_SHORTEST_RUN = 8  # planes
_BORDER_PASSES = 3  # A border is read and written once more, in short runs.
_MISSED_HALO = 0.5  # the share of the halos' bytes that no cache has


class Patch(NamedTuple):
    """A thread has `width` columns of `height` rows. A tile has `warps` that lie row under row."""

    width: int
    height: int = 1
    warps: int = 1
    tiles_in_block: int = 1

    @property
    def threads(self) -> int:
        return WARP * self.warps * self.tiles_in_block


class Work(NamedTuple):
    """This is all that a choice of patches depends on. Its sizes are plain numbers."""

    axes: Axes
    windows: Mapping[Node, Window]
    before: Offset  # the halo
    after: Offset
    sizes: Offset
    whole_row_widths: Collection[int]  # of the patches with which a warp has all of a row
    batch: int
    read_bytes: int
    written_bytes: int
    staged_bytes: int  # for each column, if all its stores have to pass through shared memory
    queued_bytes: int  # for each point
    accesses: int
    borders: Sequence[Border]


class Choice(NamedTuple):
    patch: Patch
    has_whole_rows: bool  # Then its rows need neither a halo nor a border at their ends.
    left: int  # columns of halo before a tile's own
    columns: int  # a tile's own
    rows: int
    blocks_at_once: int  # on one processor
    shared_bytes: int
    ahead: int  # the planes that a tile has asked for, and not yet taken
    unrolling: int  # the steps that are written out, so that planes need not move between registers
    waves: int = 1  # how many times its tiles fill the card
    nbytes: int = 0  # its cost

    def runs_of(self, work: Work, chip: Chip, sizes: Offset, batch: int) -> int:
        """Return the number of runs into which the planes are cut, so that each wave of tiles
        fills the card. The sizes may be traced."""
        across = batch * divide_up(sizes.row, self.rows) * divide_up(sizes.column, self.columns)
        at_once = chip.processors * self.blocks_at_once * self.patch.tiles_in_block
        shortest = max(_SHORTEST_RUN, work.before.plane + work.after.plane)
        return max(min(self.waves * at_once // across, sizes.plane // shortest), 1)

    def borders_of(self, work: Work) -> tuple[Border, ...]:
        """Widen the borders to whole vectors and sectors, since to write a part of one is slow."""
        borders = []
        for border in work.borders:
            unit = max(self.patch.width, SECTOR_BYTES // border.itemsize)
            first, last = (
                side._replace(column=0 if self.has_whole_rows else round_up(side.column, unit))
                for side in (border.first, border.last)
            )
            if any(first) or any(last):
                borders.append(border._replace(first=first, last=last))
        return tuple(borders)


def best_choice(work: Work, chip: Chip) -> Choice | None:
    """Return the quickest choice that fits a processor, if any does."""
    count = sum(instructions(window.nodes, chip) for window in work.windows.values())
    choices = (_choice(patch, work, count, chip) for patch in _patches(work.axes))
    return min(filter(None, choices), key=lambda choice: choice.nbytes, default=None)


def whole_row_widths(row: int) -> list[int]:
    """Return the widths at which a row is a whole number of one warp's patches."""
    return [width for width in _FLAT_WIDTHS if row <= WARP * width and not row % width]


def exchanged_bytes(window: Window, patch: Patch) -> int:
    """Return the shared memory through which a window's rows reach other warps."""
    has_rows = window.margins.up or window.margins.down
    points = WARP * patch.width * patch.height * patch.warps
    return points * window.value.type.dtype.widened.itemsize if has_rows else 0


def barriers_in_step(windows: Mapping[Node, Window]) -> int:
    """Count the barriers. The rows of loads and of older planes all pass one, at the start."""
    moving = (each for each in windows.values() if not each.is_steady)
    are_first = [x.is_exchanged_first for x in moving if x.margins.up or x.margins.down]
    return are_first.count(False) + any(are_first)


def _patches(axes: Axes) -> Iterator[Patch]:
    if axes.row is not None:
        return (
            Patch(width, height, warps)
            for width, heights in _DEEP_HEIGHTS.items()
            for height in heights
            for warps in _DEEP_WARPS
        )
    widths = _LINE_WIDTHS if axes.plane is None else _FLAT_WIDTHS
    return (Patch(width, tiles_in_block=_FLAT_TILES_IN_BLOCK) for width in widths)


def _choice(patch: Patch, work: Work, count: float, chip: Chip) -> Choice | None:
    has_whole_rows = patch.width in work.whole_row_widths
    halo = (0, 0) if has_whole_rows else (work.before.column, work.after.column)
    left, right = (round_up(side, patch.width) for side in halo)
    columns = WARP * patch.width - left - right
    rows = patch.height * patch.warps - work.before.row - work.after.row
    registers = round_up(_registers(work, patch), _REGISTER_UNIT)
    shared_bytes = sum(exchanged_bytes(window, patch) for window in work.windows.values())
    shared_bytes *= 2 if barriers_in_step(work.windows) == 1 else 1
    staged_bytes = work.staged_bytes * patch.width * patch.threads
    points = patch.width * patch.height
    plane_bytes = work.queued_bytes * points * patch.threads
    other_bytes = shared_bytes + staged_bytes + _RESERVED_SHARED
    blocks = min(
        REGISTERS // (registers * patch.threads),
        _MOST_WARPS * WARP // patch.threads,
        chip.shared_bytes // (other_bytes + 2 * plane_bytes),
    )
    step = count * points + sum(_moves(window, patch) for window in work.windows.values())
    is_too_large = (
        registers > _MOST_REGISTERS or staged_bytes > _MOST_STAGED or step > _MOST_UNROLLED
    )
    if is_too_large or min(columns, rows, blocks) < 1:
        return None
    step += _STEP_INSTRUCTIONS + _ACCESS_INSTRUCTIONS * work.accesses * patch.height
    unrolling = _unrolling(work, step)
    ahead = _planes_ahead(plane_bytes, blocks, chip.shared_bytes // blocks - other_bytes)
    shared_bytes += (ahead + 1) * plane_bytes
    choices = (
        Choice(
            patch,
            has_whole_rows,
            left,
            columns,
            rows,
            blocks,
            shared_bytes,
            ahead,
            unrolling,
            waves,
        )
        for waves in range(1, _MOST_WAVES + 1)
    )
    costed = (choice._replace(nbytes=_cost(choice, work, step, chip)) for choice in choices)
    return min(costed, key=lambda choice: choice.nbytes)


def _unrolling(work: Work, step: float) -> int:
    # If steps with barriers are written out, ptxas takes a thread's points one after another.
    planes = max(window.planes for window in work.windows.values()) if work.axes.row is None else 1
    counts = (count for count, longest in _LONGEST_LOOPS.items() if count * step <= longest)
    return min(max(counts, default=1), planes)


def _planes_ahead(plane_bytes: int, blocks: int, room: int) -> int:
    """Return how far ahead a block asks for planes. Its queues have one more slot than that."""
    if not plane_bytes:
        return _LEAST_AHEAD
    wanted = max(divide_up(_BYTES_IN_FLIGHT, blocks * plane_bytes), _LEAST_AHEAD)
    return min(wanted, _MOST_AHEAD, room // plane_bytes - 1)


def _cost(choice: Choice, work: Work, step: float, chip: Chip) -> int:
    """Return the cost of a choice in which a thread takes so many instructions for a step."""
    sizes, patch = work.sizes, choice.patch
    runs = choice.runs_of(work, chip, sizes, work.batch)
    across = divide_up(sizes.row, choice.rows) * divide_up(sizes.column, choice.columns)
    steps = divide_up(sizes.plane, runs) + work.before.plane + work.after.plane
    blocks = divide_up(work.batch * runs * across, patch.tiles_in_block)
    points = blocks * patch.threads * steps * patch.width * patch.height
    halo_share = points / (work.batch * math.prod(sizes)) - 1
    moved = work.read_bytes * (1 + _MISSED_HALO * halo_share) + work.written_bytes
    # The processor with the most blocks sets the time, and few warps cannot hide their waits.
    most_blocks = divide_up(blocks, chip.processors)
    starting = 0 if work.axes.plane is None else _STARTING_STEPS
    count = most_blocks * chip.processors * patch.threads * (steps + starting) * step
    warps = min(blocks / chip.processors, choice.blocks_at_once) * patch.threads / WARP
    nbytes = overlapped(moved, count) * math.sqrt(max(_ENOUGH_WARPS / warps, 1))
    borders = choice.borders_of(work)
    for _, first, last, itemsize in borders:
        sides = zip(
            first, last, (divide_up(sizes.plane, runs), choice.rows, choice.columns), strict=True
        )
        share = sum((head + tail) / own for head, tail, own in sides)
        nbytes += _BORDER_PASSES * share * itemsize * work.batch * math.prod(sizes)
    nbytes += LAUNCH_BYTES if borders else 0
    return int(nbytes)


def _words(window: Window) -> int:
    return divide_up(window.value.type.dtype.widened.itemsize, WORD_BYTES)


def _beside(window: Window, patch: Patch) -> tuple[int, int]:
    """Return the points that a thread gets from its own warp, and from other warps."""
    up, down, left, right, has_corners = window.margins
    return (left + right) * (patch.height + (up + down) * has_corners), (up + down) * patch.width


def _moves(window: Window, patch: Patch) -> float:
    """Count a thread's instructions to age a window by one step, and to fill its margins."""
    across, along = _beside(window, patch)
    aging = (window.planes - 1) * patch.width * patch.height
    return _words(window) * (aging + _SHUFFLE * across + along)


def _registers(work: Work, patch: Patch) -> int:
    """Estimate the registers of a thread. A window's oldest plane is free after its last reader."""
    windows, points = work.windows, patch.width * patch.height
    last_readers = {
        tap.source: value for value in windows for tap in taps_of(windows[value].nodes, work.axes)
    }
    freed = dict.fromkeys(windows, 0)
    held = 0
    for value, window in windows.items():
        margins, words = sum(_beside(window, patch)), _words(window)
        is_early = value.op is LOAD and work.axes.plane is not None
        held += words * points * (window.planes - 1 + is_early)
        if window.exchanged is not None:
            held += words * margins * (window.planes - max(window.exchanged, 1))
        if not window.is_steady:
            freed[last_readers.get(value, value)] += words * points
    most = held
    for value, window in windows.items():
        held += 0 if value.op is LOAD and work.axes.plane is not None else _words(window) * points
        most = max(most, held + _words(window) * sum(_beside(window, patch)))
        held -= freed[value]
    return most + _SPARE_REGISTERS
