"""Find the syntax tree of a function, and make sure that it is the one that was compiled."""

import ast
import dis
import functools
import linecache
from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary

FunctionNode = ast.FunctionDef | ast.Lambda

# The source that came with a pickled function, as `in_scope` wrote it.
LOADED: WeakKeyDictionary[CodeType, str] = WeakKeyDictionary()

# These depend on what stands around a definition, or on how it is laid out in lines.
_INCIDENTAL = frozenset(
    "NOP EXTENDED_ARG PUSH_NULL RESUME NOT_TAKEN CACHE COPY_FREE_VARS MAKE_CELL".split()
)


def definition_of(code: CodeType) -> FunctionNode | None:
    """Return the definition, or None if there is none or its file has changed since. It is shared,
    and must not be changed."""
    text = "".join(linecache.getlines(code.co_filename))
    for node in _definitions_in(text).get((code.co_name, code.co_firstlineno), ()):
        if _compiles_to(node, code):
            return node
    if code not in LOADED:
        return None
    statement: Any = ast.parse(LOADED[code]).body[0].body[-1]  # type: ignore[attr-defined]
    return getattr(statement, "value", statement)  # a lambda stands in an expression


def in_scope(
    definition: FunctionNode, free_names: Any, class_name: str | None = None
) -> ast.Module:
    """Put a definition into a function that binds its free variables. A method also gets a class,
    whose name its private names take."""
    module = ast.parse(f"def scope({', '.join(free_names)}): pass")
    scope: Any = module.body[0]
    statement = ast.Expr(definition) if isinstance(definition, ast.Lambda) else definition
    scope.body = [statement]
    if class_name:
        holder: Any = ast.parse(f"class {class_name}: pass").body[0]
        holder.body, scope.body = scope.body, [holder]
    # Its own name, and its class's, must not become variables of the scope.
    names = {getattr(statement, "name", None), class_name} - {None, *free_names}
    scope.body[:0] = [ast.Global(sorted(map(str, names)))] if names else []
    return ast.fix_missing_locations(module)


def compiled(module: ast.Module, name: str, filename: str) -> CodeType:
    """Return the code of the definition in what `in_scope` made."""
    code = _inner_codes(compile(module, filename, "exec", dont_inherit=True))[-1]
    while not (named := [inner for inner in _inner_codes(code) if inner.co_name == name]):
        code = _inner_codes(code)[-1]
    return named[-1]


def class_name_of(code: CodeType) -> str | None:
    *outer, _ = code.co_qualname.split(".")
    pairs = zip(outer, [*outer[1:], ""], strict=False)
    classes = [name for name, after in pairs if name.isidentifier() and after != "<locals>"]
    return classes[-1] if classes else None


def _inner_codes(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


@functools.lru_cache(maxsize=16)
def _definitions_in(text: str) -> dict[tuple[str, int], list[FunctionNode]]:
    """Return a file's definitions by their name and their first line."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return {}
    definitions: dict[tuple[str, int], list[FunctionNode]] = {}
    for node in ast.walk(tree):
        if isinstance(node, FunctionNode):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            definitions.setdefault((getattr(node, "name", "<lambda>"), first), []).append(node)
    return definitions


def _compiles_to(definition: FunctionNode, code: CodeType) -> bool:
    # Then pytest has rewritten its asserts, as it loaded this very file.
    if "@pytest_ar" in code.co_names:
        return True
    module = in_scope(definition, code.co_freevars, class_name_of(code))
    try:
        return _outline(compiled(module, code.co_name, code.co_filename)) == _outline(code)
    except SyntaxError:
        return False


def _outline(code: CodeType) -> list[Any]:
    """Return what the code does, in terms that do not depend on the module around it."""
    outline: list[Any] = [code.co_varnames]
    for instruction in dis.get_instructions(code):
        name, value = instruction.opname.replace("LOAD_METHOD", "LOAD_ATTR"), instruction.argval
        if isinstance(value, CodeType):
            outline.append(_outline(value))
        elif instruction.opcode in dis.hasjrel:
            outline.append(name)
        elif name not in _INCIDENTAL:
            outline.append((name, value if type(value) is frozenset else repr(value)))
    return outline
