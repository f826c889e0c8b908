"""A row program as steps: what a thread does between two exchanges of totals.

Each step runs over the thread's share of the row. What an earlier step has computed for an element
is computed again if that is cheap, and else it is *carried*. A scan is always carried: its step
scans each vector, and the exchange adds what the vectors before it come to. So is a sort: its step
computes the keys, and the exchange puts them in order.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from rtckern.ir.body import Body, Reducer
from rtckern.ir.dtypes import DType
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import ALONG_ROWS, Kind
from rtckern.ir.primitives import ARGUMENT, CONSTANT, FINAL, LOAD, LOAD_AT, LOOP, RANDOM
from rtckern.util.forking import cached_property
from rtckern.util.integers import round_up

# These costs are roughly in instructions.
_LOAD_COST, _CHEAPER_MATH_COST, _FUNCTION_COST, _DRAW_COST, _LOOP_COST = 2, 3, 8, 30, 1000
_SCAN_COST = 8


class Step(NamedTuple):
    row_nodes: list[Node]  # computed first, once for the row
    nodes: list[Node]  # for each element, in order; they include what is read and what is kept
    reads: list[Node]  # carried from an earlier step
    keeps: list[Node]  # carried to a later one
    totals: list[Node]  # the reductions that it ends with
    segments: list[Node]  # those that run along a part of the row
    scans: list[Node]
    sorts: list[Node]


@dataclass(frozen=True, eq=False)
class Steps:
    steps: list[Step]
    per_row: frozenset[Node]
    per_vector: frozenset[Node]  # those, and what is the same all along a segment

    @cached_property
    def buffers(self) -> dict[Node, int]:
        """Assign each carried value a buffer. A value that is no longer read passes its buffer
        on."""
        last_reads = {node: step for step in self.steps for node in step.reads}
        buffers: dict[Node, int] = {}
        free: list[Node] = []
        for step in self.steps:
            free += [node for node in step.reads if last_reads[node] is step]
            for node in step.keeps:
                reused = next(
                    (old for old in free if carried_dtype(old) is carried_dtype(node)), None
                )
                buffers[node] = buffers[reused] if reused else len(set(buffers.values()))
                free = [old for old in free if old is not reused]
        return buffers

    @cached_property
    def buffer_dtypes(self) -> list[DType]:
        return list({n: carried_dtype(node) for node, n in self.buffers.items()}.values())

    @property
    def buffer_bytes(self) -> int:
        return sum(dtype.itemsize for dtype in self.buffer_dtypes)

    @cached_property
    def peak_bytes(self) -> int:
        """Return the most that is carried for an element at any one time."""
        live: set[Node] = set()
        peak = 0
        for step in reversed(self.steps):
            live = live.difference(step.keeps).union(step.reads)
            peak = max(peak, sum(carried_dtype(node).itemsize for node in live))
        return peak

    @cached_property
    def statement_count(self) -> int:
        return sum(len(step.nodes) for step in self.steps)

    @cached_property
    def instructions(self) -> int:
        """Estimate the instructions that all the steps take for one element."""
        return sum(
            len(step.totals)
            + _SCAN_COST * len(step.scans)
            + sum(
                min(_cost(node), _FUNCTION_COST)
                for node in step.nodes
                if node not in self.per_vector
            )
            for step in self.steps
        )

    @cached_property
    def totals_bytes(self) -> int:
        """Return the most that a step exchanges for a row, with room for padding."""
        sizes = [[accumulator(total).itemsize for total in step.totals] for step in self.steps]
        return max(
            (round_up(sum(of_step), max(of_step)) for of_step in sizes if of_step), default=0
        )

    @cached_property
    def scan_bytes(self) -> int:
        """Return the most that a scan exchanges for each vector of a thread."""
        scans = (scan for step in self.steps for scan in step.scans)
        return max((scan.type.dtype.itemsize for scan in scans), default=0)

    @cached_property
    def key_bytes(self) -> int:
        """Return the size of the widest key that is sorted."""
        sorts = (sort for step in self.steps for sort in step.sorts)
        return max((sort.type.dtype.itemsize for sort in sorts), default=0)


def carried_dtype(node: Node) -> DType:
    return node.type.dtype if node.op is LOAD else node.type.dtype.widened


def accumulator(reduction: Node) -> DType:
    return Reducer(reduction.op, reduction.type.dtype).accumulator


_known: WeakKeyDictionary[Body, dict[tuple[frozenset[int], float], Steps]] = WeakKeyDictionary()


def steps_of(body: Body, held: frozenset[int], most_cost: float) -> Steps:
    """Cut a row program into steps. The inputs in `held` are loaded once, by the first step. A
    value that costs over `most_cost` to compute again is carried."""
    known = _known.setdefault(body, {})
    if (held, most_cost) not in known:
        known[held, most_cost] = _Planner(body, held, most_cost).steps()
    return known[held, most_cost]


class _Planner:
    def __init__(self, body: Body, held: frozenset[int], most_cost: float) -> None:
        self._body = body
        self._most_cost = most_cost
        self._levels: dict[Node, int] = {}
        self._per_row: set[Node] = set()
        self._per_vector: set[Node] = set()
        for node in body.nodes:
            if not node.carries:
                self._classify(node)
        self._held = [
            node for node in body.nodes if node.op is LOAD and node.attrs["index"] in held
        ]
        self._carried: set[Node] = set()
        self._computed_by: dict[Node, Step] = {}

    def _classify(self, node: Node) -> None:
        args, is_total = _needs(node), node.op.kind is Kind.REDUCTION
        is_exchanged = node.op.kind in ALONG_ROWS
        self._levels[node] = max(map(self._levels.__getitem__, args), default=0) + is_exchanged
        if node.op is LOAD:
            is_per_row = is_per_vector = self._body.inputs[node.attrs["index"]].per_row
        elif is_exchanged:
            is_per_row, is_per_vector = is_total and not is_segment(node), is_total
        else:
            is_per_row = self._per_row.issuperset(args)
            is_per_vector = self._per_vector.issuperset(args)
        if is_per_row:
            self._per_row.add(node)
        if is_per_vector:
            self._per_vector.add(node)

    def steps(self) -> Steps:
        last = max(self._levels.values())
        self._delay_row_nodes(last)
        row_nodes, exchanged = defaultdict(list), defaultdict(list)
        for node, level in self._levels.items():
            if node.op.kind in ALONG_ROWS:
                exchanged[level - 1].append(node)
            elif node in self._per_row and node.op not in (ARGUMENT, CONSTANT):
                row_nodes[level].append(node)
        steps = [
            self._step(number, row_nodes[number], exchanged[number], is_last=number == last)
            for number in range(last + 1)
        ]
        return Steps(steps, frozenset(self._per_row), frozenset(self._per_vector))

    def _delay_row_nodes(self, last: int) -> None:
        """Compute each value of a row only when it is needed, and a load one step before. So no
        thread waits for an index, or for what it gathers, before it has started its own loads."""
        needed_by: dict[Node, int] = {}
        for node in reversed(self._levels):
            step = needed_by.get(node, last)
            if node.op.kind in ALONG_ROWS:
                step = self._levels[node] - 1
            elif node in self._per_row:
                step = max(step - (node.op in (LOAD, LOAD_AT)), self._levels[node])
                self._levels[node] = step
            for arg in _needs(node):
                needed_by[arg] = min(needed_by.get(arg, step), step)
        finals = [node for node in self._per_row if node.op is FINAL]
        self._levels |= {final: self._levels[final.args[0]] for final in finals}

    def _step(
        self, number: int, row_nodes: list[Node], exchanged: list[Node], *, is_last: bool
    ) -> Step:
        # The largest come first, so that their struct has no holes.
        exchanged.sort(key=lambda total: -accumulator(total).itemsize)
        roots = [total.args[0] for total in exchanged]
        if number == 0:
            roots += self._held
        roots += [out.value for out in self._body.outputs if is_last and not out.per_row]

        # With no limit nothing is carried for its cost, so the costs are not worked out.
        costs = self._costs() if self._most_cost < math.inf else {}
        reads = []

        def needed_for(node: Node) -> Sequence[Node]:
            is_costly = costs.get(node, 0) > self._most_cost or (number > 0 and node in self._held)
            if is_costly and node not in self._carried:
                self._carried.add(node)
                self._computed_by[node].keeps.append(node)
            if node in self._carried:
                reads.append(node)
            is_given = node in self._carried or node in self._per_row or is_segment(node)
            return () if is_given else node.args

        totals = [node for node in exchanged if node in self._per_row]
        segments = list(filter(is_segment, exchanged))
        scans = [node for node in exchanged if node.op.kind is Kind.SCAN]
        sorts = [node for node in exchanged if node.op.kind is Kind.SORT]
        nodes = toposort(roots, needed_for)
        step = Step(row_nodes, nodes, reads, [*scans, *sorts], totals, segments, scans, sorts)
        self._carried.update(scans, sorts)
        computed = (node for node in step.nodes if not (node.carries or node in self._per_vector))
        self._computed_by |= {node: step for node in computed if node not in reads}
        return step

    def _costs(self) -> dict[Node, int]:
        """Return what it costs to compute each earlier value again."""
        costs: dict[Node, int] = {}
        for node in self._computed_by:
            if node in self._carried or node in self._held:
                costs[node] = carried_dtype(node).is_narrow
            elif node.op is not LOOP:  # only its results can be carried
                costs[node] = _cost(node) + sum(costs.get(arg, 0) for arg in set(node.args))
        return costs


def is_segment(node: Node) -> bool:
    return "per_segment" in node.attrs


def _needs(node: Node) -> Sequence[Node]:
    """Return a node's arguments. A loop needs all that its steps take from outside."""
    if node.op is not LOOP:
        return node.args
    inside = toposort(node.args, lambda user: user.args if user.carries else ())
    return [outer for outer in inside if not outer.carries]


def _cost(node: Node) -> int:
    if node.op is FINAL:
        return _LOOP_COST
    if node.op in (LOAD, RANDOM, LOAD_AT):  # what is gathered is seldom still in a cache
        return _LOAD_COST if node.op is LOAD else _DRAW_COST
    is_cheaper = node.attrs.get("math", "float64") != "float64"
    return 1 if node.op.is_cheap else _CHEAPER_MATH_COST if is_cheaper else _FUNCTION_COST
