"""C's usual names and operators on complex numbers, for the code of a user's op.

They are templates, so a user's own function of the same name wins.
"""

from collections.abc import Sequence

from rtckern.codegen.library import identifiers
from rtckern.ir.dtypes import DType, as_dtype
from rtckern.ir.op import Custom

_UNARY = "template <class R> __device__ auto {}(Complex<R> z) {{ return {}; }}"
_BINARY = "template <class R, class Any> __device__ auto {}({}) {{ return {}; }}"

_BODIES = {
    **{name: f"complex_{name}(z)" for name in "exp log sqrt sin cos tan sinh cosh tanh".split()},
    "conj": "Complex<R>(z.re, -z.im)",
    "arg": "atan2(z.im, z.re)",
    "norm": "z.re * z.re + z.im * z.im",
    "real": "z.re",
    "imag": "z.im",
}
_FUNCTIONS = {name: _UNARY.format(name, body) for name, body in _BODIES.items()} | {
    "pow": _BINARY.format("pow", "Complex<R> a, Any b", "complex_power(a, Complex<R>(b))")
}
_OPERATORS = [
    _BINARY.format("operator/", "Any a, Complex<R> b", "complex_divide(Complex<R>(a), b)"),
    *(
        _BINARY.format(f"operator{sign}=", "Complex<R>& a, Any b", f"a = a {sign} b")
        for sign in "+-*/"
    ),
]


def complex_overloads(custom: Custom, dtypes: Sequence[DType]) -> list[str]:
    """Return the overloads that a user's code names, if it has complex values."""
    dtypes = [*dtypes, *(as_dtype(declared) for _, declared in custom.outputs if declared)]
    names = identifiers(f"{custom.helpers}\n{custom.code}")
    if not (
        any(dtype.kind == "c" for dtype in dtypes) or {"Complex", "c64", "c128"}.intersection(names)
    ):
        return []
    return [*_OPERATORS, *(text for name, text in _FUNCTIONS.items() if name in names)]
