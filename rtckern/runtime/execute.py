"""Run a call on views: set aside what overlaps, allocate, order the streams, and launch."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rtckern.arrays.numpy_arrays import NUMPY
from rtckern.arrays.own_arrays import OWN
from rtckern.arrays.view import View
from rtckern.dtypes import UINT8
from rtckern.errors import BadValue
from rtckern.graph.parse import parse
from rtckern.runtime.arguments import Options
from rtckern.runtime.operands import Site, request_for
from rtckern.runtime.overlap import overlaps
from rtckern.runtime.pipeline import run_through_gpu
from rtckern.runtime.plan import Plan, Planner
from rtckern.shapes import ArraySpec, dense_spec, memory_order
from rtckern.targets.cuda.gpu import Gpu


class Outcome(NamedTuple):
    results: list[View]
    plan: Plan | None  # None if the arrays could not be used where they are


def execute(
    planner: Planner,
    operands: Sequence[Any],
    outs: Sequence[View | None],
    options: Options,
    site: Site,
) -> Outcome:
    """`operands` are views and scalars. Nothing is written until nothing can be refused."""
    plan, arguments = planner.plan(request_for(operands, outs, options, site.library), operands)
    entangled = _entangled_operands(plan, [*operands, *outs], len(operands))
    awkward = {
        n for n, it in enumerate([*operands, *outs]) if isinstance(it, View) and not it.is_plain
    }
    if entangled or awkward:
        return Outcome(
            _execute_on_copies(planner, operands, outs, options, site, entangled | awkward), None
        )

    results = [
        out or site.library.empty(spec, site.memory, site.stream)
        for out, spec in zip(outs, plan.results, strict=True)
    ]
    extras = [_empty(spec, site) if start is None else start for spec, start in plan.extras]
    slots = [*operands, *results, *arguments, *extras]
    if site.is_host and isinstance(site.device, Gpu):
        run_through_gpu(planner, plan, slots, site.device)
    else:
        routine = planner.routine(plan, site.device)
        slots += [_empty(spec, site) for spec, _ in routine.scratch]
        views = [it for it in slots if isinstance(it, View)]
        values = [it.pointer if isinstance(it, View) else it for it in slots]
        with site.device.ordered(
            site.stream,
            [view.block for view in views if view.block is not None],
            [view.stream for view in views if view.stream is not None],
            [view.borrowed for view in views if view.borrowed is not None],
        ):
            routine.run(values, site.stream)
    return Outcome(results, plan)


def _entangled_operands(plan: Plan, slots: Sequence[Any], first_out: int) -> set[int]:
    """The operands that a write could change before they are read."""
    entangled = set()
    for hazard in plan.hazards:
        out, other = slots[hazard.out], slots[hazard.other]
        distance = other.pointer - out.pointer
        if hazard.is_met(distance) and overlaps(out.spec, other.spec, distance):
            if hazard.other >= first_out:
                first, second = hazard.other - first_out, hazard.out - first_out
                raise BadValue(f"out[{first}] and out[{second}] overlap; give each its own memory")
            entangled.add(hazard.other)
    return entangled


def _execute_on_copies(
    planner: Planner,
    operands: Sequence[Any],
    outs: Sequence[View | None],
    options: Options,
    site: Site,
    copied: set[int],
) -> list[View]:
    slots: list[Any] = [*operands, *outs]
    for number in sorted(copied):
        original = slots[number]
        shape, strides, dtype, _ = original.spec
        slots[number] = _empty(dense_spec(shape, dtype, memory_order(shape, [strides])), site)
        if number < len(operands) or options.accumulate:
            _copy(original, slots[number], site)
    results, _ = execute(planner, slots[: len(operands)], slots[len(operands) :], options, site)
    for number, out in enumerate(outs):
        if out and len(operands) + number in copied:
            _copy(results[number], out, site)
            results[number] = out
    return results


def _empty(spec: ArraySpec, site: Site) -> View:
    """A temporary. A library that has streams also keeps it safe on them, and within graphs."""
    if site.is_host:
        return NUMPY.empty(spec, None, site.stream)
    library = site.library if site.library.guard else OWN
    return library.empty(spec, site.device, site.stream)


def _copy(source: View, target: View, site: Site) -> None:
    if site.is_host:
        np.copyto(target.as_numpy(), source.as_numpy())
        return
    if not (source.is_plain and target.is_plain):
        source, target = _as_bytes(source), _as_bytes(target)
    execute(_copier(), [source], [target], Options((target,), (None,)), site)


def _as_bytes(view: View) -> View:
    shape, strides, dtype, misalignment = view.spec
    spec = ArraySpec((*shape, dtype.itemsize), (*strides, 1), UINT8, misalignment)
    return dataclasses.replace(view, spec=spec)


@functools.cache
def _copier() -> Planner:
    return Planner(parse("x"), fast_math=False)
