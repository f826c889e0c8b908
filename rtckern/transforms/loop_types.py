"""Find the types that a loop's carries settle on, and check that its body is elementwise."""

from collections import defaultdict
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from typing import Any, NamedTuple

from rtckern.errors import BadValue
from rtckern.ir.affine import IndexMap
from rtckern.ir.dtypes import BOOL
from rtckern.ir.loops import LoopParts, is_inside
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import KEEP_ROWS, Kind
from rtckern.ir.primitives import CONTRACTION, GATHER, LOOP, RESHAPE, ROUTINE
from rtckern.ir.shapes import broadcast, check_rank
from rtckern.ir.types import Type
from rtckern.ops.core import WHERE
from rtckern.transforms.index_space import Indexed, IndexSpace
from rtckern.transforms.promotion import resolve


class _Body(NamedTuple):
    inputs: list[Node]  # what it reads from outside the loop
    nodes: list[Node]  # in order; an inner loop counts as one node


class LoopTyper:
    """Infers loops as wholes. A body is copied again until the types of its carries settle."""

    def __init__(self, inference: Any) -> None:
        self._inference = inference
        self._bodies: dict[Node, _Body] = {}
        # An inner loop is inferred in each pass over the outer one. If it began anew each time,
        # a nest would take time that is exponential in its depth.
        self._settled: dict[Hashable, list[Type]] = {}

    def args_of(self, node: Node) -> Sequence[Node]:
        """Return the nodes that need types before this one. For a loop, those are its inputs."""
        return self._body(node).inputs if node.op is LOOP else node.args

    def infer(self, loop: Node, copies: MutableMapping[Node, Node]) -> Node:
        """Return the typed loop. `copies` has the typed form of each of its inputs."""
        inference, parts, body = self._inference, LoopParts.of(loop), self._body(loop)

        def copy_body(carries: list[Node]) -> LoopParts:
            typed = {node: copies[node] for node in body.inputs}
            typed |= zip(parts.carries, carries, strict=True)
            for node in body.nodes:
                typed[node] = inference.copy(node, typed)
            return LoopParts(typed[parts.condition], carries, [typed[node] for node in parts.nexts])

        key = loop, *(copies[node].type for node in body.inputs)
        inits = [copies[carry.args[0]] for carry in parts.carries]
        result = settled(inference, inits, copy_body, self._settled.get(key))
        self._settled[key] = [carry.type for carry in result.carries]
        return typed_loop(inference, result)

    def _body(self, loop: Node) -> _Body:
        if loop not in self._bodies:
            order = toposort(
                loop.args, lambda node: self.args_of(node) if is_inside(node, loop) else ()
            )
            carries = set(LoopParts.of(loop).carries)
            self._bodies[loop] = _Body(
                [node for node in order if not is_inside(node, loop)],
                [node for node in order if is_inside(node, loop) and node not in carries],
            )
        return self._bodies[loop]


def settled(
    builder: Any,
    inits: Sequence[Node],
    build_body: Callable[[list[Node]], LoopParts],
    types: Sequence[Type] | None = None,
) -> LoopParts:
    """Build a loop again and again, until each carry's type holds its initial and its next value.

    The carries start with `types`, or else with those of their initial values."""
    types = types or [init.type._replace(is_host=False) for init in inits]
    while True:
        carries = [builder.carry(init, type) for init, type in zip(inits, types, strict=True)]
        parts = build_body(carries)
        pairs = zip(carries, parts.nexts, strict=True)
        types = [_joined(number, *pair) for number, pair in enumerate(pairs)]
        if types == [carry.type for carry in carries]:
            return parts


def typed_loop(builder: Any, parts: LoopParts) -> Node:
    """Add a loop. Each of the elements that its values broadcast to runs the loop by itself."""
    shape = parts.condition.type.shape
    for number, carry in enumerate(parts.carries):
        if (both := broadcast(shape, carry.type.shape)) is None:
            raise BadValue(
                f"a loop's carry {number} has shape {carry.type.shape}, which does not "
                f"broadcast with the {shape} of its condition and its other carries"
            )
        shape = both
    return builder.noted(builder.add(LOOP, parts.args, {}, Type(BOOL, shape)))


def check_loops(roots: Sequence[Node]) -> None:
    """Raise unless each element can run every loop by itself."""
    order = toposort(roots)
    loops = [node for node in order if node.op is LOOP]
    numbers = {carry: n for loop in loops for n, carry in enumerate(LoopParts.of(loop).carries)}
    for node in order:
        carries = [numbers[carry] for carry in node.carries if carry in numbers]
        if carries and (action := _crosses_elements(node)):
            raise _not_elementwise(action, min(carries))
    if any(node.carries and node.op in (RESHAPE, GATHER) for node in order):
        for loop in loops:
            _check_alignment(loop)
    if any(root.carries and root.op is not LOOP for root in roots):
        raise BadValue("a value from a loop's body is used outside it; return it as a carry")


def _crosses_elements(node: Node) -> str | None:
    """Say how a node inside a loop mixes elements, if it does."""
    kind = node.op.kind
    if kind in KEEP_ROWS or (kind is Kind.REDUCTION and node.type.shape != node.args[0].type.shape):
        return f"takes a {node.op.noun or node.op.name} over"
    if node.op in (CONTRACTION, ROUTINE):
        return "takes a product or a transform of"
    if kind is Kind.MOVEMENT and (node.op is not GATHER or node.args[0].carries):
        return "moves"
    return None


def _check_alignment(loop: Node) -> None:
    """Check that an element reads only its own carries. A reshape or a gather could reach
    others."""
    indices = indices_in(loop)
    for number, carry in enumerate(LoopParts.of(loop).carries):
        if len(indices[carry]) > 1:
            raise _not_elementwise("moves", number)


def indices_in(loop: Node) -> dict[Node, list[IndexMap]]:
    """Return the indices at which an element of a loop needs each node, tables aside."""
    space = IndexSpace(loop.type.shape)

    def args(user: Indexed) -> list[Indexed]:
        if user[0] is not loop and not is_inside(user[0], loop):
            return []
        return space.args(user)[: -1 if user[0].op is GATHER else None]

    indices = defaultdict(list)
    for node, index in toposort([(loop, space.loop)], args):
        indices[node].append(index)
    return indices


def _not_elementwise(what: str, number: int) -> BadValue:
    return BadValue(
        f"a loop {what} elements that depend on its carry {number}, but each element runs the loop "
        "by itself; give it a scalar condition or scalar bounds, so that they all leave together"
    )


def _joined(number: int, carry: Node, following: Node) -> Type:
    shape = broadcast(carry.type.shape, following.type.shape)
    if shape is None:
        raise BadValue(
            f"a loop's carry {number} has shape {carry.type.shape}, but its body returns "
            f"{following.type.shape}"
        )
    check_rank(shape)
    if carry.type.element is following.type.element:
        return carry.type._replace(shape=shape)
    _, dtype, is_weak = resolve(WHERE, [carry, carry, following], None)
    return Type(dtype, shape, is_weak)
