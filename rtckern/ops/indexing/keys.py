"""Indexing by a key, as NumPy reads one: integers, slices, None, `...` and arrays."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from rtckern.errors import BadIndex, BadType
from rtckern.ir.dtypes import INT64, UINT64
from rtckern.ir.faults import INDEX_OUT_OF_BOUNDS
from rtckern.ir.node import Node
from rtckern.ir.primitives import IOTA, RESHAPE, VIEW
from rtckern.ir.shapes import Shape, broadcast, is_sequence, padded
from rtckern.ir.sizes import as_integer, shape_neutral, untraced
from rtckern.ops.array import Array, Typing
from rtckern.ops.indexing.declare import as_array, as_plain
from rtckern.ops.indexing.movement import gathered, sliced
from rtckern.ops.ranges import range_of

Index = Array | np.ndarray[Any, Any]

_NOT_INTEGERS = "an index must be an integer, a slice, None, ... or an array of integers"
_MASK_AS_VALUE = (
    "x[mask] has a shape that depends on the data, so it cannot be fused; write "
    "where(mask, x, fill), give a reduction where=mask, or assign a scalar with x[mask] = value"
)


class Selection(NamedTuple):
    """A key in two parts: a basic key that keeps the axes that arrays index, and those arrays."""

    basic: tuple[Any, ...]
    arrays: dict[int, Index]  # by the axis, after `basic`, at which each begins
    first: int  # the axis of the result at which the arrays' own axes begin

    @property
    def mask(self) -> tuple[int, Any] | None:
        masks = (entry for entry in self.arrays.items() if entry[1].dtype.kind == "b")
        return next(masks, None)


def read_key(x: Array, key: Any) -> Selection:
    parts = [_read_part(x.builder, part) for part in (key if isinstance(key, tuple) else (key,))]
    free = x.ndim - sum(map(_axes_taken, parts))
    basic: list[Any] = []
    arrays: dict[int, Index] = {}
    # Of each integer and array: its position in the key, and its axis in the view.
    places, axis = [], 0
    for number, part in enumerate(parts):
        if isinstance(part, int | Array | np.ndarray):
            places.append((number, axis))
        if isinstance(part, Array | np.ndarray):
            arrays[axis] = part
            basic += [slice(None)] * _axes_taken(part)
            axis += _axes_taken(part)
        else:
            basic.append(part)
            axis += free if part is ... else not isinstance(part, int)
    if not arrays:
        return Selection(tuple(basic), {}, 0)
    shape = sliced(x, *basic).shape
    for axis, part in list(arrays.items()):
        if part.dtype.kind == "b" and part.shape != shape[axis : axis + part.ndim]:
            masked = shape[axis : axis + part.ndim]
            raise BadIndex(
                f"a mask of shape {part.shape} does not match the axes of shape {masked}"
            )
        if part.dtype.kind == "b" and isinstance(part, np.ndarray):
            arrays |= dict(enumerate(part.nonzero(), start=axis))
    are_adjacent = bool(places) and places[-1][0] - places[0][0] == len(places) - 1
    return Selection(tuple(basic), arrays, places[0][1] if are_adjacent else 0)


def selected(x: Array, selection: Selection, missing: Any = None) -> Array:
    """Index x. An index out of range gives `missing`: by default NaN, or 0 if the dtype has
    none."""
    view, arrays, first = sliced(x, *selection.basic), selection.arrays, selection.first
    if not arrays:
        return view
    if selection.mask:
        raise BadType(_MASK_AS_VALUE)
    common: Any = ()
    for array in arrays.values():
        if (common := broadcast(common, array.shape)) is None:
            shapes = ", ".join(str(index.shape) for index in arrays.values())
            raise BadIndex(f"index arrays of the shapes {shapes} do not broadcast")
    kept = [axis for axis in range(view.ndim) if axis not in arrays]
    sizes = [view.shape[axis] for axis in kept]
    shape, after = (*sizes[:first], *common, *sizes[first:]), (1,) * len(kept[first:])
    indices: dict[int, Index | int] = {
        axis: n if n < first else n + len(common) for n, axis in enumerate(kept)
    }
    indices |= {axis: index.reshape(index.shape + after) for axis, index in arrays.items()}
    return looked_up(view, shape, [indices[axis] for axis in range(view.ndim)], missing)


def looked_up(x: Array, shape: Shape, indices: Sequence[Index | int], missing: Any = None) -> Array:
    """Gather at indices that may be negative or out of range."""
    safe: list[Array | int] = []
    tests = []
    for index, size in zip(indices, x.shape, strict=True):
        if isinstance(index, np.ndarray):
            index = _constant_index(x, index, size, shape)
        elif isinstance(index, Array) and _counts_to(index, size):
            index = padded(index.shape, len(shape)).index(size)
        elif isinstance(index, Array) and not _always_fits(index, size):
            wide = index.as_dtype(INT64)
            wide = (
                wide if index.dtype.kind == "u" else (wide < 0).where(wide + x.number(size), wide)
            )
            tests.append(is_within(wide, size))
            index = tests[-1].where(wide, 0)
        safe.append(index)
    result = gathered(x, shape, safe)
    if not (tests and result.size):
        return result
    is_valid = reduce(operator.and_, tests).checked(INDEX_OUT_OF_BOUNDS)
    default = math.nan if x.dtype.kind in "fc" else 0
    return is_valid.where(result, x.full((), default if missing is None else missing))


def is_within(index: Array, size: int) -> Array:
    """Test an int64 index with one comparison: without its sign, a negative one exceeds any
    size."""
    return index.astype(UINT64) < index.number(size).astype(UINT64)


@shape_neutral()
def _constant_index(x: Array, index: np.ndarray[Any, Any], size: int, shape: Shape) -> Array | int:
    """Check a constant index at once. One that just counts along an axis becomes that axis."""
    low, high = (int(index.min()), int(index.max())) if index.size else (0, 0)
    if (low < -size or high >= size) and 0 not in shape:
        outside = index[(index < -size) | (index >= size)]
        raise BadIndex(f"index {outside[0]} is out of bounds for an axis of size {size}")
    if (
        size > 1
        and size in index.shape
        and np.array_equal(index.ravel(), np.arange(untraced(size)))
    ):
        return padded(index.shape, len(shape)).index(size)
    wide = index.astype(np.int64)
    return x.lift(wide % (untraced(size) or 1) if low < 0 else wide)


def _counts_to(index: Array, size: int) -> bool:
    """Tell whether an index is `arange(size)`, perhaps with more axes of one element."""
    chain = [index.node]
    while chain[-1].op is RESHAPE or (chain[-1].op is VIEW and _has_one_unit_step(chain[-1])):
        chain.append(chain[-1].args[0])
    if chain[-1].op is not IOTA or len(chain[-1].type.shape) != 1 or size < 2:
        return False
    # A second long axis on the way would let a transpose reorder the numbers.
    shapes = (node.type.shape for node in chain)
    return all(math.prod(shape) == size and size in shape for shape in shapes)


def _has_one_unit_step(view: Node) -> bool:
    offsets, steps = view.attrs["strides"]
    return not any(offsets) and [step for row in steps for step in row if step] == [1]


def _always_fits(index: Array, size: int) -> bool:
    with shape_neutral():
        low, high = range_of(index.node)
        return low >= 0 and math.isfinite(high) and high < size


def _axes_taken(part: Any) -> int:
    if isinstance(part, Array | np.ndarray) and part.dtype.kind == "b":
        return part.ndim
    return part is not None and part is not ...


def _read_part(builder: Typing, part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return as_plain(part, "a slice")
    if is_sequence(part) and not part:
        return np.zeros(0, np.int64)
    if isinstance(part, str):
        raise BadIndex(_NOT_INTEGERS)
    array = as_array(builder, part)
    if array.dtype.kind not in "biu" or (array.dtype.kind == "b" and array.node.type.is_host):
        raise BadIndex(f"{_NOT_INTEGERS}, not {array.dtype}")
    known = builder.known(array.node)
    return array if known is None else known if array.ndim else as_integer(known)
