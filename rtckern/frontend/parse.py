"""Turn a user's text into a definition.

Text is read once on plain nodes, which finds its operands and its mistakes. If it writes no array,
that graph is final. Otherwise what shares memory depends on the call, so the text is read again at
the call, on tracers, and its writes then mean just what a function's do.
"""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from rtckern.errors import BadExpression
from rtckern.frontend.aliasing import ConstantCell
from rtckern.frontend.calls import checked_number
from rtckern.frontend.definition import Definition, GraphDefinition
from rtckern.frontend.python_definition import PythonDefinition
from rtckern.frontend.source import SourceBuilder
from rtckern.frontend.text.names import Names
from rtckern.frontend.text.reader import Reader
from rtckern.frontend.text.syntax import Text, read_text
from rtckern.frontend.trace import Trace
from rtckern.frontend.tracer import Tracer, call_traced
from rtckern.ir.op import Op
from rtckern.ops import BUILTIN, PUBLIC, VISIBLE
from rtckern.ops.core import ADD, GETITEM, SETITEM

_NAME = "the expression"
# These methods copy, or do not, just where ndarray's do.
_METHODS = {"copy": "in_c_order", "conj": "conjugated", "conjugate": "conjugated"}
_IN_PLACE_AS_METHODS = BUILTIN["sort"], BUILTIN["partition"]


def parse(
    source: str, args: Sequence[str] | None = None, ops: Mapping[str, Op] = VISIBLE
) -> Definition:
    """Read text as a definition. Without `args`, each unknown name becomes an operand."""
    builder, text = SourceBuilder(), read_text(source)
    scope = {name: builder.operand(name) for name in args or ()}
    reader = _NodeReader(builder, text, Names(scope, ops, open=builder if args is None else None))
    result = reader.run()
    _refuse_lost_line(text)
    if reader.has_writes:
        return TextDefinition(source, text, tuple(builder.operands), ops)
    return GraphDefinition(_NAME, builder.finish(result if isinstance(result, tuple) else [result]))


class TextDefinition(PythonDefinition):
    """Text that writes to arrays. It keeps the user's ops that it was made with."""

    def __init__(
        self, source: str, text: Text, operands: tuple[str, ...], ops: Mapping[str, Op]
    ) -> None:
        super().__init__(_NAME, operands, {}, origin=f"{operands} {source}")
        self.source = source
        self.user_ops = {name: op for name, op in ops.items() if op.custom and name in source}
        self.text = text

    def run(self, trace: Trace, values: Sequence[Any]) -> Any:
        evaluator = _Tracers(trace)
        operands = dict(zip(self.operands, map(evaluator.lift, values), strict=True))
        names = Names(operands.copy(), PUBLIC | self.user_ops)
        return _TracerReader(evaluator, self.text, names, operands).run()


