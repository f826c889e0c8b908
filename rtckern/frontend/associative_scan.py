"""`associative_scan`, as a traced function calls it.

A combination that the scan loops know runs as one of those: a ufunc, or a linear recurrence. Any
other is traced once for each halving of the axis.
"""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from rtckern.errors import BadType, BadValue
from rtckern.frontend.trace import Trace
from rtckern.frontend.tracer import Tracer, as_tracer
from rtckern.ir.node import Node
from rtckern.ir.op import Op
from rtckern.ir.shapes import resolve_axes
from rtckern.ops.core import ACCUMULATION_OF, ADD, MUL
from rtckern.util.pytree import leaves, map_leaves

Arrays = Sequence[Tracer]


def traced_scan(trace: Trace, combine: Any, values: Any, axis: int, reverse: bool) -> Any:
    if not callable(combine):
        raise BadType("associative_scan takes a function first, and then the values")
    scan = _Scan(trace, combine, values, axis)
    step = -1 if reverse else 1
    rows = scan.sliced(scan.arrays, slice(None, None, step))
    totals = scan.as_known_scan(rows) or scan.by_halves(rows)
    return scan.like_values([x.copy("K") for x in scan.sliced(totals, slice(None, None, step))])


class _Scan:
    def __init__(self, trace: Trace, combine: Callable[..., Any], values: Any, axis: int) -> None:
        self._combine = trace.flow.callee(combine) if trace.flow else combine
        self._values = values
        self.arrays = [as_tracer(trace, leaf) for leaf in leaves(values)]
        if not self.arrays or not all(array.ndim for array in self.arrays):
            raise BadType("associative_scan takes an array, or a tuple, a list or a dict of arrays")
        self._axes = [resolve_axes((int(axis),), array.ndim)[0] for array in self.arrays]
        size, *others = (x.shape[n] for x, n in zip(self.arrays, self._axes, strict=True))
        if any(other != size for other in others):
            raise BadValue("associative_scan needs arrays of one length along the axis")

    def like_values(self, arrays: Arrays) -> Any:
        waiting = iter(arrays)
        tree = map_leaves(lambda _: next(waiting), self._values)
        return type(self._values)._make(tree) if hasattr(type(self._values), "_make") else tree

    def sliced(self, arrays: Arrays, part: slice) -> Arrays:
        return [x[_along(axis, part)] for x, axis in zip(arrays, self._axes, strict=True)]

    def combined(self, earlier: Arrays, later: Arrays) -> Arrays:
        results = list(leaves(self._combine(self.like_values(earlier), self.like_values(later))))
        are_arrays = len(results) == len(later) and all(isinstance(x, Tracer) for x in results)
        if not are_arrays or [x.shape for x in results] != [x.shape for x in later]:
            raise BadValue("combine must return arrays like each argument's, in number and shape")
        return results

    def by_halves(self, rows: Arrays) -> Arrays:
        """The scan of neighbouring pairs gives every other result, and one more step the rest."""
        size = rows[0].shape[self._axes[0]]
        if size < 2:
            return rows
        first, second, third = slice(0, -1, 2), slice(1, None, 2), slice(2, None, 2)
        odd = self.by_halves(self.combined(self.sliced(rows, first), self.sliced(rows, second)))
        even = self.combined(self.sliced(odd, slice((size - 1) // 2)), self.sliced(rows, third))
        totals = [row.astype(np.result_type(row, x)) for row, x in zip(rows, odd, strict=True)]
        for total, axis, at_odd, at_even in zip(totals, self._axes, odd, even, strict=True):
            total[_along(axis, second)], total[_along(axis, third)] = at_odd, at_even
        return totals

    def as_known_scan(self, rows: Arrays) -> Arrays | None:
        earlier, later = self.sliced(rows, slice(-1)), self.sliced(rows, slice(1, None))
        before, after = ([x._node for x in side] for side in (earlier, later))
        combined = self.combined(earlier, later)
        if [x.dtype for x in combined] != [x.dtype for x in rows]:
            return None
        results, totals = [x._node for x in combined], dict[int, Tracer]()
        for n, (result, row, axis) in enumerate(zip(results, rows, self._axes, strict=True)):
            if result.op in ACCUMULATION_OF and _applies(result, result.op, before[n], after[n]):
                # Integers keep their dtype, where cumsum and cumprod would widen them.
                dtype = None if row._type.dtype.kind in "fc" else row.dtype
                totals[n] = row._call(ACCUMULATION_OF[result.op], (row, axis, dtype), {})
        for scale, shift in permutations(range(len(rows)), 2):
            is_affine = _applies(results[scale], MUL, before[scale], after[scale]) and any(
                _applies(product, MUL, after[scale], before[shift])
                and _applies(results[shift], ADD, product, after[shift])
                for product in results[shift].args
            )
            a, b = rows[scale], rows[shift]
            if is_affine and a.ndim == b.ndim and a._type.dtype.kind == b._type.dtype.kind == "f":
                totals[shift] = b._call("linear_recurrence", (a, b, self._axes[shift]), {})
        return [totals[n] for n in range(len(rows))] if len(totals) == len(rows) else None


def _applies(node: Node, op: Op, first: Node, second: Node) -> bool:
    return node.op is op and node.args in ((first, second), (second, first))


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return *[slice(None)] * axis, part
