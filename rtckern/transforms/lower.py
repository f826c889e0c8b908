"""Make a typed graph explicit: every conversion and rounding a node, and host scalars hoisted.

In the result an op's arguments are just the operands that its code reads, each in the dtype that
the code expects. The attribute `operand` is the dtype that picks the code.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache, reduce
from typing import NamedTuple

from rtckern.ir.dtypes import (
    BOOL,
    INT32,
    INT64,
    PHILOX_KEYS,
    UINT64,
    DType,
)
from rtckern.ir.faults import failed_check
from rtckern.ir.graph import Graph
from rtckern.ir.node import Node, give_line, toposort
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import (
    ARRAY,
    BROADCAST,
    CARRY,
    CHECKED,
    CONSTANT,
    CONTENTS,
    EXTEND,
    FINAL,
    GATHER,
    HALF_POWER,
    INTEGER,
    IOTA,
    KEYS,
    LOOP,
    NONNEGATIVE,
    OPERAND,
    RANDOM,
    RESHAPE,
    ROUND,
    ROUTINE,
    SCATTER,
    SEQUENCE,
    SIDE,
    STORE,
    UPDATE,
    VARIABLE,
    VIEW,
    WEAKEN,
    Combine,
)
from rtckern.ir.types import Type
from rtckern.ops.core import (
    CAST,
    JUST_BELOW,
    MAX,
    MIN,
    MUL,
    PICKS_LARGER,
    POWER,
    WHERE,
)
from rtckern.ops.custom import common_dtype, completeness_of
from rtckern.ops.general_scans import GENERAL_SCAN, RUNNING_FIELDS
from rtckern.ops.logic import COMPARISONS
from rtckern.transforms import fitting
from rtckern.transforms.convert import Choice, Value
from rtckern.transforms.fields import Fields
from rtckern.transforms.lower_reductions import ReductionLowering
from rtckern.transforms.promotion import resolve

# How a weak integer is fitted to an integer dtype, where NumPy does more than check its range.
_INTEGER_FITS: dict[str | None, fitting.Fit] = {
    "exponent": fitting.as_exponent,
    "lower": fitting.as_lower_bound,
    "upper": fitting.as_upper_bound,
}


class Lowered(NamedTuple):
    nodes: list[Node]  # in order
    arguments: list[fitting.HostArgument]


def lower(graph: Graph, *, unrolls: bool = False, has_counters: bool = False) -> Lowered:
    """Lower a typed graph. To unroll tiny reductions, it needs the sizes as numbers.

    `has_counters` says that a slice's length may change from call to call."""
    lowering = Lowering(unrolls, has_counters)
    stores = lowering.nodes_for(graph.outputs)
    return Lowered(toposort(stores), list(lowering.arguments))


def _longest_loops(roots: Sequence[Node]) -> dict[Node, Node]:
    """Map each loop to the longest one that begins with the same carries.

    A loop with tangents also does the work of the one that it came from."""
    by_condition: dict[Node, list[Node]] = defaultdict(list)
    for node in toposort(roots):
        if node.op is LOOP and not node.carries:
            by_condition[node.args[0]].append(node)
    return {
        loop: longer
        for loops in by_condition.values()
        for longer in sorted(loops, key=lambda loop: len(loop.args))
        for loop in loops
        if longer.args[: len(loop.args)] == loop.args and longer.type == loop.type
    }


def _is_hoisted(node: Node) -> bool:
    return node.type.is_host and node.op is not VARIABLE and (node.type.is_weak or not node.args)


class _Unfitting(NamedTuple):
    position: int  # among the operands
    dtype: DType  # that it may not fit
    nearest: Node  # the nearest value in that dtype
    side: Node  # -1 or 1 if it lies below or above the dtype's range, and else 0


