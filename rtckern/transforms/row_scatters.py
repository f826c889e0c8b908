"""Find the scatters of whole rows, which move vectors and skip a dropped row at once.

A gather's gradient adds rows into zeros. Most often a row is named once or never, and is then just
stored. Only the others are cleared and added up, in float32 if the dtype is narrower.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from rtckern.ir.dtypes import FLOAT32, DType
from rtckern.ir.node import Node, rewritten, toposort
from rtckern.ir.primitives import BROADCAST, CONSTANT, GATHER, IOTA, SCATTER, STORE, Combine, Rows
from rtckern.ir.sizes import shape_neutral
from rtckern.ops.array import Array
from rtckern.ops.core import CAST, GRADIENT_SUM, WHERE
from rtckern.ops.indexing.movement import gathered, is_zeros, scattered, sliced

_LEAST_ROW = 16  # elements
_LEAST_SORTED_OUT = 1 << 20  # elements; with fewer, the launches cost more than they save
_MOST_HITS = 2  # for each row on average; with more, few rows are named just once


@shape_neutral()
def with_row_scatters(inference: Any, roots: Sequence[Node]) -> list[Node]:
    """Return the roots of a typed graph, in which each scatter of rows has the attribute `rows`."""
    stored_as = _narrow_stores(toposort(roots))

    def by_rows(node: Node, args: Sequence[Node]) -> Node | None:
        if not (node.op is SCATTER and (rank := _row_rank(node.args[2]))):
            return None
        target, values, positions = (Array(inference, arg) for arg in args)
        if node in stored_as and _is_sorted_out(target, positions, node.attrs["combine"]):
            target = target.lift(0).astype(stored_as[node]).broadcast_to(target.shape)
        return _of_rows(target, positions, values, node.attrs["combine"], rank).node

    return rewritten(roots, by_rows, inference.add)


def _narrow_stores(order: Sequence[Node]) -> dict[Node, DType]:
    """Find the gradients that are only rounded and stored, so that rows can go straight there."""
    uses, stored_as = Counter(arg for node in order for arg in node.args), {}
    for store in (node for node in order if node.op is STORE and node.type.dtype.is_narrow):
        value = store.args[0]
        if (
            value.op is GRADIENT_SUM
            and not value.attrs["axis"]
            and uses[value] == uses[value.args[0]] == 1
        ):
            stored_as[value.args[0]] = store.type.dtype
    return stored_as


def _is_sorted_out(target: Array, positions: Array, combine: Combine) -> bool:
    """Tell whether a scatter is a gradient that names most of its rows once or never."""
    is_gradient = combine is Combine.ADD and is_zeros(target.node) and target.dtype.kind == "f"
    is_sparse = positions.size <= _MOST_HITS * target.size
    return is_gradient and target.size >= _LEAST_SORTED_OUT and is_sparse


def _row_rank(positions: Node) -> int:
    """Count the last axes along which positions are consecutive, and are dropped all together."""
    deciding = []  # the values that say which row is written
    while positions.op is WHERE and _is_dropped(positions.args[2]):
        deciding.append(positions.args[0])
        positions = positions.args[1]
    if positions.op is not GATHER or positions.args[0].op is not IOTA:
        return 0
    source, *indices = positions.args
    shape, axes, rank = positions.type.shape, positions.attrs["axes"], 0
    while rank < min(len(axes), len(shape)) and axes[-1 - rank] == len(shape) - 1 - rank:
        sizes = (
            value.type.shape[-1 - rank :][:1]
            for value in (*deciding, *indices)
            if len(value.type.shape) > rank
        )
        if any(size != (1,) for size in sizes) or axes.count(axes[-1 - rank]) > 1:
            break
        rank += 1
    is_long = rank and math.prod(shape[-rank:]) >= _LEAST_ROW
    return rank if is_long and source.attrs["axis"] is None else 0


def _is_dropped(node: Node) -> bool:
    while node.op in (CAST, BROADCAST):
        (node,) = node.args
    return node.op is CONSTANT and node.attrs["value"] < 0


def _of_rows(target: Array, positions: Array, values: Array, combine: Combine, rank: int) -> Array:
    length = math.prod(positions.shape[-rank:])
    count, rows = positions.size // length, target.size // length
    if not _is_sorted_out(target, positions, combine):
        return _scattered(target, positions, values, combine, rank, (1, 1))
    starts = sliced(positions, ..., *[slice(0, 1)] * rank)
    slots = starts // target.number(length)  # -1 stays -1
    one = target.lift(np.int32(1))
    hits = scattered(one.full([rows]), slots, one, Combine.ADD)
    own_hits = gathered(hits, slots.shape, [slots.clip(0)])
    shape = (rows, length)
    hits, everywhere = hits.reshape([rows, 1]), target.full(shape).positions()

    def where(condition: Array, chosen: Array) -> Array:
        return condition.where(chosen, -1)

    # The plan expects no row to be named twice. If some are, it only moves more.
    zero = target.lift(0)
    once = where(own_hits == 1, positions)
    often = where(own_hits > 1, positions)
    rare, unnamed = (0, 1), (max(rows - count, 0), rows)
    result = _scattered(target, once, values, Combine.REPLACE, rank, (1, 1), fills=True)
    if not target.dtype.is_narrow:
        result = _scattered(result, where(hits != 1, everywhere), zero, Combine.REPLACE, 1, unnamed)
        return _scattered(result, often, values, Combine.ADD, rank, rare)
    shared, sums = where(hits > 1, everywhere), target.full(shape).astype(FLOAT32)
    sums = _scattered(sums, shared, zero, Combine.REPLACE, 1, rare, fills=True)
    sums = _scattered(sums, often, values, Combine.ADD, rank, rare)
    result = _scattered(result, where(hits == 0, everywhere), zero, Combine.REPLACE, 1, unnamed)
    return _scattered(result, shared, sums, Combine.REPLACE, 1, rare)


def _scattered(
    target: Array,
    positions: Array,
    values: Array,
    combine: Combine,
    rank: int,
    share: tuple[int, int],
    *,
    fills: bool = False,
) -> Array:
    """Scatter rows. If this `fills` the target, what it leaves out is undefined."""
    values = values.as_dtype(target.dtype).broadcast_to(positions.shape)
    nodes = [target.node, values.node, positions.node]
    rows = Rows(math.prod(positions.shape[-rank:]), share)
    attrs = {"combine": combine, "rows": rows, "fills": fills}
    return target.wrap(target.builder.move(SCATTER, nodes, target.shape, **attrs))
