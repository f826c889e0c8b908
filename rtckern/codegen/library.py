"""The device functions, and the choice of those that a kernel needs.

A file in `templates/functions`, or in a target's own folder, is a series of pieces. Each begins
with a line `//: name name ...` that lists what it defines.
"""

import functools
import re
from collections.abc import Iterator

from rtckern.codegen.templates import TEMPLATES, render_template


def pieces_for(code: str, target: str) -> list[str]:
    """Return the pieces that `code` names, each after those that it names itself."""
    library = _library(target)
    chosen: dict[str, bool] = {}

    def visit(text: str) -> Iterator[str]:
        for name in identifiers(text):
            if (piece := library.get(name)) and piece not in chosen:
                chosen[piece] = True
                yield from visit(piece)
                yield piece

    return list(visit(code))


@functools.lru_cache(maxsize=256)
def identifiers(code: str) -> tuple[str, ...]:
    words = re.findall(r"(?<![.\w])[A-Za-z_]\w*", re.sub(r"//.*", "", code))
    return tuple(dict.fromkeys(words))


@functools.cache
def _library(target: str) -> dict[str, str]:
    library: dict[str, str] = {}
    for folder in ("functions", target):
        for path in sorted((TEMPLATES / folder).glob("*.h*")):
            if path.suffix == ".jinja":
                text = render_template(f"{folder}/{path.name}", {})
            else:
                text = path.read_text(encoding="utf-8")
            for section in re.split(r"^//: ", text, flags=re.MULTILINE)[1:]:
                names, _, piece = section.partition("\n")
                library |= dict.fromkeys(names.split(), piece.strip())
    return library
