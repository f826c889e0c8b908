"""Give a loop's trips their arrays in a fixed order, so that the addresses soon repeat."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rtckern.ir.shapes import ArraySpec
from rtckern.runtime.context import Context
from rtckern.runtime.scripts.host_values import without_weak
from rtckern.runtime.scripts.replay.events import Event, Launched
from rtckern.runtime.view import View


@dataclass
class LoggingContext(Context):
    """It logs each launch, and reuses each array that no variable holds any more."""

    variables: list[Any] = field(default_factory=list)
    spare_bytes: float = 0  # that it may still allocate
    events: list[Event] = field(default_factory=list)
    is_abandoned: bool = False  # Once it is, it keeps and reuses nothing.
    _arrays: list[View] = field(default_factory=list)
    _scratches: list[View] = field(default_factory=list)
    _busy: set[int] = field(default_factory=set)  # the ids of the arrays that the step may not take

    def abandon(self) -> None:
        self.is_abandoned, self._arrays, self._scratches = True, [], []
        self.events.clear()

    def begin_step(self) -> None:
        self._busy = {id(without_weak(value)) for value in self.variables}

    def empty(self, spec: ArraySpec) -> View:
        alike = (view for view in self._arrays if view.spec == spec)
        return self._taken(alike) or self._added(self._arrays, super().empty(spec))

    def scratch(self, nbytes: int) -> View:
        large = (view for view in self._scratches if view.spec.nbytes >= nbytes)
        return self._taken(large) or self._added(self._scratches, super().scratch(nbytes))

    def note_launch(
        self, executable: Any, values: Mapping[str, Any], views: Collection[View]
    ) -> None:
        if not self.is_abandoned:
            self.events.append(Launched(executable, values, list(views)))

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
