"""Bring a group into the loop of the groups whose results it reads.

The buffer that passes between them says which of their axes are the same. What is left on each side
is a row. Rows of one length are regrouped alike. Of two lengths, the longer is *folded*: each step
of the loop then takes several of its elements, such as one from each half.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rtckern.fusion.groups import Group, Store, Walks
from rtckern.ir.affine import ZERO, Affine, IndexMap, combined, loop_index, variables_of
from rtckern.ir.node import Node
from rtckern.ir.shapes import Shape, dense_strides
from rtckern.ir.sizes import untraced
from rtckern.util.integers import common_divisor

_MOST_FOLDS = 8
_MOST_ENDS = 4  # elements of a row that one thread takes by itself


class _Digit(NamedTuple):
    """An axis of a loop, or a factor of one, as a digit of a position."""

    axis: int
    size: int
    stride: int


class _Link(NamedTuple):
    """A buffer's flat position, in the loop that writes it and in the one that reads it."""

    written: Affine
    read: Affine


class _Fold(NamedTuple):
    axis: int
    size: int  # what is left of that axis
    parts: Sequence[Affine]  # the axis as it was, for each element of a step
    ends: Sequence[Affine] = ()


def aligned(members: Sequence[Group], group: Group, walks: Walks) -> list[Group] | None:
    """Return the members and then the group, all in one loop; or None if there is no such loop."""
    link = _link_between(members, group, walks)
    if group.shape == members[0].shape and (link is None or link.written == link.read):
        return [*members, group]
    if not (link := link or _shared_read(members, group, walks)):
        return None
    own_row, row = _row_of(members[0].shape, link.written), _row_of(group.shape, link.read)
    if not row:
        return None if own_row and group.axes else _in_one_loop(members, group, link)
    cuts = () if group.axes else _ways_to_cut(own_row, row, walks.of(group).space.seams)
    ways = (
        _in_one_loop(folded, reader[0], link)
        for own_fold, fold in (*_ways_to_fold(own_row, row), *cuts)
        if (folded := _folded(members, own_fold)) and (reader := _folded([group], fold))
    )
    return _with_fewest_loads([way for way in ways if way], walks)


def without_thin_edges(members: Sequence[Group], walks: Walks) -> Sequence[Group]:
    """Take a few elements at a row's ends out of the loop, if all others then have strides."""
    first = members[0]
    if len(first.axes) != 1:
        return members
    (axis,), size = first.axes, first.shape[first.axes[0]]
    seams = {at for member in members for n, at in walks.of(member).space.seams if n == axis}
    start = max((at for at in seams if at <= _MOST_ENDS), default=0)
    stop = min((at for at in seams if at >= size - _MOST_ENDS), default=size)
    if not 0 < size - (stop - start) <= _MOST_ENDS < stop - start:
        return members
    return _folded(members, _trimmed(_Digit(axis, size, 1), start, stop - start)) or members


def _link_between(members: Sequence[Group], group: Group, walks: Walks) -> _Link | None:
    """Return the link through the buffer that varies along the most axes."""
    stores: dict[str, list[Store]] = {}
    for store in (store for member in members for store in member.stores):
        stores.setdefault(store.buffer, []).append(store)
    links = [
        _Link(_flat(store.written, store.type.shape), _flat(index, store.type.shape))
        for source, index in walks.reads(group)
        if source.level and all(part.is_strided for part in index)
        for store in stores.get(source.buffer, ())
    ]
    alike = [link for link in links if link.written.constant == link.read.constant]
    return max(alike, key=lambda link: len(link.written.terms), default=None)


def _shared_read(members: Sequence[Group], group: Group, walks: Walks) -> _Link | None:
    """Link a reduction through an array that both it and the members read once, and whole."""

    def positions(reader: Group) -> dict[Node, Affine]:
        loads = (
            load for load in walks.of(reader).loads if all(part.is_strided for part in load[1])
        )
        flat = ((node, _flat(index, node.type.shape)) for node, index in loads)
        return {node: position for node, position in flat if not _row_of(reader.shape, position)}

    placed = (
        {node: at for member in members for node, at in positions(member).items()}
        if group.axes
        else {}
    )
    return next(
        (_Link(placed[node], at) for node, at in positions(group).items() if node in placed), None
    )


def _flat(index: IndexMap, shape: Shape) -> Affine:
    return combined(zip(index, dense_strides(shape, 1), strict=True))


