"""Find the value of one rank in each row, without storing the sorted row."""

from collections.abc import Iterator

from rtckern.ir.dtypes import INT32, INT64
from rtckern.ir.primitives import Combine
from rtckern.ir.sizes import untraced
from rtckern.ops.array import Array, xp
from rtckern.ops.indexing.movement import along, scattered

LONGEST_IN_THREAD = 32  # elements
_DIGIT_BITS = 11  # A block has room for so many counts.


def by_network(x: Array, rank: Array | int) -> Array:
    """Sort a very short row by elementwise minima and maxima, which fuse like any arithmetic. Those
    that a constant rank does not need are never used."""
    axis = x.ndim - 1
    values = [along(x, axis, place, place + 1) for place in range(untraced(x.shape[-1]))]
    for low, high in _comparisons(len(values)):
        pair = values[low], values[high]
        values[low], values[high] = xp.fmin(*pair), xp.max(*pair)  # So NaN moves up.
    if not isinstance(rank, Array):
        return values[untraced(rank)]
    chosen = values[0]
    for place, value in enumerate(values[1:], start=1):
        chosen = (rank == place).where(value, chosen)
    return chosen


def _comparisons(count: int) -> Iterator[tuple[int, int]]:
    """Yield the pairs of Batcher's merge exchange (Knuth's algorithm 5.2.2M)."""
    powers = [1 << bit for bit in reversed(range((count - 1).bit_length()))]
    for power in powers:
        rounds = [(power, 0), *((larger - power, power) for larger in powers if larger > power)]
        for gap, wanted in rounds:
            yield from ((n, n + gap) for n in range(count - gap) if n & power == wanted)


def at_end(x: Array, *, is_last: bool) -> Array:
    """Take the first or the last rank by a plain reduction. NaN counts as the greatest."""
    return x.op("amax" if is_last else "nanmin", -1, keepdims=True)


def in_sorted(integers: Array, rank: Array | int) -> Array:
    """Take one element of each row by a reduction, which joins the row program of the sort."""
    rank = rank if isinstance(rank, Array) else integers.number(rank)
    is_wanted = integers.positions(integers.ndim - 1).astype(INT32) == rank.astype(INT32)
    return is_wanted.where(integers, 0).op("any_bits", -1, keepdims=True)


def by_digits(keys: Array, rank: Array | int) -> Array:
    """Find a key's digits from the first on. Each takes a histogram of the keys that begin with the
    digits found so far."""
    *rows, size = keys.shape
    rank = rank if isinstance(rank, Array) else keys.number(rank)
    zeros = keys.lift(0).astype(INT32 if size < 1 << 31 else INT64)
    key, unknown = keys.full((*rows, 1)), 8 * keys.dtype.itemsize
    row_numbers, is_candidate = key.positions(), keys.lift(True)
    while unknown:
        bits = min(unknown, _DIGIT_BITS)
        unknown -= bits
        digits = ((keys >> unknown) & ((1 << bits) - 1)).astype(INT64)
        places = is_candidate.where((row_numbers << bits) + digits, -1)
        counts = scattered(zeros.full((*rows, 1 << bits)), places, zeros + 1, Combine.ADD)
        is_below = xp.cumsum(counts, -1) <= rank
        rank = rank - is_below.where(counts, 0).sum(-1, keepdims=True)
        key = key | (is_below.sum(-1, keepdims=True).astype(keys.dtype) << unknown)
        is_candidate = ((keys ^ key) >> unknown) == 0
    return key
