"""Loops and lists change a draw's seed and offset. This is part of the random stream, a stored
format."""

from rtckern.frontend.calls import OpBuilder
from rtckern.frontend.text.reader import formula
from rtckern.ir.node import Node
from rtckern.ir.primitives import DOMAIN

_SHIFTED = "cast(offset, 'uint64') + cast(start, 'uint64')"
_MIXED_SEED = (
    "cast(seed, 'uint64') * 0xD1342543DE82EF95 + (cast(step, 'uint64') + 1) * 0x9E3779B97F4A7C15"
)


def draw_arguments(
    builder: OpBuilder, domain: Node, seed: Node, offset: Node, position: Node
) -> tuple[Node, ...]:
    """Return a draw's arguments. In a loop they end with its step, and outer loops' steps change
    the seed."""
    steps = []
    while domain.args and domain.args[-1].op is DOMAIN:
        value, role, domain = domain.args[0], domain.attrs.get("role"), domain.args[-1]
        if role == "step":
            steps.append(value)
        elif role == "start":
            offset = formula(builder, _SHIFTED, {"offset": offset, "start": value})
    for step in reversed(steps[1:]):
        seed = formula(builder, _MIXED_SEED, {"seed": seed, "step": step})
    return seed, offset, position, *steps[:1]
