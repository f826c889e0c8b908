"""Make every scatter that adds floats give the same bits on each run."""

from collections.abc import Sequence
from typing import Any

from rtckern.ir.node import Node, rewritten
from rtckern.ir.primitives import SCATTER, Combine
from rtckern.ops.array import Array
from rtckern.ops.indexing.reproducible import reproducible_add


def with_reproducible_sums(inference: Any, roots: Sequence[Node]) -> list[Node]:
    """Return the roots of a typed graph, with each scatter that adds floats replaced."""

    def reproducible(node: Node, args: Sequence[Node]) -> Node | None:
        adds = node.op is SCATTER and node.attrs["combine"] is Combine.ADD
        if not (adds and node.type.dtype.kind in "fc"):
            return None
        target, terms, positions = (Array(inference, arg) for arg in args)
        return reproducible_add(target, positions, terms).node

    return rewritten(roots, reproducible, inference.add)
