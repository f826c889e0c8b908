"""`while_loop` and `fori_loop`, as a traced function calls them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rtckern.errors import BadType, BadValue
from rtckern.frontend.aliasing import CarryCell, Cell
from rtckern.frontend.text.reader import formula
from rtckern.frontend.trace import Trace, current_trace
from rtckern.frontend.tracer import Tracer, node_of
from rtckern.ir.loops import LoopParts
from rtckern.ir.node import Node
from rtckern.ir.primitives import CARRY, CHECK, FINAL, LOOP
from rtckern.ir.shapes import as_list, is_sequence

_STEP_LIMITS = "max_steps >= 0", "max_steps < 2**32"


def while_loop(
    cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any, *, max_steps: Any = None
) -> Any:
    """Run `value = init`, and then `value = body(value)` while `cond(value)`, for each element.

    `init` is a value or a tuple of them. An element also leaves after `max_steps` steps. Without
    that, only Ctrl-C stops a loop that never ends. It works inside a fused function.
    """
    loop = _Loop("while_loop", init)
    trace, limit = loop.trace, node_of(loop.trace, max_steps)
    tested, value = loop.value(), loop.value()
    with trace.in_loop(loop.step):
        condition = loop.node("the condition", cond(tested))
        nexts = loop.nexts(body(value))
    if limit is not None:
        scope = {"max_steps": limit, "step": loop.step, "condition": condition}
        for text in _STEP_LIMITS:
            nodes = formula(trace, text, scope), limit
            trace.require(CHECK, nodes, text=f"while_loop needs {text}", names=("max_steps",))
        within = "step < cast(clip(max_steps, 0, 2**32 - 1), 'uint32')"
        if type(max_steps) is int and 0 <= max_steps < 2**32:  # a short loop gets simpler code
            within, scope["limit"] = "step < limit", trace.constant(np.uint32(max_steps))
        condition = formula(trace, f"logical_and(condition, {within})", scope)
    return loop.finish(LoopParts(condition, loop.carries, nexts))


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, Any], Any], init: Any) -> Any:
    """Run `value = init`, and then `value = body(i, value)` for i in `range(lower, upper)`, for
    each element.

    The bounds may be arrays, and `init` is a value or a tuple. It works inside a fused function.
    """
    loop = _Loop("fori_loop", init)
    trace = loop.trace
    first, end = (
        formula(trace, "loop_bound(x)", {"x": loop.node(name, bound)})
        for name, bound in (("lower", lower), ("upper", upper))
    )
    index = trace.add(CARRY, (first,))
    counter, value = Tracer(trace, CarryCell(trace, index)), loop.value()
    with trace.in_loop(loop.step):
        nexts = loop.nexts(body(counter, value))
    condition, following = formula(trace, "i < end, i + 1", {"i": index, "end": end})
    return loop.finish(LoopParts(condition, loop.carries, nexts).extended([index], [following]))


class _Loop:
    def __init__(self, name: str, init: Any) -> None:
        if (trace := current_trace.get()) is None:
            raise BadType(f"{name} works inside a function that is given to rk.fuse")
        self.trace: Trace = trace
        self._name, self._init = name, init
        self.carries = [trace.add(CARRY, (value,)) for value in self._nodes(as_list(init))]
        self.step = trace.add(CARRY, (trace.constant(np.uint32(0)),))

    def value(self) -> Any:
        return self._like_init([CarryCell(self.trace, carry) for carry in self.carries])

    def nexts(self, returned: Any) -> list[Node]:
        values, count = as_list(returned), len(self.carries)
        if len(values) != count:
            noun = "value" if count == 1 else "values"
            fault = "is missing" if len(values) < count else "has no initial value"
            raise BadValue(
                f"{self._name}'s body must return {count} {noun}, as init has, "
                f"not {len(values)}: carry {min(count, len(values))} {fault}"
            )
        return self._nodes(values)

    def finish(self, parts: LoopParts) -> Any:
        trace, counted = self.trace, formula(self.trace, "step + 1", {"step": self.step})
        loop = trace.add(LOOP, parts.extended([self.step], [counted]).args)
        finals = [trace.add(FINAL, (loop,), {"index": n}) for n in range(len(self.carries))]
        return self._like_init([Cell(trace, final) for final in finals])

    def node(self, what: str, value: Any) -> Node:
        if value is None or is_sequence(value):
            kind = "None" if value is None else f"a {type(value).__name__}"
            raise BadType(f"in {self._name}, {what} must be a number or an array, not {kind}")
        return node_of(self.trace, value)

    def _nodes(self, values: Sequence[Any]) -> list[Node]:
        return [self.node(f"carry {number}", value) for number, value in enumerate(values)]

    def _like_init(self, cells: Sequence[Cell]) -> Any:
        values, kind = [Tracer(self.trace, cell) for cell in cells], type(self._init)
        return getattr(kind, "_make", kind)(values) if is_sequence(self._init) else values[0]
