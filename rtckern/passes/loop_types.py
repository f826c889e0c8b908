"""The types that a loop's carries settle on, and the check that its body is elementwise."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

from rtckern.dtypes import BOOL
from rtckern.errors import BadValue
from rtckern.ir.affine import IndexMap
from rtckern.ir.loops import Parts, free_carries
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import CARRY, LOOP
from rtckern.ir.types import Type
from rtckern.ops.core import WHERE
from rtckern.ops.indexing.movement import GATHER
from rtckern.ops.record import Kind
from rtckern.passes.index_space import Indexed, IndexSpace
from rtckern.passes.promotion import resolve
from rtckern.shapes import broadcast, check_rank


def infer_loop(inference: Any, source: Node, copies: MutableMapping[Node, Node]) -> Node:
    """Its body has been copied with the carries' first types, for a trace to ask about. Here it is
    copied again, until they settle."""
    given = Parts.of(source)
    inside = given.inside(free_carries(toposort(source.args)))

    def body(carries: list[Node]) -> Parts:
        own = ChainMap(dict(zip(given.carries, carries, strict=True)), copies)
        for node in inside:
            own[node] = inference.copy(node, own)
        return Parts(own[given.condition], carries, [own[it] for it in given.nexts])

    inits = [copies[it.args[0]] for it in given.carries]
    return typed_loop(inference, settled(inference, inits, body))


def settled(builder: Any, inits: Sequence[Node], body: Callable[[list[Node]], Parts]) -> Parts:
    """`body` builds a loop on typed carries. It does so again until each has the type that holds
    its initial and its next value."""
    carries = [builder.call(CARRY, [it]) for it in inits]
    while True:
        parts = body(carries)
        pairs = zip(carries, parts.nexts, strict=True)
        types = [_joined(number, *pair) for number, pair in enumerate(pairs)]
        if types == [it.type for it in carries]:
            return parts
        carries = [builder.carry(init, own) for init, own in zip(inits, types, strict=True)]


def typed_loop(builder: Any, parts: Parts) -> Node:
    """Each of the elements that its values broadcast to runs the loop by itself."""
    shape = parts.condition.type.shape
    for number, it in enumerate(parts.carries):
        if (both := broadcast(shape, it.type.shape)) is None:
            raise BadValue(
                f"a loop's carry {number} has shape {it.type.shape}, which does not broadcast with "
                f"the {shape} of its condition and its other carries"
            )
        shape = both
    return builder.noted(builder.add(LOOP, parts.args, {}, Type(BOOL, shape)))


def check_loops(roots: Sequence[Node]) -> None:
    order = toposort(roots)
    if not (free := free_carries(order)):
        return
    loops = [it for it in order if it.op is LOOP]
    numbers = {it: n for loop in loops for n, it in enumerate(Parts.of(loop).carries)}
    for node, carries in free.items():
        is_reduced = node.op.kind is Kind.REDUCTION and node.type.shape != node.args[0].type.shape
        is_reduced |= node.op.kind is Kind.SCAN
        is_moved = node.op.kind is Kind.MOVEMENT and (node.op is not GATHER or node.args[0] in free)
        if (is_reduced or is_moved) and (known := carries.intersection(numbers)):
            what = f"takes a {node.op.noun or node.op.name} over" if is_reduced else "moves"
            raise _not_elementwise(what, min(map(numbers.__getitem__, known)))
    for loop in loops:
        _check_alignment(loop, free)
    if any(root in free and root.op is not LOOP for root in roots):
        raise BadValue("a value from a loop's body is used outside it; return it as a carry")


def _check_alignment(loop: Node, free: dict[Node, frozenset[Node]]) -> None:
    """An element may read only its own carries, though a reshape or a gather could reach others."""
    indices = indices_in(loop, free)
    for number, carry in enumerate(Parts.of(loop).carries):
        if len(indices[carry]) > 1:
            raise _not_elementwise("moves", number)


def indices_in(loop: Node, free: Mapping[Node, frozenset[Node]]) -> dict[Node, list[IndexMap]]:
    """Where an element of a loop needs each node that it computes or reads, tables aside."""
    space, outer = IndexSpace(loop.type.shape), free.get(loop, frozenset())

    def args(user: Indexed) -> list[Indexed]:
        if user[0] is not loop and outer.issuperset(free.get(user[0], ())):
            return []
        return space.args(user)[: -1 if user[0].op is GATHER else None]

    found = defaultdict(list)
    for node, index in toposort([(loop, space.loop)], args):
        found[node].append(index)
    return found


def _not_elementwise(what: str, number: int) -> BadValue:
    return BadValue(
        f"a loop {what} elements that depend on its carry {number}, but each element runs the loop "
        "by itself; a body may be elementwise, and may index arrays from outside"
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
