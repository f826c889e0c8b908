"""Softmax and the norms. They get no help that a user's own formula would not."""

from typing import Any

from rtckern.ir.op import Op
from rtckern.ops.array import Array, xp


def less_maximum(x: Array, axis: Any) -> Array:
    """Return x as floats, less its maximum. That shift changes no result, so it has no gradient."""
    x = x * 1.0
    return x - xp.amax_or_least(xp.detach(x), axis, keepdims=True)


def _softmax(x: Array, axis: Any) -> Array:
    exponentials = xp.exp(less_maximum(x, axis))
    return exponentials / exponentials.sum(axis, keepdims=True)


def _log_softmax(x: Array, axis: Any) -> Array:
    shifted = less_maximum(x, axis)
    return shifted - xp.log(xp.exp(shifted).sum(axis, keepdims=True))


def _rms_norm(x: Array, weight: Array | None, eps: Array, axis: Any) -> Array:
    return _normalized(x * 1.0, weight, eps, axis)


def _layer_norm(x: Array, weight: Array | None, bias: Array | None, eps: Array, axis: Any) -> Array:
    x = x * 1.0
    result = _normalized(x - x.mean(axis, keepdims=True), weight, eps, axis)
    return result if bias is None else result + bias


def _normalized(x: Array, weight: Array | None, eps: Array, axis: Any) -> Array:
    result = x / xp.sqrt((x * x).mean(axis, keepdims=True) + eps)
    return result if weight is None else result * weight


# fmt: off
OPS = (
    Op("softmax", "x, axis=-1", "exp(x) over its sum along axes, without overflow.",
       expansion=_softmax),
    Op("log_softmax", "x, axis=-1", "log(softmax(x)), without underflow.", expansion=_log_softmax),
    Op("rms_norm", "x, weight=None, eps=1e-06, axis=-1",
       "x / sqrt(mean(x * x) + eps) * weight, with the mean along axes.", definition=_rms_norm),
    Op("layer_norm", "x, weight=None, bias=None, eps=1e-05, axis=-1",
       "(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, with mean and var along axes.",
       definition=_layer_norm),
)
# fmt: on
