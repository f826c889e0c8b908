"""`while_loop` and `fori_loop`, as a traced function calls them.

A loop whose step is a formula becomes one node, which each element runs by itself. Any other is
traced as the `while` or the `for` that it stands for.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from rtckern.errors import BadType, BadValue, Error
from rtckern.frontend.aliasing import CarryCell, Cell
from rtckern.frontend.frames import present_site
from rtckern.frontend.script.decisions import TraceAgain
from rtckern.frontend.text.reader import formula
from rtckern.frontend.trace import Trace, current_trace
from rtckern.frontend.tracer import Tracer, node_of
from rtckern.ir.loops import LoopParts
from rtckern.ir.node import Node
from rtckern.ir.op import ALONG_ROWS, Kind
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
    if loop.is_pythons:
        return loop.trace.flow.in_trace(_while)(
            cond, partial(loop.stepped, body), loop.own(init), max_steps
        )
    trace, limit = loop.trace, node_of(loop.trace, max_steps)
    tested, value = loop.value(), loop.value()
    with trace.in_loop(loop.step):
        condition = loop.node("the condition", cond(tested))
    nexts = loop.nexts(partial(body, value), [condition, *filter(None, [limit])])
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
    if loop.is_pythons:
        return trace.flow.in_trace(_for)(lower, upper, partial(loop.stepped, body), loop.own(init))
    first, end = (
        formula(trace, "loop_bound(x)", {"x": loop.node(name, bound)})
        for name, bound in (("lower", lower), ("upper", upper))
    )
    index = trace.add(CARRY, (first,))
    counter, value = Tracer(trace, CarryCell(trace, index)), loop.value()
    nexts = loop.nexts(partial(body, counter, value), [first, end])
    condition, following = formula(trace, "i < end, i + 1", {"i": index, "end": end})
    return loop.finish(LoopParts(condition, loop.carries, nexts).extended([index], [following]))


def _while(cond: Callable[[Any], Any], body: Callable[[Any], Any], value: Any, most: Any) -> Any:
    steps = 0
    while (most is None or steps < most) and cond(value):
        value, steps = body(value), steps + 1
    return value


def _for(lower: Any, upper: Any, body: Callable[[Any, Any], Any], value: Any) -> Any:
    for counter in range(lower, upper):
        value = body(counter, value)
    return value


class _Loop:
    def __init__(self, name: str, init: Any) -> None:
        if (trace := current_trace.get()) is None:
            raise BadType(f"{name} works inside a function that is given to rk.fuse")
        self.trace: Trace = trace
        self._name, self._init, self._site = name, init, present_site()
        self.is_pythons = self._site in trace.decisions.whole_loops
        self._controls: Sequence[Node] = ()
        self.carries = [trace.add(CARRY, (value,)) for value in self._nodes(as_list(init))]
        self.step = trace.add(CARRY, (trace.constant(np.uint32(0)),))

    def value(self) -> Any:
        return self._like_init([Tracer(self.trace, CarryCell(self.trace, x)) for x in self.carries])

    def nexts(self, step: Callable[[], Any], controls: Sequence[Node]) -> list[Node]:
        """Trace the body. `controls` decide when the loop ends."""
        self._controls = controls
        try:
            with self.trace.in_loop(self.step):
                returned = step()
        except Error:  # Python's own loop can branch, and can write to its carries.
            self._prefer_python()
            raise
        return self._nodes(self._counted(returned))

    def stepped(self, body: Callable[..., Any], *args: Any) -> Any:
        """Take one trip of Python's loop."""
        return self.own(self._counted(self.trace.flow.callee(body)(*args)), as_list(args[-1]))

    def own(self, value: Any, earlier: Sequence[Any] = ()) -> Any:
        """Return carries that share no memory, so that a write to one reaches nothing else."""
        pairs = zip_longest(as_list(value), earlier)
        copy = self.trace.flow.callee(np.copy)
        return self._like_init([x if x is old or np.isscalar(x) else copy(x) for x, old in pairs])

    def _counted(self, returned: Any) -> Sequence[Any]:
        values, count = as_list(returned), len(self.carries)
        if len(values) != count:
            noun = "value" if count == 1 else "values"
            fault = "is missing" if len(values) < count else "has no initial value"
            raise BadValue(
                f"{self._name}'s body must return {count} {noun}, as init has, "
                f"not {len(values)}: carry {min(count, len(values))} {fault}"
            )
        return values

    def finish(self, parts: LoopParts) -> Any:
        trace, counted = self.trace, formula(self.trace, "step + 1", {"step": self.step})
        loop = trace.add(LOOP, parts.extended([self.step], [counted]).args)
        finals = [trace.add(FINAL, (loop,), {"index": n}) for n in range(len(self.carries))]
        if self._mixes_elements(loop):
            self._prefer_python()
        return self._like_init([Tracer(trace, Cell(trace, final)) for final in finals])

    def _mixes_elements(self, loop: Node) -> bool:
        kinds = {node.op.kind for node in LoopParts.of(loop).inside()}
        may_mix = not kinds.isdisjoint((Kind.COMPOSITE, *ALONG_ROWS))
        return may_mix and self._can_be_pythons() and self.trace.call_info.mixes_elements(loop)

    def _can_be_pythons(self) -> bool:
        """Tell whether all elements leave the loop together, and no other is around it."""
        trace = self.trace
        if trace.flow is None or trace.loop is not None:
            return False
        return not any(trace.type_of(node).shape for node in self._controls)

    def _prefer_python(self) -> None:
        if self._can_be_pythons():
            self.trace.decisions.whole_loops.add(self._site)
            raise TraceAgain

    def node(self, what: str, value: Any) -> Node:
        if value is None or is_sequence(value):
            kind = "None" if value is None else f"a {type(value).__name__}"
            raise BadType(f"in {self._name}, {what} must be a number or an array, not {kind}")
        return node_of(self.trace, value)

    def _nodes(self, values: Sequence[Any]) -> list[Node]:
        return [self.node(f"carry {number}", value) for number, value in enumerate(values)]

    def _like_init(self, values: Sequence[Any]) -> Any:
        kind = type(self._init)
        return getattr(kind, "_make", kind)(values) if is_sequence(self._init) else values[0]
