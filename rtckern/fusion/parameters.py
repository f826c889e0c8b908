"""Collect the inputs and the arguments of a stage's body, each under a name that C allows."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from rtckern.fusion.groups import Group
from rtckern.fusion.regions import Region
from rtckern.ir.access import Access
from rtckern.ir.affine import variables_of
from rtckern.ir.body import Input
from rtckern.ir.dtypes import UINT32, DType
from rtckern.ir.faults import Fault
from rtckern.ir.node import Node
from rtckern.ir.primitives import ARGUMENT, LOAD
from rtckern.ir.stage import STATUS, Argument
from rtckern.ir.tiling import Arc
from rtckern.ir.types import Type

_LONGEST_NAME = 40
_TEMPLATE_SUFFIXES = (
    "_strides",
    "_tile",
    "_start",
    "_value",
    "_slab",
    "_ahead",
    "_pitch",
    "_ring",
    "_stage",
    "_piped",
)
_LABELS = {
    "out": "out=, to add to",
    "tmp": "from an earlier launch",
    "version": "as it has been assigned to",
    "dense": "from a library",
    "field": "from an earlier pass",
    "array": "a constant",
    "iota": "position",
}


def c_word(text: str) -> str:
    """Return the ASCII letters, digits and underscores of a name. It may be empty."""
    return re.sub(r"\W", "", unicodedata.normalize("NFKD", text), flags=re.ASCII)[:_LONGEST_NAME]


class Parameters:
    """Collects a body's inputs and arguments. Each method returns the node that stands for one."""

    def __init__(self, group: Group) -> None:
        self.inputs: list[Input] = []
        self.reads: list[Access] = []
        self.arguments: list[Input] = []
        self.values: list[Argument] = []
        self.region: Region | None = None  # in whose loop the next accesses are
        self._group = group
        self._nodes: dict[Any, Node] = {}

    def load(
        self, access: Access, dtype: DType, *, is_iota: bool = False, arcs: tuple[Arc, ...] = ()
    ) -> Node:
        """Return a load. In a tiled stage, one access may lie at several sets of `arcs`."""
        if self.region:
            access = access._replace(at=self.region.unshifted(access.at))
        if (key := (access, arcs)) not in self._nodes:
            word, label = _word_and_label(access.buffer)
            name = _unique("at_" if access.is_indirect else "in_", word, self.inputs)
            group = self._group
            per_row = group.is_row_program and variables_of(access.at).isdisjoint(group.axes)
            self._nodes[key] = Node(LOAD, (), {"index": len(self.reads)}, Type(dtype))
            self.inputs.append(Input(dtype, name, label, is_iota, per_row))
            self.reads.append(access)
        return self._nodes[key]

    def argument(
        self, value: Argument, dtype: DType, label: str, *, is_table: bool = False
    ) -> Node:
        if (value, dtype) not in self._nodes:
            word = c_word(label) if label.isidentifier() else ""
            name = _unique("table_" if is_table else "scalar_", word, self.arguments)
            self._nodes[value, dtype] = Node(ARGUMENT, (), {"index": len(self.values)}, Type(dtype))
            self.arguments.append(Input(dtype, name, label, is_table=is_table))
            self.values.append(value)
        return self._nodes[value, dtype]

    def table(self, buffer: str, dtype: DType) -> Node:
        """Return the address of a buffer in which the body looks elements up."""
        return self.argument(buffer, dtype, _word_and_label(buffer)[0] or "a table", is_table=True)

    def for_reporting(self, fault: Fault) -> dict[str, int]:
        """Return the positions of the arguments with which the body can report a fault."""
        status = self.argument(STATUS, UINT32, "status", is_table=True)
        number = self.argument(fault, UINT32, "fault")
        return {"status": status.attrs["index"], "fault": number.attrs["index"]}


def _unique(prefix: str, word: str, earlier: Sequence[Input]) -> str:
    """Return an unused name. It avoids the suffixes by which the templates make further names."""
    name = prefix + word
    is_taken = any(input.name == name for input in earlier) or name.endswith(_TEMPLATE_SUFFIXES)
    return name if word and not is_taken else f"{prefix[:-1]}{len(earlier)}"


def _word_and_label(buffer: str) -> tuple[str, str]:
    """Name a buffer in the source. Our own are named by their kind alone, so that equal steps on
    different temporaries have equal source."""
    kind, is_ours, _ = buffer.partition("[")
    return (kind, _LABELS[kind]) if is_ours else (c_word(buffer), buffer)
