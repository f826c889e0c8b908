"""Take a container or a plain object apart, and put one like it together.

Its *parts* are a tuple's or a list's items by position, a dict's by key, and an object's attributes
by name. A closure's cell has one part, unless it is empty. A subclass of a collection may have both
items and attributes. Parts are read and written directly, without calling a class's overrides.
"""

import collections
import contextlib
import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from types import CellType, MemberDescriptorType, SimpleNamespace
from typing import Any

Parts = dict[Hashable, Any]

CONTENTS = "cell_contents"

_IS_IMMUTABLE_TYPE = 1 << 8  # the flag of classes that are written in C
_IS_HEAP_TYPE = 1 << 9


@dataclass(frozen=True)
class Attribute:
    """A collection's attribute has this as its key, so that it cannot be taken for an item."""

    name: str

    def __str__(self) -> str:
        return self.name


# This part marks a dict that has set `self.__dict__ = self`. Its value is None.
_ITEMS_ARE_ATTRIBUTES = Attribute("__dict__")


def is_plain_class(kind: type) -> bool:
    """Tell whether its instances are nothing but their attributes."""
    return kind is not object and all(
        base in (object, SimpleNamespace)
        or base.__flags__ & (_IS_HEAP_TYPE | _IS_IMMUTABLE_TYPE) == _IS_HEAP_TYPE
        for base in kind.__mro__
    )


def is_collection(value: Any) -> bool:
    return issubclass(type(value), tuple | list | dict)


def is_immutable_class(kind: type) -> bool:
    """Tell whether it is a class of tuples that take no attributes."""
    return issubclass(kind, tuple) and not kind.__dictoffset__


def parts_of(container: Any) -> Parts:
    kind: Any = type(container)
    if kind is tuple or kind is list:
        return dict(enumerate(container))
    if kind is dict:
        return container.copy()
    if kind is CellType:
        try:
            return {CONTENTS: container.cell_contents}
        except ValueError:
            return {}
    if not is_collection(container):
        return _attributes_of(container)
    base = _storage_of(kind)
    pairs = base.items(container) if issubclass(kind, dict) else enumerate(base.__iter__(container))
    items = dict(pairs)
    if kind.__dictoffset__ and vars(container) is container:
        return items | {_ITEMS_ARE_ATTRIBUTES: None}
    return items | {Attribute(name): value for name, value in _attributes_of(container).items()}


def empty_like(kind: type, factory: Any = None) -> Any:
    """Return a mutable container without parts. `factory` is a defaultdict's."""
    if issubclass(kind, dict):
        empty = _storage_of(kind).__new__(kind)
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
    is_tuple = issubclass(kind, tuple)
    container = _tuple_of(kind, _items_in(parts)) if is_tuple else empty_like(kind, factory)
    if not is_immutable_class(kind):
        set_parts(container, parts)
    return container


def factory_of(container: Any) -> Any:
    return container.default_factory if isinstance(container, collections.defaultdict) else None


def set_parts(container: Any, parts: Mapping[Hashable, Any]) -> None:
    """Give a container these parts, and no others. A tuple keeps its items."""
    kind: Any = type(container)
    if kind is list:
        container[:] = parts.values()
        return
    if issubclass(kind, list):
        list.__setitem__(container, slice(None), _items_in(parts))
    for key in parts_of(container).keys() - parts.keys():
        if _is_item(container, key):
            _storage_of(kind).__delitem__(container, key)
        else:
            object.__delattr__(container, str(key))
    if issubclass(kind, tuple | list):  # Only its attributes are left to set.
        parts = {key: value for key, value in parts.items() if type(key) is Attribute}
    for key, value in parts.items():
        set_part(container, key, value)


def set_part(container: Any, key: Any, value: Any) -> None:
    """Set an item, or an attribute. The class's overrides already ran during the trace."""
    kind: Any = type(container)
    if _is_item(container, key):
        _storage_of(kind).__setitem__(container, key, value)
    elif key == _ITEMS_ARE_ATTRIBUTES:
        object.__setattr__(container, "__dict__", container)
    elif str(key) in slots_of(kind) or kind is CellType:
        object.__setattr__(container, str(key), value)
    else:
        vars(container)[str(key)] = value


@functools.lru_cache(maxsize=256)
def slots_of(kind: type) -> dict[str, Any]:
    return {
        name: member
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and name not in ("__dict__", "__weakref__")
    }


def _tuple_of(kind: Any, items: list[Any]) -> Any:
    # Only its constructor can make a tuple whose class is written in C, such as torch.Size. One
    # like time.struct_time would lose its extra fields that way, so `tuple.__new__` raises for it.
    if kind.__flags__ & _IS_IMMUTABLE_TYPE and not hasattr(kind, "n_fields"):
        return kind(items)
    return tuple.__new__(kind, items)


def _attributes_of(container: Any) -> dict[Any, Any]:
    kind: Any = type(container)
    attributes = {}
    for name, slot in slots_of(kind).items():
        with contextlib.suppress(AttributeError):
            attributes[name] = slot.__get__(container)
    return attributes | getattr(container, "__dict__", {}) if kind.__dictoffset__ else attributes


@functools.lru_cache(maxsize=256)
def _storage_of(kind: type) -> Any:
    """Return the built-in class that holds a collection's items."""
    bases = collections.OrderedDict, dict, list, tuple
    return next(base for base in bases if issubclass(kind, base))


def _is_item(container: Any, key: Hashable) -> bool:
    return is_collection(container) and type(key) is not Attribute


def _items_in(parts: Mapping[Hashable, Any]) -> list[Any]:
    return [part for key, part in parts.items() if type(key) is not Attribute]
