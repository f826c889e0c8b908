"""The C for one op, one conversion or one number. Operands are `str.format` fields."""

import functools
import math
from string import Template
from typing import Any

import numpy as np

from rtckern.ir.dtypes import FLOAT32, FLOAT64, DType
from rtckern.ir.op import Op, for_kind


@functools.lru_cache(maxsize=4096)
def op_text(op: Op, operand: DType, result: DType, variant: str = "") -> str:
    """Return the C for an op. Its fields are the operands that it reads, by number, and
    `stored[n]`. `variant` names the op's cheaper code, if that is wanted."""
    words = _type_words(operand, result)
    for field, number in enumerate(op.reads(operand.kind)[0]):
        words[op.operands[number]] = f"{{{field}}}"
        words[f"stored_{op.operands[number]}"] = f"{operand.storage}({{stored[{field}]}})"
    return Template(getattr(op, variant) if variant else _for_kind(op.code, operand)).substitute(
        words
    )


def combine_text(op: Op, dtype: DType, a: str = "a", b: str = "b") -> str:
    """Return the C that combines two variables in a reduction."""
    return Template(_for_kind(op.code, dtype)).substitute(_type_words(dtype, dtype), a=a, b=b)


def identity_text(op: Op, dtype: DType) -> str:
    return Template(_for_kind(op.identity, dtype)).substitute(_type_words(dtype, dtype))


def conversion_text(source: DType, target: DType) -> str:
    if target.kind == "b":
        return f"{{0}} != {source.compute}(0)"
    if source.kind == "c":
        part = conversion_text(source.real, target.real)
        return f"{target.compute}({part.format('{0}.re')}, {part.format('{0}.im')})"
    if source is FLOAT64 and target.real is FLOAT32:
        return "to_float32({0})" if target is FLOAT32 else f"{target.compute}(to_float32({{0}}))"
    if source.kind == "f" and target.is_integer:
        return f"to_integer<{target.compute}>({{0}})"
    return (
        "round_to_odd({0})"
        if source is FLOAT64 and target.is_narrow
        else f"{target.compute}({{0}})"
    )


def literal_text(value: Any, dtype: DType) -> str:
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtype.kind == "c":
        real, imaginary = (literal_text(part, dtype.real) for part in (value.real, value.imag))
        return f"{dtype.compute}({real}, {imaginary})"
    if dtype.is_integer:
        digits = str(value) if abs(value) < 1 << 63 else f"{value % (1 << 64)}ull"
        return digits if dtype.name == "int32" and value >= 0 else f"{dtype.compute}({digits})"
    if math.isfinite(value):
        # These are the fewest digits that give this float. `str` would follow NumPy's print
        # options.
        digits = np.format_float_scientific(abs(dtype.numpy.type(value)))
        text = repr(float(digits)) + ("f" if dtype is FLOAT32 else "")
    else:
        text = f"{'infinity' if math.isinf(value) else 'not_a_number'}<{dtype.compute}>()"
    return f"(-{text})" if math.copysign(1, value) < 0 else text


def _type_words(operand: DType, result: DType) -> dict[str, str]:
    unsigned = "u64" if operand.itemsize == 8 else "u32"
    return {"T": operand.compute, "S": operand.storage, "R": result.storage, "U": unsigned}


def _for_kind(by_kind: Any, dtype: DType) -> str:
    text = for_kind(by_kind, dtype.kind)
    assert text is not None
    return text
