"""Give each loop, from the innermost outwards, the first way to run that its dependences allow."""

import enum
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import reduce
from itertools import count, pairwise

from rtckern.ir.linear import Linear
from rtckern.ir.nest.queries import buffers_in, defined_symbols, jumps_out_of, used_symbols
from rtckern.ir.nest.rewrites import with_bodies, with_places
from rtckern.ir.nest.statements import Body, Buffer, Check, For, Place, Statement
from rtckern.ir.nest.whole_arrays import copied
from rtckern.loops.dependences import (
    Context,
    Dependence,
    accesses,
    carried,
    dependences,
    exists,
    facts_within,
)
from rtckern.loops.optimise.fusing import fused
from rtckern.loops.optimise.interchange import interchanged, within_lanes
from rtckern.loops.optimise.recurrences import in_parts
from rtckern.loops.optimise.reductions import accumulators_of, with_atomic_sums
from rtckern.loops.optimise.registers import if_it_runs, promoted
from rtckern.loops.optimise.simplify import simplified
from rtckern.loops.optimise.wavefronts import as_wavefront
from rtckern.loops.solver import Facts


class Way(enum.Enum):
    """The rearrangements that do not always pay."""

    INTERCHANGE = enum.auto()
    COPY = enum.auto()
    ATOMICS = enum.auto()
    FLOAT_ATOMICS = enum.auto()
    FISSION = enum.auto()
    WAVEFRONT = enum.auto()
    SCAN = enum.auto()


class Optimiser:
    def __init__(self, allowed: Collection[Way]) -> None:
        self._allowed = allowed
        self.used: set[Way] = set()

    def body(self, body: Body, context: Context) -> Body:
        statements = simplified(self.statements(body, context), context)
        return simplified(fused(statements, context), context)

    def statements(self, body: Body, context: Context) -> Body:
        """Optimise each of a body's statements by itself."""
        return tuple(
            new for n, old in enumerate(body) for new in self._statement(old, context.at(body, n))
        )

    def _statement(self, statement: Statement, context: Context) -> Body:
        numbers = count()
        new = with_bodies(
            statement, lambda inner: self.body(inner, context.within(statement, next(numbers)))
        )
        return self._loop(new, context) if isinstance(new, For) and not new.is_parallel else (new,)

    def _loop(self, loop: For, context: Context) -> Body:
        if jumps := jumps_out_of([loop]):
            place = f" at line {jumps[0].line.number}" if jumps[0].line else ""
            return (_noted(loop, obstacle=f"a trip may end it{place}"),)
        if loop.count is None:
            return (loop,)
        if not (obstacle := next(carried(loop, context), None)):
            return (replace(loop, is_parallel=True),)
        if reduction := self._as_reduction(loop, context, may_add_atomically=False):
            return reduction
        loop = _noted(loop, obstacle=_described(obstacle))
        for way, attempt in (
            (Way.INTERCHANGE, self._interchanged),
            (Way.COPY, self._on_copies),
            (Way.ATOMICS, self._as_reduction),
            (Way.FISSION, self._split),
            (Way.WAVEFRONT, self._in_waves),
            (Way.SCAN, in_parts),
        ):
            if way in self._allowed and (result := attempt(loop, context)):
                self.used.add(way)
                return result
        return (loop,)

    def _as_reduction(
        self, old: For, context: Context, may_add_atomically: bool = True
    ) -> Body | None:
        loads, loop, stores = promoted(old, context)
        inside = context.beside(loads)
        if (accumulators := accumulators_of(loop, inside)) is None:
            return None
        in_memory = inside._replace(shared=inside.shared - {buffer for buffer, _ in accumulators})
        how = "as a reduction"
        if exists(carried(loop, in_memory)):
            if not may_add_atomically:
                return None
            buffers = {dependence.buffer for dependence in carried(loop, in_memory)}
            are_exact = all(buffer.dtype.is_integer for buffer in buffers)
            atomic = (are_exact or Way.FLOAT_ATOMICS in self._allowed) and with_atomic_sums(
                loop, buffers
            )
            if not atomic:
                return None
            loop, how = atomic, "with atomics"
        loop = replace(
            _noted(loop, how=how, obstacle=""), is_parallel=True, accumulators=accumulators
        )
        return if_it_runs(loop, (*loads, loop, *stores), context) if loads else (loop,)

    def _interchanged(self, loop: For, context: Context) -> Body | None:
        if (parts := interchanged(loop, context)) is None:
            return None
        lanes, before, inner, after = parts
        inside = reduce(Context.within, lanes, context).beside(before)
        inner = replace(inner, body=simplified(inner.body, inside.within(inner)))
        if Way.SCAN in self._allowed and (scan := in_parts(inner, context, lanes, before)):
            self.used.add(Way.SCAN)
            return *scan, *after
        return *within_lanes(lanes, (*before, *self._loop(inner, inside))), *after

    def _on_copies(self, loop: For, context: Context) -> Body | None:
        """Read from a copy, if trips only have to read elements before later ones write them."""
        early: dict[Place, None] = {}
        for earlier, _ in carried(loop, context):
            if earlier.is_write:
                return None
            early[earlier.place] = None
        each = list(accesses(loop.body))
        reads = (access for access in each if access.place in early)
        facts = *context.facts, *facts_within(loop)
        if exists(dependences(each, reads, facts, defined_symbols(loop.body))):
            return None
        copies = {b: Buffer(f"{b.name}_before", b.dtype, b.shape) for b, _ in early}
        body = with_places(
            loop.body, lambda p: Place(copies[p.buffer], p.indices) if p in early else p
        )
        loop = _noted(loop, how=f"on a copy of {', '.join(b.name for b in copies)}", obstacle="")
        copying = (
            s for old, new in copies.items() for s in copied(Place(old), Place(new), old.shape)
        )
        return *copying, replace(loop, body=body, is_parallel=True)

    def _split(self, loop: For, context: Context) -> Body | None:
        """Give some parts of a body loops of their own, if one of those is then parallel."""
        cuts = [n for n in range(1, len(loop.body)) if _can_split(loop, n, context)]
        pieces = [
            replace(loop, body=loop.body[start:end])
            for start, end in pairwise([0, *cuts, len(loop.body)])
        ]
        if len(pieces) == 1:
            return None
        result: list[Statement] = []
        waiting: Body = ()  # Pieces that stay in order are joined again.
        for number, piece in enumerate(pieces):
            inside = context.at(pieces, number)
            statements = Optimiser({Way.INTERCHANGE}.intersection(self._allowed))._loop(
                piece, inside
            )
            if all(isinstance(s, For) and not s.is_parallel for s in statements):
                waiting += piece.body
                continue
            if waiting:
                result.append(replace(loop, body=waiting))
            result += statements
            waiting = ()
        if not result:
            return None
        return (*result, replace(loop, body=waiting)) if waiting else tuple(result)

    def _in_waves(self, loop: For, context: Context) -> Body | None:
        waves = as_wavefront(loop, context)
        return (waves,) if waves else None


