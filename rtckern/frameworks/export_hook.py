"""`torch.export.load` needs our ops to be defined before any call has been made."""

from rtckern.forking import imported
from rtckern.import_hooks import on_import


def _define_ops() -> None:
    if imported("rtckern.adapters.torch_tensors").CAN_RECORD:
        imported("rtckern.frameworks.torch_ops")


def install() -> None:
    on_import("torch._export.serde.serialize", _define_ops)
