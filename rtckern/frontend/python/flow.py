"""The state of the user's Python during one trace: its frames, and the constructs that are open.

Where a condition is traced, Python goes down every path in turn. A path that ends early, by a jump
or a `raise`, unwinds as an exception to the nearest construct that has other paths to follow.
"""

import builtins
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import CellType, CodeType, TracebackType
from typing import Any

import numpy as np

from rtckern.errors import BadType, Error, NotIterable
from rtckern.frontend.frames import line_of_error, users_line
from rtckern.frontend.python.frozen import Frozen
from rtckern.frontend.python.merging import Merger, is_leaf
from rtckern.frontend.python.packing import UNKNOWN_TEXT, Packer, Texts, Unpacking
from rtckern.frontend.python.shadows import NeedsOperands, Shadows
from rtckern.frontend.python.state import Path, Snapshot
from rtckern.frontend.script.variation import FIXED, Site, Variation
from rtckern.frontend.trace import Trace, current_trace
from rtckern.frontend.tracer import Tracer, escaped
from rtckern.ir.lines import located
from rtckern.ir.script import HostCall, Return
from rtckern.util.parts import is_immutable_class, set_part

# Python raises these on plain values alone. It may raise others just because a value is a tracer.
_PYTHONS_OWN = ArithmeticError, LookupError, NameError


class DeadEnd(BaseException):
    """No run gets past this point, because every path has ended."""


class Leaving(BaseException):
    """A jump on one of several paths. `arrive` records it at its target."""

    def __init__(self, arrive: Callable[[], None]) -> None:
        self.arrive = arrive


