"""A compiled loop in autograd's graph."""

from typing import Any

import torch


class CompiledLoop(torch.autograd.Function):
    """It saves its inputs, and the results that spare its backward from running the loop again."""

    @staticmethod
    def forward(context: Any, nest: Any, *tensors: Any) -> Any:
        context.nest = nest
        context.set_materialize_grads(False)
        results = nest.forward(tensors)
        context.save_for_backward(*tensors, *nest.kept_among(results))
        return tuple(results)

    @staticmethod
    def backward(context: Any, *upstream: Any) -> Any:
        nest, saved, needs = context.nest, context.saved_tensors, context.needs_input_grad[1:]
        tensors, kept = saved[: len(needs)], saved[len(needs) :]
        if not torch.is_grad_enabled():
            return None, *nest.backward(kept, tensors, upstream, needs)
        # The gradient is to be differentiated in turn. An alias keeps one input's path from
        # counting for another that it comes from.
        aliases = [tensor.view_as(tensor) for tensor in tensors]
        pairs = zip(nest.by_host(aliases), upstream, strict=True)
        used = [(x, seed) for x, seed in pairs if seed is not None and x.requires_grad]
        wanted = [alias for alias, is_needed in zip(aliases, needs, strict=True) if is_needed]
        if not used:
            return (None,) * (1 + len(needs))
        # A list's array may have more rows than the list has items.
        seeds = tuple(seed[: len(x)] if x.ndim else seed for x, seed in used)
        outputs = [x for x, _ in used]
        gradients = iter(
            torch.autograd.grad(outputs, wanted, seeds, create_graph=True, allow_unused=True)
        )
        return None, *(next(gradients) if is_needed else None for is_needed in needs)
