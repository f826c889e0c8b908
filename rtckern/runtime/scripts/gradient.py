"""The gradient of a script that cannot be one graph. It runs the script, keeps what each block was
given, and then calls the blocks' own gradients in reverse."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rtckern.errors import BadType
from rtckern.ir.lists import Rows
from rtckern.ir.script import Script, takes_a_view
from rtckern.ir.types import Type
from rtckern.runtime.context import find_context
from rtckern.runtime.libraries import view_of
from rtckern.runtime.op_calls import builtin_caller
from rtckern.runtime.scripts.arrays import DeviceArrays
from rtckern.runtime.scripts.host_values import Weak, is_array, without_weak
from rtckern.runtime.scripts.runner import ScriptRunner
from rtckern.runtime.scripts.tapes import Called, Gradients, active_among, is_float_array
from rtckern.runtime.view import Library


class _Recorded(DeviceArrays):
    """Nothing is written, and the results stay as the blocks gave them."""

    is_in_place = False

    def __init__(self, script: Script, operands: Sequence[Any], call: Any, library: Any) -> None:
        super().__init__(script, operands, call, find_context(call, library), library)
        self.tape: list[Called] = []

    def call_loop(self, nest: Any, arrays: Sequence[Any]) -> Sequence[Any]:
        results = nest.forward(arrays)
        self.tape.append(Called(partial(nest.backward, nest.kept_among(results)), arrays, results))
        return results

    def rows(self, rows: Rows) -> Rows:
        def take(column: Any, index: int, type: Type) -> Any:
            def backward(_: Any, seeds: Sequence[Any], __: Any) -> list[Any]:
                gradient = _call("zero", self._library, column)
                gradient[index] = seeds[0]
                return [gradient]

            row = rows.take(column, index, type)
            self.tape.append(Called(backward, [column], [without_weak(row)]))
            return row

        return replace(rows, take=take)

    def exported(self, value: Any) -> Any:
        return without_weak(value)

    def close(self) -> None: ...

    def moved(self, value: Any) -> Any:
        """Return a number or an array as one that the script's kernels can take."""
        view = view_of(value)
        return self._copy_of(view) if self.are_copies or view.device is None else value

    def published(self, array: Any) -> Any:
        return self._exported(array)


def gradients(
    runner: ScriptRunner,
    operands: Sequence[Any],
    call: Any,
    library: Any,
    wrt: Sequence[int],
    upstream: Sequence[Any],
) -> list[Any]:
    """Return the gradients for the operands at the positions in `wrt`."""
    if any(map(takes_a_view, runner.script.all_steps())):
        raise BadType(
            "a view that outlives a loop's trip or a branch has no gradient; give it a .copy()"
        )
    arrays = _Recorded(runner.script, operands, call, library)
    inputs, tape = arrays.operands, arrays.tape
    for position in wrt:
        value = inputs[position]
        if not is_array(value) and np.asarray(value).dtype.kind in "fc":
            array = arrays.moved(value)
            inputs[position] = array if isinstance(value, np.generic) else Weak(array)
    targets = [without_weak(inputs[n]) for n in wrt]
    result = runner.run(arrays, (), tape.append, kept=frozenset(range(len(inputs))))
    results = result if type(result) is tuple else (result,)
    if len(results) != len(upstream):
        raise BadType(
            f"it has {len(results)} outputs, so its gradient takes as many upstream gradients"
        )

    calls = ((map(id, called.operands), _float_ids(called.results)) for called in tape)
    backward = Gradients(active_among(_float_ids(targets), calls), library)
    for array, gradient in zip(results, upstream, strict=True):
        if is_array(array):
            backward.add(id(array), _call("in_place", library, array, arrays.moved(gradient)))
    while tape:
        called = tape.pop()
        backward.pass_back(called, list(map(id, called.operands)), list(map(id, called.results)))

    def gradient_of(target: Any) -> Any:
        if id(target) in backward.sums:
            return arrays.published(backward.sums[id(target)])
        return arrays.published(
            _call("zero", library, target if is_array(target) else arrays.moved(0.0))
        )

    return list(map(gradient_of, targets))


def _float_ids(values: Sequence[Any]) -> list[int]:
    return [id(value) for value in values if is_float_array(value)]


def _call(name: str, library: Library, *operands: Any) -> Any:
    return builtin_caller(name, library).call(operands, {})
