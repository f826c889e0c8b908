"""Which tensors autograd must save: those that the backward pass reads."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from rtckern.dtypes import as_scalar
from rtckern.errors import Error
from rtckern.frontend.trace import static_key
from rtckern.passes.scalars import ScalarProgram
from rtckern.runtime.call import is_static, read_call
from rtckern.runtime.memo import remember_another
from rtckern.runtime.planner import Planner


class _Known(NamedTuple):
    unread: Sequence[int]
    scalars: ScalarProgram | None = None  # whose guards must hold, if the function has any


_known: WeakKeyDictionary[Planner, dict[Hashable, tuple[_Known, ...]]] = WeakKeyDictionary()


def stand_ins(
    backward: Planner, operands: Sequence[Any], keywords: Mapping[str, Any]
) -> Mapping[int, Any]:
    """By position, one for each tensor of which `backward` needs only the shape and the dtype.

    `operands` are the forward's, and then its results in place of the upstream gradients.
    """
    known = _known.get(backward) or _known.setdefault(backward, {})
    # Where the graph takes sizes as symbols, it only matters which of them are equal.
    graph = backward.definition.graph
    are_own = all(isinstance(it, torch.Tensor) or np.isscalar(it) for it in operands)
    has_symbols = graph and not graph.needs_sizes and are_own and not keywords
    symbols = {size: size for size in graph.fixed_sizes} if graph and has_symbols else None
    key = *[_kind(backward, it, symbols) for it in operands], *keywords.items()
    for found in known.get(key, ()):
        if found.scalars is None or found.scalars.guards_hold(operands):
            break
    else:
        found = remember_another(known, key, _find(backward, operands, keywords))
    unread = ((number, operands[number]) for number in found.unread)
    return {number: _element(it.dtype, it.device).expand(it.shape) for number, it in unread}


def _find(backward: Planner, operands: Sequence[Any], keywords: Mapping[str, Any]) -> _Known:
    definition = backward.definition
    try:
        call = read_call(definition, operands, keywords)
        values = call.values
        (executable, scalars), _ = backward.plan(call.request(values), values)
    except Error:  # to be raised by the backward pass, if that is ever asked for
        return _Known(())
    read = executable.read_buffers()
    unread = [
        number
        for number, (name, it) in enumerate(zip(definition.operands, operands, strict=True))
        if isinstance(it, torch.Tensor) and name not in read and (it.ndim or it.is_cuda)
    ]
    return _Known(unread, None if definition.graph else scalars)


@functools.cache
def _element(dtype: Any, device: Any) -> Any:
    return torch.empty((), dtype=dtype, device=device)


def _kind(backward: Planner, operand: Any, symbols: dict[int, int] | None) -> Any:
    if isinstance(operand, torch.Tensor):
        shape = operand.shape
        if symbols is not None:
            shape = tuple([symbols.setdefault(size, -len(symbols)) for size in shape])
        return shape, operand.dtype, operand.device
    if as_scalar(operand) is not None:
        return type(operand)
    if is_static(backward.definition, operand):
        return static_key(operand)
    return np.shape(operand), getattr(operand, "dtype", None)
