"""A recurrence shares a kernel with the work around it, and still gives NumPy's answer."""

import math

import numpy as np
import pytest

import rtckern as rk
from rtckern.loops import plan
from tests.loops.programs import PROGRAMS as LOOP_PROGRAMS
from tests.support.loop_fixtures import choose_at_random
from tests.support.parity import assert_alike, check, placed
from tests.support.random_sections import arguments_for, random_section

pytestmark = pytest.mark.usefixtures("target")

LEVELS, LANES = 24, 40_000
solve_in_place, _ = LOOP_PROGRAMS["tridiagonal"]


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        start, cases = map(metafunc.config.getoption, ("--fuzz-start", "--fuzz-cases"))
        share = 10 if "gpu_threads" in metafunc.fixturenames else 4
        metafunc.parametrize("seed", range(start, start + cases // share))


def floats(*shape):
    return np.random.default_rng(shape).uniform(0.1, 1, shape)


def advantages(rewards, values, ends):
    errors = rewards + 0.99 * values[1:] * (1 - ends) - values[:-1]
    result, last = np.zeros_like(rewards), 0
    for t in reversed(range(len(rewards))):
        last = errors[t] + 0.95 * (1 - ends[t]) * last
        result[t] = last
    return result, result + values[:-1]


def gated(gates, x, outputs):
    keep = 1 / (1 + np.exp(-gates))
    new, states = (1 - keep) * x, np.zeros_like(x)
    states[:, 0] = new[:, 0]
    for t in range(1, x.shape[1]):
        states[:, t] = keep[:, t] * states[:, t - 1] + new[:, t]
    return states * outputs


def thomas(lower, diagonal, upper, right):
    diagonal, x = diagonal + 3, np.array(right)
    solve_in_place(lower, diagonal, upper, x)
    return x


def payoff(noise):
    prices = np.ones((len(noise) + 1, noise.shape[1]))
    for t in range(len(noise)):
        prices[t + 1] = prices[t] * (1 + 0.01 * noise[t])
    return np.maximum(prices[-1] - 1.1, 0)


FUSED = {
    advantages: [(LEVELS, LANES), (LEVELS + 1, LANES), (LEVELS, LANES)],
    gated: [(40, LEVELS, 1000)] * 3,
    thomas: [(LEVELS, 200, 200)] * 4,
    payoff: [(LEVELS, LANES)],
}


@pytest.mark.parametrize("function", FUSED)
def test_it_is_one_kernel(function):
    arguments = [floats(*shape) for shape in FUSED[function]]
    check(function, arguments, rtol=1e-13)
    explanation = rk.fuse(function).explain(*arguments)
    assert len(explanation.launches) == 1
    assert "with the work around it" in explanation


@pytest.mark.parametrize("function", [advantages, gated, payoff])
def test_what_passes_between_the_statements_takes_no_memory(function, loop_plans):
    rk.fuse(function).explain(*(floats(*shape) for shape in FUSED[function]))
    assert [each.nest.scratch for each in loop_plans] == [{}]


def test_a_few_long_lanes_leave_the_work_around_them_to_all_threads():
    arguments = [floats(1, 100_000, 2)] * 3
    check(gated, arguments, rtol=1e-13)
    assert len(rk.fuse(gated).explain(*arguments).launches) > 1


def test_results_keep_the_memory_order_of_the_arguments():
    arguments = [np.asfortranarray(floats(*shape)) for shape in FUSED[thomas]]
    assert rk.fuse(thomas)(*arguments).strides == thomas(*arguments).strides


def test_a_short_loop_that_assigns_to_one_part_is_still_unrolled():
    def smoothed(u):
        for _ in range(20):
            u[1:-1] = (u[2:] + u[:-2]) / 2

    assert "loop" not in rk.fuse(smoothed).explain(floats(100)).program.split("\n")[0]


def check_section(seed, shapes, monkeypatch):
    monkeypatch.setattr(plan, "_time_alone", lambda *_: math.inf)
    function, source = random_section(seed)
    print(source)
    kernel = rk.fuse(function)
    for shape in shapes:
        theirs = arguments_for(seed, *shape)
        ours = placed(theirs, rk.to_device)
        assert_alike(kernel(*ours), function(*theirs))
        assert_alike(ours, theirs)


@pytest.mark.usefixtures("short_loops_are_staged")
def test_random_sections(seed, monkeypatch):
    check_section(seed, [(12, 12), (14, 9), (8, 9)], monkeypatch)


@pytest.mark.usefixtures("short_loops_are_staged", "gpu_threads")
def test_random_sections_on_any_teams(seed, monkeypatch):
    choose_at_random(monkeypatch, seed)
    check_section(seed, [(75, 70)], monkeypatch)


@pytest.mark.usefixtures("short_loops_are_staged")
def test_gradients_of_random_sections(seed, monkeypatch, target):
    """A tiny imaginary step gives a polynomial's derivative in one direction, to the last bits."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(plan, "_time_alone", lambda *_: math.inf)
    section, source = random_section(seed)
    print(source)

    def function(a, b, c, v, w):
        results = section(a, b, c.copy(), v, w)
        return [x for x in (results if type(results) is tuple else [results]) if np.ndim(x)]

    generator, step = np.random.default_rng(seed), 1e-30
    arguments = [x / 9 for x in arguments_for(seed, 11, 11)]
    tensors = [torch.tensor(x, device=target, requires_grad=True) for x in arguments]
    results = rk.fuse(function)(*tensors)
    seeds = [generator.normal(size=x.shape) for x in results]
    pairs = zip([*results, tensors[0]], [*seeds, 0 * arguments[0]], strict=True)
    loss = sum((x * torch.tensor(weights, device=target)).sum() for x, weights in pairs)
    gradients = torch.autograd.grad(loss, tensors, materialize_grads=True)
    for number, gradient in enumerate(gradients):
        moved = [x.astype(complex) for x in arguments]
        moved[number] += 1j * step * (direction := generator.normal(size=gradient.shape))
        terms = [
            x.imag / step * weights for x, weights in zip(function(*moved), seeds, strict=True)
        ]
        error = (gradient.cpu().numpy() * direction).sum() - sum(x.sum() for x in terms)
        assert abs(error) <= 1e-10 * (1 + sum(abs(x).sum() for x in terms))
