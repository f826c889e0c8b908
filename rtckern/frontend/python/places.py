"""Capture all that a call can reach: its nested arguments, globals, closure and helpers.

Each value has a *place*, which says how to get it again at the next call, and whether it is an
operand or must still be the same. Of an object or a module, only the attributes that some reachable
code names are captured, so a log or a counter that the function ignores does not matter.
"""

import dis
import enum
import functools
import inspect
import itertools
import pickle
import sys
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from rtckern.errors import BadValue
from rtckern.frontend.definition import unused_names
from rtckern.frontend.python import ownership
from rtckern.frontend.python.rewrite import rewritten
from rtckern.frontend.trace import static_key
from rtckern.frontend.tracer import Tracer, escaped
from rtckern.util.parts import factory_of, is_collection, is_immutable_class, parts_of

Path = tuple[Hashable, ...]

MISSING: Any = object()

_MOST_PLACES = 20_000
_MOST_NUMBERS = 64  # in a list whose items may each become an operand
# Code that has one of these may reach any attribute.
_REFLECTIVE = frozenset(
    "getattr vars dir __dict__ asdict astuple replace copy deepcopy fields attrgetter".split()
)
_MAKES_INSTANCES = frozenset(("type", "__class__", "replace"))
_CONSTRUCTORS = "__new__", "__init__", "__post_init__"
_OF_A_FUNCTION = "__closure__", "__defaults__", "__kwdefaults__", "__dict__"
_FOR_TEXT = "__repr__", "__str__", "__annotate_func__"


class Role(enum.Enum):
    OPERAND = enum.auto()  # `value` is its class
    CONSTANT = enum.auto()
    TABLE = enum.auto()  # a NumPy array whose elements are constants; `value` is a copy
    PICKLED = enum.auto()  # anything else that may change; `value` is its pickle
    ALIAS = enum.auto()  # the very object that the place in `value` has
    CONTAINER = enum.auto()  # `value` is its Outline
    NAMESPACE = enum.auto()  # of a module or a class; `value` is the real one
    FUNCTION = enum.auto()  # `value` is the first one that was seen here
    WRAPPER = enum.auto()  # a bound method or a partial; `value` is its class
    WATCHED = enum.auto()  # a constant whose attributes lead to the user's code
    OPAQUE = enum.auto()  # an object that may change, and cannot be copied


class Outline(NamedTuple):
    kind: type
    length: int  # the number of all its parts, captured or not
    factory: Any


@dataclass(eq=False)
class Place:
    path: Path
    role: Role
    value: Any
    parts: dict[Hashable, "Place"] = field(default_factory=dict)


class Code(NamedTuple):
    """What a function's code refers to, nested functions included."""

    globals: frozenset[str]
    names: frozenset[str]
    imports: frozenset[str]
    compares_identity: bool
    catches: bool


