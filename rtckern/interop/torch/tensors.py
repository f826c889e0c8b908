"""Questions about tensors: whether torch is recording them, and whether a kernel can take them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from rtckern.errors import BadType
from rtckern.ir.dtypes import DType, shareable

CAN_RECORD = torch.__version__ >= (2, 8)  # a call as an op in its graphs

# `jacobian(vectorize=True)` and `is_grads_batched` batch tensors with torch's legacy vmap.
is_old_batch = torch._C._functorch.is_legacy_batchedtensor

_MAKE_FX, _FAKE = torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE
_TRACED = FakeTensor, FunctionalTensor
_MODE_FINDERS = torch._C._get_dispatch_mode, torch._ops._get_dispatch_mode_pre_dispatch


def is_recording_graph() -> bool:
    """Tell whether `make_fx` or a fake mode is at work."""
    return bool(torch._C._get_dispatch_mode(_FAKE) or any(find(_MAKE_FX) for find in _MODE_FINDERS))


def are_recorded(tensors: Sequence[Any]) -> bool:
    """Tell whether torch must see a call on these as an op."""
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
    return (
        torch._C._are_functorch_transforms_active()
        or is_recording_graph()
        or any(
            isinstance(tensor, _TRACED)
            or tensor.is_meta
            or is_wrapped(tensor)
            or is_old_batch(tensor)
            for tensor in tensors
        )
    )


def device_of(values: Sequence[Any]) -> Any:
    """Return the tensors' device. A 0-d CPU tensor goes with any other."""
    devices = [value.device for value in values if isinstance(value, torch.Tensor)]
    return next((device for device in devices if device.type != "cpu"), devices[0])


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


def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, shareable(dtype, "torch").name)
