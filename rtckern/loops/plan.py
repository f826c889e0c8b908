"""Plan one of a script's loops as a kernel, or say why the host should drive it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from rtckern.ir.linear import Linear
from rtckern.ir.nest.queries import buffers_in, walk
from rtckern.ir.nest.rewrites import with_places
from rtckern.ir.nest.statements import Body, Buffer, Check, Crew, For, Nest, Spread, Store
from rtckern.ir.script import (
    Block,
    Branch,
    HostCall,
    Live,
    Loop,
    Looping,
    Script,
    Section,
    Step,
    Variable,
    bodies_of,
    each_step,
)
from rtckern.loops.dependences import Context
from rtckern.loops.estimates import usual, usual_trips, with_free_counts
from rtckern.loops.mapping.launches import Finished, Launch, cpu_launch, finished, gpu_launches
from rtckern.loops.optimise.lanes import in_lanes
from rtckern.loops.optimise.simplify import without_dead_code
from rtckern.loops.optimise.ways import Optimiser, Way
from rtckern.loops.purposes import Backward, Output, Purpose
from rtckern.loops.reverse.requests import outputs_to_keep, with_gradient
from rtckern.loops.solver import host_number
from rtckern.loops.translate.nests import Built, build
from rtckern.loops.translate.python_numbers import TOO_WIDE
from rtckern.loops.unfit import LargeTrips, Unfit
from rtckern.targets.chip import Chip
from rtckern.transforms.call_type import CallType, Modes

# What the host takes for a step, in nanoseconds.
_BLOCK, _BLOCK_AT_NEW_PLACES, _BLOCK_OF_NEW_SIZES = 8_000, 30_000, 150_000
_WAIT, _INNER_LOOP = 25_000, 80_000
_SLOWER_THAN_TUNED = 3  # A trip of this many times the host's overhead hides that overhead.

_MOST_TRIPS_FOR_WIDE_INTEGERS = 10_000
_PRICE_OF_ATOMICS = 3
_PRICE_OF_A_CREW = 5000  # nanoseconds, so that a short loop takes the same kernel as a long one
_CPU_WAYS = frozenset([Way.INTERCHANGE])


class Machine(NamedTuple):
    chip: Chip | None  # None for the CPU
    has_whole_card: bool = True  # whether a kernel can count on all the chip's processors


class Request(NamedTuple):
    inputs: Mapping[Variable, Any]  # as `build` takes them
    machine: Machine
    modes: Modes
    purpose: Purpose | Backward


class NestPlan(NamedTuple):
    nest: Nest
    built: Built
    launch: Launch
    blocks: Linear
    scratch_bytes: Linear
    shared_bytes: Linear
    kept: frozenset[Output]  # what a backward pass will read


def plan_loop(
    loop: Looping, script: Script, writable: Live, request: Request, call: CallType, name: str
) -> NestPlan:
    inputs, machine, modes, purpose = request
    translated = partial(build, loop, script, writable, inputs, call)
    if isinstance(purpose, Backward):
        built = with_gradient(translated(is_for_gpu=False, is_differentiated=True), purpose)
        name += "_backward"
    else:
        built = translated(is_for_gpu=machine.chip is not None, is_differentiated=False)
    if not (body := without_dead_code(built.body)):
        raise Unfit("it does nothing on the device", loop.line)
    _refuse_wide_integers(loop, body)
    ways = set(Way if machine.chip else _CPU_WAYS)
    if modes.is_deterministic:
        ways.discard(Way.FLOAT_ATOMICS)
    if not call.fast_math:
        ways.discard(Way.SCAN)
    if isinstance(loop, Section) and not isinstance(purpose, Backward):
        launch = _section_launch(body, built, machine)
        if Way.SCAN in ways and _is_quicker_as_scan(body, launch, machine):
            raise Unfit("its lanes are so few that a recurrence is quicker as a scan")
    else:
        versions = list(map(without_dead_code, _versions(body, ways)))
        if isinstance(purpose, Backward):
            lanes = _in_lanes(body)[1]
        else:
            lanes = in_lanes(versions[0]) if len(versions[0]) > 1 else None
        versions += [(lanes,)] if lanes else []
        launch = min(_launches(versions, machine), key=_penalised_time)
        if purpose is Purpose.IN_PLACE and machine.chip and isinstance(loop, Loop):
            _refuse_large_trips(loop, launch, built)
    kept = frozenset[Output]()
    if purpose is Purpose.RECORDED:
        kept = outputs_to_keep(translated(is_for_gpu=False, is_differentiated=True))
    done: Finished = finished(launch, machine.chip)
    nest = Nest(
        name, done.body, launch.crew, launch.shape.threads,
        [argument.dtype for argument in built.arguments], call.fast_math,
        all(map(_is_small, buffers_in(done.body))), done.scratch, done.on_chip.offsets,
        done.on_chip.row_bytes,
    )  # fmt: skip
    return NestPlan(nest, built, launch, done.blocks, done.scratch_bytes, done.on_chip.nbytes, kept)


def _penalised_time(launch: Launch) -> float:
    """Prefer a launch that gives the same bits on every run, unless it is far slower."""
    stores = (statement for statement in walk(launch.body) if isinstance(statement, Store))
    varies = any(store.is_atomic and not store.place.buffer.dtype.is_integer for store in stores)
    time = launch.time + (0 if launch.crew is Crew.INDEPENDENT else _PRICE_OF_A_CREW)
    return time * (_PRICE_OF_ATOMICS if varies else 1)


def _versions(body: Body, ways: set[Way]) -> Iterator[Body]:
    """Yield a nest with all its rearrangements, and with each left out in turn."""
    optimiser = Optimiser(ways)
    yield optimiser.body(body, Context())
    yield from (
        Optimiser(ways - {way}).body(body, Context()) for way in Way if way in optimiser.used
    )


def _in_lanes(body: Body) -> tuple[Body, For | None]:
    parts = without_dead_code(Optimiser({Way.INTERCHANGE}).statements(body, Context()))
    return parts, in_lanes(parts)


def _section_launch(body: Body, built: Built, machine: Machine) -> Launch:
    """Return the launch in which each thread does all for its lane, unless several are quicker."""
    parts, lanes = _in_lanes(body)
    if built.waits or lanes is None:
        raise Unfit("its steps have no lanes in common")
    launch = min(_launches([(lanes,)], machine), key=_penalised_time)
    if launch.time > sum(_time_alone(parts, number, machine) for number in range(len(parts))):
        raise Unfit("its lanes are too few for the work around its loops")
    return launch


def _is_quicker_as_scan(body: Body, launch: Launch, machine: Machine) -> bool:
    optimiser = Optimiser({Way.INTERCHANGE, Way.SCAN})
    scanned = optimiser.body(body, Context())
    if Way.SCAN not in optimiser.used:
        return False
    return min(map(_penalised_time, _launches([scanned], machine))) < _penalised_time(launch)


def _time_alone(body: Body, position: int, machine: Machine) -> float:
    """Estimate what one of a body's statements would take as a kernel of its own."""
    if not isinstance(loop := body[position], For):
        return 0
    passed = {b: replace(b, is_given=True) for b in Context().at(body, position).shared}
    alone = with_places([loop], lambda p: p._replace(buffer=passed.get(p.buffer, p.buffer)))
    return _BLOCK + min((launch.time for launch in _launches([alone], machine)), default=0)


