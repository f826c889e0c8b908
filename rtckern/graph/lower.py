"""Give a graph its dtypes: NumPy's promotion op by op, and each op's C."""

from collections.abc import Callable, Sequence
from typing import Any

from rtckern.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    PHILOX_KEYS,
    UINT64,
    WEAK_DEFAULTS,
    DType,
    Type,
    casts_within_kind,
    scalar_type,
    type_name,
)
from rtckern.errors import BadType
from rtckern.graph import scalars
from rtckern.graph.convert import Choice, Steps, Value, instantiate
from rtckern.graph.nodes import CONSTANT, OPERAND, Graph, Node, ancestors
from rtckern.graph.precision import with_quick_math
from rtckern.graph.printer import print_graph
from rtckern.graph.program import (
    Kind,
    OperandType,
    OutputRequest,
    Program,
    Reducer,
    Result,
    Step,
)
from rtckern.ops import BUILTIN
from rtckern.ops.custom import custom_function
from rtckern.ops.logic import COMPARISONS
from rtckern.ops.record import Op, for_kind

_WEAK_CLASSES = {dtype.kind: weak for weak, dtype in WEAK_DEFAULTS.items()} | {"u": int}

# How a weak integer is fitted to an integer dtype, where NumPy does more than check its range.
_INTEGER_FITS: dict[str | None, scalars.Fit] = {
    "exponent": scalars.as_exponent,
    "lower": scalars.as_lower_bound,
    "upper": scalars.as_upper_bound,
}

_ADVICE = {
    "bitwise_xor": "^ is exclusive or; write ** for a power",
    "bitwise_and": "put comparisons in parentheses, as in (a < b) & (b < c), or use logical_and",
    "bitwise_or": "put comparisons in parentheses, as in (a < b) | (b < c), or use logical_or",
}


def lower(
    graph: Graph,
    operand_types: Sequence[OperandType],
    host: scalars.HostScalars,
    host_values: scalars.Values,
    requests: Sequence[OutputRequest],
) -> Program:
    lowering = _Lowering(graph, operand_types, host, host_values)
    results = tuple(lowering.result(number, request) for number, request in enumerate(requests))
    steps = with_quick_math(lowering.steps.steps, results)
    return Program(graph, tuple(operand_types), steps, tuple(lowering.steps.arguments), results)


