"""Write a body's reverse sweep, and the forward sweep that saves what that needs.

Each buffer that carries a gradient has an *adjoint* of its shape. A statement's reverse takes the
adjoint of what it has stored, and adds to those of what it has read. Where a derivative needs an
element that the nest overwrites, the forward sweep saves that on a *tape*.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rtckern.ir.dtypes import BOOL, DType
from rtckern.ir.linear import Linear, counter_to
from rtckern.ir.nest.queries import buffers_in, reads_of
from rtckern.ir.nest.rewrites import substituted
from rtckern.ir.nest.statements import Body, Buffer, Check, For, If, Let, Place, Statement, Store
from rtckern.ir.nest.values import (
    combined,
    converted,
    element,
    no_terms,
    operation,
    reduction_in,
    with_leaves,
)
from rtckern.ir.nest.whole_arrays import over
from rtckern.ir.node import Node
from rtckern.ir.op import Op
from rtckern.ir.primitives import CONVERT, ELEMENT
from rtckern.loops.dependences import Context, carried, exists
from rtckern.loops.reverse.layers import (
    Layer,
    Layered,
    as_layers,
    loops_in,
    room_for,
    trip_of,
    wrapped,
)
from rtckern.loops.reverse.partials import contributions
from rtckern.loops.unfit import Unfit
from rtckern.ops import core


class Sweeps(NamedTuple):
    forward: Body
    reverse: Body


def cleared(buffer: Buffer) -> Body:
    return over(
        buffer.shape, lambda at: [Store(Place(buffer, at), no_terms(core.SUM, buffer.dtype))]
    )


class Sweeper:
    """`adjoints` has the active buffers. Those that are `read_only` need not be cleared as their
    stores are undone, because no element is stored twice. Those that are `changing` need tapes,
    because an element may be written after it has been read."""

    def __init__(
        self,
        adjoints: Mapping[Buffer, Buffer],
        read_only: Collection[Buffer],
        changing: Collection[Buffer],
    ) -> None:
        self._adjoints, self._read_only, self.changing = adjoints, read_only, changing
        self.have_been_cleared: set[Buffer] = set()
        self.tapes: list[Buffer] = []

    def body(self, body: Body, context: Context, loops: Sequence[For]) -> Sweeps:
        """`loops` are those around the body, for whose trips a tape needs room."""
        forward, guards, reverse = list[Statement](), list[Statement](), list[Statement]()
        for position, statement in _grouped(body):
            if isinstance(first := statement[0], Let | Check):
                saves, guard = self._guard(first, loops)
                forward += [*saves, first]
                guards += guard
            else:
                sweeps = self.statement(statement, context.at(body, position), loops)
                forward += sweeps.forward
                reverse[:0] = sweeps.reverse
        uncleared = buffers_in(body) - self.have_been_cleared
        private = [b for b in self._adjoints if b in uncleared and context.is_private(b)]
        self.have_been_cleared.update(private)
        clears = (clear for buffer in private for clear in cleared(self._adjoints[buffer]))
        return Sweeps(tuple(forward), (*guards, *clears, *reverse))

    def statement(self, statements: Body, context: Context, loops: Sequence[For]) -> Sweeps:
        first = statements[0]
        parts = None if isinstance(first, If) else as_layers(statements)
        if parts and (
            parts.reduction
            or _is_sum_into(parts.store)
            or all(loop.is_parallel for loop in loops_in(parts.outer))
        ):
            saves, reverse = self._array_statement(parts, loops)
            return Sweeps((*saves, *statements), reverse)
        if isinstance(first, For):
            return self.loop(first, context, loops)
        if not isinstance(first, If):
            raise Unfit("a trip may end early, which its gradient cannot follow")
        saves, (condition,) = self._taped([first.value], (), loops)
        arms = [
            self.body(arm, context.within(first, n), loops)
            for n, arm in enumerate((first.body, first.otherwise))
        ]
        branch = If(first.value, arms[0].forward, arms[1].forward, first.line)
        return Sweeps((*saves, branch), (If(condition, arms[0].reverse, arms[1].reverse),))

    def loop(self, loop: For, context: Context, loops: Sequence[For]) -> Sweeps:
        if loop.count is None:
            raise Unfit("its gradient needs a bound on each loop's count")
        forward, reverse = self.body(loop.body, context.within(loop), [*loops, loop])
        counter = counter_to(loop.count)
        # Independent trips keep their order, so that the two sweeps can be fused.
        is_in_order = not loop.is_parallel and exists(carried(loop, context))
        trip = loop.count - 1 - Linear.of(counter) if is_in_order else Linear.of(counter)
        backwards = For(
            counter, loop.count, substituted(reverse, {loop.counter: trip}), origin=loop.origin
        )
        return Sweeps((replace(loop, body=forward),), (backwards,))

    def _guard(self, guard: Let | Check, loops: Sequence[For]) -> tuple[Body, Body]:
        """Return the saves for a symbol or a check, and the same for the reverse sweep."""
        if isinstance(guard, Check):  # Only one that is about indices keeps the memory safe.
            return (), () if reads_of(guard) else (guard,)
        if guard.symbol.is_counter:
            raise Unfit("a size comes from data, which its gradient cannot follow")
        saves, (value,) = self._taped([guard.value], (), loops)
        return saves, (replace(guard, value=value),)

    def _array_statement(self, parts: Layered, loops: Sequence[For]) -> tuple[Body, Body]:
        target, value = parts.store.place, parts.store.value
        if target.buffer not in self._adjoints:
            return (), ()
        adjoint, dtype = self._adjoint(target), target.buffer.dtype.widened
        is_sum = not parts.reduction and _is_sum_into(parts.store)
        saves, outer = self._taped_layers(parts.outer, (), loops)
        more_saves, inner = self._taped_layers(parts.inner, parts.outer, loops)
        reads_itself = any(place.buffer is target.buffer for place in reads_of(parts.store))
        clear: Body = ()
        if not (is_sum or target.buffer in self._read_only):
            clear = wrapped(outer, [Store(adjoint, no_terms(core.SUM, dtype))], is_parallel=True)
        before: Body = ()
        upstream = converted(element(adjoint), dtype)
        if parts.reduction in (core.AMAX, core.AMIN):
            term_saves, (term,) = self._taped([value], parts.layers, loops)
            before, upstream, largest = _shared_among_ties(
                parts._replace(outer=outer, inner=inner), term, upstream
            )
            value, saves = _where(_is_tie(value, largest), value), (*saves, *term_saves)
        elif parts.reduction and parts.reduction not in core.SUMS:
            raise Unfit(f"{parts.reduction.name} has no gradient in a compiled loop")
        elif reads_itself and not is_sum:
            copy = _for_each_trip("upstream", dtype, outer)
            before = wrapped(outer, [Store(copy, upstream)], is_parallel=True)
            upstream = element(copy)
        terms = contributions(value, upstream, self._adjoints)
        terms = {place: term for place, term in terms.items() if not (is_sum and place == target)}
        value_saves, values = self._taped(list(terms.values()), parts.layers, loops)
        additions: list[Statement] = []
        for place, term in zip(map(self._adjoint, terms), values, strict=True):
            addition = Store(place, combined(core.SUM, element(place), term), parts.store.line)
            additions += wrapped((*outer, *inner), [addition], is_parallel=False)
        reverse = (*before, *clear, *additions) if before else (*additions, *clear)
        return (*saves, *more_saves, *value_saves), reverse

    def _adjoint(self, place: Place) -> Place:
        return place._replace(buffer=self._adjoints[place.buffer])

    def _taped_layers(
        self, layers: Sequence[Layer], around: Sequence[Layer], loops: Sequence[For]
    ) -> tuple[Body, tuple[Layer, ...]]:
        saves, result = list[Statement](), list[Layer]()
        for number, layer in enumerate(layers):
            if isinstance(layer, For):
                result.append(layer)
            elif not (isinstance(layer, Check) and reads_of(layer)):
                new_saves, (value,) = self._taped([layer.value], (*around, *layers[:number]), loops)
                saves += new_saves
                result.append(replace(layer, value=value))
        return tuple(saves), tuple(result)

    def _taped(
        self, values: Sequence[Node], layers: Sequence[Layer], loops: Sequence[For]
    ) -> tuple[Body, list[Node]]:
        """Return the statements that save what some values read, and the values from the tapes."""
        saves, tapes = list[Statement](), dict[Place, Place]()

        def from_tape(leaf: Node) -> Node:
            if leaf.op is not ELEMENT or (place := leaf.attrs["place"]).buffer not in self.changing:
                return leaf
            if place not in tapes:
                indexing = layers
                if len(loops_in(layers)) == len(layers):  # What a loop only repeats is saved once.
                    indexing = [loop for loop in loops_in(layers) if loop.counter in place.symbols]
                tapes[place] = _for_each_trip(
                    place.buffer.name, place.buffer.dtype, [*loops, *indexing]
                )
                self.tapes.append(tapes[place].buffer)
                saves.extend(wrapped(indexing, [Store(tapes[place], leaf)], is_parallel=True))
            return element(tapes[place])

        result = [with_leaves(value, from_tape) for value in values]
        return tuple(saves), result


def _grouped(body: Body) -> Iterator[tuple[int, Body]]:
    """Yield each statement with its position. A reduction to a scalar comes as one group."""
    position = 0
    while position < len(body):
        parts = as_layers(three := body[position : position + 3])
        group = three if parts and parts.reduction and not parts.outer else three[:1]
        yield position, group
        position += len(group)


def _for_each_trip(name: str, dtype: DType, layers: Sequence[Layer]) -> Place:
    return Place(Buffer(name, dtype, room_for(loops_in(layers))), trip_of(loops_in(layers)))


def _is_sum_into(store: Store) -> bool:
    """Tell whether a store adds to its element something that does not depend on that array."""
    value, buffer = store.value, store.place.buffer
    if not (value.op in (core.ADD, core.SUB) or reduction_in(value) in core.SUMS):
        return False
    total, term = value.args
    is_own = total.op is ELEMENT and total.attrs["place"] == store.place
    return is_own and all(
        place.buffer is not buffer for place in reads_of(replace(store, value=term))
    )


def _shared_among_ties(parts: Layered, term: Node, upstream: Node) -> tuple[Body, Node, Node]:
    """Return the statements that find a maximum again, each winner's gradient, and that maximum."""
    assert parts.reduction is not None
    dtype = upstream.type.dtype
    largest, share = (_for_each_trip(name, dtype, parts.outer) for name in ("largest", "share"))
    count = Place(Buffer("ties", dtype))
    is_tie = operation(CONVERT, BOOL, _is_tie(term, element(largest)), result=dtype)

    def reduced(total: Place, reduction: Op, value: Node) -> Body:
        step = Store(total, combined(reduction, element(total), value))
        steps = wrapped(parts.inner, [step], is_parallel=False)
        return Store(total, no_terms(reduction, dtype)), *steps

    quotient = operation(core.DIV, dtype, upstream, element(count))
    body = (
        *reduced(largest, parts.reduction, term),
        *reduced(count, core.SUM, is_tie),
        Store(share, quotient),
    )
    return wrapped(parts.outer, body, is_parallel=True), element(share), element(largest)


def _is_tie(term: Node, largest: Node) -> Node:
    is_equal = operation(core.EQUAL, largest.type.dtype, term, largest, result=BOOL)
    is_nan = operation(core.NOT_EQUAL, largest.type.dtype, term, term, result=BOOL)
    return operation(core.BITWISE_OR, BOOL, is_equal, is_nan)


def _where(condition: Node, value: Node) -> Node:
    dtype = value.type.dtype.widened
    return operation(core.WHERE, dtype, condition, value, no_terms(core.SUM, dtype))
