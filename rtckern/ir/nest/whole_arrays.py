"""Write the loops that visit every element of a shape."""

from collections.abc import Callable, Sequence

from rtckern.ir.linear import ZERO, Applied, Function, Linear, counter_to
from rtckern.ir.nest.statements import Accumulator, Body, For, Place, Statement, Store
from rtckern.ir.nest.values import converted, element


def copied(source: Place, target: Place, shape: Sequence[Linear]) -> Body:
    """Return the loops that copy a shape's elements. Each place has the index's first parts."""

    def copy(index: tuple[Linear, ...]) -> list[Statement]:
        value = converted(
            element(Place(source.buffer, source.indices + index)), target.buffer.dtype
        )
        return [Store(Place(target.buffer, target.indices + index), value)]

    return over(shape, copy)


def over(
    sizes: Sequence[Linear],
    body_at: Callable[[tuple[Linear, ...]], Sequence[Statement]],
    *,
    is_parallel: bool = True,
    accumulators: tuple[Accumulator, ...] = (),
) -> Body:
    """Return the loops that run a body at each index of a shape."""
    counters = [None if size == Linear.of(1) else counter_to(as_count(size)) for size in sizes]
    body = tuple(body_at(tuple(Linear.of(counter or 0) for counter in counters)))
    for counter in filter(None, reversed(counters)):
        body = (For(counter, counter.count, body, is_parallel, accumulators),)
    return body


def as_count(size: Linear) -> Linear:
    """Drop a size's bound at 0, since a negative count means no trips anyway."""
    match size:
        case Linear(((Applied(Function.GREATEST, count, floor), 1),), 0) if floor == ZERO:
            return count
    return size
