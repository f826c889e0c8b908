"""Walk nested arguments. A *tree* is a leaf, or a tuple, a list, a dict or a slice of trees."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from rtckern.errors import BadValue

MAX_DEPTH = 40


def container_of(value: Any) -> type | None:
    """Return the kind of container that `value` is, or None for a leaf.

    It goes by `type`, because a traced value may pass for another class with `isinstance`."""
    kind = type(value)
    if kind is slice:
        return slice
    for container in (tuple, list, dict):
        if issubclass(kind, container):
            return container
    return None


def children(tree: Any, depth: int = 0) -> Sequence[Any]:
    """Return the items of a container that lies `depth` levels down in an argument."""
    if depth > MAX_DEPTH:
        raise BadValue(f"an argument is nested over {MAX_DEPTH} deep")
    if type(tree) is slice:
        return tree.start, tree.stop, tree.step
    return list(tree.values()) if isinstance(tree, dict) else tree


def leaves(tree: Any, skipped: Collection[type] = (), depth: int = 0) -> Iterator[Any]:
    """Yield the leaves in order, less those whose class is `skipped`."""
    if container_of(tree) is None:
        if type(tree) not in skipped:
            yield tree
        return
    items = children(tree, depth)
    # A long list of plain numbers is passed over without a step of Python's for each.
    if not set(map(type, items)).issubset(skipped):
        for item in items:
            yield from leaves(item, skipped, depth + 1)


def map_leaves(function: Callable[[Any], Any], tree: Any, depth: int = 0) -> Any:
    """Return the same structure with `function` applied to each leaf. Subclasses become plain."""
    container = container_of(tree)
    if container is None:
        return function(tree)
    items = [map_leaves(function, item, depth + 1) for item in children(tree, depth)]
    if container is dict:
        return dict(zip(tree, items, strict=True))
    return slice(*items) if container is slice else container(items)
