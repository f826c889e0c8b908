"""Calls of NumPy's functions, read by NumPy's own signatures and made as calls of ops.

An op's parameters need not be NumPy's, nor stand in NumPy's order. So each argument is first given
NumPy's name for it. It is then passed on under that name, or refused.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from rtckern.errors import BadType, BadValue, shown
from rtckern.frontend import einsum_views
from rtckern.ir.shapes import as_list
from rtckern.ops import BUILTIN, PUBLIC
from rtckern.ops.linalg.subscripts import with_text_first
from rtckern.ops.spellings import NAMESAKES, NUMPY_SPELLINGS, SUBMODULE_FUNCTIONS
from rtckern.ops.ufuncs import METHODS
from rtckern.util.binding import Binder

Function = Callable[..., Any]


class Receiver(Protocol):
    """The array that NumPy has handed a call to."""

    def _call(self, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...


# NumPy writes these in C, and has signatures for them only from version 2.4 on.
_SIGNATURES: dict[Function, Function] = {
    np.arange: lambda start, stop=None, step=1, dtype=None, *, device=None: None,
    np.bincount: lambda x, weights=None, minlength=0: None,
    np.concatenate: lambda arrays, axis=0, out=None, *, dtype=None, casting="same_kind": None,
    np.dot: lambda a, b, out=None: None,
    np.inner: lambda a, b: None,
    np.lexsort: lambda keys, axis=-1: None,
    np.vdot: lambda a, b: None,
    np.empty_like: lambda a, dtype=None, order="K", subok=True, shape=None, *, device=None: None,
    np.packbits: lambda a, axis=None, bitorder="big": None,
    np.unpackbits: lambda a, axis=None, count=None, bitorder="big": None,
    np.where: lambda condition, x, y: None,
    np.zeros: lambda shape, dtype=None, order="C", *, device=None: None,
}

# The op's name for a parameter of NumPy's, other than the first, where they differ.
_RENAMED = {
    "where": {"x": "a", "y": "b"},
    "cross": {"x2": "b"},
    "tensordot": {"x2": "b"},
    "reshape": {"newshape": "shape"},
}

# What a ufunc's keywords are unless they are given.
_UFUNC_DEFAULTS = {"casting": "same_kind", "order": "K", "where": True}

# Given integers and a float array as out=, NumPy computes these in floats.
_TOTALS = frozenset("sum prod nansum cumsum cumprod".split())


def numpy_name(function: Any) -> str:
    """Return the function's name within NumPy, such as "sum" or "linalg.norm"."""
    return f"{function.__module__}.{function.__name__}".removeprefix("numpy.")


@functools.lru_cache(maxsize=1024)
def op_name(function: Function) -> str | None:
    """Return the name of the op that does what a function of NumPy's does, if there is one."""
    name = numpy_name(function)
    name = function.__name__ if name in SUBMODULE_FUNCTIONS else NUMPY_SPELLINGS.get(name, name)
    return name if name in PUBLIC.keys() - NAMESAKES or name == "size" else None


@functools.lru_cache(maxsize=1024)
def ufunc_op_name(ufunc: np.ufunc, method: str = "__call__") -> str | None:
    """Return the name of the op for a ufunc's method, if there is one.

    Only NumPy's and SciPy's ufuncs count. Another library's may mean something else by a name."""
    name, modules = ufunc.__name__, map(sys.modules.get, ("numpy", "scipy.special._ufuncs"))
    if not any(getattr(module, name, None) is ufunc for module in modules):
        return None
    if method != "__call__":
        return METHODS.get(f"{name}.{method}")
    return name if name in BUILTIN else None


