"""A recipe holds all that a kernel's source follows from, so it names that source unrendered."""

import functools
import hashlib
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rtckern.ir.body import Body
from rtckern.ir.encoding import encode
from rtckern.schedule.layout import Loop
from rtckern.targets.records import SourceText
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.codegen import render as rendering
else:
    rendering = LazyModule("rtckern.codegen.render")

_PACKAGE = Path(__file__).parent.parent
_FOLDERS = "codegen", "ir", "ops", "schedule", "targets", "templates", "util"
_IMPORTED_AT = time.time()


class Recipe(NamedTuple):
    bodies: tuple[Body, ...]  # one, or those of a chain's parts
    loop: Loop
    target: str  # "cuda" or "cpu"
    table_bytes: int = 0
    is_spilled: bool = False  # whether its arguments are in memory, being too large to pass

    def render(self) -> SourceText:
        return rendering.render(*self)

    def describe(self) -> str:
        """Return a text that is equal only for recipes with equal sources, in any process."""
        return f"{_digest_of_files()} {encode(self)!r}"


def are_files_as_imported() -> bool:
    """Tell whether no file has changed since the import. If one has, this process may render a
    mixture of the old source and the new."""
    try:
        return all(os.stat(path).st_ctime < _IMPORTED_AT for path in _files())
    except OSError:
        return False


@functools.cache
def _files() -> list[str]:
    """Return the templates, and the code that renders and compiles them."""
    paths = [str(path) for path in _PACKAGE.glob("*.py")]
    for folder in _FOLDERS:
        for parent, folders, names in os.walk(_PACKAGE / folder):
            folders[:] = [name for name in folders if name != "__pycache__"]
            paths += [os.path.join(parent, name) for name in names]
    return sorted(paths)


@functools.cache
def _digest_of_files() -> str:
    digest = hashlib.sha256()
    for path in _files():
        with open(path, "rb", buffering=0) as file:
            digest.update(os.path.basename(path).encode() + b"\0" + file.read() + b"\0")
    return digest.hexdigest()
