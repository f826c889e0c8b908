"""Type a whole graph for a call, with each of its results as a store to a buffer."""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import TYPE_CHECKING, Any

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import BOOL, casts_within_kind
from rtckern.ir.faults import INDEX_OUT_OF_BOUNDS
from rtckern.ir.graph import Graph
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Kind
from rtckern.ir.primitives import CONTRACTION, DOMAIN, OPERAND, RESHAPE, ROUTINE, STORE
from rtckern.ir.shapes import broadcast, long_sizes
from rtckern.ir.types import Type
from rtckern.ops.array import Array
from rtckern.ops.core import ADD, CONVERSIONS, TOTALS
from rtckern.transforms.call_type import CHECKS, CallType, OutputType, output_name
from rtckern.transforms.infer import Inference
from rtckern.transforms.loop_types import check_loops
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.transforms import reproducible, row_scatters, scan_forms
    from rtckern.transforms.linalg import choose
    from rtckern.transforms.sorting import choose as choose_sorts
else:
    choose_sorts = LazyModule("rtckern.transforms.sorting.choose")
    choose = LazyModule("rtckern.transforms.linalg.choose")
    scan_forms = LazyModule("rtckern.transforms.scan_forms")
    row_scatters = LazyModule("rtckern.transforms.row_scatters")
    reproducible = LazyModule("rtckern.transforms.reproducible")


def typed_graph(graph: Graph, call: CallType, values: Sequence[Any] = ()) -> Graph:
    """Return the typed graph, whose outputs are stores.

    `values` has the scalar operands' values, by position. They are read only for the sign of an
    integer exponent, since `2 ** -1` is a float; the graph then gets a guard on that sign.
    """
    inference = Inference(call, values)
    inference.domain = inference.typed(graph.domain)
    inference.check_requested_shape()
    for assertion in graph.assertions:
        inference.copy_assertion(assertion)
    stores = [
        _store_output(inference, number, graph.outputs[number])
        for number, name in enumerate(result_names(graph, call))
        if name not in graph.operands
    ]
    for name, value in graph.writes:
        stores.append(_store_operand(inference, name, inference.typed(value)))
    stores += _store_checks(inference, stores)
    check_loops(stores if inference.has_loops else ())
    if inference.has_routines:
        stores = choose.with_chosen_routines(inference, stores)
    if inference.has_sorts:
        stores = choose_sorts.with_chosen_sorts(inference, stores)
    if inference.has_scans and call.moves_elements:
        stores = scan_forms.with_canonical_scans(inference, stores)
    if call.modes.is_deterministic:
        stores = reproducible.with_reproducible_sums(inference, stores)
    elif inference.has_scatters:
        stores = row_scatters.with_row_scatters(inference, stores)
    return Graph(graph.operands, tuple(stores), tuple(inference.assertions), inference.domain)


def result_names(graph: Graph, call: CallType) -> list[str]:
    """Return the name of each output's buffer.

    A written operand that is returned needs no new one, unless the call has out= or the like."""
    returned = graph.returned_operands if call.shape is None else {}
    return [
        returned[number] if number in returned and wanted == OutputType() else output_name(number)
        for number, wanted in enumerate(call.outputs)
    ]


def _store_output(inference: Inference, number: int, output: Node) -> Node:
    request, name = inference.call_type.outputs[number], output_name(number)
    value = inference.typed(output)
    natural, dtype = inference.filled(value).type.shape, request.dtype or value.type.dtype
    if (
        inference.call_type.modes.widens_totals
        and not request.dtype
        and _is_total(inference, output)
    ):
        dtype = dtype.widened
    shape = natural if request.shape is None else request.shape
    if broadcast(shape, natural) != shape:
        raise BadValue(f"the result has shape {natural}, which does not fit out= of shape {shape}")
    if request.accumulate:
        attrs = {"name": name, "index": len(inference.call_type.operands) + number}
        value = inference.call(ADD, [inference.add(OPERAND, (), attrs, Type(dtype, shape)), value])
    given = value.type
    is_weak_integer = given.is_weak and given.dtype.is_integer and dtype.is_integer
    if not (request.any_cast or is_weak_integer or casts_within_kind(given.dtype, dtype)):
        raise BadType(
            f"the result is {given.dtype}, which out= of {dtype} cannot hold; "
            f"add out_dtype={dtype.name!r} to convert it anyway"
        )
    attrs = {"name": name, "is_in_c_order": inference.has_routines and _is_product(value)}
    return inference.add(STORE, (value,), attrs, Type(dtype, shape))


def _is_product(value: Node) -> bool:
    """Tell whether a value is a product or a transform, whose layout follows no operand's."""
    while value.op is RESHAPE:
        (value,) = value.args
    return value.op in (CONTRACTION, ROUTINE)


def _is_total(inference: Inference, output: Node) -> bool:
    """Tell whether an output comes of a sum or a product, and is neither broadcast nor cast after
    it."""

    def sources(node: Node) -> list[Node]:
        if node.op in TOTALS or node.op in CONVERSIONS or node.op.kind is Kind.STRUCTURAL:
            return []
        arrays = [arg for arg in node.args if arg.op is not DOMAIN]
        if node.op.kind is not Kind.POINTWISE or "axis" in node.attrs:
            return arrays
        sizes = long_sizes(inference.type_of(node).shape)
        return [arg for arg in arrays if long_sizes(inference.type_of(arg).shape) == sizes]

    return any(node.op in TOTALS for node in toposort([output], sources))


def _store_operand(inference: Inference, name: str, value: Node) -> Node:
    if inference.is_immutable(name) and not value.type.shape:
        raise BadType(f"{name} is a number, so it cannot be written")
    return inference.add(STORE, (value,), {"name": name}, inference.call_type.operands[name])


def _store_checks(inference: Inference, stores: Sequence[Node]) -> list[Node]:
    """Return a store that forces the checks to run, even those that no result depends on.

    Unless the call waits for its checks, an index is checked only where its element is used. So is
    a matrix, if any of its batch is."""
    used = set(toposort(stores)) if inference.has_routines else set()

    def is_forced(check: Node) -> bool:
        error = check.attrs["fault"].error
        return error != INDEX_OUT_OF_BOUNDS.error and not (error == "LinAlgError" and check in used)

    checks_all = inference.call_type.modes.checks_all
    checks = [check for check in dict.fromkeys(inference.checks) if checks_all or is_forced(check)]
    if not (tests := [Array(inference, check).all() for check in checks if not check.carries]):
        return []
    return [inference.add(STORE, (reduce(and_, tests).node,), {"name": CHECKS}, Type(BOOL))]
