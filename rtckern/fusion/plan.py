"""All the passes in turn: from a graph and a call's types to stages with symbolic shapes."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from rtckern.fusion.hazards import without_hazards
from rtckern.fusion.index import Heading, argument_name, build_stage
from rtckern.fusion.jobs import Group
from rtckern.fusion.merge import merge
from rtckern.fusion.parameters import c_word
from rtckern.fusion.partition import Partition, name_leaves, partition
from rtckern.fusion.regions import regions
from rtckern.fusion.scan_readers import with_scans_in_readers
from rtckern.ir.dtypes import BOOL, type_name
from rtckern.ir.graph import Graph
from rtckern.ir.node import Node
from rtckern.ir.primitives import ARRAY, CHECKED, IOTA, LOOP, RESULT, VARIABLE, VJP, Combine
from rtckern.ir.printer import describe, print_expression
from rtckern.ir.stage import Fusion, Staged
from rtckern.ir.types import Type
from rtckern.ir.verifier import verify_graph
from rtckern.ops.core import TOTALS
from rtckern.transforms.call_type import CHECKS, CallType
from rtckern.transforms.lower import lower
from rtckern.transforms.one_read import with_tuple_reducers
from rtckern.transforms.precision import with_cheaper_math
from rtckern.transforms.scalars import ScalarProgram
from rtckern.transforms.stores import result_names, typed_graph

_MOST_COMMENT_LINES = 40


class Traits(NamedTuple):
    """What a plan's kernels do that the runtime must know of."""

    can_fail: bool = False  # whether they check values, such as indices
    has_loops: bool = False
    adds_atomically: bool = False
    has_narrow_totals: bool = False  # whether autocast could change their results' dtypes


class Plan(NamedTuple):
    """Buffers have names: an operand's own, "out[0]", "tmp[0]", "arg[0]", "array[0]", "iota[0]"."""

    staged: Callable[[Fusion], Staged]  # each is made when it is first asked for
    results: Sequence[str]  # the buffer of each of the graph's outputs
    outputs: dict[str, Type]  # those of them that are no operands
    written: tuple[str, ...]  # operands
    apart: Sequence[tuple[str, str]]  # as in the graph
    constants: dict[str, Node]
    iotas: dict[str, Node]
    arguments: tuple[str, ...]
    scalars: ScalarProgram
    traits: Traits


def make_plan(
    graph: Graph, call: CallType, values: Sequence[Any], name: str, fast_math: bool
) -> Plan:
    typed = typed_graph(graph, call, values)
    nodes, arguments = lower(typed, unrolls=call.has_sizes)
    verify_graph(nodes)
    comment = _comment(graph, call, typed, fast_math)
    heading = Heading(_entry_stem(name, graph), comment, fast_math, name)
    labels = [describe(argument.node) for argument in arguments]
    written = tuple(name for name, _ in graph.writes)
    stager = _Stager(with_cheaper_math(nodes), labels, heading, written)
    leaves = stager.leaves
    return Plan(
        staged=cache(stager.staged),
        results=result_names(graph, call),
        outputs={
            store.attrs["name"]: store.type
            for store in typed.outputs
            if store.attrs["name"] not in (*written, CHECKS)
        },
        written=written,
        apart=graph.apart,
        constants={it.buffer: node for node, it in leaves.items() if node.op is ARRAY},
        iotas={it.buffer: node for node, it in leaves.items() if node.op is IOTA},
        arguments=tuple(map(argument_name, range(len(arguments)))),
        scalars=ScalarProgram(typed.assertions, arguments),
        traits=_traits(graph, call, nodes),
    )


def _traits(graph: Graph, call: CallType, lowered: Sequence[Node]) -> Traits:
    ops = {node.op for node in lowered}
    is_narrow = any(it.dtype.is_narrow for it in call.operands.values())
    return Traits(
        can_fail=CHECKED in ops,
        has_loops=LOOP in ops,
        adds_atomically=any(it.attrs.get("combine") is Combine.ADD for it in lowered),
        has_narrow_totals=is_narrow and any(node.op in TOTALS for node in graph.nodes),
    )


class _Stager:
    def __init__(
        self, nodes: Sequence[Node], labels: Sequence[str], heading: Heading, written: Sequence[str]
    ) -> None:
        self._written = written
        self.leaves = name_leaves(nodes)
        self._nodes = nodes
        self._labels = labels
        self._heading = heading
        self._plain = self._partition(nodes)
        self._built: dict[tuple[Group, ...], Staged] = {}  # fusions often come to the same

    def staged(self, fusion: Fusion) -> Staged:
        parts = self._plain
        if fusion is Fusion.TUPLES and parts.temporaries:
            nodes = with_tuple_reducers(self._nodes)
            parts = parts if nodes is self._nodes else self._partition(nodes)
        has_rows = fusion in (Fusion.COLUMNS, Fusion.ROWS)
        groups = tuple(merge(parts, rows=has_rows, columns=fusion is Fusion.COLUMNS))
        if fusion is Fusion.REGIONS:
            groups = tuple(it for group in groups for it in regions(group, parts.sources))
        if groups not in self._built:
            self._built[groups] = self._build(groups, parts)
        return self._built[groups]

    def _partition(self, nodes: Sequence[Node]) -> Partition:
        return with_scans_in_readers(partition(nodes, self.leaves))

    def _build(self, groups: Sequence[Group], parts: Partition) -> Staged:
        stem = self._heading.name
        names = [stem] if len(groups) == 1 else [f"{stem}_{n + 1}" for n in range(len(groups))]
        stages = tuple(
            build_stage(group, parts.sources, self._labels, self._heading._replace(name=name))
            for group, name in zip(groups, names, strict=True)
        )
        filled = {job.buffer for group in groups for job in group.jobs}
        every = {**parts.temporaries, CHECKS: Type(BOOL)}
        temporaries = {it: own for it, own in every.items() if it in filled}
        return without_hazards(Staged(stages, temporaries), self._written, stem)


def _entry_stem(name: str, graph: Graph) -> str:
    """What a profiler shows: the function's name or, for text and lambdas, its last op's."""
    own, *gradients = name.split(".")
    word = c_word(own) if own.isidentifier() else ""
    if not word:
        last = graph.roots[-1]
        while last.op in (RESULT, VJP, VARIABLE):
            last = last.args[0]
        word = c_word(last.op.name) if last.args else "copy"
    return word + "_grad" * len(gradients)


def _comment(graph: Graph, call: CallType, typed: Graph, fast_math: bool) -> tuple[str, ...]:
    lines = print_expression(graph.roots)
    if len(lines) > _MOST_COMMENT_LINES:
        lines[_MOST_COMMENT_LINES - 2 : -1] = ["..."]
    operands = ", ".join(f"{name}: {type_name(it.element)}" for name, it in call.operands.items())
    dtypes = {name: it.dtype.name for name, it in call.operands.items()}
    dtypes |= {store.attrs["name"]: store.type.dtype.name for store in typed.outputs}
    results = ", ".join(dtypes[name] for name in result_names(graph, call)) or "None"
    return *lines, f"({operands}) -> {results}" + ", with fast_math" * fast_math
