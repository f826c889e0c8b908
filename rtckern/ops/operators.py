"""Python's operators: the op that each one spells."""

import ast
import operator
from collections.abc import Callable
from typing import Any, NamedTuple


class Operator(NamedTuple):
    op: str
    symbol: str
    syntax: type[ast.AST]
    function: Callable[..., Any]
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
        Operator("bitwise_left_shift", "<<", ast.LShift, operator.lshift, 5),
        Operator("bitwise_right_shift", ">>", ast.RShift, operator.rshift, 5),
        Operator("add", "+", ast.Add, operator.add, 6),
        Operator("sub", "-", ast.Sub, operator.sub, 6),
        Operator("mul", "*", ast.Mult, operator.mul, 7),
        Operator("div", "/", ast.Div, operator.truediv, 7),
        Operator("floor_divide", "//", ast.FloorDiv, operator.floordiv, 7),
        Operator("mod", "%", ast.Mod, operator.mod, 7),
        Operator("identity", "+", ast.UAdd, operator.pos, 8),
        Operator("negation", "-", ast.USub, operator.neg, 8),
        Operator("bitwise_not", "~", ast.Invert, operator.invert, 8),
        Operator("power", "**", ast.Pow, operator.pow, 9),
    )
}

# NumPy's functions and methods whose names mean something else in the op table.
NUMPY_SPELLINGS = {"max": "amax", "min": "amin", "around": "round", "flatten": "ravel"}

# Outside NumPy's main module, only these mean what the op of their name does.
SUBMODULE_FUNCTIONS = (
    "linalg.norm",
    "linalg.cross",
    "linalg.vecdot",
    "lib.stride_tricks.sliding_window_view",
)


def numpy_name(function: Any) -> str:
    """The name of the op for one of NumPy's functions, if there is one."""
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    return function.__name__ if name in SUBMODULE_FUNCTIONS else NUMPY_SPELLINGS.get(name, name)


# Methods that take a tuple's entries one by one, too.
VARIADIC_METHODS = ("reshape", "transpose")

# Methods that rtckern lacks, and the dtype that each converts to.
TORCH_CASTS = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "byte": "uint8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
}