def _noted(loop: For, **facts: str) -> For:
    return replace(loop, origin=loop.origin and loop.origin._replace(**facts))  # type: ignore[arg-type]


def _described(dependence: Dependence) -> str:
    def words(verb: str, statement: Statement) -> str:
        line = getattr(statement, "line", None)
        return f"line {line.number} {verb}" if line else f"a trip {verb}"

    earlier, later = dependence
    first = words("writes" if earlier.is_write else "reads", earlier.statement)
    second = words("writes" if later.is_write else "reads", later.statement)
    what = (
        dependence.buffer.name
        if not dependence.buffer.shape
        else f"an element of {dependence.buffer.name}"
    )
    return f"{first} {what} that {second} on a later trip"


def _can_split(loop: For, position: int, context: Context) -> bool:
    """Tell whether all trips of a body's first part may run before any of its second."""
    first, second = loop.body[:position], loop.body[position:]
    if any(isinstance(statement, Check) for statement in first):
        return False
    shared = buffers_in(first) & buffers_in(second)
    if any(map(context.is_private, shared)) or defined_symbols(first) & used_symbols(second):
        return False
    counter, in_loop = Linear.of(loop.counter), facts_within(loop)

    def is_later(again: Callable[[Linear], Linear]) -> Facts:
        return (again(counter) - counter - 1,)

    backwards = dependences(
        accesses(second, in_loop),
        accesses(first, in_loop),
        context.facts,
        defined_symbols([loop]),
        is_later,
    )
    return not exists(backwards)
