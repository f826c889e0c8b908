"""Reverse-mode differentiation: from a graph to the graph of its gradients."""

from collections.abc import Collection, Sequence
from functools import reduce
from itertools import count
from typing import Any, NamedTuple

from rtckern.errors import BadType
from rtckern.graph.nodes import CONSTANT, Builder, Graph, Node, Ref
from rtckern.graph.parse import formula
from rtckern.ops import BUILTIN, VISIBLE


class _Flow(NamedTuple):
    """Gradient on its way back. Where `mask` is false it is zero, even if `value` is NaN there:
    that is how a branch that `where` did not take adds nothing."""

    value: Ref
    mask: Ref | None = None


def differentiate(graph: Graph, wrt: Sequence[str], unused: Collection[int] = ()) -> Graph:
    """A graph of the operands and one upstream gradient per output, that gives d/d`wrt`.

    The `unused` outputs are left out, so that an infinite slope in them cannot add NaN.
    """
    builder = Builder(for_user=False)
    operands = [builder.operand(name) for name in graph.operands]
    upstream = [builder.operand(name) for name in _upstream_names(graph)]
    places = builder.inline(graph, operands)
    targets = [builder.operands[name] for name in wrt]
    sweep = _Sweep(builder, targets)
    for number, output in enumerate(graph.outputs):
        if number not in unused:
            sweep.seed(places[output], upstream[number])
    gradients = sweep.run()
    builder.is_gradient = True
    return builder.finish(gradients, framing=graph.framing)


def _upstream_names(graph: Graph) -> list[str]:
    for stem in ("grad" + "_" * tries for tries in count()):
        numbered = [f"{stem}{number}" for number in range(len(graph.outputs))]
        names = [stem] if len(numbered) == 1 else numbered
        if set(names).isdisjoint(graph.operands):
            break
    return names


class _Sweep:
    """Flows are kept apart by origin, the output or reduction that they come from, because each
    has its origin's shape. They are summed to a node's own shape only where that is needed."""

    def __init__(self, builder: Builder, targets: Sequence[Ref]) -> None:
        self._builder = builder
        self._targets = targets
        self._forward = list(builder.nodes)
        self._flows: dict[int, dict[int, _Flow]] = {}
        self._upstream: dict[int, list[Ref]] = {}
        self._origins = count()
        self._active = set(map(int, targets))
        for place, node in enumerate(self._forward):
            if self._active_args(node):
                self._active.add(place)

    def seed(self, output: Ref, gradient: Ref) -> None:
        if self._forward[output].op.is_reduction:
            self._upstream.setdefault(output, []).append(gradient)
        else:
            self._send(output, next(self._origins), _Flow(self._spread(gradient, output, ())))

    def run(self) -> list[Ref]:
        for place, node in reversed(list(enumerate(self._forward))):
            if node.args and place in self._active:
                self._visit(Ref(place), node)
        return [
            self._total(target) or self._op("sum_to", self._op("zero", target), target)
            for target in self._targets
        ]

    def _active_args(self, node: Node) -> list[int]:
        if node.dtype is not None and node.op is BUILTIN["cast"] and node.dtype.kind in "biu":
            return []
        slopes = node.op.slopes or [None] * len(node.args)
        pairs = enumerate(zip(node.args, slopes, strict=True))
        return [number for number, (arg, slope) in pairs if arg in self._active and slope != "0"]

    def _visit(self, place: Ref, node: Node) -> None:
        flows = self._flows.get(place, {})
        if node.op.is_reduction:
            if (total := self._total(place)) is None:
                return
            axis = () if node.op is BUILTIN["sum_to"] else node.axis
            spread = self._spread(total, node.args[0], axis, node.keepdims)
            flows = {next(self._origins): _Flow(spread)}
        elif node.op is BUILTIN["spread"] and node.axis != () and not node.keepdims and flows:
            total = self._op("sum", self._total(place), axis=node.axis)
            flows = {next(self._origins): _Flow(total)}
        for number in self._active_args(node) if flows else ():
            slope = self._slope(place, node, number)
            for origin, flow in flows.items():
                self._send(node.args[number], origin, self._through(flow, slope))

    def _slope(self, place: Ref, node: Node, number: int) -> Ref:
        op = node.op
        text = op.slopes[number] if op.slopes else None
        if text is None:
            fix = "; give one in grads=" if op.custom else ""
            raise BadType(f"{op.name} has no derivative with respect to {op.operands[number]}{fix}")
        scope = {"result": place, "axis": node.axis}
        scope |= zip(op.operands, map(Ref, node.args), strict=True)
        ops = {**VISIBLE, op.name: op} if op.custom else BUILTIN
        return formula(self._builder, text, scope, as_operator=False, ops=ops)

    def _through(self, flow: _Flow, slope: Ref) -> _Flow:
        mask = flow.mask
        gate = self._builder.nodes[slope]
        if gate.op is BUILTIN["where"] and any(self._is(arg, 0) for arg in gate.args[1:]):
            condition, slope, otherwise = map(Ref, gate.args)
            if not self._is(otherwise, 0):
                condition, slope = self._op("logical_not", condition), otherwise
            mask = condition if mask is None else self._op("logical_and", mask, condition)
        return _Flow(flow.value if self._is(slope, 1) else self._op("mul", flow.value, slope), mask)

    def _send(self, place: int, origin: int, flow: _Flow) -> None:
        flows = self._flows.setdefault(place, {})
        if (earlier := flows.get(origin)) is not None:
            both_masked = earlier.mask is not None and flow.mask is not None
            mask = self._op("logical_or", earlier.mask, flow.mask) if both_masked else None
            flow = _Flow(self._op("add", self._masked(earlier), self._masked(flow)), mask)
        flows[origin] = flow

    def _total(self, place: Ref) -> Any:
        """All that has flowed to a node, in the node's shape; None if nothing has."""
        flows = self._flows.get(place, {}).values()
        terms = [self._op("sum_to", self._masked(flow), place) for flow in flows]
        terms += self._upstream.get(place, [])
        return reduce(lambda a, b: self._op("add", a, b), terms) if terms else None

    def _masked(self, flow: _Flow) -> Ref:
        if flow.mask is None:
            return flow.value
        return self._op("where", flow.mask, flow.value, self._builder.constant(0))

    def _spread(self, value: Ref, like: int, axis: Any, keepdims: bool = False) -> Ref:
        return self._op("spread", value, like, axis=axis, keepdims=keepdims)

    def _is(self, place: int, number: int) -> bool:
        node = self._builder.nodes[place]
        return node.op is CONSTANT and node.value == number

    def _op(self, name: str, *args: Any, **settings: Any) -> Ref:
        return self._builder.add(Node(BUILTIN[name], args, **settings))
