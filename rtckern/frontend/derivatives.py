"""Analyse a gradient's path before types are known."""

import re
from collections.abc import Collection, Sequence

from rtckern.errors import BadType
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Op
from rtckern.ir.primitives import DOMAIN, LOOP
from rtckern.ops import VISIBLE
from rtckern.ops.core import CAST


def differentiable_args(node: Node) -> list[int]:
    """Return the positions of the arguments through which a gradient passes, or would if it
    could."""
    if node.op is CAST and node.attrs["dtype"].kind in "biu":
        return []
    if node.op is LOOP:  # all but its condition
        return list(range(1, len(node.args)))
    derivatives = node.op.derivatives or [None] * len(node.args)
    pairs = enumerate(zip(node.args, derivatives, strict=False))
    return [number for number, (arg, text) in pairs if text != "0" and arg.op is not DOMAIN]


def active_path(outputs: Sequence[Node], targets: Collection[Node]) -> dict[Node, list[int]]:
    """Return the nodes through which gradient flows from the outputs to the targets, in order, each
    with the positions of the arguments that it flows on to."""

    def upstream_of(node: Node) -> list[Node]:
        return [] if node in targets else [node.args[n] for n in differentiable_args(node)]

    path: dict[Node, list[int]] = {}
    for node in toposort(outputs, upstream_of):
        if node in targets:
            path[node] = []
        elif numbers := [n for n in differentiable_args(node) if node.args[n] in path]:
            path[node] = numbers
    return path


def derivative_text(op: Op, number: int) -> str:
    text = op.derivatives[number] if op.derivatives else None
    if text is None:
        fix = "; give one in grads=" if op.custom else "; leave that out of wrt=, or detach it"
        name, operand = op.noun or op.name, op.operands[number]
        raise BadType(f"{name} has no derivative with respect to {operand}{fix}")
    return text


def user_ops_on(path: dict[Node, list[int]]) -> tuple[Op, ...]:
    """Return the users' ops that derivatives on the path name, at any order, as they are defined
    now. A missing first derivative raises."""
    waiting = [
        derivative_text(node.op, n) for node, numbers in path.items() if node.op.custom
        for n in numbers
    ]  # fmt: skip
    # In a loop, a node may be reached by way of a later step.
    in_loops = toposort(node for node in path if node.op is LOOP)
    waiting += [text for loop in in_loops if loop.op.custom for text in loop.op.derivatives if text]
    user_ops: dict[Op, None] = {}
    while waiting:
        for op in map(VISIBLE.get, re.findall(r"\w+", waiting.pop())):
            if op and op.custom and op not in user_ops:
                user_ops[op] = None
                waiting += (text for _, text in op.custom.grads)
    return tuple(user_ops)
