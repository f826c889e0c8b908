"""`einsum`, as contractions of two operands at a time."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import DType
from rtckern.ir.op import Op
from rtckern.ir.sizes import shape_neutral
from rtckern.ops.array import Array, xp
from rtckern.ops.indexing.declare import AsWritten, array_op, as_array
from rtckern.ops.indexing.movement import ViewAxis, viewed
from rtckern.ops.linalg.primitives import common_shape, contract
from rtckern.ops.linalg.products import in_dtype
from rtckern.ops.linalg.subscripts import Label, read_subscripts, with_text_first
from rtckern.ops.rules import promote

OPS: list[Op] = []


class _Factor(NamedTuple):
    array: Array  # with an axis for every label of the call
    axes: frozenset[int]  # those of the labels that it has


@array_op(OPS, prepare=lambda args, keywords: (with_text_first(args), keywords))
def einsum(
    subscripts: str, *operands: AsWritten, dtype: DType | None = None, optimize: Any = False
) -> Array:
    """Sums of products, in Einstein's notation. The cheapest pair of operands is always contracted
    first, whatever optimize says."""
    if not (isinstance(subscripts, str) and operands):
        raise BadType("it takes subscripts and at least one operand")
    arrays = [as_array(xp.builder, operand) for operand in operands]
    dtype = dtype or promote(*(array.dtype for array in arrays))
    of_operands, of_result = read_subscripts(subscripts, [array.ndim for array in arrays])
    labels = list(dict.fromkeys(itertools.chain(of_result, *of_operands)))
    factors = [
        _aligned(in_dtype(array, dtype), own_labels, labels)
        for array, own_labels in zip(arrays, of_operands, strict=True)
    ]
    _check_sizes(factors, labels)
    kept = frozenset(range(len(of_result)))
    if len(factors) == 1 and factors[0].axes != kept:
        factors.append(_Factor(arrays[0].lift(1).as_dtype(dtype), frozenset()))
    while len(factors) > 1:
        first, second = _cheapest_pair(factors)
        b, a = factors.pop(second), factors.pop(first)
        needed, both = kept.union(*(factor.axes for factor in factors)), a.axes | b.axes
        factors.append(_Factor(contract(a.array, b.array, sorted(both - needed)), both & needed))
    return factors[0].array.reshape(factors[0].array.shape[: len(kept)])


def _aligned(x: Array, own_labels: Sequence[Label], labels: Sequence[Label]) -> _Factor:
    """Give an operand an axis for every label. One that it names twice is a diagonal."""
    axes = []
    for label in labels:
        sources = [axis for axis, name in enumerate(own_labels) if name == label]
        size, *others = [x.shape[axis] for axis in sources] or [1]
        if any(other != size for other in others):
            raise BadValue(f"an operand of shape {x.shape} has several sizes for {label!r}")
        axes.append(ViewAxis(size, dict.fromkeys(sources, 1)))
    return _Factor(viewed(x, axes), frozenset(map(labels.index, own_labels)))


def _check_sizes(factors: Sequence[_Factor], labels: Sequence[Label]) -> None:
    for axis, label in enumerate(labels):
        sizes = [factor.array.shape[axis] for factor in factors if axis in factor.axes]
        for first, second in itertools.combinations(sizes, 2):
            if first != second and 1 not in (first, second):
                name = label if isinstance(label, str) else "..."
                raise BadValue(
                    f"operands could not be broadcast together: {name!r} is {first} and {second}"
                )


@shape_neutral()
def _cheapest_pair(factors: Sequence[_Factor]) -> tuple[int, int]:
    """Choose the pair with the fewest multiplications, among those that share a label if any do."""

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        a, b = (factors[number] for number in pair)
        is_outer_product = bool(a.axes and b.axes) and a.axes.isdisjoint(b.axes)
        return is_outer_product, math.prod(common_shape(a.array.shape, b.array.shape))

    return min(itertools.combinations(range(len(factors)), 2), key=cost)
