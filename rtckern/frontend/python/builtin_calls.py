"""Python's builtins that look at a value's class, its length or its items, on traced values."""

import inspect
import logging
import operator
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rtckern.errors import BadType
from rtckern.frontend.aliasing import VariableCell
from rtckern.frontend.frames import users_line
from rtckern.frontend.masks import stand_in
from rtckern.frontend.python import lists, numbers, sequences
from rtckern.frontend.python.branches import as_bool, negated
from rtckern.frontend.python.flow import current_flow
from rtckern.frontend.python.frozen import UNKNOWN_IDENTITY
from rtckern.frontend.python.ownership import has_parts
from rtckern.frontend.script.variation import Facet
from rtckern.frontend.tracer import Tracer, has_tracer, is_unknown
from rtckern.util.pytree import leaves, map_leaves

_NO_DEFAULT: Any = object()


def _class_of(value: Any, needs: Facet = Facet.DTYPE) -> type:
    """Return the class that a value would have in NumPy. Of a scalar, that `needs` its dtype."""
    if not isinstance(value, Tracer):
        return type(value)
    node = stand_in(value._cell)
    if not value._trace.type_of(node, Facet.RANK).shape:
        value._trace.type_of(node, needs)
    return value.__class__


def _type(*args: Any, **keywords: Any) -> Any:
    return _class_of(args[0]) if len(args) == 1 else type(*args, **keywords)


def _isinstance(value: Any, kinds: Any) -> bool:
    if not isinstance(value, Tracer):
        return isinstance(value, kinds)
    scalars = bool, int, float, complex, np.float32, np.int32, np.float64, np.bool_
    is_all_one = len({issubclass(kind, kinds) for kind in scalars}) == 1
    return issubclass(_class_of(value, Facet.NONE if is_all_one else Facet.DTYPE), kinds)


def _hasattr(value: Any, name: str) -> bool:
    return hasattr(_class_of(value) if isinstance(value, Tracer) else value, name)


def _getattr(value: Any, name: str, *default: Any) -> Any:
    if isinstance(value, Tracer) and default:
        return getattr(value, name) if _hasattr(value, name) else default[0]
    return getattr(value, name, *default)


def _len(value: Any) -> Any:
    if lists.is_open(value):
        return lists.length(value)
    if not isinstance(value, Tracer):
        return len(lists.closed(value))
    length = value._length()
    length._cell.is_python_number = True
    return length


def _next(iterator: Any, *default: Any) -> Any:
    flow = current_flow()
    # If an earlier path made a generator and did not start it, a snapshot sees that it has moved.
    is_new = inspect.isgenerator(iterator) and inspect.getgeneratorstate(iterator) == "GEN_CREATED"
    if not is_new and any(construct.is_conditional for construct in flow.constructs):
        flow.refuse_changes([iterator], flow.choice_within(flow.constructs[0]))
    return next(iterator, *default)


def _sum(items: Any, /, start: Any = 0) -> Any:
    if isinstance(items, Tracer):
        items._length()
        terms = items + start * 0 if type(start) in (int, float) else items
        return start + terms.sum(axis=0, dtype=terms.dtype)
    return (
        current_flow().in_trace(sequences.total)(items, start)
        if lists.is_open(items)
        else sum(items, start)
    )


def _extreme(function: Any, *args: Any, key: Any = None, default: Any = _NO_DEFAULT) -> Any:
    items = args if len(args) > 1 else args[0]
    is_largest = function is max
    if isinstance(items, Tracer) and key is None and default is _NO_DEFAULT and items.ndim == 1:
        # No comparison with NaN holds, so Python keeps one only if it comes first.
        others = np.nanmax(items) if is_largest else np.nanmin(items)
        return np.where(items[0] != items[0], items[0], others)[()]
    items = items if lists.is_open(items) or isinstance(items, Tracer) else list(items)
    if type(items) is list and not (items and (key or has_tracer(items) or lists.is_open(items))):
        return function(items) if default is _NO_DEFAULT else function(items, default=default)
    if default is not _NO_DEFAULT and (isinstance(items, Tracer) or lists.is_open(items)):
        raise lists.unsupported("default=")
    pick, is_better = (
        (numbers.larger, operator.gt) if is_largest else (numbers.smaller, operator.lt)
    )
    return current_flow().in_trace(sequences.best)(items, pick, key, is_better)


