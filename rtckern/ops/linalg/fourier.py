"""NumPy's discrete Fourier transforms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import FLOAT64, DType
from rtckern.ir.geometry import box_at
from rtckern.ir.op import Op
from rtckern.ir.routines import Fourier
from rtckern.ir.shapes import read_integers
from rtckern.ir.sizes import as_integer, shape_neutral, untraced
from rtckern.ops.array import Array, xp
from rtckern.ops.indexing.arrangements import roll
from rtckern.ops.indexing.declare import array_op, as_array
from rtckern.ops.indexing.movement import along, updated
from rtckern.ops.linalg.primitives import call_routine, conjugate
from rtckern.ops.linalg.spectra import with_axes_last

OPS: list[Op] = []

_MOST_AXES = 3  # of one transform in cuFFT
_OPPOSITE_NORMS = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}

# An axis, and the length of the transform along it.
_Extent = tuple[int, int]


@array_op(OPS)
def fft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The Fourier transform along an axis, which is first cut or padded to n elements."""
    return fftn(a, _one_length(n), [axis], norm)


@array_op(OPS)
def ifft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of fft."""
    return ifftn(a, _one_length(n), [axis], norm)


@array_op(OPS)
def rfft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """fft of real numbers, without the negative frequencies."""
    return rfftn(a, _one_length(n), [axis], norm)


@array_op(OPS)
def irfft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of rfft, of n elements. By default that is an even number."""
    return irfftn(a, _one_length(n), [axis], norm)


@array_op(OPS)
def hfft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """fft of a Hermitian signal, of which a is the first half."""
    return irfft(conjugate(a), n, axis, _opposite(norm))


