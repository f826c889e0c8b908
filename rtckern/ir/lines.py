"""Places in the user's source, for messages."""

import linecache
from typing import NamedTuple, TypeVar

from rtckern.errors import Error

Raised = TypeVar("Raised", bound=BaseException)


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


def located(error: Raised, line: Line | None) -> Raised:
    """Put the user's file and line after one of our errors' messages, unless it has them."""
    if line and isinstance(error, Error) and len(error.args) == 1 and not error.line:
        error.line = line
        error.args = (f"{error.args[0]}\n  at {line}{line.text and f': {line.text}'}",)
    return error
