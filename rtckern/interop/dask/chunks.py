"""Calls on Dask arrays: each stage of the whole call becomes one task a chunk."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np

from rtckern.errors import BadValue
from rtckern.interop.dask.one_chunk import run_chunk
from rtckern.interop.dask.stored_stages import decoded, encoded
from rtckern.interop.dask.whole import as_declared, call_whole, in_one_place, meta_like
from rtckern.interop.dask.windows import Placing, in_windows
from rtckern.ir.dtypes import DType, as_dtype
from rtckern.ir.library_call import LibraryCall
from rtckern.ir.primitives import LOAD
from rtckern.ir.program import Program
from rtckern.ir.routines import Product
from rtckern.ir.shapes import Shape
from rtckern.ir.stage import Stage, work_in
from rtckern.runtime.arguments import Options
from rtckern.runtime.call import Call
from rtckern.runtime.chunks import Iota
from rtckern.runtime.context import find_context
from rtckern.runtime.libraries import view_of
from rtckern.runtime.planner import Planner, Purpose
from rtckern.runtime.view import Library, View
from rtckern.targets import interrupts

Chunks = tuple[tuple[int, ...], ...]


def call_lazily(planner: Planner, call: Call, default_library: Library) -> list[Any]:
    if call.options.stream is not None or call.options.has_outs:
        raise BadValue("a call on Dask arrays is lazy, so it takes neither out= nor stream=")
    operands = call.values
    planned, values = planner.plan(call.request(operands), operands, Purpose.CHUNKS)
    interface = planned.interface
    if interface.written:
        raise BadValue("a call on Dask arrays is lazy, so it cannot assign to its operands")
    if interface.traits.has_loops:
        interrupts.watch()  # the tasks run on threads, which cannot start to listen
    pairs = zip(call.operands, operands, strict=True)
    arrays = {name: da.asarray(value.array) for name, value in pairs if isinstance(value, View)}
    lazy = [view.array for view in call.views if not view.has_data]
    mapper = _Mapper(lazy, values, call.options.device, default_library)
    arrays |= {name: da.asarray(constant.values) for name, constant in interface.constants.items()}
    for program in planned.programs:
        if buffers := mapper.run(program, arrays):
            return [buffers[name] for name in interface.results]
    return call_whole(planner, call, planned, default_library)


@dataclasses.dataclass(frozen=True)
class _Mapper:
    operands: Sequence[Any]  # the Dask arrays among the call's
    values: Mapping[str, Any]
    device: Any
    default_library: Library

    def run(self, program: Program, given: Mapping[str, Any]) -> dict[str, Any] | None:
        """Return each buffer's Dask array, or None if the chunks cut rows that must be whole, or
        cannot be put together from parts."""
        arrays, specs = dict(given), program.specs
        for stage in work_in(program):
            if isinstance(stage, LibraryCall):
                if not isinstance(stage.routine, Product):
                    return None
                arrays[stage.results[0].buffer] = _multiplied(stage, stage.routine, arrays)
                continue
            rank, (read_shapes, write_shapes) = len(stage.shape), stage.loop_shapes
            inputs = [
                access.in_stage(arrays[access.buffer], shape)
                if access.buffer in arrays
                else Iota.of(access, specs[access.buffer], rank)
                for access, shape in zip(stage.reads, read_shapes, strict=True)
            ]
            if stage.tiling and not all(type(array._meta) is np.ndarray for array in self.operands):
                return None
            if stage.body.needs_whole_rows:
                chunks, _ = self._chunked(stage, inputs)
                if any(len(chunks[n]) > 1 for n in stage.axes) or not stage.runs_on(stage.shape):
                    return None
            results = (self._tiled if stage.tiling else self._results)(stage, inputs)
            for access, loop, result in zip(stage.writes, write_shapes, results, strict=True):
                part, shape = access.in_buffer(result), specs[access.buffer].shape
                if part.shape != shape:
                    # With query planning, Dask's arrays cannot be assigned to.
                    if not (isinstance(part._meta, np.ndarray) and hasattr(part, "__setitem__")):
                        return None
                    whole = (
                        arrays[access.buffer].copy()
                        if access.buffer in arrays
                        else da.empty(shape, chunks=self._model(shape).chunks, dtype=part.dtype)
                    )
                    key = access.key(shape, loop)
                    whole[
                        tuple(
                            index if isinstance(index, slice) else slice(index, index + 1)
                            for index in key
                        )
                    ] = part
                    part = whole
                arrays[access.buffer] = part
        return arrays

    def _chunked(self, stage: Stage, inputs: Sequence[Any]) -> tuple[Chunks, list[Any]]:
        arrays = [input for input in inputs if not isinstance(input, Iota)]
        if not all(
            any(array.shape[n] == size for array in arrays) for n, size in enumerate(stage.shape)
        ):
            arrays.insert(0, self._model(stage.shape))
        return _unified(stage.shape, arrays or [self._model(())])

    def _results(self, stage: Stage, inputs: Sequence[Any]) -> list[Any]:
        """Return the stage's outputs, with its axes. `inputs` has an Iota or an array for each
        read."""
        if _only_copies(stage, inputs):
            return list(inputs)
        chunks, arrays = self._chunked(stage, inputs)
        if all(len(chunks[axis]) == 1 for axis in stage.axes):
            return self._mapped(stage, inputs, arrays, chunks)

        partial = stage._replace(body=stage.body.partial)
        return self._combined(stage, self._mapped(partial, inputs, arrays, chunks))

    def _tiled(self, stage: Stage, inputs: Sequence[Any]) -> list[Any]:
        arrays = [
            input.as_array(shape, da) if isinstance(input, Iota) else input
            for input, shape in zip(inputs, stage.loop_shapes[0], strict=True)
        ]
        arguments = tuple((name, self.values[name]) for name in stage.scalars)
        placing = Placing(arguments, self.device, self.default_library)
        results = in_windows(stage._replace(body=stage.body.partial), arrays, placing)
        return self._combined(stage, results) if stage.axes else results

    def _combined(self, stage: Stage, results: list[Any]) -> list[Any]:
        """Combine the chunks' partial results, which are few enough to take at once."""
        totals = [n for n, out in enumerate(stage.body.outputs) if out.reducer]
        names = [f"partial[{n}]" for n in totals]
        _, second = stage.split(results[totals[0]].shape, stage.axes, names)
        partials = [results[n].rechunk(dict.fromkeys(stage.axes, -1)) for n in totals]
        for number, result in zip(totals, self._results(second, partials), strict=True):
            results[number] = result
        return results

    def _model(self, shape: Shape) -> Any:
        """Return an array that lends its chunks, for when no input spans an axis of the loop."""
        for operand in self.operands:
            if shape and operand.shape == shape:
                return operand
        known = {sum(sizes): sizes for operand in self.operands for sizes in operand.chunks}
        return da.empty(shape, chunks=tuple(known.get(size, (size,)) for size in shape), dtype=bool)

    def _mapped(
        self, stage: Stage, inputs: Sequence[Any], arrays: Sequence[Any], chunks: Chunks
    ) -> list[Any]:
        task = _Task(
            encoded(stage.on_chunk(stage.shape)),
            tuple(input if isinstance(input, Iota) else None for input in inputs),
            tuple((name, self.values[name]) for name in stage.scalars),
            tuple(as_dtype(array.dtype) for array in arrays),
            self.device,
            self.default_library,
        )
        outputs, rank = stage.body.outputs, len(stage.shape)
        metas = [meta_like(arrays[0], rank, out.dtype.carrier.numpy) for out in outputs]
        mapped = da.map_blocks(task, *arrays, chunks=chunks, meta=metas[0])
        if _is_plain(stage):
            return [mapped]
        reduced = tuple(
            (1,) * len(chunk) if n in stage.axes else chunk for n, chunk in enumerate(chunks)
        )
        return [
            mapped.map_blocks(
                operator.getitem, n, chunks=reduced if out.is_reduced else chunks, meta=meta
            )
            for n, (out, meta) in enumerate(zip(outputs, metas, strict=True))
        ]


