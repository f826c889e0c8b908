"""A reduction as its loops see it: the axes that are kept, and then those that are reduced."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rtckern.ir.shapes import Shape, memory_order
from rtckern.schedule.layout import Operand, merged


class Reduction(NamedTuple):
    kept: Shape  # merged, as is `reduced`
    reduced: Shape
    inputs: list[Operand]  # their strides run over `kept`, and then over `reduced`
    stores: list[Operand]  # elementwise outputs of the same launch; likewise
    totals: list[Operand]  # their strides run over `kept` alone
    loaded_bytes: int  # of one element of each input that is not broadcast
    order: list[int]  # of the unmerged axes in the largest array's memory
    fastest: int | None  # of those that are longer than 1
    is_inner: bool  # whether that is reduced
    most_results: int = 1  # how many results' totals a thread has room for; it may be 0

    @classmethod
    def of(
        cls,
        shape: Shape,
        axes: Shape,
        inputs: Sequence[Operand],
        stores: Sequence[Operand],
        totals: Sequence[Operand],
        outermost: Shape = (),
        *,
        in_order: bool = False,
        order: list[int] | None = None,
    ) -> "Reduction":
        """Describe a reduction. The kept axes in `outermost` come first, whatever their order in
        memory, and with `in_order` the reduced axes keep their order. The memory's `order` is by
        default the largest array's."""
        lead = max(
            [*stores, *inputs], key=lambda operand: _bytes_touched(shape, operand), default=None
        )
        order = order or memory_order(shape, [lead.strides] if lead else [])
        fastest = next((axis for axis in reversed(order) if shape[axis] != 1), None)
        loaded = sum(operand.itemsize for operand in inputs if operand.is_streamed)
        streams = [*inputs, *stores]
        others = [*outermost, *(axis for axis in order if axis not in (*axes, *outermost))]
        kept, outer = _merged(shape, [*streams, *totals], others)
        reduced, inner = _merged(
            shape, streams, axes if in_order else [a for a in order if a in axes]
        )
        pairs = zip(outer, inner, strict=False)
        operands = [
            first._replace(strides=first.strides + second.strides) for first, second in pairs
        ]
        inputs, stores, totals = (
            operands[: len(inputs)],
            operands[len(inputs) :],
            outer[len(streams) :],
        )
        is_inner = fastest is None or fastest in axes
        return cls(kept, reduced, inputs, stores, totals, loaded, order, fastest, is_inner)

    @property
    def has_weights(self) -> bool:
        """Tell whether an input belongs to the terms alone, as the vector of `A @ p` does."""
        rank = len(self.kept)
        return any(
            x.itemsize and any(x.strides[rank:]) and not any(x.strides[:rank]) for x in self.inputs
        )

    @property
    def shape(self) -> Shape:
        return self.kept + self.reduced

    @property
    def lane_axis(self) -> int:
        """Return the axis that vectors run along."""
        return -1 if self.is_inner else len(self.kept) - 1


def _merged(
    shape: Shape, operands: Sequence[Operand], order: Sequence[int]
) -> tuple[Shape, list[Operand]]:
    """Merge axes as `merged` does, but give stride 0 to the axis that it leaves when there is
    none."""
    shape, operands = merged(shape, operands, order)
    return shape, [
        operand._replace(strides=(0,)) if shape == (1,) else operand for operand in operands
    ]


def _bytes_touched(shape: Shape, operand: Operand) -> int:
    sizes = (size for size, stride in zip(shape, operand.strides, strict=True) if stride)
    return operand.itemsize * math.prod(sizes)
