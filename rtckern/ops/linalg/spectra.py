"""Put a Fourier transform in the form that cuFFT takes."""

import dataclasses
import math
from collections.abc import Sequence

from rtckern.ir.geometry import box_at
from rtckern.ir.routines import Fourier
from rtckern.ops.array import Array, xp
from rtckern.ops.indexing.arrangements import roll
from rtckern.ops.indexing.movement import along, updated
from rtckern.ops.indexing.views import flip, moveaxis
from rtckern.ops.linalg.primitives import call_routine


def transformed(routine: Fourier, x: Array) -> Array:
    """Call the routine, with its batch either all before its axes or all after them."""
    axes = range(x.ndim - routine.inner - routine.rank, x.ndim - routine.inner)
    if routine.is_real and routine.is_inverse:
        x = _hermitian(x, axes, has_nyquist=not routine.is_odd)
    has_outer = math.prod(x.shape[: axes.start]) != 1
    if not routine.inner or not (has_outer or routine.is_real):
        return call_routine(routine, x)[0]
    return with_axes_last(routine, x, axes)


def with_axes_last(routine: Fourier, x: Array, axes: Sequence[int]) -> Array:
    """Move the axes to the end, transform along them there, and move them back."""
    last = range(-routine.rank, 0)
    (result,) = call_routine(dataclasses.replace(routine, inner=0), moveaxis(x, axes, last))
    return moveaxis(result, last, axes)


def _hermitian(half: Array, axes: range, *, has_nyquist: bool) -> Array:
    """Give half a spectrum the symmetry of a real signal's. NumPy ignores any asymmetric part, but
    cuFFT's result would be undefined. Only the zero and Nyquist frequencies can have one."""
    *others, last = axes
    for position in [0, half.shape[last] - 1] if has_nyquist else [0]:
        plane = along(half, last, position, position + 1)
        if others:
            symmetric = (plane + roll(flip(plane, others), 1, others).conj()) * 0.5
        else:
            symmetric = xp.real(plane)
        half = updated(half, box_at(plane.shape, last, position), symmetric)
    return half
