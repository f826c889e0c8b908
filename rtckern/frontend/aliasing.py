"""Traced arrays may share memory, though the values in a graph never change.

A write gives an array a new value. Its views are then taken again from that, and a write to a view
is a write to the array under it. Whether something is a view may depend on the call's types and
strides, so that is asked only once a write makes it matter.

In a script, an array that a later block uses lives in a variable. A view needs none, because each
block takes it again from the array under it.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

from rtckern.errors import BadType, BadValue
from rtckern.frontend.ndarray import ARRAY_MAKERS, KIND_KEEPERS
from rtckern.frontend.script.builder import Sharing
from rtckern.frontend.script.variation import Facet, Variation
from rtckern.frontend.trace import Trace
from rtckern.ir.dtypes import as_scalar
from rtckern.ir.node import Node
from rtckern.ir.op import Aliasing, Op
from rtckern.ir.primitives import IS_VIEW, OPERAND
from rtckern.ir.printer import describe
from rtckern.ir.script import Variable
from rtckern.ir.structure import STRUCTURE, Structure, has_sequence_key, has_tag
from rtckern.ops.core import IMAG, SETITEM

_DEPENDING_ON_TYPES = Aliasing.IF_STRIDES_ALLOW, Aliasing.IF_SAME_DTYPE, Aliasing.IF_REAL


class Cell:
    """Holds the present value of a traced array.

    `op` is the op that made the array, and `sources` are the cells of that op's arguments. They
    decide whether the array is a view, and whether a 0-d one counts as a NumPy scalar.
    """

    def __init__(
        self, trace: Trace, node: Node, op: Op | None = None, sources: Sequence["Cell"] = ()
    ) -> None:
        self._trace = trace
        self._node = self._first_node = node
        self._op = op
        self._sources = sources if op and (op.aliasing or op.name in KIND_KEEPERS) else ()
        self._may_be_view = bool(op and op.aliasing and sources)
        self._seen_writes = trace.write_count
        self._loop = trace.loop
        self._block = trace.script.block  # in which `_node` holds
        self._region = self._block.region
        self.variable: Variable | None = None
        self._name = ""
        # Set for a number that would be a plain one in Python, unlike a size or an argument.
        self.is_python_number = False

    @property
    def node(self) -> Node:
        """Return its value. This may end the present block; see `nodes_of`."""
        script = self._trace.script
        if self.variable is None:
            if self._may_be_view and self._seen_writes != self._trace.write_count:
                self._follow_base()
        elif script.references and script.may_be_outdated(self.variable):
            script.cut()
        if self._block is not script.block:
            self._enter_block()
        return self._node

    @property
    def example(self) -> Node:
        """Return a node that has its type, whichever block is being traced."""
        return self._first_node

    @property
    def is_scalar(self) -> bool:
        """Tell whether NumPy would have a scalar or a number here, which cannot be written."""
        if self._is_sliced or self._trace.type_of(self._first_node, Facet.RANK).shape:
            return False
        if self._op is None or self._op.name in ARRAY_MAKERS:
            return self._op is None
        if self._op.aliasing is Aliasing.IF_BASIC:
            return not has_tag(self._first_node.attrs[STRUCTURE], "...")
        return self._op.name not in KIND_KEEPERS or all(
            source.is_scalar for source in self._sources[:1]
        )

    @property
    def is_immutable(self) -> bool:
        """Tell whether `+=` gives its name a new value, and leaves the old one as it is."""
        if self.is_scalar:
            return True
        base = self._sources[0] if self._may_be_view else None
        return base is not None and base.is_immutable and not base.is_scalar

    def is_view_of(self, other: "Cell") -> bool:
        return self._may_be_view and self._sources[0] is other and self._is_view()

    def is_itself(self, other: "Cell") -> bool:
        """Tell whether NumPy's op would have returned the very array that it was given."""
        returns_it = self._aliasing in (Aliasing.IF_SAME_DTYPE, Aliasing.IF_REAL)
        return returns_it and self.is_view_of(other)

    def root(self) -> "Cell":
        """Return the cell whose memory this one may share. Any reshape counts as a view here."""
        cell = self
        while cell._may_be_view and (cell._depends_on_strides or cell._is_view()):
            cell = cell._sources[0]
        return cell

    def may_share_memory(self) -> "Cell | None":
        """Return the cell whose memory this one shares, or may share, if that is another."""
        cell = self
        while cell._may_be_view and cell.variable is None and cell._view_or_unknown() is not False:
            cell = cell._sources[0]
        return None if cell is self else cell

    def slicing(self) -> "tuple[Structure, Sequence[Cell]] | None":
        """If this is `x[key]`, return the structure of those two, and the cells of its values."""
        if self._aliasing is not Aliasing.IF_BASIC:
            return None
        return self._first_node.attrs[STRUCTURE], self._sources

    def stored(self) -> Variable:
        """Put an array that is no view into a variable, which may end the present block."""
        if self.variable is None:
            script = self._trace.script
            self._require_in_scope()
            if self._block is script.block:
                script.cut()
            self.variable = script.output(self._block, self._node)
            script.names[self.variable] = self._name
        return self.variable

    def name_as(self, name: str) -> None:
        """Give its variable a name for messages, unless that has one."""
        self._name, names = self._name or name, self._trace.script.names
        if self.variable is not None:
            names[self.variable] = names[self.variable] or name

    def write(self, value: Node) -> None:
        """Give the whole array a new value, which must have its shape and its dtype."""
        if self.is_scalar:
            raise BadType(f"{describe(self.node)} is a number, so it cannot be written")
        if self._is_read_only():
            raise BadValue(f"{describe(self.node)} is read-only; write to its .copy()")
        if self._may_be_view and self.variable is None and self._is_view():
            self._sources[0].write(self._base_with(value))
            return
        if self._loop is not self._trace.loop:
            raise BadValue(
                "a loop's body cannot write to its carry or to an array from outside; "
                "return the new values"
            )
        self._node, self._may_be_view = value, False
        self._trace.write_count += 1
        if self.variable is not None:
            self._block.writes[self.variable] = value

    def _follow_base(self) -> None:
        """Take the view again, if the array under it has been written."""
        trace, node = self._trace, self._node
        self._seen_writes = trace.write_count
        if self._block is trace.script.block:
            base = self._sources[0].node
            if self._block is trace.script.block and base is not node.args[0] and self._is_view():
                self._node = trace.add(node.op, (base, *node.args[1:]), node.attrs)

    def _enter_block(self) -> None:
        trace, node = self._trace, self._node
        self._require_in_scope()
        is_view = self._may_be_view and self.variable is None and self._view_or_unknown()
        if is_view:
            args = nodes_of(self._sources)
            self._node = trace.add(node.op, (*args, *node.args[len(args) :]), node.attrs)
        else:
            base = self.may_share_memory()
            self._node = trace.held(variable := self.stored(), self._first_node)
            if base:
                trace.script.sharings.append(Sharing(variable, base, True, node.line))
        self._block = trace.script.block

    def _require_in_scope(self) -> None:
        if not self._trace.script.region.is_within(self._region):
            raise BadType(
                f"{describe(self._first_node)} was made in a loop or a branch, and has left it in "
                "a way that cannot be followed; keep it in a variable, a list, a dict or an object"
            )

    def _view_or_unknown(self) -> bool | None:
        """Tell whether it is a view, or return None if unknown strides or dtypes decide that."""
        if self._aliasing not in _DEPENDING_ON_TYPES:
            return self._is_view()
        facets = Facet.SHAPE if self._depends_on_strides else Facet.DTYPE
        if self._trace.variation(self._first_node.args[0]).only(facets | Facet.RANK):
            return None
        try:
            return self._is_view()
        except BadValue:
            return None

    @property
    def _aliasing(self) -> Aliasing | None:
        return self._op.aliasing if self._op else None

    @property
    def _is_sliced(self) -> bool:
        """Tell whether a slice made this. Then it and its base have axes, whatever their types,
        which spares a stencil's trace from inferring them."""
        is_item = self._aliasing is Aliasing.IF_BASIC
        return is_item and has_tag(self._first_node.attrs[STRUCTURE], "slice")

    @property
    def _depends_on_strides(self) -> bool:
        return self._aliasing is Aliasing.IF_STRIDES_ALLOW

    def _is_read_only(self) -> bool:
        if self._op is IMAG:
            return not self._has_complex_base()
        return self._aliasing is Aliasing.READ_ONLY

    def _is_view(self) -> bool:
        trace, node = self._trace, self._first_node
        if not self._is_sliced and (self._sources[0].is_scalar or self.is_scalar):
            return False
        match self._aliasing:
            case Aliasing.IF_BASIC:
                is_basic = all(index.is_scalar for index in self._sources[1:])
                return is_basic and not has_sequence_key(node.attrs[STRUCTURE])
            case Aliasing.IF_STRIDES_ALLOW:
                return trace.pin(trace.add(IS_VIEW, (node,)), is_count=True)
            case Aliasing.IF_SAME_DTYPE:
                return trace.type_of(node).dtype is trace.type_of(node.args[0], Facet.DTYPE).dtype
            case Aliasing.IF_REAL:
                return not self._has_complex_base()
        return self._op is not IMAG or self._has_complex_base()

    def _has_complex_base(self) -> bool:
        return self._trace.type_of(self._first_node.args[0], Facet.DTYPE).dtype.kind == "c"

    def _base_with(self, value: Node) -> Node:
        """Return what the array under this view holds, once the view holds `value`."""
        base, view = nodes_of([self._sources[0], self])
        if self._aliasing is Aliasing.IF_BASIC:
            structure = *view.attrs[STRUCTURE], ("value", len(view.args))
            return self._trace.call_composite(SETITEM, structure, [*view.args, value], 0)[0]
        if self._aliasing is Aliasing.BYTES:
            return self._apply("reinterpret", value, self._trace.type_of(base).dtype.name)
        if self._aliasing is Aliasing.PART and self._has_complex_base():
            real, imag = self._apply("real", base), self._apply("imag", base)
            parts = (real, value) if self._op is IMAG else (value, imag)
            return self._apply("in_place", base, self._apply("complex", *parts))
        if STRUCTURE in view.attrs:
            return self._apply("with_view", base, view, value)
        return self._apply("in_place", base, value)

    def _apply(self, name: str, *args: Any) -> Node:
        return self._trace.apply(name, args)