def _sorted(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    """Sort traced numbers as one array, since Python's comparisons would need their values."""
    items = list(lists.closed(items))
    if key or len(items) < 2 or not all(map(is_unknown, items)):
        return sorted(items, key=key, reverse=reverse)
    if any(item.ndim or item.dtype != items[0].dtype for item in items):
        raise BadType("only numbers of one dtype can be sorted as a list; use np.sort on an array")
    step = -1 if reverse else 1
    values = np.stack(items[::step])
    has_no_order = ValueError("a list with a NaN has no order in Python; np.sort puts NaN last")
    current_flow().require(~np.isnan(values).any(), has_no_order)
    in_order = np.sort(values, stable=True)
    return [in_order[number] for number in range(len(items))][::step]


def sort_list(items: list[Any], /, **settings: Any) -> None:
    items[:] = _sorted(items, **settings)


def _any(items: Any, wanted: bool = True) -> Any:
    if isinstance(items, Tracer) and items.ndim == 1:
        return as_bool(items.any() if wanted else ~items.all())
    return current_flow().in_trace(sequences.has_any)(items, wanted)


def _all(items: Any) -> Any:
    return negated(_any(items, wanted=False))


def on_closed_lists(function: Any, *args: Any, **keywords: Any) -> Any:
    return function(*map(lists.closed, args), **keywords)


def _reversed(sequence: Any) -> Any:
    return (
        lists.item(sequence, slice(None, None, -1))
        if lists.is_open(sequence)
        else reversed(sequence)
    )


def each_run(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> None:
    """Print, log or warn when the function runs, and not when it is traced."""
    flow = current_flow()
    if flow.trace.can_stage:
        flow.add_effect(
            lambda given: function(*given[0], **given[1]), (args, keywords), function.__name__
        )
        return
    for leaf in leaves(args):
        if type(leaf) is str:
            flow.texts.taken_from(leaf)
    function(*args, **keywords)


def _warn(message: Any, category: Any = None, *ignored: Any, **more: Any) -> None:
    line = users_line()
    assert line is not None

    def warn(message: Any) -> None:
        warnings.warn_explicit(message, category or UserWarning, line.file, line.number)

    each_run(warn, message)


def formatted(text: str, values: Any) -> str:
    """Return `text % values`."""
    tracers = [leaf for leaf in leaves(values) if isinstance(leaf, Tracer)]
    if all(tracer._is_known for tracer in tracers):
        return text % values
    outline = map_leaves(lambda leaf: _NO_DEFAULT if isinstance(leaf, Tracer) else leaf, values)

    def filled(*given: Any) -> str:
        rest = iter(given)
        return text % map_leaves(lambda leaf: next(rest) if leaf is _NO_DEFAULT else leaf, outline)

    return current_flow().texts.of(filled, tracers)


def is_same(first: Any, second: Any) -> Any:
    """Return `first is second`."""
    tracers = [value for value in (first, second) if isinstance(value, Tracer)]
    if first is second:
        return True
    if not tracers:
        if has_parts(first) and has_parts(second):
            current_flow().frozen.check_identity(first, second)
        return False
    if len(tracers) == 1:
        other = second if tracers[0] is first else first
        return type(other) is bool and _class_of(tracers[0]) is bool and first == second
    cells = [tracer._cell for tracer in tracers]
    if any(type(cell) is VariableCell for cell in cells) or all(cell.is_scalar for cell in cells):
        raise BadType(UNKNOWN_IDENTITY)
    return cells[0].is_itself(cells[1]) or cells[1].is_itself(cells[0])


def is_in(value: Any, container: Any) -> Any:
    """Return `value in container`."""
    if isinstance(container, Tracer):
        return as_bool((container == value).any())
    is_builtin = type(container) in (list, tuple, set, range)
    if lists.is_open(container) or (is_builtin and is_unknown(value)):
        return current_flow().in_trace(sequences.contains)(container, value)
    return on_closed_lists(operator.contains, container, value)


_LEVELS = "debug info warning error critical log".split()
LOGGING_METHODS = frozenset(getattr(logging.Logger, name) for name in _LEVELS)

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    type: _type,
    isinstance: _isinstance,
    hasattr: _hasattr,
    getattr: _getattr,
    np.isscalar: lambda value: (
        _class_of(value, Facet.NONE) is not np.ndarray and np.isscalar(value)
    ),
    len: _len,
    next: _next,
    sum: _sum,
    min: partial(_extreme, min),
    max: partial(_extreme, max),
    any: _any,
    all: _all,
    reversed: _reversed,
    sorted: _sorted,
    warnings.warn: _warn,
    **{
        each: partial(each_run, each)
        for each in (print, *(getattr(logging, name) for name in _LEVELS))
    },
}
