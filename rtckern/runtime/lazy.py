"""Calls on Dask arrays. This module is imported only once one has been seen."""

import dataclasses
import functools
import math
import operator
import pickle
from collections.abc import Sequence
from typing import Any

import dask.array as da

from rtckern.codegen.schedule import Window
from rtckern.dtypes import DType, as_dtype, as_scalar, scalar_type
from rtckern.errors import BadType, BadValue
from rtckern.graph.nodes import DRAWS, OPERAND, Graph, ancestors
from rtckern.graph.parse import parse
from rtckern.graph.storage import dump_graph, load_graph
from rtckern.runtime.arguments import Options
from rtckern.runtime.dispatch import Dispatcher
from rtckern.runtime.operands import read_operand, with_host_scalars
from rtckern.runtime.plan import Request
from rtckern.shapes import ArraySpec, Shape, dense_spec, resolve_axes


def call(dispatcher: Dispatcher, operands: Sequence[Any], options: Options) -> list[Any]:
    """Lazy results. Outputs over the same shape share one task, and so one kernel, a chunk."""
    graph = dispatcher.graph
    if options.stream is not None or any(out is not None for out in options.outs):
        raise BadValue("a call on Dask arrays is lazy, so it takes neither out= nor stream=")
    operands = [_read(name, it) for name, it in zip(graph.operands, operands, strict=True)]
    kinds = tuple(_spec(it) if isinstance(it, da.Array) else scalar_type(it) for it in operands)
    request = Request(kinds, options.outs, options.out_dtypes, options.accumulate, options.shape)
    plan, _ = dispatcher.planner.plan(request, operands)
    if graph.is_gradient and any(work.axes is not None for work in plan.passes):
        raise BadType("a gradient that sums over axes cannot run on Dask arrays; use map_blocks")

    results: dict[int, Any] = {}
    groups: dict[Shape, list[int]] = {}
    for number, spec in enumerate(plan.results):
        if graph.nodes[graph.outputs[number]].op.is_reduction and not graph.is_gradient:
            results[number] = _reduce(dispatcher, number, operands, spec.dtype, options)
        else:
            groups.setdefault(spec.shape, []).append(number)
    for numbers in groups.values():
        part = dataclasses.replace(graph, outputs=tuple(graph.outputs[n] for n in numbers))
        dtypes = tuple(plan.results[number].dtype for number in numbers)
        mapped = _map(dispatcher, part, operands, dtypes, options)
        results |= zip(numbers, mapped, strict=True)
    return [results[number] for number in range(len(graph.outputs))]


@dataclasses.dataclass(frozen=True)
class _Task:
    """Runs a kernel on one chunk. It holds only plain data, so it pickles and tokenizes."""

    kernel: bytes
    operands: tuple[Any, ...]  # the scalars, and None where a chunk goes
    out_dtypes: tuple[DType | None, ...]
    device: Any

    def __call__(self, *chunks: Any, block_info: Any = None) -> Any:
        whole = block_info[0]
        window = Window(tuple(whole["shape"]), tuple(start for start, _ in whole["array-location"]))
        remaining = iter(chunks)
        operands = [next(remaining) if it is None else it for it in self.operands]
        outs = (None,) * len(self.out_dtypes)
        options = Options(outs, self.out_dtypes, device=self.device, window=window)
        results, _, _ = _unpickled(self.kernel).run(operands, options)
        return results[0] if len(results) == 1 else tuple(results)


@functools.lru_cache(maxsize=64)
def _unpickled(kernel: bytes) -> Dispatcher:
    name, graph, fast_math = pickle.loads(kernel)
    return Dispatcher(name, load_graph(graph), {}, fast_math)


