"""A CUDA graph that repeats some launches in a while node.

Its body is a row of *segments*. Each but the first lies in an if node at the end of the one before,
so that a kernel can end the loop between any two.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rtckern.targets.base import Device
from rtckern.targets.cuda.driver import bindings, call
from rtckern.targets.cuda.gpu import Gpu
from rtckern.targets.cuda.graphs import Holdings
from rtckern.targets.cuda.streams import NON_BLOCKING, is_default_barred

_FIRST_DRIVER = 12040  # with conditional nodes
_ASSIGN_DEFAULT = 1  # A condition with this flag gets its first value at each launch.


class Handles(NamedTuple):
    """The conditions that a segment's last kernel sets."""

    loop: int
    next: int  # of the next segment, or 0


Segment = Callable[[int, Handles], None]  # makes its launches on a stream

_capture_streams: dict[Gpu, int] = {}


def is_available(device: Device, stream: int) -> bool:
    if not isinstance(device, Gpu) or call("cuDriverGetVersion") < _FIRST_DRIVER:
        return False
    return not (device.partition_of(stream) or device.is_capturing(stream) or is_default_barred())


def has_other_threads() -> bool:
    """Tell whether the program has started threads. To build a graph takes a stream capture, and
    CUDA fails any thread that waits for the whole device meanwhile."""
    return sum(not thread.name.startswith("rtckern") for thread in threading.enumerate()) > 1


class WhileGraph:
    """Raises TargetError or BadValue if a segment has work that a while node cannot hold."""

    def __init__(self, gpu: Any, segments: Sequence[Segment]) -> None:
        self._gpu: Gpu = gpu
        self._executable, self.holdings = None, Holdings()
        with gpu.context.primary(), gpu.building_or_waiting:
            graph = call("cuGraphCreate", 0)
            try:
                self._add_loop(graph, segments)
                self._executable = call("cuGraphInstantiate", graph, 0)
            except BaseException:
                self.close()
                raise
            finally:
                call("cuGraphDestroy", graph)

    def launch(self, stream: int) -> None:
        with self._gpu.ordered(stream, self.holdings.workspaces, (), ()):
            call("cuGraphLaunch", self._executable, stream)

    def close(self) -> None:
        """Let go of it. A launch that is under way still runs to its end."""
        if self._executable is not None:
            with self._gpu.context.primary():
                bindings().cuGraphExecDestroy(self._executable)
        for block in self.holdings.workspaces:
            block.free_list.append(block)

    def _add_loop(self, graph: Any, segments: Sequence[Segment]) -> None:
        context = call("cuCtxGetCurrent")
        loop = call("cuGraphConditionalHandleCreate", graph, context, 1, _ASSIGN_DEFAULT)
        body = _add_conditional(graph, loop, "WHILE", [])
        for segment in segments[:-1]:
            goes_on = call("cuGraphConditionalHandleCreate", body, context, 0, 0)
            last_nodes = self._capture(segment, body, Handles(int(loop), int(goes_on)))
            body = _add_conditional(body, goes_on, "IF", last_nodes)
        self._capture(segments[-1], body, Handles(int(loop), 0))

    def _capture(self, segment: Segment, graph: Any, handles: Handles) -> list[Any]:
        """Add a segment's launches to a graph, and return the nodes that come last."""
        gpu, relaxed = self._gpu, bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        if gpu not in _capture_streams:
            _capture_streams[gpu] = int(call("cuStreamCreate", NON_BLOCKING))
        stream = _capture_streams[gpu]
        call("cuStreamBeginCaptureToGraph", stream, graph, None, None, 0, relaxed)
        gpu.pool.graphs.own[stream] = self.holdings
        try:
            segment(stream, handles)
            return list(call("cuStreamGetCaptureInfo", stream)[3])
        finally:
            del gpu.pool.graphs.own[stream]
            call("cuStreamEndCapture", stream)


def _add_conditional(graph: Any, handle: Any, kind: str, after: list[Any]) -> Any:
    """Add a conditional node to a graph, and return the node's body."""
    driver = bindings()
    node = driver.CUgraphNodeParams()
    node.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    node.conditional.type = getattr(driver.CUgraphConditionalNodeType, f"CU_GRAPH_COND_TYPE_{kind}")
    node.conditional.handle, node.conditional.size = handle, 1
    node.conditional.ctx = call("cuCtxGetCurrent")
    # CUDA 13's bindings have given this version the plain name.
    function = "cuGraphAddNode_v2" if hasattr(driver, "cuGraphAddNode_v2") else "cuGraphAddNode"
    call(function, graph, after or None, None, len(after), node)
    return node.conditional.phGraph_out[0]
