"""Each function here carries out one command."""

import itertools
import operator
import os
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from rich.console import Console
from rich.progress import track
from rich.syntax import Syntax

from rtckern import api
from rtckern.cache import store
from rtckern.cli import machine
from rtckern.cli.operands import calls_to_precompile, read_dtypes, shaped_call, with_data
from rtckern.errors import BadIndex, BadType, BadValue, LinAlgError, TargetError
from rtckern.ops import FAMILIES
from rtckern.targets.cuda.nvrtc import Nvrtc
from rtckern.tools.profiling import profile_program
from rtckern.util import workers

_PUBLIC_OPS = [(family, op) for family, ops in FAMILIES.items() for op in ops if op.public]


def info(options: Namespace) -> None:
    for label, text in machine.describe():
        print(f"{label:14}{text}")


def ops(options: Namespace) -> None:
    wanted = options.filter.strip().lower()
    matches = [
        (family, op)
        for family, op in _PUBLIC_OPS
        if wanted in " ".join((family, op.name, *op.aliases, op.doc)).lower()
    ]
    if not matches:
        raise BadValue(f"no op matches {options.filter!r}")
    for family, rows in itertools.groupby(matches, lambda row: row[0]):
        print(family)
        for _, op in rows:
            also = f" Also: {', '.join(op.aliases)}." if op.aliases else ""
            print(f"  {op.name}({op.parameters})".ljust(34), op.doc + also)


def source(options: Namespace) -> None:
    operands, keywords = _call_in(options)
    if options.ptx:
        compiled = api.compile(options.expression, operands, arch=options.arch, **keywords)
        text = "\n".join(kernel.ptx for kernel in (compiled, *compiled.rest))
    else:
        text = api.source(options.expression, operands, **keywords)
    if sys.stdout.isatty():
        language = "ptx" if options.ptx else "cuda"
        Console().print(Syntax(text, language, theme="ansi_dark", word_wrap=True))
    else:
        print(text, end="")


def explain(options: Namespace) -> None:
    operands, keywords = _call_in(options)
    print(api.explain(options.expression, operands, **keywords))


def profile(options: Namespace) -> None:
    if options.expression.endswith(".py"):
        if options.dtype or options.shape:
            raise BadValue("--dtype and --shape are for an expression; a program makes its arrays")
        if not os.path.isfile(options.expression):
            raise BadValue(f"there is no file {options.expression!r}")
        table = profile_program(options.expression, options.arguments)
    elif options.arguments:
        raise BadValue("only a program takes arguments; put an expression in quotes")
    else:
        operands, keywords = _call_in(options)
        table = api.profile(options.expression, list(map(with_data, operands)), **keywords)
    if sys.stdout.isatty():
        Console().print(table)
    else:
        print(table)


def precompile(options: Namespace) -> None:
    if not (options.expressions or options.all):
        raise BadValue("name some ops or expressions, or give --all")
    if options.jobs is not None and options.jobs < 1:
        raise BadValue("--jobs must be at least 1")
    if options.cache_dir:
        os.environ["RTCKERN_CACHE_DIR"] = options.cache_dir
    archs = [
        Nvrtc.for_arch(word).name
        for word in " ".join(options.arch or ["sm_80"]).replace(",", " ").split()
    ]
    names = [*options.expressions, *(op.name for _, op in _PUBLIC_OPS if options.all)]

    calls = {}  # one for each distinct source; a mistake shows before anything is compiled
    for name, dtypes, arch in itertools.product(names, options.dtype or ["float32"], archs):
        read_dtypes(dtypes)
        try:
            for operands, keywords in calls_to_precompile(name, dtypes, options.shape):
                # A call that a library does alone has no source.
                if text := api.source(name, operands, arch=arch, **keywords):
                    calls[text, arch] = partial(api.compile, name, operands, arch=arch, **keywords)
        except (BadIndex, BadType, BadValue, LinAlgError):
            if name in options.expressions:
                raise

    pool, console = ThreadPoolExecutor(options.jobs or workers.core_count()), Console(stderr=True)
    try:
        done = pool.map(operator.call, calls.values())
        shown = track(
            done, "Compiling", len(calls), console=console, disable=not console.is_terminal
        )
        kernels = {
            (kernel.source, kernel.arch) for first in shown for kernel in (first, *first.rest)
        }
    finally:
        pool.shutdown(cancel_futures=True)
    info = store.info()
    if info.entries < len(kernels):
        raise TargetError(
            f"{info.directory} kept {info.entries} of {len(kernels)} kernels; "
            "it must be writable, and RTCKERN_CACHE_MAX_BYTES large enough"
        )
    print(f"Compiled {info.misses} kernels, and found {info.hits} ready, in {info.directory}")


def cache(options: Namespace) -> None:
    before = store.info()
    if options.action == "info":
        print(machine.describe_cache())
        return
    store.clear()
    if left := store.info().entries:
        raise TargetError(
            f"{left} entries in {before.directory} cannot be removed; is it read-only?"
        )
    print(f"Removed {before.entries} entries from {before.directory}")


def _call_in(options: Namespace) -> tuple[list[Any], dict[str, Any]]:
    dtypes, shapes = options.dtype or ["float32"], options.shape or ["1024"]
    return shaped_call(options.expression, dtypes, shapes)
