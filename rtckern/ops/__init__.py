"""The op table. Functions, parser names, docs and the listing all derive from it."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from rtckern.errors import BadExpression, suggestion
from rtckern.ops import (
    activations,
    arithmetic,
    basic,
    fills,
    logic,
    norms,
    reductions,
    scans,
    special,
    statistics,
    transcendental,
    tuples,
)
from rtckern.ops.indexing import arrangements, gathers, views, writes
from rtckern.ops.record import Op
from rtckern.ops.unfusable import WHY_UNFUSABLE

FAMILIES: dict[str, tuple[Op, ...]] = {
    "Arithmetic": arithmetic.OPS,
    "Comparisons, logic and bits": logic.OPS,
    "Signs, rounding and conversion": basic.OPS,
    "Transcendental functions": transcendental.OPS,
    "Special functions": special.OPS,
    "Activations": activations.OPS,
    "Fills and random numbers": fills.OPS,
    "Reductions": (*reductions.OPS, *statistics.OPS, *tuples.OPS),
    "Scans": scans.OPS,
    "Softmax and norms": norms.OPS,
    "Views": (*views.OPS, *arrangements.OPS),
    "Gathers and scatters": (*gathers.OPS, *writes.OPS),
}

# Every built-in op under each of its names, the internal ones included.
BUILTIN = {
    name: op for family in FAMILIES.values() for op in family for name in (op.name, *op.aliases)
}

PUBLIC = {name: op for name, op in BUILTIN.items() if op.public}

# What users' names mean: the public built-in ops, and over them the users' own.
VISIBLE = dict(PUBLIC)


def find_op(name: str) -> Op:
    if name not in VISIBLE:
        raise unknown_op(name)
    return VISIBLE[name]


def unknown_op(name: str) -> BadExpression:
    return BadExpression(f"there is no op {name[:100]!r}{hint_for(name, VISIBLE)}")


def hint_for(name: str, known: Iterable[str]) -> str:
    """Only a slip of the keys gets a suggestion: a like name seldom means the same."""
    if name in WHY_UNFUSABLE:
        return f": {WHY_UNFUSABLE[name]}"
    if name in np.__all__:
        return "; NumPy has one, but rtckern does not"
    return suggestion(name, [it for it in known if _is_slip(name[:100].lower(), it.lower())])


def _is_slip(typed: str, name: str) -> bool:
    """Whether a letter was added, dropped, changed or moved. Digits tell functions apart."""
    letters, wanted = Counter(typed), Counter(name)
    extra, missing = letters - wanted, wanted - letters
    most = 0 if any(map(str.isdigit, typed + name)) else 1
    return extra.total() <= most and missing.total() <= most
