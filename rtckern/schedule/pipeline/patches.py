"""These records say how a tile's points are shared among threads."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.node import Node
from rtckern.schedule.layout import SECTOR_BYTES, WARP
from rtckern.schedule.planes.tiles import Border
from rtckern.schedule.planes.windows import Axes, Offset, Window
from rtckern.targets.chip import Chip
from rtckern.util.integers import divide_up, round_up

_SHORTEST_RUN = 8  # planes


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