class Construct:
    """A statement whose body is traced within a `with` block."""

    is_conditional = False  # whether a run may get past it by a path other than the present one
    is_reachable = True  # false once the present path has ended
    choice: Variation = FIXED  # what decides which path a run takes

    def __init__(self) -> None:
        self.flow = current_flow()

    def __enter__(self) -> None:
        self.flow.constructs.append(self)

    def __exit__(
        self, kind: Any, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        try:
            if error is None or not self.is_conditional:
                return False
            self.is_reachable = False
            return self.flow.end_path(error)
        finally:
            self.flow.constructs.pop()


class Try(Construct):
    def __init__(self, caught: Callable[[], tuple[Any, ...]], has_finally: bool) -> None:
        super().__init__()
        self.caught, self.has_finally = caught, has_finally


class Flow(ABC):
    library: Mapping[Any, Callable[..., Any]]  # what stands for some of NumPy's functions

    def __init__(self, trace: Trace, shadows: Shadows) -> None:
        self.trace, self.shadows = trace, shadows
        self.texts = Texts(trace)
        self.root: CodeType | None = None  # the function whose `return` ends the call
        self.constructs: list[Construct] = []
        self.frames: list[dict[str, CellType]] = []
        self.has_numpys_arrays = False  # whether NumPy has made any that could have been traced
        self.is_in_numpy = False  # whether one of its functions is being traced
        self.trips = 0  # of unrolled loops
        self.raised: list[BaseException] = []  # by the user's own statements
        self._fatal: BaseException | None = None
        self._unknown: dict[str, Collection[Site]] = {}  # variables that could not be merged
        self.frozen = Frozen(trace.decisions)

    # Tracers reach these through their flow, because their code is itself written in tracers.

    @abstractmethod
    def require(self, condition: Any, error: BaseException) -> None:
        """Make a run raise an error unless a condition holds."""

    @abstractmethod
    def keep_error(self, result: Any, error: Exception) -> None:
        """Make a run raise what the op behind a result may raise, even if nothing uses that."""

    @abstractmethod
    def as_python_number(self, value: Any) -> Any: ...

    @abstractmethod
    def ask_number(self, value: Any, method: str) -> Any:
        """Call a method that Python's numbers have, and arrays do not."""

    @abstractmethod
    def with_lists_closed(self, value: Any, is_key: bool) -> Any: ...

    @abstractmethod
    def callee(self, function: Any) -> Any:
        """Return what rewritten code would call in the place of a function."""

    @abstractmethod
    def in_trace(self, function: Any) -> Any:
        """Return a function of ours or of NumPy's with hooks, as the user's have."""

    def snapshot(self, *values: Any, frames: int | None = None) -> Snapshot:
        self.frozen.check()

        def roots() -> Iterator[tuple[Path, Any]]:
            for depth, cells in enumerate(self.frames[:frames]):
                yield from (((depth, name), cell) for name, cell in cells.items())
            yield from self.shadows.roots()
            yield from ((("value", "value"), value) for value in values)

        return Snapshot(roots())

    def end_path(self, error: BaseException) -> bool:
        """Record how the present path ends. Return False if the error must end the trace."""
        if isinstance(error, Leaving):
            error.arrive()
        elif self._happens_at_run_time(error):
            self._defer(error)
        elif not isinstance(error, DeadEnd):
            self._fatal = error
            return False
        return True

    def jump(self, target: Construct, arrive: Callable[[], None]) -> None:
        """Return if Python's own jump will do, and else end the present path."""
        between = self.constructs[self.constructs.index(target) :]
        conditional = [n for n, construct in enumerate(between) if construct.is_conditional]
        if not conditional:
            return
        if any(isinstance(c, Try) and c.has_finally for c in between[: conditional[-1]]):
            raise BadType(
                "a jump under a traced condition cannot leave a `try` that has a `finally`"
            )
        raise Leaving(arrive)

    def choice_within(self, target: Construct) -> Variation:
        inner = (
            self.constructs[self.constructs.index(target) :]
            if target in self.constructs
            else [target]
        )
        return Variation.of_all(construct.choice for construct in inner)

    def is_caught(self, error: BaseException) -> bool:
        handlers = (construct for construct in self.constructs if isinstance(construct, Try))
        return any(isinstance(error, handler.caught()) for handler in handlers)

    def let_through(self, error: BaseException) -> None:
        """Raise an error again that the user's handler must not swallow, as NumPy has none such."""
        is_refusal = isinstance(error, Error) and not isinstance(error, NotIterable)
        is_foreign = isinstance(error, TypeError | AttributeError) and "Tracer" in str(error)
        if isinstance(error, AttributeError) and isinstance(error.obj, Tracer):
            is_refusal = is_foreign = hasattr(error.obj.__class__, error.name or "")
        if self._was_raised(error) and error is not self._fatal:
            return
        if is_refusal or is_foreign or error is self._fatal or not isinstance(error, Exception):
            raise error
        if isinstance(error.__cause__, Error) or self._unknown_name(error):
            raise error

    def finish(self, value: Any) -> None:
        """End the call here, with a result and the assignments so far."""
        self.frozen.check()
        packer = self.packer()
        assignments = [
            (packer.owner(owner), key, packer.pack(new, keeps_views=True))
            for owner, key, new in self.shadows.assignments()
        ]
        build = packer.pack(value)
        if packer.has_stand_ins_text:
            raise BadType(UNKNOWN_TEXT)

        def finish(*values: Any) -> Any:
            run = Unpacking(values)
            for owner, key, new in assignments:
                set_part(owner(run), key, new(run))
            return build(run)

        step = Return(finish, packer.variables, users_line(), is_plain(value), bool(assignments))
        self.trace.script.add(step)

    def packer(self) -> Packer:
        return Packer(self.trace, self.texts, self.shadows.owner_numbers)

    def add_effect(self, function: Callable[..., Any], value: Any, what: str) -> None:
        """Make each run call a function on a value that may hold tracers."""
        packer, script = self.packer(), self.trace.script
        build = packer.pack(value)
        call = HostCall(
            lambda *values: function(build(Unpacking(values))),
            packer.variables,
            script.variable(),
            what,
            users_line(),
        )
        call.waits, call.has_effect = packer.has_device_values, True
        script.add(call)

    def make_writable(self, array: Any = None) -> None:
        """Start again with traced arrays in the place of NumPy's, if that has not been tried."""
        if type(array) is np.ndarray and (paths := self.shadows.tables_under(array)):
            raise NeedsOperands(paths)
        if self.has_numpys_arrays:
            self.trace.decisions.make_all_on_device()
        if type(array) is np.ndarray and (paths := self.shadows.tables_under()):
            raise NeedsOperands(paths)

    def refuse_changes(self, changed: Sequence[Any], choice: Variation) -> None:
        """Refuse objects that one path has changed in a way that the others must not see."""
        for value in changed:
            if type(value) is np.ndarray:
                self.make_writable(value)
            what = (
                "an array's shape"
                if issubclass(type(value), Tracer)
                else f"a {type(value).__name__}"
            )
            refusal = BadType(
                f"{what} changes in a loop or under a traced condition, where only variables, "
                "lists, dicts, attributes and the elements of arrays can"
            )
            self.trace.decisions.unroll(choice.causes, located(refusal, users_line()))

    def forget(self, name: str, choice: Variation) -> None:
        """Note that a variable is left unbound, because its values cannot be merged."""
        self._unknown[name] = choice.causes

    def explain_unbound(self, error: BaseException) -> None:
        if name := self._unknown_name(error):
            refusal = located(unmergeable(name), line_of_error(error))
            self.trace.decisions.peel(self._unknown[name], refusal)

    def freeze_shared(self, merger: Merger) -> None:
        """Freeze the copies that a merger has made, if their originals live on."""
        if all(is_immutable_class(type(copy.container)) for copy in merger.copies.values()):
            return
        alive = self.snapshot().containers
        for copy, originals in self.frozen.shared_among(merger.copies.values(), alive):
            for container in (copy, *originals):
                self.frozen.add(container, merger.causes)

    def _was_raised(self, error: BaseException) -> bool:
        return any(error is raised for raised in self.raised)

    def _happens_at_run_time(self, error: BaseException) -> bool:
        if error is self._fatal or self._unknown_name(error):
            return False
        return self._was_raised(error) or (
            isinstance(error, _PYTHONS_OWN) and not isinstance(error, Error)
        )

    def _defer(self, error: BaseException) -> None:
        line = line_of_error(error)
        if self.is_caught(error):
            self._fatal = refusal = BadType(
                f"a {type(error).__name__} that is raised under a traced condition cannot be "
                "caught outside it; test the condition instead"
            )
            raise located(refusal, line)
        kind = type(error)

        def raise_again(parts: tuple[Any, ...]) -> None:
            again = kind.__new__(kind, *parts[0])
            again.args = parts[0]
            vars(again).update(parts[1])
            again.add_note(f"raised at {line}")
            raise again

        self.add_effect(raise_again, (error.args, vars(error)), f"raise {kind.__name__}")
        call = self.trace.script.region.steps[-1]
        call.line, call.raises = line, True

    def _unknown_name(self, error: BaseException) -> str | None:
        names = re.findall(r"variable '(\w+)'", str(error)) if isinstance(error, NameError) else []
        return names[0] if names and names[0] in self._unknown else None


def current_flow() -> Flow:
    trace = current_trace.get()
    if trace is None or trace.flow is None:
        raise escaped()
    return trace.flow


def before_looking_into(value: Any) -> None:
    """Check the frozen containers if the value is one. The function may be about to read a stale
    copy, or to undo a change that a later check would then miss."""
    trace = current_trace.get()
    if trace and trace.flow and value in trace.flow.frozen:
        trace.flow.frozen.check()


def before_updating() -> None:
    """Check the frozen containers before a statement such as `+=`, which may undo a change."""
    trace = current_trace.get()
    if trace and trace.flow:
        trace.flow.frozen.check()


def is_plain(result: Any) -> bool:
    """Tell whether a result is what a graph gives: nothing, one value or a tuple of several."""
    values = result if type(result) is tuple and len(result) > 1 else [result]
    return result is None or all(map(is_leaf, values))


def is_builtin(error: BaseException) -> bool:
    return getattr(builtins, type(error).__name__, None) is type(error) and isinstance(
        error, Exception
    )


def unmergeable(name: Any) -> BadType:
    return BadType(
        f"{name} is of another kind after one trip or branch than after another, as None and an "
        "array are; give it a number or an array on every path, or the same structure of them"
    )
