"""Choose a loop for each pass. A reduction may take several launches."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from rtckern.codegen.body import Body, accumulator
from rtckern.codegen.flat import plan_flat
from rtckern.codegen.fold import plan_fold
from rtckern.codegen.layout import Layout, Loop, Port, merged
from rtckern.codegen.parameters import grid_for
from rtckern.codegen.reduction import Reduction
from rtckern.codegen.rows import plan_rows
from rtckern.codegen.schedule import Access, Extra, Pass
from rtckern.codegen.slabs import plan_slabs
from rtckern.codegen.step_shapes import without_axes
from rtckern.codegen.tiles import plan_tiles
from rtckern.codegen.tuning import Tuning, tune
from rtckern.shapes import Form, Shape, dense_form, memory_order, strides_within
from rtckern.source_text import Grid


class Launch(NamedTuple):
    body: Body
    loop: Loop
    grid: Grid
    slots: tuple[int, ...]  # of the values that the grid packs


def plan_launches(
    passes: Sequence[Pass], forms: Sequence[Form | None], *, even_if_empty: bool = False
) -> tuple[list[Launch], list[Extra]]:
    """The launches, and the temporaries that they need in the slots after those of `forms`."""
    all_forms = list(forms)
    launches = []
    for whole in passes:
        if even_if_empty or whole.has_results:
            launches += _plan_pass(whole, all_forms)
    return launches, [Extra(form) for form in all_forms[len(forms) :] if form]


def _plan_pass(work: Pass, forms: list[Form | None]) -> list[Launch]:
    def port(name: str, access: Access, is_counter: bool = False) -> Port:
        form = forms[access.slot]
        assert form is not None
        size = form.dtype.itemsize
        strides = strides_within(form, access.shape, len(work.shape))
        return Port(
            name, tuple(n // size for n in strides), size * (not is_counter), form.misalignment
        )

    body = work.body
    inputs = [port(f"in{n}", it, body.inputs[n].is_counter) for n, it in enumerate(work.reads)]
    outputs = [port(f"out{n}", access) for n, access in enumerate(work.writes)]
    if work.axes is not None:
        return _plan_reduction(work, work.axes, inputs, outputs, forms)
    order = memory_order(work.shape, [outputs[0].strides])
    shape, ports = merged(work.shape, [*inputs, *outputs], order)
    given = shape, ports[: len(inputs)], ports[len(inputs) :], tune(ports, len(body.statements))
    return [_launch(work, plan_tiles(*given) or plan_flat(*given) or plan_rows(*given))]


def _plan_reduction(
    work: Pass, axes: Shape, inputs: list[Port], outputs: list[Port], forms: list[Form | None]
) -> list[Launch]:
    pairs = zip(outputs, work.body.outputs, strict=True)
    totals = {port: out.reducer.dtype for port, out in pairs if out.reducer}
    stores = [port for port in outputs if port not in totals]
    inputs, stores = (_without_unit_axes(work, ports) for ports in (inputs, stores))
    tuning = tune([*inputs, *stores], len(work.body.statements))
    accumulator_bytes = sum(accumulator(dtype).itemsize for dtype in totals.values())
    reduction = Reduction.of(work.shape, axes, inputs, stores, list(totals), accumulator_bytes)

    if outer := _outer_axes_first(work.shape, axes, reduction, tuning):
        shape = without_axes(work.shape, outer, keepdims=True)
        inner = tuple(axis for axis in axes if axis not in outer)
        first, second = work._replace(axes=outer).split(shape, inner, len(forms))
        forms += [dense_form(shape, dtype, reduction.order) for dtype in totals.values()]
        return [*_plan_pass(first, forms), *_plan_pass(second, forms)]
    if layout := plan_slabs(reduction, tuning):
        return [_launch(work, layout)]
    layout, parts, is_part_fastest = plan_fold(reduction, tuning)
    if parts == 1:
        return [_launch(work, layout)]
    shape = (parts, *without_axes(work.shape, axes, keepdims=True))
    order = [axis + 1 for axis in reduction.order]
    order.insert(len(order) if is_part_fastest else 0, 0)
    first, second = work.split(shape, (0,), len(forms))
    forms += [dense_form(shape, dtype, order) for dtype in totals.values()]
    return [_launch(first, layout), *_plan_pass(second, forms)]


def _outer_axes_first(shape: Shape, axes: Shape, reduction: Reduction, tuning: Tuning) -> Shape:
    """The axes to fold in a pass of their own, if any. Where short runs alternate with kept axes,
    as in a batch norm, vectors do better across the runs, which are folded in what is left."""
    order = [axis for axis in reduction.order if shape[axis] != 1]
    outer = tuple(sorted(itertools.takewhile(axes.__contains__, order)))
    has_short_runs = reduction.is_along and reduction.folded[-1] <= tuning.most_short_run
    is_long = math.prod(shape[axis] for axis in outer) >= tuning.least_outer_run
    return outer if has_short_runs and is_long and len(outer) < len(order) else ()


def _without_unit_axes(work: Pass, ports: Sequence[Port]) -> list[Port]:
    """A stride along an axis of size 1 is never used, so it must not look like a broadcast."""
    return [
        port._replace(
            strides=tuple(s if n != 1 else 1 for n, s in zip(work.shape, port.strides, strict=True))
        )
        for port in ports
    ]


def _launch(work: Pass, layout: Layout) -> Launch:
    slots = (*(access.slot for access in (*work.reads, *work.writes)), *work.arguments)
    return Launch(work.body, layout.loop, grid_for(work.body, layout, work.divisor), slots)
