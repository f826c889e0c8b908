"""What loops and lists make of a draw. This is part of the random stream, a stored format."""

from rtckern.frontend.calls import OpBuilder
from rtckern.frontend.text.reader import formula
from rtckern.ir.node import Node
from rtckern.ir.primitives import FRAME

_SHIFTED = "cast(offset, 'uint64') + cast(start, 'uint64')"
_MIXED_SEED = (
    "cast(seed, 'uint64') * 0xD1342543DE82EF95 + (cast(step, 'uint64') + 1) * 0x9E3779B97F4A7C15"
)


def draw_arguments(
    builder: OpBuilder, frame: Node, seed: Node, offset: Node, position: Node
) -> tuple[Node, ...]:
    """In a loop they end with its step. The steps of the loops around that change the seed."""
    steps = []
    while frame.args and frame.args[-1].op is FRAME:
        value, role, frame = frame.args[0], frame.attrs.get("role"), frame.args[-1]
        steps += [value] * (role == "step")
        if role == "start":
            offset = formula(builder, _SHIFTED, {"offset": offset, "start": value})
    for step in reversed(steps[1:]):
        seed = formula(builder, _MIXED_SEED, {"seed": seed, "step": step})
    return seed, offset, position, *steps[:1]
