"""Source and binaries for a call that is described, and not made."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rtckern.arrays.view import View
from rtckern.dtypes import as_dtype, scalar_type
from rtckern.runtime.arguments import read_options
from rtckern.runtime.binaries import binary_for
from rtckern.runtime.dispatch import Dispatcher
from rtckern.runtime.operands import read_operand, with_host_scalars
from rtckern.runtime.plan import Request, cuda_sources
from rtckern.shapes import dense_spec
from rtckern.source_text import SourceText
from rtckern.targets.cuda.gpu import Gpu
from rtckern.targets.cuda.nvrtc import Nvrtc

_DEFAULT_ARCH = "sm_80"
_NOMINAL_LENGTH = 1024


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


def source_of(dispatcher: Dispatcher, operands: Sequence[Any], keywords: dict[str, Any]) -> str:
    keywords.pop("arch", None)  # the text is the same for every architecture
    sources, _ = _describe(dispatcher, operands, keywords)
    return "\n".join(source.text for source in sources)


def compile_for(
    dispatcher: Dispatcher, operands: Sequence[Any], keywords: dict[str, Any]
) -> Compiled:
    arch = keywords.pop("arch", None)
    sources, gpu = _describe(dispatcher, operands, keywords)
    compiler = gpu.compiler if gpu and arch is None else Nvrtc.for_arch(arch or _DEFAULT_ARCH)
    return _compile(sources[0], compiler, tuple(_compile(it, compiler, ()) for it in sources[1:]))


def _compile(source: SourceText, compiler: Nvrtc, rest: tuple[Compiled, ...]) -> Compiled:
    cubin, ptx, log = binary_for(source, compiler)
    registers = int(found[1]) if (found := re.search(rb"Used (\d+) registers", log)) else 0
    text = log.decode(errors="replace")
    return Compiled(
        source.text, ptx.decode(), cubin, text, source.entry, compiler.name, registers, rest
    )


def _describe(
    dispatcher: Dispatcher, given: Sequence[Any], keywords: dict[str, Any]
) -> tuple[list[SourceText], Gpu | None]:
    """The kernels that the call would launch, and the GPU that its arrays are on."""
    signature = dispatcher.signature
    operands = signature.with_entropy(signature.bind(given, keywords))
    signature.refuse_strays(keywords)
    options = read_options(keywords, len(dispatcher.graph.outputs))
    names = (*signature.operands, *["out="] * len(options.outs))
    read = [
        it if (it is None and name == "out=") or _is_dtype(it) else read_operand(name, it)
        for name, it in zip(names, (*operands, *options.outs), strict=True)
    ]
    read[: len(operands)] = with_host_scalars(read[: len(operands)])
    views = [it for it in read if isinstance(it, View)]
    shapes = [*(view.spec.shape for view in views), options.shape or ()]
    length = max((shape[-1] for shape in shapes if shape), default=_NOMINAL_LENGTH)

    def kind(it: Any) -> Any:
        if isinstance(it, View):  # an array that kernels cannot use in place is copied first
            return it.spec if it.is_plain else dense_spec(it.spec.shape, it.spec.dtype)
        if _is_dtype(it):
            return dense_spec((length,), as_dtype(it))
        return None if it is None else scalar_type(it)

    kinds = tuple(map(kind, read))
    request = Request(
        kinds[: len(operands)],
        kinds[len(operands) :],
        options.out_dtypes,
        options.accumulate,
        options.shape,
    )
    plan, _ = dispatcher.planner.plan(request, read)
    gpus = (view.device for view in views if isinstance(view.device, Gpu))
    return cuda_sources(plan), next(gpus, None)


def _is_dtype(value: Any) -> bool:
    is_torch_dtype = type(value).__module__ == "torch" and type(value).__name__ == "dtype"
    return is_torch_dtype or isinstance(value, str | np.dtype | type)
