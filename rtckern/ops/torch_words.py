"""torch's words for `axis` and `keepdims`. They are taken only where both libraries agree."""

import ast
from collections.abc import Mapping
from typing import Any

from rtckern.errors import BadType

TORCH_WORDS = {"dim": "axis", "keepdim": "keepdims"}

_EXTREMES = "returns the values and their indices; write axis= and keepdims= for the values alone"
_WITH_INDICES = "returns values and their indices; write axis= for the values alone"
_SPREADS = "divides by n - 1, and NumPy's by n; add correction=1 for torch's, or write axis="
_OTHER_MEANINGS = {
    "max": _EXTREMES,
    "min": _EXTREMES,
    **dict.fromkeys("sort median nanmedian cummax cummin".split(), _WITH_INDICES),
    "std": _SPREADS,
    "var": _SPREADS,
    "split": "takes the sections' sizes, and NumPy's their number or their bounds; write axis=",
}


def refuse_torch_meaning(name: str, keywords: Mapping[str, Any]) -> None:
    """Raise if a call that is written in torch's words would mean something else in torch."""
    if not (words := [word for word in TORCH_WORDS if word in keywords]):
        return
    if name in _OTHER_MEANINGS and keywords.keys().isdisjoint(("correction", "ddof")):
        raise BadType(f"{words[0]}= is torch's word, but torch's {name} {_OTHER_MEANINGS[name]}")
    dim = keywords.get("dim")
    axes = dim.elts if isinstance(dim, ast.Tuple | ast.List) else dim
    if isinstance(axes, tuple | list) and not axes:
        raise BadType(f"{name}: an empty dim= means every axis in torch, and none in NumPy")
