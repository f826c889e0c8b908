"""A trace runs on *shadows*: copies of all that was captured, with tracers for the operands.

So it cannot change the caller's objects, nor leave a tracer in them. What it assigns to a shadow is
assigned to the real object after each call.
"""

import functools
import io
import pickle
from collections.abc import Hashable, Iterator, Sequence
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from rtckern.errors import BadType
from rtckern.frontend.frames import HOOKS
from rtckern.frontend.python.guards import owners_of
from rtckern.frontend.python.ownership import is_generator_of_numbers, is_users
from rtckern.frontend.python.places import MISSING, Capture, Path, Place, Role
from rtckern.frontend.python.rewrite import rewritten, why_not_rewritten
from rtckern.frontend.python.state import fingerprint
from rtckern.ir.lines import Line, located
from rtckern.util.parts import assembled, empty_like, parts_of, set_parts

_OF_ANY_MODULE = "__builtins__", "__name__", "__package__", "__spec__", "__file__"

OUTLIVING_GENERATOR = (
    "a draw from a generator that outlives the call would give the same numbers on every call; use "
    "rk.rand(seed) or rk.randn(seed) with a parameter named seed, or pass the noise in"
)


class NeedsOperands(BaseException):
    """Ends a trace that writes to tables. It must start again with operands in their places."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths


class Assignment(NamedTuple):
    owner: int  # its position among the capture's owners
    key: Hashable
    value: Any


class Shadows:
    """`hooks` is the cell through which rewritten code finds its hooks."""

    def __init__(self, capture: Capture, operands: Sequence[Any], hooks: CellType) -> None:
        self._hooks = hooks
        self._built: dict[Place, Any] = dict(zip(capture.operands, operands, strict=True))
        self._functions: dict[int, FunctionType] = {}  # by the real one's id
        self._modules = {
            key: _empty_module(place.value)
            for key, place in capture.namespaces.items()
            if type(place.value) is dict
        }
        self._watched: list[tuple[Place, Any, Any]] = []  # with their shadows and fingerprints
        self._opaque: dict[int, Any] = {}
        self.arguments = [self._shadow(place) for place in capture.arguments.values()]
        self.function = self._shadow(capture.root)
        for key, place in capture.namespaces.items():
            parts = self._parts(place)
            if key in self._modules:
                self._built[place] = vars(self._modules[key])
                self._built[place] |= {
                    name: part for name, part in parts.items() if part is not MISSING
                }
        self._owners = [(place, self._built[place]) for place in owners_of(capture)]
        self._initial = [parts_of(shadow) for _, shadow in self._owners]
        self.owner_numbers = {id(shadow): n for n, (_, shadow) in enumerate(self._owners)}

    def roots(self) -> Iterator[tuple[Path, Any]]:
        """Yield all that a function could change, for a snapshot."""
        yield from ((place.path, shadow) for place, shadow in self._owners)
        yield from ((place.path, shadow) for place, shadow, _ in self._watched)

    def of_function(self, function: FunctionType) -> FunctionType | None:
        """Return the function to call for one of the user's, or None if it was not captured."""
        if any(function.__globals__ is vars(module) for module in self._modules.values()):
            return function
        return self._functions.get(id(function))

    def outlives_call(self, value: Any) -> bool:
        return any(value is shadow for _, shadow, _ in self._watched)

    def is_unwatched(self, value: Any) -> bool:
        """Tell whether a change to what a call or an item of this object gives would go unseen."""
        if type(value) is not ModuleType:
            return id(value) in self._opaque
        is_captured = id(vars(value)) in self._modules or value in self._modules.values()
        return is_users(value) and not is_captured

    def tables_under(self, array: Any = None) -> list[Path]:
        """Return the paths of the tables that an array is a view of, or else of them all."""
        return [
            place.path
            for place, table, _ in self._watched
            if place.role is Role.TABLE and (array is None or np.may_share_memory(array, table))
        ]

    def assignments(self) -> list[Assignment]:
        """Return what the function has assigned so far. Any other change is refused."""
        for place, shadow, before in self._watched:
            if fingerprint(shadow) != before:
                if place.role is Role.TABLE:
                    raise NeedsOperands([place.path])
                raise _changed(shadow)
        made = []
        for number, ((_, shadow), before) in enumerate(
            zip(self._owners, self._initial, strict=True)
        ):
            now = parts_of(shadow)
            now.pop("__warningregistry__", None)
            has_grown = isinstance(shadow, list) and int in map(type, now.keys() - before.keys())
            if before.keys() - now.keys() or has_grown:
                raise _changed(shadow)
            made += [
                Assignment(number, key, now[key])
                for key in now
                if now[key] is not before.get(key, MISSING)
            ]
        return made

    def _shadow(self, place: Place) -> Any:
        if place not in self._built:
            self._built[place] = self._build(place)
        return self._built[place]

    def _parts(self, place: Place) -> dict[Any, Any]:
        return {key: self._shadow(part) for key, part in place.parts.items()}

    def _build(self, place: Place) -> Any:
        value = place.value
        match place.role:
            case Role.ALIAS:
                return self._shadow(value)
            case Role.CONTAINER if issubclass(value.kind, tuple):
                return assembled(value.kind, self._parts(place))
            case Role.CONTAINER:
                container = self._built[place] = empty_like(value.kind, value.factory)
                set_parts(container, self._parts(place))
                return container
            case Role.FUNCTION:
                return self._function(place)
            case Role.WRAPPER:
                parts = self._parts(place)
                if value is MethodType:
                    return MethodType(parts["__func__"], parts["__self__"])
                return functools.partial(parts["func"], *parts["args"], **parts["keywords"])
            case Role.TABLE | Role.PICKLED:
                value = value.copy("K") if place.role is Role.TABLE else pickle.loads(value)
            case Role.OPAQUE if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
                value = iter(functools.partial(_refuse_step, value), None)
            case Role.OPAQUE:
                self._opaque[id(value)] = value
        if place.role in (Role.TABLE, Role.PICKLED) or is_generator_of_numbers(value):
            self._watched.append((place, value, fingerprint(value)))
        self._built[place] = value
        self._parts(place)
        is_module = type(value) is ModuleType and id(vars(value)) in self._modules
        return self._modules[id(vars(value))] if is_module else value

    def _function(self, place: Place) -> FunctionType:
        real: FunctionType = place.value
        # The cells come first, and empty, since a function may well refer to itself through one.
        closure = [_original(cell) for cell in place.parts["__closure__"].parts.values()]
        fresh = [cell for cell in closure if cell not in self._built]
        self._built |= {cell: CellType() for cell in fresh}
        cells = dict(zip(real.__code__.co_freevars, map(self._built.get, closure), strict=True))
        namespace = vars(self._modules[id(real.__globals__)])
        function = with_hooks(real, namespace, cells, self._hooks)
        self._built[place] = self._functions[id(real)] = function
        for cell in fresh:
            set_parts(self._built[cell], self._parts(cell))
        for name in place.parts.keys() - {"__closure__"}:
            setattr(function, str(name), self._shadow(place.parts[name]))
        return function


