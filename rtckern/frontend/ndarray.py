"""The methods and attributes of `ndarray`, for traced values and for DeviceArray alike."""

from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import numpy as np

from rtckern.errors import BadType, BadValue, NoAttribute
from rtckern.frontend.numpy_calls import call_function, copy_in_order, op_name
from rtckern.ir.dtypes import as_dtype
from rtckern.ops.syntax import Operators, op_method
from rtckern.ops.torch_words import TORCH_WORDS, refuse_torch_meaning

_Class = TypeVar("_Class", bound=type)

# NumPy gives a scalar for most results that have no axes. These ops give a 0-d array instead.
ARRAY_MAKERS = frozenset(
    "zero one zeros_like ones_like empty_like full_like zeros ones full where select piecewise "
    "broadcast_to expand_dims array_copy".split()
)
# These give a scalar for a scalar, and a 0-d array for an array.
KIND_KEEPERS = frozenset(
    "identity in_c_order cast as_dtype conjugated real imag reshape squeeze transpose moveaxis "
    "tile roll reinterpret".split()
)
_USUAL_KEYWORDS = frozenset(("axis", "keepdims"))


def _like_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make the method that takes what NumPy's function takes after the array."""

    def method(self: Any, *args: Any, **keywords: Any) -> Any:
        refuse_torch_meaning(function.__name__, keywords)
        named = {TORCH_WORDS.get(key, key): value for key, value in keywords.items()}
        if len(named) < len(keywords):
            raise BadType("dim= is another name for axis=, and keepdim= for keepdims=; give one")
        return call_function(self, function, (self, *args), named)

    return method


