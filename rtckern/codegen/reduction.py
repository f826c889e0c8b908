"""A reduction as its loops see it: the axes that are kept, and then those that are folded."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rtckern.codegen.layout import Port, merged
from rtckern.shapes import Shape, memory_order, power_of_two_below

_MOST_ACCUMULATOR_BYTES = 64  # a thread, in registers and in shared memory


class Reduction(NamedTuple):
    kept: Shape  # merged, as is `folded`
    folded: Shape
    inputs: list[Port]  # their strides run over `kept`, and then over `folded`
    stores: list[Port]  # elementwise outputs that ride along; likewise
    totals: list[Port]  # their strides run over `kept` alone
    loaded_bytes: int  # of one element of each input that is not broadcast
    most_results: int  # how many results' totals a thread has room for; it may be 0
    order: list[int]  # of the unmerged axes in the largest array's memory
    is_along: bool  # whether the fastest of them is folded

    @classmethod
    def of(
        cls,
        shape: Shape,
        axes: Shape,
        inputs: Sequence[Port],
        stores: Sequence[Port],
        totals: Sequence[Port],
        accumulator_bytes: int,
    ) -> "Reduction":
        lead = max([*stores, *inputs], key=lambda port: _bytes_touched(shape, port), default=None)
        order = memory_order(shape, [lead.strides] if lead else [])
        fastest = next((axis for axis in reversed(order) if shape[axis] != 1), None)
        loaded = sum(port.itemsize for port in inputs if port.is_streamed)
        streams = [*inputs, *stores]
        kept, outer = _merged(shape, [*streams, *totals], [a for a in order if a not in axes])
        folded, inner = _merged(shape, streams, [a for a in order if a in axes])
        pairs = zip(outer, inner, strict=False)
        ports = [first._replace(strides=first.strides + second.strides) for first, second in pairs]
        inputs, stores, totals = ports[: len(inputs)], ports[len(inputs) :], outer[len(streams) :]
        most_results = power_of_two_below(_MOST_ACCUMULATOR_BYTES // accumulator_bytes)
        is_along = fastest is None or fastest in axes
        return cls(kept, folded, inputs, stores, totals, loaded, most_results, order, is_along)

    @property
    def shape(self) -> Shape:
        return self.kept + self.folded

    @property
    def lane_axis(self) -> int:
        """The axis that vectors run along."""
        return -1 if self.is_along else len(self.kept) - 1


def _merged(shape: Shape, ports: Sequence[Port], order: Sequence[int]) -> tuple[Shape, list[Port]]:
    """With no stride for the axis that `merged` leaves when there is none."""
    shape, ports = merged(shape, ports, order)
    return shape, [port._replace(strides=(0,)) if shape == (1,) else port for port in ports]


def _bytes_touched(shape: Shape, port: Port) -> int:
    sizes = (size for size, stride in zip(shape, port.strides, strict=True) if stride)
    return port.itemsize * math.prod(sizes)
