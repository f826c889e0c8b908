"""With fast_math, a loop of first-order recurrences with few lanes becomes one block of scans."""

import random

import numpy as np
import pytest

import rtckern as rk
from rtckern.runtime.scripts import scan_loops
from rtckern.runtime.scripts.kernels import ScriptKernels
from rtckern.util.pytree import leaves
from tests.loops import recurrences as programs
from tests.loops.programs import gated_down_columns
from tests.support.helpers import host, on_device, with_source


@pytest.fixture
def blocks(gpu_threads, monkeypatch):
    """Grows with each block that stands for a loop."""
    made, as_scans = [], ScriptKernels.as_scans

    def noted(*args):
        block = as_scans(*args)
        made.extend([block] if block else [])
        return block

    monkeypatch.setattr(ScriptKernels, "as_scans", noted)
    return made


def check(function, *shapes, dtype="f8", fast_math=True, kernel=None):
    generator = np.random.default_rng(0)
    arrays = [generator.uniform(-1, 1, shape).astype(dtype) for shape in shapes]
    operands = on_device(*arrays)
    results = (kernel or rk.fuse(function, fast_math=fast_math))(*operands)
    outcomes = [results, operands], [function(*arrays), arrays]
    for result, wanted in zip(*(leaves(x, [type(None)]) for x in outcomes), strict=True):
        assert host(result).dtype == np.asarray(wanted).dtype
        tolerance = 1e3 * np.finfo(dtype).eps
        np.testing.assert_allclose(host(result), wanted, tolerance, tolerance)


def moving_average(a, b):
    y = np.zeros_like(b)
    y[0] = b[0]
    for i in range(1, len(b)):
        y[i] = 0.1 * b[i] + (1 - 0.1) * y[i - 1]
    return y


def with_last_state(a, b):
    y, mean = np.empty_like(b), a[0].copy()
    for t in range(len(b)):
        mean = mean + 0.05 * (b[t] - mean) / 2
        y[t] = np.tanh(mean) * a[t]
    return y, mean


def advantages(values, rewards):
    result, later = np.zeros_like(rewards), 0
    for t in range(len(rewards) - 2, -1, -1):
        delta = rewards[t] + 0.99 * values[t + 1] - values[t]
        result[t] = later = delta + 0.9 * later * (rewards[t] < 0.9)
    return result


def every_third(a, b):
    for t in range(3, len(b), 3):
        b[t] = a[t] * b[t - 3] - b[t]
        a[t] = b[t] + b[t - 3]


def last_axis(a, b):
    y, h = np.empty_like(b), np.zeros(b.shape[:-1], b.dtype)
    for t in range(b.shape[-1]):
        h = a[None, :, 0] * h - b[..., t]
        y[..., t] = h
    return y


def two_ahead(a, b):
    for t in range(1, len(b) - 2):
        b[t] = b[t + 2] + a[t] * b[t - 1]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(6500,), (6500, 3)])
@pytest.mark.parametrize(
    "function",
    [moving_average, with_last_state, advantages, every_third, two_ahead, programs.in_place],
)
def test_first_order_recurrences(function, shape, dtype, blocks):
    check(function, shape, shape, dtype=dtype)
    assert blocks


@pytest.mark.parametrize("name", ["returns", "lanes", "lanes_along_rows", "rotating"])
def test_several_states_and_broadcast_lanes(name, blocks):
    check(getattr(programs, name), 2500, 2500)
    assert blocks


def test_an_ellipsis_and_a_steady_scale(blocks):
    check(last_axis, (3, 2), (2, 3, 2500))
    assert blocks


def wrapping_around(a, b):
    for t in range(len(b)):
        b[t] += a[t] * b[t - 1]


def stored_before_its_step(a, b):
    y, h = np.empty_like(b), 0.0
    for t in range(len(b)):
        y[t] = h
        h = a[t] * h + b[t]
    return y


def under_two_names(a, b):
    c = b if a[0] > -9 else a
    for t in range(1, len(b)):
        b[t] = a[t] * b[t - 1] + 0.1 * c[t - 1]


