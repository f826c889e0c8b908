"""Log a run's launches. Its arrays are handed out in a fixed order, so that addresses repeat."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rtckern.ir.script import Loop
from rtckern.ir.shapes import ArraySpec
from rtckern.runtime.context import Context
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.scripts.blocks import BlockRunner
from rtckern.runtime.scripts.host_values import without_weak
from rtckern.runtime.scripts.replay.events import Event, Launched
from rtckern.runtime.scripts.run import Left, Run
from rtckern.runtime.view import View

if TYPE_CHECKING:
    from rtckern.runtime.scripts.batches.batcher import Batcher
    from rtckern.runtime.scripts.linked_nests import NestCall, Outcome


@dataclass
class LoggingContext(Context):
    """This context logs each launch, and reuses each array that no variable holds any more."""

    variables: list[Any] = field(default_factory=list)
    spare_bytes: float = 0  # that it may still allocate
    events: list[Event] = field(default_factory=list)
    is_abandoned: bool = False  # Once it is, it keeps and reuses nothing.
    arrays: list[View] = field(default_factory=list)
    scratches: list[View] = field(default_factory=list)
    _busy: set[int] = field(default_factory=set)  # the ids of the arrays that the step may not take

    def abandon(self) -> None:
        self.is_abandoned, self.arrays, self.scratches = True, [], []
        self.events.clear()

    def owns(self, value: Any) -> bool:
        return any(view.array is without_weak(value) for view in self.arrays)

    def begin_step(self) -> None:
        self._busy = {id(without_weak(value)) for value in self.variables}

    def empty(self, spec: ArraySpec) -> View:
        alike = (view for view in self.arrays if view.spec == spec)
        return self._taken(alike) or self._added(self.arrays, super().empty(spec))

    def scratch(self, nbytes: int) -> View:
        large = (view for view in self.scratches if view.spec.nbytes >= nbytes)
        return self._taken(large) or self._added(self.scratches, super().scratch(nbytes))

    def note_launch(
        self, executable: Any, values: Mapping[str, Any], views: Mapping[str, View]
    ) -> None:
        if not self.is_abandoned:
            self.events.append(Launched(executable, values, views))

    def _taken(self, views: Iterable[View]) -> View | None:
        view = next((view for view in views if id(view.array) not in self._busy), None)
        if view:
            self._busy.add(id(view.array))
        return view

    def _added(self, views: list[View], new: View) -> View:
        views.append(new)
        self._busy.add(id(new.array))
        self.spare_bytes -= new.spec.nbytes
        if self.spare_bytes < 0 or self.is_abandoned:
            self.abandon()
        return new


class LoggedRun(Run):
    """This run continues another, shares its variables, and logs every launch."""

    def __init__(self, run: Run, context: Context, spare_bytes: float) -> None:
        vars(self).update(vars(run))
        self._log = self._context = LoggingContext(
            context.device, context.stream, context.library, False, None, self._values, spare_bytes
        )

    def _run_block(self, runner: BlockRunner, inputs: list[Any]) -> None:
        self._log.begin_step()
        super()._run_block(runner, inputs)

    def _call(self, dispatcher: Dispatcher, operands: Sequence[Any]) -> Any:
        if self._log.is_abandoned:
            return super()._call(dispatcher, operands)
        return dispatcher.call_in(self._log, operands)

    def _launch(self, call: "NestCall") -> "Outcome":
        self._log.begin_step()
        if call.linked.has_lists:
            self._log.abandon()
        return super()._launch(call)

    def _by_host(self, loop: Loop) -> Left:
        """Stop logging at a loop that the host drives, so that it can become a graph itself."""
        self._log.abandon()
        return super()._by_host(loop)

    def _in_batches(self, loop: Loop, batcher: "Batcher") -> Left:
        self._log.abandon()
        return super()._in_batches(loop, batcher)
