"""Fourier transforms against NumPy's and SciPy's."""

import numpy as np
import pytest
import scipy.fft
import scipy.fftpack

import rtckern as rk
from tests.support.matrices import assert_close, check, random, steps_of

pytestmark = pytest.mark.usefixtures("target")

OF_ONE_AXIS = "fft ifft rfft irfft hfft ihfft".split()
OF_SEVERAL = "fftn ifftn rfftn irfftn".split()
NORMS = None, "ortho", "forward", "backward"


def _signal(name, *shape):
    """An inverse real transform gets a spectrum that no real signal has."""
    return random(*shape, dtype="float64" if name.startswith(("rfft", "ihfft")) else "complex128")


@pytest.mark.parametrize("name", OF_ONE_AXIS)
def test_along_one_axis(name):
    def transforms(x):
        function = getattr(np.fft, name)
        by_axis = [function(x, axis=axis, norm=NORMS[axis]) for axis in range(3)]
        return function(x), *by_axis, *(function(x[0], n) for n in (1, 2, 5, 16, 37))

    check(transforms, _signal(name, 6, 7, 10), places=(np.copy, rk.to_device))


@pytest.mark.parametrize("name", OF_SEVERAL)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"axes": (0, 1), "norm": "ortho"},
        {"axes": (3, 0)},
        {"axes": (2, 1), "s": (9, 3), "norm": "forward"},
        {"axes": (1, 2, 3), "s": (-1, 1, 8)},
    ],
    ids=str,
)
def test_along_several_axes(name, settings):
    check(lambda x: getattr(np.fft, name)(x, **settings), _signal(name, 3, 4, 5, 6))


@pytest.mark.parametrize("dtype", "bool int16 float16 float32 complex64".split())
def test_dtypes(dtype):
    def transforms(x):
        return (
            np.fft.fft(x),
            np.fft.ifft2(x),
            np.fft.irfft2(x),
            np.fft.rfft2(x.real),
            np.fft.irfft(x),
        )

    x = random(6, 8, dtype=dtype)
    ours, theirs = rk.fuse(transforms)(x), transforms(x)
    assert [result.dtype for result in ours] == [result.dtype for result in theirs]
    precise = transforms(x.astype("complex128"))
    assert_close(
        ours, tuple(np.astype(*pair) for pair in zip(precise, (r.dtype for r in ours), strict=True))
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.fft.fftn(x, axes=(1, 1), s=(4, 12)),
        lambda x: np.fft.fft(x[:0]),
        lambda x: np.fft.fft(x[:, :0], 4),
        lambda x: np.fft.rfft(x.ravel()[1:]),
        lambda x: np.fft.rfft(x[::-1, ::2].T),
        lambda x: (np.fft.fftshift(x), np.fft.ifftshift(x, axes=1), np.fft.fftshift(x, (0, 0))),
        lambda x: x * np.fft.fftfreq(x.shape[1], 0.1) + np.fft.fftfreq(len(x), d=x[0, 0])[:, None],
        lambda x: np.fft.irfft(np.fft.rfft(x) * np.fft.rfftfreq(x.shape[-1]), x.shape[-1]),
        lambda x: np.fft.fft(x, out=np.empty(x.shape, complex)),
        lambda x: scipy.fft.irfft2(scipy.fft.rfft2(x, workers=-1), s=x.shape, norm="ortho"),
        lambda x: scipy.fftpack.ifft2(scipy.fftpack.fft(x, 12, 0, False), shape=(4, 5)),
        lambda x: np.fft.rfft(x, 1 << (2 * x.shape[1] - 1).bit_length()),
        lambda x: np.fft.fft(x, len(x) + np.log2(len(x) + 1).is_integer() + len(x).bit_count()),
        lambda x: np.fft.fft(x, int(abs(x).sum()).bit_length() + x[0, 0].is_integer()),
        lambda x: scipy.fft.fftshift(scipy.fft.fft(x, 12, 0, overwrite_x=False)),
        lambda x: (
            scipy.fft.fftfreq(x.shape[1]) * scipy.fft.fft(x, scipy.fft.next_fast_len(x.shape[1]))
        ),
    ],
)
def test_other_calls(function):
    check(function, random(7, 9))


def test_an_operand_is_left_as_it_was():
    check(lambda x: np.fft.irfft2(x, norm="forward"), random(32, 17, dtype="complex128"))


def test_neighbours_share_the_passes_around_a_transform():
    x = random(64, 64, dtype="complex64")
    assert (
        steps_of(lambda x: np.fft.fft2(x), x)
        == steps_of(lambda x: np.fft.fft(x, axis=0), x)
        == ["cuFFT"]
    )
    filtered = steps_of(lambda x: abs(np.fft.ifft2(np.fft.fft2(x) * x)) ** 2, x)
    assert filtered == ["cuFFT", "flat", "cuFFT", "flat"]


def test_one_kernel_serves_many_lengths():
    kernel = rk.fuse(lambda x: np.fft.irfft(np.fft.rfft(x) * 2, x.shape[-1]))
    for length in range(2, 90):
        x = random(3, length)
        assert_close(kernel(rk.to_device(x)), 2 * x)


def test_other_spellings():
    x = random(6, 8)
    for result in (np.fft.fft2(rk.to_device(x)), rk.fft2(x), rk.apply("np.fft.fft2(x)", [x])):
        assert_close(result, np.fft.fft2(x))
    assert_close(rk.fftfreq(5, 0.5), np.fft.fftfreq(5, 0.5))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: np.fft.fft(x, 0), ValueError),
        (lambda x: np.fft.fft(x, -1), ValueError),
        (lambda x: np.fft.irfft(x[:, :1]), ValueError),
        (lambda x: np.fft.fft(x, axis=2), IndexError),
        (lambda x: np.fft.fft(x, norm="unit"), ValueError),
        (lambda x: np.fft.fft2(x, s=(3,)), ValueError),
        (lambda x: np.fft.rfft(x * 1j), TypeError),
    ],
)
def test_bad_arguments(function, error):
    for caller in (function, rk.fuse(function)):
        with pytest.raises(error):
            caller(random(3, 4))
