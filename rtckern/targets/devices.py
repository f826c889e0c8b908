"""Find a device by its name, or the default one."""

import os
import re
from typing import Any

from rtckern.config import warn_once
from rtckern.errors import BadValue, shown
from rtckern.targets.base import Device
from rtckern.targets.cpu.device import CPU
from rtckern.targets.cuda import driver
from rtckern.targets.cuda.gpu import gpu


def find_device(name: Any = None) -> Device:
    """Return the device in `name`, else in RTCKERN_DEVICE, else the first GPU, else the CPU."""
    source = "device="
    if name is None:
        source, name = "RTCKERN_DEVICE", os.environ.get("RTCKERN_DEVICE", "").strip() or None
    if name is None:
        if (absence := driver.absence()) is None:
            return gpu(0)
        warn_once(f"running on the CPU: {absence}")
        return CPU
    kind, ordinal = parse_device(name, source)
    return CPU if kind == "cpu" else gpu(ordinal or 0)


def parse_device(name: Any, source: str = "device=") -> tuple[str, int | None]:
    text = "" if isinstance(name, int) else str(name).strip().lower()
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,6}))?", text)
    if match is None:
        raise BadValue(f"{source} must be 'cuda', 'cuda:N' or 'cpu', not {shown(name)}")
    return match[0].partition(":")[0], int(match[1]) if match[1] else None
