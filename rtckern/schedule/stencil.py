"""The loop for inputs that lie side by side in one array, and for edges that need other code.

Such inputs are cut from one *window* of aligned loads. Vectors cover the interior, and each element
beside them has a thread of its own.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rtckern.ir.geometry import Box, Span, box_shape, whole_box
from rtckern.ir.shapes import VECTOR_BYTES, Shape, dense_strides, memory_order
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
from rtckern.util.integers import divide_up, round_up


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
    """Return the layout, or None if another loop does as well. `taps` are the inputs of the
    interior, which is `box` if that is given, and `others` are the rest."""
    operands = [tap.operand for tap in (*taps, *stores)]
    # An axis with edges must stay apart from the others, as it does for an iota along it.
    spans = {n: span for n, span in enumerate(box or ()) if span.size < shape[n]}
    markers = [
        Operand("", tuple(int(n == edged) for n in range(len(shape))), 0, 0) for edged in spans
    ]
    order = memory_order(shape, [stores[0].operand.strides])
    shape, operands_merged = merged(shape, [*operands, *others, *markers], order)
    inside = list(whole_box(shape))
    for marker, span in zip(
        operands_merged[len(operands_merged) - len(spans) :], spans.values(), strict=True
    ):
        inside[marker.strides.index(1)] = span
    both = [
        tap._replace(operand=operand)
        for tap, operand in zip((*taps, *stores), operands_merged, strict=False)
    ]
    planner = _Planner(shape, inside, both[: len(taps)], both[len(taps) :], statements)
    return planner.layout(
        operands_merged[len(both) : len(operands_merged) - len(spans)], has_interior=box is not None
    )


class _Planner:
    def __init__(
        self,
        shape: Shape,
        inside: Sequence[Span],
        taps: Sequence[Tap],
        stores: Sequence[Tap],
        statements: int,
    ) -> None:
        self._shape, self._inside, self._taps, self._stores = shape, inside, taps, stores
        self._tuning = tuning = tune([tap.operand for tap in (*taps, *stores)], statements)
        self._has_channels = self._are_channels()
        self._lead = lead = stores[0].operand
        width, lanes, row = tuning.width, inside[-1], shape[-1]
        # Channels take whole vectors end to end, so only the very last one may be partial.
        has_leftovers = lanes.size < row or (row % width and len(shape) > 1)
        if self._has_channels and (has_leftovers or not self._channels_fit(width)):
            width = 1
        self._width = width
        # Vectors start where the first output is aligned, which may differ from row to row.
        self._aligns = lead.strides[-1] == 1
        self._head = lead.misalignment // lead.itemsize % width if self._aligns else 0
        self._is_ragged = self._aligns and any(stride % width for stride in lead.strides[:-1])

    def layout(self, others: Sequence[Operand], *, has_interior: bool) -> Layout | None:
        shape, width, tuning, row = self._shape, self._width, self._tuning, self._shape[-1]
        windows = list(self._windows())
        is_shared = self._has_channels or any(len(window.taps) > 1 for window in windows)
        steps = [abs(tap.operand.strides[-1]) for tap in self._taps if tap.operand.is_streamed]
        if not (has_interior or is_shared) or max(steps, default=0) > tuning.most_tap_step:
            return None
        lanes = self._inside[-1] if width > 1 else Span(0, row)
        skipped = (0, width - 1) if self._is_ragged else (-(self._head + lanes.start) % width,)
        counts = [max((lanes.size - skip) // width, 0) for skip in skipped]
        vectors, singles = counts[0], row - counts[-1] * width
        band = self._band_rows(vectors)
        has_edges = has_interior or singles > 0 or band > 1
        is_small = math.prod(shape) < tuning.least_stencil
        if is_small or (has_edges and lanes.size < tuning.least_edged_row * width):
            return None

        taps, owners = [*self._taps, *self._stores], self._stride_owners()
        operands = [*(tap.operand for tap in taps), *others]
        builder = LayoutBuilder(shape, operands)
        if self._has_channels or not has_edges:
            slots = math.prod(shape[:-1]) * divide_up(row, width)
            builder.extents("extents", (*shape[:-1], divide_up(row, width)))
        else:
            slots = self._group_rows(builder, vectors, singles, band)
        builder.number(slots=slots, elements=math.prod(shape), row=row, head=self._head)
        builder.number(start=lanes.start, stop=lanes.start + lanes.size)
        builder.array("starts", [span.start for span in self._inside])
        builder.array("spans", box_shape(self._inside))
        builder.strides([operand for operand in operands if operand.name not in owners])
        axis, prefetched = self._prefetch(builder)
        layout = builder.finish(
            "stencil",
            divide_up(slots, THREADS),
            {
                operand.name: access_pattern(operand._replace(itemsize=0), width)
                for operand in operands
            },
            width=width,
            rank=len(shape),
            has_channels=int(self._has_channels),
            has_edges=int(has_edges),
            has_interior=int(has_interior),
            aligns=int(self._aligns),
            ahead_axis=axis,
            band_rows=band,
        )
        windows += [self._window([store]) for store in self._stores]
        loop = layout.loop._replace(
            windows=tuple(windows), prefetched=prefetched, shared_strides=tuple(owners.items())
        )
        return layout._replace(loop=loop)

    def _band_rows(self, vectors: int) -> int:
        """Return how many rows a block takes side by side. Where a row is also read for the one
        above or below it, a block of several finds it in the L1 cache, and not in the slower L2."""
        rows = self._tuning.band_rows
        if self._has_channels or len(self._shape) < 2 or vectors < THREADS // rows:
            return 1
        lines = defaultdict(list)  # the nearest row to each tap, by its buffer
        for tap in self._taps:
            if tap.operand.is_streamed and (pitch := tap.operand.strides[-2]):
                lines[tap.buffer].append((2 * tap.offset + pitch) // (2 * pitch))
        shares_rows = any(line + 1 in others for others in lines.values() for line in others)
        return rows if shares_rows else 1

    def _group_rows(self, builder: LayoutBuilder, vectors: int, singles: int, band: int) -> int:
        """Group the rows, and return the number of slots. A group has slots for all its vectors and
        then for its single elements, so that few warps have both."""
        rows, whole = math.prod(self._shape[:-1]), THREADS if band > 1 else 1
        group = round_up(min(max(self._tuning.group_slots // (vectors + singles), 1), rows), band)
        group_vectors = round_up(group * vectors, whole)
        slots = round_up(group_vectors + group * singles, whole)
        builder.extents("extents", (*self._shape[:-1], 1))
        builder.extents("slots_of", (slots, vectors, singles))
        builder.number(rows=rows, group_rows=group, group_vectors=group_vectors)
        return divide_up(rows, group) * slots

    def _stride_owners(self) -> dict[str, str]:
        """Map each operand that steps through an array as an earlier one does, to that one."""
        firsts: dict[tuple[str, Shape], str] = {}
        owners = {
            tap.operand.name: firsts.setdefault((tap.buffer, tap.operand.strides), tap.operand.name)
            for tap in (*self._taps, *self._stores)
        }
        return {name: owner for name, owner in owners.items() if name != owner}

    def _prefetch(self, builder: LayoutBuilder) -> tuple[int, tuple[str, ...]]:
        """Prefetch each array's last tap some steps ahead. Return the axis of those steps, and the
        taps."""
        streamed = (tap for tap in self._taps if tap.operand.is_streamed)
        lasts = {tap.buffer: tap.operand for tap in sorted(streamed, key=lambda tap: tap.offset)}
        for axis, stride in enumerate(self._lead.strides if lasts else ()):
            if stride and (steps := self._tuning.bytes_ahead // abs(stride * self._lead.itemsize)):
                builder.number(ahead=steps)
                return axis, tuple(last.name for last in lasts.values())
        return 0, ()

    def _are_channels(self) -> bool:
        """Tell whether the outputs of each array take turns to fill it. A block joins them in
        shared memory, since each alone would write parts of sectors."""
        arrays = self._stores_by_array()
        return (
            len(arrays) < len(self._stores)
            and self._channels_fit(1)
            and all(
                not stores[0].operand.misalignment
                and (store.offset, store.operand.strides)
                == (stores[0].offset + channel, dense_strides(self._shape, len(stores)))
                for stores in arrays
                for channel, store in enumerate(stores)
            )
        )

    def _channels_fit(self, width: int) -> bool:
        most = max(map(len, self._stores_by_array()))
        nbytes = sum(store.operand.itemsize for store in self._stores) * width * THREADS
        has_windows = width == 1 or most <= self._tuning.most_window_step
        return has_windows and nbytes <= 2 * self._tuning.tile_bytes

    def _stores_by_array(self) -> list[list[Tap]]:
        buffers = dict.fromkeys(store.buffer for store in self._stores)
        return [[store for store in self._stores if store.buffer == name] for name in buffers]

    def _windows(self) -> Iterator[Window]:
        tuning, run = self._tuning, list[Tap]()
        steps = range(1, tuning.most_window_step + 1) if self._width > 1 else ()
        loaded = (
            candidate
            for candidate in self._taps
            if candidate.operand.itemsize and candidate.operand.strides[-1] in steps
        )
        for tap in sorted(loaded, key=lambda tap: (tap.buffer, tap.operand.strides, tap.offset)):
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
        shift = step if self._aligns else 0
        is_known = not any((stride - shift * lead) % chunk for stride, lead in pairs)
        lead = (first.misalignment // first.itemsize - step * self._head) % chunk
        members = tuple((tap.operand.name, tap.offset - taps[0].offset) for tap in taps)
        return Window(
            members,
            min(max(step, 0), self._tuning.most_window_step),
            chunk,
            lead if is_known else -1,
        )
