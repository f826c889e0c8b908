"""Bounded memory for what a kernel has worked out before."""

from contextlib import suppress
from typing import Any, TypeVar

Value = TypeVar("Value")


def remember(memo: dict[Any, Value], key: Any, value: Value, limit: int = 256) -> Value:
    """Store `value`, dropping the oldest entry if need be. A plain dict keeps look-ups cheapest."""
    if len(memo) >= limit:
        with suppress(KeyError, RuntimeError, StopIteration):  # another thread is at it too
            del memo[next(iter(memo))]
    memo[key] = value
    return value


def remember_another(
    memo: dict[Any, tuple[Value, ...]], key: Any, value: Value, limit: int = 64
) -> Value:
    """Store `value` ahead of the others that the key has, and drop the oldest if need be."""
    remember(memo, key, (value, *memo.pop(key, ())[: limit - 1]))
    return value
