"""Turn a group of stores into a stage, by pushing the loop's indices down to the loads.

A value is built once for each index that it is needed at. A load at a strided index is an input of
the loop, with its vectors. At any other, the body computes the index and loads for itself.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from rtckern.fusion.groups import Group, Store, Walks
from rtckern.fusion.parameters import Parameters
from rtckern.fusion.regions import interior
from rtckern.ir.access import Access
from rtckern.ir.affine import ZERO, Affine, Computed, IndexMap, combined
from rtckern.ir.body import Body, Output, Reducer
from rtckern.ir.dtypes import BOOL, INT32, INT64, DType
from rtckern.ir.faults import INTERRUPTED
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import (
    ARGUMENT,
    BROADCAST,
    CHECKED,
    CONSTANT,
    CONVERT,
    IOTA,
    LOAD_AT,
    LOOP,
    QUOTIENT,
    REMAINDER,
    RESHAPE,
    ROUND,
    TOTAL,
    UPDATE,
)
from rtckern.ir.shapes import iota_strides
from rtckern.ir.sizes import untraced
from rtckern.ir.stage import POSITIONS, Interior, Stage, Stride
from rtckern.ir.types import Type
from rtckern.ops.core import ADD, BITWISE_AND, BITWISE_OR, EQUAL, MUL, PAIRWISE, RIGHT_SHIFT, WHERE
from rtckern.ops.loop_bounds import most_steps
from rtckern.transforms.index_space import Indexed
from rtckern.util.forking import cached_property

_MOST_TAPS = 32  # inputs from one buffer; more would fill the registers and the parameters
_INT32_ELEMENTS = 1 << 29  # an index may lie a few sizes outside before it is brought back


class Heading(NamedTuple):
    """The parts of a body that do not come from its graph."""

    name: str
    comment: tuple[str, ...]
    fast_math: bool
    function: str  # the name that its errors give


def argument_name(index: int) -> str:
    return f"arg[{index}]"


def build_stage(group: Group, walks: Walks, labels: Sequence[str], heading: Heading) -> Stage:
    """Build a group's stage. `labels` describes each of the plan's launch arguments."""
    given = Parameters(group)
    builder = _BodyBuilder(group, given, walks, labels, heading)
    outputs, writes = zip(*map(builder.output, group.stores), strict=True)

    def body(*interior: Node) -> Body:
        parts = tuple(given.inputs), tuple(given.arguments), outputs
        return Body(
            heading.name, heading.comment, *parts, heading.fast_math, interior, group.is_row_program
        )

    names = tuple(given.reads), writes, tuple(given.values)
    stage = Stage(body(), group.shape, group.axes, *names, group.reason, group.column_axes)
    rows = scatter.attrs.get("rows") if (scatter := group.stores[0].scatter) else None
    stage = stage._replace(segment_axes=group.segment_axes, rows=rows, lines=walks.of(group).lines)
    if not (builder.has_seams and (region := interior(group, walks.sources))):
        return stage
    given.region = region
    builder = _BodyBuilder(region.group, given, walks, labels, heading)
    both = body(*[builder.output(store)[0].value for store in region.group.stores])
    return stage._replace(
        interior=Interior(region.box, both, tuple(given.reads), tuple(given.values))
    )


class _BodyBuilder:
    def __init__(
        self,
        group: Group,
        parameters: Parameters,
        walks: Walks,
        labels: Sequence[str],
        heading: Heading,
    ) -> None:
        self._group = group
        self._function = heading.function
        self._parameters = parameters
        self._labels = labels
        self._sources = sources = walks.sources
        self._walk = walk = walks.of(group)
        self.has_seams = bool(walk.space.seams)
        self._built: dict[Indexed, Node] = {}
        self._arithmetic: dict[Any, Node] = {}
        self._taps = Counter[str]()

        strided = (load for load in walk.loads if all(index.is_strided for index in load[1]))
        for user in (*sorted(strided, key=lambda load: sources[load[0]].number), *walk.order):
            if user not in self._built:
                self._built[user] = (
                    self._load(*user) if walk.is_loaded(user[0]) else self._node(user)
                )

    def output(self, store: Store) -> tuple[Output, Access]:
        value, *others = (self._built[root] for root in self._walk.roots(store))
        write = Access(store.buffer, store.written, store.scatter is not None)
        dtype = store.type.dtype
        if store.scatter:
            combine = store.scatter.attrs["combine"]
            return Output(dtype, value, position=others[0], combine=combine), write
        per_row, per_segment = self._group.is_per_row(store), self._group.is_per_segment(store)
        if per_row or per_segment or not store.chain:
            if value.op is ROUND and value.type.dtype is dtype:  # behind a view; the store rounds
                (value,) = value.args
            return Output(dtype, value, per_row=per_row, per_segment=per_segment), write
        reduction, last = store.chain[0], store.chain[-1]
        copies = {reduction: Node(TOTAL, type=Type(reduction.type.dtype))}
        for node in toposort([last], lambda user: () if user is reduction else user.args):
            if node is not reduction:
                copies[node] = self._copy(node, [copies[arg] for arg in node.args])
        epilogue = None if copies[last].op is TOTAL else copies[last]
        value = self._combined(reduction, [value, *others])
        return Output(dtype, value, Reducer(reduction.op, reduction.type.dtype), epilogue), write

    def _node(self, user: Indexed) -> Node:
        node, args = user[0], [self._built[arg] for arg in self._walk.args(user)]
        if node.op.kind is Kind.REDUCTION:
            return self._total(self._walk.reductions[user], args)
        if node.op is not UPDATE or len(args) == 1:
            return self._copy(node, args)
        _, tests = self._walk.space.within(*user) or ((), ())
        apart = reduce(lambda a, b: self._op(BITWISE_OR, a, b), map(self._integer, tests))
        is_inside = self._op(EQUAL, apart, self._integer(ZERO), dtype=BOOL)
        return Node(WHERE, (is_inside, *args), {"operand": node.type.dtype}, Type(node.type.dtype))

    def _total(self, store: Store, terms: Sequence[Node]) -> Node:
        reduction, count = store.chain[0], len(terms) - len(store.ends)
        attrs = {"per_segment": True} if self._group.is_per_segment(store) else {}
        # A tuple's vectors must hold single elements in their order, so each term has a total.
        is_tuple = reduction.type.dtype.kind == "V"
        along = terms[:count] if is_tuple else [self._combined(reduction, terms[:count])]
        totals = [Node(reduction.op, (term,), attrs, Type(reduction.type.dtype)) for term in along]
        return self._combined(reduction, [*totals, *terms[count:]])

    def _combined(self, reduction: Node, terms: Sequence[Node]) -> Node:
        dtype = reduction.type.dtype
        return reduce(
            lambda a, b: Node(PAIRWISE[reduction.op], (a, b), {"operand": dtype}, Type(dtype)),
            terms,
        )

    def _copy(self, node: Node, args: Sequence[Node]) -> Node:
        if node.op in (RESHAPE, BROADCAST) or node.op.kind is Kind.MOVEMENT:
            return args[-1]
        shapeless = Type(node.type.dtype)
        if node.op in (CHECKED, LOOP):
            fault = node.attrs.get("fault", INTERRUPTED).within(self._function)
            attrs: dict[str, Any] = self._parameters.for_reporting(fault)
            if node.op is LOOP:
                attrs["most_steps"] = most_steps(node)
            return Node(node.op, tuple(args), attrs, shapeless)
        if node.op is not ARGUMENT:
            return Node(node.op, tuple(args), node.attrs, shapeless)
        index = node.attrs["index"]
        return self._parameters.argument(argument_name(index), node.type.dtype, self._labels[index])

    def _load(self, node: Node, index: IndexMap) -> Node:
        source, parameters = self._sources[node], self._parameters
        buffer, dtype = source.buffer, source.dtype or node.type.dtype
        is_strided = all(part.is_strided for part in index)
        self._taps[buffer] += is_strided
        if is_strided and (
            self._taps[buffer] <= _MOST_TAPS or not any(part.constant for part in index)
        ):
            return parameters.load(Access(buffer, index), dtype, is_iota=node.op is IOTA)
        if node.op is IOTA:
            steps = iota_strides(node.type.shape, node.attrs["axis"])
            return self._as(INT64, self._integer(combined(zip(index, steps, strict=True))))
        strided = tuple(Affine(0, part.terms) if part.is_strided else ZERO for part in index)
        computed = dict(enumerate(map(Affine.minus, index, strided)))
        computed = {axis: part for axis, part in computed.items() if part != ZERO}
        terms = [
            self._op(
                MUL,
                self._as(INT64, self._integer(part)),
                parameters.argument(stride, INT64, "a stride"),
            )
            for stride, part in _by_stride(buffer, computed).items()
        ]
        table = parameters.table(buffer, dtype)
        start = parameters.load(Access(buffer, strided, True, tuple(computed)), INT64, is_iota=True)
        return self._op(LOAD_AT, table, reduce(lambda a, b: self._op(ADD, a, b), terms), start)

    def _integer(self, index: Affine) -> Node:
        """Return the node that computes an index."""
        for variable in toposort(_computed_in([index]), self._unbuilt_under):
            if variable not in self._arithmetic:
                self._arithmetic[variable] = self._variable(variable)
        terms = []
        if along := tuple(term for term in index.terms if isinstance(term[0], int)):
            iota = self._parameters.load(
                Access(POSITIONS, (Affine(0, along),)), INT64, is_iota=True
            )
            terms.append(self._as(self._index_dtype, iota))
        for computed, factor in index.terms[len(along) :]:
            value = self._arithmetic[computed]
            terms.append(value if factor == 1 else self._op(MUL, value, self._number(factor)))
        if index.constant or not terms:
            terms.append(self._number(index.constant))
        return reduce(lambda a, b: self._op(ADD, a, b), terms)

    def _unbuilt_under(self, variable: Computed) -> list[Computed]:
        is_leaf = variable.op is None or variable in self._arithmetic
        return [] if is_leaf else _computed_in(variable.args)

    def _variable(self, variable: Computed) -> Node:
        if variable.op is None:
            return self._as(self._index_dtype, self._built[variable.args])
        op, (index, other) = variable.op, variable.args
        if op in (QUOTIENT, REMAINDER) and not other.constant & (other.constant - 1):
            # The divisor is a launch argument, so the compiler cannot see it is a power of two.
            mask = other.constant - 1
            op, number = (RIGHT_SHIFT, mask.bit_length()) if op is QUOTIENT else (BITWISE_AND, mask)
            other = Affine(number)
        return self._op(op, self._integer(index), self._integer(other))

    def _number(self, value: int) -> Node:
        """Return an integer's node. Only 0, 1 and -1 are compiled in, since others change with the
        sizes."""
        if abs(value) > 1:
            return self._parameters.argument(value, self._index_dtype, "from the shapes")
        value = untraced(value)
        literal = Node(CONSTANT, (), {"value": value}, Type(self._index_dtype))
        return self._arithmetic.setdefault(value, literal)

    def _as(self, dtype: DType, node: Node) -> Node:
        return node if node.type.dtype is dtype else self._op(CONVERT, node, dtype=dtype)

    def _op(self, op: Op, *args: Node, dtype: DType | None = None) -> Node:
        operand = args[0].type.dtype
        node = Node(op, args, {"operand": operand}, Type(dtype or operand))
        return self._arithmetic.setdefault((op, args, dtype), node)

    @cached_property
    def _index_dtype(self) -> DType:
        shapes: list[Any] = [
            self._walk.space.shape,
            *(node.type.shape for node, _ in self._walk.order),
        ]
        return INT32 if max(map(math.prod, shapes)) < _INT32_ELEMENTS else INT64


def _by_stride(buffer: str, computed: Mapping[int, Affine]) -> dict[Stride, Affine]:
    """Pair the parts of a computed index with their strides.

    A reshape cuts a position into a quotient and a remainder. The position itself takes the
    remainder's place. In a dense buffer the quotient then has a stride of 0, and is never found."""
    parts, beyond = dict(computed), dict[int, int]()
    for axis, part in computed.items():
        quotient, remainder = _lone_variable(part), _lone_variable(computed.get(axis + 1, ZERO))
        if not (quotient and remainder):
            continue
        if (quotient.op, remainder.op) == (QUOTIENT, REMAINDER) and quotient.args == remainder.args:
            parts[axis + 1], beyond[axis] = quotient.args[0], quotient.args[1].constant
    return {Stride(buffer, axis, beyond.get(axis, 0)): part for axis, part in parts.items()}


def _lone_variable(index: Affine) -> Computed | None:
    variable = index.terms[0][0] if index.terms else None
    return variable if isinstance(variable, Computed) and index == Affine.of(variable) else None


def _computed_in(indices: Sequence[Affine]) -> list[Computed]:
    return [
        variable
        for index in indices
        for variable, _ in index.terms
        if isinstance(variable, Computed)
    ]