class _StatementReader(Reader):
    """Also reads the statements that write: `x[key] = y`, `x += y` and `add.at(x, key, y)`."""

    def _execute(self, statement: ast.stmt, *, is_last: bool) -> Any:
        self._place = statement
        match statement:
            case ast.Assign([ast.Subscript(ast.Name() as name, key)], value):
                return self._write(SETITEM, name, self._key(name, key), self._single(value))
            case ast.AugAssign(ast.Subscript(ast.Name() as name, key), syntax, value):
                index = self._key(name, key)
                item = self._evaluator.call_op(GETITEM, {"x": self._single(name), "key": index})
                item = self._update(self._operator(syntax), item, self._single(value))
                return self._write(SETITEM, name, index, item)
            case ast.AugAssign(ast.Name() as name, syntax, value):
                op, array = self._operator(syntax), self._single(name)
                self._assign(name, result := self._update(op, array, self._single(value)))
                return result
            case ast.Expr(ast.Call(ast.Attribute(ufunc, "at"), args, [])):
                match self._names.callee(ufunc)[0] is ADD, args:
                    case True, [ast.Name() as name, key, value]:
                        index = self._key(name, key)
                        return self._write(BUILTIN["add_at"], name, index, self._single(value))
                raise BadExpression("the only `at` in text is add.at(name, indices, values)")
        return super()._execute(statement, is_last=is_last)

    def _callee(self, function: ast.expr) -> tuple[Op, list[ast.expr]]:
        op, receiver = super()._callee(function)
        if receiver and op in _IN_PLACE_AS_METHODS:
            raise BadExpression(
                f"x.{op.name}() works in place and returns nothing; write {op.name}(x)"
            )
        return op, receiver

    def _key(self, target: ast.Name, key: ast.expr) -> Any:
        self._single(target)  # so that operands are found in the order in which they are written
        return self._finished(self._nested(key))

    def _single(self, tree: ast.expr) -> Any:
        return self._evaluator.lift(self._value(tree))

    def _write(self, op: Op, target: ast.Name, key: Any, value: Any) -> Any:
        """Write some items, and return what the text gives if this is its last statement."""
        raise NotImplementedError

    def _update(self, op: Op, array: Any, other: Any) -> Any:
        """Apply an operator such as `+=`, and return what the name is then bound to."""
        raise NotImplementedError


class _NodeReader(_StatementReader):
    has_writes = False

    def _write(self, op: Op, target: ast.Name, key: Any, value: Any) -> Any:
        self.has_writes = True
        return ()

    def _update(self, op: Op, array: Any, other: Any) -> Any:
        self.has_writes = True
        return array


class _TracerReader(_StatementReader):
    value_class = Tracer

    def __init__(
        self, evaluator: "_Tracers", text: Text, names: Names, operands: Mapping[str, Any]
    ) -> None:
        super().__init__(evaluator, text, names)
        self._operands = operands

    def _write(self, op: Op, target: ast.Name, key: Any, value: Any) -> Any:
        """Write to an array. As the last statement, this gives a local array, and nothing for an
        operand."""
        array = self._single(target)
        if op is SETITEM:
            array[key] = value
        else:
            array._write(op.name, key, value)
        return () if array is self._operands.get(target.id) else array

    def _update(self, op: Op, array: Any, other: Any) -> Any:
        return array._update(op.name, other)

    def _callee(self, function: ast.expr) -> tuple[Op, list[ast.expr]]:
        op, receiver = super()._callee(function)
        if op.custom or not (receiver and isinstance(function, ast.Attribute)):
            return op, receiver
        if function.attr == "flatten":
            copy = ast.Call(ast.Attribute(receiver[0], "copy"), [], [])
            return op, [ast.copy_location(copy, function)]
        return BUILTIN.get(_METHODS.get(function.attr, ""), op), receiver


class _Tracers:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def call_op(self, op: Op, bound: Mapping[str, Any], as_operator: bool = False) -> Any:
        results = call_traced(self._trace, op, bound, as_operator)
        return tuple(results) if type(results) is list else results

    def lift(self, value: Any) -> Any:
        if value is None or isinstance(value, Tracer):
            return value
        node = self._trace.constant(checked_number(value))
        return Tracer(self._trace, ConstantCell(self._trace, node, value))


def _refuse_lost_line(text: Text) -> None:
    """Refuse a lost continuation: after `y = a * b`, a line `-c * d` would be the result, and would
    drop `y` without a word."""
    match text.statements[-2:]:
        case [ast.Assign(targets) as before, ast.Expr() as last]:
            is_below = last.lineno != before.end_lineno
            is_signed = is_below and text.lines[last.lineno - 1].startswith("-")
            if is_signed and (names := _names_in(*targets)).isdisjoint(_names_in(last)):
                raise BadExpression(
                    f"{min(names)} is assigned and never used, and the next line starts with "
                    "an operator; to continue the assignment, put it in parentheses"
                    + text.point_at(last)
                )


def _names_in(*trees: ast.AST) -> set[str]:
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