def _along_axes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make the method for a reduction or a scan.

    A call with only `axis` and `keepdims` goes straight to the op, which saves microseconds."""
    name, in_general = str(op_name(function)), _like_function(function)

    def method(self: Any, *args: Any, **keywords: Any) -> Any:
        if len(args) <= 1 and keywords.keys() <= _USUAL_KEYWORDS:
            return self._call(name, (self, *args), keywords)
        return in_general(self, *args, **keywords)

    return method


def _one(axis: Any) -> Any:
    if axis is None:
        raise BadType("an array is sorted in place along one axis, so axis cannot be None")
    return axis


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._update(name, other)


class NumpyMethods(Operators):
    """A subclass says how to call an op, how to write its result, and what is a scalar."""

    __slots__ = ()

    dtype: Any
    ndim: Any
    shape: Any
    size: Any

    @property
    def _is_scalar(self) -> bool:
        """Tell whether NumPy would have a scalar here, which cannot be written."""
        raise NotImplementedError

    def _update(self, name: str, other: Any) -> Any:
        """Apply an operator such as `+=`, and return what the name is then bound to."""
        raise NotImplementedError

    def _in_own_order(self, other: Any) -> Any:
        """Copy an array of the same rank, with its axes in the order that this one's have."""
        raise NotImplementedError

    __iadd__ = _in_place("add")
    __isub__ = _in_place("sub")
    __imul__ = _in_place("mul")
    __itruediv__ = _in_place("div")
    __ifloordiv__ = _in_place("floor_divide")
    __imod__ = _in_place("mod")
    __ipow__ = _in_place("power")
    __iand__ = _in_place("bitwise_and")
    __ior__ = _in_place("bitwise_or")
    __ixor__ = _in_place("bitwise_xor")
    __ilshift__ = _in_place("bitwise_left_shift")
    __irshift__ = _in_place("bitwise_right_shift")

    all = _along_axes(np.all)
    any = _along_axes(np.any)
    argmax = _along_axes(np.argmax)
    argmin = _along_axes(np.argmin)
    argpartition = _like_function(np.argpartition)
    argsort = _like_function(np.argsort)
    cumprod = _along_axes(np.cumprod)
    cumsum = _along_axes(np.cumsum)
    diagonal = _like_function(np.diagonal)
    dot = _like_function(np.dot)
    max = _along_axes(np.max)
    mean = _along_axes(np.mean)
    min = _along_axes(np.min)
    prod = _along_axes(np.prod)
    ravel = _like_function(np.ravel)
    repeat = _like_function(np.repeat)
    round = _like_function(np.round)
    searchsorted = _like_function(np.searchsorted)
    squeeze = _like_function(np.squeeze)
    std = _along_axes(np.std)
    sum = _along_axes(np.sum)
    swapaxes = _like_function(np.swapaxes)
    take = _like_function(np.take)
    var = _along_axes(np.var)

    # torch has these, and NumPy does not.
    detach = op_method("detach")
    log_softmax = op_method("log_softmax")
    logsumexp = op_method("logsumexp")
    softmax = op_method("softmax")
    topk = op_method("topk")

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def T(self) -> Self:
        return self.transpose()

    @property
    def mT(self) -> Self:
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Self:
        return self._call("real", (self,), {})

    @real.setter
    def real(self, value: Any) -> None:
        self.real.fill(value)

    @property
    def imag(self) -> Self:
        return self._call("imag", (self,), {})

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag.fill(value)

    def astype(
        self,
        dtype: Any,
        order: Any = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Self:
        if casting != "unsafe" and not np.can_cast(self.dtype, as_dtype(dtype).numpy, casting):
            raise BadType(f"casting={casting!r} does not allow {self.dtype} to {as_dtype(dtype)}")
        if order in ("K", None):
            return self._call("cast" if copy else "as_dtype", (self,), {"dtype": dtype})
        if not copy:
            raise BadType("astype is not supported with both order= and copy=False")
        return copy_in_order(self.astype(dtype), order)

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **keywords: Any) -> Self:
        return call_function(self, np.clip, (self, min, max, out), keywords)

    def conj(self) -> Self:
        return self._call("conjugated", (self,), {})

    conjugate = conj

    def copy(self, order: Any = "C") -> Self:
        return copy_in_order(self, order or "C")

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def flatten(self, order: Any = "C") -> Self:
        return self.copy(order).ravel(order)

    def partition(
        self: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
    ) -> None:
        self[...] = call_function(self, np.partition, (self, kth, _one(axis), kind, order), {})

    def sort(
        self: Any, axis: Any = -1, kind: Any = None, order: Any = None, **keywords: Any
    ) -> None:
        self[...] = call_function(self, np.sort, (self, _one(axis), kind, order), keywords)

    def reshape(self, *shape: Any, order: Any = "C", copy: Any = None) -> Self:
        wanted = shape[0] if len(shape) == 1 else shape
        return call_function(self, np.reshape, (self, wanted), {"order": order, "copy": copy})

    def transpose(self, *axes: Any) -> Self:
        return self._call("transpose", (self, axes[0] if len(axes) == 1 else axes or None), {})

    def view(self, dtype: Any = None) -> Self:
        if isinstance(dtype, int | tuple):
            raise BadType("view takes a dtype, as in NumPy; for another shape, write reshape")
        return self._call(
            "reinterpret", (self, as_dtype(self.dtype if dtype is None else dtype).name), {}
        )

    def __matmul__(self, other: Any) -> Any:
        return np.matmul(cast(Any, self), other)

    def __rmatmul__(self, other: Any) -> Any:
        return np.matmul(other, cast(Any, self))

    def __imatmul__(self, other: Any) -> Self:
        if np.ndim(other) < 2 or np.shape(other)[-1] != np.shape(other)[-2]:
            raise BadValue("x @= y needs square matrices as y; write x = x @ y")
        return self._update("matmul", other)

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __copy__(self, memo: Any = None) -> Self:
        return self.copy("K")

    __deepcopy__ = __copy__


def refusing_the_rest(advice: str) -> Callable[[_Class], _Class]:
    """Make a class decorator. Each attribute of `ndarray` that the class lacks is then refused."""

    def refusal(name: str) -> property:
        def refuse(self: Any, *value: Any) -> Any:
            raise NoAttribute(f"ndarray.{name} is not supported; {advice}", name=name, obj=self)

        return property(refuse, refuse)

    def decorate(cls: _Class) -> _Class:
        for name in dir(np.ndarray):
            if not (name.startswith("_") or hasattr(cls, name)):
                setattr(cls, name, refusal(name))
        return cls

    return decorate
