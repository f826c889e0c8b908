"""An op as a function of the package, such as `rtckern.add`."""

import inspect
from collections.abc import Callable
from typing import Any

from rtckern.config import CALL_KEYWORDS
from rtckern.interop.torch.dynamo import is_tracing, torch_compile
from rtckern.interop.torch.entries import register
from rtckern.ir.op import Op
from rtckern.ops.fills import FILLS, shape_of_fill
from rtckern.runtime.op_calls import Caller, caller_for
from rtckern.runtime.view import Library


def function_for(op: Op, name: str, library: Library) -> Callable[..., Any]:
    """Return the function `rtckern.<name>` for an op. A fill takes its shape first."""
    caller: Caller | None = None  # made on first use, to keep the import quick

    def function(*operands: Any, **keywords: Any) -> Any:
        nonlocal caller
        if is_tracing():
            return torch_compile().call(entry, operands, keywords)
        if caller is None:
            caller = caller_for(op, library)
        return caller.call(operands, keywords)

    entry = register(function)

    def fill(shape: Any = None, *operands: Any, **keywords: Any) -> Any:
        shape = shape_of_fill(op, shape)
        return function(*operands, **keywords, **({} if shape is None else {"shape": shape}))

    made: Any = fill if op in FILLS else function
    made.__name__ = made.__qualname__ = name
    made.__module__ = "rtckern"
    made.__doc__ = op.doc + (f"\n\nAnother name for {op.name}." if name != op.name else "")
    made.__wrapped__ = _LazySignature(op, made)
    return made


class _LazySignature:
    """Builds an op's signature when `inspect` asks, since building them all would slow the
    import."""

    def __init__(self, op: Op, function: Callable[..., Any]) -> None:
        self.op, self._function = op, function

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._function(*args, **keywords)

    @property
    def __signature__(self) -> inspect.Signature:
        parameter = inspect.Parameter
        declared = list(self.op.signature.parameters.values())
        if self.op in FILLS:
            declared.insert(0, parameter("shape", parameter.POSITIONAL_OR_KEYWORD, default=None))
        common = [
            parameter(name, parameter.KEYWORD_ONLY, default=False if name == "accumulate" else None)
            for name in CALL_KEYWORDS
            if name not in (entry.name for entry in declared)
        ]
        return inspect.Signature(declared + common)
