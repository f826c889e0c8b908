"""Merge the values that one name has on several paths into one, which a variable then holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rtckern.errors import BadType
from rtckern.frontend.aliasing import VariableCell
from rtckern.frontend.frames import users_line
from rtckern.frontend.host_calls import variable_of
from rtckern.frontend.python.frozen import Copy, lists_among
from rtckern.frontend.python.ownership import has_parts, is_number
from rtckern.frontend.python.state import Snapshot
from rtckern.frontend.script.builder import Region
from rtckern.frontend.script.variation import Facet, Variation
from rtckern.frontend.trace import Trace, static_key
from rtckern.frontend.tracer import Tracer, as_tracer
from rtckern.ir.dtypes import as_scalar, scalar_type
from rtckern.ir.lists import Join
from rtckern.ir.node import Node
from rtckern.ir.primitives import WEAKEN
from rtckern.ir.script import UNBOUND, HostCall, Move, Variable
from rtckern.ir.types import Type
from rtckern.util.parts import Parts, like, parts_of
from rtckern.util.pytree import MAX_DEPTH

_NEEDS_ARRAY = (
    "a list that a loop or a branch appends to needs np.array here, as it does inside another list"
)


class Unmergeable(Exception):
    """The values are of such different kinds that no variable can stand for them. If it has a
    message, the user's refusal shows that in place of the general one."""


@dataclass(frozen=True)
class Kind:
    """All that a trace may rely on of a number or an array."""

    type: Type  # an example
    is_scalar: bool
    varies: Variation

    def covers(self, other: "Kind") -> bool:
        """Tell whether what was traced for this kind also holds for another, shapes aside."""
        needed = _differences([self, other]) | other.varies.facets
        is_placed = other.type.is_host or not self.type.is_host
        return (
            is_placed and needed in self.varies.facets and other.varies.causes <= self.varies.causes
        )


@dataclass(frozen=True)
class Items:
    """Stands in a list for as many items as a run has appended. `model` is one of them, with a Kind
    for each number or array."""

    variable: Variable | None
    model: Any

    def __repr__(self) -> str:
        raise BadType("a list that a loop or a branch appends to has no text; print it by itself")

    @property
    def __array_struct__(self) -> Any:
        """Keep NumPy from putting this into an array of objects."""
        raise BadType(_NEEDS_ARRAY)


OPAQUE: Any = object()  # in a model, anything that no variable can hold


class Path(NamedTuple):
    """One way into the point where values are merged. A loop's later trips have no region yet."""

    region: Region | None
    snapshot: Snapshot | None
    move: Move


