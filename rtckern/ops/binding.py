"""Bind a call's arguments to an op's parameters, which may also go by other names."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from rtckern.errors import BadType
from rtckern.ir.op import Op
from rtckern.ops.torch_words import TORCH_WORDS, refuse_torch_meaning


def bind_op(op: Op, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments by name, with the defaults filled in."""
    if op.prepare:
        args, keywords = op.prepare(args, keywords)
    if keywords and not synonyms_of(op).keys().isdisjoint(keywords):
        refuse_torch_meaning(op.name, keywords)
        keywords = _without_synonyms(op, keywords)
    try:
        return op.binder.named(args, keywords)
    except TypeError as error:
        hint = arity_hint(op.name) if len(args) == 1 else ""
        raise BadType(f"{op.name}({op.parameters}): {error}{hint}") from None


@functools.lru_cache(maxsize=1024)
def synonyms_of(op: Op) -> Mapping[str, str]:
    """Return the parameter that each other keyword stands for."""
    has_axis = "axis" in op.signature.parameters and not op.custom
    return {**op.synonyms, **(TORCH_WORDS if has_axis else {})}


def arity_hint(name: str) -> str:
    """Return the end of a message about a missing operand."""
    return f"; the reduction is a{name}(x)" if name in ("max", "min") else ""


def _without_synonyms(op: Op, keywords: Mapping[str, Any]) -> dict[str, Any]:
    synonyms = synonyms_of(op)
    spellings: dict[str, str] = {}
    for word in keywords:
        if (other := spellings.setdefault(synonyms.get(word, word), word)) != word:
            synonym, name = (word, other) if word in synonyms else (other, word)
            raise BadType(f"{op.name}: {synonym}= is another name for {name}=; give only one")
    return {name: keywords[word] for name, word in spellings.items()}
