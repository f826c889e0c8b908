"""`x[mask]` without gathering the elements that it picks.

Its length depends on the data, so a real array of them costs a wait. But elementwise work on it can
be done on all of `x`, a reduction can take `where=mask`, and an assignment back through the same
mask is a `where`. So the selection stays a pair of the whole array and the mask, until some other
op needs it.
"""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from rtckern.errors import BadType
from rtckern.frontend.aliasing import Cell
from rtckern.frontend.host_calls import on_host
from rtckern.frontend.script.decisions import TraceAgain
from rtckern.frontend.script.variation import Facet
from rtckern.frontend.trace import Trace
from rtckern.ir.node import Node
from rtckern.ir.op import Kind, Op
from rtckern.ir.script import Variable
from rtckern.ops import BUILTIN

# The reductions that take `where=`, and those of them that have no value for no elements.
_REDUCTIONS = frozenset(
    BUILTIN[name] for name in "sum prod mean var std any all nansum nanmean nanvar nanstd".split()
)
_EXTREMES = {BUILTIN["amax"]: -np.inf, BUILTIN["amin"]: np.inf}
_COUNT = BUILTIN["count_nonzero"]
_ALONG_AXES = _REDUCTIONS.union(_EXTREMES, map(BUILTIN.get, ("norm", "argmax", "argmin")))
_ALL = slice(None)

_NEEDS_A_WAIT = (
    "has a size that depends on the data, which one graph cannot hold; write where(mask, x, fill), "
    "or give a reduction where=mask"
)


class SelectionCell(Cell):
    """Holds `whole[mask]`. Both are tracers that nothing else can write, and `stand_in` is a node
    of the same dtype and rank."""

    def __init__(self, trace: Trace, whole: Any, mask: Any, stand_in: Node) -> None:
        super().__init__(trace, stand_in)
        self.whole, self.mask = whole, mask
        self._gathered: Cell | None = None
        self.is_written = False  # if so, only the gathered array holds its values
        self.has_views = False

    @property
    def is_scalar(self) -> bool:
        return False

    @property
    def node(self) -> Node:
        return self.gathered().node

    @property
    def example(self) -> Node:
        return self.gathered().example

    @property
    def stand_in(self) -> Node:
        return self._first_node

    def gathered(self) -> Cell:
        region = self._trace.script.region
        if self._gathered is None or not region.is_within(self._gathered._region):
            self._gathered = self.whole[nonzero(self.mask)]._cell
        return self._gathered

    def stored(self) -> Variable:
        return self._gathered_for_good().stored()

    def write(self, value: Node) -> None:
        self._gathered_for_good().write(value)

    def _gathered_for_good(self) -> Cell:
        region = self._trace.script.region
        region = region.outer if region.is_edge and region.outer else region
        if not self.is_written and (self.has_views or self._region.steps is not region.steps):
            # Its views, or the other paths of a branch, would see the selection as it was.
            self._trace.decisions.compacts_at_once = True
            raise TraceAgain
        self.is_written = True
        return self.gathered()


def nonzero(array: Any) -> tuple[Any, ...]:
    """Return the indices of the elements that are not 0. The script waits for their number."""
    trace = array._trace
    trace.prefer_numpy(array._node)
    if not trace.can_stage:
        raise BadType(f"what a mask picks {_NEEDS_A_WAIT}")
    picks = array != 0 if array.dtype != bool else array
    total = picks.sum()._cell
    count = array._wrap(on_host(trace, operator.index, [total], trace.constant(1), "a size"))
    flat, indices = array._call("true_positions", (picks, count), {}), []
    for size in reversed(array.shape[1:]):
        flat, index = divmod(flat, size)
        indices.append(index)
    return flat, *reversed(indices)


def indexed(array: Any, key: Any) -> Any:
    """Return `array[key]` if the key has a computed mask, or the array is a selection whose other
    axes it slices; and else None."""
    parts = key if type(key) is tuple else (key,)
    if (cell := _lazy_cell(array)) and parts and all(map(_is_basic, parts)) and parts[0] == _ALL:
        view = _selection(cell.whole[(*[_ALL] * cell.mask.ndim, *parts[1:])], cell.mask)
        cell.has_views = view._cell.has_views = True
        return view
    if not has_mask(key):
        return None
    trace = array._trace
    if (view := _under_leading_mask(array, parts)) is None or trace.decisions.compacts_at_once:
        return array[_with_indices(parts)]
    whole = array._call("masked", (view, parts[0]), {})
    return _selection(whole, array._call("identity", (parts[0],), {}))


def assigned(array: Any, key: Any, value: Any) -> bool:
    """Do `array[key] = value` if the key has a mask and the value several elements."""
    parts = key if type(key) is tuple else (key,)
    if not has_mask(key):
        return False
    view, cell = _under_leading_mask(array, parts), _lazy_cell(value)
    if view is not None and cell and _is_same(cell.mask, parts[0]) and cell.whole.ndim == view.ndim:
        view._write("with_masked", parts[0], cell.whole)
        return True
    arrays = [part for part in parts if not _is_basic(part)]
    kept = 0 if view is None else _kept(view, parts[0])
    if len(arrays) == 1 and not cell and _rank(value) <= kept:
        return False  # one value serves all that the mask picks
    array[_with_indices(parts)] = value
    return True


