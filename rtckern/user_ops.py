"""`define`: the user's own op, in CUDA C."""

import functools
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rtckern.api import forget_names
from rtckern.arrays.device_array import DEVICE_ARRAYS
from rtckern.config import MAX_OPERANDS, MAX_TEXT_LENGTH, RESERVED_NAMES
from rtckern.errors import BadType, BadValue, suggestion
from rtckern.frontend.source import SourceBuilder
from rtckern.frontend.text.reader import formula
from rtckern.frontend.text.syntax import checked_names
from rtckern.ir.dtypes import DTYPES, as_dtype
from rtckern.ir.op import Custom, Op
from rtckern.ir.primitives import OPERAND
from rtckern.ir.shapes import is_sequence
from rtckern.op_functions import function_for
from rtckern.ops import PUBLIC, VISIBLE
from rtckern.ops.custom import NAMED_RULES, custom_op

_TYPE_WORDS: dict[str, str | None] = {
    **{name: name for name in DTYPES},
    **{f"{name}_t": name for name, dtype in DTYPES.items() if dtype.is_integer},
    "T": None,
    "float": "float32",
    "double": "float64",
    "int": "int32",
}


def define(
    name: str,
    args: str | Sequence[str],
    code: str,
    *,
    helpers: str = "",
    dtype: Any = "float",
    outputs: str | Sequence[str] = (),
    grads: Mapping[str, Any] | None = None,
    doc: str = "",
) -> Callable[..., Any]:
    """Add an op written in CUDA C, and return it as a function.

    `code` is an expression over `args`, or a function body that returns the result; `helpers` is
    C that it may call. An operand may be declared with a dtype, as in "int32 count, x". The others
    are promoted to one type, which the code knows as `T`.

    `outputs` names several results, each with a dtype or without. The code is then a body that
    assigns to them.

    `dtype` is the type rule: "float" computes in the smallest float that holds the operands,
    "promote" in their common dtype, and a dtype does the latter but gives a result of that dtype.

    `grads` has the partial derivative for each operand that has one, as expression text over the
    operands and `result`. With `outputs`, it has such a mapping for each output.
    """
    for what, text in (("name", name), ("code", code), ("helpers", helpers), ("doc", doc)):
        if not isinstance(text, str):
            raise BadType(f"{what} must be text, not a {type(text).__name__}")
    operands, results = _read_declarations(args, "args"), _read_declarations(outputs, "outputs")
    names = tuple(operands)
    _check_names(name, names, tuple(results))
    if not code.strip() or len(code) + len(helpers) > MAX_TEXT_LENGTH:
        raise BadValue(f"code must have between 1 and {MAX_TEXT_LENGTH:,} characters")
    rule = dtype if isinstance(dtype, str) and dtype in NAMED_RULES else as_dtype(dtype).name
    derivatives = _read_grads(grads or {}, names, tuple(results))
    types = tuple(
        (word, operand_dtype) for word, operand_dtype in operands.items() if operand_dtype
    )
    texts = _tidy(code), _tidy(helpers)
    op = custom_op(
        Custom(
            name, names, *texts, rule, derivatives, doc or code.strip(), types, (*results.items(),)
        )
    )
    _check_derivatives(op)

    if name in PUBLIC:
        message = f"{name!r} now means your op in apply and in text; rtckern.{name} stays built in"
        warnings.warn(message, stacklevel=2)
    VISIBLE[name] = op
    forget_names()
    return function_of(op)


@functools.lru_cache(maxsize=1024)
def function_of(op: Op) -> Callable[..., Any]:
    return function_for(op, op.name, DEVICE_ARRAYS)


def _read_declarations(given: Any, what: str) -> dict[str, str | None]:
    """Map each declared name to its dtype, or to None. Spaces alone may separate names, so a word
    counts as a dtype only if it is the name of one."""
    if not (isinstance(given, str) or is_sequence(given)):
        checked_names(given, what)
    names, dtypes = list[Any](), list[str | None]()
    for entry in given.split(",") if isinstance(given, str) else given:
        words = entry.split() if isinstance(entry, str) else [entry]
        words = words[1:] if len(words) > 1 and words[0] == "const" else words
        is_declared = len(words) > 1 and words[0] in _TYPE_WORDS
        if is_declared and len(words) > 2:
            raise BadValue(
                f"{entry.strip()!r} in {what} must be a dtype and a name, as in 'int64 n'"
            )
        names += words[is_declared:]
        dtypes += [_TYPE_WORDS[words[0]]] if is_declared else [None] * len(words)
    return dict(zip(checked_names(names, what), dtypes, strict=True))


def _check_names(name: str, args: Sequence[str], outputs: Sequence[str]) -> None:
    for word in (*checked_names([name], "the name"), *args, *outputs):
        if not word.isascii():
            raise BadValue(f"{word!r} goes into C, so it must be ASCII")
    if not 0 < len(args) <= MAX_OPERANDS:
        raise BadValue(f"an op takes between 1 and {MAX_OPERANDS} operands")
    for word in args:
        if word in RESERVED_NAMES or word == "T":
            raise BadValue(f"{word!r} already has a meaning; rename the operand")
    for word in outputs:
        if word in (*args, "T"):
            raise BadValue(f"{word!r} already has a meaning; rename the output")


def _read_grads(
    grads: Any, args: Sequence[str], outputs: Sequence[str] = ()
) -> tuple[tuple[str, str], ...]:
    if not isinstance(grads, Mapping):
        raise BadType("grads maps operands' names to expression text, for each of any outputs")
    for name, text in grads.items():
        if name not in (known := outputs or args):
            what = "an output" if outputs else "an operand"
            raise BadValue(f"{name!r} in grads is not {what}{suggestion(str(name), known)}")
        if not (outputs or isinstance(text, str | int | float)):
            raise BadType(f"the derivative for {name} must be expression text")
    if not outputs:
        return tuple((name, str(text).strip()) for name, text in grads.items())
    by_output = ((output, _read_grads(partials, args)) for output, partials in grads.items())
    return tuple(
        (f"{output}.{name}", text) for output, partials in by_output for name, text in partials
    )


def _check_derivatives(op: Op) -> None:
    """Read each derivative now, so that a mistake shows here and not in some later backward."""
    assert op.custom is not None
    builder = SourceBuilder()
    names = ("result", *op.operands, *dict(op.custom.outputs))
    scope = {name: builder.add(OPERAND, (), {"name": name}) for name in names}
    for _, text in op.custom.grads:
        formula(builder, text, scope, ops={**VISIBLE, op.name: op}, point_at_errors=True)


def _tidy(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff")).rstrip()
