"""Find where on a torus a value needs each of its arguments."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from rtckern.fusion.pipelines.torus import MOST_CHANNELS, Torus
from rtckern.ir.affine import ZERO, Affine, IndexMap, broadcast_index, combined, variables_of
from rtckern.ir.node import Node
from rtckern.ir.primitives import EXTEND, RESHAPE, UPDATE, VIEW
from rtckern.ir.shapes import Shape
from rtckern.ir.tiling import Arc
from rtckern.transforms.index_space import IndexSpace

Item = TypeVar("Item")

MOST_OFFSET = 16  # between a point and a neighbour that it reads


class Placement(NamedTuple):
    """Says how a value lies on a torus.

    Each part of the index is a constant, or runs along one ring from that ring's *origin*. Along
    any other ring the value is broadcast, or else is needed only at the origin, as an edge is."""

    at: IndexMap
    origins: tuple[int | None, ...]

    @classmethod
    def whole(cls, index: IndexMap, rank: int) -> "Placement":
        return cls(index, (0,) * rank)

    def origin(self, axis: int) -> int:
        origin = self.origins[axis]
        assert origin is not None
        return origin

    @property
    def rings(self) -> list[int]:
        return [axis for axis in map(ring_of, self.at) if axis is not None]

    @property
    def unmoved(self) -> "Placement":
        """Return the placement of its kind that starts at the torus's own origin."""
        rings = self.rings
        origins = (0 if axis in rings else origin for axis, origin in enumerate(self.origins))
        return Placement(self.at, tuple(origins))

    @property
    def kind(self) -> "Placement":
        """Return what it shares with the placements that only shift it."""
        rings = self.rings
        origins = (None if axis in rings else origin for axis, origin in enumerate(self.origins))
        return Placement(self.at, tuple(origins))


class Need(NamedTuple):
    """An argument of a value. A choice takes it within its `arcs`, over the needs before it."""

    node: Node
    placement: Placement
    arcs: tuple[Arc, ...] = ()


class _Piece(NamedTuple):
    """A part of an extended axis, which takes the source's elements from `source` on."""

    start: int
    size: int
    source: int


def ring_of(part: Affine) -> int | None:
    return part.terms[0][0] if part.terms else None  # type: ignore[return-value]