def _multiplied(call: LibraryCall, product: Product, arrays: Mapping[str, Any]) -> Any:
    """Leave a large product to Dask, which multiplies chunks and adds up the results."""
    a, b = (
        arrays[operand.buffer].reshape(product.as_matrices(position, operand.spec.shape))
        for position, operand in enumerate(call.operands)
    )
    shape, _, dtype, _ = call.results[0].spec
    wide = dtype.widened.numpy
    return (a.astype(wide) @ b.astype(wide)).astype(dtype.numpy).reshape(shape)


def _only_copies(stage: Stage, inputs: Sequence[Any]) -> bool:
    """Tell whether a stage just lays an array out for a library, which Dask has no need of."""
    if len(inputs) != 1 or len(stage.writes) != 1 or isinstance(inputs[0], Iota):
        return False
    (output,), (array,) = stage.body.outputs, inputs
    is_unchanged = output.value.op is LOAD and output.dtype.numpy == array.dtype
    return (
        is_unchanged
        and _is_plain(stage)
        and array.shape == stage.shape
        and stage.writes[0].buffer.startswith("dense[")
    )


def _unified(shape: Shape, arrays: Sequence[Any]) -> tuple[Chunks, list[Any]]:
    """Return the chunks of a loop, cut wherever an array's are, and the arrays in them."""
    chunks = tuple(
        da.core.common_blockdim(
            {array.chunks[axis] for array in arrays if array.shape[axis] == size}
        )
        for axis, size in enumerate(shape)
    )
    return chunks, [
        array.rechunk(
            tuple(
                sizes if sum(sizes) == n else (1,)
                for sizes, n in zip(chunks, array.shape, strict=True)
            )
        )
        for array in arrays
    ]


