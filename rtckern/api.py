"""The functions `apply`, `explain`, `profile`, `source` and `compile` take an op's name, text or a
Kernel."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from rtckern.arrays.device_array import DEVICE_ARRAYS
from rtckern.errors import BadType
from rtckern.frontend.associative_scan import traced_scan
from rtckern.frontend.text.syntax import is_lone_name
from rtckern.frontend.trace import current_trace
from rtckern.interop.torch.dynamo import is_tracing, torch_compile
from rtckern.interop.torch.entries import TEXT_READERS, register_text_readers
from rtckern.kernel import Kernel, fuse
from rtckern.ops import VISIBLE, find_op
from rtckern.runtime import op_calls
from rtckern.runtime.callers import Caller
from rtckern.util.imports import LazyModule
from rtckern.util.memo import remember

if TYPE_CHECKING:
    from rtckern.tools import compiled, explanation, profiling, torch_explanation
    from rtckern.tools.profile import Profile
else:
    compiled = LazyModule("rtckern.tools.compiled")
    explanation = LazyModule("rtckern.tools.explanation")
    profiling = LazyModule("rtckern.tools.profiling")
    torch_explanation = LazyModule("rtckern.tools.torch_explanation")

_LISTS = (list, tuple)
_callers: dict[str, op_calls.Caller | Caller] = {}


def apply(op: str | Kernel, operands: Any = (), /, *more: Any, **keywords: Any) -> Any:
    """Run an op, an expression or a Kernel: `apply("add", [a, b])` or `apply("add", a, b)`.

    The keywords are operands by name, the op's settings, and those of every call: `out`,
    `out_dtype`, `accumulate`, `shape`, `stream` and `device`.
    """
    if more or type(operands) not in _LISTS:
        operands = (operands,) + more  # noqa: RUF005  # unpacking is slower
    if is_tracing():
        if isinstance(op, Kernel):
            return op(*operands, **keywords)
        return torch_compile().call(TEXT_READERS["apply"], (op, operands), keywords)
    try:
        caller = _callers[op] if type(op) is str else op._dispatcher  # type: ignore[union-attr]
    except (KeyError, AttributeError):
        caller = _caller(op)
    return caller.call(operands, keywords)


def explain(op: str | Kernel, /, *operands: Any, **keywords: Any) -> "explanation.Explanation":
    """Say what `apply` would launch, how many bytes each launch moves, and why there are several.

    It runs nothing and needs no GPU. An operand may be a dtype's name, as in `source`.
    """
    return explanation.explain_call(*_resolve(op, operands, keywords))


def explain_torch(
    model: Callable[..., Any], /, *args: Any, **keywords: Any
) -> "torch_explanation.TorchExplanation":
    """Run a torch module or function once through the back end for `torch.compile`, and say which
    ops were fused, what each region launches, and why any others were left to torch."""
    return torch_explanation.explain_torch(model, args, keywords)


def profile(op: str | Kernel, /, *operands: Any, **keywords: Any) -> "Profile":
    """Run what `apply` would, and give each step's time and multiple of its floor. The arguments
    stay as they are."""
    return profiling.profile_call(*_resolve(op, operands, keywords))


def source(op: str | Kernel, /, *operands: Any, **keywords: Any) -> str:
    """Return the CUDA source that `apply` would run. It needs neither a GPU nor a compiler.

    An operand may be a dtype's name, which stands for an aligned, contiguous 1-d array.
    """
    return compiled.source_of(*_resolve(op, operands, keywords))


def compile(
    op: str | Kernel, /, *operands: Any, arch: str | None = None, **keywords: Any
) -> "compiled.Compiled":
    """Compile what `apply` would run, for `arch`: by default the operands' GPU, else sm_80.

    It needs no GPU. The result has `.source`, `.ptx`, `.cubin`, `.log` and `.registers`.
    """
    return compiled.compile_for(*_resolve(op, operands, {"arch": arch, **keywords}))


def associative_scan(
    combine: Callable[[Any, Any], Any], values: Any, axis: int = 0, reverse: bool = False
) -> Any:
    """Return `v[0]`, `combine(v[0], v[1])` and so on, for the entries `v` of `values` along an
    axis. With `reverse`, it starts from the last.

    `values` is an array, or a tuple, a list or a dict of them. `combine` gets slices of those,
    and must be associative, since they are combined in any grouping.
    """
    if (trace := current_trace.get()) is None:
        return _scan_kernel()(combine, values, axis, bool(reverse))
    return traced_scan(trace, combine, values, axis, reverse)


@functools.cache
def _scan_kernel() -> Kernel:
    return fuse(associative_scan)


def list_ops() -> list[str]:
    """Return every op's name, aliases and the ops from `define` included, sorted."""
    return sorted(VISIBLE)


def forget_names() -> None:
    """Drop the cached kernels, because a newly defined op may change what a name or a text
    means."""
    _callers.clear()
    _kernel_of_text.cache_clear()
    register_text_readers(apply=apply, fuse=fuse)


def _caller(op: Any) -> op_calls.Caller | Caller:
    if not isinstance(op, str):
        return _kernel(op)._dispatcher
    is_name = is_lone_name(op)
    caller = (
        op_calls.caller_for(find_op(op.strip()), DEVICE_ARRAYS)
        if is_name
        else _kernel(op)._dispatcher
    )
    return remember(_callers, op, caller, limit=1024)


def _resolve(
    op: Any, operands: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Caller, Sequence[Any], dict[str, Any]]:
    if len(operands) == 1 and type(operands[0]) in _LISTS:
        operands = operands[0]
    if isinstance(op, str) and is_lone_name(op):
        return op_calls.resolve(find_op(op.strip()), DEVICE_ARRAYS, operands, keywords)
    return _kernel(op)._dispatcher, operands, keywords


def _kernel(op: Any) -> Kernel:
    if isinstance(op, str):
        return _kernel_of_text(op)
    if not isinstance(op, Kernel):
        hint = "; name an op, or pass your function through fuse" if callable(op) else ""
        raise BadType(f"op must be a name, text or a Kernel, not a {type(op).__name__}{hint}")
    return op


_kernel_of_text = functools.lru_cache(maxsize=256)(fuse)
register_text_readers(apply=apply, fuse=fuse)
