"""Rewrite a function so that hooks see its control flow and its calls.

Every statement stays in its own function and on its own line, so tracebacks and debuggers show the
user's code. On plain values the hooks do just what Python would.

    if c:              branch = hooks.branch(c)
        A              if branch.takes(True):
    else:                  with branch: A
        B              if branch.takes(False):
                           with branch: B
                       branch.close()

For a traced condition the branch takes both arms in turn, and `close` merges their variables.
"""

import ast
import copy
import itertools
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from rtckern.frontend.frames import HOOKS
from rtckern.frontend.python.source import (
    FunctionNode,
    class_name_of,
    compiled,
    definition_of,
    in_scope,
)

_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef
# A part of an expression that has one of these cannot move into a lambda.
_TIED_TO_SCOPE = ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await
_TAKE_ALL_ITEMS = "sum", "min", "max", "list", "tuple"
_NO_SOURCE = "has no source to read, which limits it; define it in a file or a notebook"
_TOO_DEEP = "nests its blocks too deeply to be read, which limits it; move some into a helper"

_rewritten: WeakKeyDictionary[CodeType, dict[str, CodeType | None]] = WeakKeyDictionary()


def rewritten(code: CodeType) -> CodeType | None:
    """Return the code with its hooks, or None if it has no source or is too deep. Its free
    variables are the original's and `HOOKS`."""
    by_file = _rewritten.setdefault(code, {})  # equal code may come from several files
    if code.co_filename not in by_file:
        try:
            by_file[code.co_filename] = _rewrite(code)
        except (SyntaxError, RecursionError):  # Python allows only so many nested blocks.
            by_file[code.co_filename] = None
    return by_file[code.co_filename]


def why_not_rewritten(function: FunctionType) -> str:
    try:
        is_deep = definition_of(function.__code__) is not None
    except RecursionError:
        is_deep = True
    return f"{function.__name__} {_TOO_DEEP if is_deep else _NO_SOURCE}"


def _rewrite(code: CodeType) -> CodeType | None:
    if (original := definition_of(code)) is None:
        return None
    definition = copy.deepcopy(original)
    definition.args.defaults = []  # the function has their values already
    definition.args.kw_defaults = [None] * len(definition.args.kwonlyargs)
    if isinstance(definition, ast.FunctionDef):
        definition.decorator_list = []
    module = in_scope(_with_hooks(definition), (*code.co_freevars, HOOKS), class_name_of(code))
    return compiled(module, code.co_name, code.co_filename).replace(co_qualname=code.co_qualname)


def _with_hooks(definition: FunctionNode) -> Any:
    if isinstance(definition, ast.Lambda):
        # Code that names the hooks is known to have been rewritten.
        body = _Expressions(definition).visit(definition.body)
        definition.body = _expression("hooks and V", definition.body, V=body)
        return definition
    nodes = list(_own_nodes(definition))
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes):
        # A generator may stop within a construct, so its own statements stay as they are.
        body = _Expressions(definition).of(definition.body)
        definition.body = _statements("hooks\nA", definition.body[0], A=body)
        return definition
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    variables = ast.Tuple([ast.Name(name, ast.Load()) for name in sorted(names)], ast.Load())
    body = _Statements(definition).of(definition.body)
    template = "_rk_frame = hooks.Frame(lambda: V)\nwith _rk_frame: A\nreturn _rk_frame.close()"
    definition.body = _statements(template, definition.body[0], V=variables, A=body)
    return definition


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _SCOPES):
            yield from _own_nodes(child)


