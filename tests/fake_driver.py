"""A driver with two GPUs that run nothing. It is for injected faults, never for results."""

import ctypes
import itertools
import threading

from cuda.bindings import driver as real

OK, OUT_OF_MEMORY, WRONG_HANDLE = (real.CUresult(code) for code in (0, 2, 400))
_LAUNCH = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)


class FakeDriver:
    def __init__(self, memory=1 << 30):
        self.memory, self.allocations, self.launches, self.modules = memory, {}, [], set()
        self.init_status = OK
        self._numbers = itertools.count(1)
        self._launch = _LAUNCH(lambda *args: int(self.cuLaunchKernelEx(*args)))
        self._local = threading.local()

    def __getattr__(self, name):
        """Types are the real ones; a call that is not written out below just succeeds."""
        return (lambda *args: (OK,)) if name.startswith("cu") else getattr(real, name)

    @property
    def stack(self):
        return self._local.__dict__.setdefault("stack", [0])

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
        return OK, mode

    def cuMemAlloc(self, size):
        if sum(self.allocations.values()) + size > self.memory:
            return OUT_OF_MEMORY, None
        address = next(self._numbers) << 32
        self.allocations[address] = size
        return OK, address

    def cuMemFree(self, address):
        del self.allocations[address]
        return (OK,)

    def cuMemGetInfo(self):
        return OK, self.memory - sum(self.allocations.values()), self.memory

    def cuModuleLoadData(self, image):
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
        return OK
