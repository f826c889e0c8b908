"""Values while a graph is lowered, and the steps that convert them between dtypes."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rtckern.dtypes import FLOAT32, FLOAT64, DType
from rtckern.graph.nodes import Graph
from rtckern.graph.program import Argument, Kind, Step, fitted
from rtckern.graph.scalars import Fit, Values, exactly


class Value(NamedTuple):
    """What a node has become. It has a `step`, or is a host `node`, or is a weak `choice`."""

    dtype: DType  # nominal: a float16 value lives in a float
    step: int | None = None
    node: int | None = None
    choice: int | None = None
    is_weak: bool = False
    is_rounded: bool = True  # whether a narrow float holds a value of its nominal dtype


class Choice(NamedTuple):
    """`where` between weak values. It is built in whichever dtype its user needs."""

    condition: int
    if_true: Value
    if_false: Value


class Steps:
    """A growing list of steps, in which equal ones are merged."""

    def __init__(self, graph: Graph, constants: Values) -> None:
        self.steps: list[Step] = []
        self.arguments: dict[Argument, int] = {}
        self._graph = graph
        self._constants = constants
        self._places: dict[Step, int] = {}
        self._choices: list[Choice] = []
        self._chosen: dict[tuple[int, DType], int] = {}

    def add(self, step: Step) -> int:
        if step not in self._places:
            self._places[step] = len(self.steps)
            self.steps.append(step)
        return self._places[step]

    def compute(self, dtype: DType, code: str, *args: int, **more: Any) -> int:
        return self.add(Step(Kind.COMPUTE, dtype, args, code, **more))

    def select(self, dtype: DType, condition: int, if_true: int, if_false: int) -> int:
        args = condition, if_true, if_false
        return self.compute(dtype, "$0 ? $1 : $2", *args, name="where", carries_error=True)

    def literal(self, value: Any, dtype: DType) -> int:
        return self.add(Step(Kind.LITERAL, dtype, code=_literal(value, dtype.widened)))

    def defer_choice(self, choice: Choice) -> int:
        self._choices.append(choice)
        return len(self._choices) - 1

    def from_host(self, node: int, dtype: DType, fit: Fit, fit_to: DType | None = None) -> int:
        argument = Argument(node, dtype.widened, fit, fit_to or dtype.widened)
        if node in self._constants:
            return self.literal(fitted(self._graph, argument, self._constants[node]), dtype)
        slot = self.arguments.setdefault(argument, len(self.arguments))
        return self.add(Step(Kind.ARGUMENT, argument.dtype, slot=slot))

    def promoted(self, value: Value, dtype: DType, fit: Fit = exactly) -> int:
        """`value` in the compute type of `dtype`. Only weak integers are range-checked."""
        if value.choice is not None:
            return self._choose(value.choice, dtype)
        if value.node is not None and value.is_weak:
            return self.from_host(value.node, dtype, fit)
        step = value.step if value.node is None else self.from_host(value.node, value.dtype, fit)
        assert step is not None
        return self._cast(step, value.dtype, dtype)

    def converted(self, value: Value, dtype: DType) -> int:
        """`value` as astype converts it, short of the last rounding to a narrow float."""
        loses_kind = value.dtype.kind in "fc" and dtype.kind not in ("c", value.dtype.kind)
        if value.is_weak and (loses_kind or (value.dtype.kind == "f" and dtype.is_narrow)):
            if value.node in self._constants and dtype.is_narrow and not loses_kind:
                return self.literal(_round_to_odd(self._constants[value.node]), dtype)
            if value.choice is None or loses_kind:
                value = Value(value.dtype, self.promoted(value, value.dtype))
        return self.promoted(value, dtype)

    def rounded(self, step: int, dtype: DType) -> int:
        if not dtype.is_narrow:
            return step
        code = f"rounded<{dtype.storage}>($0)"
        return self.compute(dtype, code, step, name="rounded", rounds=True)

    def _cast(self, step: int, source: DType, target: DType) -> int:
        if source.compute == target.compute:
            return step
        if source.kind == "c" and target.kind not in "bc":
            return self._cast(self.compute(source.real, "$0.re", step), source.real, target)
        if target.kind == "b":
            code = f"$0 != {source.compute}(0)"
        elif source.kind == "c":
            code = f"{target.compute}($0.re, $0.im)"
        elif source.kind == "f" and target.is_integer:
            code = f"saturate<{target.compute}>($0)"
        elif source is FLOAT64 and target.is_narrow:
            code = "round_to_odd($0)"
        else:
            code = f"{target.compute}($0)"
        return self.compute(target, code, step, carries_error=target.kind == "f")

    def _choose(self, first: int, dtype: DType) -> int:
        waiting = [first]  # choices can nest deeper than Python recurses
        while (first, dtype) not in self._chosen:
            condition, *branches = self._choices[waiting[-1]]
            inner = [branch.choice for branch in branches if branch.choice is not None]
            if missing := [choice for choice in inner if (choice, dtype) not in self._chosen]:
                waiting += missing
                continue
            steps = [self.promoted(branch, dtype) for branch in branches]
            self._chosen[waiting.pop(), dtype] = self.select(dtype, condition, *steps)
        return self._chosen[first, dtype]


def instantiate(code: str, operands: Sequence[str], operand: DType, result: DType) -> str:
    """An op's code with placeholders for its operands, and C types for T, S, R and U."""
    words = {name: f"${position}" for position, name in enumerate(operands)}
    words |= {"T": operand.compute, "S": operand.storage, "R": result.storage}
    words["U"] = "u64" if operand.itemsize == 8 else "u32"
    return re.sub(r"(?<![.\w])[A-Za-z_]\w*", lambda word: words.get(word[0], word[0]), code)


def _round_to_odd(value: float) -> float:
    """A float32 that rounds to any narrower float just as `value` itself would."""
    with np.errstate(all="ignore"):
        near = np.float32(value)
    if float(near) != value and not near.view(np.uint32) & 1:
        near = np.nextafter(near, np.float32(math.copysign(math.inf, value - float(near))))
    return float(near)


def _literal(value: Any, dtype: DType) -> str:
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtype.kind == "c":
        part = dtype.real
        return f"{dtype.compute}({_literal(value.real, part)}, {_literal(value.imag, part)})"
    if dtype.is_integer:
        digits = str(value) if abs(value) < 1 << 63 else f"{value % (1 << 64)}ull"
        return digits if dtype.name == "int32" and value >= 0 else f"{dtype.compute}({digits})"
    if math.isfinite(value):
        # The fewest digits that give this float; `str` would follow NumPy's print options.
        digits = np.format_float_scientific(abs(dtype.numpy.type(value)))
        text = repr(float(digits)) + "f" * (dtype is FLOAT32)
    else:
        text = f"{'infinity' if math.isinf(value) else 'not_a_number'}<{dtype.compute}>()"
    return f"(-{text})" if math.copysign(1, value) < 0 else text
