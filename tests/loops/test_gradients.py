"""The gradients of compiled loops, against those of torch's own ops."""

import tracemalloc

import numpy as np
import pytest

import rtckern as rk
from rtckern.ir.nest.queries import walk
from rtckern.ir.nest.statements import Barrier
from rtckern.loops.unfit import Unfit
from tests.loops.programs import floats, integers
from tests.support.loop_fixtures import choose_at_random

torch = pytest.importorskip("torch")

CASES = {}


def case(*arguments):
    """A case takes the namespace of NumPy or of torch. In torch's, `kept` copies what an op saves
    for its backward, so that the array may be written afterwards."""

    def add(function):
        CASES[function.__name__] = function, arguments
        return function

    return add


def kept(x):
    return x.copy() if isinstance(x, np.ndarray | np.generic) else x.clone()


@case(floats(40, 70), floats(40, 70))
def gated(xp, a, b):
    result, h = xp.empty_like(b), xp.zeros_like(b[0])
    for t in range(len(a)):
        h = a[t] * h + b[t]
        result[t] = h
    return result


@case(floats(33, 45), floats(2))
def filtered(xp, x, weights):
    y = xp.zeros_like(x)
    for t in range(2, x.shape[1]):
        y[:, t] = xp.tanh(x[:, t] + weights[0] * kept(y[:, t - 1]) - weights[1] * kept(y[:, t - 2]))
    return y


@case(floats(40, 5), floats(6, 5), floats(6, 6))
def recurrent_layer(xp, x, inward, onward):
    h, states = 0 * inward[:, 0], []
    for row in x:
        h = xp.tanh(inward @ row - onward @ h)
        states.append(h)
    return xp.stack(states) * states[-1][0]


@case(floats(9, 11), floats(9, 11), 200)
def reaction_diffusion(xp, start, rate, steps):
    u = kept(start)
    for _ in range(steps):
        old = kept(u)
        middle = old[1:-1, 1:-1]
        spread = old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2] - 4 * middle
        u[1:-1, 1:-1] = middle + 0.02 * (spread + rate[1:-1, 1:-1] * middle * (1 - middle))
        u[0] = kept(u[1])
    return u


@case(floats(35, 35) / 35, floats(35))
def substitution(xp, lower, b):
    x = xp.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ kept(x[:i])) / (1 + lower[i, i])
    return x


@case(floats(36, 4), floats(4, 4), integers(4, 36))
def best_paths(xp, scores, moves, labels):
    best, total = kept(scores[0]), 0.0
    for t in range(1, len(scores)):
        best = xp.amax(best[:, None] + moves, 0) + scores[t]
        if scores[t, 0] > 0.5:
            total = total + best[labels[t]] ** 2
    return best + total


@case(floats(34, 6) - 0.4, integers(6, 9))
def masked_roots(xp, x, picks):
    total = 0 * x[0, picks]
    for row in x:
        roots = xp.where(row > 0, xp.sqrt(xp.where(row > 0, row, 1)), 0)
        total = 0.9 * total + xp.cumsum(roots, 0)[picks] * xp.roll(total, 1).mean().clip(0.1, 1)
    return total


@case(floats(40, 3) + 1j * floats(40, 3))
def rotations(xp, turns):
    z = kept(turns[0])
    for turn in turns:
        z = z * xp.exp(0.1j * turn) + turn.conj()
    return z


@case(floats(12), floats(12))
def fixed_point(xp, start, weights):
    u, change = kept(start), 1.0
    while change > 1e-4:
        old = kept(u)
        u[1:-1] = (old[2:] + old[:-2]) * 0.45 + xp.sin(weights[1:-1] * old[1:-1]) * 0.05
        change = xp.abs(u - old).max()
    return u


@case(floats(200, 6))
def until_full(xp, x):
    level, levels = x[0] * 0, []
    for t in range(len(x)):
        level = level * 0.99 + x[t] ** 2
        levels.append(level.sum())
        if t % 7 == 3:
            continue
        if level.min() > 15:
            level = level / x[t]
            break
        level = level + 0.01 * xp.cos(level)
    return level + levels[3]


@case(floats(50, 6))
def never_full(xp, x):
    level = x[0] * 0
    for row in x:
        level = level * row + 1
        if level.max() > 1000:
            return level * 2
    return level