class ArgumentCell(Cell):
    """An argument of the traced function. If the caller passed it, it has the operand's `name`."""

    def __init__(self, trace: Trace, node: Node) -> None:
        super().__init__(trace, node)
        self.name: str | None = node.attrs["name"] if node.op is OPERAND else None
        if self.name is not None:
            self.variable = node.attrs["index"]

    @property
    def is_scalar(self) -> bool:
        is_on_host = self._trace.type_of(self._first_node).is_host
        return is_on_host and (self.name is None or self.is_immutable)

    @property
    def is_immutable(self) -> bool:
        if self.name is None:
            return self.is_scalar
        return self._trace.call_info.is_immutable(self.name)

    def write(self, value: Node) -> None:
        super().write(value)
        if self.name is not None:
            self._trace.written.add(self.name)


class ConstantCell(Cell):
    """A number or a NumPy array that an op was given. It is never written."""

    def __init__(self, trace: Trace, node: Node, value: Any) -> None:
        super().__init__(trace, node)
        self._value = value

    @property
    def is_scalar(self) -> bool:
        return as_scalar(self._value) is not None

    @property
    def node(self) -> Node:
        return self._node  # it holds in every block

    def stored(self) -> Variable:
        return Cell(self._trace, self._node).stored()

    def write(self, value: Node) -> None:
        refuse_write(self._trace, self._value)


