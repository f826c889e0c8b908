"""The loop for inputs that lie side by side in one array, and for edges that need other code.

Such inputs are cut from one *window* of aligned loads. Vectors cover the interior, and each element
beside them has a thread of its own.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rtckern.ops.indexing.movement import Box
from rtckern.schedule.layout import (
    THREADS,
    Layout,
    LayoutBuilder,
    Operand,
    Window,
    access_pattern,
    merged,
)
from rtckern.schedule.tuning import tune
from rtckern.shapes import VECTOR_BYTES, Shape, dense_strides, divide_up, memory_order


class Tap(NamedTuple):
    operand: Operand
    buffer: str
    offset: int  # in elements


def plan_stencil(
    shape: Shape,
    box: Box | None,
    taps: Sequence[Tap],
    stores: Sequence[Tap],
    others: Sequence[Operand],
    statements: int,
) -> Layout | None:
    """`taps` are the inputs of the interior, which is `box` if that is given, and `others` the
    rest. None if another loop does as well."""
    operands = [it.operand for it in (*taps, *stores)]
    # An axis with edges must stay apart from the others, as it does for an iota along it.
    spans = {n: it for n, it in enumerate(box or ()) if len(it) < shape[n]}
    markers = [Operand("", tuple(int(n == it) for n in range(len(shape))), 0, 0) for it in spans]
    order = memory_order(shape, [stores[0].operand.strides])
    shape, found = merged(shape, [*operands, *others, *markers], order)
    inside = list(map(range, shape))
    for marker, span in zip(found[len(found) - len(spans) :], spans.values(), strict=True):
        inside[marker.strides.index(1)] = span
    both = [it._replace(operand=own) for it, own in zip((*taps, *stores), found, strict=False)]
    planner = _Planner(shape, inside, both[: len(taps)], both[len(taps) :], statements)
    return planner.layout(found[: len(found) - len(spans)], has_interior=box is not None)


class _Planner:
    def __init__(
        self,
        shape: Shape,
        inside: Sequence[range],
        taps: Sequence[Tap],
        stores: Sequence[Tap],
        statements: int,
    ) -> None:
        self._shape, self._inside, self._taps, self._stores = shape, inside, taps, stores
        self._tuning = tuning = tune([it.operand for it in (*taps, *stores)], statements)
        self._channels = self._count_channels()
        self._lead = lead = stores[0].operand
        width, lanes, row = tuning.width, inside[-1], shape[-1]
        # Channels take whole vectors end to end, so only the very last one may be partial.
        has_leftovers = len(lanes) < row or (row % width and len(shape) > 1)
        if self._channels > tuning.most_window_step or (self._channels and has_leftovers):
            width = 1
        self._width = width
        # Vectors start where the first output is aligned, which may differ from row to row.
        self._aligns = lead.strides[-1] == 1
        self._head = lead.misalignment // lead.itemsize % width * self._aligns
        self._is_ragged = self._aligns and any(it % width for it in lead.strides[:-1])

    def layout(self, operands: Sequence[Operand], *, has_interior: bool) -> Layout | None:
        shape, width, tuning, row = self._shape, self._width, self._tuning, self._shape[-1]
        windows = list(self._windows())
        is_shared = self._channels or any(len(it.taps) > 1 for it in windows)
        steps = [abs(it.operand.strides[-1]) for it in self._taps if it.operand.is_streamed]
        if not (has_interior or is_shared) or max(steps, default=0) > tuning.most_tap_step:
            return None
        lanes = self._inside[-1] if width > 1 else range(row)
        skipped = width - 1 if self._is_ragged else -(self._head + lanes.start) % width
        vectors = max((len(lanes) - skipped) // width, 0)
        slots = divide_up(row, width) if self._channels else row - vectors * (width - 1)
        has_edges = has_interior or slots > vectors or self._is_ragged
        is_small = math.prod(shape) < tuning.least_stencil
        if is_small or (has_edges and len(lanes) < tuning.least_edged_row * width):
            return None

        grid = (*shape[:-1], slots)
        builder = LayoutBuilder(shape, operands)
        builder.number(
            slots=math.prod(grid), row=row, head=self._head, start=lanes.start, stop=lanes.stop
        )
        builder.number(elements=math.prod(shape))
        builder.extents("extents", grid)
        builder.array("starts", [it.start for it in self._inside])
        builder.array("spans", list(map(len, self._inside)))
        builder.strides(operands)
        patterns = {it.name: access_pattern(it._replace(itemsize=0), width) for it in operands}
        constants = {"width": width, "rank": len(shape), "channels": self._channels}
        constants |= {"has_edges": int(has_edges), "aligns": int(self._aligns)}
        layout = builder.finish(
            "stencil", divide_up(math.prod(grid), THREADS), patterns, "", **constants
        )
        stores = [self._window([it]) for it in self._stores]
        return layout._replace(loop=layout.loop._replace(windows=(*windows, *stores)))

    def _count_channels(self) -> int:
        """How many outputs take turns to fill one run of memory, or 0. A block joins them in shared
        memory, since each alone would write parts of sectors."""
        first, count = self._stores[0], len(self._stores)
        wanted = [
            (first.buffer, first.offset + n, dense_strides(self._shape, count))
            for n in range(count)
        ]
        are_channels = wanted == [(it.buffer, it.offset, it.operand.strides) for it in self._stores]
        fits = count * first.operand.itemsize * THREADS <= self._tuning.tile_bytes * 2
        return count * (count > 1 and are_channels and fits and not first.operand.misalignment)

    def _windows(self) -> Iterator[Window]:
        tuning, run = self._tuning, list[Tap]()
        steps = range(1, tuning.most_window_step + 1) if self._width > 1 else ()
        loaded = (
            it for it in self._taps if it.operand.itemsize and it.operand.strides[-1] in steps
        )
        for tap in sorted(loaded, key=lambda it: (it.buffer, it.operand.strides, it.offset)):
            is_alike = run and (run[0].buffer, run[0].operand.strides) == (
                tap.buffer,
                tap.operand.strides,
            )
            if run and not (is_alike and tap.offset - run[0].offset <= tuning.most_window_reach):
                yield self._window(run)
                run = []
            run.append(tap)
        yield from [self._window(run)] if run else ()

    def _window(self, taps: Sequence[Tap]) -> Window:
        first = taps[0].operand
        *outer, step = first.strides
        chunk = min(self._width, VECTOR_BYTES // first.itemsize)
        pairs = zip(outer, self._lead.strides, strict=False)
        is_known = not any((own - step * lead * self._aligns) % chunk for own, lead in pairs)
        lead = (first.misalignment // first.itemsize - step * self._head) % chunk
        members = tuple((it.operand.name, it.offset - taps[0].offset) for it in taps)
        return Window(
            members,
            min(max(step, 0), self._tuning.most_window_step),
            chunk,
            lead if is_known else -1,
        )
