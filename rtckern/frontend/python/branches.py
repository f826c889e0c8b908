"""`if`, `and`, `or`, `not`, `raise` and `assert`; and the frame that `return` leaves."""

import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from types import TracebackType
from typing import Any

from rtckern.frontend.aliasing import Cell
from rtckern.frontend.frames import users_line
from rtckern.frontend.host_calls import on_host
from rtckern.frontend.python import lists
from rtckern.frontend.python.flow import Construct, DeadEnd, current_flow, is_builtin
from rtckern.frontend.python.joins import Join
from rtckern.frontend.python.packing import has_token
from rtckern.frontend.script.builder import Region
from rtckern.frontend.script.variation import DATA, Facet, Variation
from rtckern.frontend.tracer import Tracer
from rtckern.ir import script as steps
from rtckern.ir.primitives import CHECK


def truth(value: Any) -> Any:
    """Return True or False if the trace can know, and else a tracer."""
    if lists.is_open(value):
        return lists.length(value) != 0
    if not isinstance(value, Tracer):
        return bool(value)
    trace = value._trace
    value._require_one_element()
    if not value._type.is_host:
        trace.prefer_numpy(value._node)
    return value if trace.can_stage and not value._is_known else bool(value)


class _PlainBranch:
    """A branch on a condition that is known. It does what Python's own would."""

    def __init__(self, answer: bool) -> None:
        self.takes = partial(operator.is_, answer)

    def __enter__(self) -> None: ...

    def __exit__(self, *error: Any) -> None: ...

    def close(self) -> None: ...


_PLAIN = {answer: _PlainBranch(answer) for answer in (False, True)}


