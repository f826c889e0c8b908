"""The records that the code generator hands to a target, and that a compiler hands back."""

import re
from typing import NamedTuple, Protocol


class SourceText(NamedTuple):
    text: str
    entry: str
    fast_math: bool
    bulk: str = ""  # what there is much of, should it be slow to compile

    @property
    def heading(self) -> str:
        """Return the comment at the top, which shows the function that the kernel came from."""
        return re.split(r"(?m)^(?!//)", self.text, maxsplit=1)[0]

    @property
    def code(self) -> str:
        """Return the text below the heading. Different functions often have a kernel in common."""
        return self.text.removeprefix(self.heading)


class Grid(NamedTuple):
    blocks: int  # or clusters of them
    threads: int
    cluster: int
    shared_bytes: int  # dynamic
    is_cooperative: bool = False  # whether all blocks must run at once, to wait for each other


class Binary(NamedTuple):
    image: bytes  # a cubin or a shared library; empty if only PTX was asked for
    ptx: bytes = b""
    log: bytes = b""


class Compiler(Protocol):
    @property
    def target(self) -> str:
        """Return the folder of templates to render with: "cuda" or "cpu"."""

    @property
    def name(self) -> str:
        """Say in a few words what it compiles for."""

    def identity(self, source: SourceText) -> str:
        """Return everything apart from the text that the binary depends on."""

    def build(self, source: SourceText) -> Binary: ...
