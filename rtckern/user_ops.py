"""`define`: the user's own op, in CUDA C."""

import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rtckern.api import forget_names
from rtckern.arrays.device_array import OWN
from rtckern.dispatch.op_calls import function_for
from rtckern.dtypes import DTYPES, as_dtype
from rtckern.errors import BadType, BadValue, suggestion
from rtckern.frontend.reader import formula
from rtckern.frontend.source import SourceBuilder
from rtckern.frontend.text import checked_names
from rtckern.limits import MAX_OPERANDS, MAX_TEXT_LENGTH, RESERVED_NAMES
from rtckern.ops import PUBLIC, VISIBLE
from rtckern.ops.custom import NAMED_RULES, custom_op
from rtckern.ops.record import Custom, Op
from rtckern.runtime.arguments import is_sequence

FUNCTIONS: dict[str, Callable[..., Any]] = {}

_TYPE_WORDS = (*DTYPES, "T", "const", "float", "double", "int")


def define(
    name: str,
    args: str | Sequence[str],
    code: str,
    *,
    helpers: str = "",
    dtype: Any = "float",
    grads: Mapping[str, str] | None = None,
    doc: str = "",
) -> Callable[..., Any]:
    """Add an op written in CUDA C, and return it as a function.

    `code` is an expression over `args`, or a function body that returns the result; `helpers` is
    C that it may call. The operands are promoted to one type, which the code knows as `T`.

    `dtype` is the type rule: "float" computes in the smallest float that holds the operands,
    "promote" in their common dtype, and a dtype does the latter but gives a result of that dtype.

    `grads` has the partial derivative for each operand that has one, as expression text over the
    operands and `result`.
    """
    for what, text in (("name", name), ("code", code), ("helpers", helpers), ("doc", doc)):
        if not isinstance(text, str):
            raise BadType(f"{what} must be text, not a {type(text).__name__}")
    _refuse_declarations(args)
    names = checked_names(args, "args")
    _check_names(name, names)
    if not code.strip() or len(code) + len(helpers) > MAX_TEXT_LENGTH:
        raise BadValue(f"code must have between 1 and {MAX_TEXT_LENGTH:,} characters")
    rule = dtype if isinstance(dtype, str) and dtype in NAMED_RULES else as_dtype(dtype).name
    derivatives = _read_grads(grads or {}, names)
    op = custom_op(
        Custom(name, names, _tidy(code), _tidy(helpers), rule, derivatives, doc or code.strip())
    )
    _check_derivatives(op)

    builtin = PUBLIC.get(name)
    if builtin and not builtin.is_newer:
        message = f"{name!r} now means your op in apply and in text; rtckern.{name} stays built in"
        warnings.warn(message, stacklevel=2)
    VISIBLE[name] = op
    forget_names()
    FUNCTIONS[name] = function_for(op, name, OWN)
    if builtin and builtin.is_newer:
        setattr(sys.modules["rtckern"], name, FUNCTIONS[name])
    return FUNCTIONS[name]


def _refuse_declarations(args: Any) -> None:
    """Names may be separated by spaces alone, so only a type's name shows a declaration."""
    entries = args.split(",") if isinstance(args, str) else args if is_sequence(args) else ()
    for words in (str(it).split() for it in entries):
        if len(words) > 1 and words[0] in _TYPE_WORDS:
            raise BadValue(
                f"args takes names without types, so write {words[-1]!r} for {' '.join(words)!r}; "
                "the code gets every operand as a T"
            )


def _check_names(name: str, args: Sequence[str]) -> None:
    for word in (*checked_names([name], "the name"), *args):
        if not word.isascii():
            raise BadValue(f"{word!r} goes into C, so it must be ASCII")
    if not 0 < len(args) <= MAX_OPERANDS:
        raise BadValue(f"an op takes between 1 and {MAX_OPERANDS} operands")
    for word in args:
        if word in RESERVED_NAMES or word == "T":
            raise BadValue(f"{word!r} already has a meaning; rename the operand")


def _read_grads(grads: Any, args: Sequence[str]) -> tuple[tuple[str, str], ...]:
    if not isinstance(grads, Mapping):
        raise BadType("grads maps operands' names to expression text")
    for name, text in grads.items():
        if name not in args:
            raise BadValue(f"{name!r} in grads is not an operand{suggestion(str(name), args)}")
        if not isinstance(text, str | int | float):
            raise BadType(f"the derivative for {name} must be expression text")
    return tuple((name, str(text).strip()) for name, text in grads.items())


def _check_derivatives(op: Op) -> None:
    """Read each derivative now, so that a mistake shows here and not in some later backward."""
    builder = SourceBuilder()
    scope = {name: builder.operand(name) for name in ("result", *op.operands)}
    for text in filter(None, op.derivatives):
        formula(builder, text, scope, ops={**VISIBLE, op.name: op}, point_at_errors=True)


def _tidy(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff")).rstrip()
