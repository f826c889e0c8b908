"""The adapter for torch's tensors. This module is imported only once torch has been."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import torch

from rtckern.errors import BadType, OutOfMemory, TargetError
from rtckern.interop.torch.seeds import draw_seed
from rtckern.interop.torch.tensors import CAN_RECORD, are_recorded, refuse_exotic, torch_dtype
from rtckern.ir.dtypes import as_dtype
from rtckern.ir.shapes import ArraySpec, Shape
from rtckern.runtime.view import Allocator, Guard, Library, Recorder, View, spec_at
from rtckern.targets.base import Device
from rtckern.targets.cuda.gpu import gpu
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.interop.torch import autograd, calls, loops, ops, symbols
else:
    autograd = LazyModule("rtckern.interop.torch.autograd")
    calls = LazyModule("rtckern.interop.torch.calls")
    loops = LazyModule("rtckern.interop.torch.loops")
    ops = LazyModule("rtckern.interop.torch.ops")
    symbols = LazyModule("rtckern.interop.torch.symbols")

_is_grad_enabled = torch.is_grad_enabled


_NOT_NESTED = ((attrgetter("is_nested"), False),)  # Dynamo's guard would abort on one


_TensorGuards = torch._C._dynamo.guards.TensorGuards


_TOO_OLD_TO_WRITE = (
    "" if torch.__version__ >= (2, 5) else "a tensor, and writing one needs torch 2.5 or later"
)


def _joint_check(tensors: Sequence[Any], any_sizes: bool) -> Callable[..., bool]:
    """Return Dynamo's guard for some tensors. In one native call it compares types, dtypes,
    devices, sizes, strides, requires_grad and dispatch keys, which tell of lazy views and exotic
    layouts. It fails if any tensor is given twice."""
    sizes = [[None] * tensor.ndim if any_sizes else [*tensor.shape] for tensor in tensors]
    strides = sizes if any_sizes else [[*tensor.stride()] for tensor in tensors]
    return _TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check


def _geometry(tensor: Any) -> Shape:
    return (*tensor.shape, *map(tensor.itemsize.__mul__, tensor.stride()))


class TorchOutOfMemory(OutOfMemory, torch.OutOfMemoryError):
    """Our error, but also torch's, which is what code that tries a smaller batch catches."""


class TorchLibrary(Library):
    name = "torch"
    reserves_for_graphs = True
    memory_error = torch.OutOfMemoryError
    out_of_memory = TorchOutOfMemory
    guard = Guard(
        probe=attrgetter("shape", "dtype"),
        checks=lambda tensor, any_sizes: _NOT_NESTED,
        joint_check=_joint_check,
        address=torch.Tensor.data_ptr,
        geometry=_geometry,
        conditions=(
            (partial(getattr, torch.autograd.forward_ad, "_current_level"), -1),
            (torch._C._len_torch_dispatch_stack, 0),  # such as make_fx's mode
        ),
    )

    def view(self, array: Any) -> View:
        refuse_exotic(array)
        if are_recorded([array]):
            raise BadType("torch traces or transforms this tensor, so only a kernel can take it")
        # These flags change a tensor's values without changing its memory.
        tensor = array.resolve_conj().resolve_neg()
        if tensor._is_zerotensor():  # autograd's zero gradient, which has no memory
            tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        reason = _TOO_OLD_TO_WRITE
        if tensor is not array:
            reason = "a conjugated or negated view, or a zero tensor; pass its clone"
        pointer, dtype = tensor.data_ptr(), as_dtype(tensor.dtype)
        spec = spec_at(pointer, tensor.shape, [n * dtype.itemsize for n in tensor.stride()], dtype)
        if spec.size and not pointer:
            raise BadType("the tensor has no memory of its own")
        view = View(tensor, pointer, spec, None, self, reason, is_direct=tensor is array)
        view.needs_gradient = array.requires_grad and _is_grad_enabled()
        if tensor.is_cuda:
            view.device = gpu(tensor.get_device())
            view.stream = self.stream_getter(view.device)()
        return view

    def allocator(self, spec: ArraySpec, device: Device | None) -> Allocator:
        shape, dtype, itemsize = spec.shape, torch_dtype(spec.dtype), spec.dtype.itemsize
        strides = tuple([stride // itemsize for stride in spec.strides])
        if device is not None and torch.cuda.device_count() == 1:
            # Inductor's own allocation, which skips the dispatcher but takes no device.
            return partial(torch._C._dynamo.guards._empty_strided_cuda, shape, strides, dtype)
        place = torch.device("cpu" if device is None else device.name)
        return partial(torch.empty_strided, shape, strides, dtype=dtype, device=place)

    def stream_getter(self, device: Device) -> Callable[[], int]:
        return partial(torch._C._cuda_getCurrentRawStream, device.ordinal)

    def recording_test(self, operands: Sequence[Any]) -> Callable[[], bool] | None:
        needs = (
            isinstance(operand, torch.Tensor) and operand.requires_grad for operand in operands
        )
        return _is_grad_enabled if any(needs) else None

    is_deterministic = staticmethod(torch._C._get_deterministic_algorithms)

    def autocast_test(self, device: Device | None) -> Callable[[], bool]:
        return partial(torch.is_autocast_enabled, "cpu" if device is None else "cuda")

    def recorder(self, arrays: Sequence[Any]) -> Recorder | None:
        if not are_recorded(arrays):
            return None
        if not CAN_RECORD:
            raise TargetError("a call that torch traces or transforms needs torch 2.8 or later")
        return calls

    def example_of(self, number: Any) -> Any:
        return number if type(number) is int else symbols.example_value(number)

    def call_with_autograd(self, dispatcher: Any, operands: Any, call: Any, context: Any) -> Any:
        return autograd.call_recorded(dispatcher, operands, call, context)

    def cached_autograd_call(self, dispatcher: Any, graph: Any, forward: Any) -> Callable[..., Any]:
        return autograd.cached_call(dispatcher, graph, forward)

    def call_loop_with_autograd(self, nest: Any, arrays: Sequence[Any]) -> Sequence[Any]:
        return loops.CompiledLoop.apply(nest, *arrays)

    def stack(self, totals: Sequence[Any]) -> Any:
        return torch.stack(totals)

    def is_generator(self, value: Any) -> bool:
        return isinstance(value, torch.Generator)

    def draw_seed(self, generator: Any, arrays: Sequence[Any]) -> Any:
        if generator is not None and not self.is_generator(generator):
            return None
        return draw_seed(generator, [array for array in arrays if isinstance(array, torch.Tensor)])

    # This is what `torch.autograd.graph.increment_version` calls.
    note_write = staticmethod(torch._C._increment_version)


LIBRARY = TorchLibrary()


def define_ops() -> None:
    """Make sure that torch knows rtckern's two ops. Importing their module defines them."""
    if CAN_RECORD:
        _ = ops.call
