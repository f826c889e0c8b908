"""Say where the cache lives, and how large it may grow."""

import os
from pathlib import Path

from rtckern.errors import BadValue

_DEFAULT_MAX_BYTES = 1 << 30


def directory() -> Path | None:
    """Return the cache's folder, or None if nothing names one and there is no home."""
    try:
        if chosen := os.environ.get("RTCKERN_CACHE_DIR", "").strip():
            return Path(chosen).expanduser().absolute()
        base = Path(os.environ.get("XDG_CACHE_HOME", ""))
        return (base if base.is_absolute() else Path.home() / ".cache") / "rtckern"
    except (RuntimeError, OSError):
        return None


def max_bytes() -> int:
    text = os.environ.get("RTCKERN_CACHE_MAX_BYTES", "").strip()
    if text and not text.replace("_", "").isdecimal():
        raise BadValue(
            f"RTCKERN_CACHE_MAX_BYTES must be a whole number of bytes, such as "
            f"{_DEFAULT_MAX_BYTES}, not {text!r}"
        )
    return int(text.replace("_", "")) if text else _DEFAULT_MAX_BYTES
