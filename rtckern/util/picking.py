"""Pick several items of a sequence in one call of C."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any


def picker(positions: Sequence[int | slice]) -> Callable[[Sequence[Any]], Any]:
    """Return an itemgetter that always gives a tuple, even for one position or none."""
    match positions:
        case []:
            return itemgetter(slice(0))
        case [int() as position]:
            return itemgetter(slice(position, position + 1))
        case [slice() as span]:
            return lambda items: (items[span],)
    return itemgetter(*positions)
