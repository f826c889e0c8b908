"""Arrays with labels, masks or units are read rightly, or refused."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import assert_same, on_device, refused, sample

X = sample((3, 3), "f8")


def every_way_in(value):
    """Calls that each read `value`, of X's shape, as an array."""
    moved = on_device(X)
    return [
        lambda: rk.add(value, 1),
        lambda: rk.add([[value], [value]], 1),
        lambda: rk.concatenate([value, value]),
        lambda: rk.to_device(value),
        lambda: rk.fuse(lambda x: x + [value])(X),  # noqa: RUF005
        lambda: moved.__setitem__(..., value),
        lambda: moved.__setitem__(None, [value]),
    ]


def test_masks(target):
    masked = np.ma.array(X, mask=X > 0)
    for call in [*every_way_in(masked), lambda: rk.exp(X, out=masked)]:
        with refused(TypeError, "lose its mask"):
            call()


def test_subclasses(target, tmp_path):
    class Angles(np.ndarray):
        def __array_ufunc__(self, ufunc, method, *args, **keywords):
            return getattr(ufunc, method)(*map(np.asarray, args), **keywords) % 360

    for call in every_way_in(X.view(Angles)):
        with refused(TypeError, "Angles has arithmetic of its own"):
            call()
    np.save(tmp_path / "x.npy", X)
    for plain in (
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        X.view(type("Own", (np.ndarray,), {})),
    ):
        assert_same(rk.add(plain, 1), X + 1)


def test_units(target):
    units, xarray = pytest.importorskip("pint").UnitRegistry(), pytest.importorskip("xarray")
    for value in (X * units.km, xarray.DataArray(X * units.km)):
        for call in [*every_way_in(value), lambda: rk.add(X, 500 * units.m)]:
            with refused(TypeError, "lose its units"):
                call()
    assert_same(rk.add(xarray.DataArray(X, attrs={"units": "km"}), 1), X + 1)


def test_xarray(target):
    xarray = pytest.importorskip("xarray")
    a = xarray.DataArray(X, {"q": [5, 6, 7]}, ("p", "q"))
    for other in (a, a[0], a[0].variable, a.drop_vars("q"), a[0, 0]):
        assert_same(rk.sub(a, other), (a - other).to_numpy())
    assert_same(rk.sub(a, a.max("q", keepdims=True)), X - X.max(1, keepdims=True))
    for other in (a.T, a[:, 0], a.variable.T, a[:, ::-1], a[:, :1], a.rename(p="r")):
        with refused(ValueError, "a and b are paired by position.*apply_ufunc"):
            rk.sub(a, other)
    assert_same(xarray.apply_ufunc(rk.sub, a, a.T), (a - a.T).to_numpy())
    assert isinstance(xarray.DataArray(on_device(X)).data, np.ndarray)


def test_pandas(target):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(X, list("xyz"), list("abc"))
    for first, second in ((frame, frame), (frame, frame.loc["x"]), (frame.a, frame.b), (frame, X)):
        assert_same(rk.sub(first, second), (first - second).to_numpy())
    for pair in ((frame.a, frame.b[::-1]), (frame, frame.a), (frame, frame[list("cba")])):
        with refused(ValueError, "labels differ.*align"):
            rk.sub(*pair)
    assert_same(rk.take(frame.a, pandas.Series([2, 0])), X[[2, 0], 0])


def test_lists_of_tensors(tensor):
    x = tensor(3).cpu()
    assert_same(rk.add([x, x], 1), np.stack([x, x]) + 1)
    for parts, builtin in (([x, x[:2]], ValueError), ([tensor(3, grad=True)] * 2, TypeError)):
        with refused(builtin, "a list of arrays.*stack them"):
            rk.add(parts, 1)


@pytest.mark.parametrize("dtype", [">f8", np.dtype(">i4"), ">c8"])
def test_a_pointer_to_big_endian_memory(target, dtype):
    moved = on_device(X)
    with refused(TypeError, "big-endian"):
        rk.from_pointer(moved._pointer, 3, dtype)
