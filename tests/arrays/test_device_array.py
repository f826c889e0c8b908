"""DeviceArray: views, operators, and the ways in and out."""

import copy
import gc
import pickle
import random
import weakref

import numpy as np
import pytest

import rtckern as rk
from rtckern.config import warn_once
from rtckern.frontend.tracer import Tracer
from rtckern.interop import dlpack
from tests.support.helpers import BF16, assert_same, host, on_device, refused, sample

X = sample((6, 8), "f4")


@pytest.mark.parametrize(
    "array", [X, X.T, X[::-1, ::2], X.astype(">f8"), X.astype(BF16), X[:0], X[0, 0, ...]]
)
def test_round_trip(target, array):
    moved = rk.to_device(array)
    assert (moved.shape, moved.ndim, moved.size, moved.nbytes) == (
        array.shape,
        array.ndim,
        array.size,
        array.nbytes,
    )
    assert moved.device == rk.default_device()
    assert moved.device.startswith(target)
    assert_same(moved, array.astype(array.dtype.newbyteorder("=")))


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[1:, ::2].T,
        lambda a: a[-1],
        lambda a: a[2, 3, ...],
        lambda a: a[None, ..., ::-1],
        lambda a: a.reshape(2, -1),
        lambda a: a[4:2],
    ],
)
def test_views_are_numpys(target, view):
    moved, expected = on_device(X), X.copy()
    assert view(moved).strides == view(expected).strides
    assert_same(view(moved), view(expected))
    view(moved)[...] = 7
    view(expected)[...] = 7
    assert_same(moved, expected)


def test_reshape_copies_when_it_must(target):
    assert_same(on_device(X).T.reshape(-1), X.T.reshape(-1))


def test_a_view_keeps_its_memory(target):
    view = on_device(X)[2:]
    others = [rk.identity(0.0, out=rk.empty(X.shape)) for _ in range(4)]
    assert_same(view, X[2:])
    assert len(others) == 4


def test_operators_and_ufuncs_run_kernels(target):
    moved, expected = on_device(X), X.copy()
    for compute in (
        lambda a: 1 - a * a,
        lambda a: np.float32(2) * abs(-a),
        lambda a: (a > 0) & ~(a >= 1),
        lambda a: np.maximum(a, 0.5),
        lambda a: np.clip(a, -1, 1),
    ):
        result = compute(moved)
        assert isinstance(result, rk.DeviceArray)
        assert_same(result, compute(X))
    for array in (moved, expected):
        array[1:] += 2
        np.multiply(array, 3, out=array)
        array[0] = X[1]
    assert_same(moved, expected)
    assert float(np.max(moved)) == expected.max()


def test_copies_and_pickles_have_their_own_memory(target):
    moved = on_device(X)
    copies = [
        moved.copy(),
        copy.copy(moved),
        copy.deepcopy(moved),
        pickle.loads(pickle.dumps(moved)),
        rk.to_device(moved),
    ]
    moved[...] = 0
    for each in copies:
        assert_same(each, X)


def test_from_pointer_views_a_raw_buffer_and_keeps_its_owner(target):
    owner = on_device(X)
    address = (
        owner.__cuda_array_interface__["data"][0]
        if target == "cuda"
        else np.from_dlpack(owner).ctypes.data
    )
    view, alive = (
        rk.from_pointer(address + 4, (7, 6), "float32", strides=(4, 32), owner=owner),
        weakref.ref(owner),
    )
    del owner
    gc.collect()
    assert_same(view + 1, X[:, 1:].T + 1)
    assert alive() is not None


@pytest.mark.parametrize(
    ("call", "builtin", "match"),
    [
        (lambda d: d[6], IndexError, "out of bounds"),
        (lambda d: d[[0.5, 1]], IndexError, "integer"),
        (lambda d: d.reshape(5), ValueError, "cannot reshape"),
        (lambda d: bool(d), ValueError, r"\.any\(\)"),
        (lambda d: np.matmul(d, d), ValueError, "mismatch in its core dimension"),
        (lambda d: rk.DeviceArray(X), TypeError, "to_device"),
        (lambda d: rk.empty((-1, 2)), ValueError, "negative"),
        (lambda d: rk.empty(2.5), TypeError, "shape"),
        (lambda d: rk.empty(1 << 50), MemoryError, "no room"),
        (lambda d: rk.from_pointer(0, 3, "float32"), ValueError, "not an address"),
        (lambda d: rk.from_pointer(256, (3, 3), "float32", (4,)), ValueError, "do not match"),
    ],
)
def test_misuse(target, call, builtin, match):
    with refused(builtin, match):
        call(on_device(X))


