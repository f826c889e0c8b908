"""Find the tensors that autograd must save: those that the backward pass reads."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from rtckern.errors import Error
from rtckern.frontend.trace import static_key
from rtckern.ir.dtypes import as_scalar
from rtckern.runtime.call import is_static, read_call
from rtckern.runtime.planner import Planner, Purpose
from rtckern.transforms.scalars import ScalarProgram, Scalars
from rtckern.util.memo import remember_another


class _Unread(NamedTuple):
    """The operands that a plan does not read. A view may skip one at some sizes, and read it at
    others."""

    positions: Sequence[int]
    scalars: Scalars  # whose guards must hold


_NOTHING = _Unread((), Scalars(ScalarProgram((), ())))
_memos: WeakKeyDictionary[Planner, dict[Hashable, tuple[_Unread, ...]]] = WeakKeyDictionary()


def stand_ins(
    backward: Planner, operands: Sequence[Any], keywords: Mapping[str, Any]
) -> Mapping[int, Any]:
    """Return a stand-in, by position, for each tensor whose shape and dtype are all that `backward`
    needs.

    `operands` are the forward's, and then its results in place of the upstream gradients.
    """
    memo = _memos.setdefault(backward, {})
    key = *[_kind(backward, operand) for operand in operands], *keywords.items()
    try:
        known = (entry for entry in memo.get(key, ()) if entry.scalars.guards_hold(operands))
        unused = next(known, None) or remember_another(
            memo, key, _find(backward, operands, keywords)
        )
    except Error:  # to be raised by the backward pass, if that is ever asked for
        unused = remember_another(memo, key, _NOTHING)
    unread = ((number, operands[number]) for number in unused.positions)
    return {
        number: _element(operand.dtype, operand.device).expand(operand.shape)
        for number, operand in unread
        if isinstance(operand, torch.Tensor) and (operand.ndim or operand.is_cuda)
    }


def _find(backward: Planner, operands: Sequence[Any], keywords: Mapping[str, Any]) -> _Unread:
    call = read_call(backward.definition, operands, keywords)
    planned, _ = backward.plan(call.request(values := call.values), values, Purpose.DESCRIPTION)
    names, reads = enumerate(backward.definition.operands), planned.interface.reads
    return _Unread([number for number, name in names if name not in reads], planned.scalars)


@functools.cache
def _element(dtype: Any, device: Any) -> Any:
    return torch.zeros((), dtype=dtype, device=device)


def _kind(backward: Planner, operand: Any) -> Any:
    if isinstance(operand, torch.Tensor):
        return operand.shape, operand.dtype, operand.device
    if as_scalar(operand) is not None:
        return type(operand)
    if is_static(backward.definition, operand):
        return static_key(operand)
    return np.shape(operand), getattr(operand, "dtype", None)
