"""An op that is called by name or as a function gets a graph for each choice of its settings."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from rtckern.config import RESERVED_NAMES
from rtckern.errors import BadType
from rtckern.frontend.definition import GraphDefinition
from rtckern.frontend.settings import read_setting_of
from rtckern.frontend.source import SourceBuilder
from rtckern.frontend.trace import current_trace
from rtckern.frontend.tracer import call_traced, has_tracer
from rtckern.ir.dtypes import is_dtype_object
from rtckern.ir.op import Kind, Op
from rtckern.ir.shapes import is_sequence
from rtckern.ir.structure import Structure, flatten
from rtckern.ops import BUILTIN
from rtckern.ops.binding import bind_op, synonyms_of
from rtckern.ops.core import WRITES
from rtckern.ops.fills import FILLS
from rtckern.ops.indexing import creation
from rtckern.ops.ufuncs import UFUNC_KEYWORDS, for_keywords, is_ufunc
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.libraries import view_of
from rtckern.runtime.view import Library
from rtckern.util.memo import remember
from rtckern.util.picking import picker

_PLAIN_SETTINGS = int, float, str, type(None)


class _Binding(NamedTuple):
    """Says where an op finds its arguments among a call's values, which its defaults follow."""

    defaults: tuple[Any, ...]
    pick_settings: Callable[[Sequence[Any]], Any]
    positions: dict[str, int]
    resolved: dict[Hashable, tuple[Dispatcher, Callable[[Sequence[Any]], Any], list[str]]]


