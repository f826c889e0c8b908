"""A row program's steps as the template sees them: functions on packs, and the thread's state."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from rtckern.codegen.emit import Statements
from rtckern.codegen.vector import Vector
from rtckern.ir.body import Body, Reducer
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Kind
from rtckern.ir.primitives import ARGUMENT, CONSTANT, LOAD
from rtckern.schedule.steps import Step, Steps


class Carried(NamedTuple):
    vector: Vector
    buffer: int


class StepFunction(NamedTuple):
    """One function of a step. It takes `loads`, `carried` and `row_values`, and then its
    results."""

    code: Statements
    loads: list[Vector]
    carried: list[Carried]
    row_values: list[Vector]
    results: list[Vector]


class RenderedStep(NamedTuple):
    row: StepFunction | None
    each: StepFunction | None
    keeps: list[Carried]
    totals: list[Vector]


class RowProgram:
    def __init__(
        self, body: Body, steps: Steps, inputs: Sequence[Vector], outputs: Sequence[Vector]
    ) -> None:
        self._body, self._steps, self._inputs, self._outputs = body, steps, inputs, outputs
        self._numbers = {node: number for number, node in enumerate(body.nodes)}
        self._step_of = {total: n for n, step in enumerate(steps.steps) for total in step.totals}
        self.buffers = [Vector(f"carried{n}", dtype) for n, dtype in enumerate(steps.buffer_dtypes)]
        self.steps = [self._step(step) for step in steps.steps]

    @property
    def row_values(self) -> list[Vector]:
        return [result for step in self.steps if step.row for result in step.row.results]

    @property
    def helpers(self) -> dict[str, None]:
        functions = (part for step in self.steps for part in (step.row, step.each) if part)
        return {helper: None for function in functions for helper in function.code.helpers}

    def _step(self, step: Step) -> RenderedStep:
        is_last = step is self._steps.steps[-1]
        pairs = list(zip(self._outputs, self._body.outputs, strict=True)) if is_last else []
        of_step = set(step.row_nodes)
        used = {arg for node in self._body.nodes if node not in of_step for arg in node.args}
        used.update(out.value for out in self._body.outputs)
        results = [(self._value(node), node) for node in step.row_nodes if node in used]
        results += [(vector, out.value) for vector, out in pairs if out.per_row]
        row_nodes = toposort(
            [node for _, node in results], lambda user: user.args if user in of_step else ()
        )
        row = self._function(row_nodes, results, set(row_nodes) - of_step)

        totals = [self._value(total) for total in step.totals]
        results = [
            (vector, total.args[0]) for vector, total in zip(totals, step.totals, strict=True)
        ]
        results += [(self._value(node), node) for node in step.keeps if node.op is not LOAD]
        results += [(vector.unrounded, out.value) for vector, out in pairs if not out.per_row]
        per_row = self._steps.per_row
        divisors = {
            value for value in per_row if value.op is not CONSTANT
        }  # the compiler knows those
        each = self._function(step.nodes, results, per_row, step.reads, shared=divisors)
        return RenderedStep(row, each, list(map(self._carried, step.keeps)), totals)

    def _function(
        self,
        nodes: Sequence[Node],
        results: Sequence[tuple[Vector, Node]],
        of_row: Collection[Node],
        reads: Sequence[Node] = (),
        shared: Collection[Node] = (),
    ) -> StepFunction | None:
        if not results:
            return None
        row_values = [
            node for node in nodes if node in of_row and node.op not in (ARGUMENT, CONSTANT)
        ]
        given = {node: f"{self._value(node).name}[lane % RESULTS]" for node in row_values}
        given |= {node: f"{self._value(node).name}[lane]" for node in reads if node.op is not LOAD}
        names = [vector.name for vector, _ in results]
        code = Statements(self._body, nodes, given, names, shared)
        loads = (
            node for node in nodes if node.op is LOAD and node not in given and node not in reads
        )
        return StepFunction(
            code,
            [self._inputs[node.attrs["index"]] for node in loads],
            [self._carried(node) for node in reads],
            [self._value(node) for node in row_values],
            [
                result._replace(
                    value=code.names[node] if result.reducer else code.stored(node, result.dtype)
                )
                for result, node in results
            ],
        )

    def _value(self, node: Node) -> Vector:
        """Describe a value that outlives its function. A total's `label` is the struct that holds
        it."""
        number, dtype = self._numbers[node], node.type.dtype
        if node.op.kind is Kind.REDUCTION:
            name, struct = f"total{number}", f"totals{self._step_of[node]}."
            return Vector(name, dtype, label=struct, reducer=Reducer(node.op, dtype))
        return Vector(f"value{number}", dtype.widened)

    def _carried(self, node: Node) -> Carried:
        vector = self._inputs[node.attrs["index"]] if node.op is LOAD else self._value(node)
        return Carried(vector, self._steps.buffers[node])
