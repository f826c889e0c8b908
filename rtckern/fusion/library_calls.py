"""Give each routine of a lowered graph its buffers, which makes it a library call.

An operand is read where it lies if the routine can take its strides, so a transpose, a slice or a
broadcast costs no copy. Any other becomes a store to a temporary, which fuses like any output.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rtckern.fusion.groups import Source
from rtckern.fusion.in_place import is_assignment
from rtckern.ir.dtypes import DType
from rtckern.ir.library_call import BufferView, LibraryCall
from rtckern.ir.node import Node, lines_of, rewritten, toposort
from rtckern.ir.primitives import IOTA, RESHAPE, ROUTINE, STORE
from rtckern.ir.routines import Routine, dense_layout
from rtckern.ir.shapes import ArraySpec, dense_spec
from rtckern.ir.types import Type
from rtckern.ir.views import bases_of, moved


class WithCalls(NamedTuple):
    nodes: list[Node]  # each routine now has its `call`, and its copies are `is_awaited` stores
    temporaries: dict[str, ArraySpec]


class _Operand(NamedTuple):
    node: Node  # what the call waits for
    view: BufferView


def with_library_calls(
    order: Sequence[Node],
    leaves: Mapping[Node, Source],
    specs: Mapping[str, ArraySpec],
    *,
    copies_all: bool,
) -> WithCalls:
    """Bind each routine to buffers. `specs` describes the call's arguments and results.

    `copies_all` gives every operand a temporary. Dask needs that, as its arrays have no strides."""
    binder = _Binder(order, leaves, specs, copies_all)
    stores = rewritten(
        [node for node in order if node.op is STORE],
        lambda node, args: binder.result(node, args) if node.op is ROUTINE else None,
    )
    return WithCalls(toposort(stores), binder.temporaries)


class _Binder:
    def __init__(
        self,
        order: Sequence[Node],
        leaves: Mapping[Node, Source],
        specs: Mapping[str, ArraySpec],
        copies_all: bool,
    ) -> None:
        self.temporaries: dict[str, ArraySpec] = {}
        self._copies_all = copies_all
        updated = {
            node.attrs["name"] for node in order if node.op is STORE and is_assignment(node.args[0])
        }
        self._in_memory = {
            node: BufferView(source.buffer, specs[source.buffer])
            for node, source in leaves.items()
            if node.op is not IOTA and source.buffer not in updated
        }
        loaded = {source.buffer for source in leaves.values()}
        self._outputs = {} if copies_all else _sole_stores(order, specs, loaded)
        self._stored: dict[tuple[Node, ArraySpec], _Operand] = {}
        self._calls: dict[
            tuple[Routine, tuple[Node, ...]], tuple[LibraryCall, tuple[Node, ...]]
        ] = {}

    def result(self, node: Node, args: Sequence[Node]) -> Node:
        """Return the node for one of a routine's results. They all share one call."""
        key = node.attrs["routine"], node.args
        if key not in self._calls:
            self._calls[key] = self._call(node, args)
        call, awaited = self._calls[key]
        result = Node(ROUTINE, awaited, {"call": call, "part": node.attrs["part"]}, node.type)
        self._in_memory[result] = call.results[node.attrs["part"]]
        return result

    def _call(self, node: Node, args: Sequence[Node]) -> tuple[LibraryCall, tuple[Node, ...]]:
        routine, rank = node.attrs["routine"], len(args[0].type.shape)
        types = [Type(node.attrs["operand"], arg.type.shape) for arg in args]
        operands = [
            self._operand(routine, position, arg, dense_layout(routine, type, rank))
            for position, (arg, type) in enumerate(zip(args, types, strict=True))
        ]
        results = []
        for part, type in enumerate(routine.result_types(*types)):
            layout = dense_layout(routine, type, rank)
            output = self._outputs.get(node) if part == node.attrs["part"] else None
            if part in routine.homes:
                results.append(operands[routine.homes[part]].view)
            elif output and layout.is_in_c_order:
                results.append(BufferView(output, layout))
            else:
                results.append(self._temporary(layout))
        views = tuple(operand.view for operand in operands)
        call = LibraryCall(routine, views, tuple(results), lines_of([node]))
        return call, tuple(operand.node for operand in operands)

    def _operand(self, routine: Routine, position: int, arg: Node, layout: ArraySpec) -> _Operand:
        if routine.overwrites(position):
            return self._store(arg, layout)
        view = None if self._copies_all else self._as_view(routine, position, arg, layout.dtype)
        return view or self._shared_store(arg, layout)

    def _as_view(self, routine: Routine, position: int, arg: Node, dtype: DType) -> _Operand | None:
        """Return the operand as a view of another array, if the routine can read such a view."""
        # The nearest to memory is tried first, since `x.T @ x` then stores x just once.
        for base, moves in bases_of(arg):
            is_in_memory = base in self._in_memory and base.type.dtype is dtype
            if not is_in_memory and _size(base) > _size(arg):
                continue
            dense = dense_spec(base.type.shape, dtype)
            view = moved(self._in_memory[base].spec if is_in_memory else dense, moves)
            if not (view and routine.can_read(position, view.spec)):
                continue
            if is_in_memory:
                return _Operand(base, BufferView(self._in_memory[base].buffer, *view))
            stored = self._shared_store(base, dense)
            return _Operand(stored.node, BufferView(stored.view.buffer, *view))
        return None

    def _shared_store(self, value: Node, layout: ArraySpec) -> _Operand:
        if (value, layout) not in self._stored:
            self._stored[value, layout] = self._store(value, layout)
        return self._stored[value, layout]

    def _store(self, value: Node, layout: ArraySpec) -> _Operand:
        view = self._temporary(layout)
        attrs = {"name": view.buffer, "is_awaited": True}
        return _Operand(Node(STORE, (value,), attrs, Type(layout.dtype, layout.shape)), view)

    def _temporary(self, layout: ArraySpec) -> BufferView:
        name = f"dense[{len(self.temporaries)}]"
        self.temporaries[name] = layout
        return BufferView(name, layout)


def _sole_stores(
    order: Sequence[Node], specs: Mapping[str, ArraySpec], loaded: set[str]
) -> dict[Node, str]:
    """Return the results whose only use is to fill an output, which a library can write itself."""
    uses, outputs = Counter(arg for node in order for arg in node.args), {}
    for store in (node for node in order if node.op is STORE):
        (value,), name = store.args, store.attrs["name"]
        while value.op is RESHAPE and uses[value] == 1:
            (value,) = value.args
        if value.op is not ROUTINE or uses[value] > 1 or name in loaded or name not in specs:
            continue
        spec = specs[name]
        is_alike = spec.dtype is value.type.dtype and spec.size == _size(value)
        if is_alike and spec.is_in_c_order and not spec.misalignment:
            outputs[value] = name
    return outputs


def _size(node: Node) -> int:
    return math.prod(node.type.shape)
