"""A reduction as its loops see it: the axes that are kept, and then those that are folded."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rtckern.codegen.layout import Port, merged
from rtckern.codegen.step_shapes import without_axes
from rtckern.shapes import Shape, memory_order


class Reduction(NamedTuple):
    kept: Shape  # merged, in the largest input's memory order, as is `folded`
    folded: Shape
    inputs: list[Port]  # their strides run over `kept`, and then over `folded`
    stores: list[Port]  # elementwise outputs that ride along
    totals: list[Port]  # their strides run over `kept` alone
    order: list[int]  # of the unmerged axes in memory
    is_along: bool  # whether the fastest axis in memory is a folded one
    result_shape: Shape  # unmerged, with 1 for each folded axis
    result_order: list[int]  # of those axes, such that a dense array's merge into `kept`

    @classmethod
    def of(
        cls,
        shape: Shape,
        axes: Shape,
        inputs: Sequence[Port],
        stores: Sequence[Port],
        totals: Sequence[Port],
    ) -> "Reduction":
        streams = [*inputs, *stores]
        lead = max([*stores, *inputs], key=lambda port: _bytes_touched(shape, port), default=None)
        order = memory_order(shape, [lead.strides] if lead else [])
        fastest = next((axis for axis in reversed(order) if shape[axis] != 1), None)
        kept_order = [axis for axis in order if axis not in axes]
        kept, outer = _merged(shape, [*streams, *totals], kept_order)
        folded, inner = _merged(shape, streams, [axis for axis in order if axis in axes])
        ports = [a._replace(strides=a.strides + b.strides) for a, b in zip(outer, inner, strict=False)]
        return cls(
            kept,
            folded,
            ports[: len(inputs)],
            ports[len(inputs) :],
            outer[len(streams) :],
            order=order,
            is_along=fastest is None or fastest in axes,
            result_shape=without_axes(shape, axes, keepdims=True),
            result_order=[*axes, *kept_order],
        )

    @property
    def shape(self) -> Shape:
        return self.kept + self.folded


def _merged(shape: Shape, ports: Sequence[Port], order: Sequence[int]) -> tuple[Shape, list[Port]]:
    """With no stride for the axis that `merged` leaves when there is none."""
    shape, ports = merged(shape, ports, order)
    return shape, [port._replace(strides=(0,)) if shape == (1,) else port for port in ports]


def _bytes_touched(shape: Shape, port: Port) -> int:
    sizes = (size for size, stride in zip(shape, port.strides, strict=True) if stride)
    return port.itemsize * math.prod(sizes)
