"""Keep a time loop's state only now and then, and run each stretch again on the way back.

For n trips, stretches of about sqrt(n) keep the memory to O(sqrt(n)), and cost one more pass.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from rtckern.ir.linear import Function, Linear, applied, counter_to
from rtckern.ir.nest.queries import buffers_in_order, read_buffers, written_buffers
from rtckern.ir.nest.rewrites import substituted, with_own_buffers, with_own_symbols
from rtckern.ir.nest.statements import Body, Buffer, For, Place
from rtckern.ir.nest.whole_arrays import copied
from rtckern.loops.dependences import Context
from rtckern.loops.estimates import bytes_of, usual
from rtckern.loops.reverse.sweep import Sweeper, Sweeps
from rtckern.loops.solver import host_number
from rtckern.loops.translate.numbers import LoopTrace

_LEAST_SAVING = 4  # The tapes must be this many times the call's arrays, and the checkpoints.


def swept(
    loop: For,
    context: Context,
    new_sweeper: Callable[[], Sweeper],
    given_bytes: float,
    trace: LoopTrace,
) -> Sweeps:
    """Return an outermost loop's sweeps, with checkpoints if those save much."""
    sweeper = new_sweeper()
    plain = sweeper.loop(loop, context, ())
    changed = written_buffers(loop.body).intersection(read_buffers(loop.body), sweeper.changing)
    state = [b for b in buffers_in_order(loop.body) if b in changed and not context.is_private(b)]
    tapes, root = bytes_of(sweeper.tapes), math.sqrt(max(usual(loop.count), 1))
    least = max(given_bytes, tapes / root + bytes_of(state) * root)
    if not (loop.count and state and tapes > _LEAST_SAVING * least) or loop.count.symbols:
        return plain
    count = trace.greatest(loop.count, Linear.of(1))
    length = trace.linear(trace.compute(_root_of, host_number(count), 0))
    stretches = applied(Function.QUOTIENT, loop.count + length - 1, length)
    saved = {
        buffer: Buffer(buffer.name, buffer.dtype, (stretches, *buffer.shape)) for buffer in state
    }

    def stretch(number: Linear) -> For:
        start = applied(Function.PRODUCT, number, length)
        counter = counter_to(trip_count := applied(Function.LEAST, length, loop.count - start))  # type: ignore[operator]
        trips = substituted(loop.body, {loop.counter: start + Linear.of(counter)})
        return replace(loop, counter=counter, count=trip_count, body=trips)

    def copies(number: Linear, is_back: bool) -> Body:
        statements: Body = ()
        for buffer, checkpoints in saved.items():
            state, kept = Place(buffer), Place(checkpoints, (number,))
            source, target = (kept, state) if is_back else (state, kept)
            statements += copied(source, target, buffer.shape)
        return statements

    first, second = counter_to(stretches), counter_to(stretches)
    forward = with_own_buffers([stretch(Linear.of(first))], context.is_private)
    number = stretches - 1 - Linear.of(second)
    again, reverse = new_sweeper().loop(
        stretch(number), context.given((number, loop.count - 1)), ()
    )
    return Sweeps(
        (For(first, stretches, (*copies(Linear.of(first), is_back=False), *forward)),),
        (
            For(
                second,
                stretches,
                (*copies(number, is_back=True), *again, *with_own_symbols(reverse)),
            ),
        ),
    )


def _root_of(count: int, _: int) -> int:
    return math.isqrt(count)
