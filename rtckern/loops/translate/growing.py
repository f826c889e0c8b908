"""The lists that one loop appends to, from before its first trip to after its last."""

from collections.abc import Hashable
from typing import NamedTuple

from rtckern.ir.dtypes import INT64
from rtckern.ir.linear import ZERO, Linear, counter_to, product, upper_bound
from rtckern.ir.nest.statements import Buffer, Let, Place, Store
from rtckern.ir.nest.values import element, integer
from rtckern.ir.types import Type
from rtckern.loops.translate.lists import ListCompiler, ListValue, NeedsColumns
from rtckern.loops.translate.numbers import LoopTrace
from rtckern.loops.unfit import Unfit


class Growth(NamedTuple):
    """What a trip does to a list."""

    types: tuple[Type, ...] = ()
    most: Linear = ZERO  # items that it appends
    is_exact: bool = True  # whether each trip appends just so many


class GrowingList:
    """Making it makes the room. Where each trip appends as many items, a list's length follows from
    the counter, and does not keep the trips in order."""

    def __init__(
        self,
        whole: ListValue,
        key: Hashable,
        growth: Growth,
        count: Linear | None,
        lists: ListCompiler,
        trace: LoopTrace,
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


def read_length(register: Place, most: Linear, trace: LoopTrace) -> Linear:
    length = Linear.of(symbol := counter_to(most + 1, "length"))
    trace.region.statements.append(Let(symbol, element(register)))
    trace.region.facts += length, most - length
    return length
