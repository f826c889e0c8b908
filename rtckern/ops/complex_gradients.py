"""Gradients through complex values, as torch defines them.

The gradient of z is dL/dRe(z) + 1j * dL/dIm(z). An analytic op multiplies it by the conjugate of
its derivative, and a real operand takes the real part of what reaches it.
"""

# For each operand of an op that is not analytic: its gradient, from the result's, which is `grad`.
NOT_ANALYTIC = {
    "abs": ("grad * sign(x)",),
    "angle": ("where(x == 0, 0, grad * 1j / conj(x))",),
    "complex": ("real(grad)", "imag(grad)"),
    "conj": ("conj(grad)",),
    "imag": ("grad * 1j",),
    "sign": ("where(x == 0, 0, 1j * result * imag(grad * conj(result)) / abs(x))",),
}

_POWER = (
    "where(b == 0, 0, b * a ** (b - 1))",
    "where((a == 0) & (real(b) >= 0) & (imag(b) == 0), 0, result * log(a + zero(result)))",
)

# The derivatives whose usual spelling holds only for reals.
ANALYTIC = {
    "arccos": ("-1 / sqrt(1 - x * x)",),
    "arccosh": ("1 / (sqrt(x - 1) * sqrt(x + 1))",),
    "arcsin": ("1 / sqrt(1 - x * x)",),
    "arcsinh": ("1 / sqrt(1 + x * x)",),
    "float_power": _POWER,
    "power": _POWER,
    "tanh": ("1 - result * result",),
}
