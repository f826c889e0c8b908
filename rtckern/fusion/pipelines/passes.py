"""Cut a pipeline into passes over memory, each of which is a tiled stage.

A value's *depth* counts the stencils between it and the pipeline's inputs. A pass takes a range of
depths, and so a few time steps.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from rtckern.fusion.groups import Group
from rtckern.fusion.index import Heading, argument_name
from rtckern.fusion.parameters import Parameters
from rtckern.fusion.pipelines.find import Pipeline
from rtckern.ir.access import Access
from rtckern.ir.affine import loop_index
from rtckern.ir.body import Body, Output, Reducer
from rtckern.ir.cost import Cost
from rtckern.ir.dtypes import DType
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import ARGUMENT, IOTA, LOAD, NEIGHBOUR, OVERLAY
from rtckern.ir.shapes import Shape
from rtckern.ir.stage import Stage
from rtckern.ir.tiling import Arc, Cover, Tiling
from rtckern.util.integers import divide_up, round_up

_MOST_DEPTH = 32  # of one pass
_LEAST_LONG = 8  # depths of a pipeline
_LONGEST_PERIOD = 16
_PRICE_OF_A_KERNEL = 0.02  # Each further kernel to compile must save this share of the time.

_REASON = "a tile has no room for more of the pipeline"


class Memory(NamedTuple):
    """Says which buffers a pipeline uses."""

    buffers: Mapping[Node, str]  # of the graph's nodes that it reads or gives
    dtype_of: Callable[[str], DType]
    temporary_for: Callable[[DType, Shape], str]  # makes one that covers a corner of the torus
    order: Shape  # of the torus's axes in the results' memory


class _Stored(NamedTuple):
    value: Node
    access: Access
    arcs: tuple[Arc, ...]
    hole: tuple[Arc, ...] = ()
    reducer: Reducer | None = None


class Cutter:
    def __init__(
        self, pipeline: Pipeline, memory: Memory, labels: Sequence[str], heading: Heading
    ) -> None:
        self._shape, self._writes = pipeline.torus.shape, pipeline.writes
        self._extent_of = pipeline.extent_of
        self._memory, self._labels, self._heading = memory, labels, heading
        nodes = toposort(write.value for write in self._writes)
        self._users: dict[Node, list[Node]] = defaultdict(list)
        earliest: dict[Node, int] = {}
        for node in nodes:
            earliest[node] = max((earliest[arg] for arg in node.args), default=0)
            earliest[node] += node.op is NEIGHBOUR
            for arg in node.args:
                self._users[arg].append(node)
        # Each value waits until it is needed, so that few have to pass from one depth to the next.
        self._depths = {write.value: max(earliest[write.value], 1) for write in self._writes}
        self._write_depths = self._depths.copy()
        for node in reversed(nodes):
            for arg in node.args:
                depth = self._depths[node] - (node.op is NEIGHBOUR)
                self._depths[arg] = min(self._depths.get(arg, depth), depth)
        self._depth = max(self._write_depths.values())
        # What needs no neighbours is computed again by each pass that uses it.
        self._is_kept = {node: bool(earliest[node]) and node.op is not NEIGHBOUR for node in nodes}
        self._at_depth: dict[int, list[Node]] = defaultdict(list)
        self._last_uses: dict[Node, int] = {}
        for node in reversed(nodes):
            users = self._users[node]
            uses = (self._depths[u] if self._is_kept[u] else self._last_uses[u] for u in users)
            self._last_uses[node] = max(self._depths[node], self._write_depths.get(node, 0), *uses)
        for node in filter(self._is_kept.get, nodes):
            self._at_depth[self._depths[node]].append(node)
        self._outlines = [self._outline(depth) for depth in range(self._depth + 1)]
        self._fields: dict[Node, str] = {}

    def best_passes(self, duration: Callable[[Stage], Cost]) -> tuple[list[Stage], float] | None:
        """Return the passes that take least time, or None if no tile can run even one depth.

        The number says how many times quicker they are than a pass for each time step. It is 1 for
        a short pipeline, whose stencils might be fused without tiles."""
        period, durations = self._period(), dict[Hashable, Cost]()
        lengths = {
            round_up(divide_up(self._depth, count), period) for count in range(1, self._depth + 1)
        }
        prices: dict[int, float] = {}
        for length in sorted(length for length in lengths if length <= _MOST_DEPTH):
            costs, kinds = [], set()
            for depths in self._ranges(length):
                kinds.add(kind := tuple(self._outlines[depth] for depth in depths))
                if (key := (kind, depths.start == 1, depths.stop > self._depth)) not in durations:
                    durations[key] = duration(self._pass(depths))
                costs.append(durations[key])
            if any(cost.objection for cost in costs):
                break
            total = sum(cost.nbytes for cost in costs)
            prices[length] = total * (1 + _PRICE_OF_A_KERNEL * len(kinds))
        if not prices:
            return None
        best = min(prices, key=prices.__getitem__)
        gain = prices[min(prices)] / prices[best] if self._depth >= _LEAST_LONG else 1
        return self._passes(best), gain

    def _passes(self, length: int) -> list[Stage]:
        first, *others = map(self._pass, self._ranges(length))
        return [first, *(stage._replace(reason=_REASON) for stage in others)]

    def _ranges(self, length: int) -> list[range]:
        end = self._depth + 1
        return [range(start, min(start + length, end)) for start in range(1, end, length)]

    def _outline(self, depth: int) -> Hashable:
        """Return a key that is equal for the same part of two time steps."""
        return tuple(sorted(node.op.name for node in self._at_depth[depth]))

    def _period(self) -> int:
        """Return the depth of one time step, or 1 if nothing repeats."""
        for period in range(1, min(self._depth // 3, _LONGEST_PERIOD) + 1):
            middle = self._outlines[1 + period : max(self._depth + 1 - period, 1 + 3 * period)]
            if middle[period:] == middle[:-period]:
                return period
        return 1

    def _pass(self, depths: range) -> Stage:
        stores = [
            _Stored(
                write.value,
                Access(self._memory.buffers[write.target], write.at),
                write.arcs,
                reducer=Reducer(op, write.target.type.dtype) if (op := write.reduction) else None,
            )
            for write in self._writes
            if self._write_depths[write.value] in depths
        ]
        computed = (node for depth in depths for node in self._at_depth[depth])
        stores += [
            self._field(node, depths.stop)
            for node in computed
            if self._last_uses[node] >= depths.stop and not self._edges_of(node, depths.stop)
        ]

        def is_passed_in(node: Node) -> bool:
            return self._is_kept[node] and self._depths[node] < depths.start

        def args_of(node: Node) -> Sequence[Node]:
            return self._edges_of(node, depths.start) if is_passed_in(node) else node.args

        values = [store.value for store in stores]
        nodes, users = toposort(values, args_of), defaultdict[Node, list[Node]](list)
        for node in nodes:
            for arg in args_of(node):
                users[arg].append(node)
        builder = _StageBuilder(self._shape, self._memory, self._labels)
        for node in nodes:
            if is_passed_in(node) and (edges := args_of(node)):
                builder.alias(node, *edges)
            elif is_passed_in(node):
                builder.load(self._field(node, depths.start))
            elif node.op is LOAD:
                source, index, arcs = node.attrs["read"]
                access = Access(self._memory.buffers[source], index)
                hole = () if node in values else _hole_under(node, users[node])
                builder.load(_Stored(node, access, arcs, hole), is_iota=source.op is IOTA)
            else:
                builder.copy(node)
        return builder.finish(stores, self._heading)

    def _field(self, value: Node, depth: int) -> _Stored:
        """Return the place of a value that is still needed from some depth on."""
        extent = self._extent_of(value)
        if value not in self._fields:
            self._fields[value] = self._memory.temporary_for(value.type.dtype.widened, extent)
        arcs = tuple(Arc(axis, 0, size) for axis, size in enumerate(extent))
        access = Access(self._fields[value], loop_index(self._shape))
        return _Stored(value, access, arcs, self._hole(value, depth))

    def _hole(self, value: Node, depth: int) -> tuple[Arc, ...]:
        """Return the box in which all uses of a value from some depth on replace it. Of two buffers
        that are swapped, the older one is only needed for its edges."""
        users = [
            user
            for user in self._users[value]
            if (self._depths[user] if self._is_kept[user] else self._last_uses[user]) >= depth
        ]
        return () if self._write_depths.get(value, -1) >= depth else _hole_under(value, users)

    def _edges_of(self, value: Node, depth: int) -> Sequence[Node]:
        """Return what can stand for a value from some depth on, if only its edges are needed and no
        stencil has changed those. Then the value needs no memory."""
        hole = self._hole(value, depth)
        while hole and value.op is OVERLAY and value.attrs["arcs"] == hole:
            value = value.args[0]
            if not (self._is_kept[value] or value.op is NEIGHBOUR):
                return [value]
        return []


def _hole_under(value: Node, users: Sequence[Node]) -> tuple[Arc, ...]:
    """Return the box in which all of some users replace a value, if there is one."""
    if any(u.op is not OVERLAY or u.args[1] is value or u.attrs["is_thin"] for u in users):
        return ()
    boxes = {user.attrs["arcs"] for user in users}
    return boxes.pop() if len(boxes) == 1 else ()


class _StageBuilder:
    """Builds one pass. It numbers arcs and inputs as they come, so equal passes share a kernel."""

    def __init__(self, shape: Shape, memory: Memory, labels: Sequence[str]) -> None:
        self._shape, self._memory, self._labels = shape, memory, labels
        self._parameters = Parameters(Group(shape, (), ()))
        self._copies: dict[Node, Node] = {}
        self._arcs: dict[Arc, int] = {}
        self._covers: list[Cover] = []

    def load(self, stored: _Stored, *, is_iota: bool = False) -> None:
        dtype = self._memory.dtype_of(stored.access.buffer)
        load = self._parameters.load(stored.access, dtype, is_iota=is_iota, arcs=stored.arcs)
        self._copies[stored.value] = load
        self._covers.append(self._cover(stored))

    def alias(self, node: Node, other: Node) -> None:
        self._copies[node] = self._copies[other]

    def copy(self, node: Node) -> None:
        if node.op is ARGUMENT:
            index = node.attrs["index"]
            name, label = argument_name(index), self._labels[index]
            self._copies[node] = self._parameters.argument(name, node.type.dtype, label)
            return
        attrs = node.attrs
        if node.op is OVERLAY:
            attrs = {**attrs, "arcs": self._numbers(attrs["arcs"])}
        self._copies[node] = Node(
            node.op, tuple(self._copies[arg] for arg in node.args), attrs, node.type
        )

    def finish(self, stores: Sequence[_Stored], heading: Heading) -> Stage:
        given, dtype_of = self._parameters, self._memory.dtype_of
        outputs = tuple(
            Output(dtype_of(store.access.buffer), self._copies[store.value], store.reducer)
            for store in stores
        )
        parts = tuple(given.inputs), tuple(given.arguments), outputs
        body = Body(heading.name, heading.comment, *parts, heading.fast_math)
        written = tuple(map(self._cover, stores))
        axes = tuple(range(len(self._shape))) if any(store.reducer for store in stores) else ()
        writes = tuple(store.access for store in stores)
        tiling = Tiling(tuple(self._arcs), tuple(self._covers), written, self._memory.order)
        return Stage(
            body, self._shape, axes, tuple(given.reads), writes, tuple(given.values), tiling=tiling
        )

    def _cover(self, stored: _Stored) -> Cover:
        return Cover(self._numbers(stored.arcs), self._numbers(stored.hole))

    def _numbers(self, arcs: Sequence[Arc]) -> tuple[int, ...]:
        return tuple(self._arcs.setdefault(arc, len(self._arcs)) for arc in arcs)
