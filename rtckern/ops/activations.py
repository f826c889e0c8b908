"""Activations. At an infinity each gives its limit, and NaN goes through."""

from typing import Any

from rtckern.ir.op import Op
from rtckern.ops.array import Array, xp
from rtckern.ops.rules import floating, promoted


def _rrelu(
    x: Array,
    lower: Array,
    upper: Array,
    training: bool,
    seed: Array | None,
    offset: Array,
    return_noise: bool,
) -> Any:
    x = xp.as_float(x)
    if training:
        slope = lower + xp.draw_like(x, seed, offset) * (upper - lower)
    else:
        slope = (lower + upper) / 2
    noise = xp.where(x <= 0, slope, xp.one(x))
    return (x * noise, noise) if return_noise else x * noise


def _dropout(x: Array, p: Array, training: bool, seed: Array | None, offset: Array) -> Array:
    if not training:
        return xp.as_float(x)
    return xp.where(xp.draw_for(x, seed, offset) >= p, xp.div_by_share(xp.as_float(x), 1 - p), 0)


def _hardshrink(x: Array, lambd: Array) -> Array:
    x = xp.as_float(x)
    return xp.where(abs(x) <= lambd, 0, x)


# The derivatives clip x where they have long been flat, so that no infinity meets a zero.
# fmt: off
OPS = (
    Op("relu", "x", "x where it is positive, else 0.", promoted,
       {"bu": "$x", "if": "$x < 0 ? $T(0) : $x"}, ("where(x <= 0, 0, 1)",)),
    Op("relu6", "x", "x confined to [0, 6].", promoted,
       {"b": "$x", "iuf": "$x < 0 ? $T(0) : $x > 6 ? $T(6) : $x"},
       ("where((x <= 0) | (x >= 6), 0, 1)",)),
    Op("leaky_relu", "x, negative_slope=0.01", "x where it is positive, else x * negative_slope.",
       floating,
       {"f": "$x > 0 ? $x : $negative_slope == 0 && $x < 0 ? -$T(0) : $x * $negative_slope"},
       ("where(x > 0, 1, negative_slope)", "where(x > 0, 0, x)")),
    Op("prelu", "x, weight", "leaky_relu with a slope that is learnt.",
       definition=lambda x, weight: xp.leaky_relu(x, weight)),
    Op("rrelu", "x, lower=0.125, upper=0.3333333333333333, training=False, *, seed=None, "
       "offset=0, return_noise=False",
       "leaky_relu with a slope drawn from [lower, upper) in training, and their mean otherwise.",
       definition=_rrelu, checks=("lower <= upper",)),
    Op("rrelu_backward", "grad, noise", "The gradient of rrelu, from the noise that it returned.",
       definition=lambda grad, noise: xp.mul(grad, noise)),
    Op("dropout", "x, p=0.5, training=True, *, seed=None, offset=0",
       "0 with probability p, else x / (1 - p).", definition=_dropout, checks=("p >= 0", "p <= 1")),
    Op("threshold", "x, threshold, value", "value where x <= threshold, else x.",
       definition=lambda x, threshold, value: xp.where(x <= threshold, value, x)),
    Op("threshold_backward", "grad, x, threshold", "0 where x <= threshold, else grad.",
       definition=lambda grad, x, threshold: xp.where(x <= threshold, 0, grad)),
    Op("sigmoid", "x", "1 / (1 + exp(-x)).", floating,
       {"f": "sigmoid($x)"}, ("result * sigmoid(-x)",), ("expit",), relaxed="quick_sigmoid($x)"),
    Op("log_sigmoid", "x", "log(sigmoid(x)).", floating,
       {"f": "-softrelu(-$x)"}, ("sigmoid(-x)",), ("logsigmoid", "log_expit"),
       quick="-quick_softrelu(-$x)"),
    Op("log_sigmoid_backward", "grad, x", "grad * sigmoid(-x).",
       definition=lambda grad, x: grad * xp.sigmoid(-xp.as_float(x))),
    Op("softrelu", "x", "log(1 + exp(x)).", floating,
       {"f": "softrelu($x)"}, ("sigmoid(x)",), quick="quick_softrelu($x)"),
    Op("softplus", "x, beta=1.0", "softrelu(beta * x) / beta.", floating,
       {"f": "softplus($x, $beta)"},
       ("sigmoid(beta * x)",
        "t = abs(beta * x); -(t * sigmoid(-t) + softrelu(-t)) / (beta * beta)"),
       checks=("beta != 0",), quick="quick_softplus($x, $beta)"),
    Op("softsign", "x", "x / (1 + abs(x)).", floating,
       {"f": "is_inf($x) ? copysign($T(1), $x) : $x / (1 + fabs($x))"},
       ("square(1 / (1 + abs(x)))",)),
    Op("silu", "x", "x * sigmoid(x).", floating, {"f": "silu($x)"},
       ("sigmoid(x) * (1 + clip(x, -800, 800) * sigmoid(-x))",), ("swish",),
       relaxed="quick_silu($x)"),
    Op("mish", "x", "x * tanh(softrelu(x)).", floating, {"f": "mish($x)"},
       ("s = softrelu(x);"
        "tanh(s) + 4 * clip(x, -800, 800) * sigmoid(x) * sigmoid(2 * s) * sigmoid(-2 * s)",),
       quick="quick_mish($x)"),
    Op("gelu_erf", "x", "x * ndtr(x).", floating,
       {"f": "gelu($x)"}, ("gelu_derivative(x)",), ("gelu",), quick="quick_gelu($x)"),
    Op("gelu_derivative", "x", "The derivative of gelu.", floating, {"f": "gelu_derivative($x)"},
       ("c = clip(x, -40, 40); (2 - c * c) * exp(-0.5 * c * c) / sqrt(2 * pi)",),
       quick="quick_gelu_derivative($x)", public=False),
    Op("gelu_tanh", "x", "gelu with the usual tanh approximation of ndtr.", floating,
       {"f": "gelu_tanh($x)"},
       ("c = clip(x, -30, 30); w = sqrt(8 / pi) * c * (1 + 0.044715 * c * c);"
        "sigmoid(w) * (1 + sqrt(8 / pi) * c * (1 + 0.134145 * c * c) * sigmoid(-w))",),
       quick="quick_gelu_tanh($x)"),
    Op("elu", "x, alpha=1.0", "x where it is positive, else alpha * expm1(x).", floating,
       {"f": "$x > 0 ? $x : $alpha * expm1($x)"},
       ("where(x > 0, 1, alpha * exp(x))", "where(x > 0, 0, expm1(x))")),
    Op("celu", "x, alpha=1.0", "x where it is positive, else alpha * expm1(x / alpha).", floating,
       {"f": "$x > 0 ? $x : $alpha * expm1($x / $alpha)"},
       ("where(x > 0, 1, exp(x / alpha))",
        "t = x / alpha; where(x > 0, 0, expm1(t) - t * exp(t))"), checks=("alpha != 0",)),
    Op("selu", "x", "elu with the constants that make it self-normalising.", floating,
       {"f": "$x > 0 ? $T(1.0507009873554805) * $x : $T(1.7580993408473768) * expm1($x)"},
       ("where(x > 0, 1.0507009873554805, 1.7580993408473768 * exp(x))",)),
    Op("hardtanh", "x, min_val=-1, max_val=1", "x confined to [min_val, max_val].", promoted,
       {"biuf": "smaller(larger($x, $min_val), $max_val)"},
       ("where((x <= min_val) | (x >= max_val), 0, 1)", "where(x <= min_val, 1, 0)",
        "where(x >= max_val, 1, 0)"), checks=("min_val <= max_val",),
       roles={"min_val": "lower", "max_val": "upper"}),
    Op("hardsigmoid", "x", "relu6(x + 3) / 6.", floating,
       {"f": "$x <= -3 ? 0 : $x >= 3 ? 1 : ($x + 3) * $T(1.0 / 6)"},
       ("where(abs(x) < 3, 1 / 6, 0)",)),
    Op("hardswish", "x", "x * hardsigmoid(x).", floating,
       {"f": "$x <= -3 ? -$T(0) : $x >= 3 ? $x : $x * (($x + 3) * $T(1.0 / 6))"},
       ("where(x <= -3, 0, where(x < 3, x / 3 + 0.5, 1))",)),
    Op("hardshrink", "x, lambd=0.5", "0 where abs(x) <= lambd, else x.",
       definition=_hardshrink),
    Op("softshrink", "x, lambd=0.5", "x moved towards 0 by lambd, and no further than 0.", floating,
       {"f": "fabs($x) <= $lambd ? 0 : $x - copysign($lambd, $x)"},
       ("where(abs(x) <= lambd, 0, 1)", "where(abs(x) <= lambd, 0, -sign(x))"),
       checks=("lambd >= 0",)),
    Op("tanhshrink", "x", "x - tanh(x).", floating, {"f": "tanhshrink($x)"}, ("square(tanh(x))",)),
    Op("smooth_l1", "x, sigma=1", "(sigma * x)**2 / 2 up to abs(x) = 1 / sigma**2, then linear.",
       floating, {"f": "smooth_l1($x, $sigma)"},
       ("clip(x * sigma * sigma, -1, 1)",
        "where(abs(x) * sigma * sigma <= 1, sigma * x * x, 1 / sigma / sigma / sigma)")),
)
# fmt: on
