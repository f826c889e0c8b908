"""Import modules late, and run actions when someone else imports one."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from rtckern.util.forking import no_fork


class _Watcher(NamedTuple):
    """A finder that finds nothing, and only notices which modules are asked for."""

    module: str
    action: Callable[[], None]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name == self.module:
            self.action()


def on_import(module: str, action: Callable[[], None]) -> None:
    """Run an action now if a module is loaded, or else just before it loads, after its parents."""
    if module in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Watcher(module, action))


@functools.cache
@no_fork()
def imported(module: str) -> Any:
    """Import a module on first use."""
    return importlib.import_module(module)


class LazyModule:
    """Stands for a module until one of its names is used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # a tool that looks through globals must not load it
            raise AttributeError(name)
        return getattr(imported(self._name), name)


def is_instance(value: Any, module: str, class_name: str) -> bool:
    """Do what `isinstance` does, without importing the class's module."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))
