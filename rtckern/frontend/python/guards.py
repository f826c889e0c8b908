"""Compile a capture into one function, which checks a call's places and picks up its operands.

Its source holds nothing but names of its own. Keys and constants go through its globals.
"""

import pickle
from collections.abc import Callable, Sequence
from functools import partial
from types import CellType
from typing import Any

import numpy as np

from rtckern.frontend.python.ownership import NUMBERS, is_array, is_number
from rtckern.frontend.python.places import MISSING, Capture, Place, Role, is_plain_argument
from rtckern.frontend.trace import static_key
from rtckern.util.parts import CONTENTS, is_immutable_class, parts_of, slots_of

# It takes the arguments. It returns the operands and the `owners`, or None if anything has changed.
Reader = Callable[[Sequence[Any]], tuple[tuple[Any, ...], tuple[Any, ...]] | None]


def owners_of(capture: Capture) -> list[Place]:
    """Return the places of the containers that a function may assign to, or return."""
    return [
        place
        for place in capture.all_places()
        if (place.role is Role.CONTAINER and not is_immutable_class(place.value.kind))
        or (place.role is Role.NAMESPACE and type(place.value) is dict)
    ]


def compile_reader(capture: Capture, function: Any) -> Reader:
    writer = _Writer()
    names = [writer.variable(place) for place in capture.arguments.values()]
    writer.lines.append(f"[{', '.join(names)}] = arguments")
    for name, place in capture.arguments.items():
        writer.check_argument(name, place)
    writer.check_outside(capture, function)
    owners = owners_of(capture)
    distinct = [
        place
        for place in owners
        if place.role is Role.CONTAINER and place.value.kind is not CellType
    ]
    if capture.compares_identity:
        distinct += [place for place in capture.operands if hasattr(place.value, "__len__")]
    if len(distinct) > 1:
        ids = ", ".join(f"id({writer.variable(place)})" for place in distinct)
        writer.fail_if(f"len({{{ids}}}) < {len(distinct)}")
    operands, containers = (
        "".join(f"{writer.variable(place)}, " for place in places)
        for places in (capture.operands, owners)
    )
    return writer.function("arguments", f"({operands}), ({containers})")


