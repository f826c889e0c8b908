"""Choose the patches of a tile: the quickest that fit a processor."""

from collections.abc import Iterator

from rtckern.schedule.arithmetic import instructions
from rtckern.schedule.layout import WARP
from rtckern.schedule.pipeline.estimates import cost_of, moves_in_step, registers_for
from rtckern.schedule.pipeline.patches import Choice, Patch, Work, barriers_in_step, exchanged_bytes
from rtckern.schedule.planes.windows import Axes
from rtckern.targets.chip import REGISTERS, Chip
from rtckern.util.integers import divide_up, round_up

_FLAT_WIDTHS, _LINE_WIDTHS = (2, 4, 8), (4, 8)
_DEEP_HEIGHTS = {2: (1, 2, 3, 4), 4: (1, 2, 3, 4), 8: (1, 2)}  # by width
_DEEP_WARPS = 8, 12, 16
_FLAT_TILES_IN_BLOCK = 4

_MOST_REGISTERS = 255
_REGISTER_UNIT = 8
_MOST_WARPS = 20  # of a processor
_MOST_STAGED, _RESERVED_SHARED = 48 << 10, 1 << 10  # bytes of a block
_BYTES_IN_FLIGHT = 48 << 10  # for each processor, which keeps the memory busy
_LEAST_AHEAD, _MOST_AHEAD = 2, 8  # planes
_MOST_UNROLLED = 12_000  # instructions of one step, which must compile quickly and fit a cache
_LONGEST_LOOPS = {4: 1600, 2: 2400}  # the same, for each number of steps written out
_STEP_INSTRUCTIONS, _ACCESS_INSTRUCTIONS = 8, 12  # for each thread
_MOST_WAVES = 6


def best_choice(work: Work, chip: Chip) -> Choice | None:
    """Return the quickest choice that fits a processor, if any does."""
    count = sum(instructions(window.nodes, chip) for window in work.windows.values())
    choices = (_choice(patch, work, count, chip) for patch in _patches(work.axes))
    return min(filter(None, choices), key=lambda choice: choice.nbytes, default=None)


def whole_row_widths(row: int) -> list[int]:
    """Return the widths at which a row is a whole number of one warp's patches."""
    return [width for width in _FLAT_WIDTHS if row <= WARP * width and not row % width]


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
    registers = round_up(registers_for(work, patch), _REGISTER_UNIT)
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
    step = count * points + sum(moves_in_step(window, patch) for window in work.windows.values())
    is_too_large = (
        registers > _MOST_REGISTERS or staged_bytes > _MOST_STAGED or step > _MOST_UNROLLED
    )
    if is_too_large or min(columns, rows, blocks) < 1:
        return None
    step += _STEP_INSTRUCTIONS + _ACCESS_INSTRUCTIONS * work.accesses * patch.height
    unrolling = _unrolling(work, step)
    ahead = _planes_ahead(plane_bytes, blocks, chip.shared_bytes // blocks - other_bytes)
    shared_bytes += (ahead + 1) * plane_bytes
    first = Choice(
        patch, has_whole_rows, left, columns, rows, blocks, shared_bytes, ahead, unrolling
    )
    choices = (first._replace(waves=waves) for waves in range(1, _MOST_WAVES + 1))
    costed = (choice._replace(nbytes=cost_of(choice, work, step, chip)) for choice in choices)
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
