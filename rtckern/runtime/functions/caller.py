"""The way in for every call of a fused function."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rtckern.errors import BadType
from rtckern.frontend.definition import Definition
from rtckern.frontend.function import CapturedDefinition, FunctionDefinition
from rtckern.frontend.python.guards import compile_test
from rtckern.frontend.python.places import Capture, Path, changed_numbers, is_plain_argument
from rtckern.frontend.python.shadows import NeedsOperands
from rtckern.frontend.trace import current_trace
from rtckern.frontend.tracer import written_to
from rtckern.ir.shapes import is_sequence
from rtckern.runtime.arguments import Signature
from rtckern.runtime.dispatcher import Dispatcher, Resolved
from rtckern.runtime.fast_path.cached_launch import CallHandler
from rtckern.runtime.functions.variant import Variant, needs_one_graph
from rtckern.runtime.graphs import IsScript
from rtckern.runtime.scripts.blocks import Settings
from rtckern.runtime.view import Library

Result = TypeVar("Result")

# Does something with a variant, its operands, and the containers that it may assign to.
Action = Callable[[Variant, Sequence[Any], Sequence[Any]], Result]

_MOST_VARIANTS = 32


class FunctionCaller:
    def __init__(
        self, definition: FunctionDefinition, default_library: Library, fast_math: bool
    ) -> None:
        self.definition = definition
        self.default_library, self.fast_math = default_library, fast_math
        self.signature = Signature(definition.name, definition.operands, definition.defaults)
        self._variants: tuple[Variant, ...] = ()
        self._changing: set[Path] = set()
        # Calls enter here. It is `_look_up`, or a short cut to the last variant that ran.
        self.call: CallHandler = self._look_up

    def bind(self, args: Sequence[Any], keywords: dict[str, Any]) -> Sequence[Any]:
        """Return a value for each parameter. The keywords that are left are the call's own."""
        if not self.definition.is_variadic:
            is_whole = len(args) == len(self.signature.operands) and not keywords
            return args if is_whole else self.signature.bind(args, keywords)
        signature = self.definition.signature
        takes_all = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
        named = {
            name: keywords.pop(name)
            for name in list(keywords)
            if takes_all or name in signature.parameters
        }
        try:
            bound = signature.bind(*args, **named)
        except TypeError as error:
            raise BadType(f"{self.definition.name}: {error}") from None
        bound.apply_defaults()
        return list(bound.arguments.values())

    def with_variant(self, arguments: Sequence[Any], action: Action[Result]) -> Result:
        while True:
            variant, operands, owners = self._select(arguments)
            try:
                return action(variant, operands, owners)
            except NeedsOperands as need:
                if self._changing.issuperset(need.paths):
                    raise BadType(
                        "the function writes to a NumPy array that a class or its methods hold, "
                        "which is a constant; make it a parameter or an instance's attribute"
                    ) from None
                self._changing.update(need.paths)
                self._variants = tuple(other for other in self._variants if other is not variant)
                self.forget_short_cut()

    def resolved(
        self, args: Sequence[Any], keywords: dict[str, Any], action: Resolved[Result]
    ) -> Result:
        """Do something with the dispatcher that takes a call, its operands and its keywords."""

        def act(variant: Variant, operands: Sequence[Any], owners: Sequence[Any]) -> Result:
            is_flat = needs_one_graph(keywords)
            return action(
                variant.flat if is_flat else variant.dispatcher, operands, keywords.copy()
            )

        return self.with_variant(self.bind(args, keywords), act)

    def for_lists(
        self, args: Sequence[Any], keywords: dict[str, Any], action: Resolved[Result]
    ) -> Result:
        """Do the same for `foreach`, where a list has an entry for each call."""
        return self.with_lists(
            self.bind(args, keywords),
            lambda variant, operands, owners: action(variant.flat, operands, keywords.copy()),
        )

    def with_lists(self, arguments: Sequence[Any], action: Action[Result]) -> Result:
        named = dict(zip(self.definition.operands, arguments, strict=True))

        def act(variant: Variant, operands: Sequence[Any], owners: Sequence[Any]) -> Result:
            given = {place: named[name] for name, place in variant.capture.arguments.items()}
            pairs = zip(variant.capture.operands, operands, strict=True)
            return action(variant, [given.get(place, operand) for place, operand in pairs], owners)

        return self.with_variant([0.0 if is_sequence(value) else value for value in arguments], act)

    def call_bound(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if trace := current_trace.get():
            if others := [keyword for keyword in keywords if keyword != "out"]:
                raise BadType(f"{others[0]}= belongs on the call of the outer kernel")
            result, out = self.definition.call_within(trace, arguments), keywords.get("out")
            return result if out is None else written_to(out, result)

        def run(variant: Variant, operands: Sequence[Any], owners: Sequence[Any]) -> Any:
            result = variant.call(operands, owners, keywords)
            self.call = self._short_cut(variant) if variant.is_direct else self._look_up
            return result

        return self.with_variant(arguments, run)

    def forget_short_cut(self) -> None:
        self.call = self._look_up

    def _look_up(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        return self.call_bound(self.bind(args, keywords), keywords)

    def _short_cut(self, variant: Variant) -> CallHandler:
        """Return a handler that checks only the outside state. The fast path checks the arguments,
        and its dispatcher sends back any call that it has not seen."""
        if not variant.short_cut:
            is_current = compile_test(variant.capture, self.definition.function)
            dispatcher, look_up = variant.dispatcher, self._look_up

            def short_cut(args: Sequence[Any], keywords: dict[str, Any]) -> Any:
                return dispatcher.call(args, keywords) if is_current() else look_up(args, keywords)

            variant.short_cut = short_cut
        return variant.short_cut

    def _select(self, arguments: Sequence[Any]) -> tuple[Variant, Sequence[Any], Sequence[Any]]:
        for number, variant in enumerate(variants := self._variants):
            if (read := variant.read(arguments)) is not None:
                if number:
                    self._variants = variant, *variants[:number], *variants[number + 1 :]
                return variant, *read
        named = dict(zip(self.definition.operands, arguments, strict=True))
        capture = Capture(self.definition.function, named, self._changing)
        changed = {path for old in variants[:4] for path in changed_numbers(old.capture, capture)}
        if not changed <= self._changing:
            self._changing |= changed
            capture = Capture(self.definition.function, named, self._changing)
        settings = Settings(self.definition.name, self.default_library, self.fast_math)
        variant = Variant(self.definition, capture, settings, self._dispatcher)
        self._variants = variant, *variants[: _MOST_VARIANTS - 1]
        if (read := variant.read(arguments)) is None:
            raise BadType(
                f"what {self.definition.name} reads from outside changes as it is looked at"
            )
        return variant, *read

    def _dispatcher(self, variant: Variant, definition: CapturedDefinition) -> Dispatcher:
        return _Direct(self, variant, definition)


class _Direct(Dispatcher):
    """The dispatcher of a variant. Calls may come straight to it, with arguments unchecked."""

    def __init__(self, caller: FunctionCaller, variant: Variant, definition: Definition) -> None:
        super().__init__(definition, caller.default_library, caller.fast_math)
        self._caller, self._variant = caller, variant

    def _call_in_full(self, operands: Sequence[Any], keywords: dict[str, Any], is_new: bool) -> Any:
        caller, variant = self._caller, self._variant
        if not variant.is_direct:
            return super()._call_in_full(operands, keywords, is_new)
        if not current_trace.get() and all(
            map(is_plain_argument, self.signature.operands, operands)
        ):
            try:
                return super()._call_in_full(operands, keywords.copy(), is_new)
            except (IsScript, NeedsOperands):
                variant.is_direct = False
                caller.forget_short_cut()
        return caller.call_bound(operands, keywords)
