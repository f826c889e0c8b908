"""Lists whose length only a run knows, because a loop or a branch appends to them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rtckern.errors import BadType
from rtckern.frontend.frames import users_line
from rtckern.frontend.python.flow import before_looking_into, current_flow
from rtckern.frontend.python.frozen import lists_among
from rtckern.frontend.python.merging import (
    Items,
    Kind,
    Unmergeable,
    as_items,
    flattened,
    has_items,
    held_in,
    variable_tracer,
)
from rtckern.frontend.python.packing import UNKNOWN_TEXT, has_token, shaped_like
from rtckern.frontend.script.variation import DATA, Facet, Site, Variation
from rtckern.frontend.tracer import brought_to_host
from rtckern.ir.lines import located
from rtckern.ir.lists import Appended, Joined, Length, Take
from rtckern.ir.script import HostCall, Variable
from rtckern.ir.types import Type
from rtckern.ops.rules import promote
from rtckern.util.pytree import map_leaves

COUNT = Kind(Type.of_scalar(int), True, Variation(Facet.VALUE, frozenset([DATA])))


def is_open(value: Any) -> bool:
    """Tell whether a value is a list or tuple whose length is not known until the program runs."""
    return type(value) in (list, tuple) and has_items(value)


def items_of(values: Sequence[Any]) -> Items:
    current_flow().frozen.check()  # The items may be copies of lists that have since changed.
    try:
        items = as_items(current_flow().trace, values)
    except Unmergeable:
        raise BadType(
            "a list that a loop or a branch appends to must hold numbers and arrays, or tuples of "
            "them that are all alike"
        ) from None
    _freeze(values, items)
    return items


def computed(function: Callable[..., Any], items: Items, *args: Any) -> Variable:
    """Return the variable for what a function gives for a list and some numbers."""
    trace = current_flow().trace
    inputs = [items.variable, *(held_in(trace, brought_to_host(arg)) for arg in args)]
    target = trace.script.variable()
    trace.script.add(HostCall(function, inputs, target, "a list", users_line(), takes_arrays=True))  # type: ignore[arg-type]
    return target


def length(values: Sequence[Any]) -> Any:
    items = items_of(values)
    variable = computed(Length(), items)
    kind = Kind(COUNT.type, True, Variation(Facet.VALUE, _causes_of(items) or COUNT.varies.causes))
    return variable_tracer(current_flow().trace, variable, kind)


def _causes_of(*runs: Items) -> frozenset[Site]:
    """Return the loops, or the data, that decide which items there are."""
    kinds = (kind for items in runs for kind in flattened(items.model) if kind)
    return Variation.of_all(kind.varies for kind in kinds).causes


def _freeze(values: Sequence[Any], items: Items) -> None:
    """Freeze the lists among some values, of which `items` holds copies."""
    for inner in lists_among(values):
        current_flow().frozen.add(inner, _causes_of(items))


def item(values: Sequence[Any], key: Any) -> Any:
    """Return `values[key]`, for an integer or a slice."""
    if type(key) is int and key < 0 and not has_items(values[key:]):
        return values[key]
    items, trace = items_of(values), current_flow().trace
    if type(key) is slice:
        bounds = [bound for bound in (key.start, key.stop, key.step) if bound is not None]
        outline = map_leaves(lambda bound: bound is not None, key)

        def sliced(whole: Appended, *given: Any) -> Appended:
            rest = iter(given)
            part = whole.items[map_leaves(lambda has: next(rest) if has else None, outline)]
            return Appended(part, len(part))

        return type(values)([Items(computed(sliced, items, *bounds), items.model)])  # type: ignore[call-arg]
    if items.model is None:
        raise IndexError("list index out of range")

    def leaf(number: int, kind: Kind) -> Any:
        return variable_tracer(trace, computed(Take(number), items, key), kind)

    value = shaped_like(items.model, (leaf(*entry) for entry in enumerate(flattened(items.model))))
    _freeze([value], items)
    return value


def popped(values: list[Any], position: Any = -1) -> Any:
    if type(position) is not int or position not in (0, -1):
        raise unsupported("pop() from its middle")
    value = item(values, position)
    values[:] = item(values, slice(-1) if position else slice(1, None))
    return value


def closed(value: Any) -> Any:
    """Return a value that Python is about to look into by itself. It must hold no placeholder."""
    if type(value) is str and has_token(value):
        raise BadType(UNKNOWN_TEXT)
    before_looking_into(value)
    if is_open(value):
        causes = _causes_of(*(part for part in value if type(part) is Items))
        current_flow().trace.decisions.unroll(causes, located(unsupported("this"), users_line()))
    return value


def unsupported(what: str) -> BadType:
    return BadType(
        f"a list that a loop or a branch has appended to does not support {what}; turn it into an "
        "array with np.array"
    )


def joined_type(values: Sequence[Any], *, is_end_to_end: bool) -> tuple[tuple[Any, ...], Any]:
    """Return the shape of one item, or of them all end to end; and a zero of their common dtype."""
    items, trace = items_of(values), current_flow().trace
    if items.model is None:
        return (), np.float64(0)
    outer, model = list[int](), items.model
    while type(model) is not Kind:
        outer, model = [*outer, len(model)], model[0]
    kinds = flattened(items.model)
    rank = len(model.type.shape)

    zero_of = Joined(None, rank, is_end_to_end, may_be_empty=rank == 0 and not outer)

    def size(axis: int) -> Any:
        return variable_tracer(trace, computed(replace(zero_of, axis=axis), items), COUNT)

    example = Type(promote(*(kind.type.dtype for kind in kinds)), is_host=True)
    varies = Variation.of_all(kind.varies for kind in kinds).only(Facet.VALUE | Facet.DTYPE)
    zero = variable_tracer(trace, computed(zero_of, items), Kind(example, True, varies))
    return (*outer, *map(size, range(rank))), zero
