"""PyTorch's tensors. This module is imported only once one has been seen."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from rtckern.adapters.view import Allocator, Guard, Library, View, spec_at
from rtckern.dtypes import as_dtype
from rtckern.errors import BadType, OutOfMemory
from rtckern.shapes import ArraySpec
from rtckern.targets.base import Device
from rtckern.targets.cuda.gpu import gpu

CAN_RECORD = torch.__version__ >= (2, 8)  # a call as an op in its graphs

# `jacobian(vectorize=True)` and `is_grads_batched` batch tensors with torch's legacy vmap.
is_old_batch = torch._C._functorch.is_legacy_batchedtensor

_is_grad_enabled = torch.is_grad_enabled
_NOT_NESTED = ((attrgetter("is_nested"), False),)  # Dynamo's guard would abort on one
_TensorGuards = torch._C._dynamo.guards.TensorGuards
_MAKE_FX, _FAKE = torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE
_TRACED = FakeTensor, FunctionalTensor
_MODE_FINDERS = torch._C._get_dispatch_mode, torch._ops._get_dispatch_mode_pre_dispatch
_TOO_OLD_TO_WRITE = (
    "" if torch.__version__ >= (2, 5) else "a tensor, and writing one needs torch 2.5 or later"
)


def _joint_check(tensors: Sequence[Any], any_sizes: bool) -> Callable[..., bool]:
    """Dynamo's guard compares, in one native call, the types, dtypes, devices, sizes, strides,
    requires_grad, and the dispatch keys, which tell of lazy views and of exotic layouts. It fails
    if any tensor is given twice."""
    sizes = [[None] * it.ndim if any_sizes else [*it.shape] for it in tensors]
    strides = sizes if any_sizes else [[*it.stride()] for it in tensors]
    return _TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check


class TorchOutOfMemory(OutOfMemory, torch.OutOfMemoryError):
    """Code that tries a smaller batch catches torch's error."""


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
        geometry=lambda tensor: (*tensor.shape, *tensor.stride()),
        strides_count_elements=True,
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
        shape, dtype, itemsize = spec.shape, getattr(torch, spec.dtype.name), spec.dtype.itemsize
        strides = tuple([stride // itemsize for stride in spec.strides])
        if device is not None and torch.cuda.device_count() == 1:
            # Inductor's own allocation, which skips the dispatcher but takes no device.
            return partial(torch._C._dynamo.guards._empty_strided_cuda, shape, strides, dtype)
        place = torch.device("cpu" if device is None else device.name)
        return partial(torch.empty_strided, shape, strides, dtype=dtype, device=place)

    def stream_getter(self, device: Device) -> Callable[[], int]:
        return partial(torch._C._cuda_getCurrentRawStream, device.ordinal)

    def recording_test(self, operands: Sequence[Any]) -> Callable[[], bool] | None:
        needs = (isinstance(it, torch.Tensor) and it.requires_grad for it in operands)
        return _is_grad_enabled if any(needs) else None

    is_deterministic = staticmethod(torch._C._get_deterministic_algorithms)

    def autocast_test(self, device: Device | None) -> Callable[[], bool]:
        return partial(torch.is_autocast_enabled, "cpu" if device is None else "cuda")

    # What `torch.autograd.graph.increment_version` calls.
    note_write = staticmethod(torch._C._increment_version)


def is_recording_graph() -> bool:
    """Whether `make_fx` or a fake mode is at work."""
    return bool(torch._C._get_dispatch_mode(_FAKE) or any(find(_MAKE_FX) for find in _MODE_FINDERS))


def are_recorded(tensors: Sequence[Any]) -> bool:
    """Whether torch must see a call on these as an op."""
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
    return (
        torch._C._are_functorch_transforms_active()
        or is_recording_graph()
        or any(
            isinstance(it, _TRACED) or it.is_meta or is_wrapped(it) or is_old_batch(it)
            for it in tensors
        )
    )


def device_of(values: Sequence[Any]) -> Any:
    """A 0-d CPU tensor goes with any device."""
    devices = [it.device for it in values if isinstance(it, torch.Tensor)]
    return next((it for it in devices if it.type != "cpu"), devices[0])


def refuse_exotic(tensor: Any) -> None:
    if torch.jit.is_tracing():  # it would record the result's allocation, and not the kernel
        raise BadType("torch.jit.trace cannot record a kernel; use torch.export")
    if tensor.is_cuda and torch.version.hip:
        raise BadType("a ROCm tensor is not supported, since rtckern runs on NVIDIA's GPUs only")
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        kind = (
            "nested" if tensor.is_nested else "quantized" if tensor.is_quantized else tensor.layout
        )
        raise BadType(f"a {kind} tensor is not supported; make it dense first")
    if not (tensor.is_cuda or tensor.is_cpu or tensor.is_meta):
        raise BadType(f"a tensor on {tensor.device} is not supported; move it to cuda or cpu")
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper and not isinstance(tensor, _TRACED):
        raise BadType(f"a {type(tensor).__name__} wraps other tensors; pass the plain one")
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise BadType("a dual tensor would lose its tangent; only reverse mode is supported")


LIBRARY = TorchLibrary()