class Lowering(ReductionLowering):
    def __init__(self, unrolls: bool, has_counters: bool) -> None:
        super().__init__(unrolls, has_counters)
        self._values: dict[Node, Value] = {}
        self._combinations: dict[Hashable, Node] = {}  # so that the parts of a scan share it

    def nodes_for(self, roots: Sequence[Node]) -> list[Node]:
        """Return the lowered form of some typed nodes."""
        values = self._values
        longest = cache(lambda: _longest_loops(roots))  # most graphs have no loop

        def args_of(node: Node) -> Sequence[Node]:
            if node.op is FINAL:
                return [longest().get(node.args[0], node.args[0])]
            return () if _is_hoisted(node) or node in values else node.args

        for node in toposort(roots, args_of):
            if _is_hoisted(node):
                values[node] = Value(node.type.dtype, host=node, is_weak=node.type.is_weak)
            elif node not in values:
                rule = _RULES.get(node.op) or _RULES.get(node.op.kind)
                args = [values[arg] for arg in args_of(node)]
                values[node] = (rule or Lowering.apply)(self, node, args)
                if lowered := values[node].node:
                    give_line(node.line, lowered)
        return [self.promoted(values[root], root.type.dtype) for root in roots]

    def leaf(self, node: Node, args: Sequence[Value]) -> Value:
        return Value(node.type.dtype, self.add(node.op, (), node.attrs, node.type))

    def same(self, node: Node, args: Sequence[Value]) -> Value:
        return args[0]

    def weaken(self, node: Node, args: Sequence[Value]) -> Value:
        return Value(node.type.dtype, self.promoted(args[0], node.type.dtype), is_weak=True)

    def apply(self, node: Node, args: Sequence[Value]) -> Value:
        op = node.op
        dtypes, result, is_weak = resolve(op, node.args, node.attrs.get("dtype"))
        operands = [
            self._operand(op, name, value, dtype)
            for name, value, dtype in zip(op.operands, args, dtypes, strict=True)
        ]
        common = common_dtype(op.custom, dtypes) if op.custom else dtypes[0]
        lowered = self._emit(op, common, result, operands)
        if op.custom and op.custom.output:
            fault = failed_check(f"a path through {op.name}'s code leaves an output unassigned")
            is_complete = self._emit(completeness_of(op), common, BOOL, operands)
            checked = self.compute(CHECKED, BOOL, is_complete, fault=fault)
            lowered = self.select(result, checked, lowered, lowered)
        return Value(result, lowered, is_weak=is_weak, is_rounded=op.rounds_operands)

    def power(self, node: Node, args: Sequence[Value]) -> Value:
        """Lower a power. The usual constant exponents become what they cost, for all passes to
        see."""
        general = self.apply(node, args)
        if general.node is None or general.node.op is not POWER or general.dtype.kind != "f":
            return general
        (base, exponent), dtype = general.node.args, general.dtype
        number = float(exponent.attrs["value"]) if exponent.op is CONSTANT else None
        if number in (1, 2, 3):
            result = reduce(
                lambda a, b: self._emit(MUL, dtype, dtype, [a, b]), [base] * int(number)
            )
        elif number in (-1.5, -0.5, 1.5):
            result = self._emit(HALF_POWER, dtype, dtype, [base, exponent])
        else:
            return general
        return general._replace(node=result)

    def compare(self, node: Node, args: Sequence[Value]) -> Value:
        """Lower a comparison. Integers compare by their true values, even where no dtype holds
        both."""
        unfitting = self._unfitting_integer(args)
        if unfitting is None:
            return self.apply(node, args)
        position, dtype, nearest, side = unfitting
        pair = [self.promoted(args[1 - position], dtype)] * 2
        sides = [self.literal(0, INT32)] * 2
        pair[position], sides[position] = nearest, side
        outside = self._emit(node.op, INT32, BOOL, sides)
        inside = self._emit(node.op, dtype, BOOL, pair)
        return Value(BOOL, self.select(BOOL, side, outside, inside), is_weak=node.type.is_weak)

    def where(self, node: Node, args: Sequence[Value]) -> Value:
        condition, *branches = args
        test, dtype = self.promoted(condition, BOOL), node.type.dtype
        if node.type.is_weak:
            return Value(dtype, choice=Choice(test, *branches), is_weak=True)
        nodes = [self.promoted(branch, dtype) for branch in branches]
        if dtype.is_integer and test.op in PICKS_LARGER and set(test.args) == set(nodes):
            # The compiler would find this maximum too, but may get it wrong; see is_above.
            is_larger = PICKS_LARGER[test.op] == (nodes[0] is test.args[0])
            extreme = self._emit(MAX if is_larger else MIN, dtype, dtype, nodes)
            return Value(dtype, extreme, is_rounded=False)
        return Value(dtype, self.select(dtype, test, *nodes), is_rounded=False)

    def cast(self, node: Node, args: Sequence[Value]) -> Value:
        dtype, (value,) = node.type.dtype, args
        converted = self.converted(value, dtype)
        is_rounded = value.is_rounded and value.dtype is dtype
        return Value(dtype, converted if is_rounded else self.rounded(converted, dtype))

    def just_below(self, node: Node, args: Sequence[Value]) -> Value:
        dtype, (value,) = node.type.dtype, args
        if value.host is not None and value.dtype.kind != "c":  # once a call, not once a vector
            return Value(dtype, self.from_host(value.host, dtype, fitting.just_below, dtype))
        rounded = self.promoted(self.cast(node, args), dtype)
        return Value(dtype, self._emit(node.op, dtype, dtype, [rounded]))

    def random(self, node: Node, args: Sequence[Value]) -> Value:
        seed, offset, position, *step = args
        if seed.host is None or seed.host.op is CONSTANT:
            keys = self._emit(KEYS, UINT64, PHILOX_KEYS, [self.promoted(seed, UINT64)])
        else:
            keys = self.from_host(seed.host, PHILOX_KEYS, fitting.as_philox_keys, UINT64)
        nodes = keys, self.promoted(offset, UINT64), self.promoted(position, INT64)
        dtype, steps = node.type.dtype, (self.promoted(value, value.dtype) for value in step)
        drawn = self.compute(node.op, dtype, *nodes, *steps, **node.attrs)
        return Value(dtype, drawn, is_rounded=False)

    def checked(self, node: Node, args: Sequence[Value]) -> Value:
        return Value(BOOL, self.compute(CHECKED, BOOL, self.promoted(args[0], BOOL), **node.attrs))

    def carry(self, node: Node, args: Sequence[Value]) -> Value:
        dtype, shape, is_weak, _ = node.type
        carry = self.add(CARRY, (self.promoted(args[0], dtype),), {}, Type(dtype, shape))
        return Value(dtype, carry, is_weak=is_weak, is_rounded=False)

    def loop(self, node: Node, args: Sequence[Value]) -> Value:
        dtypes = [BOOL, *(arg.dtype for arg in args[1::2] for _ in range(2))]
        nodes = tuple(map(self.promoted, args, dtypes))
        return Value(BOOL, self.add(LOOP, nodes, {}, node.type))

    def final(self, node: Node, args: Sequence[Value]) -> Value:
        dtype, shape, is_weak, _ = node.type
        final = self.add(FINAL, (self.promoted(args[0], BOOL),), node.attrs, Type(dtype, shape))
        return Value(dtype, final, is_weak=is_weak, is_rounded=False)

    def general_scan(self, node: Node, args: Sequence[Value]) -> Value:
        attrs, shape = dict(node.attrs), node.type.shape
        part, combination = attrs.pop("part"), attrs.pop("combination")
        if shape[attrs["axis"][0]] == 1 or 0 in shape:
            return args[part]
        types = tuple(arg.type._replace(shape=()) for arg in node.args)
        fields = Fields(types)
        if (combination, types) not in self._combinations:
            results, operands = fields.combining(self, combination)
            self._values |= operands
            self._combinations[combination, types] = fields.packed(self, self.nodes_for(results))
        terms = fields.packed(self, [self.promoted(arg, arg.dtype) for arg in args])
        attrs["combine"] = self._combinations[combination, types]
        whole = Type(fields.dtype, shape)
        totals = self.add(RUNNING_FIELDS, (self._in_shape(terms, shape),), attrs, whole)
        return fields.unpacked(self, totals, part)

    def sort(self, node: Node, args: Sequence[Value]) -> Value:
        dtype = node.type.dtype
        keys = self._in_shape(self.promoted(args[0], dtype), node.type.shape)
        return Value(dtype, self.add(node.op, (keys,), node.attrs, node.type))

    def move(self, node: Node, args: Sequence[Value]) -> Value:
        dtype, is_weak = node.type.dtype, node.type.is_weak
        nodes = [self.promoted(arg, arg.dtype) for arg in args]
        adds = node.attrs.get("combine") is Combine.ADD
        is_rounded = all(arg.is_rounded for arg in args) and not adds
        if nodes[0].type.shape or node.op in (UPDATE, SCATTER):
            pairs = zip(nodes, node.args, strict=True)
            whole = tuple(self._in_shape(value, arg.type.shape) for value, arg in pairs)
            nodes[0] = self.add(node.op, whole, node.attrs, Type(dtype, node.type.shape))
        return Value(dtype, nodes[0], is_weak=is_weak, is_rounded=is_rounded)

    def routine(self, node: Node, args: Sequence[Value]) -> Value:
        dtype, pairs = node.args[0].type.dtype, zip(args, node.args, strict=True)
        operands = (
            self._in_shape(self.promoted(arg, dtype), typed.type.shape) for arg, typed in pairs
        )
        attrs = {**node.attrs, "operand": dtype}
        return Value(node.type.dtype, self.add(ROUTINE, tuple(operands), attrs, node.type))

    def store(self, node: Node, args: Sequence[Value]) -> Value:
        dtype = node.type.dtype
        value = self.converted(args[0], dtype)
        if value.op is ROUND and value.type.dtype is dtype:  # the store rounds
            (value,) = value.args
        return Value(dtype, self.add(STORE, (value,), node.attrs, node.type))

    def _operand(self, op: Op, name: str, value: Value, dtype: DType) -> Node:
        if not op.rounds_operands:
            if value.node is not None and value.dtype is dtype:
                return value.node
            fit = _INTEGER_FITS.get(op.roles.get(name)) if dtype.is_integer else None
            if value.dtype.kind == "b" or (not value.is_weak and fit is not fitting.as_exponent):
                fit = None
            return self.promoted(value, dtype, fit or fitting.exactly)
        if not value.is_rounded and value.node is not None:
            value = Value(value.dtype, self.rounded(value.node, value.dtype))
        node = self.promoted(value, dtype)
        return node if value.dtype is dtype else self.rounded(node, dtype)

    def _unfitting_integer(self, args: Sequence[Value]) -> _Unfitting | None:
        """Find an integer operand that may not fit the other's dtype."""
        for position, (value, other) in enumerate([args, args[::-1]]):
            if value.dtype.kind != "i" or other.dtype.kind not in "biu":
                continue
            dtype = INT64 if other.dtype is BOOL else other.dtype
            if value.is_weak and (host := value.host) is not None:
                if host.op is CONSTANT and not fitting.side(host.attrs["value"], dtype):
                    return None
                nearest = self.from_host(host, dtype, fitting.clamped)
                side = self.from_host(host, INT32, fitting.side, dtype)
                return _Unfitting(position, dtype, nearest, side)
            if dtype is UINT64 and not value.is_weak:
                side = self._emit(SIDE, INT64, INT32, [self.promoted(value, INT64)])
                return _Unfitting(position, dtype, self.promoted(value, dtype), side)
        return None


_RULES: dict[Op | Kind, Callable[[Lowering, Node, Sequence[Value]], Value]] = {
    Kind.REDUCTION: Lowering.reduce,
    Kind.SCAN: Lowering.scan,
    Kind.SORT: Lowering.sort,
    **dict.fromkeys((OPERAND, ARRAY, IOTA, CONTENTS, INTEGER, NONNEGATIVE), Lowering.leaf),
    **dict.fromkeys((VARIABLE, BROADCAST), Lowering.same),
    **dict.fromkeys(COMPARISONS, Lowering.compare),
    GENERAL_SCAN: Lowering.general_scan,
    POWER: Lowering.power,
    WHERE: Lowering.where,
    CAST: Lowering.cast,
    JUST_BELOW: Lowering.just_below,
    **dict.fromkeys((RANDOM, SEQUENCE), Lowering.random),
    CHECKED: Lowering.checked,
    CARRY: Lowering.carry,
    LOOP: Lowering.loop,
    FINAL: Lowering.final,
    WEAKEN: Lowering.weaken,
    **dict.fromkeys((RESHAPE, VIEW, EXTEND, UPDATE, GATHER, SCATTER), Lowering.move),
    ROUTINE: Lowering.routine,
    STORE: Lowering.store,
}
