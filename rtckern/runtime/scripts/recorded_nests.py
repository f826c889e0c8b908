"""A compiled loop as one step of a gradient: it writes none of its inputs, and has a backward."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from rtckern.errors import BadType
from rtckern.ir.dtypes import as_dtype
from rtckern.ir.lists import Appended, Rows
from rtckern.ir.script import Variable
from rtckern.loops.purposes import Backward, Output, Purpose
from rtckern.loops.reverse.partials import has_gradient
from rtckern.runtime.context import Context
from rtckern.runtime.scripts.arrays import copy_of
from rtckern.runtime.scripts.host_values import Weak, is_array, without_weak
from rtckern.runtime.scripts.linked_nests import NestCall, Outcome
from rtckern.runtime.scripts.nests import NestRunner

# The variables that stand for upstream gradients, and for kept outputs, count down from these.
_FIRST_SEED, _FIRST_KEPT = -1 << 20, -2 << 20

# Has the host drive the loop from some inputs. It returns the new values of some written ones, and
# then all the variables.
ByHost = Callable[[Mapping[Variable, Any], Sequence[Variable]], tuple[Sequence[Any], Sequence[Any]]]


class RecordedNest:
    """Its methods take the arrays of the `variables`, since it must keep none alive itself.

    `unset` are the written inputs whose old values do not matter."""

    def __init__(
        self,
        runner: NestRunner,
        call: NestCall,
        owned: frozenset[Variable],
        unset: Collection[Variable],
        by_host: ByHost,
    ) -> None:
        self._runner, self._context, self._by_host = runner, call.context, by_host
        self._owned, self._unset = owned, unset
        self.variables = list(call.linked.inputs.values())
        self.written = call.linked.written_variables
        positions = {id(call.given[variable]): n for n, variable in enumerate(self.variables)}
        self._positions = {v: positions[id(x)] for v, x in call.given.items() if is_array(x)}
        self._numbers = {v: None if is_array(x) else x for v, x in call.given.items()}
        self._are_weak = [type(call.given[variable]) is Weak for variable in self.variables]
        self._outputs: list[Output] = []
        self._kept: list[Output] = []
        self._outcome: list[Outcome] = []

    def forward(self, arrays: Sequence[Any]) -> list[Any]:
        """Return the new values of the written inputs, and then the arrays among the results."""
        arrays = list(arrays)
        for variable in self.written:
            position, is_set = self._positions[variable], variable not in self._unset
            arrays[position] = copy_of(arrays[position], self._context, is_set)
        call = self._call(self._given(arrays), Purpose.RECORDED)
        self._outcome.append(outcome := call.launch())
        by_output = {Output(v, None): arrays[self._positions[v]] for v in self.written}
        for output, array in _arrays_in(outcome.values).items():
            if not any(array is other for other in (*arrays, *by_output.values())):
                by_output[output] = array
        self._outputs = list(by_output)
        self._kept = [output for output in by_output if output in call.linked.kept]
        return list(by_output.values())

    def kept_among(self, results: Sequence[Any]) -> list[Any]:
        """Return the results that the backward pass reads."""
        return [results[self._outputs.index(output)] for output in self._kept]

    def take_outcome(self) -> Outcome:
        return self._outcome.pop()

    def backward(
        self,
        kept: Sequence[Any],
        arrays: Sequence[Any],
        seeds: Sequence[Any],
        are_wanted: Sequence[bool],
    ) -> list[Any]:
        """Return each wanted array's gradient, and else None. An unused output's seed is None."""
        each = zip(self.variables, arrays, are_wanted, strict=True)
        wanted = tuple(
            v for v, x, is_wanted in each if is_wanted and has_gradient(as_dtype(x.dtype))
        )
        present = [pair for pair in zip(self._outputs, seeds, strict=True) if pair[1] is not None]
        given = {_FIRST_SEED - n: seed for n, (_, seed) in enumerate(present)}
        seeded = tuple(zip(given, (output for output, _ in present), strict=True))
        finals = {_FIRST_KEPT - n: array for n, array in enumerate(kept)}
        request = Backward(wanted, seeded, tuple(zip(finals, self._kept, strict=True)))
        outcome = self._call(self._given(arrays) | given | finals, request).launch()
        return [outcome.values.get(variable) for variable in self.variables]

    def by_host(self, arrays: Sequence[Any]) -> list[Any]:
        """Return the same as `forward` by the host's loop, which can be differentiated twice."""
        written, values = self._by_host(self._given(arrays), self.written)
        by_output = dict(zip((Output(v, None) for v in self.written), written, strict=True))

        def result(output: Output) -> Any:
            value, leaf = values[output.variable], output.leaf
            if leaf is None or type(value) is not Appended:
                return without_weak(value)
            return self._context.library.stack([without_weak(item[leaf]) for item in value.items])

        return [
            by_output[output] if output in by_output else result(output) for output in self._outputs
        ]

    def _given(self, arrays: Sequence[Any]) -> dict[Variable, Any]:
        held = [
            Weak(x) if is_weak else x for x, is_weak in zip(arrays, self._are_weak, strict=True)
        ]
        return self._numbers | {variable: held[n] for variable, n in self._positions.items()}

    def _call(self, given: Mapping[Variable, Any], purpose: Purpose | Backward) -> NestCall:
        if call := self._runner.call_for(given, self._owned, self._context, purpose):
            return call
        raise BadType("a loop's gradient does not fit in one kernel; split the loop")


def on_copies(
    runner: NestRunner, given: Mapping[Variable, Any], owned: frozenset[Variable], context: Context
) -> Outcome | None:
    """Run a loop only to see how it ends, and leave its inputs as they are."""
    call = runner.call_for(given, owned, context, Purpose.COUNTING)
    if not (call and call.can_wait):
        return None
    written = (given[variable] for variable in call.linked.written_variables)
    copies = {id(array): copy_of(array, context) for array in written}
    given = {variable: copies.get(id(value), value) for variable, value in given.items()}
    call = runner.call_for(given, owned, context, Purpose.COUNTING)
    return call and call.launch()


def _arrays_in(values: Mapping[Variable, Any]) -> dict[Output, Any]:
    by_output: dict[Output, Any] = {}
    for variable, value in values.items():
        if type(value) is Appended and isinstance(value.shared, Rows):
            by_output |= {
                Output(variable, n): column for n, column in enumerate(value.shared.columns)
            }
        elif is_array(value):
            by_output[Output(variable, 0)] = without_weak(value)
    return by_output