class _Lowering:
    def __init__(
        self,
        graph: Graph,
        operand_types: Sequence[OperandType],
        host: scalars.HostScalars,
        host_values: scalars.Values,
    ) -> None:
        self.steps = Steps(graph, host.constants)
        self._graph = graph
        self._constants = host.constants
        self._values: dict[int, Value] = {}
        for place in ancestors(graph.nodes, graph.outputs):
            node = graph.nodes[place]
            if node.op is OPERAND and operand_types[node.value].is_array:
                dtype = operand_types[node.value].type
                assert isinstance(dtype, DType)
                value = self._load(node.value, dtype)
            elif node.op in (OPERAND, CONSTANT) or place in host.weak:
                of = scalar_type(host_values[place])
                dtype = of if isinstance(of, DType) else WEAK_DEFAULTS[of]
                value = Value(dtype, node=place, is_weak=place in host.weak)
            else:
                value = self._lower(place, node)
            if graph.is_gradient and value.dtype.kind == "c":
                raise BadType(
                    f"gradients through complex values are not supported, and "
                    f"{self._describe(place)} is {value.dtype}; use real and imaginary parts"
                )
            self._values[place] = value

    def result(self, number: int, request: OutputRequest) -> Result:
        value = self._values[self._graph.outputs[number]]
        dtype = request.dtype or value.dtype
        if request.accumulate:
            before = self._load(len(self._graph.operands) + number, dtype)
            value = self._apply(Node(BUILTIN["add"]), [before, value])
        is_weak_integer = value.is_weak and value.dtype.is_integer and dtype.is_integer
        if not (request.any_cast or is_weak_integer or casts_within_kind(value.dtype, dtype)):
            raise BadType(
                f"the result is {value.dtype}, which out= of {dtype} cannot hold; "
                f"add out_dtype={dtype.name!r} to convert it anyway"
            )
        step = self.steps.converted(value, dtype)
        last = self.steps.steps[step]
        if last.rounds and last.dtype is dtype:  # the store rounds
            step = last.args[0]
        return Result(step, dtype)

    def _describe(self, place: int) -> str:
        return print_graph(self._graph, [place])[-1]

    def _load(self, slot: int, dtype: DType) -> Value:
        return Value(dtype, self.steps.add(Step(Kind.LOAD, dtype, slot=slot)))

    def _lower(self, place: int, node: Node) -> Value:
        args = [self._values[arg] for arg in node.args]
        handler = None if node.op.custom else _HANDLERS.get(node.op.name)
        try:
            return (handler or _Lowering._apply)(self, node, args)
        except _Refused as refusal:
            given = ", ".join(
                f"{self._describe(arg)} ({type_name(_type_of(value))})"
                for arg, value in zip(node.args, args, strict=True)
            )
            advice = str(refusal) or _ADVICE.get(node.op.name, "convert with astype")
            raise BadType(f"{node.op.name} cannot take {given}: {advice}") from None

    def _resolve(self, node: Node, args: Sequence[Value]) -> tuple[Sequence[DType], DType]:
        assert node.op.rule is not None
        all_weak = all(arg.is_weak for arg in args)
        types = [arg.dtype if all_weak else _type_of(arg) for arg in args]
        try:
            return node.op.rule(types, node.dtype)
        except TypeError as error:
            raise _Refused("" if "ufunc" in str(error) else str(error)) from None

    def _apply(self, node: Node, args: Sequence[Value]) -> Value:
        op = node.op
        dtypes, result = self._resolve(node, args)
        steps = [
            self._operand(op, name, value, dtype)
            for name, value, dtype in zip(op.operands, args, dtypes, strict=True)
        ]
        return Value(
            result,
            self._emit(op, dtypes[0], result, steps),
            is_weak=all(arg.is_weak for arg in args) and node.dtype is None,
            is_rounded=op.nominal and op.name != "replace_nonfinite",
        )

    def _operand(self, op: Op, name: str, value: Value, dtype: DType) -> int:
        if not op.nominal:
            fit = _INTEGER_FITS.get(op.roles.get(name)) if dtype.is_integer else None
            if value.dtype.kind == "b" or (not value.is_weak and fit is not scalars.as_exponent):
                fit = None
            return self.steps.promoted(value, dtype, fit or scalars.exactly)
        if not value.is_rounded and value.step is not None:
            value = Value(value.dtype, self.steps.rounded(value.step, value.dtype))
        step = self.steps.promoted(value, dtype)
        return step if value.dtype is dtype else self.steps.rounded(step, dtype)

    def _emit(self, op: Op, operand: DType, result: DType, args: Sequence[int]) -> int:
        if op.custom:
            function, helper = custom_function(op.custom, operand, result)
            code = f"{function}({', '.join(f'${n}' for n in range(len(args)))})"
            return self.steps.compute(result, code, *args, name=op.name, helper=helper)
        code = _code(op, op.code, operand, result)
        if code == "$0" and len(args) == 1:
            return args[0]
        quick = instantiate(op.quick, op.operands, operand, result) * (operand.widened is FLOAT32)
        return self.steps.compute(
            result, code, *args, name=op.name, quick=quick, carries_error=op.carries_error
        )

    def _compare(self, node: Node, args: Sequence[Value]) -> Value:
        """Integers compare by their true values, also where no dtype holds both."""
        stray = self._stray_integer(args)
        if stray is None:
            return self._apply(node, args)
        position, dtype, nearest, side = stray
        pair = [self.steps.promoted(args[1 - position], dtype)] * 2
        sides = [self.steps.literal(0, INT32)] * 2
        pair[position], sides[position] = nearest, side
        outside = self._emit(node.op, INT32, BOOL, sides)
        inside = self._emit(node.op, dtype, BOOL, pair)
        return Value(BOOL, self.steps.select(BOOL, side, outside, inside))

    def _stray_integer(self, args: Sequence[Value]) -> tuple[int, DType, int, int] | None:
        """The operand that may not fit the other's dtype: its position, that dtype, the steps
        for the nearest value in it, and for the side (-1, 0 or 1) on which it falls outside."""
        for position, (value, other) in enumerate([args, args[::-1]]):
            if value.dtype.kind != "i" or other.dtype.kind not in "biu":
                continue
            dtype = INT64 if other.dtype is BOOL else other.dtype
            if value.is_weak and value.node is not None:
                if not scalars.side(self._constants.get(value.node, 1 << 64), dtype):
                    return None
                nearest = self.steps.from_host(value.node, dtype, scalars.clamped)
                side = self.steps.from_host(value.node, INT32, scalars.side, dtype)
                return position, dtype, nearest, side
            if dtype is UINT64 and not value.is_weak:
                signed = self.steps.promoted(value, INT64)
                side = self.steps.compute(INT32, "-($0 < 0)", signed)
                return position, dtype, self.steps.promoted(value, dtype), side
        return None

    def _where(self, node: Node, args: Sequence[Value]) -> Value:
        condition, *branches = args
        test = self.steps.promoted(condition, BOOL)
        _, dtype = self._resolve(node, branches)
        if all(branch.is_weak for branch in branches):
            choice = self.steps.defer_choice(Choice(test, *branches))
            return Value(dtype, choice=choice, is_weak=True)
        steps = [self.steps.promoted(branch, dtype) for branch in branches]
        return Value(dtype, self.steps.select(dtype, test, *steps), is_rounded=False)

    def _cast(self, node: Node, args: Sequence[Value]) -> Value:
        dtype, (value,) = node.dtype, args
        assert dtype is not None
        step = self.steps.converted(value, dtype)
        is_rounded = value.is_rounded and value.dtype is dtype
        return Value(dtype, step if is_rounded else self.steps.rounded(step, dtype))

    def _just_below(self, node: Node, args: Sequence[Value]) -> Value:
        dtype, (value,) = node.dtype, args
        assert dtype is not None
        if value.node is not None and value.dtype.kind != "c":  # once a call, not once a vector
            return Value(dtype, self.steps.from_host(value.node, dtype, scalars.just_below, dtype))
        rounded = self.steps.promoted(self._cast(node, args), dtype)
        code = f"step_towards<{dtype.storage}>($0, -infinity<{dtype.compute}>())"
        return Value(dtype, self.steps.compute(dtype, code, rounded))

    def _index(self, node: Node, args: Sequence[Value]) -> Value:
        if node.axis is None or len(node.axis) != 1:
            raise BadType("index takes one axis, as in index(0)")
        step = Step(Kind.POSITION, INT64, name=node.op.name, axis=node.axis)
        return Value(INT64, self.steps.add(step))

    def _draw(self, node: Node, args: Sequence[Value]) -> Value:
        *like, seed, offset = args
        _, dtype = self._resolve(node._replace(dtype=node.dtype or like[0].dtype), [seed, offset])
        position = self.steps.add(Step(Kind.POSITION, INT64))
        if seed.node is None or seed.node in self._constants:
            keys = self.steps.compute(PHILOX_KEYS, "keys_of($0)", self.steps.promoted(seed, UINT64))
        else:
            keys = self.steps.from_host(seed.node, PHILOX_KEYS, scalars.as_philox_keys, UINT64)
        steps = (keys, self.steps.promoted(offset, UINT64), position)
        stream = f"{node.op.code['u']}<{'double' if dtype is FLOAT64 else 'float'}, {node.value}"
        step = self.steps.add(
            Step(Kind.DRAW, dtype, steps, "next(lane, $0, $1 + $2)", helper=stream)
        )
        if node.op.name == "rand" and dtype.is_narrow:  # it must not round up to 1
            code = f"fmin($0, step_towards<{dtype.storage}>(1.0f, 0.0f))"
            step = self.steps.compute(dtype, code, step)
        return Value(dtype, step, is_rounded=False)

    def _reduce(self, node: Node, args: Sequence[Value]) -> Value:
        op = node.op
        (operand,), dtype = self._resolve(node, args)
        total = dtype
        if op.averages and args[0].dtype.kind in "biu" and args[0].dtype.itemsize <= 2:
            operand = total = INT64  # as exact, and floats are too slow for so many elements
        step = self.steps.promoted(args[0], operand)
        reduction = Step(
            Kind.REDUCE,
            dtype.widened,
            (step,),
            "$0",
            op.name,
            axis=node.axis,
            keepdims=node.keepdims,
            reducer=_reducer(op, total),
        )
        return Value(dtype, self.steps.add(reduction), is_rounded=False)

    def _shape_of(self, value: Value) -> int:
        """A step that is never read, but has the shape of `value`."""
        if value.node is not None:
            return self.steps.literal(0, INT32)
        return self.steps.promoted(value, value.dtype)

    def _count(self, node: Node, args: Sequence[Value]) -> Value:
        step = Step(Kind.COUNT, INT64, (self._shape_of(args[0]),), axis=node.axis)
        return Value(INT64, self.steps.add(step), is_weak=True)

    def _spread(self, node: Node, args: Sequence[Value]) -> Value:
        value, like = args
        dtype = like.dtype if value.is_weak and like.dtype.kind == "f" else value.dtype
        steps = self.steps.promoted(value, dtype), self._shape_of(like)
        axis = () if node.keepdims else node.axis
        spread = Step(Kind.SPREAD, dtype, steps, "$0", "spread", axis=axis, carries_error=True)
        return Value(dtype, self.steps.add(spread), is_rounded=False)

    def _sum_to(self, node: Node, args: Sequence[Value]) -> Value:
        value, like = args
        dtype = FLOAT64 if like.is_weak else like.dtype
        if dtype.kind != "f":
            raise BadType(
                f"{self._describe(node.args[1])} is {type_name(_type_of(like))}, so it has no "
                "gradient; make it a float, or leave it out of wrt="
            )
        steps = self.steps.promoted(value, dtype), self._shape_of(like)
        reducer = _reducer(node.op, dtype)
        total = Step(Kind.SUM_TO, dtype.widened, steps, "$0", reducer=reducer, carries_error=True)
        return Value(dtype, self.steps.add(total), is_rounded=False)


