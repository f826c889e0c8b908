"""Containers that the function must no longer change.

A variable of a script holds what is in a list or a dict, and not that object itself. So the
container that comes out of a variable is a copy, and a change to it would not reach the original.
That does no harm if the function can reach only the copy. If it can reach both, both are *frozen*.
"""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from typing import Any, NamedTuple

from rtckern.errors import BadType
from rtckern.frontend.frames import users_line
from rtckern.frontend.python.state import are_same
from rtckern.frontend.script.decisions import Decisions
from rtckern.frontend.script.variation import Site
from rtckern.ir.lines import Line, located
from rtckern.util.parts import Parts, is_immutable_class, parts_of

UNKNOWN_IDENTITY = "only a run can tell whether these are one object; compare values with =="


class Copy(NamedTuple):
    """A container that stands for whichever of the `originals` a run brings."""

    container: Any
    parts: Parts  # as it was made
    originals: Sequence[Any]


class _Entry(NamedTuple):
    container: Any
    parts: Parts
    causes: Collection[Site]  # the loops, or the data, because of which there is a copy
    line: Line | None


class Frozen:
    """Holds the frozen containers of one pass over a function, and notices a change to any."""

    def __init__(self, decisions: Decisions) -> None:
        self._decisions = decisions
        self._entries: list[_Entry] = []
        self._ids: set[int] = set()

    def __contains__(self, container: Any) -> bool:
        return id(container) in self._ids

    def add(self, container: Any, causes: Collection[Site], parts: Parts | None = None) -> None:
        """Freeze a container as it is now, or else as it was when it had some `parts`."""
        self._ids.add(id(container))
        parts = parts_of(container) if parts is None else parts
        self._entries.append(_Entry(container, parts, causes, users_line()))

    def shared_among(
        self, copies: Iterable[Copy], alive: Container[int]
    ) -> list[tuple[Any, list[Any]]]:
        """Pair each copy with its shared originals, and leave out the copies that have none.

        An original is shared if it is frozen, if another copy also stands for it, or if its id is
        in `alive`, which says that the function still holds it."""
        mutable = [copy for copy in copies if not is_immutable_class(type(copy.container))]
        counts = Counter(key for copy in mutable for key in set(map(id, copy.originals)))

        def is_shared(original: Any) -> bool:
            return id(original) in alive or original in self or counts[id(original)] > 1

        pairs = ((copy.container, list(filter(is_shared, copy.originals))) for copy in mutable)
        return [(container, shared) for container, shared in pairs if shared]

    def check(self) -> None:
        """If a frozen container has changed, unroll the loops that copied it, or else refuse."""
        if self._decisions.is_outdated:  # The next pass may make no copy.
            return
        for container, parts, causes, line in self._entries:
            if not are_same(parts_of(container), parts):
                refusal = BadType(
                    f"the {type(container).__name__} that a loop or a branch chooses here, or puts "
                    "into another, is also changed; make a new one, or use an array"
                )
                self._decisions.unroll(causes, located(refusal, line))

    def check_identity(self, first: Any, second: Any) -> None:
        """Unroll or refuse if `is` compares two frozen containers, which may be one object."""
        if first in self and second in self:
            pair = id(first), id(second)
            entries = [entry for entry in self._entries if id(entry.container) in pair]
            causes = {cause for entry in entries for cause in entry.causes}
            self._decisions.unroll(causes, located(BadType(UNKNOWN_IDENTITY), users_line()))


def lists_among(items: Iterable[Any]) -> list[list[Any]]:
    """Return the lists that some items of a list are or hold, at any depth."""
    lists = []
    for item in items:
        if type(item) is list:
            lists.append(item)
        if type(item) in (list, tuple):
            lists += lists_among(item)
    return lists
