"""The one way in for every call of a kernel."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from rtckern.adapters.lookup import library_of
from rtckern.adapters.view import Library
from rtckern.dispatch.fast_path import PROBES, Entry, FastPath, is_repeatable, make_fast_path
from rtckern.dispatch.recording import recording_framework
from rtckern.dispatch.seeds import with_seed
from rtckern.errors import BadType
from rtckern.forking import imported
from rtckern.frontend.definition import Definition, GradientDefinition
from rtckern.frontend.trace import Static, current_trace, static_key
from rtckern.frontend.tracer import (
    Tracer,
    assign,
    escaped,
    is_traced,
    node_of,
    tracers_of,
    written_to,
)
from rtckern.runtime.arguments import Signature
from rtckern.runtime.call import Call, is_static, read_call
from rtckern.runtime.context import Context, find_context
from rtckern.runtime.execute import execute
from rtckern.runtime.memo import remember, remember_another
from rtckern.runtime.planner import Planned, Planner


class _Repeat(NamedTuple):
    """What a call leaves for those like it."""

    fast_path: FastPath
    planned: Planned


class Dispatcher:
    """`own` makes the results that belong to no other library."""

    def __init__(self, definition: Definition, own: Library, fast_math: bool = False) -> None:
        self.definition = definition
        self.own = own
        self.signature = Signature(definition.name, definition.operands, definition.defaults)
        self.planner = Planner(definition, fast_math)
        self.foreach: Any = None  # its way in, once a call has needed it
        self._arity = len(definition.operands)
        self._repeats: dict[Hashable, tuple[_Repeat, ...]] = {}
        self._relatives: dict[Hashable, Dispatcher] = {}
        self._autograd: Any = None  # the module, once a call has needed it
        # The way in: this, or the last fast path taken without keywords. Read it for each call.
        self.call: Entry = self._look_up

    def gradient(
        self, wrt: tuple[str, ...], outputs: int, unused: tuple[int, ...] = ()
    ) -> "Dispatcher":
        key = wrt, outputs, unused
        return self._relatives.get(key) or self._relative(
            key, GradientDefinition(self.definition, *key)
        )

    def for_call(self, operands: Sequence[Any], keywords: Mapping[str, Any]) -> "Dispatcher":
        """Itself, unless it is the gradient of a function that is traced when called. How many
        outputs that has shows only in the number of upstream gradients."""
        definition = self.definition
        if definition.graph or not isinstance(definition, GradientDefinition):
            return self
        primals = definition.operands[: -definition.upstream_count]
        named = [it for it in keywords if it.startswith("grad") and it not in primals]
        more = max(len(operands) - len(primals), 0) + len(named) - definition.upstream_count
        if more <= 0:
            return self
        return self._relatives.get(more) or self._relative(more, definition.with_more_outputs(more))

    def _relative(self, key: Hashable, definition: Definition) -> "Dispatcher":
        relative = Dispatcher(definition, self.own, self.planner.fast_math)
        return remember(self._relatives, key, relative)

    def _look_up(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Takes the fast path that an equal call has left, if there is one."""
        if len(operands) != self._arity:
            if (other := self.for_call(operands, keywords)) is not self:
                return other.call(operands, keywords)
            operands = self.signature.bind(operands, keywords)
        try:
            key, outs = _key_and_outs(operands, keywords)
            repeats = self._repeats[key]
        except (KeyError, TypeError, RuntimeError):  # new, unhashable, or a tensor without strides
            repeats = ()
        if len(repeats) > 1:  # the scalars' values decide
            repeats = tuple(it for it in repeats if it.planned.scalars.guards_hold(operands))
        if not repeats:
            return self._call_in_full(operands, keywords)
        fast_path = repeats[0].fast_path
        if not keywords:
            self.call = fast_path
        return fast_path(operands, keywords, outs, self._call_declined)

    def _call_declined(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Operands that have left a fast path need no second look before autograd takes them."""
        is_plain = not (keywords or self.planner.may_write)
        if self._autograd and is_plain and self._autograd.is_recording(operands):
            return unwrapped(self._autograd.FusedKernel.apply(self, {}, *operands))
        return self._call_in_full(operands, keywords)

    def _call_in_full(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        self.signature.refuse_strays(keywords)
        if is_traced(operands):
            return self._inline(operands, keywords)
        if framework := recording_framework([*operands, *_outs(keywords)]):
            return unwrapped(framework.record(self, operands, keywords))
        seeded = with_seed(self.definition, operands, _outs(keywords))
        call = read_call(self.definition, seeded, keywords)
        views = call.views
        if not all(view.has_data for view in views):
            dask_arrays = imported("rtckern.interop.dask_arrays")
            return unwrapped(dask_arrays.call_lazily(self.planner, call, self.own))
        context = find_context(call, self.own, makes_arrays=self.definition.makes_arrays)
        if any(view.needs_gradient for view in views):
            self._autograd = autograd = imported("rtckern.interop.autograd")
            autograd.refuse_writes(self.planner, call)
            return unwrapped(autograd.call_recorded(self, seeded, call, context))

        results, written, repeated = execute(self.planner, call, context)
        for out in filter(None, (*call.outs, *(call.operands[name] for name in written))):
            out.library.note_write([out.array])
        if repeated and seeded is operands and is_repeatable(call, context):
            self._leave_fast_path(operands, keywords, call, repeated, context)
        outs = call.options.outs or (None,) * len(results)
        pairs = zip(outs, results, strict=True)
        return unwrapped([context.library.publish(it) if out is None else out for out, it in pairs])

    def _inline(self, operands: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """A call from the function that is being traced."""
        trace, definition = current_trace.get(), self.definition
        if trace is None:
            raise escaped()
        if others := [it for it in keywords if it != "out"]:
            raise BadType(f"{others[0]}= belongs on the call of the outer kernel")
        args = [
            Static(it)
            if it is None or (not isinstance(it, Tracer) and is_static(definition, it))
            else node_of(trace, it)
            for it in operands
        ]
        outputs, writes = definition.inline(trace, args)
        for number, value in writes.items():
            assign(operands[number], value)
        result, out = tracers_of(trace, outputs), keywords.get("out")
        return result if out is None else written_to(out, result)

    def _leave_fast_path(
        self,
        operands: Sequence[Any],
        keywords: dict[str, Any],
        call: Call,
        planned: Planned,
        context: Context,
    ) -> None:
        guard = context.library.guard
        assert guard is not None
        for array in (*operands, *_outs(keywords)):
            if library_of(array) is context.library:
                PROBES[type(array)] = guard.probe
        for value in call.operands.values():
            if isinstance(value, Static):
                PROBES[type(value.value)] = static_key
        try:
            key, outs = _key_and_outs(operands, keywords)
            known = self._repeats.get(key, ())
        except (KeyError, TypeError):  # such as a list for a keyword
            return
        given = dict(zip(call.operands, operands, strict=True))
        fast_path = make_fast_path(planned, context, call, given, outs, look_up=self._look_up)
        # An earlier one whose guards hold too has just declined these operands.
        self._repeats[key] = tuple(
            it for it in known if not it.planned.scalars.guards_hold(operands)
        )
        remember_another(self._repeats, key, _Repeat(fast_path, planned))


def unwrapped(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def _key_and_outs(
    operands: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Hashable, Sequence[Any]]:
    outs = _outs(keywords)
    key = [PROBES[type(it)](it) for it in (*operands, *outs)]
    if len(keywords) > bool(outs):
        key += [static_key(it) for it in keywords.items() if it[0] != "out" or not outs]
    return tuple(key), outs


def _outs(keywords: dict[str, Any]) -> Sequence[Any]:
    out = keywords.get("out")
    return () if out is None else out if isinstance(out, tuple | list) else (out,)
