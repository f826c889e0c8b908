"""A driver with two GPUs that run nothing. It is for injected faults, and for the order in which
work is queued, never for results."""

import ctypes
import itertools
import threading
from collections import defaultdict
from functools import partial

from cuda.bindings import driver as real

OK, OUT_OF_MEMORY, WRONG_HANDLE = (real.CUresult(code) for code in (0, 2, 400))
NOT_READY, UNSUPPORTED, ISOLATION, IMPLICIT = (real.CUresult(code) for code in (600, 900, 905, 906))
_LAUNCH = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)
_MODES = real.CUstreamCaptureMode
# While any thread captures in the global mode, only a thread in the relaxed mode may call these.
_UNSAFE = """cuMemAlloc cuMemFree cuMemAllocHost cuMemFreeHost cuMemcpyDtoH cuMemcpyHtoD
    cuModuleLoadData cuModuleUnload cuEventQuery cuStreamSynchronize""".split()


class FakeStreams:
    """Each launch is a number, and a stream or an event is the set of those that come before it.
    Work ends only when the host waits for it. Whatever would destroy a capture fails."""

    def __init__(self):
        self.before = []  # for each launch
        self.finished, self.captures, self.is_blocking, self.is_global = set(), {}, False, False
        self._queued, self._events = defaultdict(set), {}
        self._numbers = itertools.count(1)

    def launch(self, stream):
        self.before.append(self._queued[stream] | self.finished)
        self._queued[stream].add(number := len(self.before) - 1)
        return number

    def begin_capture(self, *streams, is_blocking=False, is_global=True):
        self.captures |= dict.fromkeys(streams, next(self._numbers))
        self.is_blocking, self.is_global = is_blocking, is_global

    def end_capture(self):
        self.captures, self.is_blocking, self.is_global = {}, False, False

    def _is_barred(self, stream):
        return self.is_blocking and not stream

    def cuStreamIsCapturing(self, stream):
        return IMPLICIT if self._is_barred(stream) else OK, int(stream in self.captures)

    def cuStreamGetCaptureInfo(self, stream):
        return *self.cuStreamIsCapturing(stream), self.captures.get(stream), None

    def cuEventCreate(self, flags):
        return OK, next(self._numbers)

    def cuEventRecord(self, event, stream):
        self._events[event] = set(self._queued[stream]), self.captures.get(stream)
        return (IMPLICIT if self._is_barred(stream) else OK,)

    def cuEventQuery(self, event):
        work, capture = self._events[event]
        return (UNSUPPORTED if capture else OK if work <= self.finished else NOT_READY,)

    def cuStreamWaitEvent(self, stream, event, flags):
        work, capture = self._events[event]
        if stream and capture in self.captures.values():
            self.captures.setdefault(stream, capture)
        if self.captures.get(stream) != capture:
            return (ISOLATION,)
        self._queued[stream] |= work
        return (IMPLICIT if self._is_barred(stream) else OK,)

    def cuStreamSynchronize(self, stream):
        if stream in self.captures or self._is_barred(stream):
            return (UNSUPPORTED,)
        self.finished |= self._queued[stream]
        return (OK,)

    def cuCtxSynchronize(self):
        self.finished.update(*self._queued.values())
        return (UNSUPPORTED if self.captures else OK,)


class FakeDriver(FakeStreams):
    def __init__(self, memory=1 << 30):
        super().__init__()
        self.memory, self.allocations, self.launches, self.modules = memory, {}, [], set()
        self.init_status, self._pinned = OK, []
        self._launch = _LAUNCH(lambda *args: int(self.cuLaunchKernelEx(*args)))
        self._local = threading.local()
        for name in _UNSAFE:
            setattr(self, name, partial(self._call_unsafe, getattr(self, name)))

    def __getattr__(self, name):
        """Types are the real ones; a call that is not written out below just succeeds."""
        return (lambda *args: (OK,)) if name.startswith("cu") else getattr(real, name)

    def cuFuncGetAttribute(self, attribute, function):
        return OK, 0

    @property
    def stack(self):
        return self._local.__dict__.setdefault("stack", [0])

    @property
    def capture_mode(self):
        return getattr(self._local, "capture_mode", _MODES.CU_STREAM_CAPTURE_MODE_GLOBAL)

    def _call_unsafe(self, function, *args):
        assert not self.is_global or self.capture_mode == _MODES.CU_STREAM_CAPTURE_MODE_RELAXED
        return function(*args)

    def forget_launches(self):
        for noted in (self.launches, self.before, self._queued):
            noted.clear()

    def cuInit(self, flags):
        return (self.init_status,)

    def cuDriverGetVersion(self):
        return OK, 13_000

    def cuDeviceGetCount(self):
        return OK, 2

    def cuDeviceGet(self, ordinal):
        return OK, ordinal

    def cuDeviceGetAttribute(self, name, device):
        return OK, 8 if "MAJOR" in name.name else 0

    def cuDeviceGetName(self, length, device):
        return OK, b"Fake\0"

    def cuDeviceTotalMem(self, device):
        return OK, 100 * self.memory

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, 100 + device

    def cuCtxGetCurrent(self):
        return OK, self.stack[-1]

    def cuCtxSetCurrent(self, context):
        self.stack[-1] = context
        return (OK,)

    def cuCtxPushCurrent(self, context):
        self.stack.append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.stack.pop()

    def cuThreadExchangeStreamCaptureMode(self, mode):
        previous, self._local.capture_mode = self.capture_mode, mode
        return OK, previous

    def cuMemAlloc(self, size):
        if sum(self.allocations.values()) + size > self.memory:
            return OUT_OF_MEMORY, None
        address = next(self._numbers) << 32
        self.allocations[address] = size
        return OK, address

    def cuMemAllocHost(self, size):
        self._pinned.append(ctypes.create_string_buffer(size))
        return OK, ctypes.addressof(self._pinned[-1])

    def cuStreamCreate(self, flags):
        return OK, 1000 + next(self._numbers)  # apart from those that tests name

    def cuMemFree(self, address):
        del self.allocations[address]
        return (OK,)

    def cuMemGetInfo(self):
        return OK, self.memory - sum(self.allocations.values()), self.memory

    def cuPointerGetAttribute(self, name, address):
        return OK, 0

    def cuModuleLoadData(self, image):
        if sum(self.allocations.values()) >= self.memory:
            return OUT_OF_MEMORY, None
        self.modules.add(module := next(self._numbers))
        return OK, module

    def cuModuleUnload(self, module):
        self.modules.remove(module)
        return (OK,)

    def cuModuleGetFunction(self, module, name):
        return OK, self.stack[-1]  # a function is known by its context

    def cuGetProcAddress(self, name, version, flags):
        assert name == b"cuLaunchKernelEx"
        return OK, ctypes.cast(self._launch, ctypes.c_void_p).value, None

    def cuLaunchKernelEx(self, config, function, parameters, extra):
        if function != self.stack[-1]:
            return WRONG_HANDLE
        self.launches.append(function - 100)
        self.launch(int(real.CUlaunchConfig(config).hStream))
        return OK
