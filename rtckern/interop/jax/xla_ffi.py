"""XLA's custom calls, answered through ctypes. The structs are those of xla/ffi/api/c_api.h."""

import _thread
import atexit
import ctypes
import functools
import hashlib
import operator
import threading
from collections import deque
from collections.abc import Callable, Generator
from ctypes import POINTER, Structure, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any, NamedTuple

import jax

from rtckern.targets.cpu.device import CPU

# It gets XLA's stream, or None on the CPU; the addresses of the operands and then the results; and
# the call's settings.
Callback = Callable[[int | None, list[int], bytes], None]

_TARGETS = {True: "rtckern", False: "rtckern_uncaptured"}  # by whether XLA may capture the call
# The first version of the API with all that the structs below declare. XLA refuses the handler once
# it no longer supports this one.
_API_VERSION = 0, 1
_METADATA, _COMMAND_BUFFER_COMPATIBLE, _INTERNAL_ERROR = 1, 1, 13
_MOST_CALLBACKS = 1024

# XLA does not say when it drops a program. So a program holds the text from which its callback is
# made, and a callback that has been dropped from here is made again.
_loaders: dict[bytes, Callable[[str], Callback]] = {}
_callbacks: dict[bytes, Callback] = {}


def _struct(**fields: Any) -> Any:
    """Declare one of XLA's structs, each of which begins with its size."""
    return type("Struct", (Structure,), {"_fields_": [("struct_size", c_size_t), *fields.items()]})


class _Text(Structure):
    _fields_ = (("start", c_void_p), ("length", c_size_t))


_Version = _struct(extension=c_void_p, major=c_int, minor=c_int)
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


class _Mode(NamedTuple):
    has_stream: bool
    may_capture: bool


def custom_call(
    load: Callable[[str], Callback],
    text: str,
    settings: str,
    result_types: Any,
    *arrays: Any,
    may_capture: bool = True,
) -> Any:
    """Have XLA call `load(text)`. If XLA `may_capture` its result, that may only launch kernels."""
    _loaders[load.__name__.encode()] = load
    key = f"{load.__name__} {hashlib.sha256(text.encode()).hexdigest()}"
    call = jax.ffi.ffi_call(_targets()[may_capture], result_types)
    return call(*arrays, key=key, settings=settings, text=text)


@functools.cache
def compute_stream(device: Any) -> int:
    """Return the stream on which XLA runs its programs on a GPU, and in whose order it reuses
    memory."""

    def ask() -> Any:
        return custom_call(_stream_query, "", str(device), jax.ShapeDtypeStruct((1,), "uint8"))

    program = jax.jit(ask, out_shardings=jax.sharding.SingleDeviceSharding(device)).lower()
    uncaptured = {"xla_gpu_enable_command_buffer": ""}  # a capture has a stream of its own
    program.compile(uncaptured)().block_until_ready()
    return _streams[str(device).encode()]


_streams: dict[bytes, Any] = {}


def _stream_query(text: str) -> Callback:
    return lambda stream, addresses, device: _streams.update({device: stream})


def _answer(frame: Any, mode: _Mode) -> int | None:
    """Return None, or the address of an error."""
    if frame.extension and frame.extension[0].type == _METADATA:
        metadata = frame.extension[0].metadata[0]
        metadata.version.major, metadata.version.minor = _API_VERSION
        metadata.traits = _COMMAND_BUFFER_COMPATIBLE if mode.has_stream and mode.may_capture else 0
        return None
    query = _StreamQuery(ctypes.sizeof(_StreamQuery), None, frame.context)
    if mode.has_stream and (failure := frame.api[0].get_stream(query)):
        return failure
    buffers = frame.operands, frame.results
    addresses = [buffer[0].data for part in buffers for buffer in part.at[: part.count]]
    key, settings, text = (
        attribute[0] for attribute in frame.attributes.at[:3]
    )  # XLA sorts them by name
    stream = (query.stream or 0) if mode.has_stream else None
    _callback(_bytes_of(key), text)(stream, addresses, _bytes_of(settings))
    return None


def _callback(key: bytes, text: _Text) -> Callback:
    if callback := _callbacks.get(key):
        return callback
    if not (load := _loaders.get(key.partition(b" ")[0])):
        raise LookupError("this program was traced in another process")
    if len(_callbacks) >= _MOST_CALLBACKS:
        _callbacks.clear()
    return _callbacks.setdefault(key, load(_bytes_of(text).decode()))


def _bytes_of(text: _Text) -> bytes:
    return ctypes.string_at(text.start, text.length)


class _Interrupt(int):
    """The handler's result, when Ctrl-C arrived during the call.

    ctypes frees it after the handler has returned. That signals Ctrl-C again, so that JAX's caller
    gets the KeyboardInterrupt."""

    __del__ = staticmethod(_thread.interrupt_main)


def _serve(frames: deque[Any], mode: _Mode) -> Generator[int | None, None, None]:
    """Answer the latest of the frames, each time that this is resumed.

    If an exception left the handler, XLA would be told that all is well, or get a wild pointer. A
    function can get Ctrl-C before its `try` begins, but a generator resumes inside its own."""
    failure: BaseException | None = None
    while True:
        try:
            yield None if failure is None else _answer_after(failure, frames[0][0], mode)
            while True:
                yield _answer(frames[0][0], mode)
        except GeneratorExit:
            return
        except BaseException as error:
            failure = error.with_traceback(None)


def _answer_after(failure: BaseException, frame: Any, mode: _Mode) -> int:
    """Return the handler's result for a call that raised `failure`.

    An ordinary exception becomes an XLA error. Ctrl-C must not, or `except KeyboardInterrupt` would
    miss it. So the call runs again with its loops cut short, and the interrupt is deferred."""
    if not isinstance(failure, KeyboardInterrupt):
        message = f"rtckern: {type(failure).__name__}: {failure}".encode()
        error = _NewError(ctypes.sizeof(_NewError), None, message, _INTERNAL_ERROR)
        return frame.api[0].create_error(error)
    try:
        with CPU.ending_loops():
            return _Interrupt(_answer(frame, mode) or 0)
    except Exception as later:
        return _Interrupt(_answer_after(later, frame, mode))


class _Then:
    """`value + _Then(f)` is `f(value)`. So `sum` chains functions, and runs no bytecode between."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    __radd__ = property(operator.attrgetter("function"))


class _Handler(threading.local):
    """The callable that XLA invokes. It stores the frame and resumes this thread's `_serve`.

    Both steps run in C, because Python may raise KeyboardInterrupt at any bytecode."""

    def __init__(self, mode: _Mode) -> None:
        frames: deque[Any] = deque(maxlen=1)
        next(server := _serve(frames, mode))
        self.call = functools.partial(sum, [_Then(frames.append), _Then(server.send)])

    __call__ = property(operator.attrgetter("call"))


_Function = ctypes.CFUNCTYPE(c_void_p, POINTER(_Frame))
_HANDLERS = {
    (name, platform): _Function(_Handler(_Mode(platform == "CUDA", may_capture)))
    for may_capture, name in _TARGETS.items()
    for platform in ("cpu", "CUDA")
}


@functools.cache
def _targets() -> dict[bool, str]:
    for (name, platform), handler in _HANDLERS.items():
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform=platform)
    atexit.register(_finish_programs)
    return _TARGETS


def _finish_programs() -> None:
    """Wait for JAX's programs, since one that calls back once Python is exiting would wait for
    ever."""
    for device in jax.local_devices():
        jax.jit(lambda x: x + 1)(jax.device_put(0, device)).block_until_ready()
