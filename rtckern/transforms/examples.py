"""Type a function while it is traced, when some of its values are only examples.

A loop's counter has its first value, and a branch is traced whether or not the example takes it. So
an index may be out of range, or two shapes may clash, though neither ever happens in a run. The
trace needs only dtypes and ranks of such values. Each block is typed again on its real sizes.
"""

from collections.abc import MutableMapping, Sequence
from typing import Any

from rtckern.errors import BadIndex, BadValue, DivisionByZero, Error, OutOfRange
from rtckern.ir.node import Node
from rtckern.ir.primitives import HELD, OPERAND
from rtckern.ir.structure import STRUCTURE, Structure
from rtckern.ops.core import CAST, GETITEM, RESHAPE_ARRAY, WRITES
from rtckern.transforms.call_type import CallType
from rtckern.transforms.infer import Inference
from rtckern.transforms.loop_types import check_loops

_WHOLE_SLICE = "slice", *[("NoneType", None)] * 3


class ExampleInference(Inference):
    def __init__(self, call: CallType, values: Sequence[Any] = ()) -> None:
        super().__init__(call, values)
        self._examples: set[Node] = set()  # the nodes whose values or sizes may be other in a run

    def copy(self, node: Node, copies: MutableMapping[Node, Node]) -> Node:
        if (node.op is HELD and node.attrs["varies"]) or not self._examples.isdisjoint(node.args):
            self._examples.add(node)
        if node.op is HELD:
            typed = copies[node.args[0]]
            is_weak_array = typed.type.is_weak and typed.type.shape  # memory has a dtype
            return self.call(CAST, [typed], dtype=typed.type.dtype) if is_weak_array else typed
        try:
            return super().copy(node, copies)
        except (BadIndex, BadValue, DivisionByZero, OutOfRange) as error:
            if node not in self._examples:
                raise
            try:
                return self._on_single_elements(node, [copies[arg] for arg in node.args])
            except Error:
                raise error from None

    def mixes_elements(self, loop: Node) -> bool:
        typed = self.typed(loop)
        try:
            check_loops([typed])
        except BadValue:
            return True
        return False

    def _on_single_elements(self, node: Node, args: Sequence[Node]) -> Node:
        """Type a node as if every size were 1, which suits any op that its dtypes and ranks do."""
        if node.op in WRITES:
            return args[0]
        attrs, integer = dict(node.attrs), int(node.op is not GETITEM)
        if node.op in (GETITEM, RESHAPE_ARRAY):
            attrs[STRUCTURE] = _with_integers(attrs[STRUCTURE], integer)
        return self._infer(node.op, [self._shrunk(arg, integer) for arg in args], attrs)

    def _shrunk(self, arg: Node, integer: int) -> Node:
        type = arg.type
        if type is None:  # an index domain
            return arg
        if type.is_host:
            make = type.element if type.is_weak else type.dtype.numpy.type
            return self.constant(make(integer))  # type: ignore[operator]
        return Node(OPERAND, (), {"name": "example"}, type._replace(shape=(1,) * len(type.shape)))


def _with_integers(structure: Structure, integer: int) -> Structure:
    match structure:
        case ("slice", *_):
            return _WHOLE_SLICE
        case ("int", _):
            return "int", integer
        case ("tuple" | "list" as tag, *items):
            return tag, *[_with_integers(item, integer) for item in items]
    return structure
