"""Find the subscripts that move with a loop's counter, as in `x[:, t - 1]`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rtckern.ir.graph import Graph
from rtckern.ir.node import Node
from rtckern.ir.primitives import CONSTANT, OPERAND
from rtckern.ir.structure import STRUCTURE, unflatten
from rtckern.ir.types import Type
from rtckern.loops.unfit import Unfit
from rtckern.ops.core import GETITEM, LINEAR_FACTORS, MUL, SETITEM
from rtckern.util.pytree import children


class Walk(NamedTuple):
    """A subscript of an operand, of which one index moves by a fixed step on each trip."""

    operand: Node
    before: tuple[Any, ...]  # the parts of the key before that index
    moving: Node
    after: tuple[Any, ...]
    step: int

    @property
    def axis(self) -> int:
        """Return the operand's axis along which it moves."""
        if ... in self.before:
            return -1 - sum(part is not None for part in self.after)
        return sum(part is not None for part in self.before)

    @property
    def result_axis(self) -> int:
        """Return the axis that the result would gain if the index were a slice."""
        if ... in self.before:
            return -1 - sum(map(_gives_an_axis, self.after))
        return sum(map(_gives_an_axis, self.before))

    def has_only_integers(self, type_of: Callable[[Node], Type]) -> bool:
        """Tell whether the host knows its whole key, and no part of that counts as an array."""

        def is_basic(part: Any) -> bool:
            if isinstance(part, slice):
                return all(map(is_basic, children(part)))
            if isinstance(part, Node):
                dtype, shape, _, is_host = type_of(part)
                return is_host and dtype.is_integer and not shape
            return part is None or part is ... or type(part) is int

        return all(map(is_basic, (*self.before, self.moving, *self.after)))

    def has_path_of(self, other: "Walk") -> bool:
        """Tell whether two walks differ in nothing but where they start."""
        return self._replace(moving=other.moving) == other


def index_steps(graph: Graph, counter: Node) -> dict[Node, int]:
    """Return, for each sum that the counter is a term of, how much a trip adds to it."""
    steps, varying = {counter: 1}, {counter}
    for node in graph.nodes:
        moving = [arg for arg in node.args if arg in varying]
        if not moving:
            continue
        varying.add(node)
        if not all(arg in steps for arg in moving):
            continue
        if node.op in LINEAR_FACTORS:
            terms = zip(LINEAR_FACTORS[node.op], node.args, strict=True)
            steps[node] = sum(factor * steps.get(arg, 0) for factor, arg in terms)
        elif node.op is MUL and (factors := [x for x in node.args if x.op is CONSTANT]):
            steps[node] = factors[0].attrs["value"] * steps[moving[0]]
    return steps


def walks_in(graph: Graph, steps: Mapping[Node, int]) -> dict[Node, Walk]:
    """Return the walk of each read and each assignment that takes one of the moving indices."""
    walks = {}
    for node in graph.nodes:
        if node.op not in (GETITEM, SETITEM):
            continue
        array, key, *_ = unflatten(node.attrs[STRUCTURE], node.args)
        parts = key if isinstance(key, tuple) else (key,)
        moving = [n for n, part in enumerate(parts) if isinstance(part, Node) and part in steps]
        if not moving:
            continue
        operand = array.args[0] if node.op is GETITEM and array.op is SETITEM else array
        position, index = moving[0], parts[moving[0]]
        if len(moving) > 1 or operand.op is not OPERAND or not steps[index]:
            raise Unfit("a subscript does not move along one axis of a variable")
        walks[node] = Walk(operand, parts[:position], index, parts[position + 1 :], steps[index])
    return walks


def _gives_an_axis(part: Any) -> bool:
    return part is None or isinstance(part, slice)
