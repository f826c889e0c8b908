"""Dicts of bounded size remember what a kernel has worked out before."""

from typing import Any, TypeVar

Value = TypeVar("Value")

_DROPPED_SHARE = 16


def remember(memo: dict[Any, Value], key: Any, value: Value, limit: int = 256) -> Value:
    """Store `value`. A full memo drops entries of every age, since dropping the oldest would miss
    each time on a cycle that is just too long. A plain dict keeps look-ups cheapest."""
    if len(memo) >= limit:
        for dropped in list(memo.copy())[::_DROPPED_SHARE]:
            memo.pop(dropped, None)  # another thread may have dropped it already
    memo[key] = value
    return value


def remember_another(
    memo: dict[Any, tuple[Value, ...]], key: Any, value: Value, limit: int = 64, keys: int = 256
) -> Value:
    """Store `value` ahead of the others that the key has, and drop the oldest if need be."""
    remember(memo, key, (value, *memo.pop(key, ())[: limit - 1]), keys)
    return value
