"""Choose the launch that runs a nest soonest, and finish the nest for it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import count
from typing import NamedTuple

from rtckern.ir.linear import ZERO, Function, Linear, Parameter, applied, product
from rtckern.ir.nest.queries import (
    bodies_of,
    buffers_in,
    homes_of,
    nodes_in,
    places_of,
    read_buffers,
    team_at,
    team_within,
    walk,
)
from rtckern.ir.nest.rewrites import with_bodies, with_places
from rtckern.ir.nest.statements import Alone, Body, Buffer, Crew, For, Memory, Spread, Statement
from rtckern.ir.shapes import BUFFER_ALIGNMENT
from rtckern.loops.dependences import Context
from rtckern.loops.estimates import bytes_of, operations, usual, usual_size
from rtckern.loops.mapping import costs
from rtckern.loops.mapping.barriers import with_barriers
from rtckern.loops.mapping.costs import Lanes
from rtckern.loops.mapping.jamming import jammed
from rtckern.loops.mapping.on_chip import Layout, layout_of, with_arrays_on_chip
from rtckern.loops.mapping.polls import with_polls
from rtckern.loops.mapping.teams import Mapper, Shape
from rtckern.loops.optimise.registers import for_one_thread
from rtckern.loops.optimise.tiles import RUN_BYTES, Neighbours, runs_in
from rtckern.schedule.layout import WARP
from rtckern.targets.chip import Chip

_BLOCK_SIZES = 128, 256, 1024  # threads
_RESIDENT_THREADS = 1536  # of a processor
_MOST_WAVES = 8  # of independent blocks; Ctrl-C has to wait for each
_MOST_NODES_IN_FULL_BLOCK = 90  # of a statement, since each of 1,024 threads has 64 registers
_LARGEST_IN_THREAD = 1024  # bytes of an array that a thread keeps to itself
_RESERVED_SHARED = 8192  # bytes, for a block's totals
_LEAST_RESIDENT = 128  # threads of a processor, for whose tiles its shared memory must have room
_SEVERAL_TILES = 3
_USUAL_SCRATCH = 1 << 30  # bytes
_TOTALS_BYTES = 2 * 256  # for each block, which passes its totals to the others in turns
_CPU_BLOCKS, _LEAST_FOR_CORES = 1024, 200_000  # operations


class Launch(NamedTuple):
    body: Body
    crew: Crew
    shape: Shape
    time: float  # in nanoseconds, as estimated
    busy_time: float  # the same, if no thread ever waited


class Finished(NamedTuple):
    body: Body
    blocks: Linear
    scratch: dict[Buffer, tuple[Linear, Linear]]
    scratch_bytes: Linear
    on_chip: Layout


def gpu_launches(body: Body, chip: Chip, has_whole_card: bool) -> Iterator[Launch]:
    largest = max(len(nodes_in(statement)) for statement in walk(body))
    small, medium, full = _BLOCK_SIZES
    full = full if largest <= _MOST_NODES_IN_FULL_BLOCK else full // 2
    # One thread comes first, since it shows the least work that any launch has. The widest follow.
    shapes = [(Crew.BLOCK, Shape(threads)) for threads in (1, full, medium, WARP)]
    if (cluster := chip.most_cluster) > 1:
        shapes[1:1] = [
            (Crew.CLUSTER, Shape(n, cluster, cluster, costs.CLUSTER_BARRIER))
            for n in (medium, full)
        ]
    processors = chip.processors
    if _is_one_parallel_loop(body):
        sizes = (WARP, small, medium, full)
        blocks = (processors * min(_RESIDENT_THREADS // threads, 32) for threads in sizes)
        shapes = [
            (Crew.INDEPENDENT, Shape(*pair, processors, 0))
            for pair in zip(sizes, blocks, strict=True)
        ]
    elif has_whole_card:
        shapes[1:1] = [
            (Crew.GRID, Shape(n, processors, processors, costs.GRID_BARRIER))
            for n in (medium, full)
        ]
    most_scratch = scratch_limit(body)
    on_chip = cache(lambda: with_arrays_on_chip(body, chip.shared_bytes - _RESERVED_SHARED))
    least_work, least_time = 0.0, math.inf
    for crew, shape in shapes:
        if least_work / shape.processors > least_time:
            continue
        version = on_chip() if crew is Crew.BLOCK and shape.threads > 1 else body
        mapped, (wait, work) = Mapper(shape, most_scratch).body(
            version, shape.size, Context(), Lanes()
        )
        if crew is Crew.INDEPENDENT:
            (spread,) = mapped
            if not isinstance(spread, Spread):
                continue
            mapped = (replace(spread, is_sparse=False),)
            # The estimate knows nothing of the loads that jamming saves.
            gain = math.sqrt(jammed(mapped, shape.size).gain)
            busy = math.ceil(usual_size(spread.extents) * spread.team / shape.threads)
            wait, work = max(wait, work / min(max(busy, 1), processors)) / gain, work / gain
            bias = 1 if shape.threads == _best_block(spread, chip) else 1.02
            wait, work = wait * bias, work * bias
        time = max(wait, work / shape.processors)
        least_time = min(least_time, time)
        if shape.size == 1:
            least_work = work
        yield Launch(mapped, crew, shape, time, work / processors)


def cpu_launch(body: Body) -> Launch:
    """Give each core a stretch of the outermost loop, if that is parallel."""
    time = _cpu_time(body, None)
    if not _is_one_parallel_loop(body):
        return Launch(body, Crew.BLOCK, Shape(1), time, time)
    (loop,) = body
    assert isinstance(loop, For)
    assert loop.count is not None
    spread = Spread((replace(loop, body=()),), (loop.count,), loop.body, team=1)
    shape = Shape(1, _CPU_BLOCKS if time > _LEAST_FOR_CORES else 1)
    return Launch((spread,), Crew.INDEPENDENT, shape, time / 2, time / 2)


def finished(launch: Launch, chip: Chip | None) -> Finished:
    body, crew, shape, *_ = launch
    is_gpu = chip is not None
    team = max(shape.size, 2) if crew is Crew.INDEPENDENT else shape.size
    body = jammed(body, team).body if team > WARP and is_gpu else body
    launch = launch._replace(body=body)
    body = _with_registers(body, team, Context(), chip and _neighbours(launch, chip))
    body, _ = with_polls(with_barriers(body, team, Context()), team)
    arrays = {
        buffer: (_rounded(product(buffer.shape) * buffer.dtype.itemsize), team_at(way))
        for buffer, way in homes_of(body).items()
        if buffer.shape and buffer.memory is Memory.GLOBAL and not _is_in_thread(buffer, way, team)
    }
    blocks = Linear.of(shape.blocks)
    if crew is Crew.INDEPENDENT:
        each = Linear.sum(
            size * (shape.threads // (team_size or 1)) for size, team_size in arrays.values()
        )
        blocks = _independent_blocks(launch, each, is_gpu)
    offset = Linear.of(0)
    if crew in (Crew.CLUSTER, Crew.GRID):
        offset = Linear.of(BUFFER_ALIGNMENT + _TOTALS_BYTES * shape.blocks)
    scratch, interleaved = {}, {}
    for buffer, (size, team_size) in arrays.items():
        teams = blocks * (shape.threads // team_size) if team_size else Linear.of(1)
        if team_size == 1 and is_gpu:
            # The threads' arrays take turns in the memory, so that a warp's accesses coalesce.
            strides = tuple(product([step, teams]) for step in buffer.steps)
            interleaved[buffer] = replace(buffer, strides=strides)
            scratch[interleaved[buffer]] = offset, Linear.of(buffer.dtype.itemsize)
        else:
            scratch[buffer] = offset, size if team_size else ZERO
        offset += product([size, teams])
    body = with_places(
        body, lambda place: place._replace(buffer=interleaved.get(place.buffer, place.buffer))
    )
    return Finished(body, blocks, scratch, offset, layout_of(body, shape.threads))


def _neighbours(launch: Launch, chip: Chip) -> Neighbours:
    threads = launch.shape.threads
    has_shared = any(buffer.memory is Memory.SHARED for buffer in buffers_in(launch.body))
    room = 0 if has_shared else chip.shared_bytes - _RESERVED_SHARED
    return Neighbours(None, threads, room // max(threads, _LEAST_RESIDENT))


def _best_block(spread: Spread, chip: Chip) -> int:
    """Return the size of independent blocks that is quickest where the estimates tie."""
    small, lanes = _BLOCK_SIZES[0], spread.loops[-1].counter
    loops = [loop for loop in walk(spread.body) if isinstance(loop, For) and loop.origin]
    if spread.team > 1 or not any(runs_in(loop, lanes) for loop in loops):
        return small
    # Tiles make a block large, and single warps then fill a processor best. Threads with several
    # tiles were measured to be quicker in blocks of four warps, as long as two of those fit.
    tiles = max(
        len(read_buffers(loop.body).intersection(run.buffer for run in runs_in(loop, lanes)))
        for loop in loops
    )
    do_two_fit = 2 * small * tiles * RUN_BYTES <= chip.shared_bytes
    return small if tiles >= _SEVERAL_TILES and do_two_fit else WARP


def scratch_limit(body: Body) -> float:
    """Return the bytes that the temporaries of all teams may take together."""
    return max(_USUAL_SCRATCH, bytes_of(buffer for buffer in buffers_in(body) if buffer.is_given))


def _is_one_parallel_loop(body: Body) -> bool:
    loop = body[0]
    return len(body) == 1 and isinstance(loop, For) and loop.is_parallel and not loop.accumulators


def _independent_blocks(launch: Launch, bytes_each: Linear, is_gpu: bool) -> Linear:
    (spread,), shape = launch.body, launch.shape
    assert isinstance(spread, Spread)
    teams = shape.threads // spread.team
    trips = product(applied(Function.GREATEST, extent, 0) for extent in spread.extents)
    blocks = applied(Function.QUOTIENT, trips + (teams - 1), teams)
    blocks = applied(Function.LEAST, blocks, shape.blocks * (_MOST_WAVES if is_gpu else 1))
    if bytes_each != ZERO:
        room = Linear.of(Parameter(int(scratch_limit(launch.body)), 1 << 61))
        blocks = applied(Function.LEAST, blocks, applied(Function.QUOTIENT, room, bytes_each + 1))
    return applied(Function.GREATEST, blocks, 1)


def _rounded(nbytes: Linear) -> Linear:
    return applied(Function.QUOTIENT, nbytes + 63, 64) * 64


def _is_in_thread(buffer: Buffer, way: tuple[Statement | Body, ...], team: int) -> bool:
    if any(size.terms for size in buffer.shape):
        return False
    is_own = (team_at(way) or team) == 1 or any(isinstance(step, Alone) for step in way)
    return (
        is_own and 0 < product(buffer.shape).constant * buffer.dtype.itemsize <= _LARGEST_IN_THREAD
    )


def _with_registers(body: Body, team: int, context: Context, neighbours: Neighbours | None) -> Body:
    def rewritten(statement: Statement, around: Context) -> Body:
        inner_team, inner_neighbours, numbers = team_within(statement, team), neighbours, count()
        if neighbours and isinstance(statement, Spread):
            inner_neighbours = neighbours._replace(counter=statement.loops[-1].counter)
        elif neighbours and isinstance(statement, Alone):
            inner_neighbours = neighbours._replace(counter=None)

        def inner(part: Body) -> Body:
            inside = around.within(statement, next(numbers))
            return _with_registers(part, inner_team, inside, inner_neighbours)

        statement = with_bodies(statement, inner)
        if team == 1 and isinstance(statement, For) and statement.origin:
            return for_one_thread(statement, around, neighbours)
        return (statement,)

    return tuple(new for n, old in enumerate(body) for new in rewritten(old, context.at(body, n)))


def _cpu_time(body: Body, innermost: For | None) -> float:
    """Estimate the nanoseconds that one core takes. It is quick only along the memory."""
    total = 0.0
    for statement in body:
        places = (place for place in places_of(statement) if place.buffer.shape)
        jumps = (
            sum(costs.stride_along(p, innermost.counter) > 2 for p in places) if innermost else 0
        )
        total += 0.15 * operations(statement) + 3 * jumps
        if isinstance(statement, For):
            total += usual(statement.count) * _cpu_time(statement.body, statement)
        else:
            total += max((_cpu_time(inner, innermost) for inner in bodies_of(statement)), default=0)
    return total
