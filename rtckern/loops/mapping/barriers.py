"""Put a barrier wherever one of a team's threads may need what another has done."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from rtckern.ir.linear import Symbol
from rtckern.ir.nest.queries import defined_symbols, reads_of
from rtckern.ir.nest.statements import (
    Alone,
    Barrier,
    Body,
    For,
    If,
    Jump,
    Label,
    Scope,
    Spread,
    Statement,
)
from rtckern.loops.dependences import Access, Context, accesses, dependences, exists, facts_within
from rtckern.loops.solver import Facts


class _Pending(NamedTuple):
    """An access that no barrier has followed yet."""

    access: Access
    is_first_threads: bool
    stale: frozenset[Symbol]  # the symbols that may have changed since


_State = frozenset[_Pending]


def with_barriers(body: Body, team: int, context: Context) -> Body:
    return body if team == 1 else _Placer().body(body, frozenset(), context.facts, context)[0]


class _Placer:
    def __init__(self) -> None:
        self._arrivals: dict[Label, _State] = {}
        self._spreads: dict[Spread, Spread] = {}

    def body(
        self, body: Body, state: _State, facts: Facts, context: Context
    ) -> tuple[Body, _State]:
        """Return a body with its barriers, and the accesses that are pending after it."""
        result: list[Statement] = []
        for number, statement in enumerate(body):
            state = frozenset() if isinstance(statement, Barrier) else state
            is_whole, is_first = isinstance(statement, Spread | Alone), isinstance(statement, Alone)
            touched = _in_memory(statement, facts, is_whole)
            varying = defined_symbols([statement]) if is_whole else set()
            if _conflicts(state, touched, is_first, varying):
                result.append(Barrier())
                state = frozenset()
            state |= {_Pending(access, is_first, frozenset(varying)) for access in touched}
            statement, state = self._within(statement, state, facts, context.at(body, number))
            if isinstance(statement, Spread):
                since = takewhile(lambda other: not isinstance(other, Barrier), reversed(result))
                statement = replace(statement, turn=sum(isinstance(s, Spread) for s in since))
            result.append(statement)
        return tuple(result), state

    def _within(
        self, statement: Statement, state: _State, facts: Facts, context: Context
    ) -> tuple[Statement, _State]:
        match statement:
            case Spread():
                # To add up totals, the team's threads wait for each other anyway.
                pending = frozenset() if statement.accumulators else state
                return self._spread(statement, context), pending
            case If(condition):
                arms = []
                for number, arm in enumerate((statement.body, statement.otherwise)):
                    known = *facts, *facts_within(statement, number)
                    arms.append(self.body(arm, state, known, context.within(statement, number)))
                (first, after), (second, otherwise) = arms
                return If(condition, first, second, statement.line), after | otherwise
            case Scope(label, body):
                body, state = self.body(body, state, facts, context)
                return Scope(label, body), state | self._arrivals.pop(label, frozenset())
            case Jump(label):
                self._arrivals[label] = self._arrivals.get(label, frozenset()) | state
                return statement, frozenset()
            case For():
                return self._loop(statement, state, facts, context)
        return statement, state

    def _loop(self, loop: For, state: _State, facts: Facts, context: Context) -> tuple[For, _State]:
        facts, inside = (*facts, *facts_within(loop)), context.within(loop)
        changing = frozenset(defined_symbols([loop]))
        while True:
            body, after = self.body(loop.body, state, facts, inside)
            carried = {pending._replace(stale=changing) for pending in after - state}
            if carried <= state:
                return replace(loop, body=body), state
            state |= carried

    def _spread(self, spread: Spread, context: Context) -> Spread:
        if spread.team == 1:
            return spread
        if spread not in self._spreads:
            inside = context.within(spread)
            body, after = _Placer().body(spread.body, frozenset(), inside.facts, inside)
            # The team's next trip takes the same memory for its temporaries.
            if any(inside.is_private(pending.access.place.buffer) for pending in after):
                body = (*body, Barrier())
            self._spreads[spread] = replace(spread, body=body)
        return self._spreads[spread]


def _in_memory(statement: Statement, facts: Facts, is_whole: bool) -> list[Access]:
    every = (
        accesses([statement], facts)
        if is_whole
        else (Access(p, False, facts, statement) for p in reads_of(statement))
    )
    return [access for access in every if not access.place.buffer.is_register]


def _conflicts(
    state: _State, touched: Sequence[Access], is_first: bool, varying: set[Symbol]
) -> bool:
    return any(
        exists(dependences([access], touched, (), stale | varying))
        for access, is_first_threads, stale in state
        if not (is_first and is_first_threads)
    )
