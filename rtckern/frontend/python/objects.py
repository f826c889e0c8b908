"""Python calls a class's constructor and its properties by itself. These call them with hooks."""

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from rtckern.frontend.python.ownership import has_parts, is_users

Callee = Callable[[Any], Any]


def constructed(callee: Callee, kind: Any, /, *args: Any, **keywords: Any) -> Any:
    if kind.__new__ is not object.__new__ or type(kind).__call__ is not type.__call__:
        return kind(*args, **keywords)
    instance = kind.__new__(kind)
    if not (hasattr(kind, "__post_init__") and hasattr(instance, "__dict__")):
        callee(instance.__init__)(*args, **keywords)
        return instance
    # A dataclass's `__init__` has no source, so it finds this in the place of the method.
    vars(instance)["__post_init__"] = MethodType(callee(kind.__post_init__), instance)
    callee(instance.__init__)(*args, **keywords)
    del vars(instance)["__post_init__"]
    return instance


def has_constructor(kind: Any) -> bool:
    return isinstance(kind, type) and is_users(kind) and type(kind.__init__) is FunctionType  # type: ignore[misc]


def with_properties(callee: Callee, value: Any) -> Any:
    """Return what to read an attribute from."""
    if not (is_users(type(value)) and has_parts(value)):
        return value

    class Reader:
        def __getattribute__(self, name: str) -> Any:
            member = next((vars(k)[name] for k in type(value).__mro__ if name in vars(k)), None)
            is_ours = type(member) is property and is_users(member.fget)
            return callee(member.fget)(value) if is_ours else getattr(value, name)  # type: ignore[union-attr]

    return Reader()
