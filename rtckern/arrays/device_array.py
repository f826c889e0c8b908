"""rtckern's own array."""

import functools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from rtckern.arrays import numpy_functions, printing
from rtckern.arrays.slicing import sliced
from rtckern.arrays.views import VIEW_FUNCTIONS, as_other_dtype, geometry_of, viewed
from rtckern.errors import BadType, BadValue, Error, NoAttribute, NotExportable, our_class
from rtckern.frontend.elementwise import NotElementwise
from rtckern.frontend.function import FunctionDefinition
from rtckern.frontend.ndarray import ARRAY_MAKERS, KIND_KEEPERS, NumpyMethods, refusing_the_rest
from rtckern.frontend.numpy_calls import call_ufunc, ufunc_op_name
from rtckern.interop import dlpack
from rtckern.interop.dlpack import ExportableBuffer
from rtckern.interop.torch.dynamo import is_tracing, outside_graph
from rtckern.ir.dtypes import as_dtype
from rtckern.ir.op import Aliasing
from rtckern.ir.operators import EQUALITIES, OPERATORS
from rtckern.ir.shapes import Shape, dense_spec, memory_order
from rtckern.ops import BUILTIN
from rtckern.ops.binding import bind_op
from rtckern.ops.indexing import creation
from rtckern.ops.ufuncs import AT_METHODS
from rtckern.runtime.call import read_call
from rtckern.runtime.captures import capturing_stream
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.functions.caller import FunctionCaller
from rtckern.runtime.libraries import view_of
from rtckern.runtime.memory.buffer import Placement, Role, empty_array, upload
from rtckern.runtime.memory.device import own_library
from rtckern.runtime.op_calls import builtin_caller, write_items
from rtckern.targets.base import DEFAULT_STREAM
from rtckern.targets.cpu.device import CPU
from rtckern.targets.devices import find_device


