"""The exceptions. Each derives from `Error` and from the builtin that NumPy would raise."""

import builtins
import functools
import re
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np


class Error(Exception):
    """The base of everything that rtckern raises."""

    line: tuple[str, int] | None = None  # the user's file and line, if a function was traced


class BadType(Error, TypeError):
    """An argument is of a kind, or has a dtype, that the call cannot take."""


class BadValue(Error, ValueError):
    """An argument is of the right kind, but its value, shape or place is wrong."""


class NoTruthValue(BadType, ValueError):
    """An array of several elements stands where Python needs True or False."""


class NotIterable(BadType):
    """A scalar is asked for its length or its items. NumPy raises here too, and code that tests
    for a scalar catches it."""


class BadIndex(Error, ValueError, IndexError):
    """An index lies outside the array."""


class BadAxis(BadIndex, np.exceptions.AxisError):
    """An array has no such axis."""

    __str__ = Exception.__str__  # NumPy's would leave out the user's line.


class FailedCheck(Error, ValueError):
    """A kernel met a value that its op cannot take."""


class LinAlgError(Error, np.linalg.LinAlgError):
    """A matrix is not square, is singular, or cannot be factorised."""


class Interrupted(Error, RuntimeError):
    """Ctrl-C ended a loop on a device, so its results are incomplete."""


class NoAttribute(Error, AttributeError):
    """An attribute of NumPy's arrays is missing here, or cannot be assigned."""


class BadExpression(Error, ValueError):
    """Expression text cannot be read, or names something unknown."""


class OutOfRange(Error, OverflowError, ValueError):
    """A scalar does not fit the type that has to hold it."""


class DivisionByZero(Error, ZeroDivisionError):
    """Python scalars were divided by zero, or an average has no weight."""


class OutOfMemory(Error, MemoryError):
    """The device has no room for an allocation."""


class NotExportable(Error, BufferError):
    """An array cannot be handed to another library in the way that it asks."""


class TargetError(Error, RuntimeError):
    """A driver, a device or a compiler is missing or has failed."""


class CompileError(Error, RuntimeError):
    """A compiler rejected a kernel. `log` is its output and `source` the text it was given."""

    def __init__(self, log: str, source: str) -> None:
        super().__init__(log, source)
        self.log = log
        self.source = source

    def __str__(self) -> str:
        return f"the kernel did not compile:\n{self.log.strip()}\n\n{self._cited_lines()}".strip()

    def _cited_lines(self) -> str:
        """Return the source lines that the errors cite. g++ writes `file:3:`, and NVRTC
        `file(3):`."""
        cited = set(re.findall(r"^([\w.]+)[:(](\d+)[:)].*error", self.log, re.MULTILINE))
        file, number, lines = "kernel.cu", 1, []
        for line in self.source.splitlines():
            if directive := re.fullmatch(r'#line (\d+) "(.+)"', line):
                file, number = directive[2], int(directive[1])
                continue
            if (file, str(number)) in cited:
                lines.append(f"{file}, line {number} | {line}")
            number += 1
        return "\n".join(dict.fromkeys(lines))


@functools.cache
def class_named(name: str) -> type[Error]:
    """Return one of the classes above, or one that is both ours and the builtin of that name."""
    return globals().get(name) or type(name, (Error, getattr(builtins, name)), {})


def our_class(error: Exception) -> type[Error]:
    """Return the class of rtckern's that corresponds to an error of Python's or NumPy's."""
    if isinstance(error, Error):
        return type(error)
    return next((ours for builtin, ours in _BY_BUILTIN if isinstance(error, builtin)), BadValue)


_BY_BUILTIN = (
    (np.exceptions.AxisError, BadAxis),
    (IndexError, BadIndex),
    (TypeError, BadType),
    (ZeroDivisionError, DivisionByZero),
    (ArithmeticError, OutOfRange),
)


def shown(value: Any) -> str:
    """Return a user's value for a message. Python refuses to print a very long integer."""
    return _Brief().repr(value)


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxtuple = self.maxlist = 40
        self.maxstring = self.maxother = 200

    def repr_int(self, x: int, level: int) -> str:
        return repr(x) if x.bit_length() <= 128 else f"an integer of {x.bit_length():,} bits"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return the end of a message that proposes the known name nearest to a misspelt one, if any
    is."""
    typed = name[:100].lower()
    import difflib  # noqa: PLC0415

    near = difflib.get_close_matches(typed, list(known), n=5)
    near.sort(key=lambda candidate: sorted(candidate) != sorted(typed))  # swapped letters first
    return f"; did you mean {near[0]!r}?" if near else ""
