"""Load version 1 of pickled kernels as today's graphs.

Its gradients were taken without shapes, and in ops that nothing else uses. They live on here, as
expansions into today's.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from rtckern.errors import BadType
from rtckern.frontend.definition import Arg, Definition, Emitted, GraphDefinition
from rtckern.frontend.trace import Static, Trace
from rtckern.ir.dtypes import as_dtype
from rtckern.ir.encoding import StoredOp
from rtckern.ir.graph import Graph
from rtckern.ir.node import Node
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import CHECK, CONSTANT, DOMAIN, OPERAND
from rtckern.ir.shapes import padded, reduced_shape, resolve_axes
from rtckern.ir.verifier import verify_graph
from rtckern.ops import BUILTIN
from rtckern.ops.array import Array, xp
from rtckern.ops.fills import DRAWS
from rtckern.ops.stored import stored_op
from rtckern.transforms.autodiff import check_target, checked_upstream, sum_to


def _spread(x: Array, like: Array, axis: Any, keepdims: bool) -> Array:
    """Broadcast a reduction's result, or its gradient, to `like` across the axes that it lost."""
    builder: Any = x.builder
    shape = (builder.filled(like.node) if axis == () else like.node).type.shape
    axes = () if keepdims else resolve_axes(axis, len(shape))
    expected = reduced_shape(shape, axes, keepdims=False)
    value = checked_upstream(builder, x.node, like.node, expected)
    sizes = iter(padded(value.type.shape, len(expected)))
    kept = tuple(1 if number in axes else next(sizes) for number in range(len(shape)))
    return x.wrap(builder.broadcast(builder.reshape(value, kept), shape))


def _sum_to(x: Array, like: Array) -> Array:
    builder: Any = x.builder
    check_target(like.node)
    return x.wrap(sum_to(builder, x.node, like.node))


_OLD_OPS = (
    Op("spread", "x, like, axis, keepdims", "", derivatives=("1", "0"), expansion=_spread),
    Op("sum_to", "x, like", "", derivatives=("1", "0"), expansion=_sum_to),
    Op(
        "polygamma_of",
        "x, n",
        "",
        derivatives=("1", "0"),
        expansion=lambda x, n: xp.polygamma(n, x),
    ),
)
_RETIRED = {op.name: op for op in _OLD_OPS}
_RENAMED_SINCE_1 = {
    "polygamma": _RETIRED["polygamma_of"],
    "count": BUILTIN["size"],
    "gelu_slope": BUILTIN["gelu_derivative"],
    "erfcx_slope": BUILTIN["erfcx_derivative"],
}


def op_of_version_2(stored: StoredOp) -> Op:
    """Find a later pickle's op. A migrated kernel that is pickled again has the retired ones."""
    return stored_op(stored, _RETIRED)


def load_version_1(data: dict[str, Any]) -> Graph:
    names = data["operands"]
    operands = [Node(OPERAND, (), {"name": name, "index": n}) for n, name in enumerate(names)]
    domain = Node(DOMAIN, tuple(operands[: data["framing"]]))
    nodes: list[Node] = []
    for stored, numbers, value, dtype, axis, keepdims, as_operator in data["nodes"]:
        op = stored_op(stored, _RETIRED | _RENAMED_SINCE_1)
        args = tuple(nodes[number] for number in numbers)
        if op is OPERAND:
            nodes.append(operands[value])
            continue
        settings = {"axis": axis, "dtype": dtype and as_dtype(dtype), "keepdims": keepdims}
        attrs = {name: settings[name] for name in sorted(op.attributes)}
        if op is CONSTANT:
            is_typed = isinstance(value, tuple)
            attrs["value"] = as_dtype(value[0]).numpy.type(value[1]) if is_typed else value
        if op in DRAWS:
            attrs["draw"] = value
        if as_operator:
            attrs["as_operator"] = True
        nodes.append(Node(op, (*args, domain) if op.kind is Kind.POSITIONAL else args, attrs))
    verify_graph(nodes)
    checks = tuple(
        Node(
            CHECK,
            (nodes[condition], *(nodes[number] for _, number in named)),
            {"text": text, "names": tuple(name for name, _ in named)},
        )
        for condition, text, named in data["checks"]
    )
    return Graph(names, tuple(nodes[number] for number in data["outputs"]), checks, domain)


class GraphWithVariants(Definition):
    """A function's graph, and the graphs for leaving out parameters such as `bias=None`."""

    takes_statics = True

    def __init__(self, whole: GraphDefinition, variants: Mapping[tuple[str, ...], Graph]) -> None:
        self.name, self.operands, self.defaults = whole.name, whole.operands, whole.defaults
        self.graph, self.upstream_count = whole.graph, whole.upstream_count
        self._whole, self.variants = whole, variants

    @property
    def origin(self) -> str:
        return self._whole.origin

    def emit(self, trace: Trace, args: Sequence[Arg]) -> Emitted:
        named = zip(self.operands, args, strict=True)
        statics = {name: arg for name, arg in named if isinstance(arg, Static)}
        if not statics:
            return self._whole.emit(trace, args)
        are_defaults = all(
            name in self.defaults and static == Static(self.defaults[name])
            for name, static in statics.items()
        )
        if not (are_defaults and tuple(statics) in self.variants):
            raise BadType(
                f"{self.name} was pickled without its function, so it cannot be traced for this "
                f"{', '.join(statics)}; define it with def, at the top of a module"
            )
        return GraphDefinition(self.name, self.variants[tuple(statics)]).emit(trace, args)
