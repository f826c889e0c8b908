"""Read the subscripts of `einsum`."""

import operator
import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from rtckern.errors import BadType, BadValue, shown

# A letter, or a negative number for an axis that an ellipsis stands for.
Label = str | int

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order that NumPy sorts them
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class Subscripts(NamedTuple):
    operands: list[list[Label]]
    result: list[Label]


def with_text_first(args: Sequence[Any]) -> Sequence[Any]:
    """Rewrite `einsum(a, [0, 1], b, [1, 2], [0, 2])` as a call that begins with text."""
    if len(args) < 2 or isinstance(args[0], str):
        return args
    arrow = f"->{_as_text(args[-1])}" if len(args) % 2 else ""
    return ",".join(map(_as_text, args[1::2])) + arrow, *args[: len(args) - 1 : 2]


def read_subscripts(text: str, ranks: Sequence[int]) -> Subscripts:
    given, arrow, wanted = text.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(ranks):
        raise BadValue(f"the subscripts name {len(terms)} operands, but there are {len(ranks)}")
    operands = list(map(_labels_of_operand, terms, ranks))
    counts = Counter(label for labels in operands for label in labels)
    unnamed: list[Label] = sorted(label for label in counts if isinstance(label, int))
    if not arrow:
        single = sorted(label for label in counts if isinstance(label, str) and counts[label] == 1)
        return Subscripts(operands, [*unnamed, *single])
    before, ellipsis, after = _parts_of(wanted)
    if unnamed and not ellipsis:
        raise BadValue("the operands have axes for '...', so the output needs '...' too")
    result = [*before, *unnamed, *after]
    for label in result:
        if label not in counts or result.count(label) > 1:
            raise BadValue(f"the output's subscript {label!r} must be an operand's, and occur once")
    return Subscripts(operands, result)


def _labels_of_operand(term: str, rank: int) -> list[Label]:
    before, ellipsis, after = _parts_of(term)
    unnamed = rank - len(before) - len(after)
    if unnamed < 0 or (unnamed and not ellipsis):
        raise BadValue(f"the subscripts {term!r} do not fit an operand of {rank} dimensions")
    return [*before, *range(-unnamed, 0), *after]


def _parts_of(term: str) -> tuple[str, ...]:
    if not (match := _TERM.fullmatch(term)):
        raise BadValue(f"subscripts are letters with at most one '...', not {shown(term)}")
    return match.groups("")


def _as_text(labels: Any) -> str:
    def letter(label: Any) -> str:
        if not 0 <= operator.index(label) < len(_LETTERS):
            raise BadValue(f"a subscript must lie between 0 and {len(_LETTERS) - 1}")
        return _LETTERS[label]

    try:
        return "".join("..." if label is ... else letter(label) for label in labels)
    except TypeError:
        raise BadType("einsum takes text first, or a list of integers after each operand") from None