class Merger:
    """Merges values that come by some `paths`. Which of them a run takes follows from `choice`."""

    def __init__(self, trace: Trace, paths: Sequence[Path], choice: Variation) -> None:
        self._trace, self._paths, self._choice = trace, paths, choice.adding(Facet.VALUE)
        self._merged: dict[tuple[int, ...], Any] = {}
        self.kinds: dict[int, Kind] = {}  # of the tracers that it has made, by id
        self.copies: dict[int, Copy] = {}  # by id
        self.causes = choice.causes

    def merged(self, values: Sequence[Any], name: str = "", depth: int = 0) -> Any:
        if not (present := [value for value in values if value is not UNBOUND]):
            return UNBOUND
        is_real = values[0] is not UNBOUND or all(path.region for path in self._paths)
        first = present[0]
        is_one = all(is_equal(value, first) for value in present) and (is_real or _is_word(first))
        # A constant that only some paths assign needs no variable either.
        if is_one and (len(present) == len(values) or not _holds_traced(first)):
            return first
        key = tuple(map(id, values))
        if key not in self._merged:
            if depth > MAX_DEPTH:
                raise Unmergeable
            self._merged[key] = values, self._merge(values, present, name, depth)
        return self._merged[key][1]

    def merged_parts(self, containers: Sequence[Any], name: str, depth: int = 0) -> Parts:
        each = [
            None if container is UNBOUND else self._parts(path, container)
            for path, container in zip(self._paths, containers, strict=False)
        ]
        present = [parts for parts in each if parts is not None]
        have_same_keys = all(list(parts) == list(present[0]) for parts in present)
        is_list = any(type(container) is list for container in containers)
        if is_list and not (have_same_keys and not any(map(has_items, present))):
            return {0: self._merged_items(each, name)}
        if not all(parts.keys() == present[0].keys() for parts in present):
            raise Unmergeable
        return {
            key: self.merged(
                [UNBOUND if parts is None else parts[key] for parts in each], name, depth + 1
            )
            for key in present[0]
        }

    def finish(self) -> None:
        for path in self._paths:
            if path.region and path.move.sources:
                path.region.steps.append(path.move)

    def _merge(self, values: Sequence[Any], present: Sequence[Any], name: str, depth: int) -> Any:
        if all(map(is_leaf, present)):
            return self._merged_leaves(values, name)
        if not (
            has_parts(present[0]) and all(type(value) is type(present[0]) for value in present)
        ):
            raise Unmergeable
        parts = self.merged_parts(values, name, depth)
        copy = like(present[0], parts)
        self.copies[id(copy)] = Copy(copy, parts, present)
        return copy

    def _merged_leaves(self, values: Sequence[Any], name: str) -> Tracer:
        trace, kinds, examples = self._trace, [], []
        target = trace.script.variable(name)
        for path, value in zip(self._paths, values, strict=False):
            if path.region:
                with trace.script.back_in(path.region):
                    path.move.sources[target] = held_in(trace, value)
                    examples.append(None if value is UNBOUND else example_of(trace, value))
                    kinds += [] if value is UNBOUND else [kind_of(trace, value)]
            elif value is not UNBOUND:
                kinds.append(value)
        kind = common_kind(kinds, self._choice)
        known = [node for node in examples if node and _is_like(trace.type_of(node), kind.type)]
        if not (known and all(_have_one_shape(trace, known[0], node) for node in examples if node)):
            kind = _of_any_shape(kind)
        tracer = variable_tracer(trace, target, kind, known[0] if known else None)
        self.kinds[id(tracer)] = kind
        return tracer

    def _merged_items(self, each: Sequence[Parts | None], name: str) -> Items:
        trace, models = self._trace, []
        trace.has_open_lists = True
        target = trace.script.variable(name)
        for path, parts in zip(self._paths, each, strict=False):
            values = [] if parts is None else list(parts.values())
            if path.region and parts is not None:
                with trace.script.back_in(path.region):
                    items = as_items(trace, values)
                for inner in lists_among(values):
                    trace.flow.frozen.add(inner, self.causes, self._parts(path, inner))
                path.move.sources[target], values = items.variable, [items]  # type: ignore[assignment]
            elif path.region:
                path.move.sources[target] = trace.script.constant()
            models += [value.model if type(value) is Items else value for value in values]
        return Items(target, common_model(models, self._choice))

    @staticmethod
    def _parts(path: Path, container: Any) -> Parts:
        return path.snapshot.parts(container) if path.snapshot else parts_of(container)


def is_leaf(value: Any) -> bool:
    kind = type(value)
    is_numbers = kind is np.ndarray and value.dtype.kind not in "OSUMm"
    return issubclass(kind, Tracer) or kind is Kind or is_numbers or is_number(value)


def is_equal(first: Any, second: Any) -> bool:
    if first is second:
        return True
    is_constant = type(first) is type(second) and (is_number(first) or type(first) is str)
    return is_constant and static_key(first) == static_key(second)


def _is_word(value: Any) -> bool:
    return value is None or type(value) is str


def has_items(parts: Any) -> bool:
    """Tell whether a list, or its parts, has a length that only a run knows."""
    return Items in map(type, parts.values() if type(parts) is dict else parts)


def held_in(trace: Trace, value: Any) -> Variable:
    """Return a variable for a number or an array that other variables may then refer to."""
    if value is UNBOUND or is_number(value):
        return trace.script.constant(value)
    if not isinstance(value, Tracer):
        trace.flow.make_writable(value)  # a write through the variable must reach it
    return variable_of(trace, as_tracer(trace, value)._cell)


def example_of(trace: Trace, value: Any) -> Node:
    return as_tracer(trace, value)._cell.example


def kind_of(trace: Trace, value: Any) -> Kind:
    if is_number(value):
        return Kind(Type.of_scalar(scalar_type(as_scalar(value))), True, Variation())
    cell = as_tracer(trace, value)._cell
    type, varies = trace.type_of(cell.example), trace.variation(cell.example)
    is_scalar = not type.shape and (bool(varies.only(Facet.RANK)) or cell.is_scalar)
    return Kind(type._replace(is_weak=type.is_weak and is_scalar), is_scalar, varies)


def model_of(trace: Trace, value: Any, depth: int = 0) -> Any:
    """Return a value's outline, which can be kept for another pass."""
    if type(value) is Items:
        return Items(None, value.model)
    if is_leaf(value):
        return kind_of(trace, value)
    if value is UNBOUND or _is_word(value):
        return value
    if not has_parts(value) or depth > MAX_DEPTH:
        return OPAQUE
    parts = parts_of(value).items()
    return like(value, {key: model_of(trace, part, depth + 1) for key, part in parts})


