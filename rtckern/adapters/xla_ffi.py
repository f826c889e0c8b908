"""XLA's custom calls, answered through ctypes. The structs are those of xla/ffi/api/c_api.h."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import POINTER, Structure, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

import jax

# It gets XLA's stream, or None on the CPU, and the addresses of the operands and then the results.
Callback = Callable[[int | None, list[int]], None]

_TARGET = "rtckern"
_METADATA, _COMMAND_BUFFER_COMPATIBLE, _INTERNAL_ERROR = 1, 1, 13

# For ever: XLA does not say when it has dropped the last program that has one.
_callbacks: dict[bytes, Callback] = {}


def _struct(**fields: Any) -> Any:
    """Each begins with its size."""
    return type("Struct", (Structure,), {"_fields_": [("struct_size", c_size_t), *fields.items()]})


class _Text(Structure):
    _fields_ = (("start", c_void_p), ("length", c_size_t))


_Version = _struct(extension=c_void_p, major=c_int, minor=c_int)
_UNTOLD_VERSION = _Version(major=0, minor=1)  # JAX 0.8 asks for ours without giving its own
_Metadata = _struct(version=_Version, traits=c_uint32)
_Extension = _struct(type=c_int, next=c_void_p, metadata=POINTER(_Metadata))
_NewError = _struct(extension=c_void_p, message=c_char_p, code=c_int)
_StreamQuery = _struct(extension=c_void_p, context=c_void_p, stream=c_void_p)
_Buffer = _struct(extension=c_void_p, dtype=c_int, data=c_size_t)
_Buffers = _struct(extension=c_void_p, count=c_int64, types=c_void_p, at=POINTER(POINTER(_Buffer)))
_Attributes = _struct(
    extension=c_void_p, count=c_int64, types=c_void_p, names=c_void_p, at=POINTER(POINTER(_Text))
)
_Api = _struct(
    extension=c_void_p,
    version=_Version,
    internal=c_void_p,
    create_error=ctypes.PYFUNCTYPE(c_void_p, POINTER(_NewError)),
    unused=c_void_p * 3,
    get_stream=ctypes.PYFUNCTYPE(c_void_p, POINTER(_StreamQuery)),
)
_Frame = _struct(
    extension=POINTER(_Extension),
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    operands=_Buffers,
    results=_Buffers,
    attributes=_Attributes,
)


def custom_call(key: str, callback: Callback, result_types: Any, *arrays: Any) -> Any:
    """Equal keys must mean equal callbacks in every process, since XLA caches programs on disk. A
    callback may only launch kernels: XLA may capture it in a graph."""
    _callbacks.setdefault(key.encode(), callback)
    return jax.ffi.ffi_call(_target(), result_types)(*arrays, key=key)


@functools.cache
def compute_stream(device: Any) -> int:
    """The stream on which XLA runs its programs on a GPU, and in whose order it reuses memory."""
    streams: list[Any] = []

    def ask() -> Any:
        result = jax.ShapeDtypeStruct((1,), "uint8")
        return custom_call(f"query {id(streams)}", lambda it, _: streams.append(it), result)

    program = jax.jit(ask, out_shardings=jax.sharding.SingleDeviceSharding(device)).lower()
    uncaptured = {"xla_gpu_enable_command_buffer": ""}  # a capture has a stream of its own
    program.compile(uncaptured)().block_until_ready()
    return streams[0]


def _answer(frame: Any, has_stream: bool) -> int | None:
    """None, or the address of an error."""
    if frame.extension and frame.extension[0].type == _METADATA:
        metadata = frame.extension[0].metadata[0]
        version = frame.api[0].version if frame.api else _UNTOLD_VERSION
        metadata.version.major, metadata.version.minor = version.major, version.minor
        metadata.traits = _COMMAND_BUFFER_COMPATIBLE * has_stream
        return None
    query = _StreamQuery(ctypes.sizeof(_StreamQuery), None, frame.context)
    if has_stream and (failure := frame.api[0].get_stream(query)):
        return failure
    try:
        key = frame.attributes.at[0][0]
        buffers = frame.operands, frame.results
        addresses = [it[0].data for part in buffers for it in part.at[: part.count]]
        callback = _callbacks.get(ctypes.string_at(key.start, key.length))
        if callback is None:
            raise LookupError("this program was traced in another process")
        callback((query.stream or 0) if has_stream else None, addresses)
    except BaseException as error:  # ctypes would print it, and tell XLA that all is well
        message = f"rtckern: {type(error).__name__}: {error}".encode()
        return frame.api[0].create_error(
            _NewError(ctypes.sizeof(_NewError), None, message, _INTERNAL_ERROR)
        )
    return None


_Handler = ctypes.CFUNCTYPE(c_void_p, POINTER(_Frame))
_HANDLERS = {
    "cpu": _Handler(lambda frame: _answer(frame[0], has_stream=False)),
    "CUDA": _Handler(lambda frame: _answer(frame[0], has_stream=True)),
}


@functools.cache
def _target() -> str:
    for platform, handler in _HANDLERS.items():
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler), platform=platform)
    return _TARGET
