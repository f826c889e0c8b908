"""The way in for the gradient of a fused function."""

from collections.abc import Hashable, Sequence
from typing import Any

from rtckern.errors import BadType, Error
from rtckern.frontend.definition import Definition
from rtckern.frontend.gradient import GradientDefinition
from rtckern.frontend.trace import current_trace
from rtckern.ir.script import Loop
from rtckern.runtime.call import read_call
from rtckern.runtime.dispatcher import Dispatcher, Resolved, Result, unwrapped
from rtckern.runtime.functions.caller import Action, FunctionCaller
from rtckern.runtime.functions.variant import Variant
from rtckern.runtime.graphs import IsScript
from rtckern.runtime.libraries import recorder_of
from rtckern.runtime.scripts.gradient import gradients
from rtckern.util.memo import remember


class GradientCaller:
    """Takes the function's arguments, and then the upstream gradients. The gradient is one graph if
    the function can be, and else it follows the function's script."""

    def __init__(self, function: FunctionCaller, definition: GradientDefinition) -> None:
        self.function, self.definition, self.fast_math = function, definition, function.fast_math
        self._orders: list[GradientDefinition] = []  # the first gradient, and then each of that
        order: Definition = definition
        while isinstance(order, GradientDefinition):
            self._orders.insert(0, order)
            order = order.primal
        self._within_traces = Dispatcher(self.definition, function.default_library, self.fast_math)
        self.signature = self._within_traces.signature
        self._has_needed_script = False
        self._as_one_graph: dict[Hashable, bool] = {}

    def call(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if current_trace.get():
            return self._within_traces.call(args, keywords)
        arguments, upstream = self._split(args, keywords)

        def run(variant: Variant, operands: Sequence[Any], owners: Sequence[Any]) -> Any:
            operands = variant.with_uploads(operands)
            # A loop goes by its script. Any other script does so only if one graph cannot hold it.
            sizes = None if recorder_of(operands) else (variant, *map(_size_of, operands))
            if sizes and sizes not in self._as_one_graph:
                if results := self._by_script(
                    variant, operands, upstream, keywords, needs_loop=not self._has_needed_script
                ):
                    return unwrapped(results)
                remember(self._as_one_graph, sizes, True)
            try:
                return self._dispatcher(variant).call([*operands, *upstream], keywords.copy())
            except Error:
                if not (
                    results := self._by_script(
                        variant, operands, upstream, keywords, needs_loop=False
                    )
                ):
                    raise
            self._has_needed_script = True
            self._as_one_graph.pop(sizes, None)
            return unwrapped(results)

        return self.function.with_variant(arguments, run)

    def resolved(
        self, args: Sequence[Any], keywords: dict[str, Any], action: Resolved[Result]
    ) -> Result:
        arguments, upstream = self._split(args, keywords)
        return self.function.with_variant(arguments, self._acting(action, upstream, keywords))

    def for_lists(
        self, args: Sequence[Any], keywords: dict[str, Any], action: Resolved[Result]
    ) -> Result:
        arguments, upstream = self._split(args, keywords)
        return self.function.with_lists(arguments, self._acting(action, upstream, keywords))

    def _acting(
        self, action: Resolved[Result], upstream: Sequence[Any], keywords: dict[str, Any]
    ) -> Action[Result]:
        return lambda variant, operands, owners: action(
            self._dispatcher(variant), [*operands, *upstream], keywords.copy()
        )

    def _split(
        self, args: Sequence[Any], keywords: dict[str, Any]
    ) -> tuple[Sequence[Any], Sequence[Any]]:
        count = len(self.function.definition.operands)
        return self.function.bind(args[:count], keywords), args[count:]

    def _dispatcher(self, variant: Variant) -> Dispatcher:
        dispatcher = variant.flat
        for order in self._orders:
            names = tuple(self._operand_for(variant, name) for name in order.wrt)
            dispatcher = dispatcher.gradient(names, order.outputs)
        return dispatcher

    def _operand_for(self, variant: Variant, name: str) -> str:
        capture = variant.capture
        if (place := capture.arguments.get(name)) is None:  # an upstream gradient
            return name
        if place not in capture.operands:
            raise BadType(
                f"{name} is no array or number, so it has no gradient; leave it out of wrt="
            )
        return variant.flat.definition.operands[capture.operands.index(place)]

    def _by_script(
        self,
        variant: Variant,
        operands: Sequence[Any],
        upstream: Sequence[Any],
        keywords: dict[str, Any],
        *,
        needs_loop: bool,
    ) -> list[Any]:
        """Return the gradients by way of a script, or nothing if the call is not one for that."""
        definition, named = (
            variant.dispatcher.definition,
            sorted(key for key in keywords if key.startswith("grad")),
        )
        if (
            len(self._orders) > 1
            or len(named) < len(keywords)
            or recorder_of([*operands, *upstream])
        ):
            return []
        call, graph = read_call(definition, operands, {}), None
        try:
            variant.dispatcher.planner.graphs.for_call(call)
        except IsScript as script:
            graph = script.graph
        if graph is None or not (runner := variant.runner_for(graph)).is_plain or runner.assigns:
            return []
        if needs_loop and not any(isinstance(step, Loop) for step in runner.script.all_steps()):
            return []
        if not all(view.has_data and not view.needs_gradient for view in call.views):
            return []
        wrt = [
            definition.operands.index(self._operand_for(variant, name))
            for name in self._orders[0].wrt
        ]
        seeds = [*upstream, *map(keywords.get, named)]
        return gradients(runner, operands, call, self.function.default_library, wrt, seeds)


def _size_of(operand: Any) -> Hashable:
    return operand if type(operand) is int else getattr(operand, "shape", None)