def rounded_as_stored(a, b):
    y = np.zeros(len(b), "i8")
    for t in range(1, len(b)):
        y[t] = a[t] * y[t - 1] + 100 * b[t]
    return y * 1.0


@pytest.mark.parametrize(
    "function",
    [
        wrapping_around,
        stored_before_its_step,
        under_two_names,
        rounded_as_stored,
        programs.second_order,
        programs.saturating,
        programs.squaring,
    ],
)
def test_other_loops_run_as_nests(function, blocks):
    check(function, 2500, 2500)
    assert not blocks


@pytest.mark.parametrize(
    ("shape", "fast_math"), [((2500,), False), ((2047,), True), ((2048, 3), True)]
)
def test_the_order_is_kept_unless_a_scan_is_allowed_and_pays(shape, fast_math, blocks, monkeypatch):
    monkeypatch.setattr(scan_loops, "_BUSY_LANES", 0 if len(shape) > 1 else 256)
    check(with_last_state, shape, shape, fast_math=fast_math)
    assert not blocks


def test_an_index_out_of_range_raises():
    a, b = on_device(np.ones(2400), np.ones(2500))
    with pytest.raises(IndexError):  # noqa: PT012
        rk.fuse(with_last_state, fast_math=True)(a, b)
        rk.synchronize()


def test_new_sizes_and_repeated_calls(blocks):
    kernel = rk.fuse(programs.in_place, fast_math=True)
    for size in (2500, 2500, 2500, 3001, 100, 4100):
        check(programs.in_place, size, size, kernel=kernel)
    assert len(set(blocks)) == 1


def test_explain_shows_one_scan():
    a, b = (rk.empty((4096, 64)) for _ in range(2))
    explanation = rk.fuse(programs.in_place, fast_math=True).explain(a, b)
    assert "as an associative scan" in explanation
    assert all(set(launch.reads) <= {"a", "b", "partial[0]"} for launch in explanation.launches)


def test_gradients(blocks):
    torch = pytest.importorskip("torch")

    def in_torch(a, b):
        h, states = 0, []
        for scale, shift in zip(a, b, strict=True):
            states.append(h := scale * h + shift)
        return torch.stack(states)

    torch.manual_seed(0)
    operands = [torch.rand(2100, 2, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    moved = [x.to(rk.default_device()) for x in operands]
    result = rk.fuse(gated_down_columns, fast_math=True)(*moved)[0]
    gradients = torch.autograd.grad(result.square().sum(), operands)
    wanted = torch.autograd.grad(in_torch(*operands).square().sum(), operands)
    torch.testing.assert_close(gradients, wanted)
    assert blocks


def _random_loop(generator):
    def term():
        offset = generator.choice(["", "", " - 1", " - 1", " + 1", " - 2"])
        return generator.choice([f"a[t{offset}]", f"b[t{offset}]", "h", "g", "0.5", "a[0]"])

    def value(target):
        form = generator.choice(
            ["0.4 * {} + 0.5 * {}", "a[t] * {} / 2 - {} / 3", "np.where(a[t] > 0, {}, -{})"]
        )
        last = target.replace("[t]", f"[t - {step}]")
        return form.format(last if generator.random() < 0.7 else term(), term())

    step = generator.choice([1, -1, 2])
    trips = f"2, len(a) - 1, {step}" if step > 0 else "len(a) - 2, 1, -1"
    targets = generator.sample(["h", "g", "b[t]", "y[t]"], generator.randint(1, 3))
    body = "".join(f"        {target} = {value(target)}\n" for target in targets)
    return (
        "def program(a, b):\n    y, h, g = np.zeros_like(a), a[1] * 2, b[1] * 2\n"
        f"    for t in range({trips}):\n{body}    return y, h, g\n"
    )


def test_random_loops(blocks, monkeypatch, host_drives_loops):
    monkeypatch.setattr(scan_loops, "_LEAST_TRIPS", 2)
    generator = random.Random(0)
    for _ in range(40):
        check(with_source(_random_loop(generator)), (50, 2), (50, 2))
    assert len(blocks) > 5
