"""Turn a nest into one that computes its inputs' gradients from those of its outputs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from rtckern.ir.nest.queries import (
    buffers_in_order,
    read_buffers,
    walk,
    written_buffers,
)
from rtckern.ir.nest.rewrites import with_bodies, with_own_symbols, with_places
from rtckern.ir.nest.statements import Body, Buffer, For, Place, Statement, Store
from rtckern.ir.nest.whole_arrays import copied
from rtckern.loops.dependences import Context
from rtckern.loops.estimates import bytes_of
from rtckern.loops.reverse.checkpoints import swept
from rtckern.loops.reverse.echoes import without_echoes
from rtckern.loops.reverse.partials import active_nodes, has_gradient
from rtckern.loops.reverse.single_stores import assigned_whole, is_overwritten, is_stored_once
from rtckern.loops.reverse.sweep import Sweeper, Sweeps, cleared
from rtckern.loops.translate.numbers import LoopTrace


def gradient_of(
    body: Body,
    inputs: Collection[Buffer],
    wanted: Sequence[Buffer],
    seeds: Mapping[Buffer, Buffer],
    kept: Mapping[Buffer, Buffer],
    trace: LoopTrace,
) -> tuple[Body, list[Buffer]]:
    """Return the new nest, and its result for each `wanted` input. `seeds` has the gradient of
    each result and written input that has one, and `kept` has some as the forward pass left them.
    The new nest writes none of the old one's arrays."""
    written, read = written_buffers(body), read_buffers(body)
    changing = {buffer for buffer in written if is_overwritten(buffer, body)}
    kept = {buffer: final for buffer, final in kept.items() if buffer not in changing}
    active = _active(body, wanted)
    direct = [
        b for b in seeds if b in active and b not in (*read, *wanted) and is_stored_once(b, body)
    ]
    adjoints = {
        buffer: seeds[buffer]
        if buffer in direct
        else Buffer(f"{buffer.name}_gradient", buffer.dtype.widened, buffer.shape)
        for buffer in dict.fromkeys([*wanted, *buffers_in_order(body)])
        if buffer in active
    }
    given = [buffer for buffer in buffers_in_order(body) if buffer.is_given]
    sweeper = _TopSweeper(adjoints, direct, changing, bytes_of(given), trace)
    forward, reverse = sweeper.body(body, Context(), ())
    reverse = with_own_symbols(reverse)
    results = [Buffer(adjoints[b].name, b.dtype, b.shape, is_given=True) for b in wanted]
    starts, ends = list[Statement](), list[Statement]()
    for buffer, adjoint in adjoints.items():
        if buffer.is_given and buffer not in direct:
            if buffer in seeds:
                starts += copied(Place(seeds[buffer]), Place(adjoint), buffer.shape)
            elif (assigned := assigned_whole(adjoint, reverse)) is None:
                starts += cleared(adjoint)
            else:
                reverse = assigned
    outside = Context(shared=frozenset(adjoints[b] for b in adjoints if b.is_given))
    forward, reverse = without_echoes(Sweeps(forward, reverse), body, kept, outside)
    copies = {b: Buffer(b.name, b.dtype, b.shape) for b in given if b in written and b not in kept}
    firsts = [s for b in copies if b in inputs for s in copied(Place(b), Place(copies[b]), b.shape)]
    copies |= kept
    for buffer, result in zip(wanted, results, strict=True):
        if buffer.dtype.is_narrow:
            ends += copied(Place(adjoints[buffer]), Place(result), buffer.shape)
        else:
            copies[adjoints[buffer]] = result
    whole = with_places(
        (*_without_stores(forward, kept), *starts, *reverse, *ends),
        lambda p: p._replace(buffer=copies.get(p.buffer, p.buffer)),
    )
    return (*firsts, *whole), results


class _TopSweeper(Sweeper):
    """Gives the outermost loops checkpoints, where those pay."""

    def __init__(
        self,
        adjoints: Mapping[Buffer, Buffer],
        read_only: Collection[Buffer],
        changing: Collection[Buffer],
        given_bytes: float,
        trace: LoopTrace,
    ) -> None:
        super().__init__(adjoints, read_only, changing)
        self._swept = partial(
            swept,
            new_sweeper=partial(Sweeper, adjoints, read_only, changing),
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


def _without_stores(body: Body, buffers: Collection[Buffer]) -> Iterator[Statement]:
    for statement in body:
        if not (isinstance(statement, Store) and statement.place.buffer in buffers):
            yield with_bodies(statement, lambda inner: _without_stores(inner, buffers))
