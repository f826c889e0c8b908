"""Write a lowered graph as loops over elements.

A graph's values never change, but here an assignment overwrites its array. Where that would destroy
elements which are still to be read, those are copied first.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.dtypes import COMPLEX128, FLOAT32, FLOAT64, DType
from rtckern.ir.faults import Fault
from rtckern.ir.linear import ZERO, Linear, Symbol, product, upper_bound
from rtckern.ir.lines import Line
from rtckern.ir.nest.queries import walk
from rtckern.ir.nest.statements import (
    Accumulator,
    Body,
    Buffer,
    Check,
    For,
    If,
    Let,
    Place,
    Statement,
    Store,
)
from rtckern.ir.nest.values import combined, converted, element, no_terms, nonnegative
from rtckern.ir.nest.whole_arrays import over
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Kind
from rtckern.ir.primitives import FINAL, UPDATE, Combine
from rtckern.ir.shapes import Shape, reduced_shape
from rtckern.loops.dependences import Context, between, carried, facts_within
from rtckern.loops.estimates import most, usual_size
from rtckern.loops.translate.elements import Elements, Index, Read, unflattened
from rtckern.loops.translate.numbers import LoopTrace
from rtckern.loops.translate.points import ASSIGNMENTS, in_order, points_of
from rtckern.loops.translate.scans import scanned
from rtckern.loops.unfit import Unfit
from rtckern.ops.core import AMAX, SUM

_MANY_LINES = 1024  # So many scans side by side are work enough.
_MOST_SINGLE_TERMS = 4096  # A longer sum of float32 is kept in a double, for its accuracy.


class Root(NamedTuple):
    """A lowered node, and what to do with it: give it to a symbol, report a fault unless it holds,
    write it to a buffer, or only run the checks within it."""

    node: Node
    purpose: Symbol | Fault | Buffer | None
    shape: Shape = ()
    line: Line | None = None


class _Step(NamedTuple):
    body: Body
    reads: Sequence[Read]
    overwrites: Buffer | None
    version: Node | None  # what that buffer holds afterwards


def new_buffer(name: str, dtype: DType, shape: Shape, trace: LoopTrace) -> Buffer:
    """Return a local buffer that has room for a shape on every trip."""
    sizes = [upper_bound(trace.linear(size)) for size in shape]
    if None in sizes:
        raise Unfit("it makes an array whose size has no known bound")
    buffer = Buffer(name, dtype, tuple(trace.greatest(size, ZERO) for size in filter(None, sizes)))
    if any(map(trace.varies, shape)):
        trace.bounded.add(buffer)
    return buffer


def statements_for(
    first: Sequence[Root],
    rest: Sequence[Root],
    arrays: Mapping[Node, Buffer],
    trace: LoopTrace,
) -> list[Statement]:
    """Return the statements for some roots. The `first` are done one by one, since later nodes may
    use their symbols, or rely on their checks. `arrays` has the leaves that are in memory."""
    points = points_of(
        [root.node for root in (*first, *rest)], is_differentiated=trace.is_differentiated
    )
    saved: dict[Node, int] = {}
    while True:
        writer = _Writer(trace, arrays, points, saved)
        writer.aim(rest)
        for root in first:
            writer.write([root])
        writer.free_from = len(writer.overwrites)
        writer.write(rest)
        if not (stale := _to_save(writer, trace)):
            return [statement for step in writer.steps for statement in step.body]
        if all(saved.get(node) == turn for node, turn in stale.items()):
            raise Unfit("its assignments overlap what they read")
        saved |= stale


class _Writer:
    """`saved` has the nodes to copy, each with the number of the write that must wait for it."""

    def __init__(
        self,
        trace: LoopTrace,
        arrays: Mapping[Node, Buffer],
        points: set[Node],
        saved: Mapping[Node, int],
    ) -> None:
        self._trace, self._points, self._saved = trace, points, saved
        self.steps: list[_Step] = []
        self.overwrites: list[int] = []  # the positions of the steps that do
        self.free_from = 0  # the first overwrite that comes after all the symbols
        self._homes = dict(arrays)
        self._targets: dict[Node, Buffer] = {}  # where assignments are to be made
        self._versions = {buffer: node for node, buffer in arrays.items()}
        self._temporaries: set[Buffer] = set()
        self._done: set[Node] = set()
        self._line: Line | None = None

    def write(self, roots: Sequence[Root]) -> None:
        waiting = list(roots)
        for point in [None, *in_order([root.node for root in roots], self._points, self._done)]:
            if point:
                self._line = point.line or self._line
                self._point(point)
                self._done.add(point)
            # A new array is made as soon as it can be, and an old one is overwritten last.
            for root in [root for root in waiting if self._is_ready(root)]:
                waiting.remove(root)
                self._root(root)
        for root in waiting:
            self._root(root)

    def aim(self, roots: Sequence[Root]) -> None:
        """Have the assignments that lead to each root's value made in its own buffer."""
        for node, buffer, *_ in roots:
            while isinstance(buffer, Buffer) and node.op in ASSIGNMENTS:
                if self._targets.setdefault(node, buffer) is not buffer:
                    break
                node = node.args[0]

    def _is_ready(self, root: Root) -> bool:
        if root.purpose in self._versions:
            return False
        needed = toposort([root.node], lambda node: () if node in self._points else node.args)
        return self._done.issuperset(self._points.intersection(needed))

    def _root(self, root: Root) -> None:
        node, purpose, shape, line = root
        self._line = line or node.line or self._line
        if isinstance(purpose, Buffer):
            if self._versions.get(purpose) is not node:
                self._fill(purpose, node, shape)
            return

        def use(elements: Elements, index: Index) -> list[Statement]:
            value = elements.value(node, index)
            if isinstance(purpose, Symbol):
                return [Let(purpose, value, self._line)]
            return [] if purpose is None else [Check(value, purpose, self._line)]

        self._add(shape, use)

    def _point(self, node: Node) -> None:
        if node.op in ASSIGNMENTS:
            buffer = self._buffer_to_assign(node)
            (self._update if node.op is UPDATE else self._scatter)(node, buffer)
        elif node in self._homes:  # It has been saved.
            return
        elif node.op.kind is Kind.POINTWISE or node.op is FINAL:
            self._fill(buffer := self._temporary(node), node, node.type.shape)
        else:
            buffer = self._temporary(node)
            (self._scan if node.op.kind is Kind.SCAN else self._reduce)(node, buffer)
        self._homes[node], self._versions[buffer] = buffer, node

    def _temporary(self, node: Node, dtype: DType | None = None) -> Buffer:
        dtype = dtype or node.type.dtype.widened
        buffer = new_buffer("temporary", dtype, node.type.shape, self._trace)
        self._temporaries.add(buffer)
        return buffer

    def _buffer_to_assign(self, node: Node) -> Buffer:
        """Return a buffer that holds the array before an assignment, and that it may change."""
        base = node.args[0]
        buffer = self._targets.get(node)
        if buffer is None:
            buffer = self._homes.get(base)
            is_free = buffer in self._temporaries and self._versions.get(buffer) is base
            if not (buffer and is_free and base.op in ASSIGNMENTS):
                buffer = self._temporary(node, node.type.dtype)
        if self._versions.get(buffer) is not base:
            self._fill(buffer, base, node.type.shape)
        return buffer

    def _fill(self, buffer: Buffer, node: Node, shape: Shape) -> None:
        def store(elements: Elements, index: Index) -> list[Statement]:
            return [Store(Place(buffer, index), elements.value(node, index), self._line)]

        self._add(shape, store, buffer, node)

    def _update(self, node: Node, buffer: Buffer) -> None:
        linear, value = self._trace.linear, node.args[1]

        def store(elements: Elements, index: Index) -> list[Statement]:
            spans = zip(node.attrs["box"], index, strict=True)
            target = [linear(span.start) + product([linear(span.step), at]) for span, at in spans]
            return [Store(Place(buffer, tuple(target)), elements.value(value, index), self._line)]

        self._add(tuple(span.size for span in node.attrs["box"]), store, buffer, node)

    def _scatter(self, node: Node, buffer: Buffer) -> None:
        _, values, positions = node.args
        combine = node.attrs["combine"]

        def store(elements: Elements, index: Index) -> list[Statement]:
            sizes = elements.sizes(node.type.shape)
            position = elements.as_index(elements.value(positions, index), product(sizes), -1)
            place = Place(buffer, unflattened(position, sizes))
            value = elements.value(values, index)
            if combine is not Combine.REPLACE:
                value = combined(SUM if combine is Combine.ADD else AMAX, element(place), value)
            return [If(nonnegative(position), (Store(place, value, self._line),))]

        is_parallel = combine is Combine.REPLACE
        self._add(positions.type.shape, store, buffer, node, is_parallel=is_parallel)

    def _reduce(self, node: Node, buffer: Buffer) -> None:
        (terms,), dtype, along = node.args, node.type.dtype, self._along(node)
        is_long_sum = node.op is SUM and most(product(along)) > _MOST_SINGLE_TERMS
        if is_long_sum and dtype.real is FLOAT32:
            dtype = FLOAT64 if dtype is FLOAT32 else COMPLEX128
        total = Place(Buffer("total", dtype))

        def run(elements: Elements, outer: Index) -> list[Statement]:
            def add(inner: Index) -> list[Statement]:
                before, term = elements.alone(terms, _sum(outer, inner))
                value = combined(node.op, element(total), converted(term, dtype))
                return [*before, Store(total, value, self._line)]

            return [
                Store(total, no_terms(node.op, dtype)),
                *over(along, add, accumulators=(Accumulator(total.buffer, node.op),)),
                Store(Place(buffer, outer), converted(element(total), node.type.dtype), self._line),
            ]

        self._add(node.type.shape, run)

    def _scan(self, node: Node, buffer: Buffer) -> None:
        if len(node.attrs) > 1:
            raise Unfit(f"it has a {node.op.noun} of a special form", self._line)
        axes, along = node.attrs["axis"], self._along(node)
        lines = reduced_shape(node.type.shape, axes, keepdims=True)
        in_parts = (
            self._trace.is_for_gpu and usual_size(map(self._trace.linear, lines)) < _MANY_LINES
        )

        def run(elements: Elements, outer: Index) -> list[Statement]:
            def index_at(position: Linear) -> Index:
                parts = dict(
                    zip(axes, unflattened(position, [along[n] for n in axes]), strict=True)
                )
                return tuple(parts.get(axis, part) for axis, part in enumerate(outer))

            return scanned(
                node.op,
                node.type.dtype,
                product(along),
                lambda position: elements.alone(node.args[0], index_at(position)),
                lambda position, value: Store(Place(buffer, index_at(position)), value, self._line),
                in_parts=in_parts,
            )

        self._add(lines, run)

    def _along(self, node: Node) -> list[Linear]:
        """Return the sizes of the axes that a node reduces or scans, and 1 for the others."""
        sizes = enumerate(node.args[0].type.shape)
        return [self._trace.linear(size if n in node.attrs["axis"] else 1) for n, size in sizes]

    def _add(
        self,
        shape: Shape,
        body_at: Callable[[Elements, Index], list[Statement]],
        buffer: Buffer | None = None,
        version: Node | None = None,
        *,
        is_parallel: bool = True,
    ) -> None:
        """Add the loops over a shape. They may write the next `version` of a buffer."""
        overwritten = buffer if buffer in self._versions else None
        if overwritten:
            self._save([node for node, turn in self._saved.items() if turn == len(self.overwrites)])
            self.overwrites.append(len(self.steps))
        elements = Elements(self._trace, self._homes, self._line)

        def with_preludes(index: Index) -> list[Statement]:
            statements = body_at(elements, index)
            return [*elements.preludes, *statements]

        body = over(elements.sizes(shape), with_preludes, is_parallel=is_parallel)
        self.steps.append(_Step(body, elements.reads, overwritten, version))
        if buffer and version:
            self._versions[buffer] = version

    def _save(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self._fill(copy := self._temporary(node, node.type.dtype), node, node.type.shape)
            self._homes[node] = copy


def _sum(first: Index, second: Index) -> Index:
    return tuple(a + b for a, b in zip(first, second, strict=True))


def _to_save(writer: _Writer, trace: LoopTrace) -> dict[Node, int]:
    """Return the views that are read after they have been overwritten, each with the number of the
    first overwrite that harms it. A whole array stands for several, if that is less to copy."""
    views: dict[Node, dict[Node, int]] = defaultdict(dict)
    for turn, position in enumerate(writer.overwrites):
        for read in _harmed_reads(writer.steps[position:], Context(trace.region.facts)):
            views[read.version].setdefault(read.view, turn)

    def size_of(node: Node) -> float:
        return usual_size(map(trace.linear, node.type.shape))

    stale: dict[Node, int] = {}
    for version, turns in views.items():
        first = min(turns.values())
        # A view's index may have a symbol that has no value before `free_from`.
        is_whole = first < writer.free_from or sum(map(size_of, turns)) > size_of(version)
        stale |= {version: first} if is_whole else turns
    return stale


def _harmed_reads(steps: Sequence[_Step], context: Context) -> Iterator[Read]:
    """Yield the reads of older versions that the first step may overwrite."""
    write, buffer = steps[0], steps[0].overwrites
    assert buffer is not None
    context, newer = context._replace(shared=frozenset([buffer])), set[Node | None]()
    for step in steps:
        reads = [r for r in step.reads if r.place.buffer is buffer and r.version not in newer]
        if reads:
            pairs = (
                _within_statement(step.body, context)
                if step is write
                else between(write.body, step.body, context.facts)
            )
            harmed = {
                later.place for earlier, later in pairs if earlier.is_write and not later.is_write
            }
            yield from (read for read in reads if read.place in harmed)
        if step.overwrites is buffer:
            newer.add(step.version)


def _within_statement(body: Body, context: Context) -> Iterator:
    """Yield the dependences between the elements of one statement, each in both orders."""
    for loop in walk(body):
        if isinstance(loop, For):
            for earlier, later in carried(loop, context):
                yield from ((earlier, later), (later, earlier))
            context = context.given(facts_within(loop))
