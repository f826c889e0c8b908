"""Autograd cannot follow a call that writes an array while gradients are recorded."""

from rtckern.errors import BadValue, Error
from rtckern.ir.graph import Graph
from rtckern.runtime.call import Call
from rtckern.runtime.planner import Planner


def graph_without_writes(planner: Planner, call: Call) -> Graph:
    """Return the call's graph. Raises if the call writes anything, which autograd would not see."""
    graph = planner.graphs.for_call(call)
    if graph.writes:
        raise unfollowed_write(graph.writes[0][0])
    if call.options.has_outs:
        raise unfollowed_write(None)
    return graph


def unfollowed_write(operand: str | None) -> Error:
    """Return the error for a write to an operand, or to out= if `operand` is None."""
    what, fix = "a write to out=", "use the returned result"
    if operand:
        what = f"an assignment to {operand}"
        fix = f"write {operand} = {operand} + y in place of {operand} += y, assign to its .copy()"
    return BadValue(
        f"autograd cannot follow {what} among tensors that require grad; {fix}, or call under "
        "torch.no_grad()"
    )
