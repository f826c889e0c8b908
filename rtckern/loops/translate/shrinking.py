"""Arrays that get shorter from trip to trip, as `x = x[keep]` makes them.

Each keeps the buffer that it starts with, and a register holds its present size. Axes that start
with the same size share that register, so they must stay equal.
"""

from collections.abc import Collection, Mapping

from rtckern.ir.dtypes import INT64
from rtckern.ir.linear import Linear, Symbol, counter_to
from rtckern.ir.nest.statements import Buffer, Let, Place, Store
from rtckern.ir.nest.values import element, integer
from rtckern.ir.script import Variable
from rtckern.ir.types import Type
from rtckern.loops.translate.merging import State
from rtckern.loops.translate.numbers import LoopTrace
from rtckern.loops.translate.values import Form
from rtckern.loops.unfit import Unfit

Axis = tuple[Variable, int]


def shrinking_axes(variable: Variable, head: Type, end: Type, trace: LoopTrace) -> set[Axis]:
    """Return the axes of a variable whose sizes a trip takes from its counter or from data."""
    if len(head.shape) != len(end.shape) or head.dtype is not end.dtype:
        return set()
    sizes = enumerate(zip(head.shape, end.shape, strict=True))
    return {(variable, axis) for axis, (old, new) in sizes if trace.varies(new) and old != new}


class Sizes:
    """The registers of one loop's shrinking axes. Making it stores their first values."""

    def __init__(self, axes: Collection[Axis], before: State, trace: LoopTrace) -> None:
        self._trace = trace
        self._firsts = {axis: self._size_in(before, axis) for axis in sorted(axes)}
        self._registers = {first: Place(Buffer("size", INT64)) for first in self._firsts.values()}
        for first, register in self._registers.items():
            trace.region.statements.append(Store(register, integer(first)))

    def read(self, forms: Mapping[Variable, Form]) -> dict[Variable, Form]:
        """Return the forms, with a new symbol for what each register holds here."""
        region, symbols = self._trace.region, dict[Linear, Symbol]()
        for first, register in self._registers.items():
            symbol = symbols[first] = counter_to(first + 1, "size")
            region.statements.append(Let(symbol, element(register)))
            region.facts += Linear.of(symbol), first - Linear.of(symbol)
        result = dict(forms)
        for (variable, axis), first in self._firsts.items():
            shape = list((type := result[variable].type).shape)
            shape[axis] = self._trace.traced(Linear.of(symbols[first]))
            result[variable] = result[variable]._replace(type=type._replace(shape=tuple(shape)))
        return result

    def write(self, end: State) -> None:
        """Store the sizes with which a trip ends."""
        for first, register in self._registers.items():
            size, *others = {
                self._size_in(end, axis) for axis, start in self._firsts.items() if start == first
            }
            if others or not self._trace.proves(first - size):
                raise Unfit("an array may grow from trip to trip, or lose another's size")
            self._trace.region.statements.append(Store(register, integer(size)))

    def _size_in(self, state: State, axis: Axis) -> Linear:
        return self._trace.linear(state[axis[0]].node.type.shape[axis[1]])
