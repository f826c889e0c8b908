"""Turn what a user gave to `define` into op records, and into C."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rtckern.ir.dtypes import DType, ElementType, as_dtype, casts_within_kind
from rtckern.ir.op import Custom, Op
from rtckern.ops.rules import Resolved, floating, promote, promoted

NAMED_RULES = {"float": floating, "promote": promoted}
IS_COMPLETE = "rk_is_complete"  # one more output, which says whether the others were all assigned


@functools.lru_cache(maxsize=256)  # equal definitions are one op, also after a pickle
def custom_op(custom: Custom) -> Op:
    """Return the op for a user's definition. One with several outputs stands for an op for each."""
    parameters, grads = ", ".join(custom.args), dict(custom.grads)
    if custom.outputs and custom.output is None:
        parts = [dataclasses.replace(custom, output=name) for name, _ in custom.outputs]
        return Op(
            custom.name, parameters, custom.doc, custom=custom, parts=[*map(custom_op, parts)]
        )
    texts = [grads.get(f"{custom.output}.{arg}" if custom.output else arg) for arg in custom.args]
    return Op(
        custom.name,
        parameters,
        custom.doc,
        functools.partial(_rule, custom),
        derivatives=texts,
        custom=custom,
    )


def whole_op(op: Op) -> Op:
    """Return the op that an output belongs to."""
    assert op.custom is not None
    return custom_op(dataclasses.replace(op.custom, output=None))


def completeness_of(op: Op) -> Op:
    """Return the op that tells whether the code has assigned every output, given one of them."""
    assert op.custom is not None
    return custom_op(dataclasses.replace(op.custom, output=IS_COMPLETE))


def _rule(custom: Custom, types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    declared = _declared(custom)
    for name, given in zip(custom.args, types, strict=True):
        wanted = declared.get(name)
        is_weak_integer = given is int and wanted and wanted.is_integer
        if wanted and not (is_weak_integer or casts_within_kind(promote(given), wanted)):
            raise TypeError(f"{name} is declared {wanted}; convert it with astype")
    free = [given for name, given in zip(custom.args, types, strict=True) if name not in declared]
    if all(isinstance(given, type) for given in free):  # Python's numbers alone do not make T
        free += declared.values()
    _, common = NAMED_RULES.get(custom.dtype, promoted)(free, None)
    operands = [declared.get(name, common) for name in custom.args]
    return operands, _output_dtype(custom, dict(custom.outputs).get(custom.output or ""), common)


def common_dtype(custom: Custom, operands: Sequence[DType]) -> DType:
    """Return the dtype that the code knows as `T`, from the dtypes that the operands were given."""
    declared = _declared(custom)
    free = [
        operand for name, operand in zip(custom.args, operands, strict=True) if name not in declared
    ]
    return free[0] if free else NAMED_RULES.get(custom.dtype, promoted)(operands, None)[1]


def _declared(custom: Custom) -> dict[str, DType]:
    return {name: as_dtype(dtype) for name, dtype in custom.types}


def _output_dtype(custom: Custom, declared: str | None, common: DType) -> DType:
    name = declared or custom.dtype
    return common if name in NAMED_RULES else as_dtype(name)


def custom_function(custom: Custom, common: DType) -> tuple[str, str]:
    """Return the op's C function where `T` is that dtype, as its qualified name and its text."""
    result = _output_dtype(custom, None, common)
    meaning: tuple[Any, ...] = custom.args, custom.code, custom.helpers
    digest = hashlib.sha256(repr(meaning + custom.types + custom.outputs).encode()).hexdigest()
    space = f"{custom.name}_{common.compute}_{result.compute}_{digest[:6]}"
    declared = _declared(custom)
    parameters = ", ".join(
        f"{declared[name].compute if name in declared else 'T'} {name}" for name in custom.args
    )
    outputs = {name: _output_dtype(custom, dtype, common) for name, dtype in custom.outputs}
    head, tail = (
        _of_outputs(parameters, outputs) if outputs else _of_result(custom, parameters, result)
    )
    lines = [
        f"namespace {space} {{",
        f"typedef {common.compute} T;",
        *([f'#line 1 "{custom.name}.helpers"', custom.helpers] if custom.helpers else []),
        head,
        f'#line 1 "{custom.name}"',
        custom.code,
        tail + "}",
        "#line resume",
    ]
    return f"{space}::evaluate", "\n".join(lines)


def _of_result(custom: Custom, parameters: str, result: DType) -> tuple[str, str]:
    head = f"__device__ {result.compute} evaluate({parameters}) {{"
    uncommented = re.sub(r"//[^\n]*|/\*.*?\*/", "", custom.code, flags=re.DOTALL)
    if re.search(r"\breturn\b", uncommented):
        return head, ";}"
    return f"{head} return", ";}"


def _of_outputs(parameters: str, outputs: Mapping[str, DType]) -> tuple[str, str]:
    """Return the C before and after a body that assigns to several outputs. The body goes in a
    lambda, so that it may return early.

    No compiler can tell whether each path assigns every output, so the kernel finds out. Outputs
    start as NaN or 0. If one still has that value at the end, the body runs again with outputs that
    start as 1. An output that keeps its starting value both times was not assigned."""
    fields = " ".join(f"{dtype.compute} {name};" for name, dtype in outputs.items())
    head = f"""struct Outputs {{ {fields} bool {IS_COMPLETE}; }};
__device__ Outputs run_from(Outputs rk_start, {parameters}) {{
{" ".join(f"{output.compute} {name} = rk_start.{name};" for name, output in outputs.items())}
[&]() -> void {{"""
    names = ", ".join(parameter.split()[-1] for parameter in parameters.split(", "))
    unset = ", ".join(map(_nothing, outputs.values()))
    ones = ", ".join(f"{output.compute}(1)" for output in outputs.values())
    looks_unset = {
        name: f"rk_first.{name} != rk_first.{name}" if output.kind in "fc" else f"!rk_first.{name}"
        for name, output in outputs.items()
    }
    were_unset = (
        f"({looks_unset[name]} && rk_second.{name} == {output.compute}(1))"
        for name, output in outputs.items()
    )
    tail = f""";}}(); return {{{", ".join(outputs)}, true}}; }}
__device__ Outputs evaluate({parameters}) {{
    Outputs rk_first = run_from({{{unset}}}, {names});
    if ({" || ".join(looks_unset.values())}) {{
        const Outputs rk_second = run_from({{{ones}}}, {names});
        rk_first.{IS_COMPLETE} = !({" || ".join(were_unset)});
    }}
    return rk_first;
}}"""
    return head, tail


def _nothing(dtype: DType) -> str:
    value = f"not_a_number<{dtype.real.compute}>()" if dtype.kind in "fc" else "0"
    return f"{dtype.compute}({value})"
