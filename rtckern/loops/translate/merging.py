"""Where paths meet, a variable that differs between them gets a buffer, and each path fills it.

In Python the variable would refer to each path's own array. A copy does as well, unless another
variable refers to that array too, and one of the two is written.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from rtckern.ir.dtypes import BOOL, INT64
from rtckern.ir.linear import ZERO, Function, Linear, Symbol, applied
from rtckern.ir.nest import statements as nest
from rtckern.ir.nest.statements import Buffer, Label, Place, Store
from rtckern.ir.nest.values import integer
from rtckern.ir.node import Node
from rtckern.ir.script import Jump, Live, Return, Script, Variable
from rtckern.ir.types import Type
from rtckern.loops.translate.blocks import BlockCompiler
from rtckern.loops.translate.endings import Ending
from rtckern.loops.translate.growing import read_length
from rtckern.loops.translate.lists import ListCompiler, ListValue, NeedsColumns
from rtckern.loops.translate.regions import Region
from rtckern.loops.translate.statements import Root, new_buffer
from rtckern.loops.translate.values import Form, Value, joined
from rtckern.loops.unfit import Unfit
from rtckern.ops.array import Array

State = dict[Variable, Any]  # Values and ListValues. It lacks the variables that may be unbound.


class ListResult(NamedTuple):
    columns: Sequence[Buffer]
    types: Sequence[Type]
    length: Linear | Buffer


class Edge(NamedTuple):
    """The end of a path."""

    region: Region
    state: State
    jump: Jump | Return | Ending | None = None

    def close(self, label: Label) -> None:
        if self.jump:
            self.region.statements.append(nest.Jump(label, self.jump.line))


class Merger:
    """`borrowed` are the inputs to which something outside the loop's own variables may refer."""

    def __init__(
        self, script: Script, writable: Live, blocks: BlockCompiler, borrowed: Collection[Buffer]
    ) -> None:
        self._names, self._writable, self._borrowed = script.names, writable, borrowed
        self._blocks, self._inference = blocks, blocks.inference
        # It counts only in an attempt whose guesses have all been right.
        self.objection: Unfit | None = None
        self.lists = ListCompiler(blocks)

    def form_of(self, value: Value) -> Form:
        if isinstance(value, ListValue):
            raise Unfit("a list is made anew on each trip, and outlives it")
        type = value.node.type
        is_counted = type.is_host and type.is_weak and type.dtype.is_integer
        limit = self._blocks.lowering.limit_of(value.node) if is_counted else 0
        return Form(type, value.python_type, limit)

    def merged(
        self, edges: Sequence[Edge], before: State, live: Live, since: Symbol, outside: Region
    ) -> State:
        """Return the state where some paths meet. Symbols newer than `since` end with them."""
        bound = [v for v in sorted(live) if all(v in edge.state for edge in edges)]
        kept = {v: before[v] for v in bound if all(e.state[v] is before.get(v) for e in edges)}
        changed = [variable for variable in bound if variable not in kept]
        lists = [v for v in changed if isinstance(edges[0].state[v], ListValue)]
        others = [variable for variable in changed if variable not in lists]
        merged = kept | self._joined(edges, others, live, since)
        registers = {variable: self._length_register(edges, variable) for variable in lists}
        self._inference.trace.region = outside
        for variable, (register, most) in registers.items():
            rows = read_length(register, most, self._inference.trace)
            merged[variable] = edges[0].state[variable]._replace(rows=rows, most_rows=most)
        return merged

    def _length_register(self, edges: Sequence[Edge], variable: Variable) -> tuple[Place, Linear]:
        """Have each path store a list's length. Return where, and a bound on it."""
        versions = [edge.state[variable] for edge in edges]
        register = Place(Buffer("length", INT64))
        if not all(whole.columns and not whole.loose for whole in versions):
            raise NeedsColumns(
                versions[0].source, max((whole.item_types for whole in versions), key=len)
            )
        if len({whole.columns for whole in versions}) > 1:
            raise Unfit("a variable holds another list on each path")
        for edge, whole in zip(edges, versions, strict=True):
            edge.region.statements.append(Store(register, integer(whole.rows)))
        return register, reduce(
            partial(applied, Function.GREATEST), (w.most_rows for w in versions)
        )

    def results(
        self, edges: Sequence[Edge], variables: Iterable[Variable], live: Collection[Variable]
    ) -> State:
        """Copy what some variables hold at an exit to arrays that the host can take."""
        results: State = {}
        firsts: dict[tuple[object, ...], Variable] = {}
        for variable in sorted(variables):
            if any(variable not in edge.state for edge in edges):
                raise Unfit("a variable may be read before it is assigned")
            values = [edge.state[variable] for edge in edges]
            if isinstance(values[0], ListValue):
                results[variable] = self._list_result(edges, variable)
                continue
            buffers = tuple(value.buffer for value in values)
            if (number := self._host_integer(values)) is not None:
                results[variable] = number
            elif len(set(buffers)) == 1 and buffers[0] and self._can_give(buffers[0]):
                buffers[0].is_given, results[variable] = True, values[0]
            elif all(buffers) and firsts.setdefault(buffers, variable) != variable:
                results[variable] = results[firsts[buffers]]
            else:
                alike = [v for v in live if all(e.state.get(v) == e.state[variable] for e in edges)]
                others = frozenset(live).difference(alike)
                results |= self._joined(edges, [variable], others, None)
        return results

    def _host_integer(self, values: Sequence[Value]) -> Linear | None:
        """Return a Python integer that is the same at every exit, if the host can compute it."""
        first, type = values[0], values[0].node.type
        if len(set(values)) > 1 or first.python_type or not (type.is_host and type.is_weak):
            return None
        number = self._inference.as_linear(first.node)
        return None if number is None or number.symbols else number

    def _can_give(self, buffer: Buffer) -> bool:
        """Tell whether the host can have an array's own buffer, and needs no copy."""
        return buffer.is_given or buffer in self._blocks.made_once

    def _list_result(self, edges: Sequence[Edge], variable: Variable) -> ListResult:
        """Give a list's own buffers to the host. It reads the length, unless it knows that."""
        whole, *others = (edge.state[variable] for edge in edges)
        if not whole.columns or any(each.loose or each.columns != whole.columns for each in others):
            raise Unfit("a list leaves it in several states")
        if whole.loose:
            self._inference.trace.region = edges[0].region
            whole = self.lists.with_room(whole, whole.types, ZERO)
            if others:
                raise Unfit("a list leaves it in several states")
        for column in whole.columns:
            column.is_given = True
        if not (others or whole.rows.symbols):
            return ListResult(whole.columns, whole.types, whole.rows)
        length = Place(Buffer("length", INT64, is_given=True))
        for edge, each in zip(edges, (whole, *others), strict=True):
            edge.region.statements.append(Store(length, integer(each.rows)))
        return ListResult(whole.columns, whole.types, length.buffer)

    def assign(
        self,
        edge: Edge,
        forms: Mapping[Variable, Form],
        live: Collection[Variable],
        targets: State | None = None,
        since: Symbol | None = None,
    ) -> State:
        """At the end of a path, copy some variables to their buffers, which may be new."""
        if targets is None:
            targets = {v: self._new_value(v, form, since) for v, form in forms.items()}
        self._inference.trace.region = edge.region
        roots = []
        for variable, form in forms.items():
            value, target = edge.state[variable], targets[variable]
            if value.buffer is not target.buffer:
                self._refuse_shared_copy(variable, edge.state, live)
            roots.append(
                Root(self._widened(value, form.type), target.buffer, value.node.type.shape)
            )
            if target.is_python:
                is_python = np.bool_(value.node.type[:3] != form.type[:3])
                flag = value.is_python or self._inference.constant(is_python)
                roots.append(Root(flag, target.is_python.attrs["buffer"]))
        self._blocks.write(roots)
        return dict(targets)

    def renewed(self, value: Value, type: Type | None = None) -> Value:
        """Return a value whose buffers have been assigned since its nodes were made."""

        def new(node: Node, type: Type | None = None) -> Node:
            return self._inference.contents(node.attrs["buffer"], type or node.type)

        flag = value.is_python and new(value.is_python)
        return Value(new(value.node, type), value.python_type, flag)

    def _joined(
        self,
        edges: Sequence[Edge],
        variables: Sequence[Variable],
        live: Collection[Variable],
        since: Symbol | None,
    ) -> State:
        """Without `since`, the new buffers are results."""
        forms = {}
        for variable in variables:
            each = [self.form_of(edge.state[variable]) for edge in edges]
            if (form := reduce(lambda a, b: a and joined(a, b), each)) is None:  # type: ignore[arg-type, return-value]
                name = self._names[variable] or "a variable"
                raise Unfit(f"{name} has another shape or dtype on each path")
            forms[variable] = form
        targets = {v: self._new_value(v, form, since, since is None) for v, form in forms.items()}
        for edge in edges:
            self.assign(edge, forms, live, targets)
        return targets

    def _new_value(
        self, variable: Variable, form: Form, since: Symbol | None, is_result: bool = False
    ) -> Value:
        inference, type, name = self._inference, form.type, self._names[variable] or "value"
        symbols = (s for size in type.shape for s in inference.trace.linear(size).symbols)
        if any(is_result or (since and symbol.serial >= since.serial) for symbol in symbols):
            raise Unfit(f"the size of {name} comes from within the loop")
        buffer = new_buffer(name, type.dtype, type.shape, inference.trace)
        buffer.is_given = is_result
        if type.is_host and type.is_weak:
            inference.limits[buffer] = form.limit
        if variable in self._writable and not type.is_host:
            self._blocks.changing.add(buffer)
        flag = Buffer(f"{name}_is_python", BOOL, is_given=is_result)
        is_python = form.python_type and inference.contents(flag, Type(BOOL))
        return Value(inference.contents(buffer, type), form.python_type, is_python)

    def _widened(self, value: Value, type: Type) -> Node:
        """Return a value in the type of its buffer, if that holds it exactly."""
        node, dtype = self._blocks.present(value), type.dtype
        if node.type.dtype is dtype:
            return node
        if dtype.real.itemsize < node.type.dtype.real.itemsize or dtype.kind == "u":
            number = self._inference.known(node) if not self._inference.changes(node) else None
            with np.errstate(all="ignore"):
                is_exact = number is not None and dtype.numpy.type(number).item() == number
            if not is_exact:
                self.objection = Unfit(f"a variable's type depends on the data, and may be {dtype}")
        return Array(self._inference, node).astype(dtype).node

    def _refuse_shared_copy(
        self, variable: Variable, state: State, live: Iterable[Variable]
    ) -> None:
        buffer = state[variable].buffer
        if buffer is None or buffer not in self._blocks.changing:
            return
        others = (
            getattr(state[other], "buffer", None)
            for other in live
            if other != variable and other in state
        )
        if buffer in self._borrowed or buffer in others:
            name = self._names[variable] or "a variable"
            raise Unfit(f"{name} passes on an array that is written and has other names")
