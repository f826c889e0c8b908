"""An array statement as layers around one store: its loops, and the statements that guard that."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rtckern.ir.linear import Function, Linear, applied, upper_bound
from rtckern.ir.nest.queries import nodes_in, reads_of
from rtckern.ir.nest.rewrites import with_own_symbols
from rtckern.ir.nest.statements import Body, Check, For, If, Let, Statement, Store
from rtckern.ir.op import Op
from rtckern.ir.primitives import CONVERT, ELEMENT, NO_TERMS
from rtckern.loops.unfit import Unfit

Layer = For | If | Let | Check


class Layered(NamedTuple):
    """For a reduction, `store` writes its term to where the total goes."""

    outer: tuple[Layer, ...]
    store: Store
    inner: tuple[Layer, ...] = ()
    reduction: Op | None = None

    @property
    def layers(self) -> tuple[Layer, ...]:
        return *self.outer, *self.inner


def as_layers(statements: Body) -> Layered | None:
    """Take apart an elementwise statement or a reduction. Return None for anything else."""
    *before, last = statements
    match statements:
        case (Store(total, start), For() as loop, Store() as result) if start.op is NO_TERMS:
            is_copy = all(node.op in (CONVERT, ELEMENT) for node in nodes_in(result))
            terms = as_layers((loop,))
            if not (terms and loop.accumulators and terms.store.place == total):
                return None
            if not is_copy or reads_of(result) != [total]:
                return None
            term = replace(result, value=terms.store.value.args[1])
            return Layered((), term, terms.outer, start.attrs["reduction"])
    guards = tuple(statement for statement in before if isinstance(statement, Let | Check))
    if len(guards) < len(before):
        return None
    if isinstance(last, Store):
        return Layered(guards, last)
    is_layer = (isinstance(last, For) and not last.origin) or (
        isinstance(last, If) and not last.otherwise
    )
    inner = as_layers(last.body) if is_layer and last.body else None  # type: ignore[union-attr]
    return inner and inner._replace(outer=(*guards, last, *inner.outer))  # type: ignore[arg-type]


def wrapped(layers: Sequence[Layer], body: Sequence[Statement], *, is_parallel: bool) -> Body:
    """Put some statements within layers. Those get symbols of their own."""
    result = tuple(body)
    for layer in reversed(layers):
        if isinstance(layer, For):
            result = (For(layer.counter, layer.count, result, is_parallel),)
        else:
            result = (replace(layer, body=result),) if isinstance(layer, If) else (layer, *result)
    return with_own_symbols(result)


def room_for(loops: Sequence[For]) -> tuple[Linear, ...]:
    """Return the shape of an array with an element for each trip of some loops."""
    bounds = [loop.count and upper_bound(loop.count) for loop in loops]
    if not all(bounds):
        raise Unfit("its gradient needs a bound on each loop's count")
    return tuple(applied(Function.GREATEST, bound, 0) for bound in bounds if bound)


def trip_of(loops: Sequence[For]) -> tuple[Linear, ...]:
    return tuple(Linear.of(loop.counter) for loop in loops)


def loops_in(layers: Sequence[Layer]) -> list[For]:
    return [layer for layer in layers if isinstance(layer, For)]
