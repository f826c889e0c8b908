"""A call on Dask arrays that cannot be made a chunk at a time: one task on the whole arrays."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from rtckern.errors import BadValue
from rtckern.frontend.definition import GraphDefinition
from rtckern.frontend.trace import Static
from rtckern.ir.dtypes import DType
from rtckern.ir.encoding import decode_graph, encode_graph
from rtckern.ir.json_text import from_json, to_json
from rtckern.ir.shapes import ArraySpec, Shape
from rtckern.ops.stored import stored_op
from rtckern.runtime.arguments import Options
from rtckern.runtime.call import Call
from rtckern.runtime.context import find_context
from rtckern.runtime.execute import execute
from rtckern.runtime.libraries import view_of
from rtckern.runtime.memory.transfers import uploaded
from rtckern.runtime.planner import Planned, Planner
from rtckern.runtime.view import Library, View


def call_whole(
    planner: Planner, call: Call, planned: Planned, default_library: Library
) -> list[Any]:
    """Make the call as one task. A result takes the chunks of an operand of its shape, if there is
    one."""
    values = call.values
    graph = to_json(encode_graph(planned.interface.graph.for_any_strides))
    scalars = tuple(
        None if isinstance(value, View) else 0 if isinstance(value, Static) else value
        for value in values
    )
    specs = tuple(value.spec for value in values if isinstance(value, View))
    name, options = planner.definition.name, call.options
    task = _Task(name, graph, planner.fast_math, scalars, specs, options, default_library)
    arrays = [da.asarray(value.array) for value in values if isinstance(value, View)]
    lazy = [view.array for view in call.views if not view.has_data]
    # Each axis has an index of its own. The results pass for a 0-d array until they are picked.
    numbers = itertools.count()
    indexed = [
        part
        for array in arrays
        for part in (array.rechunk(-1), [next(numbers) for _ in array.shape])
    ]
    results = da.blockwise(task, (), *indexed, concatenate=True, meta=np.empty(()))
    outputs = []
    for number, spec in enumerate(planned.new_arrays.values()):
        meta = meta_like(lazy[0], len(spec.shape), spec.dtype.numpy)
        axes = dict(enumerate(spec.shape))
        whole = da.blockwise(
            operator.getitem, tuple(axes), results, (), number, None, new_axes=axes, meta=meta
        )
        outputs.append(
            whole.rechunk(next((array.chunks for array in lazy if array.shape == spec.shape), -1))
        )
    return outputs


def as_declared(chunk: Any, shape: Shape, dtype: DType) -> Any:
    """Check a chunk's shape and convert its dtype. Dask promises neither, but a kernel relies on
    both."""
    if np.shape(chunk) != shape:
        raise BadValue(
            f"a chunk has shape {np.shape(chunk)}, but its Dask array declares {shape}; give the "
            "right chunks= where that array is made"
        )
    chunk = chunk if hasattr(chunk, "dtype") else np.asarray(chunk)
    return chunk if chunk.dtype == dtype.numpy else chunk.astype(dtype.numpy)


def meta_like(array: Any, rank: int, dtype: np.dtype[Any]) -> Any:
    """Return Dask's meta for a result. It starts from the real part, since a cast from complex
    warns."""
    meta = array._meta
    return da.utils.meta_from_array(meta.real if meta.dtype.kind == "c" else meta, rank, dtype)


def in_one_place(views: Sequence[View]) -> list[View]:
    """Upload the host arrays, such as constants, if any chunk is on a device."""
    lead = next((view for view in views if view.device), None)
    if lead is None or lead.device is None:
        return list(views)
    moved = list(views)
    for number, view in enumerate(views):
        if view.device is None:
            moved[number] = uploaded(view, lead.device)
            moved[number].library, moved[number].stream = lead.library, lead.stream
    return moved


@dataclasses.dataclass(frozen=True)
class _Task:
    __name__ = "rtckern"  # for Dask's keys

    name: str
    graph: str
    fast_math: bool
    scalars: tuple[Any, ...]  # None where an array goes
    specs: tuple[ArraySpec, ...]  # of the arrays
    options: Options
    default_library: Library

    def __call__(self, *arrays: Any) -> list[Any]:
        planner = _planner(self.name, self.graph, self.fast_math)
        pairs = zip(arrays, self.specs, strict=True)
        declared = (as_declared(array, spec.shape, spec.dtype) for array, spec in pairs)
        views = iter(in_one_place([view_of(array) for array in declared]))
        operands = (next(views) if scalar is None else scalar for scalar in self.scalars)
        call = Call(dict(zip(planner.definition.operands, operands, strict=True)), (), self.options)
        context = find_context(call, self.default_library)
        return [
            context.library.publish(result) for result in execute(planner, call, context).results
        ]


@functools.lru_cache(maxsize=64)
def _planner(name: str, graph: str, fast_math: bool) -> Planner:
    return Planner(GraphDefinition(name, decode_graph(from_json(graph), stored_op)), fast_math)