def _digits_of(shape: Shape, position: Affine) -> list[_Digit]:
    terms: Any = position.terms
    digits = (_Digit(axis, shape[axis], stride) for axis, stride in terms)
    return sorted(digits, key=lambda digit: digit.stride, reverse=True)


def _row_of(shape: Shape, position: Affine) -> list[_Digit]:
    """Return the axes along which a position stays the same, with their strides in C order."""
    varying = variables_of((position,))
    axes = [axis for axis, size in enumerate(shape) if size != 1 and axis not in varying]
    sizes = tuple(shape[axis] for axis in axes)
    return list(map(_Digit, axes, sizes, dense_strides(sizes, 1)))


def _ways_to_fold(*rows: Sequence[_Digit]) -> Iterator[tuple[_Fold | None, ...]]:
    """Yield a fold or None for each row, such that both then have the same length."""
    lengths = [math.prod(digit.size for digit in row) for row in rows]
    shorter, common = min(lengths), common_divisor(lengths)
    if max(lengths) <= _MOST_FOLDS * common:
        folds = (_folds(row, length // common) for row, length in zip(rows, lengths, strict=True))
        yield from itertools.product(*folds)
    elif max(lengths) - shorter <= _MOST_ENDS and all(len(row) == 1 for row in rows):
        for start in range(untraced(max(lengths) - shorter) + 1):
            yield tuple(
                None if digit.size == shorter else _trimmed(digit, start, shorter)
                for (digit,) in rows
            )


def _ways_to_cut(
    own_row: Sequence[_Digit], row: Sequence[_Digit], seams: Sequence[tuple[int, int]]
) -> Iterator[tuple[_Fold | None, ...]]:
    """Yield folds for a reader whose row is a concatenation, such as of a header and its data.

    Its short pieces are written once for each row."""
    if len(row) != 1:
        return
    [(axis, size, _)], length = row, math.prod(digit.size for digit in own_row)
    cuts = [0, *sorted({at for along, at in seams if along == axis}), size]
    pieces = list(itertools.pairwise(cuts))
    long = [(start, stop) for start, stop in pieces if stop - start > _MOST_ENDS]
    if len(pieces) > _MOST_FOLDS or sum(stop - start for start, stop in long) == size:
        return
    ends = [
        Affine(start + n)
        for start, stop in pieces
        if (start, stop) not in long
        for n in range(untraced(stop - start))
    ]
    if not long:
        yield None, _Fold(axis, 1, [], ends)
        return
    common = common_divisor([length, *(stop - start for start, stop in long)])
    if common > 1 and max(length, size - len(ends)) <= _MOST_FOLDS * common:
        parts = [
            Affine.of(axis).plus(start + n * common)
            for start, stop in long
            for n in range(untraced((stop - start) // common))
        ]
        for own_fold in _folds(own_row, length // common):
            yield own_fold, _Fold(axis, common, parts, ends)


def _folds(row: Sequence[_Digit], count: int) -> Iterator[_Fold | None]:
    """Yield the ways to take `count` elements at a time: from as many blocks, or neighbours."""
    count = untraced(count)
    if count == 1:
        yield None
        return
    for axis, size, _ in row:
        if size % count == 0:
            left = size // count
            step = Affine.of(axis) if left != 1 else ZERO
            yield _Fold(axis, left, [step.plus(n * left) for n in range(count)])
            yield _Fold(axis, left, [combined([(step, count)], n) for n in range(count)])


def _trimmed(row: _Digit, start: int, size: int) -> _Fold:
    after = range(untraced(row.size - size - start))
    ends = *map(Affine, range(untraced(start))), *(Affine(start + size + n) for n in after)
    return _Fold(row.axis, size, [Affine.of(row.axis).plus(start)], ends)


def _folded(groups: Sequence[Group], fold: _Fold | None) -> list[Group] | None:
    if fold is None:
        return list(groups)
    shape = (*groups[0].shape[: fold.axis], fold.size, *groups[0].shape[fold.axis + 1 :])
    folded = []
    for group in groups:
        copies = [_copies_of(store, fold, shape) for store in group.stores]
        if not all(copies):
            return None
        stores = tuple(itertools.chain(*copies))
        axes = tuple(axis for axis in group.axes if shape[axis] != 1)
        folded.append(group._replace(shape=shape, axes=axes, stores=stores))
    return folded


def _copies_of(store: Store, fold: _Fold, shape: Shape) -> list[Store]:
    """Return the stores that do a store's work in the folded loop, or none if it cannot fold."""
    loop = loop_index(shape)
    parts, ends = (
        [store.moved((*loop[: fold.axis], part, *loop[fold.axis + 1 :])) for part in pieces]
        for pieces in (fold.parts, fold.ends)
    )
    if fold.axis not in store.axes:
        if ends and store.axes:
            return []
        return [*parts, *(end._replace(axes=(fold.axis,)) for end in ends)]
    if store.scan or not parts[0].axes:
        return []
    if not store.chain:
        return parts[:1]
    if ends and store.axes != (fold.axis,):
        return []
    first, *others = (index for part in parts for index in (part.at, *part.also_at))
    last = (index for end in ends for index in (end.at, *end.also_at))
    return [parts[0]._replace(at=first, also_at=tuple(others), ends=(*parts[0].ends, *last))]


def _in_one_loop(members: Sequence[Group], group: Group, link: _Link) -> list[Group] | None:
    """Split the members' axes until each lies within one of the group's, and move both there."""
    shape, row = members[0].shape, _row_of(group.shape, link.read)
    pairs = _paired(_digits_of(shape, link.written), _digits_of(group.shape, link.read))
    own_row = _row_of(shape, link.written)
    along = _paired(own_row, row) if row else [(digit, None) for digit in own_row]
    if pairs is None or along is None:
        return None
    pieces = [
        *pairs,
        *along,
        *((_Digit(n, 1, 1), None) for n, size in enumerate(shape) if size == 1),
    ]
    pieces.sort(key=lambda piece: (piece[0].axis, -piece[0].stride))
    common = tuple(digit.size for digit, _ in pieces)
    if common != shape:
        axes = _as_sums(len(shape), [digit for digit, _ in pieces], common)
        members = [_moved(member, common, axes) for member in members]
    group = _moved(
        group, common, _as_sums(len(group.shape), [other for _, other in pieces], common)
    )
    if own_row and not row:  # it has one element for each of the members' rows
        same_along = tuple(
            n for n, (digit, other) in enumerate(pieces) if not other and digit.size != 1
        )
        group = group._replace(stores=tuple(s._replace(axes=same_along) for s in group.stores))
    return [*members, group]


def _paired(first: list[_Digit], second: list[_Digit]) -> list[tuple[_Digit, _Digit | None]] | None:
    """Cut two spellings of one position into equal digits, or return None if they differ."""
    first, second = first[:], second[:]
    pairs: list[tuple[_Digit, _Digit | None]] = []
    while first and second:
        last = first.pop(), second.pop()
        size = min(digit.size for digit in last)
        if last[0].stride != last[1].stride or any(digit.size % size for digit in last):
            return None
        pairs.append((last[0]._replace(size=size), last[1]._replace(size=size)))
        for digits, digit in zip((first, second), last, strict=True):
            if digit.size != size:
                digits.append(_Digit(digit.axis, digit.size // size, digit.stride * size))
    return None if first or second else pairs


def _as_sums(rank: int, digits: Sequence[_Digit | None], shape: Shape) -> list[Affine]:
    """Return each of a loop's axes in terms of a new loop, whose axes are the `digits`."""
    axes, places = [ZERO] * rank, [1] * rank
    pairs = [
        (digit, index) for digit, index in zip(digits, loop_index(shape), strict=True) if digit
    ]
    for digit, index in sorted(pairs, key=lambda pair: pair[0].stride):
        axes[digit.axis] = combined([(axes[digit.axis], 1), (index, places[digit.axis])])
        places[digit.axis] *= digit.size
    return axes


def _moved(group: Group, shape: Shape, axes: Sequence[Affine]) -> Group:
    stores = tuple(store.moved(axes) for store in group.stores)
    return group._replace(shape=shape, axes=stores[0].axes if group.axes else (), stores=stores)


def _with_fewest_loads(ways: Sequence[list[Group]], walks: Walks) -> list[Group] | None:
    def count(groups: Sequence[Group]) -> int:
        reads = {read for group in groups for read in walks.reads(group)}
        return sum(
            1 if all(part.is_strided for part in index) else _MOST_FOLDS for _, index in reads
        )

    return min(ways, key=count) if len(ways) > 1 else next(iter(ways), None)
