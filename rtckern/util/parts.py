"""Take a container or a plain object apart, and put one like it together.

Its *parts* are a tuple's or a list's items by position, a dict's by key, and an object's attributes
by name. A closure's cell has one part, unless it is empty.
"""

import collections
import contextlib
import functools
from collections.abc import Hashable, Mapping
from types import CellType, MemberDescriptorType, SimpleNamespace
from typing import Any

Parts = dict[Hashable, Any]

CONTENTS = "cell_contents"

_DICTS = dict, collections.OrderedDict, collections.defaultdict, collections.Counter
_IS_IMMUTABLE_TYPE = 1 << 8  # the flag of classes that are written in C
_IS_HEAP_TYPE = 1 << 9


def is_plain_class(kind: type) -> bool:
    """Tell whether its instances are nothing but their attributes."""
    return kind is not object and all(
        base in (object, SimpleNamespace)
        or base.__flags__ & (_IS_HEAP_TYPE | _IS_IMMUTABLE_TYPE) == _IS_HEAP_TYPE
        for base in kind.__mro__
    )


def is_collection(value: Any) -> bool:
    return issubclass(type(value), tuple | list | dict)


def parts_of(container: Any) -> Parts:
    kind: Any = type(container)
    if issubclass(kind, tuple | list):
        return dict(enumerate(container))
    if issubclass(kind, dict):
        return dict(container.items())
    parts: Parts = {}
    if kind is CellType:
        with contextlib.suppress(ValueError):
            parts[CONTENTS] = container.cell_contents
        return parts
    for name, slot in slots_of(kind).items():
        with contextlib.suppress(AttributeError):
            parts[name] = slot.__get__(container)
    return parts | getattr(container, "__dict__", {}) if kind.__dictoffset__ else parts


def empty_like(kind: type, factory: Any = None) -> Any:
    """Return a mutable container without parts. `factory` is a defaultdict's."""
    if issubclass(kind, dict):
        empty = next(base for base in kind.__mro__ if base in _DICTS).__new__(kind)
        if isinstance(empty, collections.defaultdict):
            empty.default_factory = factory
        return empty
    for base in (list, SimpleNamespace, CellType):
        if issubclass(kind, base):
            return base.__new__(kind)  # type: ignore[type-var]
    return object.__new__(kind)


def like(model: Any, parts: Mapping[Hashable, Any]) -> Any:
    """Return a new container of the same class."""
    return assembled(type(model), parts, factory_of(model))


def assembled(kind: type, parts: Mapping[Hashable, Any], factory: Any = None) -> Any:
    if issubclass(kind, tuple):
        return tuple.__new__(kind, parts.values())
    container = empty_like(kind, factory)
    set_parts(container, parts)
    return container


def factory_of(container: Any) -> Any:
    return container.default_factory if isinstance(container, collections.defaultdict) else None


def set_parts(container: Any, parts: Mapping[Hashable, Any]) -> None:
    """Give a mutable container these parts, and no others."""
    kind = type(container)
    if issubclass(kind, list):
        container[:] = parts.values()
        return
    for key in parts_of(container).keys() - parts.keys():
        if issubclass(kind, dict):
            del container[key]
        else:
            object.__delattr__(container, str(key))
    for key, value in parts.items():
        set_part(container, key, value)


def set_part(container: Any, key: Any, value: Any) -> None:
    """Set an item, or an attribute. A class's own `__setattr__` has had its say already."""
    kind: Any = type(container)
    if issubclass(kind, list | dict):
        container[key] = value
    elif key in slots_of(kind) or kind is CellType:
        object.__setattr__(container, key, value)
    else:
        vars(container)[key] = value


@functools.lru_cache(maxsize=256)
def slots_of(kind: type) -> dict[str, Any]:
    return {
        name: member
        for base in kind.__mro__
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and name not in ("__dict__", "__weakref__")
    }
