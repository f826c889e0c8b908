"""A function's trace: its graph so far, and what the function may ask about the call."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from rtckern.errors import BadType
from rtckern.frontend.source import SourceBuilder
from rtckern.ir.graph import Builder, bits_of
from rtckern.ir.node import Node
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import DOMAIN, GUARD
from rtckern.ir.types import Type

current_trace: ContextVar["Trace | None"] = ContextVar("rtckern_trace", default=None)


class CallInfo(Protocol):
    """The call that a function is traced for."""

    def type_of(self, node: Node) -> Type: ...

    def value_of(self, node: Node) -> Any:
        """Return the value of a node that is a host scalar."""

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
    def __init__(self, call: CallInfo | None = None) -> None:
        super().__init__()
        self.write_count = 0
        self.has_views = False
        self.unused_casts: dict[int, Any] = {}  # that NumPy has asked for, by id
        self.loop: Node | None = None  # the step of the loop whose body is being traced
        self._call = call

    @property
    def call_info(self) -> CallInfo:
        assert self._call is not None  # only a finished graph is copied without a call
        return self._call

    def add(self, op: Op, *more: Any, **named: Any) -> Node:
        self.has_views |= op.kind is Kind.COMPOSITE
        return super().add(op, *more, **named)

    def type_of(self, node: Node) -> Type:
        return self.call_info.type_of(node)

    def pin(self, node: Node, *, is_count: bool = False) -> Any:
        """Return the value of a host scalar. From here on, the graph holds only for that value.

        `is_count` says that an integer serves as an index, a count or a condition."""
        value = self.call_info.value_of(node)
        if not (is_count and self.type_of(node).dtype.kind in "biu"):
            self.computed_with.append(node)
        self.require(GUARD, [node], value=value)
        return value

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


def static_key(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value), *map(static_key, value)
    return bits_of(value) if isinstance(value, int | float) else (type(value), value)