class OnlyDlpack:
    """A producer from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def test_any_dlpack_producer(target):
    for array in (X, X.astype(BF16)):
        assert_same(rk.negative(OnlyDlpack(on_device(array)[1:].T)), -array[1:].T)


def test_an_unused_capsule_lets_go_of_its_array(target):
    moved = on_device(X)
    alive, capsule = weakref.ref(moved), moved.__dlpack__(max_version=(1, 0))
    del moved
    assert alive() is not None
    del capsule
    assert alive() is None


def test_numpys_statistics_run_on_the_device(target):
    x = sample((4, 5), "f4")
    for function in (np.var, np.std, np.argmax, np.cumsum, np.ptp, np.linalg.norm):
        result = function(rk.to_device(x))
        assert isinstance(result, rk.DeviceArray)
        np.testing.assert_allclose(host(result), function(x), atol=1e-6, strict=True)


def test_an_export_that_copies_is_flagged(target):
    d = on_device(sample(6, "f4"))

    def is_flagged(array, **keywords):
        capsule = array.__dlpack__(max_version=(1, 0), **keywords)
        return bool(dlpack._open(capsule)[1].flags & 2)  # DLPACK_FLAG_BITMASK_IS_COPIED

    assert [is_flagged(d), is_flagged(d, copy=True), is_flagged(d[::-1], copy=True)] == [0, 1, 1]
    assert is_flagged(d, dl_device=(1, 0)) == (target == "cuda")
    with refused(BufferError, "negative strides"):
        is_flagged(d[::-1])
    assert_same(np.from_dlpack(d[::-1], device="cpu", copy=True), d.to_numpy()[::-1])


def test_operators_on_what_is_no_number(target):
    class Own:
        __array_ufunc__ = None

        def __radd__(self, other):
            return "added"

        def __gt__(self, other):
            return "compared"

    x = sample((2, 3), "f4")
    d = on_device(x)
    assert (d + Own(), d < Own()) == (x + Own(), x < Own())
    for other in (None, "text"):
        assert_same(d == other, x == other)
        assert_same(d != other, x != other)


def test_numpys_functions_say_once_that_they_copy(target, caplog):
    x = sample((2, 3), "f4")
    d = on_device(x)
    warn_once.cache_clear()
    assert isinstance(np.sum(d), rk.DeviceArray)
    assert np.shape(d) == np.asarray(d).shape == np.array(d).shape
    for function in (lambda a: np.where(a > 0, a, x), lambda a: np.stack([a, a])):
        assert isinstance(function(d), rk.DeviceArray)
        assert_same(function(d), function(x))
    assert not caplog.messages
    for _ in range(2):
        assert type(np.poly(d[0])) is np.ndarray
        assert_same(np.poly(d[0]), np.poly(x[0]))
    assert caplog.messages == ["np.poly copied a DeviceArray to the host: rtckern has no such op"]


@pytest.mark.parametrize(
    "write",
    [
        lambda d: np.fill_diagonal(d, 1),
        lambda d: np.put(d, [0], 1),
        lambda d: np.putmask(d, np.eye(3) > 0, 1),
        lambda d: np.copyto(d, 1),
        lambda d: np.compress([1, 0, 0], d, 0, out=d[:1]),
        lambda d: np.asarray(d).fill(1),
        lambda d: np.diag(d).fill(1),
    ],
)
def test_a_write_to_a_copy_on_the_host_is_never_lost(target, write):
    with pytest.raises(ValueError, match=r"read-only|not acceptable"):
        write(rk.zeros((3, 3)))


def test_printing_copies_only_what_is_shown(target):
    one = on_device(np.float32([1.5]))
    endless = np.broadcast_to(one, (10**6, 10**6, 2))
    with np.printoptions(edgeitems=2, precision=1):
        assert str(endless) == str(np.broadcast_to(np.float32(1.5), endless.shape))


def test_a_scalar_formats_as_a_number(target):
    total = on_device(np.float32([1, 2.5])).sum()
    assert f"{total:6.2f} {total} {(total > 0).astype(int):03d}" == "  3.50 3.5 001"
    with refused(TypeError, "0-d"):
        format(rk.zeros(2), ".2f")


def test_it_has_the_methods_of_traced_values(target):
    x = sample((4, 1, 4), "f8")
    d = on_device(x)
    calls = {
        **dict.fromkeys("argmax argmin cumsum cumprod round squeeze std var".split(), (1,)),
        **dict.fromkeys("flatten ravel".split(), ()),
        "diagonal": (0, 0, 2),
        "repeat": (2, 0),
        "swapaxes": (0, 1),
        "take": ([3, 0], 2),
    }
    for name, args in calls.items():
        actual, expected = getattr(d.T, name)(*args), getattr(x.T, name)(*args)
        assert isinstance(actual, rk.DeviceArray)
        np.testing.assert_allclose(host(actual), expected, 1e-12, strict=True)
        if hasattr(np, name):
            assert isinstance(getattr(np, name)(d, *args), rk.DeviceArray)
    assert int(rk.arange(5).searchsorted(2.5)) == 3
    np.testing.assert_allclose(host(d.softmax(0)), np.exp(x) / np.exp(x).sum(0))
    d.flatten().fill(0)
    d.squeeze().swapaxes(0, 1)[0].fill(7)
    d.ravel()[1] = 8
    x[:, 0, 0], x[0, 0, 1] = 7, 8
    assert_same(d, x)
    of_numbers = {"bit_count", "bit_length", "is_integer"}  # Sizes are traced too.
    assert {name for name in dir(Tracer) if not name.startswith("_")} - of_numbers <= set(dir(d))


@pytest.mark.parametrize(
    "key",
    [
        [2, 0, -1],
        [],
        np.uint8([[1], [3]]),
        (slice(1, None), [0, 4]),
        ([0, 1], np.array([[4], [2]])),
        (..., None, range(2)),
    ],
)
def test_integer_arrays_as_indices(target, key):
    x = sample((4, 5), "f4")
    d = on_device(x)
    assert_same(d[key], x[key])
    d[key] = x[key] = x[key] * 2
    d[key] += 1
    x[key] += 1
    assert_same(d, x)


def test_masks_and_indices_on_the_device(target):
    x = sample((4, 5), "f4")
    d = on_device(x)
    assert_same(d[d[:, 0].argmax()], x[x[:, 0].argmax()])
    d[d < 0], x[x < 0] = 0.5, 0.5
    d.T[1:][np.arange(4) > 1], x.T[1:][np.arange(4) > 1] = -1, -1
    d[rk.arange(2), 3], x[np.arange(2), 3] = d[3, :2], x[3, :2]
    assert_same(d, x)
    with refused(IndexError, "index 4 is out of bounds"):
        d[[0, 4]] = 1
    with pytest.raises(rk.Error, match=r"where\(mask"):
        d[d > 0]
    assert_same(d, x)


def test_basic_indices_give_numpys_views(target):
    values, chance = sample((4, 5, 6), "i2"), random.Random(0)
    moved = rk.to_device(values)
    bounds, steps = [None, -9, -2, 0, 1, 3, 9, np.int8(2)], [None, 1, 2, -1, -3, 10**30, 0, 1.0]

    def part():
        cut = slice(*chance.choices(bounds, k=2), *chance.choices(steps, [9, 2, 2, 2, 2, 1, 1, 1]))
        return chance.choice([cut, cut, cut, None, ..., chance.randint(-6, 6), np.uint8(1)])

    for _ in range(1500):
        key = tuple(part() for _ in range(chance.randrange(5)))
        try:
            expected = values[::-1][key]
        except (IndexError, TypeError, ValueError):
            with pytest.raises(rk.Error):
                moved[::-1][key]
            continue
        actual = moved[::-1][key]
        assert actual.shape == expected.shape, key
        if expected.size and expected.ndim:
            assert actual._pointer - moved._pointer == expected.ctypes.data - values.ctypes.data
            pairs = zip(actual.strides, expected.strides, actual.shape, strict=True)
            assert all(stride == wanted for stride, wanted, size in pairs if size > 1), key
