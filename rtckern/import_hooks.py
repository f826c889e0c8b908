"""Work that waits until someone else imports a module."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple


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
