"""Run a captured function on tracers, from its call to its result."""

from collections.abc import Callable, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any

from rtckern.errors import BadExpression, BadType
from rtckern.frontend.frames import line_of_error
from rtckern.frontend.python import branches, hooks, numbers, numpy_functions
from rtckern.frontend.python.flow import Flow
from rtckern.frontend.python.places import Capture
from rtckern.frontend.python.rewrite import why_not_rewritten
from rtckern.frontend.python.shadows import Shadows, refuse_unseen_code, with_hooks
from rtckern.frontend.trace import Trace
from rtckern.frontend.tracer import LIBRARY, Tracer
from rtckern.ir.lines import located

_HOOKS = CellType(hooks)
_ASKS_ABOUT_CLASSES = frozenset(("hasattr", "getattr"))


class FunctionFlow(Flow):
    library = LIBRARY
    with_lists_closed = staticmethod(numpy_functions.with_lists_closed)
    require = staticmethod(branches.require)
    keep_error = staticmethod(branches.keep_error)
    ask_number = staticmethod(numbers.ask_number)
    as_python_number = staticmethod(numbers.as_python_number)

    def __init__(self, trace: Trace, capture: Capture, operands: Sequence[Any]) -> None:
        refuse_unseen_code(capture)
        self._without_source = [function for function, _ in capture.without_source]
        # Without hooks, only a real number answers as one.
        needs_numbers = any(
            code.globals & _ASKS_ABOUT_CLASSES for _, code in capture.without_source
        )
        values = []
        for place, value in zip(capture.operands, operands, strict=True):
            if isinstance(value, Tracer) and value._type.is_host:
                value._cell.is_python_number = place not in capture.arguments.values()
                if value._type.element is bool or (needs_numbers and value._is_scalar):
                    value = trace.pin(value._node, is_count=True)
            values.append(value)
        super().__init__(trace, Shadows(capture, values, _HOOKS))
        function = self.shadows.function
        function = function.__func__ if type(function) is MethodType else function
        self.root = function.__code__ if type(function) is FunctionType else None

    def callee(self, function: Any) -> Any:
        return hooks.callee(function)

    def in_trace(self, function: Any) -> Any:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        return with_hooks(function, function.__globals__, cells, _HOOKS)

    def run(self, call: Callable[[Any, Sequence[Any]], Any], finish: Callable[[Any], None]) -> None:
        """Call the function on its arguments by `call`, and give `finish` what it returns."""
        trace = self.trace
        try:
            with branches.WholeCall():
                finish(call(hooks.callee(self.shadows.function), self.shadows.arguments))
            self.texts.refuse_unused()
        except Exception as error:
            if trace.decisions.is_outdated or any(error is raised for raised in self.raised):
                raise
            raise self._explained(error) from error.__cause__

    def _explained(self, error: Exception) -> Exception:
        """Return the error to raise, unless another pass may do without it."""
        line, decisions = line_of_error(error), self.trace.decisions
        self.explain_unbound(error)
        if isinstance(error, BadType) or isinstance(error.__cause__, BadType):
            self.make_writable()
        if isinstance(error, BadExpression) and decisions.unrolled:  # too long to unroll
            return next(iter(decisions.unrolled.values()))
        if isinstance(error, RecursionError):
            error = BadType("a recursion that a traced value ends cannot be traced; write a loop")
        if isinstance(error, BadType | BadExpression) and self._without_source:
            error.args = (f"{error} ({why_not_rewritten(self._without_source[0])})",)
        return located(error, line)
