"""Estimate the registers, the instructions and the time that a choice of patches takes."""

import math

from rtckern.ir.primitives import LOAD
from rtckern.schedule.arithmetic import LAUNCH_BYTES, overlapped
from rtckern.schedule.layout import WARP, WORD_BYTES
from rtckern.schedule.pipeline.patches import Choice, Patch, Work
from rtckern.schedule.planes.windows import Window, taps_of
from rtckern.targets.chip import Chip
from rtckern.util.integers import divide_up

_SPARE_REGISTERS = 20  # for addresses and the values in between
_ENOUGH_WARPS = 8  # of a processor
_SHUFFLE = 3  # instructions for each word
_STARTING_STEPS = 2  # A tile takes as long to start as so many steps.
_BORDER_PASSES = 3  # A border is read and written once more, in short runs.
_MISSED_HALO = 0.5  # the share of the halos' bytes that no cache has


def cost_of(choice: Choice, work: Work, step: float, chip: Chip) -> int:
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
        share = sum((head + tail) / length for head, tail, length in sides)
        nbytes += _BORDER_PASSES * share * itemsize * work.batch * math.prod(sizes)
    nbytes += LAUNCH_BYTES if borders else 0
    return int(nbytes)


def moves_in_step(window: Window, patch: Patch) -> float:
    """Count a thread's instructions to age a window by one step, and to fill its margins."""
    across, along = _beside(window, patch)
    aging = (window.planes - 1) * patch.width * patch.height
    return _words(window) * (aging + _SHUFFLE * across + along)


def registers_for(work: Work, patch: Patch) -> int:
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


def _words(window: Window) -> int:
    return divide_up(window.value.type.dtype.widened.itemsize, WORD_BYTES)


def _beside(window: Window, patch: Patch) -> tuple[int, int]:
    """Return the points that a thread gets from its own warp, and from other warps."""
    up, down, left, right, has_corners = window.margins
    return (left + right) * (patch.height + (up + down) * has_corners), (up + down) * patch.width
