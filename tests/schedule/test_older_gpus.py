"""Every loop on every card: it compiles, fits, and gives NumPy's results."""

import re

import numpy as np
import pytest

import rtckern as rk
from rtckern.codegen.render import render
from rtckern.codegen.templates import TEMPLATES
from rtckern.targets.chip import Chip
from rtckern.targets.cpu.device import CPU
from rtckern.targets.cuda import nvrtc
from rtckern.targets.cuda.gpu import gpu
from tests.support.helpers import assert_same, launches_of, on_device, refused, sample

# A block's shared memory, from the CUDA programming guide's table of compute capabilities.
SHARED_KIB = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
STATIC_SHARED_BYTES, REGISTERS = 48 << 10, 64 << 10


def below_the_top(axis):
    def function(x):
        top = x.max(axis, keepdims=True)
        return x + ((top - x) * x).sum(axis, keepdims=True, dtype=x.dtype)

    return function


def with_column_sums(x):
    centred = x - x.max(1, keepdims=True)
    return centred, centred.sum(0)


def with_rows_moved(x):
    moved = np.zeros_like(x)
    moved[x[:, 0] % len(x)] = x
    return moved


def stepped(u):
    u[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:] - u[1:-1, :-2]
    u[0] = u[1]
    return u.sum(dtype=u.dtype)


# A function and its operands' shapes. They are of int16, so no order of a sum matters.
CALLS = {
    "flat": (lambda x, y: x + y, [(300, 64), (64,)]),
    "outer product": (lambda x, y: x * y, [(4096, 1), (1024,)]),
    "rows": (lambda x: np.concatenate([x, x], 1), [(30, 333)]),
    "tiles": (lambda x, y: x + y.T, [(333, 333)] * 2),
    "inner reduction": (lambda x: x.max(1), [(3, 70_001)]),
    "outer reduction": (lambda x: x.sum(0), [(3001, 201)]),
    "scattered rows": (with_rows_moved, [(40, 512)]),
    "short reductions": (lambda x: x.sum(1), [(40_000, 7)]),
    "short rows": (below_the_top(1), [(7300, 37)]),
    "rows in registers": (below_the_top(1), [(70, 4096)]),
    "rows of 56 KiB": (below_the_top(1), [(9, 28_001)]),
    "rows of 88 KiB": (below_the_top(1), [(6, 45_000)]),
    "rows of 144 KiB": (below_the_top(1), [(4, 73_728)]),
    "rows of 2 MiB": (below_the_top(1), [(2, 1_000_001)]),
    "a middle axis": (below_the_top(1), [(6, 150, 301)]),
    "long columns": (below_the_top(0), [(5000, 136)]),
    "column sums": (with_column_sums, [(70, 16_384)]),
    "stencil": (lambda x: np.roll(x, 1, 0) + np.roll(x, 1, 1) - x, [(301, 333)]),
    "a pipeline": (stepped, [(1500, 1400)]),
    "channels": (lambda x: np.stack([x[:, 0] + x[:, 1], x[:, 1], x[:, 2]], -1), [(70_000, 3)]),
    "short scans": (lambda x: x.cumsum(1), [(301, 16)]),
    "scans in slabs": (lambda x: x.cumsum(1), [(2001, 7)]),
    "a scan in parts": (lambda x: x.cumsum(), [(300_001,)]),
    "a general scan in parts": (
        lambda x: rk.associative_scan(lambda a, b: np.where(b > 0, b, a), x),
        [(300_001,)],
    ),
    "outer scans": (lambda x: x.cumsum(0), [(257, 360)]),
    "a chain": (lambda x: np.roll(x.cumsum(1), 5, 1), [(301, 333)]),
    "sorts in a thread": (lambda x: np.sort(x), [(301, 7)]),
    "sorts in a warp": (lambda x: np.argsort(x, stable=True), [(40, 333)]),
    "sorts in a block": (lambda x: np.sort(x.astype("i8")), [(3, 4096)]),
    "merges": (lambda x: np.sort(x), [(20_001,)]),
    "the top few": (lambda x: np.sort(x)[:, -8:], [(40, 1001)]),
    "counts": (lambda x: np.bincount(abs(x), minlength=256), [(1 << 20,)]),
}


