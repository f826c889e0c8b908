"""Spare a backward pass the tapes that only repeat one of the loop's results.

A recurrence that stores every state then runs backwards without first running forwards again.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

from rtckern.ir.linear import ONE, ZERO, Linear, Symbol, counter_to
from rtckern.ir.nest.queries import buffers_in, written_buffers
from rtckern.ir.nest.rewrites import substituted, with_own_buffers, with_own_symbols, with_places
from rtckern.ir.nest.statements import Body, Buffer, For, Place, Statement
from rtckern.ir.primitives import ELEMENT
from rtckern.loops.dependences import Context
from rtckern.loops.reverse.layers import as_layers, loops_in
from rtckern.loops.reverse.single_stores import is_stored_once
from rtckern.loops.reverse.sweep import Sweeps
from rtckern.loops.solver import are_equal, proves


class _Copy(NamedTuple):
    """A statement that copies the whole of an array, in a loop for each of its long axes."""

    source: Buffer
    target: Place
    counters: tuple[Symbol, ...]


class _Echo(NamedTuple):
    """A tape whose rows are also in one of the loop's results, perhaps from the trip before."""

    tape: Buffer
    row: _Copy  # the store to that result
    lag: int  # trips


def without_echoes(
    sweeps: Sweeps, original: Body, results: Collection[Buffer], outside: Context
) -> Sweeps:
    """Have a nest's reverse sweep read some results in the place of the tapes that repeat them."""
    forward, reverse = sweeps
    tapes = buffers_in(forward) - buffers_in(original)
    for loop in [loop for loop in forward if isinstance(loop, For) and loop.origin]:
        position = forward.index(loop)
        stored = [buffer for buffer in results if is_stored_once(buffer, forward[position:])]
        if echoes := _echoes_in(loop, tapes, stored):
            number = next(n for n, s in enumerate(reverse) if echoes[0].tape in buffers_in([s]))
            context = outside.at(reverse, number).beside(forward)
            before, after = _with_echoes(loop, cast(For, reverse[number]), echoes, context)
            forward = *forward[:position], *before, *forward[position + 1 :]
            reverse = *reverse[:number], *after, *reverse[number + 1 :]
    return Sweeps(forward, reverse)


def _echoes_in(loop: For, tapes: Collection[Buffer], results: Collection[Buffer]) -> list[_Echo]:
    if not (loop.count and proves((), loop.count - 1)):
        return []
    # Buffers with equal contents have equal tokens. As a trip begins, each is its own token.
    contents: dict[Buffer, object] = {}
    saved, stored = dict[_Copy, object](), dict[object, _Copy]()
    for statement in loop.body:
        copy = _as_copy(statement)
        value = copy and contents.get(copy.source, copy.source)
        contents |= {buffer: object() for buffer in written_buffers([statement])}
        if copy is None or not copy.target.symbols <= {loop.counter, *copy.counters}:
            continue
        if copy.target.buffer in tapes:
            saved[copy] = value
        elif copy.target.buffer in results:
            stored[value] = copy
        elif _takes_all(copy.target, copy.counters):
            contents[copy.target.buffer] = value
    echoes = []
    for (source, (tape, _), _), value in saved.items():
        if value in stored:
            echoes.append(_Echo(tape, stored[value], lag=0))
        elif value is source and contents.get(source) in stored:
            echoes.append(_Echo(tape, stored[contents[source]], lag=1))
    return echoes


def _with_echoes(forward: For, reverse: For, echoes: Sequence[_Echo], context: Context) -> Sweeps:
    """Return a loop's sweeps without some tapes. The first trip has no trip before it, so it keeps
    one row of each, and its reverse leaves the loop."""
    assert reverse.count is not None
    by_tape = {echo.tape: echo for echo in echoes}
    firsts = {tape: replace(tape, shape=tape.shape[1:]) for tape, _, lag in echoes if lag}

    def new(place: Place, is_first_trip: bool) -> Place:
        if (echo := by_tape.get(place.buffer)) is None:
            return place
        trip, *index = place.indices
        if is_first_trip and echo.lag:
            return Place(firsts[echo.tape], tuple(index))
        position = dict(zip(echo.row.counters, index, strict=True))
        return echo.row.target.substituted(position | {forward.counter: trip - echo.lag})

    def first_saves() -> Iterator[Statement]:
        for statement in forward.body:
            if (copy := _as_copy(statement)) and copy.target.buffer in firsts:
                yield from with_places([statement], partial(new, is_first_trip=True))

    rest = tuple(s for s in forward.body if written_buffers([s]).isdisjoint(by_tape))
    before = *with_own_symbols(first_saves()), replace(forward, body=rest)
    if not firsts:
        return Sweeps(before, with_places([reverse], partial(new, is_first_trip=False)))
    counter = counter_to(count := reverse.count - 1)
    trips = substituted(reverse.body, {reverse.counter: Linear.of(counter)})
    loop = replace(reverse, counter=counter, count=count, body=trips)
    last = with_own_buffers(substituted(reverse.body, {reverse.counter: count}), context.is_private)
    after = with_own_symbols(with_places(last, partial(new, is_first_trip=True)))
    return Sweeps(before, (*with_places([loop], partial(new, is_first_trip=False)), *after))


def _as_copy(statement: Statement) -> _Copy | None:
    parts = as_layers((statement,))
    if not parts or parts.reduction or parts.store.value.op is not ELEMENT:
        return None
    source, target = parts.store.value.attrs["place"], parts.store.place
    counters = tuple(loop.counter for loop in loops_in(parts.outer))
    is_plain = len(counters) == len(parts.outer) and source.buffer.dtype is target.buffer.dtype
    return (
        _Copy(source.buffer, target, counters)
        if is_plain and _takes_all(source, counters)
        else None
    )


def _takes_all(place: Place, counters: Sequence[Symbol]) -> bool:
    """Tell whether some loops visit each element of an array once, in the order of its axes."""
    axes = [
        pair for pair in zip(place.indices, place.buffer.shape, strict=True) if pair != (ZERO, ONE)
    ]
    return len(axes) == len(counters) and all(
        index == Linear.of(counter) and counter.count and are_equal(counter.count, size)
        for (index, size), counter in zip(axes, counters, strict=True)
    )
