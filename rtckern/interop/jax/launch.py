"""Run an executable as one custom call, on XLA's stream and in its buffers."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rtckern.errors import BadValue
from rtckern.fusion.memory import SCRATCH
from rtckern.interop.jax.xla_ffi import Callback, custom_call
from rtckern.interop.portable import PlannedCall, Portable, load
from rtckern.ir.dtypes import as_dtype, shareable
from rtckern.ir.json_text import from_json, to_json
from rtckern.ir.shapes import VECTOR_BYTES
from rtckern.ir.stage import STATUS
from rtckern.ops.stored import decode_value, encode_value
from rtckern.runtime.call import without_data
from rtckern.runtime.context import are_calls_checked
from rtckern.runtime.executable import Executable
from rtckern.runtime.planner import Interface
from rtckern.targets.base import DEFAULT_STREAM, Device
from rtckern.targets.cpu.device import CPU
from rtckern.targets.cuda.gpu import gpu, gpu_holding


def example_of(operand: Any) -> Any:
    """Return an operand without its data. XLA gives every array in C order."""
    if not isinstance(operand, jax.Array):
        return operand
    if not all(isinstance(size, int) for size in operand.shape):
        raise BadValue("JAX's symbolic shapes are not supported")
    dtype = shareable(as_dtype(operand.dtype), "JAX")
    return without_data(None, operand.shape, dtype, is_immutable=True)


def describe(kernel: Portable, operands: Sequence[Any], keywords: Mapping[str, Any]) -> PlannedCall:
    return kernel.describe(list(map(example_of, operands)), keywords, keeps_memory_order=False)


def launch(kernel: Portable, operands: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    """Add the custom call. Constant arrays are further operands, and the scratch is one more
    result."""
    described = describe(kernel, operands, keywords)
    interface, specs = described.planned.interface, described.planned.new_arrays.values()
    types = [jax.ShapeDtypeStruct(spec.shape, shareable(spec.dtype, "JAX").numpy) for spec in specs]
    if not any(spec.size for spec in specs):
        return [jax.numpy.zeros(empty.shape, empty.dtype) for empty in types]
    given = dict(zip(kernel.graph.operands, operands, strict=True))
    given |= {name: _as_bytes(constant.values) for name, constant in interface.constants.items()}
    arrays = [given[name] for name in _inputs(kernel, interface)]
    # To load it now raises the compiler's errors here. A program may also run on the CPU.
    planner, call = kernel.dispatcher.planner, (described.request, described.operands)
    scratch_bytes = planner.plan(*call, CPU.chip)[0].executable.scratch_bytes
    for device in _gpus() or [CPU]:
        executable = planner.plan_for(*call, device, DEFAULT_STREAM)[0].executable
        executable.load(device)
        scratch_bytes = max(scratch_bytes, executable.scratch_bytes)
    types.append(jax.ShapeDtypeStruct((max(scratch_bytes, 1),), np.uint8))

    # The scalars stand apart from the rest, so that all their values share a callback.
    kinds = [
        (operand.shape, operand.dtype.name) if isinstance(operand, jax.Array) else None
        for operand in operands
    ]
    scalars = [encode_value(operand) for operand in operands if not isinstance(operand, jax.Array)]
    text = to_json((kernel.text, kinds, dict(keywords)))
    # A library allocates its workspace as it runs, and may wait for the device.
    settings, may_capture = to_json((scalars, scratch_bytes)), not executable.routines
    return custom_call(_launcher, text, settings, types, *arrays, may_capture=may_capture)[:-1]


class _Call(NamedTuple):
    executable: Executable
    buffers: list[str]  # in the order in which XLA gives them
    values: Mapping[str, Any]


def _launcher(text: str) -> Callback:
    """Make the callback for what `launch` has described."""
    kernel_text, kinds, keywords = from_json(text)
    kernel, gpus = load(kernel_text), _gpus()

    @functools.lru_cache(maxsize=64)
    def planned(settings: bytes, device: Device) -> _Call:
        stored, scratch_bytes = from_json(settings.decode())
        scalars = map(decode_value, stored)
        operands = [without_data(None, *kind) if kind else next(scalars) for kind in kinds]
        request, values, described = kernel.describe(operands, keywords, keeps_memory_order=False)
        plan, arguments = kernel.dispatcher.planner.plan_for(
            request, values, device, DEFAULT_STREAM
        )
        if plan.executable.scratch_bytes > scratch_bytes:
            raise BadValue("this program was traced for another GPU; trace it again")
        buffers = [*_inputs(kernel, described.interface), *plan.new_arrays, SCRATCH]
        return _Call(plan.executable, buffers, arguments)

    def run(stream: int | None, addresses: list[int], settings: bytes) -> None:
        if any(address % VECTOR_BYTES for address in addresses):
            raise BadValue(f"XLA gave a buffer that is not aligned to {VECTOR_BYTES} bytes")
        device = (
            CPU if stream is None else gpus[0] if len(gpus) == 1 else gpu_holding(addresses[-1])
        )
        assert device is not None
        _run(planned(settings, device), device, stream or DEFAULT_STREAM, addresses)

    return run


def _run(call: _Call, device: Device, stream: int, addresses: Sequence[int]) -> None:
    device.raise_fault()
    executable = call.executable
    executable.load(device)
    values = dict(zip(call.buffers, addresses, strict=True), **call.values)
    if executable.can_fail and are_calls_checked() and not device.is_capturing(stream):
        with device.status.private() as status:
            executable.launch({**values, STATUS: status.address}, device, stream)
            device.wait_for(stream)
    else:
        executable.launch(values, device, stream)


def _inputs(kernel: Portable, interface: Interface) -> list[str]:
    read = (name for name in kernel.graph.operands if name in interface.reads)
    return [*read, *interface.constants]


def _gpus() -> list[Device]:
    is_gpu = jax.default_backend() == "gpu"
    return [gpu(device.local_hardware_id) for device in jax.local_devices()] if is_gpu else []


def _as_bytes(values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Return a constant's bytes, because JAX would narrow 64-bit numbers."""
    return values.reshape(-1).view(np.uint8)
