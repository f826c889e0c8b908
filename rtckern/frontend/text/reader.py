"""Read expression text. Its syntax tree is walked against an allow-list, and never run.

Users write such text, and so do the op table's checks and derivatives.
"""

import ast
import functools
import math
from collections.abc import Generator, Mapping, Sequence
from typing import Any, Protocol

from rtckern.errors import BadExpression, Error
from rtckern.frontend.text.names import Names, module_constant
from rtckern.frontend.text.syntax import Text, read_text
from rtckern.ir.node import Node
from rtckern.ir.op import Kind, Op
from rtckern.ir.structure import ShapeOf
from rtckern.ops import BUILTIN
from rtckern.ops.binding import bind_op, synonyms_of
from rtckern.ops.core import CAST, CAST_LIKE, GETITEM, OPERATOR_OF, SIZE
from rtckern.ops.spellings import VARIADIC_METHODS
from rtckern.ops.ufuncs import METHODS, UFUNC_KEYWORDS, is_ufunc, with_keywords

_BY_SYNTAX = {row.syntax: op for op, row in OPERATOR_OF.items()} | {ast.MatMult: BUILTIN["matmul"]}
_OUTER = BUILTIN["before_axes_of"]

_REFUSALS: dict[type[ast.AST], str] = {
    ast.IfExp: "write where(c, a, b) for 'a if c else b'",
    ast.BoolOp: "write (a) & (b) for 'a and b', and (a) | (b) for 'a or b'",
    ast.Not: "write ~a, or logical_not(a), for 'not a'",
    ast.Compare: "write (a < b) & (b < c) for a chain; & and | bind tighter than comparisons",
}

_read_formula = functools.lru_cache(maxsize=1024)(read_text)

Visit = Generator[ast.expr, Any, Any]


class Evaluator(Protocol):
    """Makes the values that text stands for: either nodes or tracers."""

    def call_op(self, op: Op, bound: Mapping[str, Any], as_operator: bool = False) -> Any: ...

    def lift(self, value: Any) -> Any:
        """Return a value for a number, and a value as it is."""


def formula(
    builder: Evaluator,
    text: str,
    scope: Mapping[str, Any],
    *,
    as_operator: bool = True,
    ops: Mapping[str, Op] = BUILTIN,
    point_at_errors: bool = False,
) -> Any:
    """Add one of the op table's formulas to `builder`, with its names bound by `scope`."""
    reader = Reader(builder, _read_formula(text), Names(dict(scope), ops), as_operator=as_operator)
    return reader.run(point_at_errors=point_at_errors)


