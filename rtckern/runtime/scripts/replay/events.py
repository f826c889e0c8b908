"""What happens on one trip of a loop, in a form that the host can repeat without any launch."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rtckern.ir.dtypes import DType, as_dtype
from rtckern.ir.graph import bits_of
from rtckern.ir.script import Branch, Variable
from rtckern.runtime.executable import Executable
from rtckern.runtime.scripts.host_values import NUMBERS, is_array, without_weak
from rtckern.runtime.view import View

SLOT_BYTES = 16  # enough for any scalar


class Deviation(Exception):
    """A trip would not do what the logged one did."""


class Computed(NamedTuple):
    """The host gives some variables new values."""

    function: Callable[[Sequence[Any]], Sequence[Any]]
    inputs: Sequence[Variable]
    outputs: Sequence[Variable]

    def apply(self, values: list[Any]) -> None:
        results = self.function([values[variable] for variable in self.inputs])
        for variable, result in zip(self.outputs, results, strict=True):
            values[variable] = result


class Assigned(NamedTuple):
    """Some variables get the same objects on every round, such as a launch's result arrays."""

    constants: Mapping[Variable, Any]

    def apply(self, values: list[Any]) -> None:
        for variable, constant in self.constants.items():
            values[variable] = constant


class Expected(NamedTuple):
    """A launch or a branch assumes that a host number keeps its logged bits or truth value."""

    variable: Variable
    aspect: Callable[[Any], Hashable]
    expected: Hashable

    def apply(self, values: list[Any]) -> None:
        if self.aspect(values[self.variable]) != self.expected:
            raise Deviation


class Slots(NamedTuple):
    """Some numbers that change from trip to trip go to the device, each to a slot of its own."""

    function: Callable[[Sequence[Any]], Sequence[Any]]
    inputs: Sequence[Variable]
    dtypes: Sequence[DType]
    offset: int  # of the first

    def content(self, values: Sequence[Any]) -> bytes:
        numbers = zip(self.function([values[v] for v in self.inputs]), self.dtypes, strict=True)
        return b"".join(_packed(*pair).ljust(SLOT_BYTES) for pair in numbers)


class Launched(NamedTuple):
    executable: Executable
    values: Mapping[str, Any]
    views: Mapping[str, View]


class Tested(NamedTuple):
    """A branch has read its condition from the device."""

    branch: Branch
    condition: View
    answer: bool


HostEvent = Computed | Assigned | Expected
Event = HostEvent | Slots | Launched | Tested


class Trip(NamedTuple):
    start: Sequence[Any]  # the live variables as it began
    events: list[Event]

    def starts_with_same_arrays(self, other: "Trip") -> bool:
        return all(
            type(a) is type(b) and (not is_array(a) or without_weak(a) is without_weak(b))
            for a, b in zip(self.start, other.start, strict=True)
        )

    def starts_with_same_numbers(self, other: "Trip") -> bool:
        pairs = zip(self.start, other.start, strict=True)
        return all(bits_of(a) == bits_of(b) for a, b in pairs if isinstance(a, NUMBERS))


def _packed(number: Any, dtype: DType) -> bytes:
    if as_dtype(np.result_type(number)) is not dtype:  # as for the root of a negative float
        raise Deviation
    return dtype.numpy.type(number).tobytes()