def _launches(versions: Iterable[Body], machine: Machine) -> Iterator[Launch]:
    bodies = list(filter(None, map(without_dead_code, versions)))
    if machine.chip is None:
        yield from map(cpu_launch, bodies)
        return
    for body in with_free_counts(bodies):
        yield from gpu_launches(body, machine.chip, machine.has_whole_card)


def _refuse_wide_integers(loop: Looping, body: Body) -> None:
    """Leave a short loop to the host if it may need Python's own integers, as a factorial does."""
    loops = [
        statement for statement in walk(body) if isinstance(statement, For) and statement.origin
    ]
    may_overflow = any(isinstance(check, Check) and check.fault == TOO_WIDE for check in walk(body))
    is_short = len(loops) == 1 and usual(loops[0].count) <= _MOST_TRIPS_FOR_WIDE_INTEGERS
    if may_overflow and is_short and not any(map(_waits, each_step(loop.body))):
        raise Unfit("a Python integer may outgrow 64 bits", loop.line)


def _waits(step: Step) -> bool:
    return isinstance(step, Branch | HostCall) and step.waits


def _refuse_large_trips(loop: Loop, launch: Launch, built: Built) -> None:
    """Leave a loop to the host if each trip has so much work that tuned kernels do it sooner."""
    outer = next((s for s in walk(launch.body) if isinstance(s, For) and s.origin), None)
    if outer is None or outer.origin is None or outer.origin.line != loop.line or outer.origin.how:
        return
    if any(
        isinstance(spread, Spread) and outer in walk(spread.body) for spread in walk(launch.body)
    ):
        return
    host = sum(_host_time(step, built) for step in loop.body)
    if launch.busy_time / max(usual_trips(outer), 1) > _SLOWER_THAN_TUNED * host:
        raise LargeTrips("each trip is large enough for launches of its own", loop.line)


def _host_time(step: Step, built: Built) -> float:
    if isinstance(step, Loop):
        return _INNER_LOOP
    if isinstance(step, Block):
        if built.has_varying_shapes:
            return _BLOCK_OF_NEW_SIZES
        return _BLOCK_AT_NEW_PLACES if built.has_varying_views else _BLOCK
    inner = (_host_time(each, built) for body in bodies_of(step) for each in body)
    return _WAIT * _waits(step) + sum(inner)


def _is_small(buffer: Buffer) -> bool:
    sizes = list(map(host_number, buffer.shape))
    if buffer.strides is None:
        return math.prod(sizes) < 1 << 31
    strides = (abs(host_number(stride)) for stride in buffer.strides)
    return sum(size * stride for size, stride in zip(sizes, strides, strict=True)) < 1 << 31
