"""The lists that one loop appends to, from before its first trip to after its last."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from rtckern.ir.dtypes import INT64
from rtckern.ir.linear import ZERO, Linear, Parameter, counter_to, product, upper_bound
from rtckern.ir.nest.statements import Buffer, Let, Place, Store
from rtckern.ir.nest.values import element, integer
from rtckern.ir.types import Type
from rtckern.loops.estimates import usual, usual_size
from rtckern.loops.translate.lists import ListCompiler, ListValue, NeedsColumns
from rtckern.loops.translate.numbers import LoopTrace
from rtckern.loops.unfit import Unfit

_MOST_SPARE = 128 << 20  # bytes of a list's room, unless the loop is sure to fill it
_FEWEST_TRIPS, _MOST_TRIPS = 16, 1 << 16  # of a round


class Growth(NamedTuple):
    """What a trip does to a list."""

    types: tuple[Type, ...] = ()
    most: Linear = ZERO  # items that it appends
    is_exact: bool = True  # whether each trip appends just so many


class GrowingList:
    """A list that a loop appends to. Creating this allocates the room for all the loop's items.

    If every trip appends the same number of items, the length follows from the counter, so the
    trips may still run in parallel."""

    def __init__(
        self,
        whole: ListValue,
        key: Hashable,
        growth: Growth,
        count: Linear | None,
        lists: ListCompiler,
        trace: LoopTrace,
        *,
        may_end_early: bool,
    ) -> None:
        if count is None:
            raise Unfit("it appends to a list, and has no count that bounds that")
        if not growth.types and whole.source is not None:
            key = whole.source
        self._trace, self._growth, self._trips = trace, growth, trace.greatest(count, ZERO)
        self._before = whole
        if growth.types and not whole.has_room:
            if whole.source is not None:
                raise NeedsColumns(whole.source, growth.types)
            whole = lists.with_room(whole, growth.types, product([self._trips, growth.most]))
            room = Linear.sum(product(each.shape) * each.dtype.itemsize for each in whole.columns)
            if (may_end_early or not growth.is_exact) and not trace.proves(-room + _MOST_SPARE):
                raise Unfit("a list would need room for far more items than it may get")
        self._first = whole._replace(
            has_room=bool(whole.has_room or growth.types), source=None if growth.types else key
        )
        self._length = None if growth.is_exact else Place(Buffer("length", INT64))
        if self._length:
            trace.region.statements.append(Store(self._length, integer(whole.rows)))

    def at(self, trips: Linear) -> ListValue:
        """Return the list after some trips."""
        first, added = self._first, product([trips, self._growth.most])
        most = first.most_rows + added
        rows = read_length(self._length, most, self._trace) if self._length else first.rows + added
        return first._replace(rows=rows, most_rows=most)

    def after(self) -> ListValue:
        return self.at(self._trips)._replace(
            has_room=self._before.has_room, source=self._before.source
        )

    def end_trip(self, head: ListValue, end: ListValue) -> Growth:
        """Store the new length, and return what the trip has turned out to do."""
        added, most = end.length - head.length, upper_bound(end.most - head.most)
        if most is None or end.columns != head.columns:
            raise Unfit("a list is replaced, or its length has no known bound")
        if list(map(id, end.loose[: len(head.loose)])) != list(map(id, head.loose)):
            raise Unfit("a list is replaced from trip to trip")
        if self._length:
            self._trace.region.statements.append(Store(self._length, integer(end.rows)))
        return Growth(
            self._growth.types or end.item_types, most, self._growth.is_exact and added == most
        )


def trips_in_a_round(growths: Iterable[Growth], trace: LoopTrace) -> Linear:
    """Return how many trips of a `while` loop its lists get room for. It is then launched again."""
    each_trip = sum(
        usual(growth.most) * usual_size(map(trace.linear, type.shape)) * type.dtype.itemsize
        for growth in growths
        for type in growth.types
    )
    # This leaves room for later rounds, and for other calls that share the plan.
    trips = int(_MOST_SPARE / 8 / max(each_trip, 1))
    return Linear.of(Parameter(min(max(trips, _FEWEST_TRIPS), _MOST_TRIPS), _MOST_TRIPS))


def read_length(register: Place, most: Linear, trace: LoopTrace) -> Linear:
    length = Linear.of(symbol := counter_to(most + 1, "length"))
    trace.region.statements.append(Let(symbol, element(register)))
    trace.region.facts += length, most - length
    return length
