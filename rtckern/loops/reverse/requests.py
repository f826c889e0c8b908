"""Give a translated loop the inputs and the results of its gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rtckern.ir.nest.queries import read_buffers, written_buffers
from rtckern.ir.nest.statements import Body, Buffer
from rtckern.ir.node import Node
from rtckern.ir.primitives import CONTENTS
from rtckern.ir.types import Type
from rtckern.loops.optimise.simplify import without_dead_code
from rtckern.loops.purposes import Backward, Output
from rtckern.loops.reverse.gradient import gradient_of
from rtckern.loops.reverse.jumps import without_jumps
from rtckern.loops.reverse.partials import has_gradient
from rtckern.loops.translate.merging import ListResult
from rtckern.loops.translate.nests import Built
from rtckern.loops.translate.regions import Region
from rtckern.loops.translate.steps import Exit
from rtckern.loops.translate.values import Value
from rtckern.loops.unfit import Unfit


def outputs_to_keep(built: Built) -> frozenset[Output]:
    """Return the outputs that a backward pass would read. Raise Unfit unless the loop has a
    gradient for all its inputs."""
    outputs = _outputs_of(built)
    kept = {buffer: replace(buffer) for buffer in outputs.values()}
    body, _ = _gradient(built, [b for b in built.inputs if has_gradient(b.dtype)], {}, kept)
    read = read_buffers(without_dead_code(body))
    return frozenset(output for output, buffer in outputs.items() if kept[buffer] in read)


def with_gradient(built: Built, request: Backward) -> Built:
    """Return the backward nest. It leaves each wanted input's gradient in that input's variable."""
    outputs, inputs = _outputs_of(built), built.buffers
    seeds, kept = (
        {outputs[output]: inputs[variable] for variable, output in pairs}
        for pairs in (request.seeds, request.kept)
    )
    body, results = _gradient(built, [inputs[v] for v in request.wanted], seeds, kept)
    values = (
        Value(Node(CONTENTS, (), {"buffer": result}, Type(result.dtype))) for result in results
    )
    return built._replace(
        body=body, exits=[Exit(None, dict(zip(request.wanted, values, strict=True)))]
    )


def _outputs_of(built: Built) -> dict[Output, Buffer]:
    written = written_buffers(built.body)
    outputs = {Output(v, None): buffer for buffer, v in built.inputs.items() if buffer in written}
    for variable, result in built.exits[0].values.items():
        if isinstance(result, ListResult):
            outputs |= {Output(variable, n): column for n, column in enumerate(result.columns)}
        elif isinstance(result, Value) and result.buffer:
            outputs[Output(variable, 0)] = result.buffer
    return outputs


def _gradient(
    built: Built,
    wanted: Sequence[Buffer],
    seeds: Mapping[Buffer, Buffer],
    kept: Mapping[Buffer, Buffer],
) -> tuple[Body, list[Buffer]]:
    if len(built.exits) > 1:
        raise Unfit("a trip may end it, which its gradient cannot follow")
    built.trace.region = Region()
    body = without_jumps(without_dead_code(built.body))
    return gradient_of(body, built.inputs, wanted, seeds, kept, built.trace)
