"""Work for the host in the middle of a script, and the variables that it takes and gives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rtckern.frontend.aliasing import Cell, VariableCell
from rtckern.frontend.frames import users_line
from rtckern.frontend.script.builder import DraftBlock, Sharing
from rtckern.frontend.script.variation import DATA, Facet, Variation
from rtckern.frontend.trace import Trace
from rtckern.ir.node import Node
from rtckern.ir.script import HostCall, Variable
from rtckern.ir.structure import Structure, unflatten


def variable_of(trace: Trace, cell: Cell, *, is_final: bool = False) -> Variable:
    """Return a variable that holds a cell's value, and shares memory as it would in NumPy. If it
    `is_final`, the script writes nothing after this."""
    script = trace.script
    if (base := cell.may_share_memory()) is None:
        return cell.stored()
    slicing = cell.slicing()
    is_copy = slicing is None or _has_steps(slicing[0])
    if slicing is None or is_copy:
        variable = Cell(trace, cell.node).stored()
    else:
        structure, (array, *indices) = slicing
        integers = [
            on_host(trace, int, [index], trace.constant(0), "an index") for index in indices
        ]
        inputs = [
            variable_of(trace, array, is_final=is_final),
            *(integer.stored() for integer in integers),
        ]
        variable, take = script.variable(), partial(_sliced, structure)
        script.add(HostCall(take, inputs, variable, "a view", users_line(), takes_arrays=True))
    if not is_final:
        script.sharings.append(Sharing(variable, base, is_copy, cell.example.line))
    return variable


def on_host(
    trace: Trace, function: Callable[..., Any], cells: Sequence[Cell], example: Node, what: str
) -> Cell:
    """Return the number that a pure function gives for some values, each time that the script runs.

    If one of them is on the device, the script waits for it."""
    variations = [trace.variation(cell.example) for cell in cells]
    causes = Variation.of_all(variations).causes
    causes |= {DATA} if any(not is_on_host(trace, cell) for cell in cells) else set()
    variable = call_on_host(trace, function, cells, what)
    return VariableCell(trace, variable, example, Variation(Facet.VALUE, causes), is_scalar=True)


def call_on_host(
    trace: Trace, function: Callable[..., Any], cells: Sequence[Cell], what: str
) -> Variable:
    """Add a call of a pure function, and return the variable of its result."""
    script, target = trace.script, trace.script.variable()
    if not all(is_on_host(trace, cell) for cell in cells):
        inputs = [Cell(trace, cell.node).stored() for cell in cells]
        script.add(HostCall(function, inputs, target, what, users_line(), waits=True))
        return target
    # The call needs nothing of the open block, so it goes ahead of that and does not end it.
    ahead = DraftBlock(script.region)
    inputs = [script.output(ahead, cell.node) for cell in cells]
    script.region.steps.extend([ahead, HostCall(function, inputs, target, what, users_line())])
    return target


def is_on_host(trace: Trace, cell: Cell) -> bool:
    return trace.type_of(cell.example).is_host


def _sliced(structure: Structure, *values: Any) -> Any:
    array, key = unflatten(structure, values)
    return array[key]


def _has_steps(structure: Structure) -> bool:
    """Tell whether a key has a slice with a step. Not every library can take such a view."""
    if structure[0] == "slice":
        return structure[3][0] != "NoneType"
    return structure[0] == "tuple" and any(map(_has_steps, structure[1:]))
