"""Dynamo traces these in the place of a call. It puts one node in its graph, and runs that on fake
tensors, where the ordinary call records an op."""

import enum
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake

from rtckern.errors import Error
from rtckern.interop.torch.entries import find_entry
from rtckern.interop.torch.outside_state import versions, watch
from rtckern.interop.torch.tensors import CAN_RECORD
from rtckern.util.pytree import leaves, map_leaves

_LITERALS = bool, int, float, complex, str, torch.dtype, type(None), type(...)
# A graph cannot hold these, so it names them.
_NAMED = type, enum.Enum, np.dtype, types.FunctionType

_PREFIX = "rtckern_object_"

# By name. Dynamo would not see a dictionary grow while it traces.
_objects = types.ModuleType("objects")


def call(entry: str, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Put a call in Dynamo's graph. One that is not on tensors alone breaks the graph, and runs
    outside."""
    if not CAN_RECORD:
        return _call_outside(entry, operands, keywords)
    kinds: set[str] = set()
    functions = []

    def for_graph(leaf: Any) -> Any:
        if isinstance(leaf, types.FunctionType):
            functions.append(_name_of(leaf))
        if isinstance(leaf, _NAMED):
            return _name_of(leaf)
        if isinstance(leaf, torch.Tensor):
            kinds.add("tensor")
        elif not isinstance(leaf, _LITERALS):
            kinds.add("other")
        return leaf

    args, named = map_leaves(for_graph, (tuple(operands), keywords))
    if "tensor" in kinds and "other" not in kinds and keywords.get("stream") is None:
        watched = _watch(entry, *functions)
        if not watched or getattr(versions, watched):
            return _call_in_graph(entry, args, named)
    return _call_outside(entry, operands, keywords)


def made(entry: str, expression: Any, **settings: Any) -> Any:
    """Make a kernel of text once, while Dynamo traces. Making one of a function breaks the
    graph."""
    if CAN_RECORD and isinstance(expression, str):
        return getattr(_objects, _name_of_made(entry, expression, **settings))
    return _call_outside(entry, [expression], settings)


@torch.compiler.disable
def _call_outside(entry: str, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
    return find_entry(entry)(*operands, **keywords)


@torch.compiler.allow_in_graph
def _call_in_graph(entry: str, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
    return _call_by_names(entry, operands, keywords)


@torch.compiler.disable
def _call_by_names(entry: str, *given: Any) -> Any:
    operands, keywords = map_leaves(_from_graph, given)
    try:
        return find_entry(entry)(*operands, **keywords)
    except Error as error:
        if not any(map(is_fake, leaves(given))):
            raise
        # Dynamo breaks its graph for this error, and the call on real tensors has the last word.
        raise NotImplementedError(str(error)) from error


def _from_graph(leaf: Any) -> Any:
    return getattr(_objects, leaf) if type(leaf) is str and leaf.startswith(_PREFIX) else leaf


@torch.compiler.assume_constant_result
def _name_of(value: Any) -> str:
    name = f"{_PREFIX}{id(value)}"
    setattr(_objects, name, value)
    return name


@torch.compiler.assume_constant_result
def _watch(entry: str, *functions: str) -> str:
    return watch(entry, tuple(map(_from_graph, functions)))


@torch.compiler.assume_constant_result
def _name_of_made(entry: str, text: str, **settings: Any) -> str:
    return _name_of(find_entry(entry)(text, **settings))
