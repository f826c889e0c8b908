"""Give a translated loop the inputs and the results of its gradient."""

from collections.abc import Mapping, Sequence

from rtckern.ir.nest.statements import Body, Buffer
from rtckern.ir.node import Node
from rtckern.ir.primitives import CONTENTS
from rtckern.ir.types import Type
from rtckern.loops.optimise.simplify import without_dead_code
from rtckern.loops.purposes import Backward, Output
from rtckern.loops.reverse.gradient import gradient_of
from rtckern.loops.reverse.partials import has_gradient
from rtckern.loops.translate.merging import ListResult
from rtckern.loops.translate.nests import Built
from rtckern.loops.translate.regions import Region
from rtckern.loops.translate.steps import Exit
from rtckern.loops.translate.values import Value
from rtckern.loops.unfit import Unfit


def check_gradient(built: Built) -> None:
    """Raise Unfit unless a loop has a gradient for all its inputs."""
    _gradient(built, [buffer for buffer in built.inputs if has_gradient(buffer.dtype)], {})


def with_gradient(built: Built, request: Backward) -> Built:
    """Return the backward nest. It leaves each wanted input's gradient in that input's variable."""

    def buffer_of(output: Output) -> Buffer:
        if output.leaf is None:
            return built.buffers[output.variable]
        result = built.exits[0].values[output.variable]
        return result.columns[output.leaf] if isinstance(result, ListResult) else result.buffer

    seeds = {buffer_of(output): built.buffers[variable] for variable, output in request.seeds}
    body, results = _gradient(
        built, [built.buffers[variable] for variable in request.wanted], seeds
    )
    values = (
        Value(Node(CONTENTS, (), {"buffer": result}, Type(result.dtype))) for result in results
    )
    return built._replace(
        body=body, exits=[Exit(None, dict(zip(request.wanted, values, strict=True)))]
    )


def _gradient(
    built: Built, wanted: Sequence[Buffer], seeds: Mapping[Buffer, Buffer]
) -> tuple[Body, list[Buffer]]:
    if len(built.exits) > 1:
        raise Unfit("a trip may end it, which its gradient cannot follow")
    built.trace.region = Region()
    return gradient_of(without_dead_code(built.body), built.inputs, wanted, seeds, built.trace)
