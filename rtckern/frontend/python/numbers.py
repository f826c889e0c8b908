"""Python's functions of numbers, and those of `math`, on traced values."""

import math
import operator
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from rtckern.errors import BadType
from rtckern.frontend.aliasing import Cell
from rtckern.frontend.host_calls import on_host
from rtckern.frontend.python.branches import as_bool, chosen, require
from rtckern.frontend.script.variation import Facet
from rtckern.frontend.tracer import Tracer, as_tracer, is_unknown
from rtckern.ir.primitives import WEAKEN

# The op for each function of `math`. These may overflow, and the rest only leave their domain.
GROWING = {name: name for name in "exp exp2 expm1 sinh cosh hypot gamma".split()} | {"pow": "power"}
MATH_OPS = {
    **GROWING,
    **{
        name: name
        for name in "sqrt cbrt log log2 log10 log1p sin cos tan tanh erf erfc fabs fmod".split()
    },
    **{name: name for name in "copysign degrees radians".split()},
    **{f"a{name}": f"arc{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()},
    "lgamma": "gammaln",
}
_TESTS = "isnan", "isinf", "isfinite"
_WHOLE = "floor ceil trunc isqrt gcd lcm factorial comb perm".split()


def _by_host(function: Callable[..., Any], example: Any, *args: Any) -> Any:
    """Call Python's own function: now if the trace knows its arguments, and else in each run."""
    if not (tracers := [arg for arg in args if is_unknown(arg)]):
        return function(*args)
    trace = tracers[0]._trace
    for tracer in tracers:
        _require_scalar(tracer)
        trace.prefer_numpy(tracer._node)
    if not trace.can_stage:
        return function(*args)  # which refuses
    cells = [as_tracer(trace, arg)._cell for arg in args]
    return Tracer(
        trace, on_host(trace, function, cells, trace.constant(example), function.__name__)
    )


def _require_scalar(value: Tracer) -> None:
    if value._type.shape and not value._trace.variation(value._node).only(Facet.RANK):
        raise BadType(
            f"only a scalar converts to a Python number, and {value!r} is an array; use NumPy's "
            "functions on it, as in np.exp(x) or x.astype(int)"
        )


def _is_weak(value: Any, kind: type) -> bool:
    if not isinstance(value, Tracer):
        return type(value) is kind
    is_mixed = value._trace.variation(value._node).only(Facet.DTYPE)
    return value._type.element is kind and not (value._type.shape or is_mixed)


def as_int(value: Any = 0, *base: Any, function: Callable[..., int] = int) -> Any:
    if _is_weak(value, int) and isinstance(value, Tracer) and value._type.is_host:
        return value
    return _by_host(function, 1, value, *base)


def as_index(value: Any) -> Any:
    return as_int(value, function=operator.index)


def as_float(value: Any = 0.0, kind: type = float) -> Any:
    """Convert without waiting: the result stays on the device, and is weak there."""
    if not isinstance(value, Tracer):
        return kind(value)
    _require_scalar(value)
    if value._type.dtype.kind == "c" and kind is float:
        raise BadType("a complex number does not convert to a float; take its .real or abs()")
    if value._type.is_host and value._type.is_weak:
        return _as_python(value * kind(1))
    if value._type.is_host:
        return _by_host(kind, kind(1), value)
    trace, wide = value._trace, value.astype(kind)
    return _as_python(Tracer(trace, Cell(trace, trace.add(WEAKEN, (wide._node,)))))


def as_complex(real: Any = 0, imag: Any = None) -> Any:
    if not (isinstance(real, Tracer) or isinstance(imag, Tracer)):
        return complex(real) if imag is None else complex(real, imag)
    return (
        as_float(real, complex)
        if imag is None
        else as_float(real, complex) + as_float(imag, complex) * 1j
    )


def as_python_number(value: Tracer) -> Any:
    """Return what `item()` does."""
    convert: Any = {"b": as_bool, "f": as_float, "c": as_complex}.get(value.dtype.kind, as_int)
    return convert(value)


def ask_number(value: Tracer, method: str) -> Any:
    kind = float if method == "is_integer" else operator.index

    def asked(number: Any) -> Any:
        return getattr(kind(number), method)()

    asked.__name__ = method
    _require_scalar(value)
    return _by_host(asked, True if method == "is_integer" else 1, value)


def _as_python(value: Tracer) -> Tracer:
    value._cell.is_python_number = True
    return value


def rounded(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _by_host(round, 1, number)
    if isinstance(number, Tracer) and not number._type.is_weak:
        return np.round(number, ndigits)
    return _by_host(round, 1 if _is_weak(number, int) else 1.0, number, ndigits)


def _extreme(is_better: Callable[[Any, Any], Any], function: Any, best: Any, other: Any) -> Any:
    """Return `other` if it is better, and else `best`, each with its own type as Python does."""
    tracers = [value for value in (best, other) if isinstance(value, Tracer)]
    if not any(map(is_unknown, tracers)):
        return other if is_better(other, best) else best
    trace = tracers[0]._trace
    pair = [as_tracer(trace, value) for value in (best, other)]
    first, second = (tracer._type for tracer in pair)
    is_mixed = any(trace.variation(tracer._node).only(Facet.DTYPE | Facet.RANK) for tracer in pair)
    if first.element != second.element or first.shape or second.shape or is_mixed:
        return chosen(is_better(other, best), lambda: other, lambda: best)
    if first.is_host and second.is_host and trace.can_stage:
        return Tracer(
            trace,
            on_host(trace, function, [t._cell for t in pair], pair[0]._node, function.__name__),
        )
    picked = tracers[0]._call("where", (is_better(other, best), other, best), {})[()]
    return _as_python(picked) if first.is_weak else picked


larger = partial(_extreme, operator.gt, max)
smaller = partial(_extreme, operator.lt, min)


def _of_floats(name: str, *args: Any) -> Any:
    function, tracers = getattr(math, name), [arg for arg in args if isinstance(arg, Tracer)]
    types = [tracer._type for tracer in tracers]
    # A float argument stays an operand, so that a new value is not traced again.
    is_operand = all(type.is_weak for type in types) and any(
        type.dtype.kind == "f" for type in types
    )
    if all(type.is_host for type in types) and (any(map(is_unknown, args)) or not is_operand):
        return _by_host(function, True if name in _TESTS else 1.0, *args)
    reals = list(map(as_float, args))
    if name in _TESTS:
        return tracers[0]._call(name, tuple(reals), {})
    if name == "log" and len(reals) == 2:
        return _of_floats(name, reals[0]) / _of_floats(name, reals[1])
    result = tracers[0]._call(MATH_OPS[name], tuple(reals), {})
    is_nan, is_finite = result != result, abs(result) < math.inf
    for real in reals:
        is_nan, is_finite = (
            is_nan & (real == real),
            is_finite | (abs(real) == math.inf) | (real != real),
        )
    require(
        is_nan == 0 if name in GROWING else (is_nan == 0) & is_finite,
        ValueError("math domain error"),
    )
    if name in GROWING:
        require(is_finite, OverflowError("math range error"))
    return _as_python(result)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    int: as_int,
    float: as_float,
    complex: as_complex,
    bool: as_bool,
    round: rounded,
    operator.index: as_index,
    math.isclose: lambda a, b, **tolerances: _by_host(
        wraps(math.isclose)(partial(math.isclose, **tolerances)), True, a, b
    ),
    **{getattr(math, name): partial(_of_floats, name) for name in (*MATH_OPS, *_TESTS)},
    **{getattr(math, name): partial(_by_host, getattr(math, name), 1) for name in _WHOLE},
}
