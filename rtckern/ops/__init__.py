"""The op table. Functions, parser names, docs and the listing all derive from it."""

from rtckern.errors import BadExpression, suggestion
from rtckern.ops import (
    activations,
    arithmetic,
    basic,
    fills,
    logic,
    norms,
    reductions,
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
    hint = f": {WHY_UNFUSABLE[name]}" if name in WHY_UNFUSABLE else suggestion(name, VISIBLE)
    return BadExpression(f"there is no op {name[:100]!r}{hint}")
