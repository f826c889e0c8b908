"""Pass gradients back through the calls of kernels that a script has made."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from rtckern.ir.dtypes import as_dtype
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.op_calls import builtin_caller
from rtckern.runtime.scripts.host_values import is_array
from rtckern.runtime.view import Library

# Takes a call's operands, its results' gradients, and which operands' gradients are wanted. None
# stands for each gradient that is missing.
Backward = Callable[[Sequence[Any], Sequence[Any], Sequence[bool]], Sequence[Any]]


class Called(NamedTuple):
    """This is one call of a kernel, as a gradient needs it."""

    backward: Backward
    operands: Sequence[Any]
    results: Sequence[Any]


class Gradients:
    """Sums the gradient of each array, under a number that stands for the array.

    The `active` ones depend on an array whose gradient is wanted."""

    def __init__(self, active: Collection[int], library: Library) -> None:
        self.sums: dict[int, Any] = {}
        self._active, self._add = active, builtin_caller("add", library)

    def add(self, array: int, gradient: Any) -> None:
        if array in self.sums:
            gradient = self._add.call([self.sums[array], gradient], {})
        self.sums[array] = gradient

    def pass_back(self, called: Called, operands: Sequence[int], results: Sequence[int]) -> None:
        """Turn the gradients of a call's results into those of its operands."""
        seeds = [self.sums.pop(result, None) for result in results]
        are_wanted = [operand in self._active for operand in operands]
        if not any(are_wanted) or all(seed is None for seed in seeds):
            return
        parts = called.backward(called.operands, seeds, are_wanted)
        for operand, part in zip(operands, parts, strict=True):
            if part is not None:
                self.add(operand, part)


def active_among(
    wanted: Iterable[int], calls: Iterable[tuple[Iterable[int], Iterable[int]]]
) -> set[int]:
    """Return the wanted arrays and all that depend on them. Each call is given as its operands and
    its float results."""
    active = set(wanted)
    for operands, results in calls:
        if not active.isdisjoint(operands):
            active.update(results)
    return active


def backward_of(
    dispatcher: Dispatcher,
    operands: Sequence[Any],
    seeds: Sequence[Any],
    are_wanted: Sequence[bool],
) -> list[Any]:
    names = tuple(itertools.compress(dispatcher.definition.operands, are_wanted))
    unused = tuple(number for number, seed in enumerate(seeds) if seed is None)
    backward = dispatcher.gradient(names, len(seeds), unused)
    given = [*operands, *(0.0 if seed is None else seed for seed in seeds)]
    parts = iter(results_of(backward.call(given, {})))
    return [next(parts) if is_wanted else None for is_wanted in are_wanted]


def results_of(returned: Any) -> tuple[Any, ...]:
    return returned if type(returned) is tuple else () if returned is None else (returned,)


def is_float_array(value: Any) -> bool:
    return is_array(value) and as_dtype(value.dtype).kind in "fc"
