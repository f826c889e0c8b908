"""Store a function's code so that any version of Python can load it.

Bytecode runs only on the version that made it. So the source goes along, where it can be found.
"""

import ast
import marshal
import sys
from importlib.util import MAGIC_NUMBER
from types import CodeType

from rtckern.errors import BadValue
from rtckern.frontend.python.source import LOADED, compiled, definition_of, in_scope


def dump_code(code: CodeType) -> tuple[bytes, bytes, str | None, str]:
    """Return the arguments for `load_code`."""
    return MAGIC_NUMBER, marshal.dumps(code), _source_of(code), code.co_name


def load_code(magic: bytes, bytecode: bytes, source: str | None, name: str) -> CodeType:
    if magic == MAGIC_NUMBER:
        code = marshal.loads(bytecode)
    elif source is None:
        raise BadValue(
            f"{name} was pickled by another version of Python than {sys.version.split()[0]}, "
            "and its source could not be found then; load it with that version"
        )
    else:
        code = compiled(ast.parse(source), name, "<pickled kernel>")
    if source is not None:  # a trace rewrites it
        LOADED[code] = source
    return code


def _source_of(code: CodeType) -> str | None:
    """Return the definition within a function that binds its free variables, or None."""
    if (definition := definition_of(code)) is None:
        return None
    return ast.unparse(in_scope(definition, code.co_freevars))
