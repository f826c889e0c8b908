"""Nested arguments flatten to a list of values, and a hashable *structure* that places them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rtckern.ir.dtypes import as_dtype, is_dtype_object
from rtckern.util.pytree import children, container_of

STRUCTURE = "form"  # the attribute of a composite that holds one, as stored graphs name it

Structure = tuple[Any, ...]  # a tag, and what belongs to it


class ShapeOf(NamedTuple):
    """Stands for `x.shape` in text, where the rank is not yet known."""

    value: Any


def flatten(
    tree: Any, values: list[Any], kept: tuple[type, ...] = (int,), depth: int = 0
) -> Structure:
    """Return the structure of `tree`, and append to `values` the leaves that the structure does not
    hold.

    It holds the numbers in lists, and any others whose class is `kept`."""
    kind = type(tree)
    container = list if kind is range else container_of(tree)
    if kind is ShapeOf:
        return "shape", flatten(tree.value, values)
    if container and container is not dict:
        kept = (int, float) if container is list else kept
        items = children(tree, depth)
        return container.__name__, *[flatten(item, values, kept, depth + 1) for item in items]
    if tree is ...:
        return ("...",)
    if tree is None or kind in (str, bool, *kept):
        return kind.__name__, repr(tree) if kind is float else tree  # 0.0 is not -0.0
    if is_dtype_object(tree):
        return "str", as_dtype(tree).name
    values.append(tree)
    return "value", len(values) - 1


def unflatten(structure: Structure, values: Sequence[Any]) -> Any:
    return _rebuilt(structure, values.__getitem__, _PYTHON)


def print_structure(structure: Structure, words: Sequence[str]) -> str:
    return _rebuilt(structure, words.__getitem__, _TEXT)


def has_tag(structure: Structure, *tags: str) -> bool:
    return structure[0] in tags or (
        structure[0] in _PYTHON and any(has_tag(child, *tags) for child in structure[1:])
    )


def has_sequence_key(structure: Structure) -> bool:
    """Tell whether the key in the structure of `x[key]` holds a list or a tuple, which counts as an
    array."""
    _, _, key = structure
    return has_tag(key, "list") or (
        key[0] == "tuple" and any(part[0] == "tuple" for part in key[1:])
    )


def _rebuilt(structure: Structure, value_at: Callable[[int], Any], makers: dict[str, Any]) -> Any:
    tag, *rest = structure
    if tag == "value":
        return value_at(rest[0])
    if tag in makers:
        return makers[tag]([_rebuilt(child, value_at, makers) for child in rest])
    plain = float(rest[0]) if tag == "float" else rest[0]
    return repr(plain) if makers is _TEXT else plain


def _slice_text(parts: Sequence[str]) -> str:
    return ":".join("" if part == "None" else part for part in parts[: 3 - (parts[2] == "None")])


_PYTHON: dict[str, Any] = {
    "tuple": tuple,
    "list": list,
    "slice": lambda parts: slice(*parts),
    "shape": lambda parts: parts[0].shape,
    "...": lambda parts: ...,
}
_TEXT: dict[str, Any] = {
    "tuple": lambda parts: f"({', '.join(parts)}{',' if len(parts) == 1 else ''})",
    "list": lambda parts: f"[{', '.join(parts if len(parts) < 10 else [*parts[:8], '...'])}]",
    "slice": _slice_text,
    "shape": lambda parts: f"{parts[0]}.shape",
    "...": lambda parts: "...",
}
