"""Source and binaries for a call that is described, and not made."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rtckern.codegen.recipe import Recipe
from rtckern.errors import BadValue
from rtckern.runtime.binaries import binary_for, leave_link
from rtckern.runtime.callers import Caller
from rtckern.targets.cuda.nvrtc import Nvrtc, label_of
from rtckern.targets.records import SourceText
from rtckern.tools.describe import Described, DescribedScript, describe_call

_DEFAULT_ARCH = "sm_80"


@dataclass(frozen=True)
class Compiled:
    """A compiled kernel. If the call takes several, this is the first and `rest` has the others."""

    source: str = field(repr=False)
    ptx: str = field(repr=False)
    cubin: bytes = field(repr=False)
    log: str = field(repr=False)
    entry: str
    arch: str
    registers: int
    rest: tuple["Compiled", ...] = ()


def source_of(caller: Caller, operands: Sequence[Any], keywords: dict[str, Any]) -> str:
    arch = keywords.pop("arch", None)
    parts = describe_call(caller, operands, keywords, arch).parts
    return "\n".join(source.text for source in _sources(parts, arch))


def compile_for(caller: Caller, operands: Sequence[Any], keywords: dict[str, Any]) -> Compiled:
    arch = keywords.pop("arch", None)
    described = describe_call(caller, operands, keywords, arch)
    gpu = described.gpu if arch is None else None
    if not (gpu or arch) and isinstance(described, DescribedScript):  # Its loops suit one chip.
        described = describe_call(caller, operands, keywords, _DEFAULT_ARCH)
    parts = described.parts
    compiler = gpu.compiler if gpu else Nvrtc.for_arch(arch or _DEFAULT_ARCH)
    if not (sources := _sources(parts, None if gpu else compiler.name)):
        raise BadValue("this call has no kernel: it does nothing, or a library does it all")
    first, *rest = (_compile(*pair, compiler) for pair in sources.items())
    return dataclasses.replace(first, rest=tuple(rest))


def _sources(parts: Sequence[Described], arch: Any) -> dict[SourceText, Recipe | None]:
    return {text: recipe for part in parts for text, recipe in part.sources(arch).items()}


def _compile(source: SourceText, recipe: Recipe | None, compiler: Nvrtc) -> Compiled:
    cubin, ptx, log = binary_for(source, compiler)
    if recipe:
        leave_link(recipe.describe(), label_of(compiler.name), source, compiler)
    registers = int(match[1]) if (match := re.search(rb"Used (\d+) registers", log)) else 0
    text = log.decode(errors="replace")
    return Compiled(source.text, ptx.decode(), cubin, text, source.entry, compiler.name, registers)
