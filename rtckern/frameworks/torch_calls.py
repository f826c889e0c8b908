"""A call on tensors that torch traces or transforms, as a call of one of its ops."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from rtckern.adapters.torch_tensors import device_of, refuse_exotic
from rtckern.dispatch.dispatcher import Dispatcher
from rtckern.dispatch.seeds import with_seed
from rtckern.dtypes import as_scalar
from rtckern.errors import BadType
from rtckern.frameworks import torch_ops
from rtckern.frameworks.portable import Portable, plain_keywords, traced
from rtckern.frameworks.torch_shapes import SYMBOLS, Symbols, empty_results, example_of
from rtckern.interop.autograd import unfollowed_write
from rtckern.ir.node import toposort
from rtckern.ir.primitives import GUARD, OPERAND
from rtckern.runtime.arguments import read_options
from rtckern.runtime.call import is_static


def record(dispatcher: Dispatcher, given: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    definition, options = dispatcher.definition, read_options(keywords)
    outs, keywords = list(options.outs or ()), plain_keywords(options)
    operands = list(map(_with_fixed_parts, with_seed(definition, given, outs)))
    tensors = [it for it in (*outs, *operands) if isinstance(it, torch.Tensor)]
    for tensor in tensors:
        refuse_exotic(tensor)
    for name, it in (
        *zip(definition.operands, operands, strict=True),
        *(("out=", it) for it in outs),
    ):
        is_scalar = isinstance(it, SYMBOLS) or as_scalar(it) is not None
        if not (
            isinstance(it, torch.Tensor) or it is None or is_scalar or is_static(definition, it)
        ):
            raise BadType(f"{name} is a {type(it).__name__}; torch's graphs need a tensor there")
    if options.shape is not None and not any(it.ndim or not it.is_cpu for it in tensors):
        raise BadType("with shape= the result is no tensor; pass a tensor as out= instead")

    examples = list(map(example_of, operands))
    kernel, are_static = traced(dispatcher, examples, {**keywords, "out": example_of(outs) or None})
    operands = [0 if is_set else it for it, is_set in zip(operands, are_static, strict=True)]
    kernel, operands = _without_symbolic_floats(kernel, operands, device_of(tensors))
    assigned = [operands[definition.operands.index(name)] for name, _ in kernel.graph.writes]
    if not (assigned or options.has_outs):
        return torch_ops.call(kernel, operands, keywords)
    if torch.is_grad_enabled() and any(it.requires_grad for it in tensors):
        raise unfollowed_write(kernel.graph.writes[0][0] if assigned else None)
    outs = empty_results(kernel, operands, {**keywords, "out": outs or None})
    written = list({id(it): it for it in (*assigned, *outs)}.values())
    torch_ops.write(kernel, operands, {**keywords, "out": outs}, written)
    return outs


def _with_fixed_parts(operand: Any) -> Any:
    """A function gets a tuple as it is, so the graph holds only for its values."""
    if isinstance(operand, tuple) and any(isinstance(it, SYMBOLS) for it in operand):
        return tuple(map(Symbols.pinned, operand))
    return bool(operand) if isinstance(operand, torch.SymBool) else operand


def _without_symbolic_floats(
    kernel: Portable, operands: Sequence[Any], device: Any
) -> tuple[Portable, list[Any]]:
    """torch would compile again for each value of a float that an op takes, but not for one that
    scales a tensor. So it becomes a 0-d tensor, unless Python has needed its value."""
    if not any(isinstance(it, torch.SymFloat) for it in operands):
        return kernel, list(operands)
    guarded = toposort(it for it in kernel.graph.assertions if it.op is GUARD)
    needed = {it.attrs["index"] for it in guarded if it.op is OPERAND}
    fixed = [
        float(it) if number in needed and isinstance(it, torch.SymFloat) else it
        for number, it in enumerate(operands)
    ]
    are_weak = [isinstance(it, torch.SymFloat) for it in fixed]
    return kernel.weakened(are_weak), [
        torch.ones((), dtype=torch.float64, device=device) * it if is_weak else it
        for it, is_weak in zip(fixed, are_weak, strict=True)
    ]