@refusing_the_rest("use it on to_numpy()")
class DeviceArray(ExportableBuffer, NumpyMethods):
    """An array in a GPU's memory or, on the CPU target, in the host's.

    It comes from `to_device`, `empty`, `from_pointer`, a fill or a call. Slices and transposes
    are views; operators and NumPy's ufuncs run rtckern's kernels.
    """

    __slots__ = ()

    def __init__(self, *args: Any, **keywords: Any) -> None:
        self._base = self  # owns no block
        raise BadType("make a DeviceArray with to_device, empty or from_pointer")

    @property
    def shape(self) -> Shape:
        return self._placement.spec.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        if (view := self._reshaped(shape)) is None:
            raise NoAttribute("this shape needs a copy of the array; write x = x.reshape(shape)")
        self._placement = view._placement

    @property
    def strides(self) -> Shape:
        """Return the strides, in bytes."""
        return self._placement.spec.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._placement.spec.dtype.numpy

    @property
    def device(self) -> str:
        return self._placement.device.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._placement.spec.size

    @property
    def _is_scalar(self) -> bool:
        return self._placement.role is Role.SCALAR

    def to_numpy(self) -> np.ndarray[Any, Any]:
        """Return a copy in host memory. It waits for the kernels that write this array."""
        if self._block.captured_event and capturing_stream(self._placement.device):
            raise BadValue("an array that a graph uses cannot be read while a graph is captured")
        source = self if self._placement.spec.is_dense else self.copy("K")
        spec, device = source._placement.spec, source._placement.device
        memory = np.empty(spec.nbytes, np.uint8)
        if not spec.size:
            return memory.view(self.dtype).reshape(spec.shape)
        device.download(source._block, source._pointer, memory.ctypes.data, spec.nbytes)
        return np.ndarray(spec.shape, self.dtype, memory, strides=spec.strides)

    def item(self) -> Any:
        if self.size != 1:
            raise BadValue(
                f"an array of {self.size} elements is not one value; use .any() or .all()"
            )
        return self.to_numpy().item()

    def tolist(self) -> Any:
        return self.to_numpy().tolist()

    def __getitem__(self, key: Any) -> Self:
        if is_tracing():
            return outside_graph(self.__getitem__)(key)
        parts = key if isinstance(key, tuple) else (key,)
        try:
            view = sliced(self, parts)
        except (IndexError, TypeError, ValueError) as error:
            if all(map(_is_basic, parts)):
                raise our_class(error)(str(error)) from None
            return self._indexed(parts)
        if view._placement.spec.shape or ... in parts:
            return view if self._placement.spec.shape or not self._is_scalar else view.copy()
        return view._run("identity", (view,), {})._as_scalar()  # NumPy's element is a copy

    def __setitem__(self, key: Any, value: Any) -> None:
        parts = key if isinstance(key, tuple) else (key,)
        if not all(map(_is_basic, parts)):
            self._write_items("setitem", parts, value)
            return
        if self._is_scalar:
            raise BadType("this 0-d result is a number, so it cannot be written")
        target, value = self[parts if ... in parts else (*parts, ...)], self._uploaded(value)
        if isinstance(value, DeviceArray):
            # After `x[key] += y`, Python assigns a view to the place that it has just written.
            if value._pointer == target._pointer and value._placement is target._placement:
                return
            while value.ndim > target.ndim and value.shape[0] == 1:
                value = value[0, ...]
        self._run("identity", (value,), {"out": target, "out_dtype": self.dtype})

    def __len__(self) -> int:
        if not self.shape:
            raise BadType("a 0-d array has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise BadType("only a 0-d array of integers can stand for an index")
        return self.item()

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __repr__(self) -> str:
        return printing.as_expression(self, type(self).__name__)

    def __str__(self) -> str:
        return printing.as_text(self)

    def __format__(self, spec: str) -> str:
        if spec and self.ndim:
            raise BadType(f"only a 0-d array takes the format {spec!r}; this one is {self.shape}")
        return format(self.item(), spec) if spec else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.to_numpy(), self.device)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise BadValue("a DeviceArray becomes a NumPy array only by a copy")
        host = np.asarray(self.to_numpy(), dtype)
        if not copy and host.dtype == self.dtype:
            # The caller may take this for the array itself, and a write to it would be lost.
            host.flags.writeable = False
        return host

    __array_function__ = numpy_functions.ArrayFunction()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        if (name := ufunc_op_name(ufunc, method)) and method == "__call__" and not keywords:
            return _with_scalars(self._run(name, args, keywords))
        has_op = ufunc_op_name(ufunc) is not None
        if has_op and method == "outer" and not keywords:
            return ufunc(self._run("before_axes_of", args, {}), args[1])
        if has_op and method == "at" and ufunc.__name__ in AT_METHODS and args[0] is self:
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            return self._write_items(AT_METHODS[ufunc.__name__], parts, args[2])
        if not name:
            name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
            raise BadType(f"rtckern has no kernel for {name}; call it on to_numpy()")
        return call_ufunc(self, name, method, args, keywords)

    @property
    def _is_in_c_order(self) -> bool:
        return geometry_of(self).flags.c_contiguous

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        device = self._placement.device
        if device.ordinal is None:
            raise AttributeError("an array on the CPU target has no __cuda_array_interface__")
        device.share(self._block, DEFAULT_STREAM)
        return {
            "version": 3,
            "shape": self.shape,
            "strides": None if self._is_in_c_order else self.strides,
            "typestr": "<V1" if self.dtype.str == "<f1" else self.dtype.str,  # no float8 has one
            "data": (self._pointer if self.size else 0, self._placement.role is Role.READ_ONLY),
            "stream": 1,
        }

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if tuple(dl_device) != (dlpack.CPU, 0) or copy is False:
                raise NotExportable(f"the array is on {self.device}, and cannot be exported there")
            moved = upload(DeviceArray, self.to_numpy(), CPU)
            return moved._export(None, max_version, is_copy=True)
        # torch aborts the process on a negative stride, and no consumer says which it is.
        is_reversed = any(
            stride < 0 < size - 1 for size, stride in zip(self.shape, self.strides, strict=True)
        )
        if is_reversed and not copy:
            raise NotExportable(
                "a view with negative strides is exported only as a copy, to which a write would "
                "be lost; ask for one with copy=True, or export its .copy()"
            )
        array = self.copy("K") if copy else self
        return array._export(stream, max_version, is_copy=array is not self)

    def _call(self, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call an op as NumPy would, with its views and its scalars."""
        if is_tracing():
            return outside_graph(self._call)(name, args, keywords)
        op, first = BUILTIN[name], args[0]
        if op in _CREATIONS:
            keywords = {**keywords, "device": self.device}
        if op.aliasing and isinstance(first, DeviceArray):
            source = first._run("identity", (first,), {}) if first._is_scalar else first
            result = source._aliased(name, bind_op(op, args, keywords))
        elif name == "in_c_order":
            result = first._copied_in_order(range(first.ndim))
        else:
            result = self._run(name, args, keywords)
        if name in ARRAY_MAKERS or keywords.get("out") is not None:
            return result
        if name in KIND_KEEPERS and not getattr(first, "_is_scalar", True):
            return result
        return _with_scalars(result)

    def _call_fused(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call a function of NumPy's that has no op, but is written in those that do."""
        if is_tracing():
            return outside_graph(self._call_fused)(function, args, keywords)
        return _with_scalars(_caller_of(function).call(args, keywords))

    def _run(self, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Run an op's kernel, which gives new arrays."""
        if is_tracing():
            return outside_graph(self._run)(name, args, keywords)
        return builtin_caller(name, DEVICE_ARRAYS).call(args, keywords)

    def _aliased(self, name: str, bound: dict[str, Any]) -> Any:
        """Run an op that may return a view in NumPy. Return a view wherever NumPy would."""
        _, *settings = bound.values()
        dtype = self._placement.spec.dtype
        match BUILTIN[name].aliasing:
            case Aliasing.IF_SAME_DTYPE if as_dtype(bound["dtype"]) is dtype:
                return self
            case Aliasing.IF_REAL | Aliasing.PART if dtype.kind != "c" and name != "imag":
                return self
            case Aliasing.PART if dtype.kind == "c":
                return viewed(self, getattr(np, name))
            case Aliasing.PART:
                return np.broadcast_to(self._run(name, (self,), {}), self.shape)  # read-only
            case Aliasing.IF_STRIDES_ALLOW:
                shape = bound.get("shape", -1)
                view = self._reshaped(shape) if name != "ravel" or self._is_in_c_order else None
                return self.copy().reshape(shape) if view is None else view
            case Aliasing.BYTES:
                return as_other_dtype(self, as_dtype(bound["dtype"] or dtype))
            case Aliasing.VIEW | Aliasing.READ_ONLY:
                return viewed(self, _VIEWS_BY_OP[name], *settings)
        return self._run(name, (self, *settings), {})

    def _reshaped(self, shape: Any) -> Self | None:
        """Return the view of this shape, or None if the strides allow none."""
        try:
            return viewed(self, np.reshape, shape, copy=False)
        except BadValue as error:
            if "copy" not in str(error):
                raise
        return None

    def _copied_in_order(self, order: Any) -> Self:
        spec = dense_spec(self.shape, self._placement.spec.dtype, order)
        if spec.strides == self.strides:
            return self._run("identity", (self,), {})
        copy = empty_array(type(self), spec, self._placement.device)
        return self._run("identity", (self,), {"out": copy})

    def _in_own_order(self, other: Any) -> Any:
        return other._copied_in_order(memory_order(self.shape, [self.strides]))

    def _apply_elementwise(self, function: Any) -> Any:
        """Call a function of `piecewise`, unless tracing it shows that it is not elementwise."""
        checked = FunctionCaller(
            FunctionDefinition(functools.partial(_applied, function)), DEVICE_ARRAYS, False
        )

        def trace(dispatcher: Dispatcher, operands: Any, keywords: Any) -> None:
            dispatcher.planner.graphs.for_call(read_call(dispatcher.definition, operands, {}))

        try:
            checked.for_lists([self], {}, trace)
        except NotElementwise:
            raise
        except Error:  # the function cannot be traced, but it can still run on this array
            pass
        return function(self.copy("K"))

    def _as_scalar(self) -> Self:
        """Make this new 0-d array behave as a NumPy scalar. Nothing else may refer to it yet."""
        self._placement = _scalar_placement(self._placement)
        return self

    def _update(self, name: str, other: Any) -> Any:
        if self._placement.role is Role.SCALAR:
            return self._operate(name, (self, other))
        return self._run(name, (self, other), {"out": self})

    def _indexed(self, parts: tuple[Any, ...]) -> Self:
        """Index by a key that holds arrays.

        If those are all integer scalars, as in `m[cost.argmin()]`, NumPy gives a view. So they are
        read from the device, unless they pick a single element."""
        scalars = [part for part in parts if isinstance(part, DeviceArray) and part._is_scalar]
        are_integers = all(scalar.dtype.kind in "iu" for scalar in scalars)
        if are_integers and len(scalars) + sum(map(_is_basic, parts)) == len(parts):
            integers = len(scalars) + sum(isinstance(part, int | np.integer) for part in parts)
            if integers < len(parts) or integers < self.ndim:
                return self[tuple(part if _is_basic(part) else part.item() for part in parts)]
        return _with_scalars(self._run("getitem", (self, self._uploaded_key(parts)), {}))

    def _write_items(self, name: str, parts: tuple[Any, ...], value: Any) -> None:
        write = outside_graph(write_items) if is_tracing() else write_items
        write(BUILTIN[name], DEVICE_ARRAYS, self, self._uploaded_key(parts), self._uploaded(value))

    def _uploaded(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | list | tuple):
            return upload(DeviceArray, view_of(value).as_numpy(), self._placement.device)
        return value

    def _operate(self, name: str, args: tuple[Any, ...]) -> Any:
        if is_tracing():
            return outside_graph(self._operate)(name, args)
        other = args[-1]
        if type(other) not in _USUAL_OPERANDS:
            if getattr(type(other), "__array_ufunc__", True) is None:  # it asks to do the work
                return NotImplemented
            if name in EQUALITIES and (other is None or isinstance(other, str)):
                answers = np.broadcast_to(OPERATORS[name].function(0, None), self.shape)
                return upload(DeviceArray, answers, self._placement.device)
        result = builtin_caller(name, DEVICE_ARRAYS).call(args, {})
        return result if self._placement.spec.shape else _with_scalars(result)

    def _uploaded_key(self, parts: tuple[Any, ...]) -> tuple[Any, ...]:
        """Upload a key's host arrays, after checking them on the host as NumPy would."""
        parts = tuple(
            np.asarray(part) if isinstance(part, list | range) else part for part in parts
        )
        parts = tuple(part.astype(int) if _is_empty_list(part) else part for part in parts)
        if all(
            _is_basic(part) or isinstance(part, np.ndarray) or np.isscalar(part) for part in parts
        ):
            narrowed = tuple(slice(1) if isinstance(part, slice) else part for part in parts)
            try:
                np.broadcast_to(False, self.shape)[narrowed]
            except IndexError as error:
                raise our_class(error)(str(error)) from None
        device = self._placement.device
        return tuple(
            upload(DeviceArray, part, device) if isinstance(part, np.ndarray) else part
            for part in parts
        )


DEVICE_ARRAYS = own_library(DeviceArray)
_CREATIONS = frozenset(creation.OPS)
_VIEWS_BY_OP = {function.__name__: function for function in VIEW_FUNCTIONS}
_USUAL_OPERANDS = frozenset((DeviceArray, int, float))


def _applied(function: Any, x: Any) -> Any:
    return x._apply_elementwise(function)


def _restore(host: np.ndarray[Any, Any], device: str) -> DeviceArray:
    return upload(DeviceArray, host, find_device(device))


@functools.lru_cache(maxsize=256)
def _scalar_placement(placement: Placement) -> Placement:
    return Placement.of(placement.spec, placement.device, Role.SCALAR)


@functools.cache
def _caller_of(function: Any) -> FunctionCaller:
    return FunctionCaller(FunctionDefinition(function), DEVICE_ARRAYS, False)


def _with_scalars(result: Any) -> Any:
    if isinstance(result, DeviceArray):
        return result if result._placement.spec.shape else result._as_scalar()
    for part in result if isinstance(result, tuple | list) else ():
        _with_scalars(part)
    return result


def _is_basic(part: Any) -> bool:
    is_integer = isinstance(part, int | np.integer) and not isinstance(part, bool)
    return is_integer or part is None or part is ... or isinstance(part, slice)


def _is_empty_list(part: Any) -> bool:
    """Tell whether an index came from `[]`, which NumPy makes a float array."""
    return isinstance(part, np.ndarray) and not part.size and part.dtype.kind == "f"
