"""Calls on tensors that require grad. This module is imported only once one has been seen."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from rtckern.errors import BadType, BadValue
from rtckern.runtime.arguments import Options
from rtckern.runtime.operands import Site

if TYPE_CHECKING:
    from rtckern.runtime.dispatch import Dispatcher


def call(
    dispatcher: "Dispatcher", operands: Sequence[Any], options: Options, site: Site
) -> list[Any]:
    if any(out is not None for out in options.outs):
        raise BadValue(
            "autograd cannot follow a write to out= among tensors that require grad; "
            "use the returned result, or call under torch.no_grad()"
        )
    if site.library.name != "torch":
        raise BadType(
            f"a tensor requires grad, but the result would be {site.library.name}'s, as the first "
            "array is; make that a tensor too, or detach()"
        )
    keywords = {
        "out_dtype": options.out_dtypes if any(options.out_dtypes) else None,
        "shape": options.shape,
        "stream": options.stream,
        "device": options.device,
    }
    given = {name: value for name, value in keywords.items() if value is not None}
    return list(FusedKernel.apply(dispatcher, given, *operands))


def is_recording(operands: Sequence[Any]) -> bool:
    """Whether reverse mode, and no other, follows a call on these."""
    is_on = torch.is_grad_enabled() and torch.autograd.forward_ad._current_level < 0
    return is_on and any(isinstance(it, torch.Tensor) and it.requires_grad for it in operands)


class FusedKernel(torch.autograd.Function):
    """Saves only the inputs. Its backward is a call like any other, so it has a backward too."""

    @staticmethod
    def forward(
        context: Any, dispatcher: "Dispatcher", keywords: dict[str, Any], *operands: Any
    ) -> Any:
        context.dispatcher = dispatcher
        context.keywords = {
            name: keywords[name] for name in ("shape", "device") if name in keywords
        }
        context.others = [None if isinstance(it, torch.Tensor) else it for it in operands]
        context.save_for_backward(
            *(it if isinstance(it, torch.Tensor) else None for it in operands)
        )
        context.set_materialize_grads(False)
        return _as_tuple(dispatcher.call(operands, dict(keywords)))

    @staticmethod
    def backward(context: Any, *upstream: Any) -> Any:
        names, needs = context.dispatcher.graph.operands, context.needs_input_grad[2:]
        pairs = zip(context.saved_tensors, context.others, strict=True)
        operands = [other if tensor is None else tensor for tensor, other in pairs]
        wrt = tuple(name for name, is_needed in zip(names, needs, strict=True) if is_needed)
        unused = tuple(number for number, gradient in enumerate(upstream) if gradient is None)
        operands += [0.0 if gradient is None else gradient for gradient in upstream]
        found = context.dispatcher.gradient(wrt, unused).call(operands, dict(context.keywords))
        gradients = iter(_as_tuple(found))
        return None, None, *(next(gradients) if is_needed else None for is_needed in needs)


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)