class _Expressions(ast.NodeTransformer):
    def __init__(self, definition: FunctionNode) -> None:
        self._first = [*definition.args.posonlyargs, *definition.args.args][:1]
        # The inner lists of each `np.array([[...] for ...])`, with the name that stands for `np`.
        self._rows: dict[ast.ListComp, str] = {}

    def of(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        each = map(self.visit, statements)
        return [part for new in each for part in (new if isinstance(new, list) else [new])]

    def visit_FunctionDef(self, node: FunctionNode) -> Any:
        node.args = self.visit(node.args)
        return _with_hooks(node)

    visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        is_method = [isinstance(part, ast.FunctionDef) for part in node.body]
        pairs = zip(node.body, is_method, strict=True)
        node.body = [self.visit(part) if is_wanted else part for part, is_wanted in pairs]
        return node

    def visit_AsyncFunctionDef(self, node: ast.AST) -> Any:
        return node

    visit_arg = visit_AsyncFunctionDef  # annotations stay as they are

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        node.target, node.value = self.visit(node.target), node.value and self.visit(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        match node:
            case ast.Call(ast.Name("super"), [], []) if self._first:
                return _expression(f"super(__class__, {self._first[0].arg})", node)
            case ast.Call(ast.Name(name), [ast.GeneratorExp() as items], _) if (
                name in _TAKE_ALL_ITEMS
            ):
                node.args = [ast.copy_location(ast.ListComp(items.elt, items.generators), items)]
            case ast.Call(
                ast.Attribute(ast.Name(name), "array" | "asarray"),
                [ast.ListComp(ast.ListComp() as row), *_],
            ):
                self._rows[row] = name
        self.generic_visit(node)
        _close_starred(node)
        node.func = _expression("hooks.callee(F)", node.func, F=node.func)
        return node

    def _close_a_field(self, node: Any) -> Any:
        """Rewrite what Python is left to iterate over, or to test, by itself."""
        self.generic_visit(node)
        field = next(name for name in ("iter", "test", "value") if hasattr(node, name))
        setattr(node, field, _closed(getattr(node, field)))
        return node

    visit_comprehension = visit_For = visit_If = visit_While = visit_YieldFrom = _close_a_field

    def visit_Assign(self, node: ast.Assign) -> Any:
        unpacks = any(isinstance(target, ast.Tuple | ast.List) for target in node.targets)
        return self._close_a_field(node) if unpacks else self.generic_visit(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        return [*_statements("hooks.before_updating()", node), self.generic_visit(node)]

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _expression("hooks.holder(V)", node.value, V=node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        node.value = _expression("hooks.indexed(V)", node.value, V=node.value)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        self.generic_visit(node)
        if not _can_wait(*node.values[1:]):
            return node
        hook, result = "both" if isinstance(node.op, ast.And) else "either", node.values[-1]
        for value in node.values[-2::-1]:
            result = _expression(f"hooks.{hook}(V, lambda: R)", node, V=value, R=result)
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        is_not = isinstance(node.op, ast.Not)
        return _expression("hooks.negated(V)", node, V=node.operand) if is_not else node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        self.generic_visit(node)
        if not _can_wait(node.body, node.orelse):
            return node
        parts = {"C": node.test, "V": node.body, "R": node.orelse}
        return _expression("hooks.chosen(C, lambda: V, lambda: R)", node, **parts)

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        if len(node.ops) == 1:
            return _comparison(node, node.left, node.ops[0], node.comparators[0])
        if not _can_wait(*node.comparators):
            return node
        left, right = _expression("_rk_left", node), _expression("_rk_right", node)
        link = "(lambda _rk_left, _rk_right: C, lambda: V)"
        links = [
            _expression(link, node, C=_comparison(node, left, op, right), V=value)
            for op, value in zip(node.ops, node.comparators, strict=True)
        ]
        return _expression("hooks.chained(V, R)", node, V=node.left, R=ast.Tuple(links, ast.Load()))

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        match node:
            case ast.BinOp(ast.Constant(str()) as text, ast.Mod(), values):
                return _expression("hooks.formatted(V, R)", node, V=text, R=values)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        """Turn the outermost `for` into a hook's loop, with a comprehension for each item."""
        first = node.generators[0]
        if not _can_wait(node):
            return self.generic_visit(node)
        items, first.iter = self._iterable(first.iter), _expression("(_rk_item,)", first.iter)
        conditions: list[ast.expr] = []
        if len(node.generators) == 1:
            conditions, first.ifs = first.ifs, []
        each: ast.expr = self.generic_visit(node)  # type: ignore[assignment]
        if conditions:  # a branch can choose whether there is an item
            test = ast.BoolOp(ast.And(), conditions) if conditions[1:] else conditions[0]
            parts = {"C": self.visit(ast.copy_location(test, node)), "V": node.elt}
            node.elt = _expression("hooks.chosen(C, lambda: [V], lambda: [])", node, **parts)
            each = _expression("V[0]", node, V=node)
        whole = _expression("hooks.collected(R, lambda _rk_item: V)", node, R=items, V=each)
        if module := self._rows.get(node):
            return _expression(f"hooks.as_row({module}, V)", node, V=whole)
        return whole

    def _iterable(self, node: ast.expr) -> ast.expr:
        """Rewrite what a loop runs over. There `range` and its kin leave their counts traced."""
        if not (isinstance(node, ast.Call) and _can_wait(node)) or _is_named(node.func, "super"):
            return self.visit(node)
        is_nest = any(_is_named(node.func, name) for name in ("enumerate", "zip", "reversed"))
        node.args = [self._iterable(arg) if is_nest else self.visit(arg) for arg in node.args]
        _close_starred(node)
        node.keywords = list(map(self.visit, node.keywords))
        node.func = _expression("hooks.counted(F)", node.func, F=self.visit(node.func))
        return node


class _Statements(_Expressions):
    def __init__(self, definition: FunctionNode) -> None:
        super().__init__(definition)
        self._numbers = itertools.count()
        self._loops: list[str] = []

    def visit_If(self, node: ast.If) -> Any:
        if error := _only_raised_by(node):
            parts = {"C": self.visit(node.test), "V": self.visit(error)}
            return _statements("hooks.raise_if(C, lambda: V)", node, **parts)
        name = f"_rk_branch{next(self._numbers)}"
        if _elif_of(node):
            return self._chain(node, name)
        template = f"""{name} = hooks.branch(C)
if {name}.takes(True):
    with {name}: A
if {name}.takes(False):
    with {name}: B
{name}.close()"""
        arms = {"A": self.of(node.body), "B": self.of(node.orelse) or [ast.Pass()]}
        return _statements(template, node, C=self.visit(node.test), **arms)

    def _chain(self, first: ast.If, name: str) -> list[ast.stmt]:
        """Put all the arms of an `if` and its `elif`s at one depth."""
        links, arms = [first], []
        while following := _elif_of(links[-1]):
            links.append(following)
        for link in links:
            is_reached = "" if link is first else f"{name}.takes_else() and "
            template = f"if {is_reached}{name}.takes(C):\n    with {name}.branch: A"
            arms += _statements(template, link, C=self.visit(link.test), A=self.of(link.body))
        otherwise = self.of(links[-1].orelse) or [ast.Pass()]
        arms += _statements(f"if {name}.takes_else(): B", links[-1], B=otherwise)
        return _statements(f"with hooks.Chain() as {name}: A", first, A=arms)

    def visit_Assert(self, node: ast.Assert) -> Any:
        test, message = self.visit(node.test), node.msg and self.visit(node.msg)
        if message and not _can_wait(message):
            return node
        error = "AssertionError(V)" if message else "AssertionError()"
        template = f"if __debug__: hooks.raise_if(C, lambda: {error}, when=False)"
        return _statements(template, node, C=test, V=message)

    def visit_Raise(self, node: ast.Raise) -> Any:
        self.generic_visit(node)
        if node.exc:
            node.exc = _expression("hooks.raised(V)", node, V=node.exc)
        return node

    def visit_For(self, node: ast.For) -> Any:
        items = self._iterable(node.iter)
        item = ast.Name("_rk_item", ast.Load())
        first = ast.copy_location(ast.Assign([self.visit(node.target)], item), node.target)
        return self._loop(node, "over(V)", "B; A", V=items, B=[first])

    def visit_While(self, node: ast.While) -> Any:
        return self._loop(
            node, "forever()", "\n        if LOOP.goes_on(C): A", C=self.visit(node.test)
        )

    def _loop(self, node: ast.For | ast.While, trips: str, body: str, **parts: Any) -> Any:
        self._loops.append(name := f"_rk_loop{next(self._numbers)}")
        parts["A"] = self.of(node.body)
        self._loops.pop()
        template = f"LOOP = hooks.Loop()\nfor _rk_item in LOOP.{trips}:\n    with LOOP: {body}\n"
        if node.orelse:
            template += "if LOOP.runs_else():\n    with LOOP: R\n"
            parts["R"] = self.of(node.orelse)
        return _statements(f"{template}LOOP.close()".replace("LOOP", name), node, **parts)

    def visit_Break(self, node: ast.Break) -> Any:
        return [*_statements(f"{self._loops[-1]}.leave()", node), node]

    def visit_Continue(self, node: ast.Continue) -> Any:
        return [*_statements(f"{self._loops[-1]}.end_trip()", node), node]

    def visit_Return(self, node: ast.Return) -> Any:
        value = self.visit(node.value) if node.value else ast.Constant(None)
        return _statements("return _rk_frame.leave(V)", node, V=value)

    def visit_Try(self, node: ast.Try) -> Any:
        kinds = [handler.type or _expression("BaseException", node) for handler in node.handlers]
        caught = ast.Tuple(copy.deepcopy(kinds), ast.Load())
        self.generic_visit(node)
        for handler in node.handlers:
            handler.body[:0] = _statements("hooks.caught()", handler)
        template = f"with hooks.Try(lambda: V, has_finally={bool(node.finalbody)}): A"
        node.body = _statements(template, node, V=caught, A=node.body)
        return node

    def visit_Match(self, node: ast.Match) -> Any:
        node.subject = _closed(self.visit(node.subject))
        for case in node.cases:
            case.body = self.of(case.body)
        return node


def _only_raised_by(node: ast.If) -> ast.expr | None:
    """Return the error of an `if` that does nothing but raise it."""
    match node:
        case ast.If(_, [ast.Raise(ast.expr() as error, None)], []) if _can_wait(error):
            return error
    return None


def _elif_of(node: ast.If) -> ast.If | None:
    match node.orelse:
        case [ast.If() as following] if not _only_raised_by(following):
            return following
    return None


def _comparison(place: ast.AST, left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
    hook = {ast.Is: "is_same", ast.IsNot: "is_other", ast.In: "is_in", ast.NotIn: "is_not_in"}
    if type(op) not in hook:
        return ast.copy_location(ast.Compare(_closed(left), [op], [_closed(right)]), place)
    return _expression(f"hooks.{hook[type(op)]}(V, R)", place, V=left, R=right)


def _closed(value: ast.expr) -> ast.expr:
    return _expression("hooks.closed(V)", value, V=value)


def _close_starred(call: ast.Call) -> None:
    for arg in call.args:
        if isinstance(arg, ast.Starred):
            arg.value = _closed(arg.value)


def _can_wait(*nodes: ast.AST) -> bool:
    return not any(isinstance(part, _TIED_TO_SCOPE) for node in nodes for part in ast.walk(node))


def _is_named(node: ast.expr, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _expression(template: str, place: ast.AST, **parts: Any) -> ast.expr:
    return _statements(template, place, **parts)[0].value  # type: ignore[attr-defined]


def _statements(template: str, place: Any, **parts: Any) -> list[ast.stmt]:
    """Parse a template, whose nodes all stand where `place` begins. Its names in `parts` are
    replaced by an expression, or by a list of statements."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            node.id = HOOKS if node.id == "hooks" else node.id
            return parts.get(node.id, node)

        def visit_Expr(self, node: ast.Expr) -> Any:
            statements = parts.get(getattr(node.value, "id", ""))
            return statements if isinstance(statements, list) else self.generic_visit(node)

    module = ast.parse(template)
    for node in ast.walk(module):
        if "lineno" in node._attributes:
            ast.copy_location(node, place)
            node.end_lineno, node.end_col_offset = place.lineno, place.col_offset  # type: ignore[attr-defined]
    return Filler().visit(module).body
