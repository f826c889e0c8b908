"""Arrays that a function makes or converts itself."""

import tracemalloc

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import sample
from tests.support.parity import check

X = sample((3, 4), "f8")


@pytest.mark.parametrize(
    "make",
    [
        lambda x: np.zeros((3, 4)),
        lambda x: np.zeros(x.shape, np.float32),
        lambda x: np.ones((100, 100), dtype=int),
        lambda x: np.full((2, len(x)), x[0, 0]),
        lambda x: np.empty((1, 4)),
        lambda x: np.ndarray((1, 4), dtype=x.dtype),
        lambda x: np.eye(4),
        lambda x: np.eye(len(x), 5, 1),
        lambda x: np.identity(len(x)),
        lambda x: np.arange(x.size).reshape(3, 4),
        lambda x: np.linspace(0, x.max(), 9),
        lambda x: np.mgrid[0 : len(x), 0:1:5j],
        lambda x: np.mgrid[[slice(size) for size in x.shape]],
        lambda x: np.ogrid[0:4, 1:7:2][0],
        lambda x: np.indices(x.shape),
        lambda x: np.r_[x[0], 0, 1:3],
        lambda x: np.c_[x[0], x[1]],
        lambda x: np.array([1.0, 2.0]) * 2,
        lambda x: np.array([[x[0, 0], 1], [2, x.sum()]]),
        lambda x: np.array([x[0], x[1]], dtype=np.float32),
        lambda x: np.array(x),
        lambda x: np.asarray(x),
        lambda x: np.asarray(x, dtype=float),
        lambda x: np.asarray(x, np.float32),
        lambda x: np.ascontiguousarray(x),
        lambda x: np.ascontiguousarray(x.T),
        lambda x: np.atleast_2d(x[0]),
        lambda x: np.atleast_1d(x.sum()),
    ],
)
def test_it_can_be_written_and_shares_memory_as_in_numpy(target, make):
    def function(x):
        made = make(x)
        made[0] = x[1, 1] * 10
        return made

    check(function, (X,), (-X,))


def test_conversions_take_numbers_and_lists(target):
    def function(x, v):
        return np.asarray(v) * np.float32(x[0]) + np.array(v, ndmin=1).size

    check(function, (X, 2), (X, 2.5), (X, [1, 2, 3, 4]), (X, X[0]))


@pytest.mark.parametrize(
    "index",
    [
        lambda n: np.arange(n).reshape(2, -1).T.ravel(),
        lambda n: np.lib.stride_tricks.as_strided(np.arange(n), (n,), (0,)),
        lambda n: np.arange(n)[:, None],
    ],
)
def test_a_rearranged_range_is_not_taken_for_an_axis(target, index):
    check(lambda x: x[index(len(x))], (X.ravel(),))


def test_conversions_read_an_order_in_either_case(target):
    check(lambda x: (np.array(x, order="f").strides, np.asarray(x.T, order="c").strides), (X,))
    with pytest.raises(ValueError, match="order"):
        rk.fuse(lambda x: np.array(x, order="Z")).explain(X)


def test_a_large_array_is_never_made_on_the_host():
    def function(x):
        grid = np.zeros((20_000, 20_000))
        grid[:3, :4] = x
        return grid + np.arange(20_000)

    tracemalloc.start()
    rk.fuse(function).explain(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 2**20


def test_code_for_any_array_library_runs(target):
    def function(x):
        xp = x.__array_namespace__()
        y = xp.zeros(x.shape, dtype=x.dtype, device=x.device) + xp.asarray(x)
        return xp.concat([xp.astype(y, xp.float32), xp.permute_dims(xp.abs(x).mT, (1, 0))])

    check(function, (X,))
