"""Expression text as people type it: tidying it, reading its syntax, and pointing into it."""

import ast
import re
import unicodedata
import warnings
from dataclasses import dataclass
from keyword import iskeyword
from typing import Any

from rtckern.config import MAX_NODES, MAX_TEXT_LENGTH, MAX_WORDS
from rtckern.errors import BadExpression, BadType, BadValue, shown
from rtckern.ir.shapes import is_sequence

_CONTEXT = 60  # characters shown on either side of a caret

# What comes along with text from a page or a word processor: odd spaces, and invisible marks.
_PASTED = {
    **dict.fromkeys((0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000), " "),
    **dict.fromkeys((0xAD, *range(0x200B, 0x2010), 0x2060, 0xFEFF), ""),
}

_FOREIGN_SPELLINGS = (
    (r"&&", "write (a) & (b), or logical_and(a, b), for a && b"),
    (r"\|\|", "write (a) | (b), or logical_or(a, b), for a || b"),
    (r"\?", "write where(c, a, b) for c ? a : b"),
    (r"(?<![\w.])\.?\d[\d.]{0,40}([eE][-+]?\d{1,9})?[fF]\b", "write 0.5 for 0.5f: numbers take "
     "the dtype of the array that they meet"),
    (r"!(?!=)", "write ~a, or logical_not(a), for !a"),
    (r"\blambda\b", "lambda is a Python keyword; rename the operand"),
)  # fmt: skip


@dataclass(frozen=True)
class Text:
    lines: list[str]
    statements: list[ast.stmt]

    def point_at(self, node: ast.expr | ast.stmt | ast.keyword) -> str:
        line = self.lines[node.lineno - 1]
        return _caret(line, len(line.encode()[: node.col_offset].decode()))


def read_text(text: str) -> Text:
    if len(text) > MAX_TEXT_LENGTH:
        raise BadExpression(f"the expression is over {MAX_TEXT_LENGTH:,} characters long")
    lines = _tidy(text)
    try:
        with warnings.catch_warnings(action="ignore"):
            return Text(lines, ast.parse("\n".join(lines)).body)
    except SyntaxError as error:
        raise BadExpression(_explain(error, lines)) from None
    except ValueError as error:
        raise BadExpression(f"the expression cannot be read: {error}") from None
    except (RecursionError, MemoryError):
        raise BadExpression(
            "the expression is nested deeper than Python's parser can follow; "
            "split it with temporaries, as in 't = a + b; t + c'"
        ) from None


def is_lone_name(text: str) -> bool:
    return text.strip().isidentifier()


def checked_names(names: Any, what: str) -> tuple[str, ...]:
    """Return distinct identifiers from a sequence or from 'a, b', in the form Python's parser
    gives."""
    if isinstance(names, str):
        names = names.replace(",", " ").split()
    if not is_sequence(names) or not all(isinstance(name, str) for name in names):
        raise BadType(f"{what} must be a tuple of names, not {shown(names)}")
    names = tuple(unicodedata.normalize("NFKC", name) for name in names)
    for name in names:
        if not name.isidentifier() or iskeyword(name):
            raise BadValue(f"{name!r} in {what} is not a name")
    if len(set(names)) < len(names):
        raise BadValue(f"{what} has a name twice: {', '.join(names)}")
    return names


def _tidy(text: str) -> list[str]:
    """Drop comments, indentation and blank lines, and join an expression broken across lines."""
    text = text.translate(_PASTED)
    stripped = (line.partition("#")[0].strip() for line in text.splitlines())
    lines = [line for line in stripped if line]
    if len(lines) + len(re.findall(r"[\w.]+|[([{]", " ".join(lines))) > MAX_WORDS:
        raise BadExpression(
            f"the expression has over {MAX_WORDS:,} names, numbers and brackets, which is more "
            f"than {MAX_NODES:,} nodes need; split it"
        )
    in_assignment, depth = False, 0
    for number, line in enumerate(lines):
        is_joined = number and (depth > 0 or _continues(lines[number - 1], line, in_assignment))
        if is_joined:
            lines[number - 1] = lines[number - 1].rstrip("\\") + "\\"
        if not is_joined or ";" in line:
            target = line.rpartition(";")[2].partition("(")[0]
            in_assignment = re.search(r"(?<![=!<>])=(?!=)", target) is not None
        depth += line.count("(") - line.count(")")
    return lines


def _continues(before: str, line: str, in_assignment: bool) -> bool:
    if before[-1] == ";":
        return False
    if before[-1] in "+-*/%&|^<>=,~\\" or line[0] in "+*/%&|^<>=!":
        return True
    # After an assignment, "-t" is the result and "- t" a subtraction.
    return line[0] == "-" and (line[1:2] == " " or not in_assignment)


def _explain(error: SyntaxError, lines: list[str]) -> str:
    line = lines[min(error.lineno or 1, len(lines)) - 1]
    for pattern, advice in _FOREIGN_SPELLINGS:
        if match := re.search(pattern, line):
            return f"this is not Python syntax; {advice}{_caret(line, match.start())}"
    return f"{error.msg}{_caret(line, (error.offset or len(line) + 1) - 1)}"


def _caret(line: str, column: int) -> str:
    start = max(column - _CONTEXT, 0)
    shown = line[start : column + _CONTEXT].rstrip("\\").replace("\t", " ")
    return f"\n    {shown}\n    {' ' * (column - start)}^"
