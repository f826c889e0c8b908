"""The C of a stage with a scan: what comes before the scan, and what comes after it."""

from collections.abc import Sequence

from rtckern.codegen.emit import Statements
from rtckern.codegen.vector import Vector
from rtckern.ir.body import Body, Reducer
from rtckern.ir.node import toposort
from rtckern.ir.scans import START


class ScanSteps:
    def __init__(self, body: Body, inputs: Sequence[Vector]) -> None:
        node = body.scan
        assert node is not None
        self.is_reversed = node.attrs.get("reversed", False)
        self.is_exclusive = node.attrs.get("exclusive", False)
        self.inputs = [input for input in inputs if input.name != START]
        self.start = next((input for input in inputs if input.name == START), None)
        self.before = Statements(body, toposort(node.args))
        value, dtype = self.before.names[node.args[0]], node.type.dtype
        self.terms = Vector("terms", dtype, value=value, reducer=Reducer(node.op, dtype))
        self.running = self.terms._replace(name="running")
        values = (out.value for out in body.outputs)
        later = toposort(values, lambda user: () if user is node else user.args)
        self.after = Statements(body, later, {node: "running[lane]"})
