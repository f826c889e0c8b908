"""A user's text as a graph: expressions, and assignments to the items of arrays."""

import ast
from collections.abc import Sequence
from typing import Any

from rtckern.errors import BadExpression
from rtckern.frontend.names import Names
from rtckern.frontend.reader import Reader, as_node, call_builtin
from rtckern.frontend.source import SourceBuilder
from rtckern.frontend.text import read_text
from rtckern.ir.graph import Graph
from rtckern.ir.node import Node
from rtckern.ops import VISIBLE
from rtckern.ops.core import ADD


def parse(text: str, args: Sequence[str] | None = None) -> Graph:
    """Without `args`, each unknown name becomes an operand."""
    return _Program(text, args).graph()


class _Program(Reader):
    """Only a call's shapes tell a view from a copy, and text is read before any call. So a name
    that may be a view is neither assigned to, nor used once its base has been."""

    def __init__(self, text: str, args: Sequence[str] | None) -> None:
        self._source = source = SourceBuilder()
        scope = {name: source.operand(name) for name in args or ()}
        names = Names(scope, VISIBLE, open=source if args is None else None)
        super().__init__(source, read_text(text), names)
        self._writes: dict[str, Node] = {}
        self._locals: dict[str, object] = {}  # a token for each array that the text has made
        self._views: dict[str, set[object]] = {}  # the arrays that a name may be a view of
        self._stale: set[str] = set()

    def graph(self) -> Graph:
        result = self.run()
        self._refuse_lost_line()
        names = list(self._source.operands)
        writes = {names.index(name): value for name, value in self._writes.items()}
        return self._source.finish(result if isinstance(result, tuple) else [result], writes)

    def _execute(self, statement: ast.stmt, *, is_last: bool) -> Any:
        self._place = statement
        match statement:
            case ast.Assign([ast.Subscript(ast.Name() as name, key)], value):
                return self._write("setitem", name, key, value)
            case ast.AugAssign(ast.Subscript(ast.Name() as name, key), syntax, value):
                return self._write("setitem", name, key, value, syntax)
            case ast.Expr(ast.Call(ast.Attribute(ufunc, "at"), args, [])):
                match self._names.callee(ufunc)[0] is ADD, args:
                    case True, [ast.Name() as name, key, value]:
                        return self._write("add_at", name, key, value)
                raise BadExpression("the only `at` in text is add.at(name, indices, values)")
            case ast.AugAssign(ast.Name() as name, syntax, value):
                return self._update(name, ast.copy_location(ast.BinOp(name, syntax, value), name))
        result = super()._execute(statement, is_last=is_last)
        if isinstance(statement, ast.Assign):
            self._note_names(_names_in(*statement.targets), statement.value, result)
        return result

    def _write(
        self,
        op: str,
        target: ast.Name,
        key: ast.expr,
        tree: ast.expr,
        syntax: ast.operator | None = None,
    ) -> Any:
        """As the last statement, it gives a local array, and nothing for an operand."""
        whole = self._target(target)
        index, value = self._finished(self._nested(key)), self._single(tree)
        if syntax:
            before = self._apply("getitem", whole, index)
            after = self._apply(self._operator(syntax).name, before, value)
            value = self._apply("in_place", before, after)
        whole = self._apply(op, whole, index, value)
        self._store(target.id, whole)
        return () if self._is_operand(target.id) else whole

    def _update(self, target: ast.Name, operation: ast.expr) -> Node:
        """Apply an operator such as `+=` to a whole array."""
        whole, result = self._target(target), self._single(operation)
        op = "in_place" if self._is_operand(target.id) else "in_place_unless_scalar"
        self._store(target.id, whole := self._apply(op, whole, result))
        return whole

    def _target(self, target: ast.Name) -> Node:
        whole = self._single(target)
        if target.id in self._views:
            raise BadExpression(
                f"{target.id} may be a view; write to the array itself, or to a copy"
            )
        return whole

    def _store(self, name: str, value: Node) -> None:
        self._names.values[name] = value
        self._stale |= self._views_of(name)
        if self._is_operand(name):
            self._writes[name] = value
            self._source.written.add(name)

    def _is_operand(self, name: str) -> bool:
        return name in self._source.operands and name not in self._locals

    def _note_names(self, names: set[str], tree: ast.AST, value: Any) -> None:
        """Each name is now an array of its own, or perhaps a view of those that `tree` names."""
        nodes = value if isinstance(value, tuple) else (value,)
        is_shared = isinstance(tree, ast.Name | ast.Tuple) or any(it.op.aliasing for it in nodes)
        match tree:
            case ast.Call(ast.Attribute(_, "conj" | "conjugate"), []):  # reals give themselves
                is_shared = True
        bases = set().union(*map(self._arrays_under, _names_in(tree))) if is_shared else set()
        if len(names) > 1:  # a = b = zeros_like(x)
            bases.add(object())
        for name in names:
            self._locals[name] = object()
            self._stale.discard(name)
            self._views.pop(name, None)
            self._views |= {name: bases} if bases else {}

    def _views_of(self, name: str) -> set[str]:
        arrays = self._arrays_under(name)
        return {view for view, bases in self._views.items() if bases & arrays} - {name}

    def _arrays_under(self, name: str) -> set[object]:
        return self._views.get(name) or {self._locals.get(name, name)}

    def _look_up(self, name: str) -> Any:
        if name in self._stale:
            raise BadExpression(
                f"{name} may be a view of an array that has been assigned to since; take it "
                "again, or keep a .copy()"
            )
        value = super()._look_up(name)
        for operand in self._source.operands.keys() & self._arrays_under(name):
            self._source.note_read(operand)
        return value

    def _single(self, tree: ast.expr) -> Node:
        return as_node(self._builder, self._value(tree))

    def _apply(self, name: str, *args: Any) -> Node:
        return call_builtin(self._builder, name, args)

    def _refuse_lost_line(self) -> None:
        """After `y = a * b`, a line `-c * d` is the result, and would drop `y` without a word."""
        match self._text.statements[-2:]:
            case [ast.Assign(targets) as before, ast.Expr() as last]:
                is_below = last.lineno != before.end_lineno
                is_signed = is_below and self._text.lines[last.lineno - 1].startswith("-")
                if is_signed and (names := _names_in(*targets)).isdisjoint(_names_in(last)):
                    raise BadExpression(
                        f"{min(names)} is assigned and never used, and the next line starts with "
                        "an operator; to continue the assignment, put it in parentheses"
                        + self._text.point_at(last)
                    )


def _names_in(*trees: ast.AST) -> set[str]:
    return {it.id for tree in trees for it in ast.walk(tree) if isinstance(it, ast.Name)}
