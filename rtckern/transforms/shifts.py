"""Find the maxima that only shift values for safety, as a softmax's does.

No result changes with such a shift, so the gradient through it is zero. To leave it out spares the
backward pass a search for ties and a sum, and the rounding errors of terms that should cancel.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.node import Node, is_constant
from rtckern.ir.primitives import BROADCAST, GATHER, RESHAPE, VIEW
from rtckern.ops.core import ADD, CAST, DIV, EXP, LOG, MAXIMA, MUL, NEGATION, SUB, SUM, WHERE

_MOST_MAXIMA = 16  # each takes a walk over the graph

Path = Mapping[
    Node, Sequence[int]
]  # each node that gradient passes, with the arguments that it goes to


class _Change(NamedTuple):
    """A value's change with the shift: a rate or, if it `is_relative`, that times the value."""

    axes: tuple[int, ...]  # where the maximum's own long axes lie in the value, from its last
    sign: int = 1
    factors: frozenset[tuple[Node, int]] = frozenset()  # scalars, each to a power
    is_relative: bool = False

    def __neg__(self) -> "_Change":
        return self._replace(sign=-self.sign)

    def times(self, scalar: Node, power: int) -> "_Change":
        powers = Counter(dict(self.factors))
        powers[scalar] += power
        return self._replace(factors=frozenset(item for item in powers.items() if item[1]))


class _Unknown(Exception):
    """A value changes in some other way."""


def harmless_shifts(path: Path, outputs: Sequence[Node]) -> set[Node]:
    maxima = [node for node in path if node.op in MAXIMA][:_MOST_MAXIMA]
    return {maximum for maximum in maxima if _cancels(maximum, path, outputs)}


def _cancels(maximum: Node, path: Path, outputs: Sequence[Node]) -> bool:
    shape = maximum.type.shape
    changes = {maximum: _Change(tuple(n - len(shape) for n, size in enumerate(shape) if size != 1))}
    try:
        for node, numbers in path.items():
            given = [changes.get(arg) if n in numbers else None for n, arg in enumerate(node.args)]
            if any(given) and (change := _change_of(node, given)):
                changes[node] = change
    except _Unknown:
        return False
    return changes.keys().isdisjoint(outputs)


def _change_of(node: Node, given: Sequence[_Change | None]) -> _Change | None:
    op, first = node.op, given[0]
    if op in (ADD, SUB):
        return _of_sum(first, given[1], is_difference=op is SUB)
    if op in (MUL, DIV):
        return _of_product(node, first, given[1])
    if op is WHERE:
        return _of_choice(node, given[1:])
    if first is None:
        raise _Unknown
    if op is BROADCAST or (op is CAST and node.type.dtype.kind == "f"):
        return first
    if op is NEGATION:
        return first if first.is_relative else -first
    if op is (LOG if first.is_relative else EXP):
        return first._replace(is_relative=not first.is_relative)
    if op is SUM and first.is_relative:
        rank = len(node.type.shape)
        if all(axis + rank not in node.attrs["axis"] for axis in first.axes):
            return first
    if op in (RESHAPE, VIEW, GATHER):
        return first._replace(axes=tuple(_axis_after(node, axis) for axis in first.axes))
    raise _Unknown


def _of_sum(a: _Change | None, b: _Change | None, *, is_difference: bool) -> _Change | None:
    if any(change.is_relative for change in (a, b) if change):
        if a == b:
            return a
        raise _Unknown
    return _added(a, -b if b and is_difference else b)


def _of_product(node: Node, a: _Change | None, b: _Change | None) -> _Change | None:
    if all(change.is_relative for change in (a, b) if change):
        return _added(a, -b if b and node.op is DIV else b)
    if a and not b and not node.args[1].type.shape:
        return a.times(node.args[1], 1 if node.op is MUL else -1)
    if b and not a and not node.args[0].type.shape and node.op is MUL:
        return b.times(node.args[0], 1)
    raise _Unknown


def _added(a: _Change | None, b: _Change | None) -> _Change | None:
    if a and b and a != -b:
        raise _Unknown
    return None if a and b else a or b


def _of_choice(node: Node, branches: Sequence[_Change | None]) -> _Change | None:
    change = branches[0] or branches[1]
    for branch, arg in zip(branches, node.args[1:], strict=True):
        if branch != change and not (change and change.is_relative and is_constant(arg, 0)):
            raise _Unknown
    return change


def _axis_after(node: Node, axis: int) -> int:
    """Return where an argument's axis lies in a reshape, a view or a gather that keeps it whole."""
    before, after = node.args[0].type.shape, node.type.shape
    if node.op is GATHER:
        places = [node.attrs["axes"][axis]]
    elif node.op is VIEW:
        steps = node.attrs["strides"].steps[axis]
        places = [steps.index(1)] if sorted(filter(None, steps)) == [1] else []
    else:
        outer = math.prod(before[:axis])
        places = [n for n in range(len(after)) if math.prod(after[:n]) == outer]
    for place in places:
        if place is not None and after[place] == before[axis]:
            return place - len(after)
    raise _Unknown