def with_hooks(
    real: FunctionType, namespace: dict[str, Any], cells: dict[str, Any], hooks: CellType
) -> FunctionType:
    """Return a function with rewritten code if it has source, and else with its own."""
    code = rewritten(real.__code__) or real.__code__
    closure = tuple(hooks if name == HOOKS else cells[name] for name in code.co_freevars)
    function = FunctionType(code, namespace, real.__name__, real.__defaults__, closure)
    function.__kwdefaults__, function.__qualname__ = real.__kwdefaults__, real.__qualname__
    vars(function).update(vars(real))
    return function


def refuse_unseen_code(capture: Capture) -> None:
    """Refuse a function without source that would tell a tracer from the real value."""
    for function, code in capture.without_source:
        if "random" in code.names:
            raise located(BadType(OUTLIVING_GENERATOR), _line_of(function))
        if "type" in code.globals or code.catches:
            what = "`try`" if code.catches else "type()"
            refusal = BadType(
                f"{function.__name__} uses {what}, which needs its source, and that cannot be "
                f"used or has changed since it was loaded ({why_not_rewritten(function)})"
            )
            raise located(refusal, _line_of(function))


def _line_of(function: FunctionType) -> Line:
    return Line(function.__code__.co_filename, function.__code__.co_firstlineno)


def _original(place: Place) -> Place:
    return place.value if place.role is Role.ALIAS else place


def _empty_module(real: dict[str, Any]) -> ModuleType:
    def refuse(name: str) -> Any:
        if name in real and not name.startswith("__"):
            raise BadType(f"{name} is looked up by a name that is computed; write the name out")
        raise AttributeError(f"module {real.get('__name__')!r} has no attribute {name!r}")

    module = ModuleType(str(real.get("__name__")))
    vars(module).update(
        {name: real[name] for name in _OF_ANY_MODULE if name in real}, __getattr__=refuse
    )
    return module


def unwatched(value: Any) -> BadType:
    return BadType(
        f"what a {type(value).__name__} holds may change, but would be read only once; read it "
        "outside the function, and pass the value in"
    )


def _refuse_step(iterator: Any) -> None:
    raise _changed(iterator)


def _changed(shadow: Any) -> BadType:
    if is_generator_of_numbers(shadow):
        return BadType(OUTLIVING_GENERATOR)
    return BadType(
        f"the function changes a {type(shadow).__name__} that outlives the call, and only an "
        "assignment to an item or an attribute is repeated by later calls; return the new values, "
        "and make the change outside"
    )