def _map(
    dispatcher: Dispatcher,
    graph: Graph,
    operands: Sequence[Any],
    dtypes: tuple[DType, ...],
    options: Options,
    reduced: Shape = (),
) -> list[Any]:
    """One task a chunk. Along the `reduced` axes, each chunk gives a single entry."""
    used = _used_operands(graph)
    arrays = da.broadcast_arrays(*(operands[n] for n in used if isinstance(operands[n], da.Array)))
    scalars = tuple(
        (None if n in used else as_dtype(it.dtype).numpy.type(0))
        if isinstance(it, da.Array)
        else it
        for n, it in enumerate(operands)
    )
    unchecked = dataclasses.replace(graph, checks=())  # `call` has checked the scalars
    name = dispatcher.signature.name
    kernel = pickle.dumps((name, dump_graph(unchecked), dispatcher.planner.fast_math))
    if not arrays:  # an output of scalars alone
        results, _, _ = _unpickled(kernel).run(scalars, Options((None,) * len(dtypes), dtypes))
        return [da.asarray(result.__array__()) for result in results]
    chunks = [(1,) * len(it) if n in reduced else it for n, it in enumerate(arrays[0].chunks)]
    metas = [da.utils.meta_from_array(arrays[0], dtype=dtype.numpy) for dtype in dtypes]
    task = _Task(kernel, scalars, dtypes, options.device)
    mapped = da.map_blocks(task, *arrays, chunks=chunks, meta=metas[0], token="rtckern")
    if len(dtypes) == 1:
        return [mapped]
    return [mapped.map_blocks(operator.getitem, n, meta=meta) for n, meta in enumerate(metas)]


def _reduce(
    dispatcher: Dispatcher, number: int, operands: Sequence[Any], dtype: DType, options: Options
) -> Any:
    """Reduce each chunk, then the chunks' results, which are few enough to take at once."""
    graph = dispatcher.graph
    node = graph.nodes[graph.outputs[number]]
    values = dataclasses.replace(graph, outputs=node.args)
    arrays = [operands[n] for n in _used_operands(values) if isinstance(operands[n], da.Array)]
    arrays = da.broadcast_arrays(*arrays)
    shape = arrays[0].shape if arrays else ()
    axes = resolve_axes(node.axis, len(shape))
    nodes = (*graph.nodes, node._replace(keepdims=True))
    partial = dataclasses.replace(graph, nodes=nodes, outputs=(len(graph.nodes),))
    (parts,) = _map(dispatcher, partial, operands, (dtype.widened,), options, axes)

    gathered = [parts.rechunk(dict.fromkeys(axes, -1))]
    text = f"{node.op.name}(parts, {axes}, keepdims=True)"
    if node.op.averages and arrays:  # chunks differ in size, so each mean has its weight
        sizes = arrays[0].chunks
        weights = [
            da.asarray(sizes[axis]).reshape([-1 if n == axis else 1 for n in range(len(shape))])
            / max(shape[axis], 1)
            for axis in axes
        ]
        gathered.append(da.asarray(math.prod(weights)).rechunk(-1))
        text = (
            f"sum(where((weights > 0) | {0 in shape}, parts * weights, 0), {axes}, keepdims=True)"
        )
    (total,) = _map(
        dispatcher,
        parse(text, ("parts", "weights")[: len(gathered)]),
        gathered,
        (dtype,),
        options,
        axes,
    )
    return (
        total
        if node.keepdims
        else total[tuple(0 if n in axes else slice(None) for n in range(len(shape)))]
    )


def _used_operands(graph: Graph) -> list[int]:
    nodes = [graph.nodes[place] for place in ancestors(graph.nodes, graph.outputs)]
    used = {node.value for node in nodes if node.op is OPERAND}
    if any(node.op in DRAWS or node.op.name in ("index", "matrix_index") for node in nodes):
        used.update(range(graph.framing))
    return sorted(used)


def _read(name: str, operand: Any) -> Any:
    """A Dask array or a scalar."""
    if not isinstance(operand, da.Array):
        (read,) = with_host_scalars([read_operand(name, operand)])
        return da.asarray(read.array) if as_scalar(read) is None else read
    if any(math.isnan(size) for size in operand.shape):
        raise BadValue(f"operand {name} has unknown chunk sizes; call compute_chunk_sizes() first")
    return operand


def _spec(array: Any) -> ArraySpec:
    return dense_spec(tuple(map(int, array.shape)), as_dtype(array.dtype))