class Reader:
    """Evaluates expressions, and assignments to names."""

    value_class: type = Node

    def __init__(
        self, evaluator: Evaluator, text: Text, names: Names, *, as_operator: bool = True
    ) -> None:
        self._evaluator = evaluator
        self._text = text
        self._names = names
        self._as_operator = as_operator
        self._place: ast.expr | ast.stmt | ast.keyword  # what an error would be about

    def run(self, *, point_at_errors: bool = True) -> Any:
        statements = self._text.statements
        if not statements:
            raise BadExpression("the expression is empty")
        try:
            for statement in statements:
                result = self._execute(statement, is_last=statement is statements[-1])
        except Error as error:
            if not point_at_errors:
                raise
            raise type(error)(f"{error}{self._text.point_at(self._place)}") from None
        return result

    def _execute(self, statement: ast.stmt, *, is_last: bool) -> Any:
        self._place = statement
        match statement:
            case ast.Expr(value) | ast.Return(ast.expr() as value) if is_last:
                return self._value(value)
            case ast.Expr():
                raise BadExpression(
                    "this value is not used; separate several outputs with commas, not with ';'"
                )
            case ast.Assign(targets, value):
                result = self._value(value)
                for target in targets:
                    self._assign(target, result)
                return result
        raise BadExpression("only assignments and a final expression are allowed")

    def _assign(self, target: ast.expr, value: Any) -> None:
        self._place = target
        if isinstance(target, ast.Name):
            self._names.values[target.id] = value
        elif not isinstance(target, ast.Tuple):
            raise BadExpression("only names can be assigned to, or one name[index] a statement")
        elif not isinstance(value, tuple) or len(value) != len(target.elts):
            raise BadExpression(f"there are not {len(target.elts)} values to unpack")
        else:
            for name, part in zip(target.elts, value, strict=True):
                self._assign(name, part)

    def _value(self, tree: ast.expr) -> Any:
        """Evaluate an expression to a value, or a flat tuple of values."""
        value = self._finished(self._visit(tree))
        parts = value if isinstance(value, tuple) else (value,)
        if not parts or not all(isinstance(part, self.value_class) for part in parts):
            raise BadExpression("a value must be a number, an array, or a flat tuple of them")
        return value

    def _finished(self, visit: Visit) -> Any:
        """Run a visit to its end. Visits are generators, so depth costs no Python stack."""
        visits, value = [visit], None
        while visits:
            try:
                visits.append(self._visit(visits[-1].send(value)))
                value = None
            except StopIteration as done:
                visits.pop()
                value = done.value
        return value

    def _visit(self, tree: ast.expr) -> Visit:
        self._place = tree
        match tree:
            case ast.Constant(value):
                return self._evaluator.lift(value)
            case ast.Name(name):
                return self._named(name)
            case ast.Tuple(parts):
                values = []
                for part in parts:
                    values.append((yield part))  # noqa: PERF401
                return tuple(values)
            case ast.UnaryOp(syntax, operand):
                return (yield from self._operate(tree, syntax, [operand]))
            case ast.BinOp(left, syntax, right) | ast.Compare(left, [syntax], [right]):
                return (yield from self._operate(tree, syntax, [left, right]))
            case ast.Call(ast.Name("len"), [value], []) if "len" not in self._names.ops:
                return (yield from self._call(tree, SIZE, [value, ast.Constant(0)], []))
            case ast.Call(ast.Attribute(ufunc, "outer"), [a, b], []) if not self._names.is_module(
                getattr(ufunc, "id", "")
            ):
                op, _ = self._names.callee(ufunc)
                first, second = (yield a), (yield b)
                first = self._evaluator.call_op(_OUTER, bind_op(_OUTER, [first, second], {}))
                return self._evaluator.call_op(op, bind_op(op, [first, second], {}))
            case ast.Call(ast.Attribute(ufunc, "reduce" | "accumulate" as method), args, keywords):
                return (yield from self._along_axis(tree, ufunc, method, args, keywords))
            case ast.Call(function, [value], []) if self._names.is_dtype(function):
                return (yield from self._call(tree, CAST, [value, function], []))
            case ast.Call(function, args, keywords):
                op, receiver = self._callee(function)
                self._names.refuse_other_meaning(function, args, keywords)
                if receiver and op.name in VARIADIC_METHODS and len(args) > 1:
                    args = [ast.copy_location(ast.Tuple(args), args[0])]
                try:
                    return (yield from self._call(tree, op, [*receiver, *args], keywords))
                except Error:
                    self._refuse_library(function)
                    raise
            case ast.Attribute(ast.Name(module), name) if self._names.is_module(module):
                return self._evaluator.lift(module_constant(module, name))
            case ast.Attribute(value, "real" | "imag" | "size" | "ndim" as name):
                return (yield from self._call(tree, BUILTIN[name], [value], []))
            case ast.Subscript(ast.Attribute(value, "shape"), axis):
                return (yield from self._call(tree, SIZE, [value, axis], []))
            case ast.Attribute(value, "T"):
                return (yield from self._call(tree, BUILTIN["transpose"], [value], []))
            case ast.Subscript(value, key):
                whole, index = (yield value), (yield from self._nested(key))
                self._place = tree
                if not isinstance(whole, tuple):
                    return self._evaluator.call_op(GETITEM, {"x": whole, "key": index})
                if type(index) is int and -len(whole) <= index < len(whole):
                    return whole[index]
                raise BadExpression(f"pick one of these {len(whole)} values by its number")
        self._refuse_library(tree)
        raise self._refusal(tree)

    def _callee(self, function: ast.expr) -> tuple[Op, list[ast.expr]]:
        return self._names.callee(function)

    def _along_axis(
        self,
        tree: ast.expr,
        ufunc: ast.expr,
        method: str,
        args: list[ast.expr],
        keywords: list[ast.keyword],
    ) -> Visit:
        op, _ = self._names.callee(ufunc)
        names = (
            METHODS.get(f"{alias}.{method}") for alias in (op.name, *op.aliases) if not op.custom
        )
        if not (name := next(filter(None, names), None)):
            raise BadExpression(f"{op.name}.{method} cannot be fused; {', '.join(METHODS)} can")
        if len(args) == 1 and all(keyword.arg != "axis" for keyword in keywords):
            args = [*args, ast.copy_location(ast.Constant(0), tree)]
        return (yield from self._call(tree, BUILTIN[name], args, keywords))

    def _nested(self, tree: ast.expr | tuple[ast.expr, ...] | None) -> Visit:
        """Evaluate an argument that may be a tuple, a list, a slice or text."""
        match tree:
            case None | ast.Attribute(ast.Name(), "newaxis"):
                return None
            case ast.Constant(value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
                return -value
            case ast.Attribute(value, "shape"):
                return ShapeOf((yield value))
            case ast.Tuple(parts) | tuple(parts):
                return tuple((yield from self._each_nested(parts)))
            case ast.List(parts):
                return (yield from self._each_nested(parts))
            case ast.Slice(lower, upper, step):
                return slice(*(yield from self._each_nested([lower, upper, step])))
        return (yield tree)

    def _each_nested(self, trees: Sequence[ast.expr | None]) -> Visit:
        values = []
        for tree in trees:
            values.append((yield from self._nested(tree)))  # noqa: PERF401
        return values

    def _named(self, name: str) -> Any:
        value = self._names.value(name)
        return self._evaluator.lift(value) if type(value) is float else value

    def _refuse_library(self, tree: ast.expr) -> None:
        """Refuse a library's prefix. `F.relu(x)` is first read as a method of an operand F, and
        where that fails, F must be a library."""
        if library := self._names.library_of(tree):
            self._place = tree
            raise BadExpression(
                f"text calls rtckern's ops, which follow NumPy, and not those of {library}; "
                "leave out the prefix"
            ) from None

    def _operate(self, tree: ast.expr, syntax: ast.AST, operands: list[ast.expr]) -> Visit:
        op = self._operator(syntax)
        return (yield from self._call(tree, op, operands, [], self._as_operator))

    def _operator(self, syntax: ast.AST) -> Op:
        if type(syntax) not in _BY_SYNTAX:
            raise self._refusal(syntax)
        return _BY_SYNTAX[type(syntax)]

    def _call(
        self,
        tree: ast.expr,
        op: Op,
        args: list[ast.expr],
        keywords: list[ast.keyword],
        as_operator: bool = False,
    ) -> Visit:
        named = {keyword.arg or "**": keyword.value for keyword in keywords}
        if len(named) < len(keywords):
            raise BadExpression("a keyword is given twice")
        if is_ufunc(op) and not UFUNC_KEYWORDS.union(["out"]).isdisjoint(named):
            op, named = with_keywords(op), self._with_previous(named)
        bound = bind_op(op, args, named)
        match bound.get("dtype"):
            case ast.Attribute(like, "dtype") if op is CAST:
                return (yield from self._call(tree, CAST_LIKE, [bound["x"], like], []))
        written = [synonyms_of(op).get(name, name) for name in named]
        positional = [name for name in list(bound)[: len(args)] if name not in written]
        for name in (*positional, *written):  # in the order written
            if name in op.settings:
                bound[name] = self._setting(name, bound[name])
            elif op.kind is not Kind.COMPOSITE:
                bound[name] = yield bound[name]
            elif name == "dtype":
                bound[name] = yield from self._dtype(bound[name])
            elif isinstance(bound[name], ast.AST | tuple):
                bound[name] = yield from self._nested(bound[name])
        self._place = tree
        return self._evaluator.call_op(op, bound, as_operator)

    def _with_previous(self, named: dict[str, ast.expr]) -> dict[str, ast.expr]:
        if isinstance(named.get("out"), ast.Name | ast.Subscript | ast.Attribute):
            raise BadExpression(
                "in text, out= takes a new array, such as zeros_like(x); to write y, assign to "
                "y[...], with where(condition, value, y) for a part of it"
            )
        return {"previous" if name == "out" else name: value for name, value in named.items()}

    def _dtype(self, tree: ast.expr) -> Visit:
        """Evaluate a dtype argument to a dtype, or to the value whose dtype it means."""
        if isinstance(tree, ast.Attribute) and tree.attr == "dtype":
            return (yield tree.value)
        return self._setting("dtype", tree)

    def _setting(self, name: str, tree: ast.expr) -> Any:
        self._place, values = tree, self._names.values
        match tree:
            case ast.Name(word) if word in values and type(values[word]) is not self.value_class:
                return values[word]
            case ast.Name(word) | ast.Attribute(ast.Name(), word) if name == "dtype":
                return word
            case ast.Name("inf") | ast.Attribute(ast.Name(), "inf") if name == "ord":
                return math.inf
            case ast.UnaryOp(ast.USub(), ast.Name("inf") | ast.Attribute(_, "inf")) if (
                name == "ord"
            ):
                return -math.inf
        try:
            return ast.literal_eval(tree)
        except (ValueError, TypeError, ArithmeticError, RecursionError):
            raise BadExpression(f"{name} must be written out; it cannot be an operand") from None

    def _refusal(self, syntax: ast.AST) -> Error:
        fallback = "this is not allowed in an expression, which has numbers, names and calls of ops"
        return BadExpression(_REFUSALS.get(type(syntax), fallback))