def applied(op: Op, bound: Mapping[str, Any], call: Any) -> Any:
    """Apply an op to selections without gathering them, or return None if it cannot be.

    `call` applies the op to other arguments."""
    cells = {name: cell for name, value in bound.items() if (cell := _lazy_cell(value))}
    if not cells:
        return None
    first = next(iter(cells.values()))
    whole, mask = first.whole, first.mask
    wholes = {**bound, **{name: cell.whole for name, cell in cells.items()}}
    axis, kept = bound.get("axis"), _kept(whole, mask)
    is_alone = all(_rank(value) == 0 for value in list(bound.values())[1:])
    if op in _ALONG_AXES and is_alone and type(axis) is int and 0 < abs(axis) <= kept:
        return _selection(call({**wholes, "axis": axis if axis < 0 else axis - 1 - kept}), mask)
    if op in (*_REDUCTIONS, *_EXTREMES, _COUNT) and list(cells) == list(bound)[:1]:
        return _reduced(op, wholes, whole, mask, call)
    if op.kind is not Kind.POINTWISE or "axis" in bound or "seed" in bound:
        return None
    others = (value for name, value in bound.items() if name not in (*cells, *op.settings))
    if any(_rank(value) > _kept(whole, mask) for value in others):
        return None
    if not all(
        _is_same(cell.mask, mask) and cell.whole.ndim == whole.ndim for cell in cells.values()
    ):
        return None
    result = call(wholes)
    return None if type(result) is tuple else _selection(result, mask)


def updated(selection: Any, result: Any) -> bool:
    """Do an operator such as `+=` on a selection that has not been gathered, if it can be."""
    cell, new = _lazy_cell(selection), _lazy_cell(result)
    if not (cell and new) or cell.has_views or cell._block is not cell._trace.script.block:
        return False
    cell.whole, cell._gathered = selection._call("in_place", (cell.whole, new.whole), {}), None
    return True


def has_mask(key: Any) -> bool:
    """Tell whether a key has a computed mask."""
    return any(map(_is_mask, key if type(key) is tuple else (key,)))


def stand_in(cell: Cell) -> Node:
    """Return a node that has a cell's dtype and rank, without gathering a selection."""
    return cell.stand_in if isinstance(cell, SelectionCell) else cell.example


def _reduced(op: Op, bound: dict[str, Any], whole: Any, mask: Any, call: Any) -> Any:
    axis, kept = bound.get("axis"), _kept(whole, mask)
    is_along_picks = type(axis) is int and axis in (0, -1 - kept)
    has_others = any(bound.get(name) is not None for name in ("where", "initial"))
    if not (axis is None or is_along_picks) or has_others or bound.get("keepdims") is not False:
        return None
    axes, where = None if axis is None else tuple(range(mask.ndim)), mask[(..., *[None] * kept)]
    if op is _COUNT:
        return ((whole != 0) & where).sum(axes)
    if op in _EXTREMES:
        flow, dtype = whole._trace.flow, whole.dtype
        if flow is None or dtype.kind in "bc":
            return None
        flow.require(mask.any(), ValueError(f"{op.name} of no elements has no value"))
        limits = np.iinfo(dtype) if dtype.kind in "iu" else None
        least = _EXTREMES[op]
        bound["initial"] = least if limits is None else limits.min if least < 0 else limits.max
    return call({**bound, "axis": axes, "where": where})


def _selection(whole: Any, mask: Any) -> Any:
    trace = whole._trace
    trace.has_selections = True
    flat = whole._call("without_leading_axes", (whole, mask), {})
    return whole._wrap(SelectionCell(trace, whole, mask, flat._node))


def _lazy_cell(value: Any) -> SelectionCell | None:
    cell = getattr(value, "_cell", None)
    return cell if type(cell) is SelectionCell and not cell.is_written else None


def _kept(whole: Any, mask: Any) -> int:
    """Return the number of axes that a mask leaves alone."""
    return whole.ndim - mask.ndim


def _rank(value: Any) -> int:
    if type(value) in (list, tuple):
        return 1 + max(map(_rank, value[:1]), default=0)
    return getattr(value, "ndim", 0)


def _is_same(copy: Any, mask: Any) -> bool:
    """Tell whether a selection's copy of its mask has the same values as another mask."""
    return copy is mask or copy._node in (mask._node, mask._call("identity", (mask,), {})._node)


def _is_mask(part: Any) -> bool:
    if (cell := getattr(part, "_cell", None)) is None:
        return False
    trace, node = cell._trace, stand_in(cell)
    return bool(trace.type_of(node).shape) and trace.type_of(node, Facet.DTYPE).dtype.kind == "b"


def _is_basic(part: Any) -> bool:
    return part is None or part is ... or type(part) in (slice, int)


def _under_leading_mask(array: Any, parts: tuple[Any, ...]) -> Any:
    """If a key is a mask and then slices or integers, return the view that the mask picks from."""
    mask, *rest = parts
    if not (_is_mask(mask) and all(_is_basic(part) and part is not None for part in rest)):
        return None
    if ... in rest and int in map(type, rest):  # the picked axis then moves to the front
        return None
    return array[(*[slice(None)] * mask.ndim, *rest)] if rest else array


def _with_indices(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(index for part in parts for index in (nonzero(part) if _is_mask(part) else [part]))
