"""The graph between the front end and the loops: types, the printer and the verifier."""

import pytest

from rtckern.frontend.parse import parse
from rtckern.ir.dtypes import DTYPES, FLOAT32
from rtckern.ir.encoding import decode_graph, encode_graph
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import PRIMITIVES, RESHAPE
from rtckern.ir.printer import print_expression, print_typed
from rtckern.ir.types import Type
from rtckern.ir.verifier import verify_graph
from rtckern.ops import BUILTIN
from rtckern.ops.stored import stored_op
from rtckern.transforms.call_type import CallType, OutputType
from rtckern.transforms.stores import typed_graph
from tests.support.helpers import refused

N, D = 4096, 1024


def typed(text, **operands):
    graph = parse(text).graph
    return typed_graph(graph, CallType(operands, [OutputType()] * len(graph.outputs)))


def test_types_follow_from_the_operands():
    x, w = Type(DTYPES["int8"], (N, D)), Type(DTYPES["float16"], (D,))
    graph = typed(
        "x * w, mean(x, 1), amax(w * s, keepdims=True)", x=x, w=w, s=Type.of_scalar(float)
    )
    assert [(output.type.dtype.name, output.type.shape) for output in graph.outputs] == [
        ("float16", (N, D)),
        ("float64", (N,)),
        ("float16", (1,)),
    ]
    verify_graph(graph.nodes)
    with refused(ValueError, "do not broadcast"):
        typed("x + sum(x, 1)", x=x)


def test_the_printer_shows_types():
    graph = typed("x - sum(x, 0)", x=Type(FLOAT32, (N, D)))
    assert print_typed(graph.outputs) == [
        "t0: float32[1, 1024] = sum(x, axis=0, keepdims=True)",
        "t1: float32[1024] = reshape_to(t0, shape=(1024,))",
        "t2: float32[4096, 1024] = x - t1",
        "t3: float32[4096, 1024] = store(t2, name='out[0]')",
    ]


@pytest.mark.parametrize(
    "text",
    ["(a - (b - c)) ** -d", "t0 = a * b\nt0 / sum(t0, axis=(0, 1)), (t0 < a) == b", "(-2) ** a"],
)
def test_printed_text_reads_back_as_the_same_graph(text):
    graph = parse(text).graph
    again = parse("\n".join(print_expression(graph.outputs)), graph.operands).graph
    assert encode_graph(again) == encode_graph(graph)


def test_the_verifier_finds_wrong_shapes():
    x = Node(BUILTIN["index"], type=Type(FLOAT32, (N, D)))
    for op, attrs, shape in [
        (BUILTIN["exp"], {}, (D, N)),
        (BUILTIN["exp"], {}, (3, N, D)),
        (BUILTIN["sum"], {"axis": (0,)}, (N, 1)),
        (RESHAPE, {}, (D, 2, N)),
    ]:
        with refused(ValueError, f"{op.name} cannot have the shape"):
            verify_graph(toposort([Node(op, (x,), attrs, Type(FLOAT32, shape))]))


def test_the_verifier_reads_stored_graphs():
    data = encode_graph(parse("exp(x)").graph)
    data["nodes"][-1] = ("add", *data["nodes"][-1][1:])
    with refused(ValueError, "add has 1 arguments for 2 operands"):
        decode_graph(data, stored_op)


def test_a_stored_name_means_one_op():
    assert PRIMITIVES.keys().isdisjoint(BUILTIN)