def _tensors(arguments, device):
    def tensor(x):
        return torch.tensor(x, device=device, requires_grad=x.dtype.kind in "fc")

    return [tensor(x) if isinstance(x, np.ndarray) else x for x in arguments]


def _gradients(function, tensors, **options):
    result = function(*tensors)
    seed = (
        torch.linspace(0.5, 1.5, result.numel(), device=result.device).view(result.shape).to(result)
    )
    leaves = [x for x in tensors if getattr(x, "requires_grad", False)]
    return result, seed, torch.autograd.grad(result, leaves, seed, **options)


def _fused(function):
    return rk.fuse(lambda *arguments: function(np, *arguments))


def _assert_compiled(plans):
    assert not [plan.reason for plan in plans if isinstance(plan, Unfit)]
    assert any(plan.nest.name.endswith("_backward") for plan in plans)


def _check_autograd(name, device, plans):
    function, arguments = CASES[name]
    tensors = _tensors(arguments, device)
    expected = _gradients(lambda *x: function(torch, *x), tensors)
    torch.testing.assert_close(
        _gradients(_fused(function), tensors), expected, rtol=1e-9, atol=1e-12
    )
    _assert_compiled(plans)


@pytest.mark.parametrize("name", CASES)
def test_through_autograd(name, target, loop_plans):
    _check_autograd(name, target, loop_plans)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("gpu_threads")
def test_on_other_teams(name, target, loop_plans, monkeypatch):
    choose_at_random(monkeypatch, name)
    _check_autograd(name, target, loop_plans)


@pytest.mark.parametrize("name", ["gated", "recurrent_layer", "fixed_point"])
def test_through_a_kernels_own_gradient(name, target, loop_plans):
    function, arguments = CASES[name]
    _, seed, expected = _gradients(lambda *x: function(torch, *x), _tensors(arguments, "cpu"))
    gradients = rk.fuse(function).grad(
        wrt=list(function.__code__.co_varnames[1 : 1 + len(arguments)])
    )
    for actual, wanted in zip(gradients(np, *arguments, seed.numpy()), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-9)
    _assert_compiled(loop_plans)


@pytest.mark.parametrize("name", ["gated", "recurrent_layer", "substitution", "never_full"])
def test_to_the_second_order(name, target):
    function, arguments = CASES[name]

    def second(function):
        tensors = _tensors(arguments, target)
        *_, gradients = _gradients(function, tensors, create_graph=True)
        return torch.autograd.grad(sum((x**2).sum() for x in gradients), tensors)

    torch.testing.assert_close(second(_fused(function)), second(lambda *x: function(torch, *x)))


def test_a_maximum_shares_its_gradient_among_ties_and_detach_stops_one(target):
    def peaks(xp, x):
        total = 0 * x[0, 0]
        for row in x:
            total = total + xp.amax(row) * (rk.detach(row[0]) if xp is np else row[0].detach())
        return total

    tensors = _tensors([integers(3, 40, 5).astype(float)], target)
    expected = _gradients(lambda x: peaks(torch, x), tensors)
    torch.testing.assert_close(_gradients(_fused(peaks), tensors), expected)


@pytest.mark.usefixtures("gpu_threads")
def test_a_recurrences_backward_is_one_kernel_without_barriers(target, loop_plans):
    _gradients(_fused(gated), _tensors([floats(40, 3000), floats(40, 3000)], target))
    (backward,) = (plan.nest for plan in loop_plans if plan.nest.name.endswith("_backward"))
    assert not any(isinstance(statement, Barrier) for statement in walk(backward.body))


def test_a_time_loops_memory_grows_as_the_root_of_its_steps(monkeypatch):
    monkeypatch.setenv("RTCKERN_DEVICE", "cpu")
    gradient, u = rk.fuse(reaction_diffusion).grad(wrt="start"), floats(40, 40)
    peaks = []
    for steps in (400, 6400):
        gradient(np, u, u, steps, u)
        tracemalloc.start()
        gradient(np, u, u, steps, u)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 4.5 * peaks[0]


def test_an_array_of_zeros_takes_no_part_in_the_backward_pass(target):
    function, arguments = CASES["gated"]
    a, b = (torch.tensor(x, device=target, requires_grad=True) for x in arguments)
    result = rk.fuse(lambda a, b: function(np, a, b))(a, b)
    earlier = [node for node, _ in result.grad_fn.next_functions if node]
    assert [node.variable.shape for node in earlier] == [a.shape, b.shape]
