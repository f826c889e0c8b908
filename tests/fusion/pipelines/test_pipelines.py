"""Stencils that feed each other run in tiles, with NumPy's bits."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest
import torch

import rtckern as rk
from benchmarks.programs import solvers
from rtckern.fusion.pipelines import passes
from rtckern.schedule.pipeline import choose, patches
from rtckern.targets.chip import Chip
from tests.support.helpers import assert_same, launches_of
from tests.support.parity import assert_alike, check, placed

_SHAPES = {1: (3001,), 2: (93, 301), 3: (37, 41, 150)}
_CASES = {case.function.__name__: case for case in reversed(solvers.SOLVERS) if case.steps <= 20}


def grids(count, shape=(93, 301), dtype="float64"):
    return tuple(np.random.default_rng(0).random((count, *shape)).astype(dtype))


def check_bits(function, *arguments):
    theirs, ours = placed(arguments, np.copy), placed(arguments, rk.to_device)
    assert_alike(rk.fuse(function)(*ours), function(*theirs))
    assert_alike(ours, theirs)


def without_data(case):
    return [np.empty(case.shape, case.dtype) for _ in range(case.array_count)]


def smoothed(x):
    return (np.roll(x, 1, 0) + np.roll(x, -1, 0) + np.roll(x, 1, -1) + np.roll(x, -1, -1)) * 0.25


@pytest.mark.parametrize("name", _CASES)
def test_solvers(name, target, tiled_loops):
    case = _CASES[name]
    shape = (*_SHAPES[2], 3) if case.shape[-1] == 3 else _SHAPES[len(case.shape)]
    check_bits(case.function, *grids(case.array_count, shape, case.dtype), min(case.steps, 5))
    assert tiled_loops


@pytest.mark.parametrize("name", ["poisson", "heat_3d", "yee", "harris_3_taps", "burgers_1d"])
@pytest.mark.parametrize("capability", [75, 86, 120])
def test_it_compiles_for_other_cards_and_fits_them(name, capability):
    case, chip = _CASES[name]._replace(dtype="float32"), Chip.of(capability)
    kernel, arguments = rk.fuse(case.function), (*without_data(case), min(case.steps, 4))
    first = kernel.compile(*arguments, arch=capability)
    assert "pipeline" in first.entry
    static = sum(map(int, re.findall(r"(\d+) bytes smem", first.log)))
    layout = launches_of(kernel, *arguments, chip=chip)[0].layout
    assert static + layout.shared_bytes <= chip.shared_bytes


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("heat", 0.26),
        ("poisson", 0.41),
        ("gray_scott", 0.34),
        ("yee", 1.01),
        ("harris_5_taps", 1.01),
    ],
)
def test_few_bytes_move(name, most):
    case = _CASES[name]
    arrays = without_data(case)
    moved = rk.fuse(case.function).explain(*arrays, case.steps).bytes_moved
    assert moved <= most * case.steps * case.passes * arrays[0].nbytes


def test_equal_passes_share_a_kernel():
    kernel, u = rk.fuse(solvers.heat), np.empty((4096, 4096))
    assert len(kernel.explain(u, 24).launches) > 2
    assert not kernel.compile(u, 24, arch="sm_90").rest


def test_small_grids_and_lone_stencils_keep_their_own_loops():
    twice, once = rk.fuse(lambda x: smoothed(smoothed(smoothed(x)))), rk.fuse(smoothed)
    assert [launch.loop for launch in twice.explain(np.empty((4096, 4096))).launches] == [
        "pipeline"
    ]
    assert "pipeline" not in twice.explain(np.empty((100, 100)))
    assert "pipeline" not in once.explain(np.empty((4096, 4096)))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "bool", "complex64", "complex128"])
def test_other_dtypes(dtype, target, tiled_loops):
    def spread(x):
        for _ in range(3):
            x = x + np.roll(x, 1, 0) + np.roll(x, -1, 1)
            x[:, 0] = x[:, 2]
        return x

    (x,) = grids(1)
    check_bits(spread, (x < 0.02 if dtype == "bool" else x * 9).astype(dtype))
    assert tiled_loops


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_rounded_once(dtype, target, tiled_loops):
    def steps(u):
        for _ in range(4):
            u[1:, :-1] = u[:-1, :-1] + u[1:, 1:]

    theirs = grids(1)[0].astype(dtype)
    ours, wide = rk.to_device(theirs), theirs.astype("float32")
    rk.fuse(steps)(ours), steps(wide)
    assert_same(ours, wide.astype(dtype))
    assert tiled_loops


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("divisor", [3.0, -0.06, 1e-37, 1e35, 0.0, np.inf])
def test_division_by_one_number_is_exact(dtype, divisor, target, tiled_loops):
    def divided(x, divisor):
        return (
            np.roll(np.roll(x, 1, 0) / divisor, 1, 1)
            * np.roll(np.roll(x, 1, 0) / divisor, -1, 0) ** 0
        )

    limits, generator = np.finfo(dtype), np.random.default_rng(1)
    exponents = generator.integers(limits.minexp - limits.nmant, limits.maxexp, (40, 256))
    x = np.ldexp(generator.uniform(-1, 1, exponents.shape), exponents).astype(dtype)
    x[:10] = generator.normal(size=(10, 256))
    x[3, ::7], x[4, ::7], x[11, :3] = 0, -0.0, (np.inf, -np.inf, np.nan)
    with np.errstate(all="ignore"):
        assert_same(rk.fuse(divided)(rk.to_device(x), divisor), divided(x, divisor))
    assert tiled_loops


def test_staggered_grids(target, tiled_loops):
    def waves(pressure, across, down):
        for _ in range(3):
            across[:, 1:-1] -= 0.1 * np.diff(pressure, axis=1)
            down[1:-1] -= 0.1 * np.diff(pressure, axis=0)
            pressure -= 0.1 * (np.diff(across, axis=1) + np.diff(down, axis=0))

    check_bits(waves, *grids(1, (60, 200)), *grids(1, (60, 201)), *grids(1, (61, 200)))
    assert tiled_loops


@pytest.mark.parametrize("radius", [3, 7, 12])
def test_a_wide_stencil(radius, target, tiled_loops):
    def twice(x):
        for _ in range(2):
            x = x[2 * radius :] - x[: -2 * radius]
            x = x[:, 2 * radius :] * 0.5 + x[:, : -2 * radius] * x[:, radius:-radius]
        return x

    check_bits(twice, *grids(1, (160, 500), "float32"))


@pytest.mark.parametrize("shape", [(2, 400), (400, 2), (3, 3, 90), (5, 700), (700, 5), (1, 500)])
def test_grids_that_are_smaller_than_a_halo(shape, target, tiled_loops):
    check_bits(lambda x: smoothed(smoothed(smoothed(smoothed(smoothed(x))))), *grids(1, shape))


@pytest.mark.parametrize("shape", [(256, 1024), (131, 777), (50, 70, 200), (5000,)])
@pytest.mark.parametrize("shift", [-3, 2])
def test_a_pass_writes_over_its_own_input(shape, shift, target, tiled_loops, monkeypatch):
    def step(u, v):
        for axis in range(u.ndim):
            u[...] = np.roll(u, shift, axis) * 0.5
        v += np.roll(u, -1, -1)

    monkeypatch.setattr(patches, "_SHORTEST_RUN", 2)
    monkeypatch.setattr("rtckern.fusion.pipelines.passes._PRICE_OF_A_KERNEL", 1000)
    check_bits(step, *grids(2, shape, "float32"))
    assert tiled_loops


def test_one_step_in_place_needs_no_copy():
    launches = rk.fuse(solvers.heat).explain(np.empty((4096, 4096)), 1).launches
    assert [launch.loop for launch in launches] == ["pipeline", "borders"]


def test_views_as_arguments(target, tiled_loops):
    (theirs,) = grids(1, (130, 610))
    ours = rk.to_device(theirs)
    for key in (np.s_[3:-2, 5:-2], np.s_[::2, ::2], np.s_[::-1, ::-1]):
        for steps in (1, 4):
            rk.fuse(solvers.heat)(ours[key], steps), solvers.heat(theirs[key], steps)
            assert_same(ours, theirs)
    assert tiled_loops


def test_out_may_be_the_input(target, tiled_loops):
    (x,) = grids(1)
    ours = rk.to_device(x)
    rk.fuse(lambda x: smoothed(smoothed(x)))(ours, out=ours)
    assert_same(ours, smoothed(smoothed(x)))


def test_an_argument_is_read_after_it_is_overwritten(target, tiled_loops):
    def changes(u):
        before = u.copy()
        solvers.heat(u, 3)
        return (u - before).sum(0), before.T * 2

    check(changes, grids(1))
    assert tiled_loops


@pytest.mark.parametrize(
    "between",
    [
        lambda x: x - x[0],
        lambda x: x / x.sum(),
        lambda x: x + x.T,
        lambda x: x + x[::-1],
        lambda x: x + np.roll(x, 40, 1),
        lambda x: x[np.arange(90) * 7 % 90],
        lambda x: x @ x / 90,
        lambda x: np.cumsum(x, 1) / 90,
        lambda x: x.reshape(45, 180).T.reshape(90, 90),
        lambda x: x * np.exp(-np.linspace(0, 1, 90))[:, None] + np.arange(90),
    ],
)
def test_other_work_between_the_stencils(between, target, tiled_loops):
    def steps(x):
        for _ in range(2):
            x = between(smoothed(smoothed(x)))
        return x

    check(steps, grids(1, (90, 90)))
    assert tiled_loops


def test_totals_and_probes_share_the_passes(target, tiled_loops):
    def watched(u):
        sums, lines = [], []
        for _ in range(3):
            old, u = u, smoothed(u)
            sums.append(np.linalg.norm(u - old) + (u > 0.6).sum() + u[1:-1, 5:].min())
            lines.append(u[7, 3:-3])
        return u, np.array(sums), np.stack(lines)

    explanation = check(watched, grids(1)).explain(np.empty((4096, 4096)))
    assert explanation.bytes_moved < 1.01 * explanation.least_bytes


def test_a_users_own_code_never_sees_a_halo(tiled_loops):
    halve = rk.define("halve", "x", "x / 2")
    kernel = rk.fuse(lambda x: smoothed(smoothed(halve(smoothed(smoothed(x))))))
    bodies = (x.stage.body for x in launches_of(kernel, np.empty((93, 301))) if x.stage.tiling)
    assert [any(node.op.custom for node in body.nodes) for body in bodies] == [False, False]


def test_gradients(target, tiled_loops):
    def steps(u, c):
        for _ in range(4):
            inner = u[1:-1, 1:-1] + c[1:-1, 1:-1] * (u[2:, 1:-1] - u[1:-1, :-2] * u[:-2, 2:])
            u = u * 1
            u[1:-1, 1:-1] = inner
            u[0] = u[1]
        return u

    u, c, seed = grids(3)
    tensors = [torch.tensor(x, requires_grad=True) for x in (u, c)]
    expected = torch.autograd.grad(steps(*tensors), tensors, torch.tensor(seed))
    assert_alike(
        rk.fuse(steps).grad()(*map(rk.to_device, (u, c, seed))),
        tuple(x.numpy() for x in expected),
        1e-12,
    )
    assert tiled_loops


@pytest.mark.parametrize("shape", [(40, 256, 3), (41, 203, 2), (30, 128, 9), (20, 24, 64, 3)])
@pytest.mark.parametrize("steps", [1, 2])
def test_interleaved_channels(shape, steps, target, tiled_loops):
    def mixed(f):
        for _ in range(steps):
            for channel in range(f.shape[-1]):
                shifted = np.roll(f[..., channel - 1], channel % 3 - 1, channel % (f.ndim - 1))
                f[..., channel] += 0.5 * shifted
        return f[1:, 2:] * f[:-1, :-2]

    check_bits(mixed, *grids(1, shape, "float32"))
    assert any(len(bundle) == shape[-1] for loop in tiled_loops for bundle in loop.tiles.stores)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("shift", [-3, 3])
def test_an_array_is_overwritten_from_one_side_only(axis, shift, target, tiled_loops, monkeypatch):
    def moved(u, v):
        inner = u + smoothed(v)
        for _ in range(3):
            inner = smoothed(inner)
        u[...] = inner + np.roll(u, shift, axis)

    # With passes this short, the last one needs `u` for nothing but the roll.
    monkeypatch.setattr(passes, "_MOST_DEPTH", 2)
    check_bits(moved, *grids(2, (37, 41, 150)))
    assert tiled_loops[-1].template == "borders"


@pytest.mark.parametrize("shape", [(300, 64), (300, 250), (300, 256), (20, 30, 16), (20, 30, 128)])
def test_rows_that_a_warp_holds_whole_have_no_halo(shape, target, tiled_loops, monkeypatch):
    def step(u):
        u[...] = smoothed(np.roll(smoothed(u), 5, -1))

    monkeypatch.setattr(choose, "_patches", lambda axes: [patches.Patch(8, tiles_in_block=4)])
    check_bits(step, *grids(1, shape, "float32"))
    assert dict(tiled_loops[0].constants)["HAS_WHOLE_ROWS"] == (shape[-1] != 250)


def test_channels_that_stream_in_place_take_one_pass(target, tiled_loops):
    def streamed(f):
        for channel, shift in enumerate(itertools.product([-1, 0, 1], repeat=2)):
            for axis in (0, 1):
                f[:, :, channel] = np.roll(f[:, :, channel], shift[axis], axis)

    check_bits(streamed, *grids(1, (60, 300, 9)))
    assert [loop.template for loop in tiled_loops] == ["pipeline", "borders"]


@pytest.mark.parametrize(("gibibytes", "is_tiled"), [(2, True), (1, False)])
def test_tiles_take_no_scratch_memory_on_a_card_that_is_getting_full(gibibytes, is_tiled):
    case, chip = _CASES["yee"], Chip.of(90)._replace(memory_bytes=gibibytes << 30)
    launches = launches_of(rk.fuse(case.function), *without_data(case), 1, chip=chip)
    assert any(launch.layout.loop.tiles for launch in launches) == is_tiled
