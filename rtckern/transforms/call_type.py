"""The passes know a call by its operands' types, and what it asks of its outputs."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from rtckern.ir.dtypes import DType
from rtckern.ir.shapes import Shape
from rtckern.ir.types import Type


class OutputType(NamedTuple):
    """The dtype, the shape and the options that a call asks of one output."""

    dtype: DType | None = None
    shape: Shape | None = None  # that of out=
    any_cast: bool = False
    accumulate: bool = False


class Modes(NamedTuple):
    """The process-wide settings that change how a call is planned."""

    checks_all: bool = False  # every index, even one whose element nothing uses
    is_deterministic: bool = False
    widens_totals: bool = False  # to float32, as torch's autocast does


NO_MODES = Modes()


class CallType(NamedTuple):
    operands: Mapping[str, Type]
    outputs: Sequence[OutputType] = ()
    shape: Shape | None = None  # from shape=
    moves_elements: bool = False
    modes: Modes = NO_MODES
    immutable: frozenset[str] = frozenset()  # the operands that `+=` does not write
    strides: Mapping[str, Shape] = MappingProxyType({})  # of the arrays, if the graph may ask
    fast_math: bool = False
    has_blas: bool = True  # whether a library may take the large products
    is_in_nest: bool = False  # whether it is part of a compiled loop, whose sizes may vary


CHECKS = "checks[]"  # the temporary whose store makes a kernel run the checks that no result needs


def output_name(number: int) -> str:
    return f"out[{number}]"
