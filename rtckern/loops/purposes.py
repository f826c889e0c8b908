"""What a loop is compiled for."""

import enum
from typing import NamedTuple

from rtckern.ir.script import Variable


class Purpose(enum.Enum):
    IN_PLACE = enum.auto()
    RECORDED = enum.auto()  # as the forward pass of a gradient
    COUNTING = enum.auto()  # only to count a loop's trips, before it is recorded


class Output(NamedTuple):
    """An array that a loop leaves behind."""

    variable: Variable
    leaf: int | None  # its place in a list's items; None for the new value of a written input


class Backward(NamedTuple):
    """The gradients of some inputs. Further inputs hold those of some outputs, and some outputs
    themselves."""

    wanted: tuple[Variable, ...]
    seeds: tuple[tuple[Variable, Output], ...]
    kept: tuple[tuple[Variable, Output], ...]
