"""A call's operands and keywords in the terms of an op's schema: text, tensors and sizes."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from rtckern.ir.json_text import from_json, to_json
from rtckern.ops.stored import decode_value, encode_value

_parsed = functools.lru_cache(maxsize=1024)(from_json)


class Packed(NamedTuple):
    text: str
    tensors: Sequence[Any]
    sizes: Sequence[Any]

    def unpack(self, written: Sequence[Any] = ()) -> tuple[list[Any], dict[str, Any]]:
        lists = {"tensor": self.tensors, "size": self.sizes, "written": written}
        operands, outs, keywords = _parsed(self.text)
        outs = {"out": [_value(lists, *out) for out in outs]} if outs else {}
        return [_value(lists, *operand) for operand in operands], keywords | outs


def pack(
    operands: Sequence[Any], keywords: Mapping[str, Any], written: Sequence[Any] = ()
) -> Packed:
    """Pack a call for an op. The `written` tensors go apart, and only there, even if they are read
    too."""
    lists: dict[str, list[Any]] = {"tensor": [], "size": []}
    places = {id(tensor): number for number, tensor in enumerate(written)}
    entry = functools.partial(_entry, lists, places)
    entries = (tuple(map(entry, values)) for values in (operands, keywords.get("out", ())))
    others = {name: value for name, value in keywords.items() if name != "out"}
    return Packed(to_json((*entries, others)), lists["tensor"], lists["size"])


# These two are no closures: one that calls itself is a cycle, which would keep the tensors alive.
def _entry(
    lists: Mapping[str, list[Any]], places: Mapping[int, int], value: Any
) -> tuple[str, Any]:
    if type(value) is list:
        return "list", tuple([_entry(lists, places, item) for item in value])
    if id(value) in places:
        return "written", places[id(value)]
    if not isinstance(value, torch.Tensor | torch.SymInt):
        return "value", encode_value(value)
    kind = "tensor" if isinstance(value, torch.Tensor) else "size"
    lists[kind].append(value)
    return kind, len(lists[kind]) - 1


def _value(lists: Mapping[str, Sequence[Any]], kind: str, entry: Any) -> Any:
    if kind == "list":
        return [_value(lists, *item) for item in entry]
    return decode_value(entry) if kind == "value" else lists[kind][entry]
