"""Calls on tensors that require grad."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import is_not
from typing import Any, NamedTuple, Protocol

import torch

from rtckern.errors import BadType, Error
from rtckern.frontend.definition import Definition
from rtckern.frontend.trace import Static
from rtckern.interop.torch.saving import stand_ins
from rtckern.ir.graph import Graph
from rtckern.runtime.arguments import backward_keywords
from rtckern.runtime.call import Call
from rtckern.runtime.context import Context
from rtckern.runtime.execute import compact_copy
from rtckern.runtime.planner import Planner
from rtckern.runtime.recording import graph_without_writes
from rtckern.runtime.view import View
from rtckern.util.picking import picker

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

    def of_trace(self, graph: Graph) -> "Differentiable": ...


def call_recorded(
    kernel: Differentiable, operands: Sequence[Any], call: Call, context: Context
) -> Any:
    options, graph = call.options, graph_without_writes(kernel.planner, call)
    if context.library.name != "torch":
        raise BadType(
            f"a tensor requires grad, but the result would be {context.library.name}'s, as the "
            "first array is; make that a tensor too, or detach()"
        )
    names = ("out_dtype", "shape", "stream", "device")
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    pairs = zip(operands, call.values, strict=True)
    frozen = [_frozen(*pair, context) for pair in pairs]
    traced = kernel.of_trace(graph)
    # The kernel itself would choose its graph again, and by the copies, if there are any.
    has_copies = any(map(is_not, frozen, operands))
    forward = traced.call if has_copies else kernel.call
    return FusedKernel.apply(_Recorded(kernel, graph, given, forward), *frozen)


def cached_call(kernel: Differentiable, graph: Graph, forward: Any) -> Callable[..., Any]:
    """Return a quick autograd call for operands of one set of sizes that no transform has
    wrapped."""
    return partial(_apply, _Recorded(kernel, graph, {}, forward))


def _frozen(operand: Any, value: Any, context: Context) -> Any:
    """Copy an array that is no tensor, since autograd could not notice a later write to it."""
    if isinstance(operand, torch.Tensor) or isinstance(value, Static):
        return operand
    return compact_copy(value, context).array if isinstance(value, View) else value


class _Saving(NamedTuple):
    wrt: tuple[str, ...]
    pick_saved: Callable[[Sequence[Any]], Any]
    saved: list[int]  # the positions of the operands that autograd keeps
    stand_ins: Mapping[int, Any]
    scalars: list[int]  # the positions of the others
    detached: Sequence[int]  # outputs


class _Recorded:
    """A call without its operands. The first forward pass finds what each one saves."""

    def __init__(
        self, kernel: Differentiable, graph: Graph, keywords: dict[str, Any], forward: Any
    ) -> None:
        self.kernel, self.graph = kernel.of_trace(graph), graph
        self.keywords, self.forward = keywords, forward
        self.backward_keywords = backward_keywords(keywords)
        self.saving: _Saving | None = None

    def find_saving(
        self, operands: Sequence[Any], results: Sequence[Any], needs: Sequence[bool]
    ) -> _Saving:
        wrt = tuple(itertools.compress(self.kernel.definition.operands, needs))
        try:
            backward = self.kernel.gradient(wrt, len(results))
        except Error:  # to be raised by the backward pass, if that is ever asked for
            unread: Mapping[int, Any] = {}
        else:
            unread = stand_ins(backward.planner, (*operands, *results), self.backward_keywords)
        are_tensors = {n: isinstance(operand, torch.Tensor) for n, operand in enumerate(operands)}
        saved = [n for n, is_tensor in are_tensors.items() if is_tensor and n not in unread]
        scalars = [n for n, is_tensor in are_tensors.items() if not is_tensor]
        detached = self.graph.detached_outputs
        self.saving = _Saving(wrt, picker(saved), saved, unread, scalars, detached)
        return self.saving


class FusedKernel(torch.autograd.Function):
    """A kernel in autograd's graph. Its backward is a call like any other, so it has a backward
    too."""

    @staticmethod
    def forward(context: Any, call: _Recorded, *operands: Any) -> Any:
        results = call.forward(operands, {**call.keywords})
        _, pick_saved, _, _, scalars, detached = call.saving or call.find_saving(
            operands, _as_tuple(results), context.needs_input_grad[1:]
        )
        context.set_materialize_grads(False)
        if detached:
            context.mark_non_differentiable(*map(_as_tuple(results).__getitem__, detached))
        context.call = call, scalars and [*map(operands.__getitem__, scalars)]
        context.save_for_backward(*pick_saved(operands))
        return results

    @staticmethod
    def backward(context: Any, *upstream: Any) -> Any:
        if _is_dynamo_tracing():  # a backward() within a compiled function
            return torch.compiler.disable(FusedKernel.backward)(context, *upstream)
        call, scalars = context.call
        saving, needs = call.saving, context.needs_input_grad[1:]
        kept = dict(
            zip(saving.saved + saving.scalars, (*context.saved_tensors, *scalars), strict=True)
        )
        kept |= saving.stand_ins
        operands = [kept[number] for number in range(len(needs))]
        unused = tuple(number for number, gradient in enumerate(upstream) if gradient is None)
        operands += [0.0 if gradient is None else gradient for gradient in upstream]
        backward = call.kernel.gradient(saving.wrt, len(upstream), unused)
        gradients = iter(_as_tuple(backward.call(operands, call.backward_keywords.copy())))
        return None, *(next(gradients) if is_needed else None for is_needed in needs)


# This skips the wrapper in Python, which only looks for transforms.
_apply = super(torch.autograd.Function, FusedKernel).apply


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)
