"""The operand named `seed` may be a generator, or None for a fresh one."""

import os
from collections.abc import Sequence
from typing import Any

from rtckern.errors import BadType
from rtckern.frontend.definition import Definition
from rtckern.runtime.context import Context
from rtckern.runtime.libraries import imported_libraries
from rtckern.util.imports import is_instance


def with_seed(
    definition: Definition, operands: Sequence[Any], outs: Sequence[Any] = (), *, draws: bool = True
) -> Sequence[Any]:
    """Put a drawn seed in the place of a generator or None. With nothing to replace, `operands`
    itself comes back. Unless it `draws`, no generator moves."""
    if "seed" not in definition.operands:
        return operands
    position = definition.operands.index("seed")
    given = operands[position]
    if type(given) is int or not (given is None or _is_generator(given)):
        return operands
    seed = _draw(given, [*outs, *operands]) if draws and definition.may_use_seed else 0
    return [*operands[:position], seed, *operands[position + 1 :]]


def refuse_frozen_seed(definition: Definition, seeded: Sequence[Any], context: Context) -> None:
    """Refuse a seed that was drawn on the host during a capture: each replay would repeat it."""
    is_on_host = isinstance(seeded[definition.operands.index("seed")], int)
    is_captured = not context.is_host and context.device.is_capturing(context.stream)
    if is_on_host and is_captured and definition.may_use_seed:
        raise BadType(
            "a seed that is drawn during a graph capture would be the same in every replay; pass "
            "a seed, and as offset a 0-d device array that the graph advances"
        )


def _is_generator(value: Any) -> bool:
    if is_instance(value, "numpy.random", "Generator"):
        return True
    return any(library.is_generator(value) for library in imported_libraries())


def _draw(generator: Any, arrays: Sequence[Any]) -> Any:
    for library in imported_libraries():
        if (seed := library.draw_seed(generator, arrays)) is not None:
            return seed
    if generator is None:
        return int.from_bytes(os.urandom(8))
    return int(generator.integers(1 << 64, dtype="uint64"))
