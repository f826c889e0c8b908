"""A call on tensors that torch traces or transforms, as a call of one of its ops."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import torch

from rtckern.errors import BadType, BadValue
from rtckern.interop.portable import Portable, plain_keywords, traced
from rtckern.interop.torch import ops as torch_ops
from rtckern.interop.torch.shapes import describe, empty_results, example_of, naming_sizes_from_data
from rtckern.interop.torch.symbols import SYMBOLS, pinned
from rtckern.interop.torch.tensors import device_of, is_old_batch, refuse_exotic
from rtckern.ir.dtypes import as_scalar
from rtckern.ir.node import toposort
from rtckern.ir.primitives import GUARD, OPERAND
from rtckern.runtime.arguments import Options, read_options
from rtckern.runtime.call import is_static
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.lists.arguments import Lists, at_position
from rtckern.runtime.lists.foreach import Foreach
from rtckern.runtime.recording import unfollowed_write
from rtckern.runtime.seeds import with_seed
from rtckern.transforms.call_type import Modes


def record(dispatcher: Dispatcher, given: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    if any(isinstance(value, torch.Tensor) and is_old_batch(value) for value in given):
        return _record_old_batch(dispatcher, given, keywords)
    with naming_sizes_from_data(given):
        return _record(dispatcher, given, keywords)


def _record(dispatcher: Dispatcher, given: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    options = read_options(keywords)
    outs, keywords = list(options.outs or ()), plain_keywords(options)
    given = with_seed(dispatcher.definition, given, outs)
    kernel, operands = _traced(dispatcher, given, outs, options)
    tensors = [value for value in (*outs, *operands) if isinstance(value, torch.Tensor)]
    kernel, operands = _without_symbolic_floats(kernel, operands, device_of(tensors))
    assigned = _assigned(kernel, operands)
    if dispatcher.definition.follows_autocast and options.out_dtype is None:
        keywords |= _for_autocast(kernel, operands, {**keywords, "out": outs or None}, tensors)
    if not (assigned or options.has_outs):
        return torch_ops.call(kernel, operands, keywords)
    if _needs_gradient(tensors):
        raise unfollowed_write(kernel.graph.writes[0][0] if assigned else None)
    _refuse_overlap(kernel, operands)
    results = empty_results(kernel, operands, {**keywords, "out": outs or None})
    outs = _without_operands(results, outs, assigned)
    torch_ops.write(kernel, operands, {**keywords, "out": outs}, _distinct([*assigned, *results]))
    return results


def _record_old_batch(
    dispatcher: Dispatcher, given: Sequence[Any], keywords: Mapping[str, Any]
) -> list[Any]:
    """Record a call on batches of torch's older vmap. That knows no custom op, so `torch.func.vmap`
    takes them over."""
    level = torch._C._vmapmode_increment_nesting() - 1
    torch._C._vmapmode_decrement_nesting()
    level = max(level, 1)  # a GPU's backward pass runs on another thread, which counts from 0
    batches = {
        number: torch._remove_batch_dim(value, level, 1, 0)
        for number, value in enumerate(given)
        if isinstance(value, torch.Tensor) and is_old_batch(value)
    }
    if any(map(is_old_batch, batches.values())):
        raise BadType("vectorize=True cannot be nested; use torch.func.jacrev")

    def call(examples: Mapping[int, Any]) -> list[Any]:
        return record(
            dispatcher, [examples.get(n, value) for n, value in enumerate(given)], keywords
        )

    return [torch._add_batch_dim(result, 0, level) for result in torch.func.vmap(call)(batches)]


def _for_autocast(
    kernel: Portable, operands: Sequence[Any], keywords: Mapping[str, Any], tensors: Sequence[Any]
) -> dict[str, Any]:
    """Return out_dtype= for what autocast widens, since the graph may run with autocast off."""
    if not torch.is_autocast_enabled("cuda" if device_of(tensors).type == "cuda" else "cpu"):
        return {}
    plain = describe(kernel, operands, keywords).planned
    widened = describe(kernel, operands, keywords, Modes(widens_totals=True)).planned
    specs = [
        (plain.new_arrays.get(name), widened.new_arrays.get(name))
        for name in plain.interface.results
    ]
    dtypes = tuple(
        wide.dtype.name if usual and wide and wide.dtype is not usual.dtype else None
        for usual, wide in specs
    )
    return {"out_dtype": dtypes} if any(dtypes) else {}


def record_list(foreach: Foreach, lists: Lists, keywords: Mapping[str, Any]) -> list[Any] | None:
    """Record a list as one op. Return None if that would hide a gradient or a transform, or needs
    several kernels."""
    tensors = [item for item in lists.items() if isinstance(item, torch.Tensor)]
    varying = (item for operand in lists.operands if type(operand) is list for item in operand)
    if (
        _needs_gradient(tensors)
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_any_autocast_enabled()
        or any(isinstance(item, torch.SymFloat) for item in varying)
    ):
        return None
    options = read_options(keywords)
    keywords, entries = plain_keywords(options), []
    for number in range(lists.length):
        with at_position(number):
            outs = lists.outs_of(number)
            entries.append(_traced(foreach.dispatcher, lists.entry(number), outs, options))
    kernels, rows = zip(*entries, strict=True)
    if len(set(kernels)) > 1 or kernels[0].graph.returned_operands:
        return None
    columns = zip(lists.operands, zip(*rows, strict=True), strict=True)
    operands = [list(column) if type(operand) is list else column[0] for operand, column in columns]
    kernel, operands = _without_symbolic_floats(kernels[0], operands, device_of(tensors))
    lists, each = lists._replace(operands=operands), []
    for number in range(lists.length):
        with at_position(number):
            entry_keywords = {**keywords, "out": lists.outs_of(number) or None}
            _refuse_overlap(kernel, lists.entry(number))
            each.append(empty_results(kernel, lists.entry(number), entry_keywords))
    results = foreach.by_output(lists, keywords, each, _empty_totals)
    written = _distinct(Lists(_assigned(kernel, operands), results, lists.length).items())
    torch_ops.write(
        kernel, operands, {**keywords, "out": results, torch_ops.FOREACH: True}, written
    )
    return results


def _without_operands(results: Sequence[Any], given: Sequence[Any], assigned: Sequence[Any]) -> Any:
    """Return out= for the op. A written operand that is returned as it is needs no entry."""
    operands = set(map(id, assigned))
    pairs = zip(results, given or [None] * len(results), strict=True)
    return [None if out is None and id(result) in operands else result for result, out in pairs]


def _refuse_overlap(kernel: Portable, operands: Sequence[Any]) -> None:
    """Refuse operands that may overlap. The op may get a clone of what it writes, and could not
    tell."""
    named = dict(zip(kernel.graph.operands, operands, strict=True))
    for written, read in kernel.graph.apart:
        is_tensor = isinstance(named[read], torch.Tensor)
        if is_tensor and torch._C._is_alias_of(named[written], named[read]):
            raise BadValue(
                f"{read} is read after {written} is written, and they may overlap; pass a copy as "
                f"{read}, or take both from one argument inside the function"
            )


def _empty_totals(totals: Sequence[Any]) -> Any:
    dtype = reduce(torch.promote_types, (total.dtype for total in totals))
    return totals[0].new_empty(len(totals), dtype=dtype)


def _assigned(kernel: Portable, operands: Sequence[Any]) -> list[Any]:
    return [operands[kernel.graph.operands.index(name)] for name, _ in kernel.graph.writes]


def _needs_gradient(tensors: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _distinct(tensors: Iterable[Any]) -> list[Any]:
    return list({id(tensor): tensor for tensor in tensors}.values())


def _traced(
    dispatcher: Dispatcher, given: Sequence[Any], outs: list[Any], options: Options
) -> tuple[Portable, list[Any]]:
    """Return the kernel of a call, and its operands with 0 for each static."""
    definition, keywords = dispatcher.definition, plain_keywords(options)
    operands = list(map(_with_fixed_parts, given))
    tensors = [value for value in (*outs, *operands) if isinstance(value, torch.Tensor)]
    for tensor in tensors:
        refuse_exotic(tensor)
    for name, value in (
        *zip(definition.operands, operands, strict=True),
        *(("out=", out) for out in outs),
    ):
        is_scalar = isinstance(value, SYMBOLS) or as_scalar(value) is not None
        if not (
            isinstance(value, torch.Tensor)
            or value is None
            or is_scalar
            or is_static(definition, value)
        ):
            raise BadType(f"{name} is a {type(value).__name__}; torch's graphs need a tensor there")
    if options.shape is not None and not any(
        tensor.ndim or not tensor.is_cpu for tensor in tensors
    ):
        raise BadType("with shape= the result is no tensor; pass a tensor as out= instead")

    examples = list(map(example_of, operands))
    kernel, are_static = traced(dispatcher, examples, {**keywords, "out": example_of(outs) or None})
    return kernel, [
        0 if is_set else operand for operand, is_set in zip(operands, are_static, strict=True)
    ]


def _with_fixed_parts(operand: Any) -> Any:
    """Pin the symbols in a tuple. A function gets one as it is, so the graph holds only for its
    values."""
    if isinstance(operand, tuple) and any(isinstance(item, SYMBOLS) for item in operand):
        return tuple(map(pinned, operand))
    return bool(operand) if isinstance(operand, torch.SymBool) else operand


def _without_symbolic_floats(
    kernel: Portable, operands: Sequence[Any], device: Any
) -> tuple[Portable, list[Any]]:
    """Turn each symbolic float into a 0-d tensor, unless Python has needed its value. torch would
    compile again for each value of a float that an op takes."""
    if not any(isinstance(operand, torch.SymFloat) for operand in operands):
        return kernel, list(operands)
    guarded = toposort(assertion for assertion in kernel.graph.assertions if assertion.op is GUARD)
    needed = {node.attrs["index"] for node in guarded if node.op is OPERAND}
    fixed = [
        float(operand) if number in needed and isinstance(operand, torch.SymFloat) else operand
        for number, operand in enumerate(operands)
    ]
    are_weak = [isinstance(value, torch.SymFloat) for value in fixed]
    return kernel.weakened(are_weak), [
        torch.ones((), dtype=torch.float64, device=device) * value if is_weak else value
        for value, is_weak in zip(fixed, are_weak, strict=True)
    ]
