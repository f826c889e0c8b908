"""What a loop runs over, as a count and a way to get the item for a counter that is traced."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rtckern.frontend.python import lists
from rtckern.frontend.python.flow import current_flow
from rtckern.frontend.python.numbers import as_index, larger, smaller
from rtckern.frontend.python.ownership import is_number
from rtckern.frontend.python.subscripts import indexed
from rtckern.frontend.tracer import Tracer


@dataclass
class Counted:
    count: Any  # an integer, which may be traced or negative
    item_at: Callable[[Any], Any]

    def __iter__(self) -> Iterator[Any]:
        return map(self.item_at, range(operator.index(self.count)))


def as_counted(items: Any) -> Counted | None:
    if type(items) is Counted:
        return items
    if type(items) is range:
        return Counted(len(items), functools.partial(_progression, items.start, items.step))
    if isinstance(items, Tracer):
        return Counted(items._length(), items.__getitem__)
    if lists.is_open(items):
        whole = [lists.items_of(items)]
        return Counted(lists.length(whole), functools.partial(lists.item, whole))
    is_array = type(items) is np.ndarray and items.ndim > 0 and items.dtype.kind in "biufc"
    if is_array or (type(items) in (list, tuple) and len(items) > 1 and all(map(is_number, items))):
        return Counted(len(items), lambda position: indexed(items)[position])
    return None


def _range(*args: Any) -> Any:
    if not any(isinstance(arg, Tracer) for arg in args):
        return range(*args)
    bounds = list(map(as_index, args))
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if type(step) is not int:
        current_flow().require(step != 0, ValueError("range() arg 3 must not be zero"))
    elif not step:
        raise ValueError("range() arg 3 must not be zero")
    count = stop - start if type(step) is int and step == 1 else -((start - stop) // step)
    return Counted(count, functools.partial(_progression, start, step))


def _progression(start: Any, step: Any, position: Any) -> Any:
    if type(position) is int:  # an unrolled trip gets a plain number wherever the trace knows it
        start, step = _plain(start), _plain(step)
    scaled = position if type(step) is int and step == 1 else position * step
    return scaled if type(start) is int and start == 0 else start + scaled


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if (inner := as_counted(iterable)) is None:
        return enumerate(lists.closed(iterable), start)
    return Counted(inner.count, lambda n: (_progression(start, 1, n), inner.item_at(n)))


def _zip(*iterables: Any, strict: bool = False) -> Any:
    each = [counted for counted in map(as_counted, iterables) if counted]
    if not each or len(each) < len(iterables):
        return zip(*map(lists.closed, iterables), strict=strict)
    for other in each[1:] if strict else ():
        error = ValueError("zip() was given iterables of different lengths")
        current_flow().require(larger(other.count, 0) == larger(each[0].count, 0), error)
    count = functools.reduce(smaller, [counted.count for counted in each])
    return Counted(count, lambda n: tuple(counted.item_at(n) for counted in each))


def _reversed(sequence: Any) -> Any:
    if type(sequence) is range:
        return sequence[::-1]
    if (inner := as_counted(sequence)) is None:
        return reversed(sequence)
    last = inner.count - 1
    return Counted(
        inner.count, lambda n: inner.item_at((_plain(last) if type(n) is int else last) - n)
    )


def _plain(number: Any) -> Any:
    return int(number) if isinstance(number, Tracer) and number._is_known else number


def _product(*iterables: Any, repeat: int = 1) -> Any:
    each = [counted for counted in map(as_counted, iterables) if counted]
    if not each or len(each) < len(iterables):
        return itertools.product(*map(lists.closed, iterables), repeat=repeat)
    return _all_choices(each * repeat)


def _ndindex(*shape: Any) -> Any:
    sizes = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    return _product(*map(_range, sizes)) if sizes else np.ndindex()


def _all_choices(each: Sequence[Counted]) -> Counted:
    counts = [larger(counted.count, 0) for counted in each]

    def item_at(position: Any) -> tuple[Any, ...]:
        items = []
        for counted, count in zip(each[::-1], counts[::-1], strict=True):
            size = _plain(count) if type(position) is int else count
            position, index = position // size, position % size
            items.append(counted.item_at(index))
        return tuple(items[::-1])

    return Counted(math.prod(counts), item_at)


# What stands for each of these in the head of a loop.
COUNTING: dict[Any, Callable[..., Any]] = {
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    itertools.product: _product,
    np.ndindex: _ndindex,
}
