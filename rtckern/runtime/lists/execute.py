"""Run a call for each entry of a list: together if they are independent, and else in turn."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rtckern.errors import BadValue
from rtckern.ir.dtypes import UINT8
from rtckern.ir.shapes import dense_spec
from rtckern.ops.rules import promote
from rtckern.runtime.call import Call
from rtckern.runtime.context import Context
from rtckern.runtime.execute import Prepared, execute, in_order, prepare
from rtckern.runtime.lists.arguments import Lists, at_position
from rtckern.runtime.lists.tables import Entry, Place, Tables
from rtckern.runtime.memory.transfers import on_device
from rtckern.runtime.overlap import near_pairs, overlaps
from rtckern.runtime.planner import Planner
from rtckern.runtime.view import View, spec_at


class Joined(NamedTuple):
    """The record of calls that ran together, from which a fast path is built."""

    tables: Tables
    prepared: Sequence[Prepared]
    slots: Sequence[View]  # whose addresses the tables take, but for the scratch


class ListOutcome(NamedTuple):
    results: list[list[View] | View]  # for each output
    written: list[View]  # of the user's arrays
    joined: Joined | None


def execute_list(
    planner: Planner,
    lists: Lists,
    calls: Sequence[Call],
    contexts: Sequence[Context],
    is_total: Callable[[int], bool],
) -> ListOutcome:
    """Run the `calls`, which are the entries of `lists`. An output of one element for each entry
    becomes one array if it `is_total`. Nothing is written until nothing can be refused."""
    context = contexts[0]
    prepared = _prepare_all(planner, calls, contexts)
    written = [entry.views[name] for entry in prepared for name in entry.planned.interface.written]
    written += [array for array in lists._replace(operands=[]).items() if array]
    totals = _new_totals(prepared, contexts, is_total)
    if totals:
        calls = [_with_totals(call, n, totals, prepared[n]) for n, call in enumerate(calls)]
        prepared = _prepare_all(planner, calls, contexts)
    totals |= {number: out for number, out in enumerate(lists.outs) if isinstance(out, View)}

    joined = None
    is_alike = all(other == context for other in contexts) and not context.goes_through_gpu
    if _are_independent(calls, prepared) and is_alike and _can_join(prepared, context):
        each, joined = _run_together(lists, calls, prepared, totals, context)
    else:
        each = []
        for number, (call, entry_context) in enumerate(zip(calls, contexts, strict=True)):
            with at_position(number):
                each.append(execute(planner, call, entry_context).results)
    results = [totals.get(n) or list(column) for n, column in enumerate(zip(*each, strict=True))]
    return ListOutcome(results, written, joined)


def element_of(totals: View, number: int) -> View:
    pointer, array = totals.pointer + number * totals.spec.strides[0], totals.array
    array = array[number, ...] if isinstance(array, np.ndarray) else array
    spec = spec_at(pointer, (), (), totals.spec.dtype)
    return dataclasses.replace(totals, array=array, pointer=pointer, spec=spec)


def _prepare_all(
    planner: Planner, calls: Sequence[Call], contexts: Sequence[Context]
) -> list[Prepared]:
    prepared: list[Prepared] = []
    for number, (call, context) in enumerate(zip(calls, contexts, strict=True)):
        with at_position(number):
            prepared.append(prepare(planner, call, context))
            count, first = (
                len(entry.planned.interface.results) for entry in (prepared[-1], prepared[0])
            )
            if count != first:
                raise BadValue(f"there are {count} outputs, but {first} at position 0")
    return prepared


def _new_totals(
    prepared: Sequence[Prepared],
    contexts: Sequence[Context],
    is_total: Callable[[int], bool],
) -> dict[int, View]:
    totals, context = {}, contexts[0]
    for number, name in enumerate(prepared[0].planned.interface.results):
        if not all(name in entry.planned.new_arrays for entry in prepared):
            continue
        specs = [entry.planned.new_arrays[name] for entry in prepared]
        if any(spec.shape for spec in specs) or not is_total(number):
            continue
        for position, other in enumerate(contexts):
            if other.memory is not context.memory:
                raise BadValue(
                    f"the arrays at position {position} of the lists are in another place than "
                    "those at position 0, but their totals would share one array"
                )
        dtypes = {spec.dtype for spec in specs}
        spec = dense_spec((len(specs),), promote(*dtypes) if len(dtypes) > 1 else specs[0].dtype)
        totals[number] = context.empty(spec)
    return totals


def _with_totals(call: Call, number: int, totals: dict[int, View], prepared: Prepared) -> Call:
    outs = list(call.outs) or [None] * len(prepared.planned.interface.results)
    for output, whole in totals.items():
        outs[output] = element_of(whole, number)
    return call._replace(outs=outs, options=call.options._replace(outs=tuple(outs)))


def _can_join(prepared: Sequence[Prepared], context: Context) -> bool:
    """Tell whether the entries can share launches. One that waits for its checks runs alone, so
    that an error can name it."""
    waits = context.waits
    return not any(
        entry.copied
        or (waits and entry.planned.interface.traits.can_fail)
        or entry.planned.executable.routines
        or any(kernel.is_spilled for kernel in entry.planned.executable.kernels)
        for entry in prepared
    )


def _are_independent(calls: Sequence[Call], prepared: Sequence[Prepared]) -> bool:
    """Tell whether no entry reads what another writes. Two that write the same memory are
    refused."""
    writes = [
        (number, name, entry.views[name])
        for number, entry in enumerate(prepared)
        for name in entry.planned.interface.exclusive
    ]
    readers: dict[Any, set[int]] = {}
    for number, call in enumerate(calls):
        for view in call.operands.values():
            if isinstance(view, View) and view.spec.size:
                readers.setdefault((view.pointer, view.spec), set()).add(number)
    arrays = [*((view.pointer, view.spec) for _, _, view in writes), *readers]
    reaches, addresses = (spec.reach for _, spec in arrays), (at for at, _ in arrays)
    are_independent = True
    for first, second in near_pairs(reaches, addresses, written=len(writes)):
        (at, spec), (other_at, other), (number, name, _) = (
            arrays[first],
            arrays[second],
            writes[first],
        )
        if second >= len(writes):
            is_needed = are_independent and readers[other_at, other] != {number}
            are_independent &= not (is_needed and overlaps(spec, other, other_at - at))
        elif overlaps(spec, other, other_at - at):
            later, own_name, _ = writes[second]
            raise BadValue(
                f"{name} at position {number} of the lists and {own_name} at position {later} "
                "overlap; give each its own memory"
            )
    return are_independent


def _run_together(
    lists: Lists,
    calls: Sequence[Call],
    prepared: Sequence[Prepared],
    totals: dict[int, View],
    context: Context,
) -> tuple[list[list[View]], Joined]:
    slots = [item for item in lists.items() if isinstance(item, View)]
    numbers = {id(slot): number for number, slot in enumerate(slots)}

    def place(view: View, whole: View | None) -> Place:
        whole = whole or view
        if numbers.setdefault(id(whole), len(slots)) == len(slots):
            slots.append(whole)
        return numbers[id(whole)], view.pointer - whole.pointer

    entries, results = [], []
    for call, (planned, _, given, _) in zip(calls, prepared, strict=True):
        outputs, specs = planned.interface.results, planned.new_arrays
        views = {
            name: on_device(constant, context.device)
            for name, constant in planned.interface.constants.items()
        }
        views |= given | {name: context.empty(specs[name]) for name in outputs if name not in given}
        wholes = {outputs[number]: total for number, total in totals.items()}
        places = {name: place(view, wholes.get(name)) for name, view in views.items()}
        *_, first_position = call.operands.values()
        fixed = dict.fromkeys(
            planned.scalars.program.copies_of(len(lists.operands)), first_position
        )
        entries.append(Entry(planned, places, fixed))
        results.append([views[name] for name in outputs])

    values = [call.values for call in calls]
    varying = [
        position
        for position, operand in enumerate(lists.operands)
        if type(operand) is list and any(np.isscalar(row[position]) for row in values)
    ]
    tables = Tables(entries, varying, context.device)
    operands = [
        [value[n] for value in values] if n in varying else values[0][n]
        for n in range(len(lists.operands))
    ]
    scalars = tables.packed_scalars(operands)
    assert scalars is not None
    scratch = (
        [context.temporary(dense_spec((tables.scratch_bytes,), UINT8))]
        if tables.scratch_bytes
        else []
    )
    with in_order([*slots, *scratch], context):
        addresses = np.array([view.pointer for view in (*slots, *scratch)], np.int64)
        tables.launch(addresses, scalars, context.stream)
    return results, Joined(tables, prepared, slots)
