"""These records are the part of a tiled stage that is compiled in, besides its body."""

from typing import NamedTuple

from rtckern.ir.body import Body
from rtckern.ir.node import Node
from rtckern.ir.tiling import Cover
from rtckern.schedule.planes.channels import Bundles
from rtckern.schedule.planes.windows import Axes, Offset, Transfers, Window, windows_of


class Border(NamedTuple):
    """Says which of a tile's points its neighbours read, for an output that replaces an input."""

    output: int
    first: Offset  # so many at the tile's start
    last: Offset
    itemsize: int


class Tiles(NamedTuple):
    axes: Axes
    order: tuple[int | None, ...]  # the stage's axes, with planes, rows and columns last
    arc_axes: tuple[int, ...]
    overwritten: tuple[tuple[int, int], ...]  # some inputs, each with the output that replaces it
    reads: tuple[Cover, ...] = ()
    writes: tuple[Cover, ...] = ()
    loads: Bundles = ()
    stores: Bundles = ()
    queued: tuple[int, ...] = ()  # the inputs whose next planes wait in shared memory
    borders: tuple[Border, ...] = ()  # Each goes to one more output, after the body's own.

    def windows(self, body: Body) -> dict[Node, Window]:
        steady = [n for n in range(len(self.reads)) if not self.varies_along(n, self.axes.plane)]
        transfers = Transfers(steady, self.queued, dict(self.overwritten), self.loads, self.stores)
        return windows_of(body, self.axes, transfers)

    def varies_along(self, input: int, axis: int | None) -> bool:
        return any(self.arc_axes[arc] == axis for arc in self.reads[input].arcs)
