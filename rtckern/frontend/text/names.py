"""Resolve the names in an expression: values, constants, modules, dtypes and ops."""

import ast
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from rtckern.errors import BadExpression, suggestion
from rtckern.ir.dtypes import DTYPES
from rtckern.ir.node import Node
from rtckern.ir.op import Op
from rtckern.ops import BUILTIN, unknown_op
from rtckern.ops.spellings import NAMESAKES, NUMPY_SPELLINGS, SUBMODULE_FUNCTIONS, TORCH_CASTS
from rtckern.ops.torch_words import refuse_torch_meaning

_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
_MODULE_CONSTANTS = {**_CONSTANTS, "e": math.e}
_NUMPY_MODULES = ("np", "numpy", "cp", "cupy", "jnp")
_MODULES = (*_NUMPY_MODULES, "rk", "rtckern", "math")
_LIBRARIES = ("torch", "F", "nn", "scipy", "special", "sp", "jax", "lax", "tf", "ne")


class OperandMaker(Protocol):
    operands: dict[str, Node]

    def operand(self, name: str) -> Node: ...


class Names(NamedTuple):
    values: dict[str, Any]
    ops: Mapping[str, Op]
    open: OperandMaker | None = None  # what makes operands of unknown names, if they may be

    def value(self, name: str) -> Any:
        if name in self.values:
            return self.values[name]
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if self.open is None:
            raise BadExpression(f"{name!r} is not an operand{suggestion(name, self.values)}")
        return self.open.operand(name)

    def is_module(self, name: str) -> bool:
        operands = self.open.operands if self.open else ()
        return name in _MODULES and name not in self.values and name not in operands

    def is_dtype(self, function: ast.expr) -> bool:
        match function:
            case ast.Attribute(ast.Name(module), name):
                return name in DTYPES and self.is_module(module)
        return isinstance(function, ast.Name) and function.id in DTYPES.keys() - self.ops.keys()

    def callee(self, function: ast.expr) -> tuple[Op, list[ast.expr]]:
        """Return the op that is called, and the value whose method it is, if there is one."""
        receiver = []
        match function:
            case ast.Name(name):
                pass
            case ast.Attribute(ast.Attribute(ast.Name(), module) | ast.Name(module), name) if (
                f"{module}.{name}" in SUBMODULE_FUNCTIONS
            ):
                return BUILTIN[name], []
            case ast.Attribute(ast.Attribute(_, "stride_tricks"), name):
                pass
            case ast.Attribute(ast.Name(module), name) if self.is_module(module):
                name = NUMPY_SPELLINGS.get(name, name) if module in _NUMPY_MODULES else name
            case ast.Attribute(value, name) if name in TORCH_CASTS and name not in self.ops:
                raise BadExpression(f"to convert, write astype(x, {TORCH_CASTS[name]!r})")
            case ast.Attribute(value, name):
                name, receiver = NUMPY_SPELLINGS.get(name, name), [value]
            case _:
                raise BadExpression("only ops can be called; is a * missing?")
        if name not in self.ops and (name in DTYPES or name in ("float", "int")):
            dtype = name if name in DTYPES else f"{name}64"
            raise BadExpression(f"to convert, write astype(x, {dtype!r})")
        if name not in self.ops:
            raise unknown_op(name)
        return self.ops[name], receiver

    def refuse_other_meaning(
        self, function: ast.expr, args: Sequence[ast.expr], keywords: Sequence[ast.keyword]
    ) -> None:
        """Raise if a call in NumPy's or torch's spelling would mean something else there."""
        match function:
            case ast.Attribute(ast.Name(module), name) if self.is_module(module):
                if module in _NUMPY_MODULES and name in NAMESAKES:
                    raise BadExpression(f"{module}.{name} is not supported in text")
                if module in _NUMPY_MODULES and name == "nan_to_num" and len(args) > 1:
                    raise BadExpression("NumPy's second parameter is copy; write nan= and posinf=")
        if isinstance(function, ast.Attribute):
            refuse_torch_meaning(
                function.attr, {keyword.arg or "": keyword.value for keyword in keywords}
            )

    def library_of(self, tree: ast.expr) -> str | None:
        """Return the other library that an attribute may belong to, as `F` in `F.relu`."""
        root = tree
        while isinstance(root, ast.Attribute):
            root = root.value
        name = root.id if isinstance(root, ast.Name) and root is not tree else None
        return name if name in _LIBRARIES and name not in self.values else None


def module_constant(module: str, name: str) -> float:
    if name not in _MODULE_CONSTANTS:
        raise BadExpression(f"{module}.{name} is not a constant")
    return _MODULE_CONSTANTS[name]
