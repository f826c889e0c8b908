"""Functions that pick, place and rearrange elements."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from rtckern.errors import BadType, BadValue
from rtckern.frontend import masks
from rtckern.frontend.aliasing import refuse_write
from rtckern.frontend.library.common import Functions, array, op, require, standing_for
from rtckern.frontend.numpy_calls import read_order
from rtckern.frontend.python import sequences
from rtckern.frontend.python.flow import current_flow
from rtckern.frontend.tracer import Tracer, brought_to_host, is_unknown, written_to
from rtckern.util.pytree import leaves

FUNCTIONS: Functions = {}

numpys = standing_for(FUNCTIONS)


@numpys
def nonzero(a: Any) -> Any:
    if not a.ndim:
        raise BadValue("nonzero takes an array of at least one dimension")
    return masks.nonzero(a)


@numpys
def flatnonzero(a: Any) -> Any:
    return nonzero(a.ravel())[0]


@numpys
def argwhere(a: Any) -> Any:
    return np.stack(nonzero(a), axis=1)


@numpys
def extract(condition: Any, arr: Any) -> Any:
    return compress(array(condition).ravel(), arr)


@numpys
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    return np.take(array(a), flatnonzero(array(condition)), axis)


@numpys
def trim_zeros(filt: Any, trim: str = "fb") -> Any:
    if filt.ndim != 1:
        raise BadType("trim_zeros takes a vector here")
    is_kept = filt != 0
    start = np.where(is_kept.any(), is_kept.argmax(), filt.size) if "f" in trim.lower() else 0
    stop = (
        np.where(is_kept.any(), filt.size - is_kept[::-1].argmax(), 0)
        if "b" in trim.lower()
        else None
    )
    return filt[start:stop]


@numpys
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    if not (is_unknown(repeats) and repeats.ndim):
        return NotImplemented
    repeats._trace.prefer_numpy(repeats._node)
    values = array(a).ravel() if axis is None else array(a)
    require((repeats >= 0).all(), ValueError("repeats may not contain negative values"))
    ends = np.cumsum(np.broadcast_to(repeats, values.shape[axis or 0]))
    return np.take(values, np.searchsorted(ends, op("arange", ends[-1]), side="right"), axis or 0)


@numpys
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate([array(arr), array(values)], axis)


@numpys
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    values, axis = _along(arr, axis)
    if is_unknown(obj) and obj.ndim:
        is_kept = op("ones", values.shape[axis], bool)
        is_kept[obj] = False
        return compress(is_kept, values, axis)
    if isinstance(obj, int | np.integer):
        size = values.shape[axis]
        require((-size <= obj) & (obj < size), IndexError("the index to delete is out of bounds"))
        kept = op("arange", size - 1)
        return np.take(values, kept + (kept >= obj % size), axis)
    return np.take(values, np.delete(np.arange(values.shape[axis]), obj), axis)


@numpys
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    old, axis = _along(arr, axis)
    new, size, before = array(values, old.dtype), old.shape[axis], (slice(None),) * axis
    new = new[(None,) * (old.ndim - new.ndim)] if new.ndim < old.ndim else new
    if np.ndim(obj) == 0 and not isinstance(obj, slice):
        require(
            (-size <= obj) & (obj <= size), IndexError("the index to insert at is out of bounds")
        )
        new = np.moveaxis(new, 0, axis)
        new = np.broadcast_to(new, (*old.shape[:axis], new.shape[axis], *old.shape[axis + 1 :]))
        return np.concatenate(
            [old[(*before, slice(obj))], new, old[(*before, slice(obj, None))]], axis
        )
    # NumPy works out where each element goes, on their positions.
    places = np.arange(size + 1)[obj] if isinstance(obj, slice) else np.asarray(obj)
    count = int(new.shape[axis]) if places.size == 1 else places.size
    order = np.insert(np.arange(size), places, int(size) + np.arange(count))
    new = np.broadcast_to(new, (*old.shape[:axis], count, *old.shape[axis + 1 :]))
    return np.take(np.concatenate([old, new], axis), order, axis)


def _along(values: Any, axis: Any) -> tuple[Any, int]:
    whole = array(values)
    return (whole.ravel(), 0) if axis is None else (whole, normalize_axis_index(axis, whole.ndim))


@numpys
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return a.diagonal(offset, axis1, axis2).sum(axis=-1, dtype=dtype)


@numpys
def diag(v: Any, k: Any = 0) -> Any:
    if v.ndim not in (1, 2):
        raise BadValue("diag takes a vector or a matrix")
    return v.diagonal(k) if v.ndim == 2 else diagflat(v, k)


@numpys
def diagflat(v: Any, k: Any = 0) -> Any:
    k = brought_to_host(k)
    vector = np.pad(v.ravel(), (0, abs(k)))
    positions = op("arange", vector.size)
    values = vector[:, None] if k >= 0 else vector
    return np.where(positions[:, None] + k == positions, values, np.zeros((), v.dtype)).copy()


@numpys
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if not isinstance(a, Tracer):
        refuse_write(val._trace, a)
    if a.ndim < 2 or wrap:
        raise BadValue("fill_diagonal takes an array of at least two dimensions, and no wrap=")
    if a.ndim > 2:
        require(
            all(bool(size == a.shape[0]) for size in a.shape), ValueError("all sizes must be equal")
        )
    positions, values = op("arange", a.diagonal().shape[-1]), array(val).ravel()
    a[(positions,) * a.ndim] = values[positions % values.size]


@numpys
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    values = src if isinstance(src, Tracer) or np.isscalar(src) else array(src)
    values = (
        op("cast", values, dst.dtype) if casting == "unsafe" else op("cast_for_out", values, dst)
    )
    written_to(dst, values if where is True else np.where(where, values, dst))


@numpys
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    a.flat[_wrapped_or_clipped(array(ind).ravel(), a.size, mode)] = array(v).ravel()


@numpys
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    repeated = array(values).ravel()
    repeated = repeated[op("arange", a.size) % repeated.size].reshape(a.shape)
    copyto(a, repeated, "unsafe", array(mask).reshape(a.shape) != 0)


@numpys
def place(arr: Any, mask: Any, vals: Any) -> None:
    picks, values = array(mask).ravel() != 0, array(vals).ravel()
    putmask(arr, picks, values[(np.cumsum(picks) - 1) % values.size])


@numpys
def broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = list(map(array, args))
    shape = functools.reduce(np.logical_or, arrays).shape
    return tuple(np.broadcast_to(each, shape) for each in arrays)


@numpys
def block(arrays: Any) -> Any:
    def depth_of(part: Any) -> int:
        return 1 + depth_of(part[0]) if type(part) is list else 0

    rank = max(depth_of(arrays), *map(np.ndim, leaves(arrays)))

    def joined(part: Any, depth: int) -> Any:
        if depth_of(part) != depth or type(part) is tuple:
            raise BadValue("block takes lists that are all nested equally deep")
        if depth:
            return np.concatenate([joined(item, depth - 1) for item in part], -depth)
        return array(part)[(None,) * (rank - np.ndim(part)) + (...,)]

    return joined(arrays, depth_of(arrays)).copy()


@numpys
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    values, axis = _along(arr, axis)
    rows = np.moveaxis(values, axis, -1)
    flat = rows.reshape(-1, rows.shape[-1])
    results = current_flow().in_trace(sequences.mapped)(func1d, flat, args, kwargs)
    results = results.reshape(*rows.shape[:-1], *results.shape[1:])
    added = range(rows.ndim - 1, results.ndim)
    return np.moveaxis(results, tuple(added), tuple(range(axis, axis + len(added))))


@numpys
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    index, *options = np.broadcast_arrays(array(a), *map(array, choices))
    count = len(options)
    if mode == "raise":
        require(((index >= 0) & (index < count)).all(), ValueError("invalid entry in choice array"))
    index = _wrapped_or_clipped(index, count, mode)
    dtype = np.result_type(*choices)
    return np.select(
        [index == n for n in range(count)], [each.astype(dtype) for each in options], dtype.type(0)
    )


@numpys
def unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    sizes = list(shape) if type(shape) in (tuple, list) else [shape]
    rest, coordinates = array(indices, np.intp)[()], []
    for size in sizes[::-1] if read_order(order, "CF") == "C" else sizes:
        rest, coordinate = divmod(rest, size)
        coordinates.append(coordinate)
    require((rest == 0).all(), ValueError("an index is out of bounds for the shape"))
    return tuple(coordinates[::-1] if read_order(order, "CF") == "C" else coordinates)


@numpys
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    modes = mode if type(mode) in (tuple, list) else [mode] * len(dims)
    axes, flat = list(zip(map(array, multi_index), dims, modes, strict=True)), np.intp(0)
    for index, size, axis_mode in axes if read_order(order, "CF") == "C" else axes[::-1]:
        if axis_mode == "raise":
            require(
                ((index >= 0) & (index < size)).all(), ValueError("invalid entry in coordinates")
            )
        flat = flat * size + _wrapped_or_clipped(index, size, axis_mode).astype(np.intp)
    return flat


@numpys
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    differences = np.diff(array(ary).ravel())
    parts = (to_begin, differences, to_end)
    return np.concatenate(
        [array(part, differences.dtype).ravel() for part in parts if part is not None]
    )


@numpys
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    base = x.astype(np.promote_types(x.dtype, int))[:, None]
    is_first = op("arange", x.size if N is None else N) == 0
    powers = np.cumprod(np.where(is_first, base.dtype.type(1), base), axis=1)
    return powers if increasing else powers[:, ::-1].copy()


def _wrapped_or_clipped(index: Any, size: Any, mode: str) -> Any:
    """Bring indices into range as `mode` says. For "raise", the caller checks them."""
    if mode not in ("raise", "wrap", "clip"):
        raise BadValue(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "raise":
        return index
    return index % size if mode == "wrap" else index.clip(0, size - 1)
