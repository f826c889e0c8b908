"""Turn what a user gave to `define` into an op record."""

import functools
import hashlib
import re
from collections.abc import Sequence

from rtckern.dtypes import DType, ElementType, as_dtype
from rtckern.ops.record import Custom, Op
from rtckern.ops.rules import Resolved, floating, promoted

NAMED_RULES = {"float": floating, "promote": promoted}


@functools.lru_cache(maxsize=256)  # equal definitions are one op, also after a pickle
def custom_op(custom: Custom) -> Op:
    def rule(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
        if custom.dtype in NAMED_RULES:
            return NAMED_RULES[custom.dtype](types, None)
        return promoted(types, None)[0], as_dtype(custom.dtype)

    grads = dict(custom.grads)
    return Op(
        custom.name,
        ", ".join(custom.args),
        custom.doc,
        rule,
        derivatives=[grads.get(name) for name in custom.args],
        custom=custom,
    )


def custom_function(custom: Custom, operand: DType, result: DType) -> tuple[str, str]:
    """The op's C function for these dtypes, as its qualified name and its text."""
    digest = hashlib.sha256(repr((custom.args, custom.code, custom.helpers)).encode()).hexdigest()
    space = f"{custom.name}_{operand.compute}_{result.compute}_{digest[:6]}"
    parameters = ", ".join(f"T {name}" for name in custom.args)
    uncommented = re.sub(r"//[^\n]*|/\*.*?\*/", "", custom.code, flags=re.DOTALL)
    is_body = re.search(r"\breturn\b", uncommented)
    lines = [
        f"namespace {space} {{",
        f"typedef {operand.compute} T;",
        *([f'#line 1 "{custom.name}.helpers"', custom.helpers] if custom.helpers else []),
        f"__device__ {result.compute} evaluate({parameters}) {{{'' if is_body else ' return'}",
        f'#line 1 "{custom.name}"',
        custom.code,
        f"return {_nothing(result)}; }}}}" if is_body else ";}}",
        "#line resume",
    ]
    return f"{space}::evaluate", "\n".join(lines)


def _nothing(dtype: DType) -> str:
    """What a path without a `return` gives. To C it is undefined, and may crash."""
    value = f"not_a_number<{dtype.real.compute}>()" if dtype.kind in "fc" else "0"
    return f"{dtype.compute}({value})"
