"""Solvers, recurrences and other loops."""

from functools import partial

import numpy as np

import rtckern as rk
from benchmarks.harness.checks import Check, everywhere, exactly, in_numpy
from benchmarks.harness.contenders import (
    JAX,
    JAX_SOLVER,
    RTCKERN,
    UNTILED,
    Contender,
    without_tiles,
)
from benchmarks.harness.floors import passes
from benchmarks.harness.records import Case, Row, SpecialTable, Table, always
from benchmarks.harness.timing import empty_caches, microseconds, resident_bytes, seconds
from benchmarks.programs import heat, loops
from benchmarks.programs.data import uniform
from benchmarks.programs.solvers import SOLVERS, Solver
from rtckern.frontend.python.loops import SHORT

_BITS = Check(in_numpy, exactly)
_CHECKED_STEPS = 36  # These are too many to unroll, and few enough for NumPy.
_WARMING_CALLS = 3  # The third is the first that can take the fast path.
_LANES, _STEPS = 65_536, 4096


def _solver(solver):
    def fewer_steps(*operands):
        return *operands[:-1], _CHECKED_STEPS

    steps = solver.steps
    return Case(
        f"{solver.function.__name__}, {steps} step{'' if steps == 1 else 's'}",
        solver.function,
        [*uniform(solver.dtype, solver.shape) * solver.array_count, steps],
        check=_BITS._replace(sample=fewer_steps) if steps > SHORT else _BITS,
        floor=passes(steps * solver.passes),
    )


_TUNED = [_solver(x) for x in SOLVERS if x.steps <= SHORT and not x.is_held_out]
_HELD_OUT = [_solver(x) for x in SOLVERS if x.is_held_out]
_SPELLINGS = heat.rolled, heat.padded, heat.copied, heat.in_place, heat.swapped
_TIME_LOOPS = [
    *(_solver(Solver(function, (4096, 8192), "float32", 20, 2)) for function in _SPELLINGS),
    *(_solver(x) for x in SOLVERS if x.steps > SHORT),
]


def _recurrences():
    for function, shape in (
        (loops.down_columns, (_STEPS, _LANES)),
        (loops.along_rows, (_LANES, _STEPS)),
    ):
        lanes = np.s_[:, :64] if function is loops.down_columns else np.s_[:64]
        check = _BITS._replace(sample=lambda a, b, lanes=lanes: (a[lanes], b[lanes]))
        case = Case(function.__name__, function, uniform("float32", shape, shape), check=check)
        yield case
        yield case._replace(gradients=(0, 1), check=None)
    for shape in ((24, 512, 1024), (96, 512, 1024)):
        sides, diagonal = uniform("float64", shape), uniform("float64", shape, low=3, high=4)
        yield Case("tridiagonal", loops.tridiagonal, sides + diagonal + sides * 2, check=_BITS)


def _as_loop(case):
    is_along_rows = case.function.keywords["axis"] == 1
    function = loops.along_rows if is_along_rows else loops.down_columns
    return case._replace(function=function, fast_math=True)


_AS_LOOP = Contender("as a loop", None, lambda case, given: RTCKERN.bind(_as_loop(case), given))


def _with_few_lanes():
    for shape, axis in ((4096, 16384), 1), ((16384, 4096), 0), ((1, 1 << 26), 1):
        corner = np.s_[:2, :50_000] if axis else np.s_[:, :64]
        check = Check(
            lambda case, operands: in_numpy(_as_loop(case), [x.double() for x in operands]),
            partial(everywhere, tolerance=5e-6),
            lambda a, b, corner=corner: (a[corner], b[corner]),
        )
        operands, scan = uniform("float32", shape, shape), partial(loops.scanned, axis=axis)
        yield Case(f"along axis {axis}", scan, operands, check=check)


def _solver_gradient(run, steps=2000):
    u, conductivity = (rk.uniform((2048, 2048), 0, top, dtype="float64") for top in (1, 0.2))

    def for_each_step(kernel, *upstream):
        return microseconds(lambda: kernel(u, conductivity, steps, *upstream), 1, rounds=1) / steps

    figures = {
        "forward": for_each_step(rk.fuse(loops.heat_misfit)),
        "gradient": for_each_step(rk.fuse(loops.heat_misfit).grad("conductivity"), 1.0),
    }
    with without_tiles():
        figures["untiled"] = for_each_step(rk.fuse(loops.heat_misfit).grad("conductivity"), 1.0)
    yield Row(f"heat, {steps} steps, f64, 2048 × 2048", figures)


def _trip(loop, steps):
    x, kernel = rk.ones(8192, "float64"), rk.fuse(loop)
    np.testing.assert_allclose(rk.fuse(loop)(x.copy(), 100), loop(x.to_numpy(), 100), atol=1e-15)
    kernel.compile(x, steps)  # This loads the compiler, which is not to be counted.
    with empty_caches():
        compiling = seconds(rk.fuse(loop).compile, x, steps)
    for _ in range(_WARMING_CALLS):
        kernel(x, steps)
    rk.synchronize()
    before = resident_bytes()
    figures = {
        "compiling, ms": 1e3 * compiling,
        "a trip, µs": 1e6 * seconds(kernel, x, steps) / steps,
    }
    figures["growth, KiB"] = (resident_bytes() - before) / 1024
    return Row(f"{loop.__name__}, {steps:,} trips", figures)


def _trips(run):
    yield from (_trip(loops.counted, steps) for steps in (100, 1_000_000))
    for loop in (loops.sliced, loops.tested, loops.transformed, loops.transformed_and_tested):
        yield _trip(loop, 10_000)


_Solvers = partial(
    Table, contenders=(UNTILED, JAX_SOLVER), shows_first_call=True, shows_scratch=True
)
TABLES = {
    "solvers": _Solvers("Solvers and image pipelines", always(*_TUNED)),
    "other-solvers": _Solvers("Held-out solvers", always(*_HELD_OUT)),
    "time-loops": _Solvers("Other time loops", always(*_TIME_LOOPS), contenders=(UNTILED,)),
    "recurrences": Table("Recurrences", always(*_recurrences())),
    "few-lanes": Table("Recurrences with few lanes", always(*_with_few_lanes()), (_AS_LOOP, JAX)),
    "solver-gradient": SpecialTable("A solver's gradient, in µs a step", _solver_gradient),
    "trips": SpecialTable("A trip of a Python loop", _trips),
}
