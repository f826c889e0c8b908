"""Which tensors autograd must save: those that the backward pass reads."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from rtckern.errors import Error
from rtckern.frontend.trace import static_key
from rtckern.ir.dtypes import as_scalar
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.sizes import SizeProgram, SizeTrace, if_traceable
from rtckern.runtime.call import Request, is_static, read_call
from rtckern.runtime.planner import Planner
from rtckern.transforms.scalars import ScalarProgram
from rtckern.util.memo import remember_another


class _Unread(NamedTuple):
    """A view may leave out an operand at some sizes or bounds, and read it at others."""

    positions: Sequence[int]
    scalars: ScalarProgram  # whose guards must hold


class _Memo(NamedTuple):
    by_sizes: dict[Hashable, tuple[_Unread, ...]]
    by_ranks: dict[Hashable, tuple[tuple[_Unread, SizeProgram], ...]]  # for where its guards hold


_memos: WeakKeyDictionary[Planner, _Memo] = WeakKeyDictionary()


def stand_ins(
    backward: Planner, operands: Sequence[Any], keywords: Mapping[str, Any]
) -> Mapping[int, Any]:
    """By position, one for each tensor of which `backward` needs only the shape and the dtype.

    `operands` are the forward's, and then its results in place of the upstream gradients.
    """
    memo = _memos.get(backward) or _memos.setdefault(backward, _Memo({}, {}))
    key = *[_kind(backward, it) for it in operands], *keywords.items()
    try:
        known = (it for it in memo.by_sizes.get(key, ()) if it.scalars.guards_hold(operands))
        found = next(known, None) or remember_another(
            memo.by_sizes, key, _find(backward, operands, keywords, memo)
        )
    except Error:  # to be raised by the backward pass, if that is ever asked for
        found = remember_another(memo.by_sizes, key, _Unread((), ScalarProgram((), ())))
    unread = ((number, operands[number]) for number in found.positions)
    return {
        number: _element(it.dtype, it.device).expand(it.shape)
        for number, it in unread
        if isinstance(it, torch.Tensor) and (it.ndim or it.is_cuda)
    }


def _find(
    backward: Planner, operands: Sequence[Any], keywords: Mapping[str, Any], memo: _Memo
) -> _Unread:
    call = read_call(backward.definition, operands, keywords)
    request = call.request(values := call.values)
    kinds = [(it.dtype, len(it.shape)) if type(it) is ArraySpec else it for it in request.operands]
    key, integers = (*kinds, request.shape), _integers(request, values)
    for (positions, general), program in memo.by_ranks.get(key, ()):
        numbers = program.run(integers)
        if numbers and (scalars := general.with_numbers(numbers[0])).guards_hold(values):
            return _Unread(positions, scalars)

    (executable, scalars, _), _ = backward.plan(request, values)
    read = executable.read_buffers()
    names = enumerate(backward.definition.operands)
    found = _Unread([number for number, name in names if name not in read], scalars)
    with if_traceable(backward.definition.name):
        remember_another(memo.by_ranks, key, (found, _traced(backward, request, values)))
    return found


def _integers(request: Request, values: Sequence[Any]) -> list[int]:
    sizes = [size for it in request.operands if type(it) is ArraySpec for size in it.shape]
    return sizes + [it for it in values if type(it) is int]


def _traced(backward: Planner, request: Request, values: Sequence[Any]) -> SizeProgram:
    """From `_integers` to the scalar program's numbers, wherever the same operands are read."""
    trace = SizeTrace(_integers(request, values))
    inputs: Any = iter(trace.inputs)
    operands = [
        it._replace(shape=tuple([next(inputs) for _ in it.shape])) if type(it) is ArraySpec else it
        for it in request.operands
    ]
    traced = [next(inputs) if type(it) is int else it for it in values]
    resized = request._replace(operands=tuple(operands))
    executable, numbers = backward.resize(request, values, resized, traced)
    executable.read_buffers()  # for the guards that it leaves
    return trace.program([numbers])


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
