"""A snapshot holds all that Python can change at one point of a trace: the variables, and the
containers that they lead to."""

import builtins
import collections
import pickle
from collections.abc import Hashable, Iterable
from types import CellType, FunctionType, GeneratorType, MethodType
from typing import Any, NamedTuple

import numpy as np

from rtckern.frontend.frames import HOOKS
from rtckern.frontend.python.ownership import has_parts, is_immutable
from rtckern.frontend.tracer import Tracer
from rtckern.util.parts import Parts, is_immutable_class, parts_of, set_parts

Path = tuple[Hashable, ...]  # the keys that lead to a value. The second is a variable's name.


class Held(NamedTuple):
    container: Any
    parts: Parts
    path: Path


class Snapshot:
    def __init__(self, roots: Iterable[tuple[Path, Any]]) -> None:
        self.containers: dict[int, Held] = {}
        self._others: dict[int, tuple[Any, Any]] = {}  # with their fingerprints
        waiting = collections.deque(roots)
        while waiting:
            path, value = waiting.popleft()
            kind = type(value)
            if id(value) in self.containers or id(value) in self._others:
                continue
            if value is vars(builtins):  # Walking them would take most of a snapshot's time.
                continue
            if kind is CellType or has_parts(value):
                parts = parts_of(value)
                self.containers[id(value)] = Held(value, parts, path)
                waiting += [((*path, key), part) for key, part in parts.items()]
            elif kind is FunctionType and HOOKS in value.__code__.co_freevars:
                cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
                waiting += [((path, name), cell) for name, cell in cells if name != HOOKS]
            elif kind is MethodType:
                waiting.append(((*path, "__self__"), value.__self__))
            elif issubclass(kind, Tracer) or not is_immutable(value):
                self._others[id(value)] = value, fingerprint(value)

    def parts(self, container: Any) -> Parts:
        held = self.containers.get(id(container))
        return parts_of(container) if held is None else held.parts

    def restore(self) -> None:
        for container, parts, _ in self.containers.values():
            if not (is_immutable_class(type(container)) or are_same(parts_of(container), parts)):
                set_parts(container, parts)

    def changed_since(self, earlier: "Snapshot") -> list[Any]:
        """Return the objects that have changed in a way that cannot be undone or merged."""
        return [
            value
            for key, (value, before) in earlier._others.items()
            if key in self._others and self._others[key][1] != before
        ]

    def changed_now(self) -> list[Any]:
        return [value for value, before in self._others.values() if fingerprint(value) != before]


def are_same(first: Parts, second: Parts) -> bool:
    return first.keys() == second.keys() and all(first[key] is second[key] for key in first)


def fingerprint(value: Any) -> Any:
    """Return something that changes when an object without parts does."""
    kind = type(value)
    if issubclass(kind, Tracer):
        return id(vars(value)["_cell"])  # an assignment to its shape gives it another
    if kind is np.ndarray:
        return value.shape, hash(value.tobytes())
    if kind in (set, collections.deque):
        return list(map(id, value))
    if kind is GeneratorType:
        return value.gi_frame and value.gi_frame.f_lasti
    try:
        return pickle.dumps(value)
    except Exception:  # such as a lock or a file, which is no part of the result
        return None