def common_kind(kinds: Sequence[Kind], choice: Variation) -> Kind:
    # A loop's later trips come last, and are the best example. A number on the device may stand for
    # one on the host, but not the other way round.
    best = max(reversed(kinds), key=lambda kind: (len(kind.type.shape), not kind.type.is_host))
    varies = Variation.of_all([choice, *(kind.varies for kind in kinds)]).adding(
        _differences(kinds)
    )
    if any(kind.type.shape != best.type.shape for kind in kinds):
        varies = varies.adding(Facet.SHAPE)
    return Kind(best.type, all(kind.is_scalar for kind in kinds), varies)


def common_model(models: Sequence[Any], choice: Variation) -> Any:
    """Return the model that covers all items of a list, or None if there are none yet."""
    if not (models := [model for model in models if model is not None]):
        return None
    if all(type(model) is Kind for model in models):
        return _of_any_shape(common_kind(models, choice))
    are_alike = all(type(m) in (tuple, list) and len(m) == len(models[0]) for m in models)
    if not are_alike or any(part is None for model in models for part in model):
        raise Unmergeable
    return type(models[0])(common_model(parts, choice) for parts in zip(*models, strict=True))


def covers(model: Any, other: Any) -> bool:
    """Tell whether the model of a list's items also holds for those of another."""
    if other is None or type(model) is not type(other):
        return other is None
    if type(model) is Kind:
        return model.covers(other)
    return len(model) == len(other) and all(map(covers, model, other))


def as_items(trace: Trace, values: Sequence[Any]) -> Items:
    """Put all of a list into one variable."""
    script, models = trace.script, []
    if len(values) == 1 and type(values[0]) is Items:
        return values[0]
    inputs, counts = [], list[int | None]()
    for value in values:
        if type(value) is Items:
            inputs.append(value.variable)
            counts.append(None)
            models.append(value.model)
            continue
        flat = flattened(value)
        if Items in map(type, flat):
            raise Unmergeable(_NEEDS_ARRAY)
        if not all(map(is_leaf, flat)):
            raise Unmergeable
        inputs += [held_in(trace, leaf) for leaf in flat]
        counts.append(len(flat))
        models.append(model_of(trace, value))

    target = script.variable()
    join = Join(tuple(counts))
    script.add(HostCall(join, inputs, target, "a list", users_line(), takes_arrays=True))  # type: ignore[arg-type]
    return Items(target, common_model(models, Variation(Facet.VALUE)))


def flattened(item: Any) -> list[Any]:
    if type(item) not in (tuple, list):
        return [item]
    return [leaf for part in item for leaf in flattened(part)]


def variable_tracer(
    trace: Trace, variable: Variable, kind: Kind, example: Node | None = None
) -> Tracer:
    node = example or _made_up(trace, kind.type)
    return Tracer(trace, VariableCell(trace, variable, node, kind.varies, kind.is_scalar))


def keeps_shape(trace: Trace, head: Tracer, value: Any) -> bool:
    return _have_one_shape(trace, head._cell.example, example_of(trace, value))


def _have_one_shape(trace: Trace, first: Node, second: Node) -> bool:
    """Tell whether two arrays have one shape in every run. The trace is then tied to that."""
    shape = trace.type_of(first).shape
    if shape != trace.type_of(second).shape:
        return False
    if not shape or first is second:
        return True
    if any(trace.variation(node).only(Facet.SHAPE | Facet.RANK) for node in (first, second)):
        return False
    for axis in range(len(shape)):
        sizes = [trace.apply("size", (node, axis)) for node in (first, second)]
        trace.pin(trace.apply("equal", sizes, as_operator=True), is_count=True)
    return True


def _of_any_shape(kind: Kind) -> Kind:
    return (
        Kind(kind.type, kind.is_scalar, kind.varies.adding(Facet.SHAPE))
        if kind.type.shape
        else kind
    )


def _differences(kinds: Sequence[Kind]) -> Facet:
    facets = Facet.NONE
    if len({kind.type.element for kind in kinds}) > 1:
        facets |= Facet.DTYPE
    if len({(len(kind.type.shape), kind.is_scalar) for kind in kinds}) > 1:
        facets |= Facet.RANK | Facet.SHAPE
    return facets


def _is_like(first: Type, second: Type) -> bool:
    return first._replace(is_weak=first.is_weak and not first.shape) == second


def _holds_traced(value: Any) -> bool:
    held = Snapshot([((), value)]).containers.values()
    parts = [value, *(part for container in held for part in container.parts.values())]
    return any(type(part) is Items or issubclass(type(part), Tracer) for part in parts)


def _made_up(trace: Trace, type: Type) -> Node:
    """Return a node of a type, for a variable that has no value yet."""
    make = type.element if type.is_weak else type.dtype.numpy.type
    one = trace.constant(make(1))  # type: ignore[operator]
    if type.is_host:
        return one
    array = trace.apply("full", (type.shape, one, type.dtype.name))
    return trace.add(WEAKEN, (array,)) if type.is_weak else array
