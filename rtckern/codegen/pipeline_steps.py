"""Write what a tile does on one step: it fills a plane of each window, and stores the results."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from rtckern.codegen.c_text import op_text
from rtckern.codegen.emit import Statements
from rtckern.codegen.vector import Vector
from rtckern.ir.body import Body
from rtckern.ir.node import Node
from rtckern.ir.primitives import CONSTANT, LOAD, OVERLAY
from rtckern.ir.tiling import Cover
from rtckern.schedule.layout import SECTOR_BYTES, Loop
from rtckern.schedule.pipeline.patches import Patch, barriers_in_step, exchanged_bytes
from rtckern.schedule.planes.tiles import Border, Tiles
from rtckern.schedule.planes.windows import Offset, Window, given_to, is_thin_overlay, tap_for

_ONE_POINT = "Part{0, 1, 0}"


class Transfer(NamedTuple):
    """This is the C for where a load or a store lies."""

    vector: Vector  # of its first channel
    planes: str  # one for each channel
    outer: Sequence[tuple[str, int]]  # a part of the index, and its axis, for each but the last two
    rows: str
    columns: str
    in_hole: str  # whether the thread may skip it
    core: str = ""  # the points that a store of a tile's border leaves out


class Queue(NamedTuple):
    """This is where the planes of a bundle wait in shared memory, until a step takes them."""

    name: str
    load: Transfer
    channels: int
    shared_offset: int
    splits_sectors: bool  # whether some tiles' rows start within a sector


class Fill(NamedTuple):
    """This is the C that fills the newest plane of a window."""

    name: str
    type: str
    window: Window
    shared_offset: int  # of the memory through which its rows are exchanged
    lines: Sequence[str] = ()
    value: str = ""
    hopeful_lines: Sequence[str] = ()  # They come first, and the others run only in case of doubt.
    under: str = ""  # what a thin overlay lies on
    is_touched: str = ""  # whether any of a thread's points is within that overlay
    stores: Sequence[Transfer] = ()

    @property
    def exchanges_rows(self) -> bool:
        return bool(self.window.margins.up or self.window.margins.down)


class PipelineSteps:
    def __init__(
        self, body: Body, loop: Loop, inputs: Sequence[Vector], outputs: Sequence[Vector]
    ) -> None:
        assert loop.tiles is not None
        self._body, self._tiles, self._inputs = body, loop.tiles, inputs
        self._windows = windows = loop.tiles.windows(body)
        self._names = {value: f"w{number}" for number, value in enumerate(windows)}
        self.helpers: dict[str, None] = {}
        self.rank = len(loop.tiles.order)
        self.arc_axes = [loop.tiles.order.index(axis) for axis in loop.tiles.arc_axes]
        self.takes_turns = barriers_in_step(windows) == 1
        self.last_lag = max(lag for each in windows.values() for lag in each.store_lags.values())
        constants = dict(loop.constants)
        patch = Patch(*(constants[name] for name in ("WIDTH", "HEIGHT", "WARPS")))
        self._uniform = _uniform_values(body, loop.tiles)
        loaded = {value.attrs["index"]: each for value, each in windows.items() if value.op is LOAD}
        self.steady_loads, self.loads = list[Transfer](), list[Transfer]()
        self.queues, self.queued_bytes = list[Queue](), 0
        queued_points = (constants["AHEAD"] + 1) * constants["THREADS"] * patch.width * patch.height
        column_unit = math.gcd(constants["HALO_LEFT"], constants["OWN_COLUMNS"])
        for bundle in loop.tiles.loads:
            first, channels = bundle[0], [loaded[number] for number in bundle]
            load = self._load(first, channels)
            if first in loop.tiles.queued:
                point_bytes = len(bundle) * body.inputs[first].dtype.itemsize
                splits_sectors = bool(column_unit * point_bytes % SECTOR_BYTES)
                self.queues.append(
                    Queue(f"queue{first}", load, len(bundle), self.queued_bytes, splits_sectors)
                )
                self.queued_bytes += queued_points * point_bytes
            elif channels[0].is_steady:
                self.steady_loads.append(load)
            else:
                self.loads.append(load)
        # A bundle is stored once the last of its channels has been filled.
        positions = {value: position for position, value in enumerate(windows)}
        stores: dict[Node, list[Transfer]] = defaultdict(list)
        for bundle in loop.tiles.stores:
            last = max((body.outputs[number].value for number in bundle), key=positions.__getitem__)
            stores[last].append(self._store(bundle, outputs))
        self.fills, self.exchanged_bytes = list[Fill](), 0
        for value, window in windows.items():
            fill = Fill(self._names[value], value.type.dtype.compute, window, self.exchanged_bytes)
            fill = fill._replace(stores=stores[value])
            self.fills.append(fill if value.op is LOAD else self._filled(fill))
            self.exchanged_bytes += exchanged_bytes(window, patch)

    def _filled(self, fill: Fill) -> Fill:
        window = fill.window
        value = window.value
        taken = given_to(window.nodes)
        taps = {node: tap for node in taken if (tap := tap_for(node, self._tiles.axes))}
        given = {}
        for node, (source, offset) in taps.items():
            age = self._windows[source].age_of(window.lag, offset)
            place = f"{_plus('y', offset.row)}, {_plus('x', offset.column)}"
            given[node] = f"{self._names[source]}[{age}]({place})"
        tests = {
            node: " & ".join(self._tests(node.attrs["arcs"], window.lag, "has({})"))
            for node in window.nodes
            if node.op is OVERLAY
        }
        nodes = list(dict.fromkeys([*taken, *window.nodes]))
        code = _Statements(self._body, nodes, given, tests)
        self.helpers |= code.helpers
        fill = fill._replace(lines=code.lines, value=code.names[value])
        if hopeful := set(filter(self._can_hope, window.nodes)):
            quick = _Statements(self._body, nodes, given, tests, hopeful)
            fill = fill._replace(hopeful_lines=quick.lines)
        if not is_thin_overlay(value):
            return fill
        touched = " & ".join(self._tests(value.attrs["arcs"], window.lag, "has_any()"))
        under = given.get(value.args[0]) or code.names[value.args[0]]
        return fill._replace(under=under, is_touched=touched)

    def _load(self, number: int, channels: Sequence[Window]) -> Transfer:
        cover, lag = self._tiles.reads[number], channels[0].lag
        arcs = {self.arc_axes[arc]: self._arc(arc, lag) for arc in cover.arcs}
        *outer, rows, columns = (arcs.get(axis, "Anywhere()") for axis in range(self.rank))
        moving = [(text, axis) for axis, text in enumerate(outer) if axis in arcs]
        planes = ", ".join(f"{self._names[window.value]}[0]" for window in channels)
        return Transfer(
            self._inputs[number], planes, moving, rows, columns, self._in_hole(cover, lag)
        )

    def _can_hope(self, node: Node) -> bool:
        """Tell whether a node divides by one number at all points. A branch for each of a thread's
        divisions would make them wait for each other."""
        if not node.op.hopeful or node.type.dtype.kind != "f" or node.attrs.get("math"):
            return False
        divisor = node.args[-1]
        is_scaling = divisor.op is CONSTANT and abs(math.frexp(divisor.attrs["value"])[0]) == 0.5
        is_shared = divisor in self._uniform and node not in self._uniform
        return is_shared and not (is_scaling or self._body.fast_math)

    def _store(self, bundle: Sequence[int], outputs: Sequence[Vector]) -> Transfer:
        number, channels = bundle[0], [self._windows[self._body.outputs[n].value] for n in bundle]
        cover, borders = self._tiles.writes[number], self._tiles.borders
        lag = channels[0].store_lags[number]
        plane = f"step - {lag}"
        parts = _parts_of(self._tiles, cover, plane)
        core = ""
        if (aside := number - len(outputs) + len(borders)) >= 0:
            core = _core_of(self._tiles, cover, plane, borders[aside])
        elif border := next((each for each in borders if each.output == number), None):
            parts = _parts_of(self._tiles, cover, plane, border)
        *outer, rows, columns = (parts.get(axis, _ONE_POINT) for axis in range(self.rank))
        moving = [(text, axis) for axis, text in enumerate(outer) if axis in parts]
        planes = ", ".join(f"{self._names[x.value]}[{x.age_of(lag, Offset())}]" for x in channels)
        in_hole = self._in_hole(cover, lag)
        return Transfer(outputs[number], planes, moving, rows, columns, in_hole, core)

    def _in_hole(self, cover: Cover, lag: int) -> str:
        return " & ".join(self._tests(cover.hole, lag, "has_all()"))

    def _tests(self, arcs: Sequence[int], lag: int, method: str) -> Iterator[str]:
        points = {self.rank - 2: "y", self.rank - 1: "x"}
        for arc in arcs:
            yield f"{self._arc(arc, lag)}.{method.format(points.get(self.arc_axes[arc], 0))}"

    def _arc(self, arc: int, lag: int) -> str:
        return f"arc{arc}({lag})" if self._is_along_planes(arc) else f"arc{arc}"

    def _is_along_planes(self, arc: int) -> bool:
        return self.arc_axes[arc] == self.rank - 3


def _uniform_values(body: Body, tiles: Tiles) -> set[Node]:
    """Return the values that are the same at every point."""
    uniform: set[Node] = set()
    for node in body.nodes:
        varies = tiles.reads[node.attrs["index"]].arcs if node.op is LOAD else node.op is OVERLAY
        if not varies and uniform.issuperset(node.args):
            uniform.add(node)
    return uniform


def _parts_of(
    tiles: Tiles, cover: Cover, plane: str, border: Border | None = None
) -> dict[int, str]:
    """Return the points that a thread stores along each axis, without any `border`."""
    parts, planes = {}, len(tiles.order) - 3
    for arc in cover.arcs:
        axis = tiles.order.index(tiles.arc_axes[arc])
        method = "part"
        if border and axis >= planes:
            method = f"inner_part<{border.first[axis - planes]}, {border.last[axis - planes]}>"
        moved = f", {plane}" if axis == planes else ""
        parts[axis] = f"tile.{method}({axis}, args.arc_starts[{arc}], args.arc_sizes[{arc}]{moved})"
    return parts


def _core_of(tiles: Tiles, cover: Cover, plane: str, border: Border) -> str:
    """Return the points of a thread's plane that lie within a tile's border."""
    parts, rank = _parts_of(tiles, cover, plane, border), len(tiles.order)
    planes, rows, columns = (parts.get(axis, _ONE_POINT) for axis in range(rank - 3, rank))
    return f"Core{{{planes}.has(0), {rows}, {columns}}}"


class _Statements(Statements):
    def __init__(
        self,
        body: Body,
        nodes: Sequence[Node],
        given: Mapping[Node, str],
        tests: Mapping[Node, str],
        hopeful: Collection[Node] = (),
    ) -> None:
        self._tests, self._hopeful = tests, hopeful
        super().__init__(body, nodes, given)

    def _emit(self, nodes: Sequence[Node], open_carries: frozenset[Node]) -> None:
        self.names |= self._given
        super()._emit([node for node in nodes if node not in self._given], open_carries)

    def _called(self, node: Node) -> str:
        return self._text(node) if node in self._hopeful else super()._called(node)

    def _text(self, node: Node) -> str:
        if node.op is OVERLAY:
            type = node.type.dtype.compute
            return f"{self._tests[node]} ? {type}({{1}}) : {type}({{0}})"
        if node in self._hopeful:
            return op_text(node.op, node.attrs["operand"], node.type.dtype, "hopeful")
        return super()._text(node)


def _plus(name: str, number: int) -> str:
    return f"{name} {'+' if number > 0 else '-'} {abs(number)}" if number else name
