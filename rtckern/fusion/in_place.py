"""Choose the assignments that run in place, and the buffer that each one writes.

An assignment gives an array a new *version*. A few are best fused into their readers, as choices
between the old and the new value. A scatter, or a long run of small assignments, instead writes
only its own elements into the buffer that holds the version before. The versions that share a
buffer in this way are a *family*. `hazards.py` then makes sure that no write destroys what is still
needed.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rtckern.ir.geometry import Box, box_shape
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import OPERAND, SCATTER, STORE, UPDATE, VIEW, Combine, Strides
from rtckern.ir.types import Type

_MOST_FUSED = 16  # small assignments in a row
_LEAST_RECURRENCE = 3  # small assignments in a row whose results are too costly to fuse


class Family(NamedTuple):
    versions: list[Node]  # each is an update or a scatter of the one before
    store: Node | None  # the store into whose buffer they go, if they need no temporary
    is_loaded: bool = False  # whether that buffer already holds `base`
    owns_base: bool = False  # whether every reader of `base` reads it from that buffer

    @property
    def base(self) -> Node:
        """Return the array that the first version assigns to."""
        return self.versions[0].args[0]


def is_assignment(node: Node) -> bool:
    return node.op is UPDATE or node.op is SCATTER


def changes_nothing(node: Node) -> bool:
    return node.op is STORE and _is_target(node.args[0], node)


def choose_in_place(order: Sequence[Node], stored: Collection[Node] = ()) -> set[Node]:
    """Return the assignments that run in place.

    `stored` has the values that must go to memory, where each would be a copy of a whole array."""
    assignments = [node for node in order if is_assignment(node)]
    counts: dict[Node, tuple[int, int]] = {}  # small updates so far, and how many are stored
    chosen = set()
    written = _on_the_way_to_operands(order)
    for node in assignments:
        small, costly = counts.get(node.args[0], (0, 0))
        if node.op is UPDATE and _is_small(node):
            small, costly = small + 1, costly + (node in stored)
        counts[node] = small, costly
        is_operands_scatter = node.op is SCATTER and node in written
        if small > _MOST_FUSED or costly >= _LEAST_RECURRENCE or is_operands_scatter:
            chosen.add(node)
    for node in reversed(assignments):
        if node in chosen:
            chosen.add(node.args[0])
    return {
        node
        for node in assignments
        if node.op is SCATTER or (node in chosen and _is_small(node)) or _refills(node, stored)
    }


def find_families(order: Sequence[Node], in_place: Collection[Node]) -> list[Family]:
    """Group the versions by buffer. If several assignments start from one version, only one of
    them, its *heir*, takes over the buffer; the others start from a copy."""
    written = _on_the_way_to_operands(order)
    heirs: dict[Node, Node] = {}
    for node in order:
        if node in in_place and heirs.get(node.args[0]) not in written:
            heirs[node.args[0]] = node
    stores = {node.args[0]: node for node in order if _is_plain_store(node)}
    families, operands_taken = [], set()
    for node in order:
        if node not in in_place or (node.args[0] in in_place and heirs[node.args[0]] is node):
            continue
        versions = [node]
        while versions[-1] in heirs:
            versions.append(heirs[versions[-1]])
        base, operand = node.args[0], written.get(node)
        # Atomics add narrow floats in float32, so those need a temporary.
        needs_float32 = node.type.dtype.is_narrow and any(map(_adds, versions))
        if operand and base.op is OPERAND and not (needs_float32 or operand in operands_taken):
            operands_taken.add(operand)
            count = sum(written.get(version) is operand for version in versions)
            families.append(Family(versions[:count], operand, is_loaded=True))
            versions = versions[count:]  # these are assignments to a copy of its last value
        if versions:
            store = None if needs_float32 else stores.get(versions[-1])
            owns_base = base.op is UPDATE and base not in in_place and heirs[base] is node
            families.append(Family(versions, store, owns_base=owns_base))
    return families


def with_changed_parts(order: Sequence[Node], families: Sequence[Family]) -> list[Node]:
    """Return the graph's stores, cut down to what is still to be written.

    A store needs nothing that a family has written for it. An operand needs only the boxes that
    have changed, if so few have. Each takes the last value, so boxes may overlap."""
    homes = {version: family.store for family in families for version in family.versions}
    stores = []
    for store in (node for node in order if node.op is STORE):
        value = base = store.args[0]
        boxes: dict[Box, None] = {}
        while base.op is UPDATE and homes.get(base) is not store:
            boxes[base.attrs["box"]], base = None, base.args[0]
        is_resident = homes.get(base) is store or _is_target(base, store)
        if not is_resident or len(boxes) > _MOST_FUSED:
            stores.append(store)
            continue
        # Columns that stand in order are joined into whole vectors, however they were written.
        for box in sorted(boxes, key=lambda box: [span.start for span in box[-1:]]):
            part = _part_of(value, box)
            part_type = Type(store.type.dtype, part.type.shape)
            stores.append(Node(STORE, (part,), {**store.attrs, "box": box}, part_type))
    return stores


def _on_the_way_to_operands(order: Sequence[Node]) -> dict[Node, Node]:
    """Map each assignment that leads from an operand to its last value, to the operand's store."""
    written: dict[Node, Node] = {}
    for store in filter(_is_plain_store, order):
        path, base = [], store.args[0]
        while is_assignment(base):
            path.append(base)
            base = base.args[0]
        if _is_target(base, store):
            written |= dict.fromkeys(path, store)
    return written


def _is_plain_store(node: Node) -> bool:
    """Tell whether a node stores an output with no cast and no broadcast."""
    if node.op is not STORE or node.attrs.get("is_awaited"):
        return False
    stored, given = node.type, node.args[0].type
    return (stored.dtype, stored.shape) == (given.dtype, given.shape)


def _is_target(node: Node, store: Node) -> bool:
    return node.op is OPERAND and node.attrs["name"] == store.attrs["name"]


def _is_small(update: Node) -> bool:
    """Tell whether writing just its box is much less work than copying the array."""
    if update.op is not UPDATE or update.attrs["fills"]:
        return True
    return 2 * math.prod(box_shape(update.attrs["box"])) < math.prod(update.type.shape)


def _refills(update: Node, stored: Collection[Node]) -> bool:
    """Tell whether one stored version follows another from other arrays alone.

    That is a time step that swaps two buffers, and it can write straight into the older one."""
    base, value = update.args
    if not (update in stored and base in stored and base.op is UPDATE):
        return False
    return base not in toposort([value], lambda node: () if node in stored else node.args)


def _adds(node: Node) -> bool:
    return node.attrs.get("combine") is Combine.ADD


def _part_of(value: Node, box: Box) -> Node:
    shape, rank = box_shape(box), len(box)
    steps = tuple(
        tuple(span.step if m == n and span.size != 1 else 0 for n in range(rank))
        for m, span in enumerate(box)
    )
    strides = Strides(tuple(span.start for span in box), steps)
    return Node(VIEW, (value,), {"strides": strides}, Type(value.type.dtype, shape))
