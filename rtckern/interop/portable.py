"""A kernel as text, which a framework can keep in its graphs, its caches and its files."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rtckern.config import VERSION as RELEASE
from rtckern.errors import BadType, BadValue
from rtckern.frontend.definition import Definition, GraphDefinition
from rtckern.frontend.derived import BatchedDefinition, WeakenedDefinition
from rtckern.frontend.gradient import GradientDefinition
from rtckern.frontend.trace import Static
from rtckern.ir.encoding import decode_graph, encode_graph
from rtckern.ir.graph import Graph
from rtckern.ir.json_text import from_json, to_json
from rtckern.ops.stored import stored_op
from rtckern.runtime.arguments import Options
from rtckern.runtime.call import Request, read_call
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.memory.device import BUFFERS
from rtckern.runtime.planner import Planned, Purpose
from rtckern.transforms.call_type import NO_MODES, Modes

VERSION = 1

_remembered = functools.lru_cache(maxsize=1024)


class PlannedCall(NamedTuple):
    """A call on arrays without data."""

    request: Request
    operands: Sequence[Any]
    planned: Planned

    @property
    def reads(self) -> frozenset[str]:
        return self.planned.interface.reads


class Portable:
    """A kernel with one graph, whatever its function did with sizes and statics."""

    def __init__(self, text: str) -> None:
        state = from_json(text)
        if state["version"] > VERSION:
            raise BadValue("this program was saved by a newer rtckern; upgrade to run it")
        self.text, self.graph = text, decode_graph(state["graph"], stored_op)
        self.definition = GraphDefinition(
            state["name"], self.graph, upstream_count=state["upstream_count"]
        )
        self.definition.follows_autocast = False
        self.dispatcher = Dispatcher(self.definition, BUFFERS, state["fast_math"])

    def describe(
        self,
        operands: Sequence[Any],
        keywords: Mapping[str, Any],
        keeps_memory_order: bool = True,
        modes: Modes = NO_MODES,
    ) -> PlannedCall:
        call = read_call(self.definition, operands, keywords)
        request = call.request(call.values, keeps_memory_order, modes)
        planned, _ = self.dispatcher.planner.plan(request, call.values, Purpose.DESCRIPTION)
        return PlannedCall(request, call.values, planned)

    def gradient(self, wrt: Sequence[int], unused: Sequence[int] = ()) -> "Portable":
        names = tuple(self.graph.operands[number] for number in wrt)
        outputs = len(self.graph.outputs)
        return _derived(self, GradientDefinition, names, outputs, tuple(unused))

    def batched(self, are_batched: Sequence[bool], keywords: Mapping[str, Any]) -> "Portable":
        if "shape" in keywords:
            raise BadType("vmap cannot take a call with shape=; pass an array of that shape")
        return _derived(self, BatchedDefinition, tuple(are_batched))

    def weakened(self, are_weak: Sequence[bool]) -> "Portable":
        return _derived(self, WeakenedDefinition, tuple(are_weak)) if any(are_weak) else self


load = _remembered(Portable)


def traced(
    dispatcher: Dispatcher, operands: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Portable, list[bool]]:
    """Return the kernel for a call on arrays without data, and which operands are statics. Those
    are part of its graph now, so any number will do in their place."""
    call, planner = read_call(dispatcher.definition, operands, keywords), dispatcher.planner
    graph = planner.graphs.for_call(call)
    kernel = _from_graph(planner.definition, graph, planner.fast_math)
    return kernel, [isinstance(operand, Static) for operand in call.operands.values()]


def plain_keywords(options: Options) -> dict[str, Any]:
    """Return the keywords that a recorded call keeps, apart from `out`."""
    if options.stream is not None:
        raise BadType("stream= cannot be recorded in a framework's graph, which picks the stream")
    given = options.out_dtype
    names = (
        tuple(dtype and dtype.name for dtype in given)
        if isinstance(given, tuple)
        else given and given.name
    )
    keywords = {
        "out_dtype": names,
        "accumulate": options.accumulate or None,
        "shape": options.shape,
    }
    keywords["device"] = None if options.device is None else str(options.device)
    return {name: value for name, value in keywords.items() if value is not None}


@_remembered
def _from_graph(definition: Definition, graph: Graph, fast_math: bool) -> Portable:
    state = {
        "version": VERSION,
        "release": RELEASE,  # for the framework's caches: another may differentiate differently
        "name": definition.name,
        "fast_math": fast_math,
        "upstream_count": definition.upstream_count,
        "graph": encode_graph(graph),
    }
    return load(to_json(state))


@_remembered
def _derived(kernel: Portable, transform: Any, *settings: Any) -> Portable:
    definition = transform(kernel.definition, *settings)
    graph = definition.graph
    if transform is not WeakenedDefinition:  # stand-ins and batches have strides of their own
        graph = graph.for_any_strides
    return _from_graph(definition, graph, kernel.dispatcher.planner.fast_math)
