"""Python's operators, for anything that acts like an array."""

from collections.abc import Callable
from typing import Any


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda self: self._operate(name, (self,))


def _binary(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._operate(name, (self, other))


def _both_ways(name: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return _binary(name), lambda self, other: self._operate(name, (other, self))


def op_method(name: str) -> Callable[..., Any]:
    """Make a method that calls an op with the op's own parameters."""
    return lambda self, *args, **keywords: self._call(name, (self, *args), keywords)


class Operators:
    """Routes each operator to the op that it spells."""

    __slots__ = ()

    def _call(self, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _operate(self, name: str, args: tuple[Any, ...]) -> Any:
        return self._call(name, args, {})

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("sub")
    __mul__, __rmul__ = _both_ways("mul")
    __truediv__, __rtruediv__ = _both_ways("div")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("mod")
    __divmod__, __rdivmod__ = _both_ways("divmod")
    __pow__, __rpow__ = _both_ways("power")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("bitwise_left_shift")
    __rshift__, __rrshift__ = _both_ways("bitwise_right_shift")
    __eq__ = _binary("equal")
    __ne__ = _binary("not_equal")
    __lt__ = _binary("less")
    __le__ = _binary("less_equal")
    __gt__ = _binary("greater")
    __ge__ = _binary("greater_equal")
    __pos__ = _unary("identity")
    __neg__ = _unary("negation")
    __invert__ = _unary("bitwise_not")
    __abs__ = _unary("abs")
