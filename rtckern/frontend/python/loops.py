"""`for` and `while`. A short loop is unrolled, so that its trips fuse. Any other is *staged*: its
body is traced once, and becomes a loop of the script."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from rtckern.errors import BadValue
from rtckern.frontend.aliasing import VariableCell
from rtckern.frontend.frames import present_site, users_line
from rtckern.frontend.python.branches import branch
from rtckern.frontend.python.counting import Counted, as_counted
from rtckern.frontend.python.flow import Construct, DeadEnd
from rtckern.frontend.python.joins import Head, Join
from rtckern.frontend.python.lists import closed
from rtckern.frontend.python.merging import held_in
from rtckern.frontend.script.builder import Region
from rtckern.frontend.script.variation import FIXED, Facet, Variation
from rtckern.frontend.tracer import Tracer, is_unknown
from rtckern.ir import script as steps

SHORT = 32  # trips
_MOST_NESTED_TRIPS = 128  # of a nest of short loops
_MOST_UNROLLED_NODES = 4000
_LEAST_SWEEP, _MOST_UNROLLED_PARTS = 8, 15  # trips; and parts of arrays, since each takes a launch
_MOST_PLAIN_TRIPS = 10_000  # of a loop that does nothing to arrays, or whose counter Python needs
_MOST_TRIPS = 1_000_000  # of one that cannot be staged


class Loop(Construct):
    def __init__(self) -> None:
        super().__init__()
        self._trace, self._decisions = self.flow.trace, self.flow.trace.decisions
        self._site, self._line = present_site(), users_line()
        # `break` goes to the first, the last trip to the second, and `continue` to the third.
        self._left, self._ended, self._trip = Join(self), Join(self), Join(self)
        self._is_staged = self._has_ended = False

    @property
    def is_conditional(self) -> bool:  # type: ignore[override]
        return self._is_staged or bool(self._left.edges or self._ended.edges or self._trip.edges)

    @property
    def choice(self) -> Variation:  # type: ignore[override]
        trips = Variation(Facet.VALUE, frozenset([self._site])) if self._is_staged else FIXED
        return Variation.of_all([trips, self._left.choice, self._ended.choice, self._trip.choice])

    def over(self, items: Iterable[Any]) -> Iterator[Any]:
        counted = as_counted(items) if self._may_stage() else None
        if counted is None:
            if isinstance(items, Counted) and self._site in self._decisions.unrolled:
                self._limit(operator.index(items.count))
            yield from self._unrolled(closed(items))
        elif self._is_short(counted.count):
            count = operator.index(counted.count)
            yield from self._unrolled(items, count, partial(self._staged, counted))
        else:
            yield from self._staged(counted)
        self.is_reachable = self._ended.close(self.is_reachable)

    def forever(self) -> Iterator[None]:
        if self._may_stage() and self._site in self._decisions.staged:
            yield from self._staged(None)
        else:
            stage = partial(self._staged, None) if self._may_stage() else None
            yield from self._unrolled(itertools.repeat(None), None, stage)
        self.is_reachable = self._ended.close(self.is_reachable)

    def goes_on(self, condition: Any) -> bool:
        test = branch(condition)
        if test.takes(True):
            with test:
                pass
        if test.takes(False):
            with test:
                self._jump(self._ended, "end")
                self._has_ended = True
        test.close()
        return not self._has_ended

    def leave(self) -> None:
        self._jump(self._left, "break")

    def end_trip(self) -> None:
        self._jump(self._trip, "continue")

    def runs_else(self) -> bool:
        return self._has_ended and self.is_reachable

    def close(self) -> None:
        if not self._left.close(self.is_reachable):
            raise DeadEnd

    def _jump(self, join: Join, word: str) -> None:
        self.flow.jump(self, partial(join.arrive, jump=(word, users_line())))

    def _may_stage(self) -> bool:
        return self._trace.can_stage and self._site not in self._decisions.unrolled

    def _is_short(self, count: Any) -> bool:
        """Tell whether to begin by unrolling. A plain count may mean a loop on plain values."""
        if is_unknown(count):
            return False
        is_plain = not isinstance(count, Tracer)
        return self._site not in self._decisions.staged and (is_plain or bool(count <= SHORT))

    def _limit(self, trips: int) -> None:
        """Refuse a loop that has to be unrolled, and is too long for that."""
        if refusal := self._decisions.unrolled.get(self._site):
            if trips > _MOST_PLAIN_TRIPS or (trips > SHORT and self._ended.edges):
                raise refusal
        elif trips > _MOST_TRIPS:
            raise BadValue(f"a loop that has to be unrolled takes over {_MOST_TRIPS:,} trips")

    def _unrolled(
        self,
        items: Iterable[Any],
        count: int | None = None,
        stage: Callable[[], Iterator[Any]] | None = None,
    ) -> Iterator[Any]:
        trace, flow = self._trace, self.flow
        start, keys = (trace.node_count, trace.script.cuts, flow.trips), 0
        for trips, item in enumerate(items, start=1):
            flow.trips += 1
            yield from self._one_trip(item)
            if self._has_ended or not self.is_reachable:
                break
            self._limit(trips)
            now = trace.node_count, trace.script.cuts, flow.trips
            keys, earlier_keys = len(trace.assigned_keys), keys
            is_sweep = trips == 2 and _is_sweep(count, keys - earlier_keys)
            if stage and (
                is_sweep or _is_worth_staging(trips, count, *np.subtract(now, start).tolist())
            ):
                # This pass goes on only to learn what the trips change.
                self._decisions.staged.add(self._site)
                self._decisions.is_outdated = True
                yield from stage()
                break
        self._has_ended = True

    def _one_trip(self, item: Any) -> Iterator[Any]:
        self._trip = Join(self)
        yield item
        self.is_reachable = self._trip.close(self.is_reachable)

    def _staged(self, counted: Counted | None) -> Iterator[Any]:
        first = yield from self._peeled(counted)
        if not self.is_reachable or self._has_ended:
            self._has_ended = True
            return
        trace, script = self._trace, self._trace.script
        count = None if counted is None else held_in(trace, counted.count - first)
        self._is_staged = True
        head = Head(self, self._site)
        loop = steps.Loop(script.variable("trip"), count, self._line, script.variable("trips"))
        script.add(loop)
        outside = script.region
        script.move_to(Region(loop.body, outside))
        trace.staged_loops.append(self._site)
        cell = VariableCell(trace, loop.counter, trace.constant(0), self.choice, is_scalar=True)
        counter = Tracer(trace, cell)
        yield from self._one_trip(
            counted and counted.item_at(counter + first if first else counter)
        )
        if self.is_reachable:
            head.come_back()
        trace.staged_loops.pop()
        script.move_to(outside)
        head.snapshot.restore()
        self._is_staged, self._has_ended, self.is_reachable = False, True, counted is not None

    def _peeled(self, counted: Counted | None) -> Any:
        """Run the trips in which a value still changes its kind, and return their number."""
        peeled = self._decisions.peeled[self._site]
        for number in range(peeled):
            if counted:
                with self:
                    self.goes_on(counted.count > number)
            if self._has_ended or not self.is_reachable:
                break
            yield from self._one_trip(counted and counted.item_at(number))
        return peeled


def _is_worth_staging(trips: int, count: int | None, nodes: int, cuts: int, all_trips: int) -> bool:
    """Judge a loop by its first trips, which have added some nodes and ended some blocks."""
    expected = trips if count is None else count
    if cuts:
        return count is None or count > 1
    if not nodes:
        return trips >= _MOST_PLAIN_TRIPS
    is_large = (
        all_trips * expected > _MOST_NESTED_TRIPS * trips
        or nodes * expected > _MOST_UNROLLED_NODES * trips
    )
    return expected > SHORT or (is_large and expected > 1)


def _is_sweep(count: int | None, new_keys: int) -> bool:
    """Tell whether a loop assigns to many parts of arrays, as one over the levels of a grid does.
    `new_keys` counts the subscripts that its second trip assigns to and its first does not."""
    return count is not None and count >= _LEAST_SWEEP and count * new_keys > _MOST_UNROLLED_PARTS