def _is_plain(stage: Stage) -> bool:
    """Tell whether a task's result is one array, in the chunk's shape. Otherwise it is a tuple."""
    return len(stage.writes) == 1 and not stage.body.outputs[0].is_reduced


@dataclasses.dataclass(frozen=True)
class _Task:
    """Runs a stage on one chunk. It holds only plain data, so it pickles and tokenizes."""

    __name__ = "rtckern"  # for Dask's keys

    stage: str
    iotas: tuple[Iota | None, ...]  # None where a chunk goes; a first chunk may be a model's
    arguments: tuple[tuple[str, Any], ...]
    dtypes: tuple[DType, ...]  # of the chunks' arrays
    device: Any
    default_library: Library

    def __call__(self, *chunks: Any, block_info: Any = None) -> Any:
        spans, shape = block_info[None]["array-location"], _shape_of(block_info[None])
        stage = decoded(self.stage)._replace(shape=shape)
        declared = [
            as_declared(chunk, _shape_of(block_info[number]), dtype)
            for number, (chunk, dtype) in enumerate(zip(chunks, self.dtypes, strict=True))
        ]
        views = in_one_place([view_of(chunk) for chunk in declared])
        call = Call(
            {f"chunk {n}": view for n, view in enumerate(views)}, (), Options(device=self.device)
        )
        context = find_context(call, self.default_library)

        origin = [int(start) for start, _ in spans]
        arrays = iter(views[len(views) - self.iotas.count(None) :])
        inputs = [iota.from_origin(origin) if iota else next(arrays) for iota in self.iotas]
        outputs = run_chunk(stage, inputs, dict(self.arguments), context)
        results = tuple(map(context.library.publish, outputs))
        return results[0] if _is_plain(stage) else results


def _shape_of(block: Mapping[str, Any]) -> Shape:
    return tuple(int(stop - start) for start, stop in block["array-location"])