def call_function(
    array: Receiver, function: Function, args: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """Call a function that has an `op_name`."""
    name = op_name(function)
    assert name is not None
    given = named_arguments(function, args, keywords)
    if name in _WITH_LAYOUT:
        return _WITH_LAYOUT[name](array, name, given)
    return _call_op(array, name, given)


def call_ufunc(
    array: Receiver, name: str, method: str, args: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """Call the op for a ufunc. NumPy has named every argument but the operands."""
    given = {
        key: value
        for key, value in keywords.items()
        if key == "axis" or not _is_default(key, value, _UFUNC_DEFAULTS.get(key))
    }
    if method != "__call__":
        return _call_op(array, name, {"array": args[0], "axis": 0, **given})
    order = given.pop("order", "K")
    result = array._call(name, tuple(args), given)
    if order == "K" or "out" in given:
        return result
    if isinstance(result, tuple):
        return tuple(copy_in_order(part, order) for part in result)
    return copy_in_order(result, order)


def copy_in_order(array: Any, order: Any) -> Any:
    """Copy an array so that its views and reshapes are what they would be in NumPy."""
    if (order := read_order(order, "CFK")) == "F":
        return copy_in_order(array.T, "C").T
    return array._call("in_c_order" if order == "C" else "identity", (array,), {})


def named_arguments(
    function: Function, args: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the arguments by NumPy's names and in its order, less those at their defaults."""
    binder = _binder_for(function)
    try:
        given = binder.given(args, keywords)
    except TypeError as error:
        raise BadType(f"np.{numpy_name(function)}: {error}") from None
    parameters, named = binder.signature.parameters, {}
    for name, value in given.items():
        if name in parameters and parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
            named["*"] = value
        elif not _is_default(name, value, binder.defaults.get(name, inspect.Parameter.empty)):
            named[name] = value
    return named


def put_along_axis_arguments(args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the array, the key and the values that the op `with_along_axis` takes."""
    given = named_arguments(np.put_along_axis, args, keywords)
    return given["arr"], (given["indices"], given["axis"]), given["values"]


@functools.lru_cache(maxsize=1024)
def _binder_for(function: Function) -> Binder:
    return Binder(inspect.signature(_SIGNATURES.get(function, function)))


def _is_default(name: str, value: Any, default: Any) -> bool:
    if value is default or name == "subok":  # there are no subclasses to keep
        return True
    if default is np._NoValue:
        return value is None or (name == "where" and value is True)
    return type(value) is type(default) and isinstance(default, int | str) and value == default


def _call_op(array: Receiver, name: str, given: dict[str, Any]) -> Any:
    """Call an op with NumPy's named arguments. The first is passed by position."""
    op, renamed = BUILTIN[name], _RENAMED.get(name, {})
    args = [given.pop(next(iter(given)))]
    if "*" in given:
        following = list(given)[: list(given).index("*")]
        args += [*map(given.pop, following), *given.pop("*")]
    keywords = {renamed.get(key, key): value for key, value in given.items()}
    takes_any = op.prepare is not None
    for key, value in keywords.items():
        if not (key in op.signature.parameters or key in op.synonyms or key == "out" or takes_any):
            raise BadType(f"np.{name} is not supported with {key}={shown(value)}")
    if name in _TOTALS and "out" in keywords and "dtype" not in keywords:
        dtypes = [np.result_type(value) for value in (args[0], *as_list(keywords["out"]))]
        if dtypes[0].kind in "biu" and dtypes[1].kind in "fc":
            keywords["dtype"] = np.result_type(*dtypes)
    return array._call(name, tuple(args), keywords)


def read_order(order: Any, supported: str) -> str:
    """Return an `order=` argument in upper case, or refuse one that is not in `supported`."""
    if not (isinstance(order, str) and len(order) == 1 and order.upper() in supported):
        raise BadValue(f"order={shown(order)} is not supported here; use {' or '.join(supported)}")
    return order.upper()


def _copy(array: Any, name: str, given: dict[str, Any]) -> Any:
    copy, order = array._call("array_copy", (given["a"],), {}), given.get("order") or "K"
    return copy if order == "K" else copy_in_order(copy, order)


def _astype(array: Any, name: str, given: dict[str, Any]) -> Any:
    if "device" in given:
        raise BadType("np.astype is not supported with device=")
    return _call_op(array, "cast" if given.pop("copy", True) else "as_dtype", given)


def _einsum(array: Any, name: str, given: dict[str, Any]) -> Any:
    subscripts, *operands = with_text_first(given.pop("*"))
    order = read_order(given.pop("order", "K"), "CFK")
    if given.pop("casting", "safe") not in ("safe", "same_kind", "unsafe"):
        raise BadType("np.einsum is not supported with a stricter casting= than 'safe'")
    given.pop("optimize", None)
    if len(operands) == 1 and hasattr(operands[0], "ndim") and "out" not in given:
        view = einsum_views.as_view(subscripts, operands[0])
        if view is not None:
            return view
    result = array._call(name, (subscripts, *operands), given)
    return result if order == "K" or "out" in given else copy_in_order(result, order)


def _diff(array: Any, name: str, given: dict[str, Any]) -> Any:
    is_itself = isinstance(order := given.get("n"), int) and order == 0
    return given["a"] if is_itself else _call_op(array, name, given)


def _nan_to_num(array: Any, name: str, given: dict[str, Any]) -> Any:
    if not given.pop("copy", True) and not given["x"]._is_scalar:
        given["out"] = given["x"]
    return _call_op(array, name, given)


def _reshape(array: Any, name: str, given: dict[str, Any]) -> Any:
    """Reshape or ravel. In Fortran order, that is a C-order reshape between two transposes."""
    order = read_order(given.pop("order", None) or "C", "CF")
    if given.get("copy") and given.pop("copy"):
        given["a"] = copy_in_order(given["a"], order)
    if order == "C":
        return _call_op(array, name, given)
    given["a"] = given["a"].T
    for key in given.keys() & {"shape", "newshape"}:
        given[key] = tuple(as_list(given[key])[::-1])
    return _call_op(array, name, given).T


def _new_array(array: Any, name: str, given: dict[str, Any]) -> Any:
    order = read_order(given.pop("order", None) or "C", "CF")
    result = _call_op(array, name, given)
    return result if order == "C" else copy_in_order(result, order)


def _new_array_like(array: Any, name: str, given: dict[str, Any]) -> Any:
    order, shape = given.pop("order", None) or "K", given.pop("shape", None)
    if shape is None:
        result = _call_op(array, name, given)
        return result if order == "K" else copy_in_order(result, order)
    model = given.pop("a")
    value = given.pop("fill_value", int(name == "ones_like"))
    dtype = given.pop("dtype", model.dtype)
    result = _call_op(array, "full", {"shape": shape, "fill_value": value, "dtype": dtype, **given})
    if order == "K" and model.ndim == result.ndim > 1:
        return model._in_own_order(result)
    return result if order == "K" else copy_in_order(result, order)


# The functions whose arguments also say whether to copy, or in which order to lay a result out.
_WITH_LAYOUT: dict[str, Callable[[Any, str, dict[str, Any]], Any]] = {
    "copy": _copy,
    "astype": _astype,
    "diff": _diff,
    "einsum": _einsum,
    "nan_to_num": _nan_to_num,
    **dict.fromkeys(("reshape", "ravel"), _reshape),
    **dict.fromkeys(("zeros", "ones", "full"), _new_array),
    **dict.fromkeys(("zeros_like", "ones_like", "empty_like", "full_like"), _new_array_like),
}
