"""The operand named `seed` may be a generator, or None for a fresh one."""

import os
from collections.abc import Sequence
from typing import Any

from rtckern.containers import is_instance
from rtckern.forking import imported
from rtckern.frontend.definition import Definition


def with_seed(
    definition: Definition, operands: Sequence[Any], outs: Sequence[Any] = (), *, draws: bool = True
) -> Sequence[Any]:
    """`operands` itself, if there is nothing to replace. Unless it `draws`, no generator moves."""
    if "seed" not in definition.operands:
        return operands
    position = definition.operands.index("seed")
    given = operands[position]
    is_numpys = is_instance(given, "numpy.random", "Generator")
    if not (given is None or is_numpys or is_instance(given, "torch", "Generator")):
        return operands
    tensors = [it for it in (*outs, *operands) if is_instance(it, "torch", "Tensor")]
    if not draws or (definition.graph and "seed" not in definition.graph.used_operands):
        seed = 0
    elif is_numpys:
        seed = int(given.integers(1 << 64, dtype="uint64"))
    elif tensors or given is not None:
        seed = imported("rtckern.interop.torch_seeds").draw_seed(given, tensors)
    else:
        seed = int.from_bytes(os.urandom(8))
    return [*operands[:position], seed, *operands[position + 1 :]]
