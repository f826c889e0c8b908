"""The operand named `seed` may be a generator, or None for a fresh one."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from rtckern.containers import is_instance
from rtckern.errors import BadType
from rtckern.forking import imported, reset_in_child
from rtckern.frontend.definition import Definition
from rtckern.runtime.context import Context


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
    seed = _draw(given, [*outs, *operands]) if draws and _uses_seed(definition) else 0
    return [*operands[:position], seed, *operands[position + 1 :]]


def refuse_frozen_seed(definition: Definition, seeded: Sequence[Any], context: Context) -> None:
    """A seed that `with_seed` has drawn on the host would be the same in each replay of a graph."""
    is_on_host = isinstance(seeded[definition.operands.index("seed")], int)
    is_captured = not context.is_host and context.device.is_capturing(context.stream)
    if is_on_host and is_captured and _uses_seed(definition):
        raise BadType(
            "a seed that is drawn during a graph capture would be the same in every replay; pass "
            "a seed, and as offset a 0-d device array that the graph advances"
        )


def _uses_seed(definition: Definition) -> bool:
    return definition.graph is None or "seed" in definition.graph.used_operands


def _draw(generator: Any, arrays: Sequence[Any]) -> Any:
    if "jax" in sys.modules and imported("rtckern.adapters.jax_arrays").is_staging():
        raise BadType(
            "a seed that is drawn while JAX traces would be the same in every run; pass one, "
            "such as seed=jax.random.bits(key)"
        )
    if is_instance(generator, "numpy.random", "Generator"):
        return int(generator.integers(1 << 64, dtype="uint64"))
    if "torch" not in sys.modules:
        return int.from_bytes(os.urandom(8))
    tensors = [it for it in arrays if is_instance(it, "torch", "Tensor")]
    # Even a call without tensors draws from torch, so that checkpointing can repeat it.
    seed = imported("rtckern.interop.torch_seeds").draw_seed(generator, tensors)
    return seed if tensors or generator is not None else seed ^ _fork_salt


def _renew_salt() -> None:
    global _fork_salt
    _fork_salt = int.from_bytes(os.urandom(8))


_fork_salt = 0  # forked workers inherit one state of torch's generator, and must not share seeds
reset_in_child(_renew_salt)
