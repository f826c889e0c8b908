"""Version 1 of pickled kernels, as today's graphs.

Its gradients were taken without shapes, and in ops that nothing else uses. They live on here, as
expansions into today's.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from rtckern.ir.dtypes import as_dtype
from rtckern.ir.encoding import StoredOp
from rtckern.ir.graph import Graph
from rtckern.ir.node import Node
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import BROADCAST, CHECK, CONSTANT, FRAME, OPERAND, RESHAPE
from rtckern.ir.shapes import padded, reduced_shape, resolve_axes
from rtckern.ir.verifier import verify_graph
from rtckern.ops import BUILTIN
from rtckern.ops.fills import DRAWS
from rtckern.ops.stored import stored_op
from rtckern.transforms.autodiff import check_target, checked_upstream, refuse_complex, sum_to


def _spread(builder: Any, args: Sequence[Node], attrs: Mapping[str, Any]) -> Node:
    """An upstream gradient, or a reduction's, broadcast to `like` across the axes that it lost."""
    value, like = args
    for node in args:
        refuse_complex(node)
    shape = (builder.filled(like) if attrs["axis"] == () else like).type.shape
    axes = () if attrs["keepdims"] else resolve_axes(attrs["axis"], len(shape))
    expected = reduced_shape(shape, axes, keepdims=False)
    value = checked_upstream(builder, value, like, expected)
    sizes = iter(padded(value.type.shape, len(expected)))
    kept = tuple(1 if axis in axes else next(sizes) for axis in range(len(shape)))
    return builder.call(BROADCAST, [builder.call(RESHAPE, [value], shape=kept)], shape=shape)


def _sum_to(builder: Any, args: Sequence[Node], attrs: Mapping[str, Any]) -> Node:
    value, like = args
    refuse_complex(value)
    check_target(like)
    return sum_to(builder, value, like)


_OLD_OPS = (
    Op("spread", "x, like, axis, keepdims", "", derivatives=("1", "0"), expansion=_spread),
    Op("sum_to", "x, like", "", derivatives=("1", "0"), expansion=_sum_to),
    Op("polygamma_of", "x, n", "", derivatives=("1", "0"), expansion="polygamma(n, x)"),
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
    frame = Node(FRAME, tuple(operands[: data["framing"]]))
    nodes: list[Node] = []
    for stored, numbers, value, dtype, axis, keepdims, as_operator in data["nodes"]:
        op, args = (
            stored_op(stored, _RETIRED | _RENAMED_SINCE_1),
            tuple(nodes[number] for number in numbers),
        )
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
        nodes.append(Node(op, (*args, frame) if op.kind is Kind.POSITIONAL else args, attrs))
    verify_graph(nodes)
    checks = tuple(
        Node(
            CHECK,
            (nodes[condition], *(nodes[number] for _, number in named)),
            {"text": text, "names": tuple(name for name, _ in named)},
        )
        for condition, text, named in data["checks"]
    )
    return Graph(names, tuple(nodes[number] for number in data["outputs"]), checks, frame)
