"""The definition of a kernel's gradient."""

from collections.abc import Mapping, Sequence

from rtckern.errors import BadType
from rtckern.frontend.calls import missing_operand
from rtckern.frontend.definition import Arg, Definition, Emitted, TracedDefinition, unused_names
from rtckern.frontend.derivatives import active_path, user_ops_on
from rtckern.frontend.trace import Static, Trace
from rtckern.ir.graph import Graph
from rtckern.ir.node import Node
from rtckern.ir.primitives import RESULT, VARIABLE, VJP


class GradientDefinition(Definition):
    """Takes the operands of `primal` and an upstream gradient for each of its `outputs`.

    The `unused` outputs are left out, so that an infinite derivative in them cannot add NaN.
    """

    def __init__(
        self, primal: Definition, wrt: Sequence[str], outputs: int, unused: Sequence[int] = ()
    ) -> None:
        self.primal, self.wrt, self.outputs, self._unused = primal, tuple(wrt), outputs, unused
        self.name = f"{primal.name}.grad"
        self.operands = (*primal.operands, *unused_names(primal.operands, "grad", outputs))
        self.defaults = primal.defaults
        self.upstream_count = primal.upstream_count + outputs
        self.takes_statics = primal.takes_statics
        self.graph = self.trace(None) if primal.graph else None

    @property
    def origin(self) -> str:
        return self.primal.origin

    @property
    def output_count(self) -> int:
        return len(self.wrt)

    def of_trace(self, graph: Graph) -> "GradientDefinition":
        """Return the same gradient, of one of the graphs that the primal has been traced to."""
        traced = TracedDefinition(self.primal, graph)
        return GradientDefinition(traced, self.wrt, self.outputs, self._unused)

    def with_more_outputs(self, more: int) -> "GradientDefinition":
        """Return the same gradient, for a function that has more outputs than was guessed."""
        if not isinstance(self.primal, GradientDefinition):
            return GradientDefinition(self.primal, self.wrt, self.outputs + more)
        primal = self.primal.with_more_outputs(more)
        wrt = primal.operands if self.wrt == self.primal.operands else self.wrt
        if missing := set(wrt).difference(primal.operands):
            raise BadType(f"{min(missing)!r} in wrt is none of {', '.join(primal.operands)}")
        return GradientDefinition(primal, wrt, primal.output_count)

    def emit(self, trace: Trace, args: Sequence[Arg]) -> Emitted:
        primals = dict(zip(self.primal.operands, args, strict=False))
        upstream = args[len(primals) :]
        variables = {name: self._variable(trace, name, primals[name]) for name in self.wrt}
        # A gradient writes nothing.
        outputs, _ = self.primal.emit(trace, list((primals | variables).values()))
        if not outputs:
            raise BadType(f"{self.primal.name} returns nothing, so it has no gradient")
        if len(outputs) != len(upstream):
            raise BadType(
                f"{self.primal.name} has {len(outputs)} outputs, so its gradient takes as many "
                f"upstream gradients, not {len(upstream)}"
            )
        _refuse_pinned(trace, variables)
        used = [number for number in range(len(outputs)) if number not in self._unused]
        outputs = [outputs[number] for number in used]
        seeds = [self._node(f"upstream gradient {number}", upstream[number]) for number in used]
        user_ops = user_ops_on(active_path(outputs, set(variables.values())))
        attrs = {"outputs": len(outputs), "user_ops": user_ops}
        vjp = trace.add(VJP, (*outputs, *seeds, *variables.values()), attrs)
        return Emitted([trace.add(RESULT, (vjp,), {"index": n}) for n in range(len(variables))])

    def _variable(self, trace: Trace, name: str, arg: Arg) -> Node:
        if isinstance(arg, Static) and self.takes_statics:
            raise BadType(f"{name} is {arg.value!r}, so it has no gradient; leave it out of wrt=")
        return trace.add(VARIABLE, (self._node(name, arg),))

    def _node(self, name: str, arg: Arg) -> Node:
        if isinstance(arg, Static):
            raise missing_operand(self.name, name)
        return arg


def _refuse_pinned(trace: Trace, variables: Mapping[str, Node]) -> None:
    """Refuse a gradient by an operand that Python has computed with, out of the trace's sight."""
    pinned = active_path(trace.computed_with, set(variables.values()))
    for name, variable in variables.items():
        if variable in pinned:
            raise BadType(
                f"the function turns {name} into a Python number, so its gradient is unknown; "
                "use NumPy's functions on it in place of math's, or leave it out of wrt="
            )
