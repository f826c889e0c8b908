"""Sort a short row within a nest. Each element counts those before it, which needs no exchange
between threads, and works for a length that changes from trip to trip."""

from rtckern.ir.primitives import Combine
from rtckern.ops.array import Array
from rtckern.ops.indexing.movement import scattered, sliced
from rtckern.ops.indexing.views import moveaxis
from rtckern.ops.sorting.keys import tying_keys_of

LONGEST_COUNTED = 512  # elements; the work grows with the square


def sorted_by_counting(x: Array, axis: int, gives_positions: bool) -> Array:
    x = moveaxis(x, axis, -1)
    keys, positions = tying_keys_of(x), x.positions(x.ndim - 1)

    def pairs(array: Array) -> tuple[Array, Array]:
        return sliced(array, ..., None, slice(None)), sliced(array, ..., None)

    (other, key), (other_position, position) = pairs(keys), pairs(positions)
    ranks = ((other < key) | ((other == key) & (other_position < position))).sum(-1)
    source, places = positions if gives_positions else x, x.positions() - positions + ranks
    return moveaxis(scattered(source.full(x.shape), places, source, Combine.REPLACE), -1, axis)
