"""An op, called by name or as a function: a graph of that one op for each choice of settings."""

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
from rtckern.ir.forms import Form, flatten
from rtckern.ir.op import Kind, Op
from rtckern.ir.shapes import is_sequence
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
    """Where an op finds its arguments among a call's, which its defaults follow."""

    defaults: tuple[Any, ...]
    pick_settings: Callable[[Sequence[Any]], Any]
    positions: dict[str, int]
    resolved: dict[Hashable, tuple[Dispatcher, Callable[[Sequence[Any]], Any], list[str]]]


class _WithSettings:
    """Stands for the dispatchers of an op that has one for each choice of settings."""

    def __init__(self, op: Op, own: Library) -> None:
        self._op = op
        self._own = own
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
        if self._op.kind is Kind.NESTED and (trace := current_trace.get()):
            bound = bind_op(self._op, operands, keywords)
            if has_tracer(tuple(bound.values())):
                return call_traced(trace, self._op, bound)
        dispatcher, resolved, rest = resolve(self._op, self._own, operands, keywords)
        if self._op.kind is not Kind.NESTED and self._op not in FILLS and not is_ufunc(self._op):
            self._note(operands, keywords, dispatcher, list(rest))
        return dispatcher.call(resolved, rest)

    def _note(
        self, args: Sequence[Any], keywords: dict[str, Any], found: Dispatcher, rest: list[str]
    ) -> None:
        """Only settings whose types and values tell them apart: (1.0,) equals (1,)."""
        op, outline = self._op, (len(args), *keywords)
        if not (binding := self._bindings.get(outline)):
            named = {it: n for n, it in enumerate(keywords, len(args)) if it not in rest}
            given = list(op.signature.parameters)[: len(args)]
            given += [synonyms_of(op).get(it, it) for it in named]
            bound = bind_op(op, range(len(args)), named)
            defaults = {name: it for name, it in bound.items() if name not in given}
            positions = bound | {it: n for n, it in enumerate(defaults, len(args) + len(keywords))}
            pick = picker([positions[name] for name in op.settings])
            binding = _Binding(tuple(defaults.values()), pick, positions, {})
            remember(self._bindings, outline, binding)
        values = (*args, *keywords.values(), *binding.defaults)
        settings = binding.pick_settings(values)
        if all(isinstance(it, _PLAIN_SETTINGS) or is_dtype_object(it) for it in settings):
            pick = picker([binding.positions[name] for name in found.definition.operands])
            remember(binding.resolved, (*map(type, values), *settings), (found, pick, rest))


class _Ufunc(Dispatcher):
    """Only a call that has left the fast path is asked for `dtype=` and `where=`."""

    def __init__(self, op: Op, definition: GraphDefinition, own: Library) -> None:
        super().__init__(definition, own)
        self._op = op

    def _look_up(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if UFUNC_KEYWORDS.isdisjoint(keywords):
            return super()._look_up(operands, keywords)
        return _WithSettings(self._op, self.own).call(operands, keywords)


Caller = Dispatcher | _WithSettings


def caller_for(op: Op, own: Library) -> Caller:
    return _dispatcher(op, own, ()) if _has_one_graph(op) else _WithSettings(op, own)


@functools.cache
def builtin_caller(name: str, own: Library) -> Caller:
    return caller_for(BUILTIN[name], own)


def resolve(
    op: Op, own: Library, args: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Dispatcher, Sequence[Any], dict[str, Any]]:
    """The dispatcher for a call's settings, and the operands and keywords that are left for it."""
    op, keywords = for_keywords(op, keywords)
    if _has_one_graph(op):
        return _dispatcher(op, own, ()), args, keywords
    reserved = RESERVED_NAMES.difference(op.signature.parameters)
    given = {name: value for name, value in keywords.items() if name not in reserved}
    rest = {name: value for name, value in keywords.items() if name in reserved}
    if op.kind is Kind.NESTED:
        return *_resolve_nested(op, own, bind_op(op, args, given)), rest
    if op in FILLS and given.get("dtype") is None:
        given["dtype"] = _dtype_of_output(rest)
    bound = bind_op(op, args, given)
    fixed = {name: read_setting_of(op, name, bound.pop(name)) for name in sorted(op.settings)}
    fixed |= {name: None for name in op.optional if bound[name] is None}
    operands = [value for name, value in bound.items() if name not in fixed]
    return _dispatcher(op, own, tuple(fixed.items())), operands, rest


def write_items(op: Op, own: Library, array: Any, key: Any, value: Any) -> None:
    """Write an array's items by an assignment, or by a ufunc's method `at`."""
    dispatcher, operands = _resolve_nested(op, own, bind_op(op, (array, key, value), {}))
    dispatcher.call(operands, {})


def _resolve_nested(op: Op, own: Library, bound: dict[str, Any]) -> tuple[Dispatcher, list[Any]]:
    """Integers become operands, so that a new shape or shift has the same source."""
    values: list[Any] = []
    names, forms = list[str](), list[Form]()
    for name, given in bound.items():
        is_data = op.is_array_first and not forms  # whatever it is, it is read as one operand
        forms.append(("value", 0) if is_data else flatten(given, values, kept=()))
        values += [given] * is_data
        count = len(values) - len(names)
        is_lone = count == 1 and name not in RESERVED_NAMES
        names += [name] if is_lone else [f"{name}_{number}" for number in range(count)]
    parts = op.count_parts(bound) if op.count_parts else 0
    return _nested_dispatcher(op, own, ("tuple", *forms), tuple(names), parts), values


@functools.lru_cache(maxsize=1024)
def _nested_dispatcher(
    op: Op, own: Library, form: Form, names: tuple[str, ...], parts: int
) -> Dispatcher:
    builder = SourceBuilder()
    results = builder.call_nested(op, form, list(map(builder.operand, names)), parts)
    writes = op in WRITES
    graph = builder.finish([], {0: results[0]}) if writes else builder.finish(results)
    definition = GraphDefinition(op.name, graph, has_own_frame=False)
    definition.makes_arrays = op in creation.OPS
    return Dispatcher(definition, own)


@functools.lru_cache(maxsize=1024)
def _dispatcher(op: Op, own: Library, fixed: tuple[tuple[str, Any], ...]) -> Dispatcher:
    builder, bound = SourceBuilder(), dict(fixed)
    parameters = [it for it in op.signature.parameters.values() if it.name not in bound]
    bound |= {it.name: builder.operand(it.name) for it in parameters}
    result = builder.call_op(op, bound)
    graph = builder.finish(result if isinstance(result, tuple) else [result])
    defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
    definition = GraphDefinition(op.name, graph, defaults, has_own_frame=False)
    return _Ufunc(op, definition, own) if is_ufunc(op) else Dispatcher(definition, own)


def _has_one_graph(op: Op) -> bool:
    return not (op.settings or op.optional or op.kind is Kind.NESTED)


def _dtype_of_output(keywords: dict[str, Any]) -> Any:
    out = keywords.get("out")
    out = out[0] if is_sequence(out) and out else out
    if out is None or isinstance(out, str):
        return out or keywords.get("out_dtype") or "float32"
    try:
        return view_of(out).spec.dtype
    except BadType:
        return "float32"  # the call itself will say what is wrong with out=
