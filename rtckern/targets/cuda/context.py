"""A GPU's primary context, which torch, CuPy and JAX share, and the green contexts within it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from rtckern.targets.base import DEFAULT_STREAM
from rtckern.targets.cuda.driver import bindings, call

_FIRST_GREEN_DRIVER = 12040


class Context:
    def __init__(self, ordinal: int) -> None:
        self._is_default = ordinal == 0
        self._device = call("cuDeviceGet", ordinal)
        self._handle = call("cuDevicePrimaryCtxRetain", self._device)
        self._has_green_contexts = call("cuDriverGetVersion") >= _FIRST_GREEN_DRIVER

    def is_current(self) -> bool:
        return int(call("cuCtxGetCurrent")) == int(self._handle)

    def current(self) -> AbstractContextManager[None]:
        """Make the context current in which the thread's work on this GPU is ordered.

        A green context is a part of the primary one, with a default stream of its own. If the
        thread is in one, it stays there."""
        active = call("cuCtxGetCurrent")
        if int(active) not in (0, int(self._handle)) and self.green_context_of(DEFAULT_STREAM):
            is_this_gpu = int(call("cuCtxGetDevice")) == int(self._device)
            return self._entered(active if is_this_gpu else self._handle)
        return self.primary()

    def primary(self) -> AbstractContextManager[None]:
        """Make the primary context current, for what must outlive any green one.

        A thread that has no context keeps the first GPU's, as it would after any runtime call, so
        that its later launches need no switch."""
        if self._is_default and not int(call("cuCtxGetCurrent")):
            call("cuCtxSetCurrent", self._handle)
        return self._entered(self._handle)

    def green_context_of(self, stream: int) -> int:
        """Return the handle of the green context that runs `stream`, or 0."""
        if not self._has_green_contexts:
            return 0
        status, *green = bindings().cuStreamGetGreenCtx(stream)
        return 0 if status or not green else int(green[0])

    @contextmanager
    def _entered(self, handle: Any) -> Iterator[None]:
        """Make a context current, and allow allocations and module loads even during a capture."""
        relaxed = bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        call("cuCtxPushCurrent", handle)
        mode = call("cuThreadExchangeStreamCaptureMode", relaxed)
        try:
            yield
        finally:
            bindings().cuThreadExchangeStreamCaptureMode(mode)
            bindings().cuCtxPopCurrent()
