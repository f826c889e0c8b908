"""Find the values that a tile keeps in registers, and how many planes it keeps of each."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.body import Body
from rtckern.ir.node import Node
from rtckern.ir.primitives import ARGUMENT, CONSTANT, LOAD, NEIGHBOUR, OVERLAY
from rtckern.ir.shapes import Shape
from rtckern.schedule.planes.channels import Bundles

_REPEATED = ARGUMENT, CONSTANT, NEIGHBOUR  # They cost nothing, so they need no window.


class Axes(NamedTuple):
    """Says which of a stage's axes a tile's planes, rows and columns are counted along."""

    plane: int | None
    row: int | None
    column: int

    def parts_of(self, offset: Shape) -> "Offset":
        return Offset(*(0 if axis is None else offset[axis] for axis in self))


class Offset(NamedTuple):
    plane: int = 0
    row: int = 0
    column: int = 0


class Margins(NamedTuple):
    """The points beside a patch that a thread takes from its neighbours."""

    up: int = 0
    down: int = 0
    left: int = 0
    right: int = 0
    has_corners: bool = False


class Window(NamedTuple):
    """The latest planes of one value. On each step its newest is `lag` planes behind the tile."""

    value: Node
    nodes: tuple[Node, ...]  # those that only this value needs, in order
    lag: int
    planes: int
    margins: Margins
    exchanged: int | None  # the age at which a plane gets its margins, if it needs any
    is_steady: bool  # whether it is an input that is the same in every plane
    store_lags: Mapping[int, int]  # for each output that takes it

    @property
    def is_exchanged_first(self) -> bool:
        """Tell whether the plane that needs margins is there before a step computes anything."""
        return self.exchanged is not None and (self.exchanged > 0 or self.value.op is LOAD)

    def age_of(self, lag: int, offset: Offset) -> int:
        """Return how many steps ago the plane was made that a value of some lag reads."""
        return 0 if self.is_steady else lag - offset.plane - self.lag


class Tap(NamedTuple):
    source: Node
    offset: Offset


class Transfers(NamedTuple):
    """Says what the order of a step's loads and stores depends on. All are given by number."""

    steady: Collection[int]  # the inputs that are the same in every plane
    queued: Collection[int]  # those whose planes have arrived by the time they are taken
    overwritten: Mapping[int, int]  # some inputs, each with the output that replaces it
    loads: Bundles
    stores: Bundles


def windows_of(body: Body, axes: Axes, transfers: Transfers) -> dict[Node, Window]:
    """Return each window, in the order in which a step fills them."""
    owned = _owned_nodes(body)
    taps = {value: list(taps_of(nodes, axes)) for value, nodes in owned.items()}
    steady = {v for v in owned if v.op is LOAD and v.attrs["index"] in transfers.steady}
    earliest: dict[Node, int] = {}
    for value in owned:
        moving = (tap for tap in taps[value] if tap.source not in steady)
        earliest[value] = max((earliest[t.source] + t.offset.plane for t in moving), default=0)

    readers: dict[Node, list[tuple[int, Offset]]] = defaultdict(list)
    store_lags: dict[Node, dict[int, int]] = defaultdict(dict)
    for bundle in transfers.stores:
        values = [body.outputs[number].value for number in bundle]
        lag = max(earliest[value] for value in values)
        for number, value in zip(bundle, values, strict=True):
            store_lags[value][number] = lag
            readers[value].append((lag, Offset()))
    # A value is made as late as its readers allow, so that its window is short.
    lags = {}
    for value in reversed(owned):
        lags[value] = min(lag - offset.plane for lag, offset in readers[value])
        for source, offset in taps[value]:
            readers[source].append((lags[value], offset))
    loads = {value.attrs["index"]: value for value in owned if value.op is LOAD}
    for bundle in (each for each in transfers.loads if each[0] not in transfers.steady):
        replacing = [transfers.overwritten[n] for n in bundle if n in transfers.overwritten]
        deadlines = [lags[loads[number]] for number in bundle]
        deadlines += [store_lags[body.outputs[number].value][number] for number in replacing]
        # A load straight into registers is given a whole step in which to arrive.
        lead = 0 if bundle[0] in transfers.queued else 1
        lags |= {loads[number]: min(deadlines) - lead for number in bundle}

    windows = {}
    for value, nodes in owned.items():
        window = Window(
            value, tuple(nodes), lags[value], 1, Margins(), None, value in steady, store_lags[value]
        )
        ages = [(window.age_of(lag, offset), offset) for lag, offset in readers[value]]
        beside = [(age, offset) for age, offset in ages if offset.row or offset.column]
        windows[value] = window._replace(
            planes=1 + max((age for age, _ in ages), default=0),
            margins=_margins([offset for _, offset in beside]),
            exchanged=min((age for age, _ in beside), default=None),
        )
    return windows


def taps_of(nodes: Sequence[Node], axes: Axes) -> Iterator[Tap]:
    """Return the reads of other windows that one window's nodes make."""
    return filter(None, (tap_for(node, axes) for node in given_to(nodes)))


def given_to(nodes: Sequence[Node]) -> list[Node]:
    """Return what one window's nodes take as given: neighbours, other windows and scalars."""
    if nodes[-1].op in _REPEATED:
        return list(nodes)
    inner = set(nodes)
    return list(dict.fromkeys(arg for node in nodes for arg in node.args if arg not in inner))


def tap_for(arg: Node, axes: Axes) -> Tap | None:
    if arg.op is NEIGHBOUR:
        return Tap(arg.args[0], axes.parts_of(arg.attrs["offset"]))
    return None if arg.op in _REPEATED else Tap(arg, Offset())


def is_thin_overlay(node: Node) -> bool:
    """Tell whether an overlay has arithmetic that most threads can skip."""
    return (
        node.op is OVERLAY and node.attrs["is_thin"] and node.args[1].op not in (*_REPEATED, LOAD)
    )


def _owned_nodes(body: Body) -> dict[Node, list[Node]]:
    """Return the values that need a window, each with the nodes that are computed only for it."""
    owners = {out.value: out.value for out in body.outputs}
    for node in reversed(body.nodes):
        if node.op is LOAD or is_thin_overlay(node):
            owners[node] = node
        if node.op is NEIGHBOUR:
            owners[node.args[0]] = node.args[0]
            continue
        for arg in (arg for arg in node.args if arg.op not in _REPEATED):
            # Most threads skip a thin overlay's own nodes, and just take what lies under it.
            is_under = is_thin_overlay(node) and arg is node.args[0]
            is_shared = owners.get(arg, owners[node]) is not owners[node]
            owners[arg] = arg if is_under or is_shared else owners[node]
    owned: dict[Node, list[Node]] = {node: [] for node in body.nodes if owners.get(node) is node}
    for node in filter(owners.__contains__, body.nodes):
        owned[owners[node]].append(node)
    return owned


def _margins(offsets: Sequence[Offset]) -> Margins:
    rows, columns = [0, *(each.row for each in offsets)], [0, *(each.column for each in offsets)]
    has_corners = any(offset.row and offset.column for offset in offsets)
    return Margins(-min(rows), max(rows), -min(columns), max(columns), has_corners)
