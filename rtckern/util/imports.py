"""Work that waits until someone else imports a module."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from rtckern.util.forking import no_fork


class _Watcher(NamedTuple):
    """It finds no module, and only sees which are asked for."""

    module: str
    action: Callable[[], None]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name == self.module:
            self.action()


def on_import(module: str, action: Callable[[], None]) -> None:
    """At once if it is loaded, and else just before it is; its parents are loaded by then."""
    if module in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Watcher(module, action))


@functools.cache
@no_fork()
def imported(module: str) -> Any:
    """A module that is loaded only when it is needed."""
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
    """Without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))
