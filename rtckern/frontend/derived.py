"""Run the same graph on other kinds of operand: batches, lists, or arrays that stand for
scalars."""

from collections.abc import Sequence
from typing import Any

from rtckern.frontend.definition import Arg, Definition, Emitted, unused_names
from rtckern.frontend.trace import Trace
from rtckern.ir.primitives import BATCH, EXAMPLE, WEAKEN


class _Transformed(Definition):
    """A transform of `primal`, which has a graph. `chosen` marks the operands that it changes."""

    def __init__(self, primal: Definition, chosen: Sequence[bool]) -> None:
        self._primal, self._chosen = primal, chosen
        self.name, self.operands, self.defaults = primal.name, primal.operands, primal.defaults
        self.upstream_count = primal.upstream_count
        self.graph = self.trace(None)

    @property
    def origin(self) -> str:
        return self._primal.origin


class BatchedDefinition(_Transformed):
    """The chosen operands and all outputs have one more axis, in front. Nothing may be written."""

    def emit(self, trace: Trace, args: Sequence[Any]) -> Emitted:
        pairs = list(zip(args, self._chosen, strict=True))
        each = [trace.add(EXAMPLE, (arg,)) if is_chosen else arg for arg, is_chosen in pairs]
        examples = [arg for arg in each if arg.op is EXAMPLE]
        with trace.in_domain(each[: len(each) - self.upstream_count], is_closed=True):
            outputs, _ = self._primal.emit(trace, each)
        return Emitted([trace.add(BATCH, (output, *examples)) for output in outputs])


class WeakenedDefinition(_Transformed):
    """The chosen operands take the dtype of what they meet."""

    def emit(self, trace: Trace, args: Sequence[Any]) -> Emitted:
        pairs = zip(args, self._chosen, strict=True)
        weak: list[Arg] = [trace.add(WEAKEN, (arg,)) if is_weak else arg for arg, is_weak in pairs]
        return self._primal.emit(trace, weak)


class ContinuedDefinition(Definition):
    """One entry of a list. It takes one more operand: the position that its draws count from."""

    def __init__(self, primal: Definition) -> None:
        self._primal = primal
        self.name, self.defaults, self.takes_statics = primal.name, {}, primal.takes_statics
        self.operands = *primal.operands, *unused_names(primal.operands, "first_position", 1)
        self.upstream_count = primal.upstream_count + 1  # so that it is no part of the index domain
        self.graph = self.trace(None) if primal.graph else None

    @property
    def origin(self) -> str:
        return self._primal.origin

    def emit(self, trace: Trace, args: Sequence[Any]) -> Emitted:
        with trace.starting_at(args[-1]):
            return self._primal.emit(trace, args[:-1])
