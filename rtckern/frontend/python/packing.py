"""Describe a value that has tracers in it, so that a run can build the real one."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from rtckern.errors import BadType, BadValue
from rtckern.frontend.aliasing import Cell
from rtckern.frontend.frames import users_line
from rtckern.frontend.host_calls import call_on_host, variable_of
from rtckern.frontend.python.merging import Items, has_items, is_leaf
from rtckern.frontend.python.ownership import has_parts
from rtckern.frontend.trace import Trace
from rtckern.frontend.tracer import Tracer, as_tracer
from rtckern.ir.lines import Line, located
from rtckern.ir.script import Variable
from rtckern.util.parts import assembled, factory_of, parts_of
from rtckern.util.pytree import MAX_DEPTH


class Unpacking:
    """The values of a Packer's variables in one run, and the containers built from them so far."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values
        self.containers: dict[int, Any] = {}


Build = Callable[[Unpacking], Any]

_TOKEN = re.compile(r"<traced value (\d+)>")
UNKNOWN_TEXT = (
    "the text of a value that is only known as the function runs can be made by str() or format(), "
    "and printed, logged, raised or returned, but not used otherwise"
)


class Texts:
    """The text of a value that only a run knows is a *token* during the trace. Where a token
    reaches a message or a result, the run puts the real text in its place."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._variables: list[Variable | None] = []
        self._unused: dict[int, Line | None] = {}
        self._is_dry = False

    def of(self, function: Callable[..., str], tracers: Sequence[Tracer]) -> str:
        trace, number, variable = self._trace, len(self._variables), None
        if trace.can_stage and not self._is_dry:
            variable = call_on_host(trace, function, [tracer._cell for tracer in tracers], "a text")
        self._variables.append(variable)
        self._unused[number] = users_line()
        return f"<traced value {number}>"

    @contextmanager
    def dry(self) -> Iterator[None]:
        """Make tokens that stand for nothing, within a `with` block."""
        self._is_dry, unused = True, dict(self._unused)
        try:
            yield
        finally:
            self._is_dry, self._unused = False, unused

    def taken_from(self, text: str) -> list[str | Variable]:
        """Return the pieces of a text, with a variable for each token."""
        pieces: list[Any] = _TOKEN.split(text)
        for position in range(1, len(pieces), 2):
            number = int(pieces[position])
            self._unused.pop(number, None)
            variable = self._variables[number] if number < len(self._variables) else None
            pieces[position] = "..." if variable is None else variable
        return pieces

    def refuse_unused(self) -> None:
        for line in self._unused.values():
            raise located(BadType(UNKNOWN_TEXT), line)


def has_token(text: str) -> bool:
    return bool(_TOKEN.search(text))


class Packer:
    """`owners` numbers the shadows that stand for the caller's own containers, by their ids."""

    def __init__(self, trace: Trace, texts: Texts, owners: Mapping[int, int]) -> None:
        self._trace, self._texts, self._owners = trace, texts, owners
        # These are by id. Each container is kept, so that no later one can take its id.
        self._containers: dict[int, tuple[Any, Build]] = {}
        self.variables: list[Variable] = []
        self.has_device_values = False
        self.has_stand_ins_text = False  # which is what `repr` gives

    def pack(self, value: Any, *, keeps_views: bool = False, depth: int = 0) -> Build:
        kind = type(value)
        if depth > MAX_DEPTH:
            raise BadValue(f"a result is nested over {MAX_DEPTH} deep, or holds itself")
        if issubclass(kind, Tracer) or (kind is np.ndarray and is_leaf(value)):
            return self._array(as_tracer(self._trace, value), keeps_views)
        if kind is str and has_token(value):
            pieces = [
                self.pack(piece) if isinstance(piece, str) else self._of(piece)
                for piece in self._texts.taken_from(value)
            ]
            return lambda run: "".join(piece(run) for piece in pieces)
        self.has_stand_ins_text |= kind is str and "<traced " in value
        if id(value) in self._owners:
            return self.owner(self._owners[id(value)])
        if not has_parts(value):
            return lambda run: value
        if id(value) not in self._containers:
            build = self._container(value, keeps_views, depth)
            self._containers[id(value)] = value, _once_in_a_run(build, id(value))
        return self._containers[id(value)][1]

    def owner(self, number: int) -> Build:
        variable = self._trace.script.variable()
        self._trace.script.owners[variable] = number
        return self._of(variable)

    def _container(self, value: Any, keeps_views: bool, depth: int) -> Build:
        kind = type(value)
        parts = {
            key: self._items(part)
            if type(part) is Items
            else self.pack(part, keeps_views=keeps_views, depth=depth + 1)
            for key, part in parts_of(value).items()
        }
        if issubclass(kind, list | tuple) and has_items(value):
            are_spliced = [type(part) is Items for part in value]
            return lambda run: kind(_spliced([part(run) for part in parts.values()], are_spliced))
        factory = factory_of(value)
        return lambda run: assembled(kind, {key: part(run) for key, part in parts.items()}, factory)

    def _array(self, tracer: Tracer, keeps_views: bool) -> Build:
        trace, cell = self._trace, tracer._cell
        self.has_device_values |= not tracer._type.is_host
        if cell.may_share_memory() and not keeps_views:
            cell = Cell(trace, cell.node)
        return self._of(variable_of(trace, cell, is_final=True))

    def _items(self, items: Items) -> Build:
        assert items.variable is not None
        self.has_device_values = True
        whole, model = self._of(items.variable), items.model
        return lambda run: [shaped_like(model, iter(item)) for item in whole(run).items]

    def _of(self, variable: Variable) -> Build:
        position = len(self.variables)
        self.variables.append(variable)
        return lambda run: run.values[position]


def _once_in_a_run(build: Build, key: int) -> Build:
    """Make a container that stands in several places come back as one object."""

    def shared(run: Unpacking) -> Any:
        if key not in run.containers:
            run.containers[key] = build(run)
        return run.containers[key]

    return shared


def shaped_like(model: Any, leaves: Iterator[Any]) -> Any:
    if type(model) in (tuple, list):
        return type(model)(shaped_like(part, leaves) for part in model)
    return next(leaves)


def _spliced(parts: Sequence[Any], are_spliced: Sequence[bool]) -> Iterator[Any]:
    for part, is_spliced in zip(parts, are_spliced, strict=True):
        yield from part if is_spliced else [part]
