"""Rewrite the usual views of a scan, so that it is read at the index at which it is found.

A flip becomes a scan the other way, a shift by one an exclusive scan, and the last element a
reduction. Each can then share a kernel with what reads it.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rtckern.ir.geometry import Span, box_at, whole_box
from rtckern.ir.node import Node, rewritten, toposort
from rtckern.ir.op import Kind
from rtckern.ir.primitives import UPDATE, VIEW
from rtckern.ir.sizes import shape_neutral
from rtckern.ops.array import Array
from rtckern.ops.indexing.movement import along, extended, updated

_LONGEST_ROW = 8192  # elements; a longer one would be read again for its last element


@shape_neutral()
def with_canonical_scans(inference: Any, roots: Sequence[Node]) -> list[Node]:
    uses = Counter(arg for node in toposort(roots) for arg in node.args)

    def canonical(node: Node, args: tuple[Node, ...]) -> Node | None:
        if not (node.op is UPDATE or (node.op is VIEW and _is_inclusive_scan(args[0]))):
            return None
        x = Array(inference, inference.add(node.op, args, node.attrs, node.type))
        if node.op is UPDATE:
            return _of_update(x).node
        return _of_view(x, is_alone=uses[node.args[0]] == 1).node

    return rewritten(roots, canonical, inference.add)


def _of_view(view: Array, *, is_alone: bool) -> Array:
    scan = view.wrap(view.node.args[0])
    (axis,), terms = scan.node.attrs["axis"], view.wrap(scan.node.args[0])
    size, is_reversed = scan.shape[axis], scan.node.attrs.get("reversed", False)
    if is_alone and view.node is along(scan, axis, None, None, -1).node:
        flipped = (along(scan.wrap(arg), axis, None, None, -1) for arg in scan.node.args)
        return _scanned(scan, *flipped, reversed=not is_reversed)
    if is_reversed or view.ndim != scan.ndim or not _is_plain_scan(scan.node):
        return view
    is_short = axis == scan.ndim - 1 and 1 < size <= _LONGEST_ROW
    if is_short and scan.dtype.kind == "f" and view.node is along(scan, axis, -1, None).node:
        is_last = scan.positions(axis) == scan.number(size - 1)
        return is_last.where(scan, -math.inf).max(axis, keepdims=True)
    if is_alone and view.node is along(scan, axis, 0, view.shape[axis]).node:
        return _scanned(scan, along(terms, axis, 0, view.shape[axis]))
    return view


def _of_update(update: Array) -> Array:
    """Rewrite a scan that is placed after one other element, as in a concatenation with 0."""
    base, value = map(update.wrap, update.node.args)
    scan = value.wrap(value.node.args[0]) if value.node.op is VIEW else value
    if not _is_plain_scan(scan.node) or scan.node.attrs.get("reversed") or scan.ndim != update.ndim:
        return update
    (axis,), whole = scan.node.attrs["axis"], whole_box(update.shape)
    size, terms = update.shape[axis], scan.wrap(scan.node.args[0])
    is_shifted = update.node.attrs["box"] == (*whole[:axis], Span(1, size - 1), *whole[axis + 1 :])
    if not (is_shifted and value.node is along(scan, axis, 0, size - 1).node):
        return update
    first = along(terms if base.node is scan.node else base, axis, 0, 1).as_dtype(update.dtype)
    exclusive = _scanned(scan, _continued(terms, axis, size), exclusive=True)
    return updated(exclusive, box_at(first.shape, axis, 0), first, is_filling=True)


def _continued(terms: Array, axis: int, size: int) -> Array:
    """Return terms of some size that begin as these do. The last one will not be used."""
    whole = terms.wrap(terms.node.args[0]) if terms.node.op is VIEW else terms
    if whole.ndim == terms.ndim and along(whole, axis, 0, terms.shape[axis]).node is terms.node:
        terms = whole
    return (
        along(terms, axis, 0, size)
        if terms.shape[axis] >= size
        else extended(terms, axis, 0, size, "edge")
    )


def _is_inclusive_scan(node: Node) -> bool:
    is_along_one_axis = node.op.kind is Kind.SCAN and len(node.attrs["axis"]) == 1
    return is_along_one_axis and not node.attrs.get("exclusive")


def _is_plain_scan(node: Node) -> bool:
    return _is_inclusive_scan(node) and len(node.args) == 1


def _scanned(like: Array, *terms: Array, **changes: bool) -> Array:
    nodes = [term.node for term in terms]
    return like.wrap(like.builder.call(like.node.op, nodes, **{**like.node.attrs, **changes}))
