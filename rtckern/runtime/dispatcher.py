"""The one way in for every call of a kernel."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from rtckern.errors import BadType
from rtckern.frontend.definition import Definition, TracedDefinition
from rtckern.frontend.gradient import GradientDefinition
from rtckern.frontend.trace import Static, current_trace
from rtckern.frontend.tracer import Tracer, escaped, is_traced, written_to
from rtckern.ir.graph import Graph
from rtckern.runtime.arguments import Signature
from rtckern.runtime.call import Call, is_static, read_call
from rtckern.runtime.context import Context, find_context
from rtckern.runtime.execute import Outcome, execute
from rtckern.runtime.fast_path.cached_launch import DECLINED, UNLIKE, CallHandler
from rtckern.runtime.fast_path.generic_launch import is_cacheable
from rtckern.runtime.fast_path.table import Table, outs_in
from rtckern.runtime.libraries import recorder_of
from rtckern.runtime.planner import Planner
from rtckern.runtime.seeds import refuse_frozen_seed, with_seed
from rtckern.runtime.view import Library
from rtckern.util.memo import remember

Result = TypeVar("Result")

# Does something with a dispatcher, and with a call's operands and keywords for that.
Resolved = Callable[["Dispatcher", Sequence[Any], dict[str, Any]], Result]


class Dispatcher:
    """Runs a definition's calls. `default_library` makes the results that belong to no other."""

    def __init__(
        self,
        definition: Definition,
        default_library: Library,
        fast_math: bool = False,
        primal: "Dispatcher | None" = None,
    ) -> None:
        self.definition = definition
        self.default_library = default_library
        self.signature = Signature(definition.name, definition.operands, definition.defaults)
        self.planner: Planner = Planner(definition, fast_math, primal.planner if primal else None)
        self.foreach: Any = None  # its way in, once a call has needed it
        self._primal = primal  # what this is the gradient of
        self._arity = len(definition.operands)
        self._table = Table(self.planner, self, self._look_up)
        self._relatives: dict[Hashable, Dispatcher] = {}
        # Calls enter here. It is `_look_up` or the last cached launch that ran, so read it for each
        # call.
        self.call: CallHandler = self._look_up

    @property
    def fast_math(self) -> bool:
        return self.planner.fast_math

    def resolved(
        self, args: Sequence[Any], keywords: dict[str, Any], action: Resolved[Result]
    ) -> Result:
        """Do something with the dispatcher that takes a call. A function has several, but a
        definition with operands of its own has only this."""
        return action(self, args, keywords)

    for_lists = resolved

    def gradient(
        self, wrt: tuple[str, ...], outputs: int, unused: tuple[int, ...] = ()
    ) -> "Dispatcher":
        key = wrt, outputs, unused
        return self._relatives.get(key) or self._relative(
            key, GradientDefinition(self.definition, *key), primal=self
        )

    def of_trace(self, graph: Graph) -> "Dispatcher":
        """Return the dispatcher that runs one of its graphs, and never traces again."""
        if graph is self.definition.graph:
            return self
        return self._relatives.get(graph) or self._relative(
            graph, TracedDefinition(self.definition, graph.for_any_strides)
        )

    def for_call(self, operands: Sequence[Any], keywords: Mapping[str, Any]) -> "Dispatcher":
        """Return the dispatcher for a call. That is this one, except for a function's gradient,
        whose number of outputs shows only in the number of upstream gradients."""
        definition = self.definition
        if definition.graph or not isinstance(definition, GradientDefinition):
            return self
        primals = definition.operands[: -definition.upstream_count]
        named = [
            keyword for keyword in keywords if keyword.startswith("grad") and keyword not in primals
        ]
        more = max(len(operands) - len(primals), 0) + len(named) - definition.upstream_count
        if more <= 0:
            return self
        if more not in self._relatives:
            longer = definition.with_more_outputs(more)
            is_first_order = self._primal and longer.primal is self._primal.definition
            self._relative(more, longer, primal=self._primal if is_first_order else None)
        return self._relatives[more]

    def _relative(
        self, key: Hashable, definition: Definition, primal: "Dispatcher | None" = None
    ) -> "Dispatcher":
        relative = Dispatcher(definition, self.default_library, self.planner.fast_math, primal)
        return remember(self._relatives, key, relative)

    def _look_up(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if len(operands) != self._arity:
            if (
                not self.definition.graph
                and (longer := self.for_call(operands, keywords)) is not self
            ):
                return longer.call(operands, keywords)
            return self.call(self.signature.bind(operands, keywords), keywords)
        results = self._table.attempt(operands, keywords)
        if results is UNLIKE or results is DECLINED:
            return self._call_in_full(operands, keywords, is_new=results is UNLIKE)
        return results

    def _call_in_full(self, operands: Sequence[Any], keywords: dict[str, Any], is_new: bool) -> Any:
        self.signature.refuse_unknown(keywords)
        if is_traced(operands):
            return self._inline(operands, keywords)
        if framework := recorder_of([*operands, *outs_in(keywords)]):
            return unwrapped(framework.record(self, operands, keywords))
        seeded = with_seed(self.definition, operands, outs_in(keywords))
        call = self.planner.graphs.with_written_scalars(
            read_call(self.definition, seeded, keywords)
        )
        views = call.views
        if lazy := next((view for view in views if not view.has_data), None):
            return unwrapped(lazy.library.call_lazily(self.planner, call, self.default_library))
        context = find_context(
            call, self.default_library, makes_arrays=self.definition.makes_arrays
        )
        context.device.raise_fault()
        if seeded is not operands:
            refuse_frozen_seed(self.definition, seeded, context)
        if followed := next((view for view in views if view.needs_gradient), None):
            return followed.library.call_with_autograd(self, seeded, call, context)
        outcome = execute(self.planner, call, context)
        if outcome.planned and is_new and seeded is operands and is_cacheable(call, context):
            self._table.learn(operands, keywords, call, context, outcome.planned)
        return _published(outcome, call, (*operands, *outs_in(keywords)), context)

    def call_in(self, context: Context, operands: Sequence[Any]) -> Any:
        """Make a plain call, whose results and launches go through a context of the caller's."""
        call = read_call(self.definition, operands, {})
        return _published(execute(self.planner, call, context), call, operands, context)

    def _inline(self, operands: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Add a call from the function that is being traced to that trace."""
        trace, definition = current_trace.get(), self.definition
        if trace is None:
            raise escaped()
        if others := [keyword for keyword in keywords if keyword != "out"]:
            raise BadType(f"{others[0]}= belongs on the call of the outer kernel")
        args = [
            Static(operand)
            if operand is None
            or (not isinstance(operand, Tracer) and is_static(definition, operand))
            else operand
            for operand in operands
        ]
        result, out = unwrapped(definition.inline(trace, args)), keywords.get("out")
        return result if out is None else written_to(out, result)


def _published(outcome: Outcome, call: Call, objects: Sequence[Any], context: Context) -> Any:
    """Return a call's results. An array in out=, or a written operand, comes back as the very
    object that was given."""
    for out in filter(None, (*call.outs, *(call.operands[name] for name in outcome.written))):
        out.library.note_write([out.array])
    given = dict(zip(map(id, (*call.operands.values(), *call.outs)), objects, strict=True))
    publish = context.library.publish
    return unwrapped([given[id(x)] if id(x) in given else publish(x) for x in outcome.results])


def unwrapped(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None
