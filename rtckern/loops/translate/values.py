"""What a variable holds while its loop is compiled, and what holds it where paths meet.

A kernel's variable has one type, but Python's may have two: a sum that starts at `0` is a Python
integer until something is added. Such a *mixed* scalar is kept in the wider type, beside a flag
that says whether it is still the Python number.
"""

from collections.abc import Mapping
from typing import NamedTuple

from rtckern.ir.dtypes import BOOL
from rtckern.ir.graph import Graph
from rtckern.ir.nest.statements import Buffer
from rtckern.ir.node import Node
from rtckern.ir.op import Kind
from rtckern.ir.primitives import CHECK, CONTENTS, OPERAND, WEAKEN
from rtckern.ir.types import Type
from rtckern.loops.translate.inference import LoopInference
from rtckern.loops.translate.python_numbers import ANY_INTEGER, DIVISION_BY_ZERO
from rtckern.loops.unfit import Unfit
from rtckern.ops import core
from rtckern.ops.array import Array

# An integer that grows by under 2 ** 32 in a trip stays below this for longer than a loop runs.
_COUNTED, _LARGEST_STEP = 1 << 61, 1 << 32
_WIDER_KINDS = {"b": "b", "i": "iufc", "f": "fc", "c": "c"}


class Value(NamedTuple):
    node: Node  # a buffer's contents, or an expression that stays valid
    python_type: Type | None = None  # of a mixed scalar
    is_python: Node | None = None

    @property
    def buffer(self) -> Buffer | None:
        return self.node.attrs["buffer"] if self.node.op is CONTENTS else None


class Form(NamedTuple):
    """All that the code which uses a value has to know about it."""

    type: Type
    python_type: Type | None = None
    limit: int = 0  # of the magnitude of a Python integer


def with_room_to_count(form: Form) -> Form:
    """Return the form of a register that takes a value, and perhaps counts on from it."""
    is_counted = form.limit <= _COUNTED + _LARGEST_STEP
    return form._replace(limit=_COUNTED if is_counted else ANY_INTEGER)


def joined(first: Form, second: Form) -> Form | None:
    """Return a form that holds the values of both, if there is one."""
    narrow, wide = sorted((first, second), key=_width)
    a, b = narrow.type, wide.type
    if len(a.shape) != len(b.shape) or a.shape != b.shape:
        return None
    python_types = {first.python_type, second.python_type} - {None}
    if (a.dtype, a.is_weak) != (b.dtype, b.is_weak):
        if a.shape or not a.is_weak or b.dtype.kind not in _WIDER_KINDS[a.dtype.kind]:
            return None
        python_types.add(a._replace(is_host=True))
    if len(python_types) > 1:
        return None
    type = b._replace(is_host=a.is_host and b.is_host)
    return Form(type, next(iter(python_types), None), max(first.limit, second.limit))


def _width(form: Form) -> tuple[bool, int]:
    return not form.type.is_weak, "biufc".index(form.type.dtype.kind)


def mixed_values(
    graph: Graph, operands: Mapping[str, Value], inference: LoopInference
) -> dict[Node, Value]:
    """Return the nodes of a block whose results are mixed scalars too. Raise Unfit if an op would
    treat the Python number differently from the wider type."""
    mixed: dict[Node, Value] = {}
    as_python: dict[Node, Node] = {}
    for node in graph.nodes:
        if node.op is OPERAND and (value := operands[node.attrs["name"]]).python_type:
            mixed[node], as_python[node] = value, Node(CONTENTS, (), {}, value.python_type)
        sources = [mixed[arg] for arg in node.args if arg in mixed]
        if not sources or node.op in core.WRITES or node.op is CHECK:
            continue
        typed = inference.typed(node)
        args = [as_python.get(arg) or inference.typed(arg) for arg in node.args]
        if node.op.kind is Kind.COMPOSITE and typed.type.dtype is args[0].type.dtype:
            continue  # It is an index, or a setting.
        if node.op in core.PASS_SCALARS_ON and not typed.type.shape:
            other = args[0]
        elif node.op.kind is Kind.POINTWISE or node.op is WEAKEN:
            other = inference.retyped(node, args)
        else:
            other = None
        if other is None or not _are_alike(node, typed.type, other.type):
            raise Unfit("a variable's type depends on the data", node.line)
        if other.type[:3] != typed.type[:3]:
            flags = [Array(inference, source.is_python) for source in sources]
            flag = flags[0] & flags[-1] if len(flags) > 1 else flags[0]
            mixed[node] = Value(typed, other.type._replace(is_host=True), flag.node)
            as_python[node] = other
            if node.op in core.DIVISIONS:
                divisor = Array(inference, inference.typed(node.args[1]))
                inference.need((~flag | (divisor != 0)).node, DIVISION_BY_ZERO)
    return mixed


def _are_alike(node: Node, wide: Type, other: Type) -> bool:
    """Tell whether an op gives the same for a Python number, short of its result's type."""
    if (wide.dtype, wide.is_weak) == (other.dtype, other.is_weak):
        return True
    if other.shape or not other.is_weak or wide.dtype.kind not in _WIDER_KINDS[other.dtype.kind]:
        return False
    may_wrap = wide.dtype.kind == "u" or (wide.dtype.kind == "i" and wide.dtype.itemsize < 4)
    return (
        wide.dtype is BOOL
        or node.op in core.PASS_SCALARS_ON
        or not (may_wrap or node.op is core.POWER)
    )
