"""A profile, and its table for a terminal and for a notebook."""

import html
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rtckern.ir.lines import Line

_HEADINGS = "Step", "Launches", "Time", "Share", "× floor", "Source"
_MOST_SOURCE_LINES = 4  # that are shown for a step
_LEAST_FLOOR_SECONDS = 3e-6  # Any launch takes this long, so a lower floor says nothing.
_PLAIN_WIDTH = 160


class Step(NamedTuple):
    """One kernel or library call of the program, and all its launches together."""

    name: str  # as Nsight shows a kernel
    lines: tuple[Line, ...]  # whose work it does
    launches: int
    seconds: float
    bytes_moved: int
    floor_seconds: float  # that a plain copy would take for those bytes


@dataclass(frozen=True, repr=False)
class Profile:
    """Where a call's time goes on the device. Print it, or read its `steps`."""

    name: str
    devices: tuple[str, ...]
    steps: tuple[Step, ...]  # in the order in which each first ran

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def __rich__(self) -> Table:
        numbers = (Column(name, justify="right", no_wrap=True) for name in _HEADINGS[1:-1])
        columns = Column(_HEADINGS[0], overflow="fold"), *numbers, Column(_HEADINGS[-1], ratio=1)
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        table.title, table.title_justify, table.title_style = Text(self._title), "left", "bold"
        for row in self._rows():
            table.add_row(*map(Text, row))  # As Text, the user's brackets are no markup.
        return table

    def __repr__(self) -> str:
        console = Console(width=_PLAIN_WIDTH, color_system=None, force_jupyter=False)
        with console.capture() as capture:
            console.print(self)
        return "\n".join(line.rstrip() for line in capture.get().splitlines())

    def _repr_html_(self) -> str:
        def cells(tag: str, texts: Sequence[str]) -> str:
            sides = "left", *["right"] * (len(texts) - 2), "left"
            return "".join(
                f'<{tag} style="text-align: {side}; white-space: pre">{html.escape(text)}</{tag}>'
                for side, text in zip(sides, texts, strict=True)
            )

        rows = [cells("th", _HEADINGS), *(cells("td", row) for row in self._rows())]
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table><caption>{html.escape(self._title)}</caption>{body}</table>"

    @property
    def _title(self) -> str:
        if not self.steps:
            return f"{self.name} launches nothing"
        count = sum(step.launches for step in self.steps)
        launches = f"{count:,} launch{'' if count == 1 else 'es'}"
        return f"{self.name}: {launches} in {_duration(self.seconds)} on {', '.join(self.devices)}"

    def _rows(self) -> Iterator[tuple[str, ...]]:
        total = self.seconds or 1
        for step in self.steps:
            has_floor = step.floor_seconds >= _LEAST_FLOOR_SECONDS * step.launches
            multiple = f"{step.seconds / step.floor_seconds:,.2f}" if has_floor else ""
            share, source = f"{step.seconds / total:.1%}", _source_of(step.lines)
            yield step.name, f"{step.launches:,}", _duration(step.seconds), share, multiple, source


def _duration(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3):
        if seconds >= size:
            return f"{seconds / size:,.2f} {unit}"
    return f"{seconds * 1e6:.1f} µs"


def _source_of(lines: Sequence[Line]) -> str:
    """Of many lines, show the first and the last, and only the numbers of those between."""
    texts = [f"{_file_of(line)}:{line.number}  {line.text}" for line in lines]
    if len(lines) > _MOST_SOURCE_LINES:
        texts[1:-1] = (
            f"{file}:{', '.join(str(line.number) for line in between)}"
            for file, between in groupby(lines[1:-1], _file_of)
        )
    return "\n".join(texts)


def _file_of(line: Line) -> str:
    return os.path.basename(line.file)
