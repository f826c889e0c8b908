"""The two torch ops that serve every kernel: one returns its results, and one only writes.

The kernel is an argument, so whatever torch caches or saves depends on what the kernel computes.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from rtckern.errors import BadType, Error
from rtckern.interop.portable import Portable, load
from rtckern.interop.torch.arguments import Packed, pack
from rtckern.interop.torch.shapes import describe, empty_results, has_symbols
from rtckern.runtime.arguments import backward_keywords
from rtckern.runtime.lists.foreach import foreach_of

FOREACH = "foreach"  # among the keywords of a write: it is over lists, and has been checked

_COMMON = "str kernel, str arguments, Tensor[] tensors, SymInt[] sizes"
# A result's memory order follows the operands', so Inductor must keep those.
_TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order

_library = torch.library.Library("rtckern", "DEF")
_library.define(f"call({_COMMON}) -> Tensor[]", tags=_TAGS)
_library.define(f"write({_COMMON}, Tensor(a!)[] written) -> ()", tags=_TAGS)
_CALL, _WRITE = torch.ops.rtckern.call.default, torch.ops.rtckern.write.default


def call(kernel: Portable, operands: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    text, tensors, sizes = pack(operands, keywords)
    if torch._C._are_functorch_transforms_active():  # they must see the Function itself
        return list(_Call.apply(kernel.text, text, tuple(sizes), *tensors))
    return _CALL(kernel.text, text, tensors, sizes)


def write(
    kernel: Portable, operands: Sequence[Any], keywords: Mapping[str, Any], written: Sequence[Any]
) -> None:
    _WRITE(kernel.text, *pack(operands, keywords, written), written)


def _run(kernel: str, text: str, tensors: Any, sizes: Any, written: Sequence[Any] = ()) -> Any:
    operands, keywords = Packed(text, tensors, sizes).unpack(written)
    dispatcher = load(kernel).dispatcher
    way_in = foreach_of(dispatcher) if keywords.pop(FOREACH, False) else dispatcher
    results = way_in.call(operands, keywords)
    return None if written else list(results) if isinstance(results, tuple) else [results]


def _fake(kernel: str, text: str, tensors: Any, sizes: Any, written: Sequence[Any] = ()) -> Any:
    operands, keywords = Packed(text, tensors, sizes).unpack(written)
    results = None if FOREACH in keywords else empty_results(load(kernel), operands, keywords)
    return None if written else results


def _call_with_autograd(kernel: str, text: str, tensors: Any, sizes: Any) -> list[Any]:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return list(_Call.apply(kernel, text, tuple(sizes), *tensors))
    with torch._C._AutoDispatchBelowAutograd():
        return _CALL(kernel, text, tensors, sizes)


def _batched(kernel: str, packed: Packed, dims: Sequence[int | None]) -> list[Any]:
    """Call the op under vmap. The results have their batch axis in front."""
    pairs = list(zip(packed.tensors, dims, strict=True))
    moved = [tensor if dim is None else tensor.movedim(dim, 0) for tensor, dim in pairs]
    operands, keywords = packed._replace(tensors=moved).unpack()
    remaining = iter(dims)
    chosen = [
        isinstance(operand, torch.Tensor) and next(remaining) is not None for operand in operands
    ]
    return call(load(kernel).batched(chosen, keywords), operands, keywords)


def _vmap_call(info: Any, dims: Any, kernel: str, *packed: Any) -> Any:
    results = _batched(kernel, Packed(*packed), dims[2])
    return results, [0] * len(results)


def _vmap_write(*ignored: Any) -> Any:
    raise BadType("vmap cannot follow out= or an assignment to an operand; return the new values")


def _stand_in(like: Any, shape: Sequence[Any], dtype: Any, device: Any) -> Any:
    """Stand in for a tensor that is not read. Inductor would launch a kernel to fill a 0-d one."""
    return like.new_empty([1] * len(shape), dtype=dtype, device=device).expand(shape)


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(kernel: str, text: str, sizes: Sequence[Any], *tensors: Any) -> Any:
        return tuple(_CALL(kernel, text, tensors, sizes))

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        kernel, text, sizes, *tensors = inputs
        context.kernel = kernel = load(kernel)
        context.packed = packed = Packed(text, (), sizes)
        context.set_materialize_grads(False)
        context.mark_non_differentiable(*(results[n] for n in kernel.graph.detached_outputs))
        operands, keywords = packed._replace(tensors=tensors).unpack()
        places = [n for n, operand in enumerate(operands) if isinstance(operand, torch.Tensor)]
        needs = zip(places, context.needs_input_grad[-len(tensors) :], strict=True)
        context.wrt = [place for place, is_needed in needs if is_needed]
        read: Collection[str] = ()
        try:
            if kernel.graph.moves_elements and has_symbols(operands):
                read = kernel.graph.operands  # a view may reach more at other sizes
            elif context.wrt:  # it is empty at a level of torch.func that tracks none of them
                backward, keywords = kernel.gradient(context.wrt), backward_keywords(keywords)
                read = describe(backward, [*operands, *results], keywords).reads
        except Error:  # to be raised by the backward pass, if that is ever asked for
            read = kernel.graph.operands
        context.types = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
        context.save_for_backward(
            *(operands[n] if kernel.graph.operands[n] in read else None for n in places)
        )

    @staticmethod
    def backward(context: Any, *upstream: Any) -> Any:
        like = next((gradient for gradient in upstream if gradient is not None), None)
        if like is None:
            return (None,) * (3 + len(context.types))
        pairs = zip(context.saved_tensors, context.types, strict=True)
        tensors = [_stand_in(like, *kind) if tensor is None else tensor for tensor, kind in pairs]
        operands, keywords = context.packed._replace(tensors=tensors).unpack()
        unused = [number for number, gradient in enumerate(upstream) if gradient is None]
        operands += [0.0 if gradient is None else gradient for gradient in upstream]
        backward = context.kernel.gradient(context.wrt, unused)
        gradients = iter(call(backward, operands, backward_keywords(keywords)))
        needs = context.needs_input_grad[-len(tensors) :]
        return None, None, None, *(next(gradients) if is_needed else None for is_needed in needs)

    @staticmethod
    def vmap(info: Any, dims: Any, kernel: str, text: str, sizes: Any, *tensors: Any) -> Any:
        results = _batched(kernel, Packed(text, tensors, sizes), dims[3:])
        return tuple(results), (0,) * len(results)

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        raise BadType("forward mode is not supported; use grad, vjp or jacrev")


for _op, _vmap in ((_CALL, _vmap_call), (_WRITE, _vmap_write)):
    _library.impl(_op, _run, "CompositeExplicitAutograd")
    torch.library.register_fake(_op, _fake, lib=_library)
    torch.library.register_vmap(_op, _vmap, lib=_library)
_library.impl(_CALL, _call_with_autograd, "Autograd")
