"""What stays within a row shares a launch with the row's reductions, and has NumPy's values."""

import pytest

import rtckern as rk
from rtckern.schedule.resident import vectors
from tests.support.helpers import (
    assert_same,
    defined,
    explained_after_check,
    on_device,
    small_integers,
)
from tests.support.random_rows import random_rows

# On small integers every sum is exact, so the results have NumPy's bits.
_START = "n = x.shape[-1]; t = x - x.max(-1, keepdims=True); "
ONE_LAUNCH = [
    "return t[..., : n // 2] * t[..., n // 2 :]",
    "return t[..., ::2] - 2 * t[..., 1::2]",
    "return t[..., : 3 * n // 4]",
    "return t[..., 1:] - t[..., :-1]",
    "return np.pad(t, ((0, 0), (0, 0), (2, 1)))",
    "return np.concatenate([t, y, -t], -1)",
    "return np.stack([t, t * y], -1)",
    "return np.concatenate([t, t.sum(-1, keepdims=True)], -1)",
    "u = np.concatenate([y[..., :1], x], -1); return (u - u.sum(-1, keepdims=True))[..., 1:]",
    "u = np.concatenate([x, y], -1); return u * u.min(-1, keepdims=True)",
    "return np.concatenate([t[..., :2], t[..., : n // 2] + t[..., n // 2 :]], -1)",
    "return np.stack([t.min(-1), t.sum(-1).astype(t.dtype)], -1)",
    "d = np.take_along_axis(x, (x * y).argmax(-1, keepdims=True), -1); return (d * x)[..., ::2]",
    "return (t[..., None] * y[..., :3, None].mT).sum(-2)",
    "u = t.reshape(-1, n); u[np.arange(len(u)), u.argmin(-1)] -= 5; return u",
    "c = t.cumsum(-1); c[..., 1:] = c[..., :-1]; c[..., 0] = 1; return c * y",
    "return np.roll(t, 3, -1) + t[..., ::-1]",
    "return t.swapaxes(0, 1).reshape(-1, n)",
    "return t.reshape(len(x), -1) + y.reshape(len(x), -1)",
    "return np.take_along_axis(t, np.abs(y).astype(int), -1)",
    "b = t.reshape(-1, 32); s = b.sum(-1, keepdims=True); return (b * s).reshape(x.shape), s",
    "b = x.reshape(len(x), -1, n // 16, 16); return (b - b.min(-1, keepdims=True)).sum((-2, -1))",
    "return t.cumsum(-1).min(-1)",
    "return x.cumsum(-1) - y.cumsum(-1)",
    "return t.cumsum(-1).cumsum(-1).astype(np.int64) % 7",
    "return np.flip(np.flip(t, -1).cumsum(-1), -1) * y",
    "c = t.cumsum(-1); return c - c[..., -1:]",
    "return y * np.concatenate([y[..., :1], t.cumsum(-1)[..., :-1]], -1)",
    "return y * np.pad(t[..., :-1].cumsum(-1), ((0, 0), (0, 0), (1, 0)))",
    "return (np.concatenate([y[..., :1], t], -1).cumsum(-1)[..., :-1] * y).sum(-1)",
]


@pytest.fixture(params=["general", "fixed"])
def kernels(request, monkeypatch):
    """Small arrays also get the kernels that huge ones have."""
    if request.param == "fixed":
        tune = vectors.tune_rows
        small = {"least_fixed": 0, "least_specialised": 0}
        monkeypatch.setattr(vectors, "tune_rows", lambda *a, **k: tune(*a, **k)._replace(**small))


def integers(shape, dtype):
    return small_integers((2, *shape), dtype)


@pytest.mark.parametrize(("width", "dtype"), [(64, "f4"), (1280, "i4")])
@pytest.mark.parametrize("line", ONE_LAUNCH)
def test_one_launch(target, kernels, line, width, dtype):
    if "c[..., -1:]" in line:
        dtype = "f4"  # only a float's last element becomes a reduction
    explanation = explained_after_check(defined(_START + line), *integers((3, 5, width), dtype))
    assert len(explanation.launches) == 1, explanation


@pytest.mark.parametrize("width", [11, 333, 4099])
def test_scans_of_odd_rows(target, kernels, width):
    line = "return np.flip(np.flip(t, -1).cumsum(-1), -1) + y.cumsum(-1), t.cumsum(-1).max(-1)"
    assert (
        len(explained_after_check(defined(_START + line), *integers((2, 9, width), "f4")).launches)
        == 1
    )


@pytest.mark.parametrize(
    ("shape", "line"),
    [
        ((40, 50, 512), "return (x * y).sum(-1), (x * x).sum((0, 1))"),
        ((40, 50, 520), _START + "return t * y, (t * y).sum(1), t.sum(1)"),
        ((6, 10, 4096), "t = x - x.max((1, 2), keepdims=True); return t, (t * y).sum((0, 2))"),
        ((6, 96, 1056), "t = x - x.max(1, keepdims=True); return t, (t * y).sum((0, 2))"),
        ((6, 21, 1056), "t = x - x.max(1, keepdims=True); return t, (t * y).max((0, 2))"),
        (
            (6, 12, 256),
            "g = x.reshape(6, 3, -1); return g - g.max(-1, keepdims=True), x.sum((0, 2))",
        ),
        ((30, 7, 640), _START + "return (t * y).sum()"),
    ],
)
def test_sums_along_two_axes_share_a_read(target, kernels, shape, line):
    x, y = integers(shape, "f4")
    readers = [
        launch
        for launch in explained_after_check(defined(line), x, y).launches
        if "x" in launch.reads
    ]
    assert len(readers) == 1


def test_a_loop_runs_between_two_reductions(target):
    def iterated(x, y, loop=rk.fori_loop):
        start = x - x.min(-1, keepdims=True)
        bound = loop(0, 5, lambda n, b: b + n, start.max(-1, keepdims=True))
        return loop(0, 40, lambda _, v: (3 * v + y) % bound, start).sum(-1)

    def python_loop(start, stop, step, value):
        for number in range(start, stop):
            value = step(number, value)
        return value

    x, y = integers((9, 700), "i8")
    kernel = rk.fuse(lambda x, y: iterated(x, y))
    assert_same(kernel(*on_device(x, y)), iterated(x, y, python_loop))
    assert len(kernel.explain(x, y).launches) == 1


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("return t[1:] - t[:-1]", "it loops over another shape"),
        (
            "return np.roll(t.cumsum(-1), 5, -1).sum((0, 1))",
            "an element needs what another row finds",
        ),
    ],
)
def test_what_does_not_fuse_is_right_and_says_why(target, line, reason):
    assert reason in explained_after_check(defined(_START + line), *integers((3, 5, 1280), "f4"))


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(target, kernels, seed):
    source, x = random_rows(seed)
    function = defined(source)
    results = rk.fuse(function)(on_device(x), 0)
    for result, expected in zip(results, function(x, 0), strict=True):
        assert_same(result, expected, what=source)