@array_op(OPS)
def ihfft(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of hfft."""
    return conjugate(rfft(a, n, axis, _opposite(norm)))


@array_op(OPS)
def fft2(a: Array, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Array:
    """fftn, by default along the last two axes."""
    return fftn(a, s, axes, norm)


@array_op(OPS)
def ifft2(a: Array, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Array:
    """The inverse of fft2."""
    return ifftn(a, s, axes, norm)


@array_op(OPS)
def rfft2(a: Array, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Array:
    """rfftn, by default along the last two axes."""
    return rfftn(a, s, axes, norm)


@array_op(OPS)
def irfft2(a: Array, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Array:
    """The inverse of rfft2."""
    return irfftn(a, s, axes, norm)


@array_op(OPS)
def fftn(a: Array, s: Any = None, axes: Any = None, norm: str | None = None) -> Array:
    """The Fourier transform along several axes, by default all. s has their lengths."""
    return _complex_transform(a, _extents(a, s, axes), norm, is_inverse=False)


@array_op(OPS)
def ifftn(a: Array, s: Any = None, axes: Any = None, norm: str | None = None) -> Array:
    """The inverse of fftn."""
    return _complex_transform(a, _extents(a, s, axes), norm, is_inverse=True)


@array_op(OPS)
def rfftn(a: Array, s: Any = None, axes: Any = None, norm: str | None = None) -> Array:
    """fftn of real numbers, without the negative frequencies along the last of the axes."""
    if a.dtype.kind == "c":
        raise BadType("it takes real numbers; use fft for complex ones")
    extents = _extents(a, s, axes, is_real=True)
    x = _fitted(a.as_dtype(_precision_of(a)), extents)
    *others, last = (axis for axis, _ in extents)
    together, apart = others[1 - _MOST_AXES :], others[: 1 - _MOST_AXES]
    half = _along_axes(x, [*sorted(together), last], is_inverse=False, is_real=True)
    return _scaled(_unscaled(half, apart, is_inverse=False), extents, norm, is_inverse=False)


@array_op(OPS)
def irfftn(a: Array, s: Any = None, axes: Any = None, norm: str | None = None) -> Array:
    """The inverse of rfftn. By default the last of the axes gets an even length."""
    extents = _extents(a, s, axes, is_real=True, is_halved=True)
    *leading, (last, length) = extents
    x = _fitted(a.as_dtype(_precision_of(a).complex), [*leading, (last, length // 2 + 1)])
    others = [axis for axis, _ in leading]
    together, apart = others[1 - _MOST_AXES :], others[: 1 - _MOST_AXES]
    # cuFFT overwrites this operand, so the scaling shares the pass that copies it.
    half = _scaled(_unscaled(x, apart, is_inverse=True), extents, norm, is_inverse=True)
    with shape_neutral():
        is_odd = bool(untraced(length % 2))
    real = _along_axes(
        half, [*sorted(together), last], is_inverse=True, is_real=True, is_odd=is_odd
    )
    return real.as_dtype(a.dtype) if a.dtype.is_narrow and not others else real


@array_op(OPS)
def fftshift(x: Array, axes: Any = None) -> Array:
    """The array rolled so that the zero frequency is in the middle of some axes, by default all."""
    axes = _axes_to_shift(x, axes)
    return roll(x, [x.shape[axis] // 2 for axis in axes], axes) if axes else x


@array_op(OPS)
def ifftshift(x: Array, axes: Any = None) -> Array:
    """The inverse of fftshift."""
    axes = _axes_to_shift(x, axes)
    return roll(x, [-(x.shape[axis] // 2) for axis in axes], axes) if axes else x


@array_op(OPS)
def fftfreq(n: int, d: Array = 1.0) -> Array:  # type: ignore[assignment]
    """The frequencies of fft's results, for n samples at a spacing d."""
    cycles = _first_integers(_positive(n))
    return (cycles < d.number((n + 1) // 2)).where(cycles, cycles - d.number(n)) * _step(n, d)


@array_op(OPS)
def rfftfreq(n: int, d: Array = 1.0) -> Array:  # type: ignore[assignment]
    """The frequencies of rfft's results, for n samples at a spacing d."""
    return _first_integers(_positive(n) // 2 + 1) * _step(n, d)


def resized(x: Array, axis: int, length: int) -> Array:
    """Cut an axis to a length, or pad it with zeros."""
    if length <= x.shape[axis]:
        return along(x, axis, 0, length)
    zeros = x.full([length if n == axis else size for n, size in enumerate(x.shape)])
    return updated(zeros, box_at(x.shape, axis, 0), x)


def _complex_transform(
    a: Array, extents: Sequence[_Extent], norm: str | None, *, is_inverse: bool
) -> Array:
    if not extents:
        return a
    x, axes = a.as_dtype(_precision_of(a).complex), [axis for axis, _ in extents]
    if len(set(axes)) == len(axes):
        x = _unscaled(_fitted(x, extents), axes, is_inverse=is_inverse)
    else:  # An axis is named twice, so the order matters, and NumPy begins with the last.
        for axis, length in reversed(extents):
            x = _unscaled(resized(x, axis, length), [axis], is_inverse=is_inverse)
    return _scaled(x, extents, norm, is_inverse=is_inverse)


def _unscaled(x: Array, axes: Sequence[int], *, is_inverse: bool) -> Array:
    for start in range(0, len(axes), _MOST_AXES):
        x = _along_axes(x, sorted(axes)[start : start + _MOST_AXES], is_inverse=is_inverse)
    return x


def _along_axes(x: Array, axes: Sequence[int], **settings: bool) -> Array:
    """Call the routine. Its axes must be neighbours, so others are moved to the end and back."""
    routine = Fourier(len(axes), x.ndim - 1 - axes[-1], **settings)
    are_neighbours = list(axes) == list(range(axes[0], axes[0] + len(axes)))
    return call_routine(routine, x)[0] if are_neighbours else with_axes_last(routine, x, axes)


def _extents(
    a: Array, lengths: Any, axes: Any, *, is_real: bool = False, is_halved: bool = False
) -> list[_Extent]:
    """Read NumPy's `s` and `axes`. `is_halved` says that the last axis holds half a spectrum."""
    if axes is None:
        axes = range(a.ndim) if lengths is None else range(-len(lengths), 0)
    axes = [normalize_axis_index(axis, a.ndim) for axis in read_integers(axes)]
    if is_real and (not axes or len(set(axes)) < len(axes)):
        raise BadValue("a real transform takes at least one axis, and none twice")
    defaults = [a.shape[axis] for axis in axes]
    if is_halved:
        defaults[-1] = 2 * (defaults[-1] - 1)
    if lengths is not None and len(lengths) != len(axes):
        raise BadValue("Shape and axes have different lengths")
    chosen = (
        default if given is None else a.shape[axis] if given == -1 else given
        for axis, default, given in zip(
            axes, defaults, defaults if lengths is None else lengths, strict=True
        )
    )
    return list(zip(axes, map(_positive, chosen), strict=True))


def _fitted(x: Array, extents: Sequence[_Extent]) -> Array:
    for axis, length in extents:
        x = resized(x, axis, length)
    return x


def _scaled(x: Array, extents: Sequence[_Extent], norm: str | None, *, is_inverse: bool) -> Array:
    if _opposite(norm) == ("backward" if is_inverse else "forward"):
        return x
    count = x.number(math.prod(length for _, length in extents))
    factor = count**-0.5 if norm == "ortho" else 1 / count
    if x.dtype.kind != "c":
        return x * factor
    return xp.complex(xp.real(x) * factor, xp.imag(x) * factor)


def _opposite(norm: str | None) -> str:
    if norm not in _OPPOSITE_NORMS:
        raise BadValue(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward"')
    return _OPPOSITE_NORMS[norm]


def _precision_of(a: Array) -> DType:
    return a.dtype.real.widened if a.dtype.kind in "fc" else FLOAT64


def _one_length(n: int | None) -> list[int] | None:
    return None if n is None else [_positive(n)]


def _positive(length: Any) -> int:
    if (length := as_integer(length)) < 1:
        raise BadValue(f"Invalid number of FFT data points ({length}) specified")
    return length


def _axes_to_shift(x: Array, axes: Any) -> tuple[int, ...]:
    chosen = range(x.ndim) if axes is None else axes
    return normalize_axis_tuple(chosen, x.ndim, allow_duplicate=True)


def _first_integers(count: int) -> Array:
    return as_array(xp.builder, np.int64(0)).full([count]).positions()


def _step(n: int, spacing: Array) -> Array:
    return 1.0 / (spacing.number(n) * spacing)
