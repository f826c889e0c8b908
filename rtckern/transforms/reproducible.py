"""Make every scatter that adds floats give the same bits on each run."""

from collections.abc import Sequence
from typing import Any

from rtckern.ir.node import Node, pass_lines_on, toposort
from rtckern.ir.primitives import SCATTER, Combine
from rtckern.ops.array import Array
from rtckern.ops.indexing.reproducible import reproducible_add


def with_reproducible_sums(inference: Any, roots: Sequence[Node]) -> list[Node]:
    """Return the roots of a typed graph, with each scatter that adds floats replaced."""
    copies: dict[Node, Node] = {}
    for node in toposort(roots):
        args = tuple(copies.get(arg, arg) for arg in node.args)
        adds = node.op is SCATTER and node.attrs["combine"] is Combine.ADD
        if adds and node.type.dtype.kind in "fc":
            target, terms, positions = (Array(inference, arg) for arg in args)
            copies[node] = reproducible_add(target, positions, terms).node
        elif args != node.args:
            copies[node] = inference.add(node.op, args, node.attrs, node.type)
    pass_lines_on(copies)
    return [copies.get(root, root) for root in roots]
