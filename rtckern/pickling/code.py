"""Store a function's code so that any version of Python can load it.

Bytecode runs only on the version that made it. So the source goes along, where it can be found.
"""

import ast
import linecache
import marshal
import sys
from importlib.util import MAGIC_NUMBER
from types import CodeType
from typing import Any

from rtckern.errors import BadValue


def dump_code(code: CodeType) -> tuple[bytes, bytes, str | None, str]:
    """Return the arguments for `load_code`."""
    return MAGIC_NUMBER, marshal.dumps(code), _source_of(code), code.co_name


def load_code(magic: bytes, bytecode: bytes, source: str | None, name: str) -> CodeType:
    if magic == MAGIC_NUMBER:
        return marshal.loads(bytecode)
    if source is None:
        raise BadValue(
            f"{name} was pickled by another version of Python than {sys.version.split()[0]}, "
            "and its source could not be found then; load it with that version"
        )
    return _compiled(source, name)


def _source_of(code: CodeType) -> str | None:
    """Return the definition within a function that binds its free variables, or None."""
    if (definition := _definition_of(code)) is None:
        return None
    scope = ast.parse(f"def scope({', '.join(code.co_freevars)}): pass")
    statement = ast.Expr(definition) if isinstance(definition, ast.Lambda) else definition
    scope.body[0].body = [statement]  # type: ignore[attr-defined]
    source = ast.unparse(scope)
    # The file may have changed since it was imported.
    return source if _outline(_compiled(source, code.co_name)) == _outline(code) else None


def _definition_of(code: CodeType) -> ast.FunctionDef | ast.Lambda | None:
    """Find the innermost definition that holds all of the code's instructions."""
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        return None
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if column is not None and (column, end_column) != (0, 0)
    ]
    candidates = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and all(_holds(node, start, end) for start, end in spans)
    ]
    return candidates[-1] if spans and candidates else None


def _holds(definition: ast.FunctionDef | ast.Lambda, start: Any, end: Any) -> bool:
    first = definition.body if isinstance(definition, ast.Lambda) else definition
    last = definition.end_lineno, definition.end_col_offset
    return (first.lineno, first.col_offset) <= start and end <= last


def _compiled(source: str, name: str) -> CodeType:
    def functions_in(code: CodeType) -> list[CodeType]:
        return [constant for constant in code.co_consts if isinstance(constant, CodeType)]

    (scope,) = functions_in(compile(source, "<pickled kernel>", "exec"))
    return [code for code in functions_in(scope) if code.co_name == name][-1]


def _outline(code: CodeType) -> tuple[Any, ...]:
    numbers = [constant for constant in code.co_consts if isinstance(constant, int | float)]
    return code.co_names, code.co_varnames, code.co_freevars, numbers
