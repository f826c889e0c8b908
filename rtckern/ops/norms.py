"""Softmax and the norms. They get no help that a user's own formula would not."""

from collections.abc import Callable, Mapping
from typing import Any

from rtckern.ir.op import Op

# The shift changes no result, so no gradient needs to pass through it.
_SHIFTED = "v = x * 1.0; s = v - amax_or_least(detach(v), axis, keepdims=True);"


def _normalized(centred: str) -> Callable[[Mapping[str, Any]], str]:
    def definition(bound: Mapping[str, Any]) -> str:
        text = f"v = x * 1.0; d = {centred}; d / sqrt(mean(d * d, axis, keepdims=True) + eps)"
        text += "" if bound["weight"] is None else " * weight"
        return text if bound.get("bias") is None else f"{text} + bias"

    return definition


# fmt: off
OPS = (
    Op("softmax", "x, axis=-1", "exp(x) over its sum along axes, without overflow.",
       expansion=_SHIFTED + "e = exp(s); e / sum(e, axis, keepdims=True)"),
    Op("log_softmax", "x, axis=-1", "log(softmax(x)), without underflow.",
       expansion=_SHIFTED + "s - log(sum(exp(s), axis, keepdims=True))"),
    Op("rms_norm", "x, weight=None, eps=1e-06, axis=-1",
       "x / sqrt(mean(x * x) + eps) * weight, with the mean along axes.",
       definition=_normalized("v")),
    Op("layer_norm", "x, weight=None, bias=None, eps=1e-05, axis=-1",
       "(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, with mean and var along axes.",
       definition=_normalized("v - mean(v, axis, keepdims=True)")),
)
# fmt: on
