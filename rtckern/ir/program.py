"""A Program: typed buffers, and the steps that read and write them in turn.

Fusion makes one whose steps are stages, and scheduling turns those into launches. The memory plan,
the alias checks, the printer and the verifier know a step only by the `Step` protocol. So a loop, a
branch, a library call or a read by the host is one more class. A step that holds other steps
reports all of their buffers, which then stay alive for as long as it runs.
"""

import enum
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol

from rtckern.ir.shapes import ArraySpec


class Storage(enum.StrEnum):
    """Says where a buffer comes from."""

    GIVEN = enum.auto()  # an operand, or an array in out=
    RESULT = enum.auto()  # a new array that the caller gets
    CONSTANT = enum.auto()
    IOTA = enum.auto()  # positions, which take no memory
    TEMPORARY = enum.auto()


class Step(Protocol):
    @property
    def read_buffers(self) -> Sequence[str]: ...

    @property
    def written_buffers(self) -> Sequence[str]: ...

    def places(self, specs: Mapping[str, ArraySpec]) -> Mapping[str, Hashable]:
        """Say which element a thread takes, for each buffer of which it takes just one.

        Two buffers with equal places may lie at one address, even if one of them is written."""

    def describe(self) -> list[str]:
        """Return its lines in a printed program."""

    def find_fault(self, specs: Mapping[str, ArraySpec]) -> str | None:
        """Say how it breaks a rule of its own kind, if it does."""


class Lifetime(NamedTuple):
    """The first and the last step that use a buffer."""

    first: int
    last: int


class Program(NamedTuple):
    specs: Mapping[str, ArraySpec]  # of every buffer, by name
    storage: Mapping[str, Storage]
    steps: Sequence[Step]

    def buffers_in(self, storage: Storage) -> list[str]:
        return [name for name, kind in self.storage.items() if kind is storage]

    def with_temporaries(self, specs: Mapping[str, ArraySpec], steps: Sequence[Step]) -> "Program":
        """Return a program of other steps, over the same buffers and some more temporaries."""
        storage = {**self.storage, **dict.fromkeys(specs, Storage.TEMPORARY)}
        return Program({**self.specs, **specs}, storage, steps)

    @property
    def read_buffers(self) -> frozenset[str]:
        return frozenset(name for step in self.steps for name in step.read_buffers)

    def lifetimes(self) -> dict[str, Lifetime]:
        lifetimes: dict[str, Lifetime] = {}
        for number, step in enumerate(self.steps):
            for name in (*step.read_buffers, *step.written_buffers):
                first = lifetimes[name].first if name in lifetimes else number
                lifetimes[name] = Lifetime(first, number)
        return lifetimes
