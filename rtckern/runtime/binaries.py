"""From a recipe to a loaded function, through the caches in memory and on disk.

An entry's key comes from its source. A *link* leads to it from the recipe, so that a hit renders
nothing and loads no compiler.
"""

import threading
import time

from rtckern.cache import entry, store
from rtckern.cache.entry import Link
from rtckern.codegen.recipe import Recipe, are_files_as_imported
from rtckern.config import logger, warn_once
from rtckern.targets.base import Device, Function
from rtckern.targets.records import Binary, Compiler, SourceText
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
        binary = compiler.build(source)
        store.publish(key, binary)
        log, verb, reason = logger.info, "compiled", "it was not in the disk cache"
    else:
        log, verb, reason = logger.debug, "read", "it was in the disk cache"
    comment = source.text.partition("\n\n")[0].replace("// ", "").splitlines()
    what = f"{source.entry} ({'; '.join(comment[-4:])})"
    milliseconds = 1000 * (time.perf_counter() - started)
    log("%s %s for %s in %.1f ms: %s", verb, what, compiler.name, milliseconds, reason)
    if verb == "compiled" and milliseconds > _SLOW_MILLISECONDS:
        warn_once(f"{source.entry} took over 2 s to compile for {compiler.name}: {source.bulk}")
    return binary


def function_for(recipe: Recipe, device: Device) -> Function:
    description, is_executable = recipe.describe(), recipe.target == "cpu"
    link = store.follow(entry.key_of(device.compiler_label, description), is_executable)
    if link and (function := _linked_function(link, device, is_executable)):
        return function
    source, compiler = recipe.render(), device.compiler
    key = _key_of(source, compiler)
    with _locks[hash(key) % len(_locks)]:
        if not (function := _functions.get((device, key))):
            function = device.load(binary_for(source, compiler), source.entry)
            remember(_functions, (device, key), function)
    leave_link(description, device.compiler_label, source, compiler)
    return function


def leave_link(description: str, label: str, source: SourceText, compiler: Compiler) -> None:
    if are_files_as_imported():
        link = Link(_key_of(source, compiler), source.entry)
        store.publish_link(entry.key_of(label, description), link)


def _linked_function(link: Link, device: Device, is_executable: bool) -> Function | None:
    with _locks[hash(link.key) % len(_locks)]:
        if function := _functions.get((device, link.key)):
            return function
        if not (binary := store.fetch(link.key, is_executable=is_executable, counts_miss=False)):
            return None
        logger.debug("read %s for %s: it was in the disk cache", link.entry, device.name)
        return remember(_functions, (device, link.key), device.load(binary, link.entry))


def _key_of(source: SourceText, compiler: Compiler) -> str:
    return entry.key_of(compiler.identity(source), source.text)