def compile_test(capture: Capture, function: Any) -> Callable[[], bool | None]:
    """Return a function that only tells whether the state outside the arguments is as it was."""
    writer = _Writer()
    writer.check_outside(capture, function)
    return writer.function("", "True")


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._scope: dict[str, Any] = {"equal": _is_equal, "same_table": is_same_table}
        self._scope |= {"dumps": pickle.dumps, "MISSING": MISSING}
        self._variables: dict[Place, str] = {}
        self._aliases: list[Place] = []

    def variable(self, place: Place) -> str:
        return self._variables.setdefault(place, f"v{len(self._variables)}")

    def fail_if(self, condition: str) -> None:
        self.lines.append(f"if {condition}: return None")

    def check_argument(self, name: str, place: Place) -> None:
        """Let any array, number or setting through, since a dispatcher tells those apart."""
        if place.role is not Role.OPERAND:
            self.check(place)
            return
        value, is_plain = self.variable(place), self._constant(partial(is_plain_argument, name))
        is_told_by_class = hasattr(place.value, "__array__") or place.value in (
            *NUMBERS,
            type(None),
        )
        kind = self._constant(place.value if is_told_by_class else None)
        self.fail_if(f"type({value}) is not {kind} and not {is_plain}({value})")

    def check_outside(self, capture: Capture, function: Any) -> None:
        self._read(capture.root, self._constant(function))
        for place in capture.namespaces.values():
            entries = place.value if type(place.value) is dict else vars(place.value)
            self._read(place, self._constant(entries))
        for alias in self._aliases:
            self.fail_if(f"{self.variable(alias)} is not {self.variable(alias.value)}")

    def check(self, place: Place) -> None:
        name, role, value = self.variable(place), place.role, place.value
        if role is Role.ALIAS:
            self._aliases.append(place)
        elif role in (Role.OPERAND, Role.WRAPPER):
            self.fail_if(f"type({name}) is not {self._constant(value)}")
        elif role in (Role.CONSTANT, Role.WATCHED, Role.OPAQUE):
            constant = self._constant(value)
            self.fail_if(f"{name} is not {constant} and not equal({name}, {constant})")
        elif role is Role.TABLE:
            self.fail_if(f"not same_table({name}, {self._constant(value)})")
        elif role is Role.PICKLED:
            self.fail_if(f"dumps({name}) != {self._constant(value)}")
        elif role is Role.FUNCTION:
            code, namespace = self._constant(value.__code__), self._constant(value.__globals__)
            self.fail_if(f"{name}.__code__ is not {code} or {name}.__globals__ is not {namespace}")
        elif role is Role.CONTAINER:
            self._check_outline(place)
        for key, part in place.parts.items():
            self._read(part, self._access(place, key))

    def function(self, parameters: str, result: str) -> Any:
        body = "\n        ".join([*self.lines, f"return {result}"])
        # A place that is gone, or holds something quite different, fails as it is read.
        handler = "    except Exception:\n        return None"
        source = f"def read({parameters}):\n    try:\n        {body}\n{handler}"
        exec(compile(source, "<guards>", "exec"), self._scope)
        return self._scope.pop("read")

    def _read(self, place: Place, expression: str) -> None:
        self.lines.append(f"{self.variable(place)} = {expression}")
        self.check(place)

    def _check_outline(self, place: Place) -> None:
        name, (kind, length, factory) = self.variable(place), place.value
        if kind is CellType and length:
            return
        self.fail_if(f"type({name}) is not {self._constant(kind)}")
        if _is_custom_collection(kind):
            self.lines.append(f"{name}_parts = {self._constant(parts_of)}({name})")
            self.fail_if(f"[*{name}_parts] != {self._constant(list(place.parts))}")
            if factory:
                self.fail_if(f"{name}.default_factory is not {self._constant(factory)}")
        elif kind is dict:
            self.fail_if(f"[*{name}] != {self._constant(list(place.parts))}")
        elif issubclass(kind, tuple | list):
            self.fail_if(f"len({name}) != {length}")
        elif kind is CellType or slots_of(kind):
            self.fail_if(f"len({self._constant(parts_of)}({name})) != {length}")
        else:
            self.fail_if(f"len({name}.__dict__) != {length}")

    def _access(self, place: Place, key: Any) -> str:
        name, constant = self.variable(place), self._constant(key)
        if place.role is Role.NAMESPACE:
            return f"{name}.get({constant}, MISSING)"
        if place.role is not Role.CONTAINER:  # only an opaque object's keys are the user's text
            return f"getattr({name}, {constant})" if place.role is Role.OPAQUE else f"{name}.{key}"
        kind = place.value.kind
        if _is_custom_collection(kind):
            return f"{name}_parts[{constant}]"
        if issubclass(kind, tuple | list | dict):
            return f"{name}[{constant}]"
        if kind is CellType:
            return f"{name}.{CONTENTS}"
        return (
            f"getattr({name}, {constant})"
            if key in slots_of(kind)
            else f"{name}.__dict__[{constant}]"
        )

    def _constant(self, value: Any) -> str:
        name = f"c{len(self._scope)}"
        self._scope[name] = value
        return name


def _is_custom_collection(kind: Any) -> bool:
    """Tell whether a collection's class allows attributes, or may override indexing."""
    if is_immutable_class(kind):
        return kind.__getitem__ is not tuple.__getitem__
    return issubclass(kind, tuple | list | dict) and kind not in (list, dict)


def _is_equal(value: Any, constant: Any) -> bool:
    if type(value) is not type(constant) or is_array(value):
        return False
    return static_key(value) == static_key(constant) if is_number(value) else value == constant


def is_same_table(array: Any, copy: np.ndarray[Any, Any]) -> bool:
    """Tell whether a host array has the dtype, shape and bits of an earlier copy."""
    if type(array) is not np.ndarray or (array.dtype, array.shape) != (copy.dtype, copy.shape):
        return False
    return array.tobytes() == copy.tobytes()
