"""A function's trace: its graph so far, and what the function may ask about the call."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from rtckern.errors import BadType, Error
from rtckern.frontend.frames import users_line
from rtckern.frontend.script.builder import ScriptBuilder
from rtckern.frontend.script.decisions import Decisions
from rtckern.frontend.script.variation import FIXED, Facet, Site, Variation, Variations
from rtckern.frontend.source import SourceBuilder
from rtckern.ir.graph import Builder, bits_of
from rtckern.ir.lines import located
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Op
from rtckern.ir.primitives import CHECK, CONSTANT, DOMAIN, GUARD, HELD, OPERAND
from rtckern.ir.printer import describe
from rtckern.ir.script import Variable
from rtckern.ir.structure import STRUCTURE
from rtckern.ir.types import Type
from rtckern.ops.core import NDIM, SETITEM, SIZE, SQUEEZE

current_trace: ContextVar["Trace | None"] = ContextVar("rtckern_trace", default=None)

_DRAW_IN_A_LOOP = (
    "a random op in a loop that cannot be unrolled would draw the same numbers on every trip; "
    "draw them all before the loop, or use rk.fori_loop"
)


class CallInfo(Protocol):
    """The call that a function is traced for."""

    def type_of(self, node: Node) -> Type: ...

    def value_of(self, node: Node) -> Any:
        """Return the value of a node that is a host scalar."""

    def mixes_elements(self, loop: Node) -> bool:
        """Tell whether one element's steps in a loop need those of others."""

    def is_immutable(self, operand: str) -> bool:
        """Tell whether it is a number, or an array that its library never writes."""


class Static:
    """An operand that is neither an array nor a number. A function gets it as it is."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.key = static_key(value)
        if not isinstance(value, Hashable):
            raise BadType(
                f"a {type(value).__name__} is not hashable, so no trace can be kept for it"
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Trace(SourceBuilder):
    def __init__(self, call: CallInfo | None = None, decisions: Decisions | None = None) -> None:
        super().__init__()
        self.write_count = 0
        self.assigned_keys: set[Hashable] = set()  # as far as they are constant
        self.has_squeezes = self.has_selections = self.has_open_lists = False
        self.unused_casts: dict[int, Any] = {}  # that NumPy has asked for, by id
        self.loop: Node | None = None  # the step of the per-element loop whose body is being traced
        self.is_flat = True  # whether it must stay one graph, and cannot become a script
        self.script = ScriptBuilder()
        self.decisions = decisions or Decisions()
        self.staged_loops: list[Site] = []  # that are open
        self.creations: dict[Node, set[Site]] = {}  # the arrays that NumPy could have made itself
        self.flow: Any = None  # the state of the user's Python, if any is running
        self._variations: Variations | None = None
        self._call = call

    @property
    def can_stage(self) -> bool:
        """Tell whether the steps of a script can be added here."""
        return not self.is_flat and self.loop is None

    @property
    def call_info(self) -> CallInfo:
        assert self._call is not None  # only a finished graph is copied without a call
        return self._call

    def add(self, op: Op, *more: Any, **named: Any) -> Node:
        self.has_squeezes |= op is SQUEEZE
        if op.is_draw and self.staged_loops:
            self.decisions.unroll(self.staged_loops, _here(BadType(_DRAW_IN_A_LOOP)))
        node = super().add(op, *more, **named)
        if op is SETITEM:
            constants = (arg for arg in node.args[1:-1] if arg.op is CONSTANT)
            self.assigned_keys.add((node.attrs[STRUCTURE], *constants))
        if self.flow and not node.line:
            node.line = users_line()
        return node

    def operand(self, name: str, *, is_upstream: bool = False) -> Node:
        if name not in self.operands:
            self.script.variable(name)
        return super().operand(name, is_upstream=is_upstream)

    def require(self, op: Op, args: Iterable[Node], **attrs: Any) -> None:
        node = self.add(op, tuple(args), attrs)
        self.assertions[node] = None
        if op is CHECK:
            self.script.block.checks.append(node)

    def held(self, variable: Variable, example: Node, varies: Variation = FIXED) -> Node:
        """Return the node for what a variable holds as the present block begins."""
        if varies and not self._variations:
            self._variations = Variations(self.type_of)
        name, block = self.script.names[variable] or "value", self.script.cuts
        attrs = {"variable": variable, "name": name, "block": block, "varies": varies}
        return self.add(HELD, (example,), attrs)

    def type_of(self, node: Node, needs: Facet = Facet.NONE) -> Type:
        """Return a node's type. What it `needs` must be the same in every run, and of the rest it
        may be only an example."""
        if needs and (varying := self.variation(node).only(needs)):
            what = "rank" if Facet.RANK in varying.facets else "dtype"
            refusal = BadType(
                f"the {what} of {describe(node)} depends on a loop's count or on a branch, and "
                f"Python needs to know it; give it the same {what} on every path"
            )
            self.decisions.peel(varying.causes, _here(refusal))
        return self.call_info.type_of(node)

    def variation(self, node: Node) -> Variation:
        return self._variations.of(node) if self._variations else FIXED

    def is_known(self, node: Node) -> bool:
        """Tell whether it is a number that follows from the call's sizes and scalars alone."""
        return self.type_of(node).is_host and not self.variation(node)

    def pin(self, node: Node, *, is_count: bool = False) -> Any:
        """Return the value of a host scalar. From here on, the graph holds only for that value.

        `is_count` says that an integer serves as an index, a count or a condition."""
        if varying := self.variation(node):
            refusal = BadType(
                f"Python needs the value of {describe(node)}, which changes as the function runs; "
                "use it in arithmetic, in conditions and to index arrays"
            )
            self.decisions.unroll(varying.causes, _here(refusal))
        value = self.call_info.value_of(node)
        if not (is_count and self.type_of(node).dtype.kind in "biu"):
            self.computed_with.append(node)
        self.require(GUARD, [node], value=value)
        return value

    def leave_to_numpy(self, node: Node) -> None:
        """If NumPy could have computed this array as the function was traced, start again and let
        it. Python can then read its elements."""
        nodes = toposort([node], lambda user: () if user.op in (SIZE, NDIM) else user.args)
        has_data = any(leaf.op is OPERAND and not self.type_of(leaf).is_host for leaf in nodes)
        if not (has_data or self.variation(node)):
            sites = [site for made in nodes for site in self.creations.get(made, ())]
            self.decisions.leave_to_numpy(sites)

    def prefer_numpy(self, node: Node) -> None:
        """Do the same to spare a script a wait, unless the function writes to such arrays."""
        if not (self.can_stage and self.decisions.makes_all_on_device):
            self.leave_to_numpy(node)

    @contextmanager
    def in_loop(self, step: Node) -> Iterator[None]:
        """Trace a loop's body within this. A draw there gives another number at each `step`."""
        outer, self.loop = self.loop, step
        try:
            with self._within(Builder.add(self, DOMAIN, (step, self.domain), {"role": "step"})):
                yield
        finally:
            self.loop = outer

    @contextmanager
    def active(self) -> Iterator[None]:
        token = current_trace.set(self)
        try:
            yield
        finally:
            current_trace.reset(token)


def _here(refusal: Error) -> Error:
    """Give a refusal its line now, since it may be raised in a later pass."""
    return located(refusal, users_line())


def static_key(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value), *map(static_key, value)
    return bits_of(value) if isinstance(value, int | float) else (type(value), value)