class VariableCell(Cell):
    """What a variable holds, where only the run can tell which value that is: a loop's counter or
    carry, the outcome of a branch, or a result of the host."""

    def __init__(
        self, trace: Trace, variable: Variable, example: Node, varies: Variation, is_scalar: bool
    ) -> None:
        super().__init__(trace, trace.held(variable, example, varies))
        self.variable, self._is_scalar = variable, is_scalar
        self.is_python_number = is_scalar
        if not is_scalar:
            trace.script.references.add(variable)

    @property
    def is_scalar(self) -> bool:
        self._trace.type_of(self._first_node, Facet.RANK)
        return self._is_scalar


class CarryCell(Cell):
    """A loop's carry. As in JAX it is a value, so `+=` only gives its name a new one."""

    @property
    def is_immutable(self) -> bool:
        return True


def nodes_of(cells: Sequence[Cell]) -> list[Node]:
    """Return the values of some cells in one block. Asking for one may end the block that an
    earlier one was in, so they are then asked again."""
    if not cells:
        return []
    script = cells[0]._trace.script
    while True:
        block, nodes = script.block, [cell.node for cell in cells]
        if script.block is block:
            return nodes


def refuse_write(trace: Trace | None, constant: Any) -> NoReturn:
    """Raise for a write to a constant, unless another pass can make that a traced array."""
    refusal = BadType(
        f"the function writes to a {type(constant).__name__}, which is a constant here; "
        "make it a parameter, or make it with rk.zeros(shape) or np.zeros_like(x)"
    )
    if trace and trace.flow:
        trace.flow.make_writable(constant)
    raise refusal
