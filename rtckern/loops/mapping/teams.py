"""Choose which threads run each statement of a nest.

A *team* is the whole launch, a block, some threads of a warp, or one thread. All the threads of a
team follow its loops and branches together, and each has its own copy of the registers. At a
parallel loop the team splits into smaller ones, which share out the trips.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from rtckern.ir.linear import Linear, upper_bound
from rtckern.ir.nest.queries import (
    bodies_of,
    has_loops,
    has_parallel_loops,
    homes_of,
    jumps_out_of,
    written_buffers,
)
from rtckern.ir.nest.rewrites import with_bodies
from rtckern.ir.nest.statements import Alone, Body, Check, For, If, Let, Scope, Spread, Statement
from rtckern.loops.dependences import Context
from rtckern.loops.estimates import bytes_of, usual, usual_size, usual_trips
from rtckern.loops.mapping import costs
from rtckern.loops.mapping.costs import Cost, Lanes
from rtckern.schedule.layout import WARP

_LOADS_AT_ONCE = 4  # trips of an innermost loop
_MOST_SKIPPED = 16  # times the trips that exist, if a ragged loop is run to its greatest count
_WARP_AT_BARRIER = 8  # nanoseconds
_SPREAD_WAIT = 40  # nanoseconds, to find a thread's first trip


class Shape(NamedTuple):
    """The threads of a launch."""

    threads: int  # of a block
    blocks: int = 1
    processors: int = 1
    barrier: float = costs.BLOCK_BARRIER  # what it costs all of them to wait for each other

    @property
    def size(self) -> int:
        return self.threads * self.blocks


class Mapped(NamedTuple):
    body: Body
    cost: Cost


class Mapper:
    def __init__(self, shape: Shape, most_scratch: float) -> None:
        self._shape, self._most_scratch = shape, most_scratch
        self._known: dict[tuple[Statement, int, Lanes, float], Mapped] = {}

    def body(
        self, body: Body, team: int, context: Context, lanes: Lanes, overlap: float = 1
    ) -> Mapped:
        statements: list[Statement] = []
        cost = Cost()
        for statement, inside in self._parts(body, team, context):
            if (key := (statement, team, lanes, overlap)) not in self._known:
                self._known[key] = self._statement(statement, team, inside, lanes, overlap)
            statements += self._known[key].body
            cost += self._known[key].cost
        return Mapped(tuple(statements), cost)

    def _parts(
        self, body: Body, team: int, context: Context
    ) -> Iterator[tuple[Statement, Context]]:
        """Yield the statements with their contexts. One thread makes a team's stores."""
        if team == 1:
            yield from ((statement, context) for statement in body)
            return
        statements: list[Statement] = []
        for is_serial, group in groupby(body, _is_serial):
            run = tuple(group)
            writing = [
                n for n, statement in enumerate(run) if is_serial and _writes_memory(statement)
            ]
            if not writing:
                statements += run
                continue
            # The stores may need registers of their own, whose first values come before them.
            end = writing[-1] + 1
            starts = (
                n for n in range(writing[0], -1, -1) if _can_be_alone(run[n:end], body, context)
            )
            if (start := next(starts, None)) is not None:
                statements += [*run[:start], Alone(run[start:end]), *run[end:]]
            else:
                statements += [
                    Alone((s,)) if n in writing and _can_be_alone((s,), body, context) else s
                    for n, s in enumerate(run)
                ]
        yield from ((s, context.at(statements, n)) for n, s in enumerate(statements))

    def _statement(
        self, statement: Statement, team: int, context: Context, lanes: Lanes, overlap: float
    ) -> Mapped:
        if isinstance(statement, For) and statement.is_parallel and team > 1:
            options = self._spreads(statement, team, context)
            return min(options, key=lambda option: option.cost.wait + self._load(option.cost, team))
        if isinstance(statement, Alone):
            inner = self.body(statement.body, 1, context, Lanes(None, 1))
            return Mapped((statement,), inner.cost + Cost(self._barrier(team)))
        if isinstance(statement, For):
            overlap = _LOADS_AT_ONCE if team == 1 and not has_loops(statement.body) else 1
            is_grouped = overlap > 1 and statement.origin and _writes_memory(statement)
            lanes = lanes._replace(serial=statement.counter if is_grouped else None)
        cost = costs.cost_of(statement, team, lanes, overlap)
        inners = [
            self.body(
                inner, team, context.within(statement, n) if team > 1 else context, lanes, overlap
            )
            for n, inner in enumerate(bodies_of(statement))
        ]
        match statement:
            case For():
                cost += (inners[0].cost + Cost(2, 0.02 * team)).times(usual_trips(statement))
            case If() | Scope():
                cost += max(inner.cost for inner in inners)
        bodies = iter(inners)
        return Mapped((with_bodies(statement, lambda _: next(bodies).body),), cost)

    def _spreads(self, outer: For, team: int, context: Context) -> Iterator[Mapped]:
        """Yield each way to share a parallel loop, and those directly within it, among a team."""
        loops, extents = _band(outer)
        body, trips = loops[-1].body, usual_size(loop.count for loop in loops if loop.count)
        outside = context
        for loop in loops:
            context = context.within(loop)
        heads = [replace(loop, body=()) for loop in loops]
        private = _private_bytes(body, context)
        sizes = [1, 2, 4, 8, 16, WARP, self._shape.threads] if has_parallel_loops(body) else [1]
        sizes = [size for size in dict.fromkeys(sizes) if size <= team]
        # Each team has temporaries of its own. Without room for those, the trips take turns.
        sizes = [n for n in sizes if private * self._teams(n, trips) <= self._most_scratch]
        if not sizes:
            yield self._statement(replace(outer, is_parallel=False), team, outside, Lanes(), 1)
        for size in sizes:
            for last in range(len(loops))[::-1] if size == 1 else [len(loops) - 1]:
                order = [*(n for n in range(len(loops)) if n != last), last]
                width = max(int(min(usual(loops[last].count), team, WARP)), 1)
                overlap = 2 if outer.accumulators and not has_loops(body) else 1
                inner = self.body(body, size, context, Lanes(loops[last].counter, width), overlap)
                rounds = math.ceil(usual_size(extents) / (team // size)) or 1
                work = (inner.cost.work + 0.05 * size * len(loops)) * trips
                wait = math.hypot(rounds * (inner.cost.wait + 10), work / self._processors(team))
                wait += _SPREAD_WAIT * len(loops) + self._ending(team, bool(outer.accumulators))
                is_sparse = team > self._shape.threads and 2 * usual_size(extents) * size < team
                spread = Spread(
                    tuple(heads[n] for n in order), tuple(extents[n] for n in order),
                    inner.body, size, outer.accumulators, is_sparse,
                )  # fmt: skip
                yield Mapped((spread,), Cost(wait, work + 0.2 * team))

    def _teams(self, size: int, trips: float) -> float:
        """Return how many teams of a size a launch has. Independent blocks are only as many as the
        trips need."""
        teams = self._shape.size / size
        return teams if self._shape.barrier else min(teams, trips)

    def _load(self, cost: Cost, team: int) -> float:
        """Return what a team's work costs while the other teams of its processor do the same."""
        return cost.work * max(self._shape.threads / team, 1) / self._processors(team) / 2

    def _processors(self, team: int) -> int:
        return self._shape.processors if team == self._shape.size else 1

    def _barrier(self, team: int) -> float:
        if team == self._shape.size and team > self._shape.threads:
            return self._shape.barrier + _WARP_AT_BARRIER * self._shape.threads / WARP
        return costs.BLOCK_BARRIER if team > WARP else costs.SHUFFLE

    def _ending(self, team: int, has_totals: bool) -> float:
        shuffles = costs.SHUFFLE * math.log2(min(team, self._shape.threads)) * has_totals
        through_memory = 400 * (has_totals and team > self._shape.threads)
        return self._barrier(team) + shuffles + through_memory


def _band(outer: For) -> tuple[list[For], list[Linear]]:
    """Return the parallel loops that hold nothing but the next, and a bound on each one's count."""
    assert outer.count is not None
    loops, extents = [outer], [outer.count]
    while len(loops[-1].body) == 1 and isinstance(inner := loops[-1].body[0], For):
        has_own_totals = not set(inner.accumulators) <= set(outer.accumulators)
        if has_own_totals or not (inner.is_parallel and inner.count):
            break
        if (extent := upper_bound(inner.count, frozenset(loop.counter for loop in loops))) is None:
            break
        if usual(extent) > _MOST_SKIPPED * max(usual(inner.count), 1):
            break
        loops.append(inner)
        extents.append(extent)
    return loops, extents


def _is_serial(statement: Statement) -> bool:
    """Tell whether a statement has no work to share, and nothing that later ones rely on."""
    return not (has_parallel_loops([statement]) or isinstance(statement, Let | Check))


def _writes_memory(statement: Statement) -> bool:
    return not all(buffer.is_register for buffer in written_buffers([statement]))


def _can_be_alone(run: Sequence[Statement], body: Body, context: Context) -> bool:
    """Tell whether the rest of a team needs to know nothing of what some statements do."""
    outside = context.beside(statement for statement in body if statement not in run)
    registers = (buffer for buffer in written_buffers(run) if buffer.is_register)
    return all(map(outside.is_private, registers)) and not jumps_out_of(run)


def _private_bytes(body: Body, context: Context) -> float:
    return bytes_of(b for b in homes_of(body) if b.shape and context.is_private(b))
