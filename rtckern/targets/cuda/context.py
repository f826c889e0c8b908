"""A GPU's primary context, which torch, CuPy and JAX share."""

from collections.abc import Iterator
from contextlib import contextmanager

from rtckern.targets.cuda.driver import bindings, call


class Context:
    def __init__(self, ordinal: int) -> None:
        self._is_default = ordinal == 0
        self._handle = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", ordinal))

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this context current, and give the thread its own back afterwards.

        A thread that has none keeps the first GPU's, as it would after any runtime call, so that
        its later launches need no switch. Meanwhile, allocations and module loads are allowed
        even if a graph is being captured.
        """
        if self._is_default and not int(call("cuCtxGetCurrent")):
            call("cuCtxSetCurrent", self._handle)
        relaxed = bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        call("cuCtxPushCurrent", self._handle)
        mode = call("cuThreadExchangeStreamCaptureMode", relaxed)
        try:
            yield
        finally:
            bindings().cuThreadExchangeStreamCaptureMode(mode)
            bindings().cuCtxPopCurrent()
