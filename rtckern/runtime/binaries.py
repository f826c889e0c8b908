"""From source to a loaded function, through the caches in memory and on disk."""

import os
import threading
import time

from rtckern.cache import entry, store
from rtckern.notices import logger
from rtckern.runtime.memo import remember
from rtckern.source_text import Binary, Compiler, SourceText
from rtckern.targets.base import Device, Function

_functions: dict[tuple[Device, SourceText], Function] = {}

# Threads that want the same kernel take turns, so that it is compiled once.
_turns = [threading.Lock() for _ in range(64)]


def _forget_turns() -> None:
    _turns[:] = [threading.Lock() for _ in _turns]


os.register_at_fork(after_in_child=_forget_turns)


def binary_for(source: SourceText, compiler: Compiler) -> Binary:
    key = entry.key_of(compiler.identity(source), source.text)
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
    return binary


def function_for(source: SourceText, device: Device) -> Function:
    with _turns[hash(source) % len(_turns)]:
        function = _functions.get((device, source))
        if function is None:
            function = device.load(binary_for(source, device.compiler), source.entry)
            remember(_functions, (device, source), function)
        return function