class _WithSettings:
    """Stands for the dispatchers of an op that has one for each choice of settings."""

    def __init__(self, op: Op, default_library: Library) -> None:
        self._op = op
        self._default_library = default_library
        self._bindings: dict[Hashable, _Binding] = {}  # by count and keywords

    def call(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        outline = len(operands), *keywords
        if binding := self._bindings.get(outline):
            values = (*operands, *keywords.values(), *binding.defaults)
            try:
                known = binding.resolved.get((*map(type, values), *binding.pick_settings(values)))
            except TypeError:  # such as a list of axes
                known = None
            if known:
                dispatcher, pick_operands, names = known
                rest = {name: keywords[name] for name in names} if names else {}
                return dispatcher.call(pick_operands(values), rest)
        if self._op.kind is Kind.COMPOSITE and (trace := current_trace.get()):
            bound = bind_op(self._op, operands, keywords)
            if has_tracer(tuple(bound.values())):
                return call_traced(trace, self._op, bound)
        dispatcher, resolved, rest = resolve(self._op, self._default_library, operands, keywords)
        if self._op.kind is not Kind.COMPOSITE and self._op not in FILLS and not is_ufunc(self._op):
            self._note(operands, keywords, dispatcher, list(rest))
        results = dispatcher.call(resolved, rest)
        return self._op.record(*results) if self._op.record and type(results) is tuple else results

    def _note(
        self, args: Sequence[Any], keywords: dict[str, Any], dispatcher: Dispatcher, rest: list[str]
    ) -> None:
        """Remember a call's dispatcher, if its settings' types and values tell them apart: (1.0,)
        equals (1,)."""
        op, outline = self._op, (len(args), *keywords)
        if not (binding := self._bindings.get(outline)):
            named = {
                keyword: n for n, keyword in enumerate(keywords, len(args)) if keyword not in rest
            }
            given = list(op.signature.parameters)[: len(args)]
            given += [synonyms_of(op).get(name, name) for name in named]
            bound = bind_op(op, range(len(args)), named)
            defaults = {name: value for name, value in bound.items() if name not in given}
            positions = bound | {
                default: n for n, default in enumerate(defaults, len(args) + len(keywords))
            }
            pick = picker([positions[name] for name in op.settings])
            binding = _Binding(tuple(defaults.values()), pick, positions, {})
            remember(self._bindings, outline, binding)
        values = (*args, *keywords.values(), *binding.defaults)
        settings = binding.pick_settings(values)
        if all(
            isinstance(setting, _PLAIN_SETTINGS) or is_dtype_object(setting) for setting in settings
        ):
            pick = picker([binding.positions[name] for name in dispatcher.definition.operands])
            remember(binding.resolved, (*map(type, values), *settings), (dispatcher, pick, rest))


class _Ufunc(Dispatcher):
    """A dispatcher that looks for `dtype=` and `where=` only once a call has left the fast path."""

    def __init__(self, op: Op, definition: GraphDefinition, default_library: Library) -> None:
        super().__init__(definition, default_library)
        self._op = op

    def _look_up(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if UFUNC_KEYWORDS.isdisjoint(keywords):
            return super()._look_up(operands, keywords)
        return _WithSettings(self._op, self.default_library).call(operands, keywords)


Caller = Dispatcher | _WithSettings


def caller_for(op: Op, default_library: Library) -> Caller:
    return (
        _dispatcher(op, default_library, ())
        if _has_one_graph(op)
        else _WithSettings(op, default_library)
    )


@functools.cache
def builtin_caller(name: str, default_library: Library) -> Caller:
    return caller_for(BUILTIN[name], default_library)


def resolve(
    op: Op, default_library: Library, args: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Dispatcher, Sequence[Any], dict[str, Any]]:
    """Return the dispatcher for a call's settings, and the operands and keywords that are left for
    it."""
    op, keywords = for_keywords(op, keywords)
    if _has_one_graph(op):
        return _dispatcher(op, default_library, ()), args, keywords
    reserved = RESERVED_NAMES.difference(op.signature.parameters)
    given = {name: value for name, value in keywords.items() if name not in reserved}
    rest = {name: value for name, value in keywords.items() if name in reserved}
    if op.kind is Kind.COMPOSITE:
        return *_resolve_composite(op, default_library, bind_op(op, args, given)), rest
    if op in FILLS and given.get("dtype") is None:
        given["dtype"] = _dtype_of_output(rest)
    bound = bind_op(op, args, given)
    fixed = {name: read_setting_of(op, name, bound.pop(name)) for name in sorted(op.settings)}
    fixed |= {name: None for name in op.optional if bound[name] is None}
    operands = [value for name, value in bound.items() if name not in fixed]
    return _dispatcher(op, default_library, tuple(fixed.items())), operands, rest


def write_items(op: Op, default_library: Library, array: Any, key: Any, value: Any) -> None:
    """Write an array's items by an assignment, or by a ufunc's method `at`."""
    dispatcher, operands = _resolve_composite(
        op, default_library, bind_op(op, (array, key, value), {})
    )
    dispatcher.call(operands, {})


def _resolve_composite(
    op: Op, default_library: Library, bound: dict[str, Any]
) -> tuple[Dispatcher, list[Any]]:
    """Resolve a composite's call. Integers become operands, so a new shape or shift has the same
    source."""
    values: list[Any] = []
    names, structures = list[str](), list[Structure]()
    for name, given in bound.items():
        is_data = op.is_array_first and not structures  # whatever it is, it is read as one operand
        structures.append(("value", 0) if is_data else flatten(given, values, kept=()))
        if is_data:
            values.append(given)
        count = len(values) - len(names)
        is_lone = count == 1 and name not in RESERVED_NAMES
        names += [name] if is_lone else [f"{name}_{number}" for number in range(count)]
    parts = op.count_parts(bound) if op.count_parts else 0
    return _composite_dispatcher(
        op, default_library, ("tuple", *structures), tuple(names), parts
    ), values


@functools.lru_cache(maxsize=1024)
def _composite_dispatcher(
    op: Op, default_library: Library, structure: Structure, names: tuple[str, ...], parts: int
) -> Dispatcher:
    builder = SourceBuilder()
    results = builder.call_composite(op, structure, list(map(builder.operand, names)), parts)
    writes = op in WRITES
    graph = builder.finish([], {0: results[0]}) if writes else builder.finish(results)
    definition = GraphDefinition(op.name, graph, has_own_domain=False)
    definition.makes_arrays = op in creation.OPS
    return Dispatcher(definition, default_library)


@functools.lru_cache(maxsize=1024)
def _dispatcher(op: Op, default_library: Library, fixed: tuple[tuple[str, Any], ...]) -> Dispatcher:
    builder, bound = SourceBuilder(), dict(fixed)
    parameters = [
        parameter for parameter in op.signature.parameters.values() if parameter.name not in bound
    ]
    bound |= {parameter.name: builder.operand(parameter.name) for parameter in parameters}
    result = builder.call_op(op, bound)
    graph = builder.finish(result if isinstance(result, tuple) else [result])
    defaults = {
        parameter.name: parameter.default
        for parameter in parameters
        if parameter.default is not parameter.empty
    }
    definition = GraphDefinition(op.name, graph, defaults, has_own_domain=False)
    return (
        _Ufunc(op, definition, default_library)
        if is_ufunc(op)
        else Dispatcher(definition, default_library)
    )


def _has_one_graph(op: Op) -> bool:
    return not (op.settings or op.optional or op.kind is Kind.COMPOSITE)


def _dtype_of_output(keywords: dict[str, Any]) -> Any:
    out = keywords.get("out")
    out = out[0] if is_sequence(out) and out else out
    if out is None or isinstance(out, str):
        return out or keywords.get("out_dtype") or "float32"
    try:
        return view_of(out).spec.dtype
    except BadType:
        return "float32"  # the call itself will say what is wrong with out=
