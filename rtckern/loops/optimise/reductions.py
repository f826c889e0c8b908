"""Find the scalars and the elements that a loop's trips only add into, in whatever order.

A maximum or a minimum counts too. A product of floats does not, since its order is not free.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from rtckern.ir.dtypes import DType
from rtckern.ir.nest.queries import buffers_in, nodes_in, places_of, walk
from rtckern.ir.nest.rewrites import with_bodies
from rtckern.ir.nest.statements import (
    Accumulator,
    Body,
    Buffer,
    For,
    If,
    Jump,
    Label,
    Scope,
    Statement,
    Store,
)
from rtckern.ir.nest.values import merged, operation, reduction_in
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Op
from rtckern.ir.primitives import COMBINED, ELEMENT
from rtckern.loops.dependences import Context
from rtckern.ops import core

_REDUCTIONS = {core.PAIRWISE[op]: op for op in core.ORDER_FREE}

# For each register that holds the total so far, whether it surely does.
_Holders = dict[Buffer, bool]


class _NoReduction(Exception):
    pass


def accumulators_of(loop: For, context: Context) -> tuple[Accumulator, ...] | None:
    """Return how a loop's trips combine into each register that outlives them, if they all do."""
    stores = (statement for statement in walk(loop.body) if isinstance(statement, Store))
    written = dict.fromkeys(store.place.buffer for store in stores)
    totals = [buffer for buffer in written if buffer.is_register and not context.is_private(buffer)]
    accumulators = []
    for total in totals:
        follower = _Follower()
        try:
            holders = follower.follow(loop.body, {total: True})
        except _NoReduction:
            return None
        is_alone = holders is not None and holders.keys() & totals == {total} and holders[total]
        if not is_alone or len(follower.reductions) != 1 or total.dtype.is_narrow:
            return None
        accumulators.append(Accumulator(total, *follower.reductions))
    return tuple(accumulators)


def with_atomic_sums(loop: For, buffers: Collection[Buffer]) -> For | None:
    """Make each store to some arrays an atomic addition, if the loop does nothing else to them."""

    def converted(body: Body) -> Iterator[Statement]:
        for statement in body:
            if isinstance(statement, Store) and statement.place.buffer in buffers:
                statement = _as_atomic(statement) or statement
            yield with_bodies(statement, converted)

    body = tuple(converted(loop.body))
    for statement in walk(body):
        uses = sum(place.buffer in buffers for place in places_of(statement))
        is_atomic = isinstance(statement, Store) and statement.is_atomic
        if uses > (is_atomic and statement.place.buffer in buffers):  # type: ignore[union-attr]
            return None
    kinds = {(s.place.buffer, s.atomic) for s in walk(body) if isinstance(s, Store) and s.is_atomic}
    return replace(loop, body=body) if len(kinds) == len(dict(kinds)) else None


def _as_atomic(store: Store) -> Store | None:
    value, dtype = store.value, store.place.buffer.dtype
    reduction = (
        core.SUM if value.op is core.SUB else reduction_in(value) or _REDUCTIONS.get(value.op)
    )
    has_atomic = reduction is core.SUM or (reduction is core.AMAX and dtype.is_integer)
    if not has_atomic or store.is_atomic or dtype.itemsize < 4 or value.type.dtype is not dtype:
        return None
    for total, term in (value.args,) if value.op is core.SUB else (value.args, value.args[::-1]):
        if total.op is ELEMENT and total.attrs["place"] == store.place:
            if value.op is core.SUB:
                term = operation(core.NEGATION, dtype, term)
            return replace(store, value=term, atomic=reduction)
    return None


class _Follower:
    """Follows a total through one trip. It may pass through other registers on its way."""

    def __init__(self) -> None:
        self.reductions: set[Op] = set()
        self._arrivals = defaultdict[Label, list[_Holders]](list)

    def follow(self, body: Body, holders: _Holders) -> _Holders | None:
        """Return the holders at the end of a body, unless that is never reached."""
        state: _Holders | None = holders
        for statement in body:
            state = None if state is None else self._after(statement, state)
        return state

    def _after(self, statement: Statement, holders: _Holders) -> _Holders | None:
        is_total = bool(nodes_in(statement)) and self._is_total(statement.value, holders)  # type: ignore[union-attr]
        if isinstance(statement, Store) and (buffer := statement.place.buffer).is_register:
            others = {other: is_sure for other, is_sure in holders.items() if other is not buffer}
            return others | {buffer: True} if is_total else others
        if is_total:
            raise _NoReduction
        match statement:
            case If(_, first, second):
                return _met([self.follow(first, holders), self.follow(second, holders)])
            case Scope(label, body):
                return _met([self.follow(body, holders), *self._arrivals.pop(label, [])])
            case Jump(label):
                self._arrivals[label].append(holders)
                return None
            case For(body=body) if not holders.keys().isdisjoint(buffers_in(body)):
                while (again := _met([holders, self.follow(body, holders)])) != holders:
                    holders = again or {}
        return holders

    def _is_total(self, value: Node, holders: _Holders) -> bool:
        """Tell whether a value is the total so far with more terms. Any other use of that total
        rules out a reduction."""
        (value,) = merged([value])
        totals: set[Node] = set()
        tests: set[Node] = set()  # comparisons with the total
        for node in toposort([value]):
            if node.op is ELEMENT and (buffer := node.attrs["place"].buffer) in holders:
                if not holders[buffer]:
                    raise _NoReduction
                totals.add(node)
            elif node.op in core.PICKS_LARGER and len(totals.intersection(node.args)) == 1:
                tests.add(node)
            elif any(arg in totals or arg in tests for arg in node.args):
                self.reductions.update(_reductions_in(node, totals, tests))
                totals.add(node)
        if value in tests:
            raise _NoReduction
        return value in totals


def _reductions_in(node: Node, totals: set[Node], tests: set[Node]) -> list[Op]:
    op, dtype, are_totals = node.op, node.type.dtype, [arg in totals for arg in node.args]
    if op is core.WHERE:
        test, chosen, other = node.args
        if test in tests and set(test.args) == {chosen, other} and are_totals[1:] == [False, True]:
            is_larger = core.PICKS_LARGER[test.op] == (test.args[0] is chosen)
            return [core.AMAX if is_larger else core.AMIN]
        if test not in tests and are_totals == [False, True, True]:
            return []
    elif tests.isdisjoint(node.args) and sum(are_totals) == 1:
        if op is COMBINED:
            return [node.attrs["reduction"]]
        reduction = core.SUM if op is core.SUB and are_totals[0] else _REDUCTIONS.get(op)
        if reduction and _suits(reduction, dtype):
            return [reduction]
    raise _NoReduction


def _suits(reduction: Op, dtype: DType) -> bool:
    has_identity = any(dtype.kind in kinds for kinds in reduction.identity)
    return has_identity and (reduction is not core.PROD or dtype.is_integer)


def _met(states: list[_Holders | None]) -> _Holders | None:
    reached = [state for state in states if state is not None]
    if not reached:
        return None
    buffers = {buffer: None for state in reached for buffer in state}
    return {buffer: all(state.get(buffer) for state in reached) for buffer in buffers}
