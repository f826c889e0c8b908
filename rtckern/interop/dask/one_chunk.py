"""Run a stage on one chunk of a Dask array, wherever that chunk lies."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, cast

from rtckern.ir.shapes import ArraySpec, dense_spec, order_like, reduced_shape
from rtckern.ir.stage import Stage
from rtckern.runtime.chunks import Iota
from rtckern.runtime.context import Context
from rtckern.runtime.executable import load_chunk
from rtckern.runtime.execute import compact_copy, run
from rtckern.runtime.host_chunks import Work, fits_chunks, run_through_gpu
from rtckern.runtime.memory.device import BUFFERS
from rtckern.runtime.memory.transfers import downloaded, uploaded
from rtckern.runtime.view import View
from rtckern.targets.cuda.gpu import Gpu

_load_chunk = functools.lru_cache(maxsize=256)(load_chunk)


def run_chunk(
    stage: Stage, inputs: Sequence[View | Iota], scalars: Mapping[str, Any], context: Context
) -> list[View]:
    """Return a stage's outputs. `inputs` has an entry for each of its reads."""
    inputs = [
        compact_copy(input, context) if isinstance(input, View) and not input.is_plain else input
        for input in inputs
    ]
    specs = _output_specs(stage, inputs, context)
    outputs = [context.empty(spec) for spec in specs]
    operands = [*inputs, *outputs]
    if not context.goes_through_gpu:
        _launch(stage, operands, scalars, context)
        return outputs
    arrays = [entry.as_numpy() if isinstance(entry, View) else entry for entry in operands]
    if fits_chunks(stage, arrays):
        run_through_gpu([Work(stage, arrays)], scalars, cast(Gpu, context.device))
        return outputs
    # Its rows are too long for a staging buffer, so the chunk goes to the GPU whole.
    on_gpu = Context(context.device, context.stream, BUFFERS, is_host=False, stands_for=context)
    moved = [
        uploaded(input, context.device) if isinstance(input, View) else input for input in inputs
    ]
    results = run_chunk(stage, moved, scalars, on_gpu)
    return [downloaded(result, context.library) for result in results]


def _output_specs(stage: Stage, inputs: Sequence[View | Iota], context: Context) -> list[ArraySpec]:
    views = [input for input in inputs if isinstance(input, View)]
    models = [view.spec for view in views] if context.library.keeps_memory_order else []
    totals = reduced_shape(stage.shape, stage.axes, keepdims=True)
    specs = []
    for out in stage.body.outputs:
        shape = totals if out.is_reduced else stage.shape
        specs.append(dense_spec(shape, out.dtype.carrier, order_like(shape, models)))
    return specs


def _launch(
    stage: Stage, operands: Sequence[View | Iota], scalars: Mapping[str, Any], context: Context
) -> None:
    names = *stage.read_buffers, *stage.written_buffers
    views, values, specs = {}, dict(scalars), []
    for name, operand in zip(names, operands, strict=True):
        if isinstance(operand, Iota):
            values[name] = operand.start
            specs.append(operand.spec(stage.shape))
        else:
            views[name] = operand
            specs.append(operand.spec)
    run(_load_chunk(stage, tuple(specs), context.device, context.stream), views, values, context)