def prepared(name):
    function, shapes = CALLS[name]
    return function, [sample(shape, "i2", seed) for seed, shape in enumerate(shapes)]


def layouts_of(name, capability):
    function, operands = prepared(name)
    return launches_of(rk.fuse(function), *operands, chip=Chip.of(capability))


@pytest.mark.parametrize("capability", SHARED_KIB)
def test_these_calls_take_every_loop(capability):
    loops = [launch.layout.loop for name in CALLS for launch in layouts_of(name, capability)]
    templates = {path.name.partition(".")[0] for path in TEMPLATES.glob("loops/*.cu.jinja")}
    assert {loop.template for loop in loops} == templates
    assert {loop.variant for loop in loops if loop.template == "resident"} == {
        "registers",
        "shared",
    }


@pytest.mark.parametrize("capability", SHARED_KIB)
@pytest.mark.parametrize("name", CALLS)
def test_each_loop_compiles_for_each_card_and_fits_it(name, capability):
    if capability not in nvrtc.library().architectures:
        pytest.skip("this NVRTC is too old")
    function, operands = prepared(name)
    first = rk.fuse(function).compile(*operands, arch=capability)
    by_source = {kernel.source: kernel for kernel in (first, *first.rest)}
    for launch in layouts_of(name, capability):
        bodies, layout = [part.stage.body for part in launch.parts], launch.layout
        compiled = by_source[render(bodies, layout.loop, "cuda").text]
        assert compiled.cubin.startswith(b"\x7fELF")
        assert "warning" not in compiled.log
        static = sum(map(int, re.findall(r"(\d+) bytes smem", compiled.log)))
        assert static <= STATIC_SHARED_BYTES
        assert static + layout.shared_bytes <= SHARED_KIB[capability] << 10
        assert 0 < compiled.registers * layout.threads <= REGISTERS
        assert layout.cluster == 1 or capability >= 90


@pytest.mark.parametrize("capability", [75, 80, 89])
@pytest.mark.parametrize("name", CALLS)
def test_older_cards_schedules_give_numpys_results(monkeypatch, name, capability):
    monkeypatch.setenv("RTCKERN_DEVICE", "cpu")
    monkeypatch.setattr(CPU, "chip", Chip.of(capability, processors=40))
    function, operands = prepared(name)
    actual, expected = rk.fuse(function)(*map(on_device, operands)), function(*operands)
    for pair in (
        zip(actual, expected, strict=True) if type(actual) is tuple else [(actual, expected)]
    ):
        assert_same(*pair)


@pytest.mark.parametrize("spelling", ["compute_75", " sm_75 ", "7.5"])
def test_a_gpu_stands_in_for_an_older_one(fake, monkeypatch, spelling):
    monkeypatch.setenv("RTCKERN_ARCH", spelling)
    x = rk.empty((4, 45_000), "float16")
    compiled = rk.compile("softmax", x)
    assert (compiled.arch, compiled.cubin) == ("compute_75", b"")
    assert ".target sm_75" in compiled.ptx
    assert gpu(0).chip.shared_bytes == 64 << 10
    rk.fuse("softmax(x)")(x)
    assert len(fake.launches) > 1  # the card itself has room for a row


@pytest.mark.parametrize("arch", ["compute_90", "compute_13", "turing"])
def test_a_gpu_stands_in_for_no_newer_one(fake, monkeypatch, arch):
    monkeypatch.setenv("RTCKERN_ARCH", arch)
    with refused(
        ValueError, "sm_80 GPU, RTCKERN_ARCH must be one of .*compute_75, compute_80, not"
    ):
        rk.empty(1)