class Branch(Construct):
    is_conditional = True

    def __init__(self, condition: Tracer) -> None:
        super().__init__()
        trace, waits = self.flow.trace, not condition._type.is_host
        causes = trace.variation(condition._node).causes | ({DATA} if waits else set())
        self.choice = Variation(Facet.VALUE, causes)
        self._step = steps.Branch(Cell(trace, condition._node).stored(), users_line(), waits)
        self._join, self._region = Join(self), trace.script.region
        self._before = self.flow.snapshot()
        self.value: Any = None  # of an arm, if the branch is an expression
        trace.script.add(self._step)

    def takes(self, arm: bool) -> bool:
        self._before.restore()
        body = self._step.if_true if arm else self._step.if_false
        self.flow.trace.script.move_to(Region(body, self._region))
        return True

    def __exit__(
        self, kind: Any, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if error is None:
            self._join.arrive(self.value)
        is_swallowed = super().__exit__(kind, error, traceback)
        if error is None or is_swallowed:
            self.flow.refuse_changes(self._before.changed_now(), self.choice)
        return is_swallowed

    def close(self) -> Any:
        self.flow.trace.script.move_to(self._region)
        if not self._join.close(is_reachable=False):
            raise DeadEnd
        return self._join.value


def branch(condition: Any) -> Any:
    answer = truth(condition)
    return _PLAIN[answer] if type(answer) is bool else Branch(answer)


class Chain(ExitStack):
    """An `if` with its `elif`s. Python allows only 20 blocks within each other, so the `else` arms
    are entered here and not by statements. They all end with the chain, the innermost first."""

    branch: Any = None  # the latest, until its `else` begins

    def takes(self, condition: Any) -> bool:
        self.branch = branch(condition)
        return self.branch.takes(True)

    def takes_else(self) -> bool:
        latest, self.branch = self.branch, None
        if latest is None or not latest.takes(False):
            return False

        def close(kind: Any, error: BaseException | None, traceback: Any) -> None:
            if error is None:
                latest.close()

        self.push(close)
        self.enter_context(latest)
        return True


def chosen(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    if type(answer := truth(condition)) is bool:
        return if_true() if answer else if_false()
    choice = Branch(answer)
    for arm, value_of in ((True, if_true), (False, if_false)):
        choice.takes(arm)
        with choice:
            choice.value = value_of()
    return choice.close()


def both(first: Any, second: Callable[[], Any]) -> Any:
    return chosen(first, second, lambda: first)


def either(first: Any, second: Callable[[], Any]) -> Any:
    return chosen(first, lambda: first, second)


def chained(left: Any, links: Sequence[tuple[Callable[[Any, Any], Any], Callable[[], Any]]]) -> Any:
    """Evaluate `a < b < c`. Each link has a comparison, and gives its right side."""
    (compare, right_side), *rest = links
    right = right_side()
    outcome = compare(left, right)
    return both(outcome, lambda: chained(right, rest)) if rest else outcome


def as_bool(value: Any = False, function: Callable[[Any], bool] = bool) -> Any:
    if type(answer := truth(value)) is bool:
        return function(answer)
    trace = answer._trace
    return Tracer(
        trace, on_host(trace, function, [answer._cell], trace.constant(True), "a condition")
    )


def negated(value: Any) -> Any:
    return as_bool(value, operator.not_)


def raised(error: Any) -> Any:
    """Note that the user's own statement raises an error, so that a run may raise it instead."""
    error = error() if isinstance(error, type) and issubclass(error, BaseException) else error
    current_flow().raised.append(error)
    return error


def raise_if(condition: Any, error_of: Callable[[], Any], when: bool = True) -> None:
    """Raise under a condition. If that is on the device, a kernel reports it, and nothing waits."""
    is_on_device = isinstance(condition, Tracer) and not condition._type.is_host
    if is_on_device and _check_on_device(condition, error_of, when):
        return

    def fail() -> None:
        raise raised(error_of())

    chosen(condition, *((fail, _nothing) if when else (_nothing, fail)))


def require(condition: Any, error: BaseException) -> None:
    """Raise unless a condition holds, as one of Python's or NumPy's own functions would."""
    if current_flow().trace.loop is None:
        raise_if(condition, lambda: error, when=False)


def keep_error(result: Tracer, error: Exception) -> None:
    flow = current_flow()
    if flow.is_caught(error):
        # The handler cannot run, so the call waits here, and raises before it gives a wrong answer.
        flow.add_effect(_nothing, result.sum(), f"a test for {type(error).__name__}")
    elif flow.trace.loop is None:
        node = result._call("evaluated", (result,), {})._node
        flow.trace.require(CHECK, [node], text=str(error), names=(), error=type(error).__name__)


def _check_on_device(condition: Tracer, error_of: Callable[[], Any], when: bool) -> bool:
    flow = current_flow()
    trace = flow.trace
    condition._require_one_element()
    trace.prefer_numpy(condition._node)
    with flow.texts.dry():
        error = error_of()
    error = error() if isinstance(error, type) else error
    is_text = len(error.args) < 2 and all(type(arg) is str for arg in error.args)
    is_simple = is_builtin(error) and is_text and not (trace.can_stage and has_token(str(error)))
    if not is_simple or flow.is_caught(error) or trace.loop is not None:
        return False
    holds = (condition == 0) if when else (condition != 0)
    text = "".join(map(str, flow.texts.taken_from(str(error)))) or "an assertion failed"
    node = holds.reshape(())._node
    trace.require(
        CHECK, [node], text=f"{text} (at {users_line()})", names=(), error=type(error).__name__
    )
    return True


def _nothing(*values: Any) -> None: ...


class Frame(Construct):
    """A call of a rewritten function. `variables` is a lambda that names all of them."""

    def __init__(self, variables: Any) -> None:
        super().__init__()
        self._cells = dict(
            zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True)
        )
        self._is_root = not self.flow.frames and sys._getframe(1).f_code is self.flow.root
        self._join = Join(self, frames=len(self.flow.frames))

    @property
    def is_conditional(self) -> bool:  # type: ignore[override]
        return bool(self._join.edges)

    @property
    def choice(self) -> Variation:  # type: ignore[override]
        return self._join.choice

    def __enter__(self) -> None:
        super().__enter__()
        self.flow.frames.append(self._cells)

    def __exit__(
        self, kind: Any, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        try:
            return super().__exit__(kind, error, traceback)
        finally:
            self.flow.frames.pop()

    def leave(self, value: Any) -> Any:
        # The outermost function ends the call on each path, so its results need not be alike.
        arrive = partial(self._join.arrive, value, ("return", users_line()))
        self.flow.jump(self, partial(self.flow.finish, value) if self._is_root else arrive)
        return value

    def close(self) -> Any:
        self._join.close(self.is_reachable)
        return self._join.value


class WholeCall(Construct):
    """Ends the last path of a call. Once there is a script, even that may not be every run's."""

    @property
    def is_conditional(self) -> bool:  # type: ignore[override]
        return any(
            isinstance(step, steps.Branch | steps.Loop)
            for step in steps.each_step(self.flow.trace.script.top.steps)
        )
