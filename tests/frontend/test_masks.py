"""`x[mask]`: masked work where that will do, and one wait for its size where not."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import sample
from tests.support.parity import check

X, Y = sample((5, 4), "f8"), sample((5, 4), "f8", 1)
CALLS = (X, Y), (Y, X), (np.abs(X), Y), (X[:3] - 0.1, Y[:3])


def through_one_mask(x, y):
    m = x > 0
    x[m] = np.sqrt(x[m]) + y[m]
    y[~m] *= 2
    y[y < -1] = 0
    x[y[:, 0] > 0] = x[0]


def into_a_new_array(x, y):
    out, small = np.empty_like(x), x < 0.5
    part = x[small]
    out[small] = part * part
    out[~small] = np.log(x[~small])
    return out


def reductions(x, y):
    picked = y[x > 0]
    return picked.sum(), picked.mean(), picked.std(), picked.max(), (picked > 0).any()


def of_rows(x, y):
    rows = x[:, 0] > -0.5
    x[rows, 1] = y[rows, 2] * 2
    y[rows] -= x[rows][:, :1]
    return x[rows].sum(axis=0)


def in_a_loop(x, y):
    for _ in range(40):
        m = x < y
        x[m] += 0.1 * y[m] ** 2


@pytest.mark.parametrize(
    "function", [through_one_mask, into_a_new_array, reductions, of_rows, in_a_loop]
)
def test_masked_work_does_not_wait(target, function):
    assert "wait for" not in str(check(function, *CALLS).explain(X, Y))


def written_after_it_is_picked(x, y):
    picked = x[x > 0]
    x *= 2
    picked[0] = 7
    return picked


def from_a_vector(x, y):
    m = x > 0
    y[m] = np.cumsum(x[m])
    x[m] = np.arange(m.sum())


def shrinking(x, y):
    alive, steps = np.abs(x).ravel(), 0
    while len(alive) > 2:
        alive = alive[alive > alive.min()] * 1.5
        steps += 1
    return alive, steps


@pytest.mark.parametrize(
    "function",
    [
        written_after_it_is_picked,
        from_a_vector,
        shrinking,
        lambda x, y: x[x > 0] + 1,
        lambda x, y: x[x > 100],
        lambda x, y: np.convolve(x[x > 0], y[0], "same"),
        lambda x, y: x[:, y[0] > 0],
        lambda x, y: np.nonzero(x > 0),
        lambda x, y: y[np.where(x > 0)],
        lambda x, y: np.argwhere(x > y),
        lambda x, y: np.bincount((abs(x) * 3).astype(int).ravel()),
        lambda x, y: np.repeat(x[0], (abs(y[0]) * 3).astype(int)),
        lambda x, y: np.zeros(np.count_nonzero(x > 0)),
    ],
)
def test_a_size_from_data_is_waited_for(target, function):
    assert "wait for the device" in str(check(function, *CALLS).explain(X, Y))


def test_what_a_mask_leaves_out_does_not_reach_a_gradient(target):
    def function(x):
        y = x.copy()
        y[x > 0] = np.sqrt(x[x > 0])
        return y

    expected = np.where(X > 0, 0.5 / np.sqrt(np.abs(X)), 1)
    np.testing.assert_allclose(rk.fuse(function).grad()(X, 1.0), expected, rtol=1e-12)


def test_the_maximum_of_nothing_is_an_error(target):
    with pytest.raises(ValueError, match="no elements"):
        rk.fuse(lambda x: x[x > 100].max())(X)
