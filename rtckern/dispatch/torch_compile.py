"""What Dynamo traces in the place of a call. It puts one node in its graph, and runs that on fake
tensors, where the ordinary call records an op."""

import enum
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_leaves

from rtckern.adapters.torch_tensors import CAN_RECORD
from rtckern.dispatch.entries import find_entry
from rtckern.errors import Error

_LITERALS = bool, int, float, complex, str, slice, torch.dtype, type(None), type(...)
# A graph cannot hold these, so it names them.
_NAMED = type, enum.Enum, np.dtype, types.FunctionType

_PREFIX = "rtckern_object_"

# By name. Dynamo would not see a dictionary grow while it traces.
_objects = types.ModuleType("objects")


def call(entry: str, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Any call that is not on tensors alone breaks the graph, and runs as it does outside."""
    if not CAN_RECORD:
        return _call_outside(entry, operands, keywords)
    kinds: set[str] = set()
    given = _for_graph(tuple(operands), kinds)
    named = {name: _for_graph(it, kinds) for name, it in keywords.items()}
    if "tensor" in kinds and "other" not in kinds and keywords.get("stream") is None:
        return _call_in_graph(entry, given, named)
    return _call_outside(entry, operands, keywords)


def made(entry: str, expression: Any, **settings: Any) -> Any:
    """A kernel of text is made once, while Dynamo traces. That of a function breaks the graph."""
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
    operands, keywords = _from_graph(given)
    try:
        return find_entry(entry)(*operands, **keywords)
    except Error as error:
        if not any(map(is_fake, tree_leaves(given))):
            raise
        # Dynamo breaks its graph for this error, and the call on real tensors has the last word.
        raise NotImplementedError(str(error)) from error


def _from_graph(value: Any) -> Any:
    """A graph also has lists of its own class."""
    if isinstance(value, dict):
        return {name: _from_graph(it) for name, it in value.items()}
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(_from_graph, value))
    return getattr(_objects, value) if type(value) is str and value.startswith(_PREFIX) else value


def _for_graph(value: Any, kinds: set[str]) -> Any:
    if isinstance(value, (tuple, list)):
        parts = [_for_graph(it, kinds) for it in value]
        return parts if isinstance(value, list) else tuple(parts)
    if isinstance(value, _NAMED):
        return _name_of(value)
    if isinstance(value, torch.Tensor):
        kinds.add("tensor")
    elif not isinstance(value, _LITERALS):
        kinds.add("other")
    return value


@torch.compiler.assume_constant_result
def _name_of(value: Any) -> str:
    name = f"{_PREFIX}{id(value)}"
    setattr(_objects, name, value)
    return name


@torch.compiler.assume_constant_result
def _name_of_made(entry: str, text: str, **settings: Any) -> str:
    return _name_of(find_entry(entry)(text, **settings))