class _Refused(Exception):
    """An op cannot take its operands' types; the text is advice, if there is any."""


def _type_of(value: Value) -> Type:
    return _WEAK_CLASSES[value.dtype.kind] if value.is_weak else value.dtype


def _code(op: Op, by_kind: Any, operand: DType, result: DType) -> str:
    code = for_kind(by_kind, operand.kind)
    if code is None:
        raise _Refused
    return instantiate(code, ("a", "b") if op.is_reduction else op.operands, operand, result)


def _reducer(op: Op, dtype: DType) -> Reducer:
    return Reducer(
        dtype=dtype.widened,
        combine=_code(op, op.code, dtype, dtype),
        identity=_code(op, op.identity, dtype, dtype),
        averages=op.averages,
        allows_empty=op.allows_empty,
    )


_HANDLERS: dict[str, Callable[[_Lowering, Node, Sequence[Value]], Value]] = {
    **{op.name: _Lowering._compare for op in COMPARISONS},
    **{op.name: _Lowering._reduce for op in BUILTIN.values() if op.is_reduction},
    **dict.fromkeys(("rand", "randn", "draw_like"), _Lowering._draw),
    **dict.fromkeys(("index", "matrix_index"), _Lowering._index),
    "where": _Lowering._where,
    "cast": _Lowering._cast,
    "just_below": _Lowering._just_below,
    "count": _Lowering._count,
    "spread": _Lowering._spread,
    "sum_to": _Lowering._sum_to,
}