class Placer:
    """`is_stencil` tells whether a value comes of neighbours within the pipeline."""

    def __init__(self, torus: Torus, is_stencil: Callable[[Node], bool]) -> None:
        self._torus, self._is_stencil = torus, is_stencil

    def needs(self, node: Node, place: Placement) -> list[Need] | None:
        """Return a value's arguments, or None if they are no neighbours of it."""
        if node.op is VIEW:
            return self._view(node, place)
        if node.op is UPDATE:
            return self._update(node, place)
        if node.op is EXTEND:
            return self._extend(node, place)
        if node.op is RESHAPE:
            (source,) = node.args
            index = IndexSpace(()).reshaped(place.at, node.type.shape, source.type.shape)
            return [Need(source, place._replace(at=index))]
        shape = node.type.shape
        return [
            Need(arg, place if arg.type.shape == shape else _broadcast(place, arg.type.shape))
            for arg in node.args
        ]

    def _view(self, node: Node, place: Placement) -> list[Need] | None:
        (source,), torus = node.args, self._torus
        shape, pins = source.type.shape, place.kind.origins
        usual_rings = torus.axes_of(shape) or [None] * len(shape)
        index, origins = list[Affine](), list(pins)
        for axis, (offset, steps) in enumerate(zip(*node.attrs["strides"], strict=True)):
            part = combined(zip(place.at, steps, strict=True), offset)
            ring = ring_of(part)
            if ring is not None:
                is_shift = part.terms == ((ring, 1),) and Affine.of(ring) not in index
                if not is_shift or shape[axis] > torus.shape[ring]:
                    return None
                origin = torus.nearest(ring, place.origin(ring) - part.constant)
            elif (ring := usual_rings[axis]) is not None and pins[ring] is not None:
                # One edge that is set from the row beside it reads a neighbour.
                origin = torus.nearest(ring, place.origin(ring) - part.constant)
                ring = ring if -MOST_OFFSET <= origin <= MOST_OFFSET else None
            else:
                ring = None
            if ring is not None:
                index.append(Affine.of(ring))
                origins[ring] = origin
            elif shape[axis] > MOST_CHANNELS and self._is_stencil(source):
                return None
            else:
                index.append(part)
        return [Need(source, Placement(tuple(index), tuple(origins)))]

    def _update(self, node: Node, place: Placement) -> list[Need] | None:
        base, value = node.args
        index, origins, arcs = list[Affine](), list(place.origins), list[Arc]()
        for part, span, size in zip(place.at, node.attrs["box"], node.type.shape, strict=True):
            ring = ring_of(part)
            if ring is None:
                position, rest = divmod(part.constant - span.start, span.step)
                if rest or not 0 <= position < span.size:
                    return [Need(base, place)]
                index.append(Affine(position))
                continue
            if span.step != 1:
                return None
            origins[ring] = self._torus.nearest(ring, place.origin(ring) + span.start)
            index.append(ZERO if span.size == 1 else part)
            if span.size != size:
                arcs.append(self._torus.arc(ring, place.origin(ring) + span.start, span.size))
        inside = Need(value, Placement(tuple(index), tuple(origins)), tuple(sorted(arcs)))
        return [Need(base, place), inside] if arcs else [inside]

    def _extend(self, node: Node, place: Placement) -> list[Need] | None:
        (source,), axis, torus = node.args, node.attrs["axis"], self._torus
        pieces, ring = pieces_of(node), ring_of(place.at[axis])
        if pieces is None:
            return None
        if ring is None:
            position = place.at[axis].constant
            piece = next(each for each in pieces if 0 <= position - each.start < each.size)
            part = Affine(position - piece.start + piece.source)
            return [Need(source, place._replace(at=_with(place.at, axis, part)))]
        if source.type.shape[axis] > torus.shape[ring]:
            return None
        needs: list[Need] = []
        for piece in pieces:
            start = place.origin(ring) + piece.start
            origin = torus.nearest(ring, start - piece.source)
            placement = place._replace(origins=_with(place.origins, ring, origin))
            if not needs:
                needs.append(Need(source, placement))
            elif placement != needs[0].placement:  # The pieces of a whole ring's roll are alike.
                needs.append(Need(source, placement, (torus.arc(ring, start, piece.size),)))
        return needs


def pieces_of(extension: Node) -> list[_Piece] | None:
    """Cut an extended axis into runs of the source, the longest first, unless they are many."""
    axis, start, mode = (extension.attrs[name] for name in ("axis", "start", "mode"))
    size, length = extension.args[0].type.shape[axis], extension.type.shape[axis]
    before, after = max(-start, 0), max(start + length - size, 0)
    if mode == "wrap":
        if before > size or after > 2 * size:
            return None
        pieces = list(_runs(start, length, size, turns=(0, 1, -1, 2)))
        return sorted(pieces, key=lambda piece: -piece.size)
    if max(before, after) > min(MOST_OFFSET // 2, size - 1) or before >= length or start >= size:
        return None
    pieces = list(_runs(start, length, size, turns=(0,)))
    for distance in range(1, max(before, after) + 1):
        inwards = {"edge": 0, "symmetric": distance - 1, "reflect": distance}[mode]
        if distance <= before:
            pieces.append(_Piece(-start - distance, 1, inwards))
        if distance <= after:
            pieces.append(_Piece(size - start + distance - 1, 1, size - 1 - inwards))
    return pieces


def _runs(start: int, length: int, size: int, turns: Sequence[int]) -> Iterator[_Piece]:
    for turn in turns:
        first, end = max(turn * size - start, 0), min((turn + 1) * size - start, length)
        if first < end:
            yield _Piece(first, end - first, first + start - turn * size)


def _broadcast(place: Placement, shape: Shape) -> Placement:
    index = broadcast_index(place.at, shape)
    dropped = variables_of(place.at) - variables_of(index)
    origins = (None if axis in dropped else origin for axis, origin in enumerate(place.origins))
    return Placement(index, tuple(origins))


def _with(parts: tuple[Item, ...], position: int, part: Item) -> tuple[Item, ...]:
    return *parts[:position], part, *parts[position + 1 :]
