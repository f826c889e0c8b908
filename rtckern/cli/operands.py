"""The call that --dtype and --shape stand for."""

import re
from collections.abc import Sequence
from typing import Any

from rtckern.errors import BadValue
from rtckern.frontend.text.syntax import is_lone_name
from rtckern.functions import uniform
from rtckern.ir.dtypes import as_dtype
from rtckern.ir.shapes import Shape, read_shape
from rtckern.kernel import fuse
from rtckern.ops import find_op
from rtckern.ops.fills import DRAWS, FILLS
from rtckern.runtime.call import without_data
from rtckern.runtime.view import View

# Between them, these lengths need every kernel that a contiguous elementwise call can.
_LENGTHS = (1024, 1023, 1 << 20, 1 << 31)


def calls_to_precompile(
    expression: str, dtypes: str, shapes: Sequence[Sequence[str]] | None
) -> list[tuple[list[Any], dict[str, Any]]]:
    """Return a call for each --shape; for each of its shapes, if there is only one array."""
    operands, keywords = call_for(expression, dtypes)
    if shapes is None:
        return [(operands, keywords | {"shape": length}) for length in _LENGTHS]
    if sum(isinstance(operand, str) for operand in operands) <= 1:
        shapes = [[shape] for given in shapes for shape in given]
    return [shaped_call(expression, [dtypes], given) for given in shapes]


def shaped_call(
    expression: str, dtypes: Sequence[str], shapes: Sequence[str]
) -> tuple[list[Any], dict[str, Any]]:
    """Return operands that have a shape and no data, and the call's keywords."""
    operands, keywords = call_for(expression, ",".join(dtypes))
    arrays = [number for number, operand in enumerate(operands) if isinstance(operand, str)]
    given = [_read_shape(text) for text in shapes]
    if len(given) not in (1, len(arrays)):
        raise BadValue(f"--shape has {len(given)} shapes, but there are {len(arrays)} arrays")
    for number, shape in zip(arrays, given * len(arrays), strict=False):
        operands[number] = without_data(None, shape, operands[number])
    return operands, keywords if arrays else keywords | {"shape": given[0]}


def call_for(expression: str, dtypes: str) -> tuple[list[Any], dict[str, Any]]:
    """Return the operands and keywords that a --dtype stands for."""
    given = read_dtypes(dtypes)
    if len(given) > 1:
        return given, {}
    if not is_lone_name(expression):
        return [0 if name in ("seed", "offset") else given[0] for name in fuse(expression).args], {}
    op = find_op(expression.strip())
    parameters = op.signature.parameters
    required = [name for name in op.operands if parameters[name].default is parameters[name].empty]
    is_drawn = op in FILLS or op in DRAWS
    return given * len(required), {"dtype": given[0]} if is_drawn else {}


def with_data(operand: Any) -> Any:
    """Give an array random elements: floats below 1, or else 0 and 1, which suit an index."""
    if not isinstance(operand, View):
        return operand
    shape, dtype = operand.spec.shape, operand.spec.dtype
    values = uniform(shape, 0, 1, seed=0)
    return (values if dtype.kind in "fc" else values > 0.5).astype(dtype.name)


def read_dtypes(text: str) -> list[Any]:
    words = text.replace(",", " ").split()
    if not words:
        raise BadValue("--dtype is empty")
    return [
        _number(word) if word.lstrip("-.")[:1].isdigit() else as_dtype(word).name for word in words
    ]


def _number(word: str) -> Any:
    for kind in (int, float, complex):
        try:
            return kind(word)
        except ValueError:
            continue
    raise BadValue(f"{word!r} in --dtype is neither a dtype nor a number")


def _read_shape(text: str) -> Shape:
    """Read a shape such as 8x4, 8,4 or (8, 4)."""
    words = re.split(r"[\s,x*\N{MULTIPLICATION SIGN}]+", text.lower().strip("()[], "))
    if not all(word.isdecimal() and len(word) < 20 for word in filter(None, words)):
        raise BadValue(f"{text!r} in --shape is not a shape; write it as in 4096x1024")
    return read_shape([int(word) for word in words if word])
