"""What scheduling gives: launches, and the temporaries that they need."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rtckern.ir.faults import Fault, number_of
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.stage import Stage, Stride
from rtckern.schedule.layout import Layout


class Parameter(NamedTuple):
    """A named address or scalar, plus a number; or that number alone."""

    name: str | None
    plus: int = 0

    def value(self, values: Mapping[str, Any]) -> Any:
        base = values[self.name] if self.name else 0
        return base + self.plus if self.plus else base


class Launch(NamedTuple):
    stage: Stage
    layout: Layout

    def parameters(self, specs: Mapping[str, ArraySpec]) -> list[Parameter]:
        """The addresses and the scalars that it is given, in order."""
        stage, found = self.stage, []
        are_iotas = [it.is_iota for it in stage.body.inputs] + [False] * len(stage.writes)
        for access, is_iota in zip((*stage.reads, *stage.writes), are_iotas, strict=True):
            offset = access.offset(spec := specs[access.buffer])
            if is_iota:  # it counts elements, and those of a table from its address
                offset = offset // spec.dtype.itemsize % (1 << 64)
            found.append(
                Parameter(None if is_iota and access.is_indirect else access.buffer, offset)
            )
        for it in stage.arguments:
            if isinstance(it, Stride):
                spec = specs[it.buffer]
                found.append(Parameter(None, spec.strides[it.axis] // spec.dtype.itemsize))
            elif isinstance(it, Fault):
                found.append(Parameter(None, number_of(it)))
            else:
                found.append(Parameter(it) if isinstance(it, str) else Parameter(None, it))
        return found


class Schedule(NamedTuple):
    launches: list[Launch]
    temporaries: dict[str, ArraySpec]  # with the partial results of split reductions
    is_too_long: bool = False  # whether it reads rows again because they cannot stay on the chip
