"""Each kind of definition has its own way in."""

from rtckern.frontend.definition import Definition
from rtckern.frontend.function import FunctionDefinition
from rtckern.frontend.gradient import GradientDefinition
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.functions.caller import FunctionCaller
from rtckern.runtime.functions.gradient import GradientCaller
from rtckern.runtime.view import Library

Caller = Dispatcher | FunctionCaller | GradientCaller


def caller_of(definition: Definition, default_library: Library, fast_math: bool) -> Caller:
    primal = definition
    while isinstance(primal, GradientDefinition):
        primal = primal.primal
    if not isinstance(primal, FunctionDefinition):
        return Dispatcher(definition, default_library, fast_math)
    caller = FunctionCaller(primal, default_library, fast_math)
    return (
        GradientCaller(caller, definition) if isinstance(definition, GradientDefinition) else caller
    )


def gradient_of(caller: Caller, wrt: tuple[str, ...]) -> Caller:
    """Return the gradient's way in, which shares the traces of the function's own."""
    outputs = caller.definition.output_count
    if isinstance(caller, Dispatcher):
        return caller.gradient(wrt, outputs)
    function = caller if isinstance(caller, FunctionCaller) else caller.function
    return GradientCaller(function, GradientDefinition(caller.definition, wrt, outputs))
