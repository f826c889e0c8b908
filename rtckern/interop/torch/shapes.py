"""Describe tensors without data, and make a call's results in their symbolic shapes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from rtckern.errors import Error
from rtckern.interop.portable import PlannedCall, Portable
from rtckern.interop.torch.symbols import SYMBOLS, example_value, result_shapes
from rtckern.interop.torch.tensors import device_of, torch_dtype
from rtckern.ir.dtypes import as_dtype
from rtckern.ir.shapes import memory_order
from rtckern.runtime.call import without_data
from rtckern.runtime.view import spec_at
from rtckern.transforms.call_type import NO_MODES, Modes


def example_of(value: Any) -> Any:
    """Return an operand, or `out=`, with numbers for its symbols and without its data."""
    if isinstance(value, list):
        return list(map(example_of, value))
    if not isinstance(value, torch.Tensor):
        return example_value(value)
    view, dtype = without_data(None, (), value.dtype), as_dtype(value.dtype)
    strides = [example_value(stride) * dtype.itemsize for stride in value.stride()]
    view.spec = spec_at(0, list(map(example_value, value.shape)), strides, dtype)
    return view


@contextmanager
def naming_sizes_from_data(operands: Sequence[Any]) -> Iterator[None]:
    """Add a note to a refusal that may be about the example value of a size that comes from
    data."""
    try:
        yield
    except Error as error:
        symbols = (n for operand in operands for n in getattr(operand, "shape", ()) or [operand])
        if unknown := [
            symbol for symbol in symbols if isinstance(symbol, SYMBOLS) and symbol.node.hint is None
        ]:
            error.args = (
                f"{error} ({unknown[0]} comes from data, and {example_value(unknown[0])} stood "
                "for it; torch._check can state its value or its bounds)",
            )
        raise


def has_symbols(operands: Sequence[Any]) -> bool:
    return any(
        isinstance(n, SYMBOLS)
        for operand in operands
        for n in getattr(operand, "shape", ()) or [operand]
    )


def describe(
    kernel: Portable, operands: Sequence[Any], keywords: Mapping[str, Any], modes: Modes = NO_MODES
) -> PlannedCall:
    given = {name: example_of(keyword) for name, keyword in keywords.items()}
    return kernel.describe(list(map(example_of, operands)), given, modes=modes)


def empty_results(
    kernel: Portable, operands: Sequence[Any], keywords: Mapping[str, Any]
) -> list[Any]:
    """Return those in `out=`, written operands that are returned, and new ones for the rest."""
    request, _, planned = describe(kernel, operands, keywords)
    names = planned.interface.results
    given = dict(zip(kernel.graph.operands, operands, strict=True))
    outs = keywords.get("out") or [None] * len(names)
    results = [given.get(name, out) for name, out in zip(names, outs, strict=True)]
    shapes = result_shapes(kernel.graph, request, operands) if has_symbols(operands) else None
    device = device_of([*results, *operands])
    for number, name in enumerate(names):
        if spec := planned.new_arrays.get(name):
            results[number] = torch.empty_permuted(
                shapes[number] if shapes else spec.shape,
                memory_order(spec.shape, [spec.strides]),
                dtype=torch_dtype(spec.dtype),
                device=device,
            )
    return results
