"""`torch.export.load` needs our ops to be defined before any call has been made."""

import sys
from typing import Any

from rtckern.forking import imported

_LOADER = "torch._export.serde.serialize"


def _define_ops() -> None:
    if imported("rtckern.adapters.torch_tensors").CAN_RECORD:
        imported("rtckern.frameworks.torch_ops")


class _Watcher:
    """It finds no module, and only sees which are asked for."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        if name == _LOADER:
            _define_ops()


def install() -> None:
    if _LOADER in sys.modules:
        _define_ops()
    else:
        sys.meta_path.insert(0, _Watcher)
