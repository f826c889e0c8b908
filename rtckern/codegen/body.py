"""What one kernel does to one element, free of shapes and strides."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rtckern.dtypes import DTYPES, DType
from rtckern.graph.program import PLACEHOLDER, Kind, Reducer, Step


def accumulator(dtype: DType) -> DType:
    """What a reduction keeps its total in: at least 32 bits, or each step would trim it."""
    return DTYPES["int32"] if dtype.kind in "biu" and dtype.itemsize < 4 else dtype


class Input(NamedTuple):
    dtype: DType
    label: str
    is_iota: bool = False  # its value is its own offset, so it touches no memory


class Output(NamedTuple):
    dtype: DType
    value: str
    reducer: Reducer | None = None


class Stream(NamedTuple):
    type: str  # C, short of its last template argument
    position: int  # the input that counts positions
    keys: frozenset[int]  # the inputs that the seed and the offset come from


class Body(NamedTuple):
    name: str
    comment: tuple[str, ...]
    inputs: tuple[Input, ...]
    arguments: tuple[Input, ...]
    streams: tuple[Stream, ...]
    statements: tuple[str, ...]
    outputs: tuple[Output, ...]
    helpers: tuple[str, ...] = ()
    fast_math: bool = False

    def partial(self) -> "Body":
        """The same body, but its reductions store raw accumulators for `finishing` to combine."""
        outputs = (
            Output(out.reducer.dtype, out.value, out.reducer._replace(averages=False))
            if out.reducer
            else out
            for out in self.outputs
        )
        return self._replace(outputs=tuple(outputs))

    def finishing(self) -> "Body":
        reduced = [out for out in self.outputs if out.reducer]
        partials = (Input(out.reducer.dtype, "partial results") for out in reduced if out.reducer)
        return Body(
            "finish",
            ("Combines the partial results of a reduction.",),
            inputs=tuple(partials),
            arguments=(),
            streams=(),
            statements=(),
            outputs=tuple(out._replace(value=f"in{n}[lane]") for n, out in enumerate(reduced)),
        )


class Statements:
    """The C for some steps. `inputs` and `arguments` number the steps that come from outside."""

    def __init__(
        self,
        steps: Sequence[Step],
        order: Sequence[int],
        inputs: Mapping[int, int],
        arguments: Mapping[int, int],
    ) -> None:
        self.lines: list[str] = []
        self.streams: list[Stream] = []
        self.helpers: dict[str, None] = {}
        self.names: dict[int, str] = {}
        self._steps = steps
        self._inputs = inputs
        self._temporaries = 0
        self._sources: dict[int, frozenset[int]] = {}  # the inputs that each step depends on
        for place in order:
            step = steps[place]
            feeding = [{inputs[place]}] if place in inputs else map(self._sources.get, step.reads)
            self._sources[place] = frozenset().union(*filter(None, feeding))
            if place in inputs:
                self._declare(place, f"x{inputs[place]}", f"in{inputs[place]}[lane]")
            elif place in arguments:
                self.names[place] = f"args.scalar{arguments[place]}"
            elif step.kind is Kind.LITERAL:
                self.names[place] = step.code
            elif step.code == "$0":
                self.names[place] = self.names[step.args[0]]
            else:
                self._declare(place, f"t{self._temporaries}", self._expression(step))
                self._temporaries += 1

    def stored(self, place: int, storage: str) -> str:
        """A value that is about to be stored. Widening may rewrite a NaN, so an input that is
        already of that storage type is taken as it was loaded."""
        is_loaded = place in self._inputs and self._steps[place].dtype.storage == storage
        is_narrow = self._steps[place].dtype.is_narrow
        return f"in{self._inputs[place]}[lane]" if is_loaded and is_narrow else self.names[place]

    def _declare(self, place: int, name: str, value: str) -> None:
        self.names[place] = name
        self.lines.append(f"const {self._steps[place].dtype.compute} {name} = {value};")

    def _expression(self, step: Step) -> str:
        def narrowed(found: re.Match[str]) -> str:
            return f"{found[1]}({self.stored(step.args[int(found[2])], found[1])})"

        code = re.sub(r"\b(f16|bf16|e4m3|e5m2)\(\$(\d+)\)", narrowed, step.code)
        code = PLACEHOLDER.sub(lambda found: self.names[step.args[int(found[1])]], code)
        if step.kind is Kind.DRAW:
            stream = f"stream{len(self.streams)}"
            *keys, position = step.args
            sources = frozenset().union(*(self._sources[key] for key in keys))
            self.streams.append(Stream(step.helper, self._inputs[position], sources))
            return f"{stream}.{code}"
        if step.helper:
            self.helpers[step.helper] = None
        return code
