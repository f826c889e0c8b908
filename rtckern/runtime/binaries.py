"""Turn a recipe into a loaded function, through the caches in memory and on disk.

An entry's key comes from its code. A *link* leads to it from the recipe, so that a hit renders
nothing and loads no compiler.
"""

import threading
import time
from collections.abc import Sequence
from typing import cast

from rtckern.cache import entry, store
from rtckern.cache.entry import Link
from rtckern.codegen.recipe import Recipe, are_files_as_imported
from rtckern.config import logger, warn_once
from rtckern.targets.base import Device, Function
from rtckern.targets.records import Binary, Compiler, SourceText
from rtckern.util import progress, workers
from rtckern.util.forking import reset_in_child
from rtckern.util.memo import remember

_SLOW_MILLISECONDS = 2000

_functions: dict[tuple[Device, str], Function] = {}  # by the key of the entry

# Threads that want the same kernel take turns, so that it is compiled once.
_locks = [threading.Lock() for _ in range(64)]


def _renew_locks() -> None:
    _locks[:] = [threading.Lock() for _ in _locks]


reset_in_child(_renew_locks)


def binary_for(source: SourceText, compiler: Compiler) -> Binary:
    key = _key_of(source, compiler)
    started = time.perf_counter()
    binary = store.fetch(key, is_executable=compiler.target == "cpu")
    if binary is None:
        with progress.showing(f"compiling {source.entry}"):
            binary = compiler.build(source)
        store.publish(key, binary)
        log, verb, reason = logger.info, "compiled", "it was not in the disk cache"
    else:
        log, verb, reason = logger.debug, "read", "it was in the disk cache"
    comment = source.heading.replace("// ", "").splitlines()
    what = f"{source.entry} ({'; '.join(comment[-4:])})"
    milliseconds = 1000 * (time.perf_counter() - started)
    log("%s %s for %s in %.1f ms: %s", verb, what, compiler.name, milliseconds, reason)
    if verb == "compiled" and milliseconds > _SLOW_MILLISECONDS:
        warn_once(f"{source.entry} took over 2 s to compile for {compiler.name}: {source.bulk}")
    return binary


def load_functions(recipes: Sequence[Recipe], device: Device) -> list[Function]:
    """Return each recipe's function. Those that no cache has are compiled side by side."""
    descriptions = [recipe.describe() for recipe in recipes]
    unique = dict(zip(descriptions, recipes, strict=True))
    functions = {text: _follow_link(text, recipe, device) for text, recipe in unique.items()}
    missing = [text for text, function in functions.items() if function is None]
    built = _build_side_by_side([unique[text] for text in missing], device)
    for text, (source, binary) in zip(missing, built, strict=True):
        functions[text] = load_source(source, device, binary)
        leave_link(text, device.compiler_label, source, device.compiler)
    return [cast(Function, functions[text]) for text in descriptions]


def load_source(source: SourceText, device: Device, binary: Binary | None = None) -> Function:
    key = _key_of(source, device.compiler)
    with _lock_for(key):
        if not (function := _functions.get((device, key))):
            function = device.load(binary or binary_for(source, device.compiler), source.entry)
            remember(_functions, (device, key), function)
    return function


def _build_side_by_side(
    recipes: Sequence[Recipe], device: Device
) -> list[tuple[SourceText, Binary | None]]:
    """Return each recipe's source, and its binary if that was built here on a worker thread.

    Loading is left to the calling thread, which may be capturing a graph."""
    if len(recipes) < 2:
        return [(recipe.render(), None) for recipe in recipes]
    compiler, built = device.compiler, {}
    waiting = iter(list(enumerate(recipes)))  # shared between the threads
    # Rendering holds the GIL. If the threads take turns, the first can start to compile sooner.
    rendering = threading.Lock()

    def build() -> workers.Steps:
        for number, recipe in waiting:
            with rendering:
                source = recipe.render()
            key = _key_of(source, compiler)
            with _lock_for(key):
                is_loaded = (device, key) in _functions
                built[number] = source, None if is_loaded else binary_for(source, compiler)
            yield

    workers.run_together(build, min(len(recipes), workers.core_count()))
    return [built[number] for number in range(len(recipes))]


def _lock_for(key: str) -> threading.Lock:
    return _locks[hash(key) % len(_locks)]


def leave_link(description: str, label: str, source: SourceText, compiler: Compiler) -> None:
    if are_files_as_imported():
        link = Link(_key_of(source, compiler), source.entry)
        store.publish_link(entry.key_of(label, description), link)


def _follow_link(description: str, recipe: Recipe, device: Device) -> Function | None:
    is_executable = recipe.target == "cpu"
    if not (link := store.follow(entry.key_of(device.compiler_label, description), is_executable)):
        return None
    with _lock_for(link.key):
        if function := _functions.get((device, link.key)):
            return function
        if not (binary := store.fetch(link.key, is_executable=is_executable, counts_miss=False)):
            return None
        logger.debug("read %s for %s: it was in the disk cache", link.entry, device.name)
        return remember(_functions, (device, link.key), device.load(binary, link.entry))


def _key_of(source: SourceText, compiler: Compiler) -> str:
    return entry.key_of(compiler.identity(source), source.code)
