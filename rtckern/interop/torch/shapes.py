"""Tensors without data: describing them, and making a call's results in their symbolic shapes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from rtckern.errors import BadValue, Error
from rtckern.interop.portable import PlannedCall, Portable
from rtckern.interop.torch.tensors import device_of
from rtckern.ir.dtypes import as_dtype
from rtckern.ir.shapes import memory_order
from rtckern.ops.indexing.shape_rules import Shaped
from rtckern.runtime.call import without_data
from rtckern.runtime.view import spec_at
from rtckern.transforms.call_type import NO_MODES, Modes
from rtckern.transforms.symbolic_shapes import symbolic_shapes

SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool

_UNKNOWN_SIZE = 64  # the example for a symbol that comes from data


class Symbols:
    @staticmethod
    def example(value: Any) -> Any:
        if not isinstance(value, SYMBOLS):
            return value
        node = value.node
        if node.hint is not None:
            return node.pytype(node.hint)
        known = node.expr.xreplace(node.shape_env.backed_var_to_val)
        ranges = {it: node.shape_env.var_to_range[it] for it in known.free_symbols}
        examples = {it: min(max(_UNKNOWN_SIZE, own.lower), own.upper) for it, own in ranges.items()}
        example = node.pytype(known.subs(examples))
        # A size of 0 or 1 would broadcast, or be dropped, and the real one may be larger.
        return 2 if isinstance(value, torch.SymInt) and example in (0, 1) else example

    @staticmethod
    def require_equal(first: Any, second: Any) -> None:
        if isinstance(first, SYMBOLS) or isinstance(second, SYMBOLS):
            torch._check(first == second)

    @staticmethod
    def pinned(value: Any) -> Any:
        if not isinstance(value, SYMBOLS):
            return value
        example, known = Symbols.example(value), value.node.pytype(value)
        if known != example:
            raise BadValue(f"the function needs {value}, which comes from data")
        return known


def example_of(value: Any) -> Any:
    """An operand, or `out=`, with numbers for its symbols and without its data."""
    if isinstance(value, list):
        return list(map(example_of, value))
    if not isinstance(value, torch.Tensor):
        return Symbols.example(value)
    view, dtype = without_data(None, (), value.dtype), as_dtype(value.dtype)
    strides = [Symbols.example(it) * dtype.itemsize for it in value.stride()]
    view.spec = spec_at(0, list(map(Symbols.example, value.shape)), strides, dtype)
    return view


@contextmanager
def naming_sizes_from_data(operands: Sequence[Any]) -> Iterator[None]:
    """A refusal may be about the example for such a size, and then it should say so."""
    try:
        yield
    except Error as error:
        symbols = (n for it in operands for n in getattr(it, "shape", ()) or [it])
        if unknown := [it for it in symbols if isinstance(it, SYMBOLS) and it.node.hint is None]:
            error.args = (
                f"{error} ({unknown[0]} comes from data, and {Symbols.example(unknown[0])} stood "
                "for it; torch._check can state its value or its bounds)",
            )
        raise


def has_symbols(operands: Sequence[Any]) -> bool:
    return any(isinstance(n, SYMBOLS) for it in operands for n in getattr(it, "shape", ()) or [it])


def describe(
    kernel: Portable, operands: Sequence[Any], keywords: Mapping[str, Any], modes: Modes = NO_MODES
) -> PlannedCall:
    given = {name: example_of(it) for name, it in keywords.items()}
    return kernel.describe(list(map(example_of, operands)), given, modes=modes)


def empty_results(
    kernel: Portable, operands: Sequence[Any], keywords: Mapping[str, Any]
) -> list[Any]:
    """Return those in `out=`, written operands that are returned, and new ones for the rest."""
    request, values, executable, _ = describe(kernel, operands, keywords)
    specs = [executable.specs[name] for name in executable.outputs]
    shapes: Sequence[Any] = [spec.shape for spec in specs]
    named = {
        name: Shaped(tuple(it.shape)) if isinstance(it, torch.Tensor) else it
        for name, it in zip(kernel.graph.operands, operands, strict=True)
    }
    if has_symbols(operands):
        example = kernel.dispatcher.planner.inference(request, values)
        shapes = symbolic_shapes(kernel.graph, example, named, Symbols)
    outs = keywords.get("out") or [None] * len(specs)
    given = dict(zip(kernel.graph.operands, operands, strict=True))
    outs = [given.get(name, out) for name, out in zip(executable.outputs, outs, strict=True)]
    device = device_of([*outs, *operands])
    return [
        torch.empty_permuted(
            shape,
            memory_order(spec.shape, [spec.strides]),
            dtype=getattr(torch, spec.dtype.name),
            device=device,
        )
        if out is None
        else out
        for out, shape, spec in zip(outs, shapes, specs, strict=True)
    ]
