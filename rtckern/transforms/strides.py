"""Work out the strides that NumPy would give a function's arrays. They decide if a reshape is a
view.

A view's strides come from NumPy itself, on an array that has no data. A new array's follow its
arguments', but only where all of NumPy's ways to make it agree. Otherwise they are unknown.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from rtckern.errors import BadValue
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Aliasing, Kind
from rtckern.ir.primitives import ARRAY, DOMAIN, HELD, OPERAND, VARIABLE
from rtckern.ir.printer import describe
from rtckern.ir.shapes import Shape, dense_strides, long_sizes, memory_order
from rtckern.ir.sizes import untraced
from rtckern.ir.structure import STRUCTURE, has_sequence_key, unflatten
from rtckern.ops.core import ALWAYS_IN_C_ORDER, CAST_LIKE, IN_ANY_ORDER, RAVEL, ROUNDINGS, WRITES


class NumpyStrides:
    """Works out strides for the nodes of an untyped graph. It asks `inference` for their types."""

    def __init__(self, inference: Any) -> None:
        self._inference = inference
        self._strides: dict[Node, Shape | None] = {}  # in bytes; None if they are unknown

    def of(self, array: Node) -> Shape:
        if (strides := self._known_of(array)) is None:
            raise BadValue(
                f"NumPy may lay {describe(array)} out in several ways, so its strides are unknown; "
                "take those of its .copy()"
            )
        return strides

    def is_view(self, reshape: Node) -> bool:
        if self._known_of(reshape.args[0]) is None:
            raise BadValue(
                f"a write depends on whether {describe(reshape)} is a view or a copy, and on these "
                "operands NumPy may lay it out either way; add .copy() before the reshape"
            )
        return self._reshaped(reshape) is not None

    def _known_of(self, array: Node) -> Shape | None:
        for node in toposort([array], self._unvisited_arrays):
            if node not in self._strides:
                self._strides[node] = self._find(node)
        return self._strides[array]

    def _unvisited_arrays(self, node: Node) -> list[Node]:
        return [] if node in self._strides else self._arrays(node)

    def _arrays(self, node: Node) -> list[Node]:
        return [arg for arg in node.args if arg.op is not DOMAIN and self._shape(arg)]

    def _find(self, node: Node) -> Shape | None:
        op, aliasing = node.op, node.op.aliasing
        if op is OPERAND:
            return self._inference.call_type.strides.get(node.attrs["name"], ())
        if op is HELD:  # only the run can tell which of several arrays a variable holds
            return None if node.attrs["varies"] else self._strides.get(node.args[0], ())
        if op is ARRAY:
            return self._dense(node) if node.attrs["array"].was_in_c_order else None
        if op in ALWAYS_IN_C_ORDER or not self._arrays(node):
            return self._dense(node)
        if op in WRITES or op is VARIABLE or self._is_same_memory(node):
            return self._strides.get(node.args[0], ())
        if aliasing is Aliasing.IF_BASIC and not self._has_basic_key(node):
            return self._gathered(node)
        if aliasing is None or op.kind is not Kind.COMPOSITE:
            return self._computed(node)
        if self._strides.get(node.args[0], ()) is None:
            return None
        if aliasing is Aliasing.IF_STRIDES_ALLOW:
            return self._reshaped(node) or self._dense(node)
        return self._as_other_bytes(node) if aliasing is Aliasing.BYTES else self._viewed(node)

    def _as_other_bytes(self, node: Node) -> Shape:
        """Return the strides of a view as another dtype, which changes only the last axis."""
        strides = self._strides.get(node.args[0]) or ()
        if self._shape(node) == self._shape(node.args[0]):
            return strides
        return *strides[:-1], self._inference.type_of(node).dtype.itemsize

    def _is_same_memory(self, node: Node) -> bool:
        dtype, base = (self._inference.type_of(array).dtype for array in (node, node.args[0]))
        aliasing = node.op.aliasing
        return (
            aliasing is Aliasing.PART
            or (aliasing is Aliasing.IF_SAME_DTYPE and dtype is base)
            or (aliasing is Aliasing.IF_REAL and base.kind != "c")
        )

    def _has_basic_key(self, node: Node) -> bool:
        return not (has_sequence_key(node.attrs[STRUCTURE]) or any(map(self._shape, node.args[1:])))

    def _reshaped(self, node: Node) -> Shape | None:
        """Return the strides of a reshape if it is a view, and else None."""
        base = node.args[0]
        if self._is_contiguous(base, self._strides.get(base) or ()):
            return self._dense(node)
        if node.op is RAVEL:
            return None
        try:
            shape = tuple(map(untraced, self._shape(node)))
            return np.reshape(self._without_data(base), shape, copy=False).strides
        except ValueError:
            return None

    def _viewed(self, node: Node) -> Shape | None:
        base, *others = node.args
        known = [self._inference.known(self._inference.typed(other)) for other in others]
        values = [0 if value is None else untraced(value) for value in known]
        array, *settings = unflatten(node.attrs[STRUCTURE], [self._without_data(base), *values])
        if node.op.aliasing is Aliasing.IF_BASIC:
            strides = array[settings[0]].strides if self._shape(node) else ()
            # A typed index may be a 0-d array, which makes a copy without gaps.
            is_surely_view = all(self._inference.type_of(other).is_weak for other in others)
            return strides if is_surely_view or self._is_contiguous(node, strides) else None
        function = getattr(np, node.op.name, None) or getattr(np.lib.stride_tricks, node.op.name)
        view = function(array, *settings)
        return (view[node.attrs["part"]] if "part" in node.attrs else view).strides

    def _gathered(self, node: Node) -> Shape | None:
        """Return a gather's strides, or None. NumPy puts the index arrays' axes first in memory,
        wherever they stand in the result."""
        _, _, key = node.attrs[STRUCTURE]
        first = key[1] if key[0] == "tuple" else key
        is_leading = first[0] == "list" or (
            first[0] == "value" and bool(self._shape(node.args[first[1]]))
        )
        if is_leading or len(long_sizes(self._shape(node))) < 2:
            return self._computed(node)
        return None

    def _computed(self, node: Node) -> Shape | None:
        """Return the strides of a new array."""
        shape = self._shape(node)
        if len(long_sizes(shape)) < 2:
            return self._dense(node)
        arrays = self._arrays(node)[: 1 if node.op is CAST_LIKE else None]
        models = [array for array in arrays if len(long_sizes(self._shape(array))) > 1]
        orders = [self._order(model) for model in models]
        if node.op in IN_ANY_ORDER or None in orders:
            return None
        if all(order == sorted(order or ()) for order in orders):
            return self._dense(node)
        is_elementwise = node.op.kind is Kind.POINTWISE or node.op is CAST_LIKE
        are_alike = orders.count(orders[0]) == len(orders)
        are_whole = all(self._shape(model) == shape for model in models)
        if not (is_elementwise and are_alike and are_whole) or node.op in ROUNDINGS:
            return None
        return self._dense(node, memory_order(shape, [self._strides[models[0]] or ()]))

    def _order(self, node: Node) -> list[int] | None:
        """Return the long axes from slowest to fastest, unless the strides leave that open."""
        shape, strides = self._shape(node), self._strides[node]
        if strides is None:
            return None
        steps = {axis: abs(strides[axis]) for axis, size in enumerate(shape) if size != 1}
        if any(a == b for a, b in itertools.combinations([0, *steps.values()], 2)):
            return None
        return sorted(steps, key=steps.__getitem__, reverse=True)

    def _is_contiguous(self, node: Node, strides: Shape) -> bool:
        shape = self._shape(node)
        axes = zip(shape, strides, self._dense(node), strict=True)
        return not math.prod(shape) or all(
            size == 1 or stride == dense for size, stride, dense in axes
        )

    def _without_data(self, node: Node) -> Any:
        """Return an array of the node's shape and strides, whose elements must not be read.

        NumPy needs plain numbers, so this ties the call's plan to its sizes."""
        shape, strides = self._shape(node), self._strides.get(node) or ()
        return as_strided(np.empty(0, np.uint8), map(untraced, shape), map(untraced, strides))

    def _dense(self, node: Node, order: Sequence[int] | None = None) -> Shape:
        return dense_strides(self._shape(node), self._inference.type_of(node).dtype.itemsize, order)

    def _shape(self, node: Node) -> Shape:
        return self._inference.type_of(node).shape
