"""Find the index at which a value needs each of its arguments, within one loop.

Indices stay affine wherever the loop's bounds allow, since strides can then stand for them.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rtckern.ir.affine import (
    ZERO,
    Affine,
    Computed,
    IndexMap,
    broadcast_index,
    combined,
    loop_index,
)
from rtckern.ir.geometry import Span
from rtckern.ir.node import Node
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import (
    EXTEND,
    GATHER,
    QUOTIENT,
    REMAINDER,
    RESHAPE,
    UPDATE,
    VIEW,
    WRAPPED,
)
from rtckern.ir.shapes import Shape, dense_strides, long_sizes
from rtckern.ops.core import MAX, MIN
from rtckern.util.integers import common_divisor

Indexed = tuple[Node, IndexMap]

_FIRST_RANK = 1 << 10


class Cut(NamedTuple):
    """A loop's axis as a number of parts, which lie end to end or take turns."""

    axis: int
    parts: int
    take_turns: bool = False


class IndexSpace:
    def __init__(self, shape: Shape) -> None:
        self.shape: Any = shape  # its sizes are numbers if anything is moved
        self.loop = loop_index(shape)
        self.splits: list[Cut] = []  # each would spare a division, if it were two axes
        self.unrolls: list[Cut] = []  # each would spare a choice, if it were copies of the body
        self.seams: list[tuple[int, int]] = []  # an axis, and where an index changes its form
        self._computed: dict[Any, Affine] = {}

    def args(self, user: Indexed) -> list[Indexed]:
        """Return the arguments that a value needs, each with its index. An update has only those
        that it may choose here, and a gather has its indices first."""
        node, index = user
        if node.op.kind is Kind.MOVEMENT:
            return _RULES[node.op](self, node, index)
        shape = node.type.shape
        if node.op is RESHAPE:
            return [(node.args[0], self.reshaped(index, shape, node.args[0].type.shape))]
        return [
            (arg, index if arg.type.shape == shape else broadcast_index(index, arg.type.shape))
            for arg in node.args
        ]

    def reshaped(self, index: IndexMap, shape: Any, wanted: Any) -> IndexMap:
        long = [part for part, size in zip(index, shape, strict=True) if size != 1]
        sizes, others = long_sizes(shape), long_sizes(wanted)
        if sizes != others and 0 in sizes:  # no element is read, and the axes may have no runs
            return (ZERO,) * len(wanted)
        parts = iter(long if sizes == others else self._regrouped(long, sizes, others))
        return tuple([ZERO if size == 1 else next(parts) for size in wanted])

    def within(self, update: Node, index: IndexMap) -> tuple[IndexMap, list[Affine]] | None:
        """Return the index into an update's value, and the tests that must all be 0 for that value
        to be chosen. Return None if it never is."""
        pairs = list(zip(index, update.attrs["box"], strict=True))
        if any(self._misses(*pair) for pair in pairs):
            return None
        inner, tests = [], []
        for part, span in pairs:
            moved = part.plus(-span.start)
            inside = self._clamped(moved, span.last - span.start)
            position, rest = self._divided(inside, span.step)
            inner.append(position)
            if undecided := [test for test in (moved.minus(inside), rest) if test != ZERO]:
                tests += undecided
                self._suggest_unroll(moved, span)
                self._note_seam(moved)
                self._note_seam(moved.plus(span.start - span.last - 1))
        return tuple(inner), tests

    def _view(self, node: Node, index: IndexMap) -> list[Indexed]:
        pairs = zip(*node.attrs["strides"], strict=True)
        moved = (combined(zip(index, steps, strict=True), offset) for offset, steps in pairs)
        return [(node.args[0], tuple(moved))]

    def _extend(self, node: Node, index: IndexMap) -> list[Indexed]:
        (source,), axis, mode = node.args, node.attrs["axis"], node.attrs["mode"]
        size: Any = source.type.shape[axis]
        part = index[axis].plus(node.attrs["start"])
        if mode == "edge":
            part = self._clamped(part, size - 1)
        elif mode == "wrap":
            _, part = self._divided(part, size)
        else:
            part = self._mirrored(part, size, repeats_edge=mode == "symmetric")
        return [(source, (*index[:axis], part, *index[axis + 1 :]))]

    def _update(self, node: Node, index: IndexMap) -> list[Indexed]:
        base, value = node.args
        choice = self.within(node, index)
        if choice is None:
            return [(base, index)]
        inner, tests = choice
        return [(value, inner), (base, index)] if tests else [(value, inner)]

    def _gather(self, node: Node, index: IndexMap) -> list[Indexed]:
        source, *arrays = node.args
        given = ((array, broadcast_index(index, array.type.shape)) for array in arrays)
        needed, inner = [], []
        size: Any
        for axis, size in zip(node.attrs["axes"], source.type.shape, strict=True):
            value = next(given) if axis is None else None
            if size == 1:
                inner.append(ZERO)
            elif value is None:
                inner.append(index[axis])
            else:
                needed.append(value)
                inner.append(self._variable(None, value, 0, size - 1))
        return [*needed, (source, tuple(inner))]

    def _regrouped(self, index: Sequence[Affine], sizes: Shape, wanted: Shape) -> Iterator[Affine]:
        """Yield the index in another shape. Axes mix only within the shortest runs that hold as
        many elements in both shapes."""
        while sizes:
            given = taken = 1
            while (have := math.prod(sizes[:given])) != (need := math.prod(wanted[:taken])):
                given, taken = given + (have < need), taken + (need < have)
            flat = combined(zip(index, dense_strides(sizes[:given], 1), strict=False))
            for step in dense_strides(wanted[:taken], 1):
                self._suggest_split(flat, step)
                position, flat = self._divided(flat, step)
                yield position
            index, sizes, wanted = index[given:], sizes[given:], wanted[taken:]

    def _divided(self, index: Affine, divisor: int) -> tuple[Affine, Affine]:
        """Return an index's quotient and remainder, as Python's divmod does."""
        whole = tuple((variable, n // divisor) for variable, n in index.terms if n % divisor == 0)
        rest = Affine(index.constant, tuple(term for term in index.terms if term[1] % divisor))
        low, high = rest.bounds(self.shape)
        turns = low // divisor
        rest, high = rest.plus(-turns * divisor), high - turns * divisor
        if high < divisor:
            return Affine(turns, whole), rest
        if high < 3 * divisor:
            self._note_seam(rest.plus(-divisor))
        args = rest, Affine(divisor)
        quotient = self._variable(QUOTIENT, args, 0, high // divisor)
        remainder = self._variable(
            WRAPPED if high < 2 * divisor else REMAINDER, args, 0, divisor - 1
        )
        return combined([(Affine(turns, whole), 1), (quotient, 1)]), remainder

    def _mirrored(self, index: Affine, size: int, *, repeats_edge: bool) -> Affine:
        gap, period = int(repeats_edge), 2 * (size - 1 + repeats_edge)
        low, high = index.bounds(self.shape)
        if -period <= low and high < period:
            index = self._extreme(MAX, index, Affine(-gap).minus(index))
        else:
            _, index = self._divided(index, period)
        return self._extreme(MIN, index, Affine(period - gap).minus(index), 0, size - 1)

    def _clamped(self, index: Affine, last: int) -> Affine:
        return self._extreme(MIN, self._extreme(MAX, index, ZERO), Affine(last))

    def _extreme(self, op: Op, a: Affine, b: Affine, *known: int) -> Affine:
        low, high = a.minus(b).bounds(self.shape)
        if low >= 0 or high <= 0:
            return a if (low >= 0) == (op is MAX) else b
        self._note_seam(a.minus(b).plus(-(op is MIN)))
        ends = map(max if op is MAX else min, a.bounds(self.shape), b.bounds(self.shape))
        return self._variable(op, (a, b), *(known or ends))

    def _variable(self, op: Op | None, args: tuple[Any, ...], low: int, high: int) -> Affine:
        key = op, args, low, high
        if key not in self._computed:
            self._computed[key] = Affine.of(Computed(*key, _FIRST_RANK + len(self._computed)))
        return self._computed[key]

    def _misses(self, index: Affine, span: Span) -> bool:
        low, high = index.bounds(self.shape)
        step = span.step if span.size > 1 else 0
        common = common_divisor([step, *(n for _, n in index.terms)])
        return high < span.start or low > span.last or (index.constant - span.start) % common != 0

    def _note_seam(self, index: Affine) -> None:
        """Record where along the loop an index changes its sign."""
        match index.terms:
            case [(int() as axis, factor)]:
                start = -(index.constant // factor) if factor > 0 else index.constant // -factor + 1
                if 0 < start < self.shape[axis]:
                    self.seams.append((axis, start))

    def _suggest_split(self, flat: Affine, step: int) -> None:
        for axis, factor in flat.terms:
            inner = step // abs(factor)
            if isinstance(axis, int) and inner > 1 and step % factor == 0:
                parts, rest = divmod(self.shape[axis], inner)
                if parts > 1 and not rest:
                    self.splits.append(Cut(axis, parts))

    def _suggest_unroll(self, moved: Affine, span: Span) -> None:
        match moved.terms:
            case [(int() as axis, 1)] if span.step > 1:
                if self.shape[axis] % span.step == 0:
                    self.unrolls.append(Cut(axis, span.step, take_turns=True))
            case [(int() as axis, 1)]:
                parts, rest = divmod(self.shape[axis], span.size)
                is_aligned = not (rest or moved.constant % span.size)
                if is_aligned and parts > 1:
                    self.unrolls.append(Cut(axis, parts))


_RULES = {
    VIEW: IndexSpace._view,
    EXTEND: IndexSpace._extend,
    UPDATE: IndexSpace._update,
    GATHER: IndexSpace._gather,
}