class Capture:
    """`changing` are the paths of numbers and tables that must be operands."""

    arguments: dict[str, Place]
    operands: list[Place]

    def __init__(
        self, function: Any, arguments: Mapping[str, Any], changing: Collection[Path] = ()
    ) -> None:
        self._changing, self.names = changing, set[str]()
        self.compares_identity = False
        self._fixed: set[Path] = set()
        while True:  # each function that is found may name more attributes
            known = len(self.names), self.compares_identity, len(self._fixed)
            self._walk_all(function, arguments)
            if known == (len(self.names), self.compares_identity, len(self._fixed)):
                break
        del self._seen
        leaves = [place for place in self.arguments.values() if place.role is Role.OPERAND]
        self.operands = leaves + [place for place in self.operands if place not in leaves]
        self.is_flat = len(leaves) == len(arguments) == len(self.operands)

    def all_places(self) -> Iterator[Place]:
        waiting = [self.root, *self.arguments.values(), *self.namespaces.values()]
        while waiting:
            yield (place := waiting.pop())
            waiting += place.parts.values()

    def operand_names(self, reserved: Collection[str]) -> tuple[str, ...]:
        names: list[str] = []
        for place in self.operands:
            words = [str(key) for key in place.path[1:] if not str(key).startswith("__")]
            word = "_".join(word for word in words if word != "cell_contents")
            word = word if word.isidentifier() else "value"
            is_parameter = place.path == ("argument", word) and word not in reserved
            taken = [*names, *reserved, *self.arguments]
            names += [word] if is_parameter else unused_names(taken, word, 1)
        return tuple(names)

    def _walk_all(self, function: Any, arguments: Mapping[str, Any]) -> None:
        self.operands = []
        self.namespaces: dict[int, Place] = {}
        self.without_source: list[tuple[FunctionType, Code]] = []
        self._seen: dict[int, tuple[Any, Place]] = {}
        self._count = 0
        self.arguments = {name: self._argument(name, value) for name, value in arguments.items()}
        self.root = self._place(("function",), function, is_fixed=False)
        if type(function) is FunctionType and self.root.role is Role.FUNCTION:  # they are arguments
            del self.root.parts["__defaults__"], self.root.parts["__kwdefaults__"]
            if not vars(function) and function.__name__ not in self.names:
                del self.root.parts["__dict__"]

    def _argument(self, name: str, value: Any) -> Place:
        path = "argument", name
        if not is_plain_argument(name, value):
            return self._place(path, value, is_fixed=False)
        if self.compares_identity and ownership.is_array(value) and id(value) in self._seen:
            return Place(path, Role.ALIAS, self._seen[id(value)][1])
        return self._operand(path, value)

    def _operand(self, path: Path, value: Any) -> Place:
        if issubclass(type(value), Tracer):
            raise escaped()
        self.operands.append(place := Place(path, Role.OPERAND, type(value)))
        if ownership.is_array(value):
            self._seen[id(value)] = value, place
        return place

    def _place(self, path: Path, value: Any, is_fixed: bool) -> Place:
        """`is_fixed` says that code may read the value where it really is, so it is no operand."""
        self._count += 1
        if self._count > _MOST_PLACES:
            raise BadValue(f"the function can reach over {_MOST_PLACES:,} values; pass it fewer")
        if is_fixed:
            self._fixed.add(path)
        may_be_operand = path not in self._fixed
        if ownership.is_number(value):
            is_operand = may_be_operand and path in self._changing
            return self._operand(path, value) if is_operand else Place(path, Role.CONSTANT, value)
        if id(value) in self._seen:
            first = self._seen[id(value)][1]
            if is_fixed:
                self._fixed.add(first.path)
            return Place(path, Role.ALIAS, first)
        if ownership.is_array(value) and not _is_odd_array(value):
            is_table = type(value) is np.ndarray and path[0] != "argument"
            if may_be_operand and (path in self._changing or not is_table):
                return self._operand(path, value)
        place = Place(path, *_role_of(value))
        if place.role is not Role.CONSTANT and not is_immutable_class(type(value)):
            self._seen[id(value)] = value, place
        is_fixed = not may_be_operand or place.role in (Role.WATCHED, Role.OPAQUE)
        for key, part in self._parts(value, place, not may_be_operand).items():
            # A kernel runs its function's shadow, but other wrappers run the real one.
            is_real = is_fixed and (key != "_function" or not may_be_operand)
            place.parts[key] = self._place((*path, key), part, is_real)
        return place

    def _parts(self, value: Any, place: Place, is_fixed: bool) -> Mapping[Hashable, Any]:
        match place.role:
            case Role.CONTAINER:
                self._visit_class(
                    type(value), is_called=not self.names.isdisjoint(_MAKES_INSTANCES)
                )
                parts = parts_of(value)
                has_all = (
                    is_collection(value) or type(value) is CellType or self._is_reflective(value)
                )
                return parts if has_all else {key: parts[key] for key in parts if key in self.names}
            case Role.FUNCTION:
                self._visit_function(value, is_fixed)
                return _attributes(value, *_OF_A_FUNCTION)
            case Role.WRAPPER if type(value) is MethodType:
                return _attributes(value, "__func__", "__self__")
            case Role.WRAPPER:
                return _attributes(value, "func", "args", "keywords")
            case Role.WATCHED:
                return _attributes(value, *_wrapped_by(value))
            case Role.OPAQUE:
                self._visit_class(type(value), is_called=False)
                names = self.names.intersection(getattr(value, "__dict__", ()))
                return _attributes(value, *sorted(names))
            case Role.CONSTANT if issubclass(type(value), type):
                self._visit_class(value, is_called=True)
            case Role.CONSTANT if issubclass(type(value), ModuleType) and ownership.is_users(value):
                self._visit_names(vars(value), self.names & vars(value).keys(), is_fixed)
        return {}

    def _is_reflective(self, value: Any) -> bool:
        kind = type(value)
        bases = [
            base for base in kind.__mro__[:-1] if base.__module__ not in ("types", "abc", "typing")
        ]
        has_unseen_code = hasattr(kind, "__getattr__") or not all(map(ownership.is_users, bases))
        return has_unseen_code or not self.names.isdisjoint(_REFLECTIVE)

    def _visit_function(self, function: FunctionType, is_fixed: bool) -> None:
        code = code_of(function.__code__)
        self.names |= code.names
        self.compares_identity |= code.compares_identity
        if not is_fixed and rewritten(function.__code__) is None:
            self.without_source.append((function, code))
        names = code.globals
        if "globals" in names:
            names |= self.names & function.__globals__.keys()
        self._visit_names(function.__globals__, names, is_fixed)
        for module in filter(None, map(sys.modules.get, sorted(code.imports))):
            if ownership.is_users(module):  # the statement will get the real one
                self._visit_names(vars(module), self.names & vars(module).keys(), is_fixed=True)

    def _visit_class(self, kind: type, is_called: bool) -> None:
        """Capture a class's methods and constants. Python calls some of those by itself."""
        for base in filter(ownership.is_users, kind.__mro__):
            names = set()
            for name, member in vars(base).items():
                is_special = name.startswith("__") and type(member) is FunctionType
                if name in _FOR_TEXT or (name in _CONSTRUCTORS and not is_called):
                    continue
                if is_special and member.__code__.co_filename.startswith("<string>"):
                    self.names |= code_of(member.__code__).names  # as a dataclass generates them
                elif is_special or (name in self.names and not name.startswith("__")):
                    names.add(name)
            self._visit_names(base, names, is_fixed=True)

    def _visit_names(self, owner: Any, names: Collection[str], is_fixed: bool) -> None:
        """Capture some names of a class, or of a module's dict."""
        path = ("namespace", str(id(owner)).join(("__", "__")))
        place = self.namespaces.setdefault(id(owner), Place(path, Role.NAMESPACE, owner))
        entries = owner if type(owner) is dict else vars(owner)
        for name in sorted(names):
            if is_fixed:
                self._fixed.add((*path, name))
            if name not in place.parts:
                place.parts[name] = Place(path, Role.CONSTANT, MISSING)  # until it is known
                place.parts[name] = self._place((*path, name), entries.get(name, MISSING), is_fixed)


