"""Turn a nest into one that computes its inputs' gradients from those of its outputs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from rtckern.ir.linear import Linear
from rtckern.ir.nest.queries import (
    bodies_of,
    buffers_in_order,
    defined_symbols,
    read_buffers,
    reads_of,
    walk,
    written_buffers,
)
from rtckern.ir.nest.rewrites import with_bodies, with_own_symbols, with_places
from rtckern.ir.nest.statements import Body, Buffer, For, If, Place, Statement, Store
from rtckern.ir.nest.whole_arrays import copied
from rtckern.loops.dependences import Context, accesses, dependences, exists
from rtckern.loops.estimates import bytes_of
from rtckern.loops.reverse.checkpoints import swept
from rtckern.loops.reverse.partials import active_nodes, has_gradient
from rtckern.loops.reverse.sweep import Sweeper, Sweeps, cleared
from rtckern.loops.solver import are_equal
from rtckern.loops.translate.numbers import LoopTrace


def gradient_of(
    body: Body,
    inputs: Collection[Buffer],
    wanted: Sequence[Buffer],
    seeds: Mapping[Buffer, Buffer],
    trace: LoopTrace,
) -> tuple[Body, list[Buffer]]:
    """Return the new nest, and its result for each `wanted` input. `seeds` has the gradient of
    each result and written input that has one. The new nest writes none of the old one's arrays."""
    written, read = written_buffers(body), read_buffers(body)
    active = _active(body, wanted)
    direct = [
        b for b in seeds if b in active and b not in (*read, *wanted) and _is_stored_once(b, body)
    ]
    adjoints = {
        buffer: seeds[buffer]
        if buffer in direct
        else Buffer(f"{buffer.name}_gradient", buffer.dtype.widened, buffer.shape)
        for buffer in dict.fromkeys([*wanted, *buffers_in_order(body)])
        if buffer in active
    }
    given = [buffer for buffer in buffers_in_order(body) if buffer.is_given]
    sweeper = _TopSweeper(adjoints, direct, written, bytes_of(given), trace)
    forward, reverse = sweeper.body(body, Context(), ())
    reverse = with_own_symbols(reverse)
    results = [Buffer(adjoints[b].name, b.dtype, b.shape, is_given=True) for b in wanted]
    starts, ends = list[Statement](), list[Statement]()
    for buffer, adjoint in adjoints.items():
        if buffer.is_given and buffer not in direct:
            if buffer in seeds:
                starts += copied(Place(seeds[buffer]), Place(adjoint), buffer.shape)
            elif (assigned := _assigned_whole(adjoint, reverse)) is None:
                starts += cleared(adjoint)
            else:
                reverse = assigned
    own = {b: Buffer(b.name, b.dtype, b.shape) for b in given if b in written}
    firsts = [s for b in own if b in inputs for s in copied(Place(b), Place(own[b]), b.shape)]
    for buffer, result in zip(wanted, results, strict=True):
        if buffer.dtype.is_narrow:
            ends += copied(Place(adjoints[buffer]), Place(result), buffer.shape)
        else:
            own[adjoints[buffer]] = result
    whole = with_places(
        (*forward, *starts, *reverse, *ends),
        lambda p: p._replace(buffer=own.get(p.buffer, p.buffer)),
    )
    return (*firsts, *whole), results


class _TopSweeper(Sweeper):
    """Gives the outermost loops checkpoints, where those pay."""

    def __init__(
        self,
        adjoints: Mapping[Buffer, Buffer],
        read_only: Collection[Buffer],
        written: Collection[Buffer],
        given_bytes: float,
        trace: LoopTrace,
    ) -> None:
        super().__init__(adjoints, read_only, written)
        self._swept = partial(
            swept,
            new_sweeper=partial(Sweeper, adjoints, read_only, written),
            given_bytes=given_bytes,
            trace=trace,
        )

    def loop(self, loop: For, context: Context, loops: Sequence[For]) -> Sweeps:
        if loops or not loop.origin:
            return super().loop(loop, context, loops)
        self.have_been_cleared.update(filter(context.is_private, buffers_in_order([loop])))
        return self._swept(loop, context)


def _active(body: Body, wanted: Collection[Buffer]) -> set[Buffer]:
    """Return the buffers that may hold something which depends on the wanted ones."""
    stores = [statement for statement in walk(body) if isinstance(statement, Store)]
    active = set(wanted)
    while True:
        targets = {s.place.buffer for s in stores if s.value in active_nodes(s.value, active)}
        new = {b for b in targets - active if has_gradient(b.dtype) or b.dtype.kind == "V"}
        if not new:
            return active
        active |= new


def _stores_to(
    buffer: Buffer, body: Body, around: Sequence[Statement] = ()
) -> Iterator[tuple[Store, Sequence[Statement]]]:
    for statement in body:
        if isinstance(statement, Store) and statement.place.buffer is buffer:
            yield statement, around
        for inner in bodies_of(statement):
            yield from _stores_to(buffer, inner, (*around, statement))


def _has_an_axis_for_each_loop(store: Store, around: Sequence[Statement]) -> bool:
    axes = [at.symbols for at in store.place.indices if at.is_affine]
    return all({loop.counter} in axes for loop in around if isinstance(loop, For))


def _is_stored_once(buffer: Buffer, body: Body) -> bool:
    """Tell whether no element of an array is written twice."""
    writes = [access for access in accesses(body) if access.place.buffer is buffer]
    pairs = (
        dependences([write], writes[:n], (), defined_symbols(body))
        for n, write in enumerate(writes)
    )
    have_own_elements = all(_has_an_axis_for_each_loop(*each) for each in _stores_to(buffer, body))
    return have_own_elements and not any(map(exists, pairs))


def _assigned_whole(adjoint: Buffer, reverse: Body) -> Body | None:
    """If one statement adds once to each element of an adjoint, make it an assignment. The adjoint
    then need not be cleared first."""
    stores = list(_stores_to(adjoint, reverse))
    if len(stores) != 1 or sum(a.place.buffer is adjoint for a in accesses(reverse)) != 2:
        return None
    ((store, around),) = stores
    if store.place not in reads_of(store):
        return None
    is_conditional = any(isinstance(statement, If) for statement in around)
    if is_conditional or not _has_an_axis_for_each_loop(store, around):
        return None
    counts = {loop.counter: loop.count for loop in around if isinstance(loop, For)}
    for at, size in zip(store.place.indices, adjoint.shape, strict=True):
        counter = next(iter(at.symbols), None)
        count = counts.pop(counter, None) if counter else Linear.of(1)
        position = Linear.of(counter or 0)
        is_along = are_equal(at, position) or are_equal(at, size - 1 - position)
        if not (is_along and count and are_equal(count, size)):
            return None

    def assigning(body: Body) -> Iterator[Statement]:
        for statement in body:
            yield (
                replace(store, value=store.value.args[1])
                if statement is store
                else with_bodies(statement, assigning)
            )

    return tuple(assigning(reverse))
