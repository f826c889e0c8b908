"""Calls on tensors that require grad."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch

from rtckern.adapters.view import View
from rtckern.errors import BadType, BadValue, Error
from rtckern.frontend.definition import Definition
from rtckern.frontend.trace import Static
from rtckern.interop.saving import stand_ins
from rtckern.runtime.call import Call
from rtckern.runtime.context import Context
from rtckern.runtime.execute import compact_copy
from rtckern.runtime.planner import Planner

_dispatch_modes = torch._C._len_torch_dispatch_stack
_has_transforms = torch._C._are_functorch_transforms_active
_is_dynamo_tracing = torch.compiler.is_dynamo_compiling


class Differentiable(Protocol):
    @property
    def definition(self) -> Definition: ...

    @property
    def planner(self) -> Planner: ...

    @property
    def call(self) -> Any: ...

    def gradient(
        self, wrt: tuple[str, ...], outputs: int, unused: tuple[int, ...] = ()
    ) -> "Differentiable": ...


def call_recorded(
    kernel: Differentiable, operands: Sequence[Any], call: Call, context: Context
) -> list[Any]:
    options = call.options
    if context.library.name != "torch":
        raise BadType(
            f"a tensor requires grad, but the result would be {context.library.name}'s, as the "
            "first array is; make that a tensor too, or detach()"
        )
    names = ("out_dtype", "shape", "stream", "device")
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    pairs = zip(operands, call.values, strict=True)
    return list(FusedKernel.apply(kernel, given, *(_frozen(*pair, context) for pair in pairs)))


def _frozen(operand: Any, value: Any, context: Context) -> Any:
    """Autograd notices a write before the backward pass only in a tensor, so others are copied."""
    if isinstance(operand, torch.Tensor) or isinstance(value, Static):
        return operand
    return compact_copy(value, context).array if isinstance(value, View) else value


def refuse_writes(planner: Planner, call: Call) -> None:
    values = call.values
    if writes := planner.graph(call.request(values), values).writes:
        raise unfollowed_write(writes[0][0])
    if call.options.has_outs:
        raise unfollowed_write(None)


def unfollowed_write(operand: str | None) -> Error:
    """None stands for out=."""
    what = f"an assignment to {operand}" if operand else "a write to out="
    fix = "assign to its .copy() and return that" if operand else "use the returned result"
    return BadValue(
        f"autograd cannot follow {what} among tensors that require grad; {fix}, or call under "
        "torch.no_grad()"
    )


def is_recording(operands: Sequence[Any]) -> bool:
    """Whether reverse mode, and nothing else, follows a call on these."""
    is_on = torch.is_grad_enabled() and torch.autograd.forward_ad._current_level < 0
    is_alone = not (_dispatch_modes() or _has_transforms())
    return (
        is_on
        and is_alone
        and any(isinstance(it, torch.Tensor) and it.requires_grad for it in operands)
    )


class FusedKernel(torch.autograd.Function):
    """Its backward is a call like any other, so it has a backward too."""

    @staticmethod
    def forward(
        context: Any, kernel: Differentiable, keywords: dict[str, Any], *operands: Any
    ) -> Any:
        context.kernel = kernel
        context.keywords = {
            name: keywords[name] for name in ("shape", "device") if name in keywords
        }
        context.set_materialize_grads(False)
        results = _as_tuple(kernel.call(operands, dict(keywords)))
        if detached := kernel.definition.detached_outputs:
            context.mark_non_differentiable(*(results[number] for number in detached))
        pairs = zip(kernel.definition.operands, context.needs_input_grad[2:], strict=True)
        context.wrt = tuple([name for name, is_needed in pairs if is_needed])
        try:
            backward = kernel.gradient(context.wrt, len(results))
        except Error:  # to be raised by the backward pass, if that is ever asked for
            unread: Mapping[int, Any] = {}
        else:
            unread = stand_ins(backward.planner, (*operands, *results), context.keywords)
        saved, context.others = [], []
        for number, operand in enumerate(operands):
            is_saved = isinstance(operand, torch.Tensor) and number not in unread
            saved.append(operand if is_saved else None)
            context.others.append(None if is_saved else unread.get(number, operand))
        context.save_for_backward(*saved)
        return results

    @staticmethod
    def backward(context: Any, *upstream: Any) -> Any:
        if _is_dynamo_tracing():  # a backward() within a compiled function
            return torch.compiler.disable(FusedKernel.backward)(context, *upstream)
        needs = context.needs_input_grad[2:]
        pairs = zip(context.saved_tensors, context.others, strict=True)
        operands = [other if tensor is None else tensor for tensor, other in pairs]
        unused = tuple(number for number, gradient in enumerate(upstream) if gradient is None)
        operands += [0.0 if gradient is None else gradient for gradient in upstream]
        backward = context.kernel.gradient(context.wrt, len(upstream), unused)
        gradients = iter(_as_tuple(backward.call(operands, dict(context.keywords))))
        return None, None, *(next(gradients) if is_needed else None for is_needed in needs)


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)
