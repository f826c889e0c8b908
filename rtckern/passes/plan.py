"""All the passes in turn: from a graph and a call's types to stages with symbolic shapes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rtckern.dtypes import type_name
from rtckern.ir.graph import Graph
from rtckern.ir.node import Node
from rtckern.ir.primitives import ARRAY, IOTA, RESULT, VARIABLE, VJP
from rtckern.ir.printer import describe, print_expression
from rtckern.ir.stage import Stage
from rtckern.ir.types import Type
from rtckern.ir.verifier import verify
from rtckern.passes.index import Heading, argument_name, build_stage, c_word
from rtckern.passes.infer import CallType, infer
from rtckern.passes.lower import lower
from rtckern.passes.partition import partition
from rtckern.passes.precision import with_quick_math
from rtckern.passes.scalars import ScalarProgram

_MOST_COMMENT_LINES = 40


class Plan(NamedTuple):
    """Buffers have names: an operand's own, "out[0]", "tmp[0]", "arg[0]", "array[0]", "iota[0]"."""

    stages: tuple[Stage, ...]
    outputs: dict[str, Type]
    temporaries: dict[str, Type]
    constants: dict[str, Node]
    iotas: dict[str, Node]
    arguments: tuple[str, ...]
    scalars: ScalarProgram


def make_plan(
    graph: Graph, call: CallType, values: Sequence[Any], name: str, fast_math: bool
) -> Plan:
    typed = infer(graph, call, values)
    nodes, arguments = lower(typed)
    verify(nodes)
    groups, sources, temporaries = partition(with_quick_math(nodes))

    stem, comment = _entry_stem(name, graph), _comment(graph, call, typed, fast_math)
    stems = [stem] if len(groups) == 1 else [f"{stem}_{n + 1}" for n in range(len(groups))]
    labels = [describe(argument.node) for argument in arguments]
    return Plan(
        stages=tuple(
            build_stage(group, sources, labels, Heading(own, comment, fast_math))
            for group, own in zip(groups, stems, strict=True)
        ),
        outputs={store.attrs["name"]: store.type for store in typed.outputs},
        temporaries=temporaries,
        constants={it.buffer: node for node, it in sources.items() if node.op is ARRAY},
        iotas={it.buffer: node for node, it in sources.items() if node.op is IOTA},
        arguments=tuple(map(argument_name, range(len(arguments)))),
        scalars=ScalarProgram(typed.assertions, arguments),
    )


def _entry_stem(name: str, graph: Graph) -> str:
    """What a profiler shows: the function's name or, for text and lambdas, its last op's."""
    own, *gradients = name.split(".")
    word = c_word(own) if own.isidentifier() else ""
    if not word:
        last = graph.outputs[-1]
        while last.op in (RESULT, VJP, VARIABLE):
            last = last.args[0]
        word = c_word(last.op.name) if last.args else "copy"
    return word + "_grad" * len(gradients)


def _comment(graph: Graph, call: CallType, typed: Graph, fast_math: bool) -> tuple[str, ...]:
    lines = print_expression(graph.outputs)
    if len(lines) > _MOST_COMMENT_LINES:
        lines[_MOST_COMMENT_LINES - 2 : -1] = ["..."]
    operands = ", ".join(f"{name}: {type_name(it.element)}" for name, it in call.operands.items())
    results = ", ".join(store.type.dtype.name for store in typed.outputs)
    return *lines, f"({operands}) -> {results}" + ", with fast_math" * fast_math
