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
    stand_ins: Mapping[int, Any]
    scalars: ScalarProgram | None = None  # whose guards must hold, if the function has any


_known: WeakKeyDictionary[Planner, dict[Hashable, tuple[_Known, ...]]] = WeakKeyDictionary()


def stand_ins(
    backward: Planner, operands: Sequence[Any], keywords: Mapping[str, Any]
) -> Mapping[int, Any]:
    """By position, one for each tensor of which `backward` needs only the shape and the dtype.

    `operands` are the forward's, and then its results in place of the upstream gradients.
    """
    known = _known.get(backward) or _known.setdefault(backward, {})
    key = *[_kind(backward, it) for it in operands], *keywords.items()
    for found in known.get(key, ()):
        if found.scalars is None or found.scalars.guards_hold(operands):
            return found.stand_ins
    return remember_another(known, key, _find(backward, operands, keywords)).stand_ins


def _find(backward: Planner, operands: Sequence[Any], keywords: Mapping[str, Any]) -> _Known:
    definition = backward.definition
    try:
        call = read_call(definition, operands, keywords)
        values = call.values
        (executable, scalars), _ = backward.plan(call.request(values), values)
    except Error:  # to be raised by the backward pass, if that is ever asked for
        return _Known({})
    read = executable.read_buffers()
    unread = {
        number: _element(it.dtype, it.device).expand(it.shape)
        for number, (name, it) in enumerate(zip(definition.operands, operands, strict=True))
        if isinstance(it, torch.Tensor) and name not in read and (it.ndim or it.is_cuda)
    }
    return _Known(unread, None if definition.graph else scalars)


@functools.cache
def _element(dtype: Any, device: Any) -> Any:
    return torch.empty((), dtype=dtype, device=device)


def _kind(backward: Planner, operand: Any) -> Any:
    if isinstance(operand, torch.Tensor):
        return operand.shape, operand.dtype, operand.device
    if as_scalar(operand) is not None:
        return type(operand)
    if is_static(backward.definition, operand):
        return static_key(operand)
    return np.shape(operand), getattr(operand, "dtype", None)
