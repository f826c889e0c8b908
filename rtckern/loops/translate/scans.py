"""Write a scan along one line of elements."""

from collections.abc import Callable, Sequence

from rtckern.ir.dtypes import DType
from rtckern.ir.linear import Function, Linear, applied, upper_bound
from rtckern.ir.nest.statements import Accumulator, Buffer, If, Place, Statement, Store
from rtckern.ir.nest.values import combined, element, no_terms, nonnegative
from rtckern.ir.nest.whole_arrays import over
from rtckern.ir.node import Node
from rtckern.ir.op import Op
from rtckern.loops.estimates import most

_PART = 32  # elements that one thread scans

# Gives the statements that must come first, and then the element at a position.
Term = Callable[[Linear], tuple[Sequence[Statement], Node]]
Result = Callable[[Linear, Node], Statement]


def scanned(
    scan: Op, dtype: DType, length: Linear, term: Term, result: Result, *, in_parts: bool
) -> list[Statement]:
    """With `in_parts`, a long line's parts are added up first, and then scanned side by side."""
    total = Place(Buffer("total", dtype))

    def add(to: Place, position: Linear) -> list[Statement]:
        before, value = term(position)
        return [*before, Store(to, combined(scan, element(to), value))]

    def run(start: Linear, count: Linear) -> tuple[Statement, ...]:
        return over(
            [count],
            lambda at: [*add(total, start + at[0]), result(start + at[0], element(total))],
            is_parallel=False,
        )

    parts = applied(Function.QUOTIENT, length + (_PART - 1), _PART)
    if not (in_parts and most(length) > 2 * _PART and (room := upper_bound(parts))):
        return [Store(total, no_terms(scan, dtype)), *run(Linear.of(0), length)]
    totals = Buffer("totals", dtype, (room,))

    def size_of(part: Linear) -> Linear:
        return applied(Function.LEAST, length - part * _PART, _PART)

    def add_up(part: tuple[Linear, ...]) -> list[Statement]:
        subtotal = Place(Buffer("total", dtype))
        terms = over(
            [size_of(part[0])],
            lambda at: add(subtotal, part[0] * _PART + at[0]),
            accumulators=(Accumulator(subtotal.buffer, scan),),
        )
        return [
            Store(subtotal, no_terms(scan, dtype)),
            *terms,
            Store(Place(totals, part), element(subtotal)),
        ]

    def finish(part: tuple[Linear, ...]) -> list[Statement]:
        before = part[0] - 1
        start = If(nonnegative(before), (Store(total, element(Place(totals, (before,)))),))
        return [Store(total, no_terms(scan, dtype)), start, *run(part[0] * _PART, size_of(part[0]))]

    running = scanned(
        scan,
        dtype,
        parts,
        lambda part: ((), element(Place(totals, (part,)))),
        lambda part, value: Store(Place(totals, (part,)), value),
        in_parts=True,
    )
    return [*over([parts], add_up), *running, *over([parts], finish)]
