"""Python's operators: the op that each one spells."""

import ast
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from rtckern.config import MAX_INTEGER_BITS


def too_many_bits() -> OverflowError:
    return OverflowError(f"the result has over {MAX_INTEGER_BITS} bits")


def _power(base: Any, exponent: Any) -> Any:
    are_integers = isinstance(base, int) and isinstance(exponent, int)
    if are_integers and abs(base) > 1 and exponent > MAX_INTEGER_BITS:
        raise too_many_bits()
    result = base**exponent
    if type(result) is complex and complex not in (type(base), type(exponent)):
        raise ValueError("the result is complex")
    return result


def _shift_left(value: Any, count: Any) -> Any:
    if value and isinstance(count, int) and count > MAX_INTEGER_BITS:
        raise too_many_bits()
    return value << count


def _invert(value: Any) -> Any:
    return ~(value + 0)  # Python warns about ~ on a bool


class Operator(NamedTuple):
    op: str
    symbol: str
    syntax: type[ast.AST]
    function: Callable[..., Any]  # on Python's scalars
    precedence: int


OPERATORS = {
    row.op: row
    for row in (
        Operator("equal", "==", ast.Eq, operator.eq, 1),
        Operator("not_equal", "!=", ast.NotEq, operator.ne, 1),
        Operator("less", "<", ast.Lt, operator.lt, 1),
        Operator("less_equal", "<=", ast.LtE, operator.le, 1),
        Operator("greater", ">", ast.Gt, operator.gt, 1),
        Operator("greater_equal", ">=", ast.GtE, operator.ge, 1),
        Operator("bitwise_or", "|", ast.BitOr, operator.or_, 2),
        Operator("bitwise_xor", "^", ast.BitXor, operator.xor, 3),
        Operator("bitwise_and", "&", ast.BitAnd, operator.and_, 4),
        Operator("bitwise_left_shift", "<<", ast.LShift, _shift_left, 5),
        Operator("bitwise_right_shift", ">>", ast.RShift, operator.rshift, 5),
        Operator("add", "+", ast.Add, operator.add, 6),
        Operator("sub", "-", ast.Sub, operator.sub, 6),
        Operator("mul", "*", ast.Mult, operator.mul, 7),
        Operator("div", "/", ast.Div, operator.truediv, 7),
        Operator("floor_divide", "//", ast.FloorDiv, operator.floordiv, 7),
        Operator("mod", "%", ast.Mod, operator.mod, 7),
        Operator("identity", "+", ast.UAdd, operator.pos, 8),
        Operator("negation", "-", ast.USub, operator.neg, 8),
        Operator("bitwise_not", "~", ast.Invert, _invert, 8),
        Operator("power", "**", ast.Pow, _power, 9),
    )
}

# Python lets these two compare objects of any kind.
EQUALITIES = ("equal", "not_equal")