def is_plain_argument(name: str, value: Any) -> bool:
    """Tell whether an argument goes to a kernel as it is: as an array, a number or a setting."""
    if value is None or ownership.is_number(value) or ownership.is_array(value):
        return True
    if name == "seed" and not ownership.has_parts(value):
        return True
    role, _ = _role_of(value)
    if role is Role.PICKLED:  # a buffer converts to an array
        return not (is_collection(value) or issubclass(type(value), set))
    is_kept = type(value) in (range, slice, frozenset, bytes) or ownership.is_generator_of_numbers(
        value
    )
    return role is Role.CONSTANT and not (
        is_kept or issubclass(type(value), ModuleType) or ownership.is_users(value)
    )


def changed_numbers(old: Capture, new: Capture) -> set[Path]:
    """Return the paths at which both have a number as a constant, but not the same one."""

    def numbers(capture: Capture) -> dict[Path, Any]:
        return {
            place.path: static_key(place.value)
            for place in capture.all_places()
            if place.role is Role.CONSTANT
            and ownership.is_number(place.value)
            and not isinstance(place.value, bool | np.bool_)
        }

    before = numbers(old)
    return {path for path, key in numbers(new).items() if before.get(path, key) != key}


@functools.lru_cache(maxsize=4096)
def code_of(code: CodeType) -> Code:
    instructions = list(dis.get_instructions(code))
    operations = [instruction.opname for instruction in instructions]

    def named_by(*wanted: str) -> frozenset[str]:
        return frozenset(each.argval for each in instructions if each.opname in wanted)

    parts = [code_of(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    words = [constant for constant in code.co_consts if type(constant) is str]
    pairs = itertools.pairwise(operations)
    return Code(
        named_by("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL").union(*(p.globals for p in parts)),
        frozenset((*code.co_names, *words)).union(*(part.names for part in parts)),
        named_by("IMPORT_NAME").union(*(part.imports for part in parts)),
        any(after == "IS_OP" and before != "LOAD_CONST" for before, after in pairs)
        or any(part.compares_identity for part in parts),
        operations.count("PUSH_EXC_INFO") > operations.count("WITH_EXCEPT_START")
        or any(part.catches for part in parts),
    )


def _role_of(value: Any) -> tuple[Role, Any]:
    kind = type(value)
    if kind is np.ndarray and not _is_odd_array(value):
        return Role.TABLE, value.copy("K")
    if kind is CellType or (ownership.has_parts(value) and not _is_long_list_of_numbers(value)):
        return Role.CONTAINER, Outline(kind, len(parts_of(value)), factory_of(value))
    if kind is FunctionType and ownership.is_users(value):
        return Role.FUNCTION, value
    if kind is functools.partial or (kind is MethodType and ownership.has_parts(value.__self__)):
        return Role.WRAPPER, kind
    if _wrapped_by(value):
        return Role.WATCHED, value
    is_opaque = ownership.is_array(value) and kind is not np.ndarray
    is_constant = is_opaque or ownership.is_generator_of_numbers(value) or value is MISSING
    if not is_collection(value) and (is_constant or ownership.is_immutable(value)):
        return Role.CONSTANT, value
    if hasattr(kind, "__del__"):  # a copy would release what the real one still needs
        return Role.OPAQUE, value
    try:
        return Role.PICKLED, pickle.dumps(value)
    except Exception:  # such as a lock or a file
        return Role.OPAQUE, value


def _wrapped_by(value: Any) -> list[str]:
    """Return the attributes by which a library's object leads to a function of the user's."""
    kind = type(value)
    if kind is property:
        return ["fget", "fset"]
    if kind is MethodType:
        return ["__func__", "__self__"] if ownership.is_users(value.__func__) else []
    if issubclass(kind, type | ModuleType) or ownership.is_array(value):
        return []
    if kind in (staticmethod, classmethod, functools.cached_property):
        return ["func" if kind is functools.cached_property else "__func__"]
    for name in ("_function", "__wrapped__", "pyfunc") if callable(value) else ():
        wrapped = inspect.getattr_static(value, name, None)
        if ownership.is_users(wrapped) or (name == "_function" and wrapped is not None):
            return [name]
    return []


def _attributes(value: Any, *names: str) -> dict[Hashable, Any]:
    return {name: getattr(value, name) for name in names}


def _is_odd_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "OSUMm"


def _is_long_list_of_numbers(value: Any) -> bool:
    if type(value) not in (list, tuple):
        return False
    rows = value if value and all(type(row) in (list, tuple) for row in value) else [value]
    is_long = sum(map(len, rows)) > _MOST_NUMBERS
    return is_long and all(set(map(type, row)).issubset(ownership.NUMBERS) for row in rows)
