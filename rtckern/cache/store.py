"""Reading, publishing and evicting entries. No trouble with the disk ever fails a call.

There are no locks. A writer publishes a finished file by renaming it, a reader checks what it
reads, and two processes that compile the same kernel write the same bytes.
"""

import os
import re
import stat
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rtckern.cache import entry, settings
from rtckern.config import logger
from rtckern.targets.records import Binary
from rtckern.util.forking import reset_in_child

_OURS = r"[0-9a-f]{64}\.(kernel|link|[0-9a-f]{16}\.tmp)"
_LINK_BYTES = 4096  # what a small file takes of a disk
_ABANDONED_AFTER_SECONDS = 600
_SCANS_PER_FILL = 16  # how often a process looks for other processes' writes


class CacheInfo(NamedTuple):
    directory: Path | None
    entries: int
    bytes: int
    hits: int
    misses: int


class _File(NamedTuple):
    used: float
    size: int
    path: Path

    @property
    def is_entry(self) -> bool:
        return self.path.suffix == ".kernel"

    @property
    def is_draft(self) -> bool:
        return self.path.suffix == ".tmp"


class _Process:
    """The counts and the bookkeeping of this process."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.hits = self.misses = 0
        self.room: dict[tuple[Path, int], int] = {}  # bytes it may write before it scans again
        self.warned: set[Path | None] = set()


_process = _Process()
reset_in_child(_process.__init__)  # type: ignore[misc]


def info() -> CacheInfo:
    """Return the cache's folder and size, and this process's hits and misses on disk."""
    folder = settings.directory()
    sizes = [file.size for file in _files(folder) if file.is_entry]
    return CacheInfo(folder, len(sizes), sum(sizes), _process.hits, _process.misses)


def clear() -> None:
    """Remove rtckern's entries, and nothing else that the folder holds."""
    for file in _files(settings.directory()):
        _remove(file.path)


def fetch(key: str, *, is_executable: bool, counts_miss: bool = True) -> Binary | None:
    """Read an entry. One that runs on the host is read only from where nobody can plant it."""
    binary = _read(key, "kernel", is_executable)
    with _process.lock:
        _process.hits += binary is not None
        _process.misses += binary is None and counts_miss
    return binary


def follow(key: str, is_executable: bool) -> entry.Link | None:
    parts = _read(key, "link", is_executable)
    link = parts and entry.Link(*(part.decode(errors="replace") for part in parts[:2]))
    return link if link and re.fullmatch(_OURS, f"{link.key}.kernel") else None


def publish(key: str, binary: Binary) -> None:
    data = entry.encode(key, binary)
    _publish(key, "kernel", data, len(data))


def publish_link(key: str, link: entry.Link) -> None:
    _publish(key, "link", entry.encode(key, Binary(*map(str.encode, link))), _LINK_BYTES)


def _read(key: str, kind: str, is_executable: bool) -> Binary | None:
    folder, binary = settings.directory(), None
    if folder is not None:
        path = os.path.join(folder, f"{key}.{kind}")  # pathlib takes as long as the read
        with suppress(OSError):
            with open(path, "rb", buffering=0) as file:
                if not is_executable or _is_trusted(folder, os.fstat(file.fileno())):
                    binary = entry.decode(key, file.read())
            os.utime(path)  # eviction goes by this time
    return binary


def _publish(key: str, kind: str, data: bytes, size: int) -> None:
    folder, limit = settings.directory(), settings.max_bytes()
    if folder is None:
        _warn(folder, "there is no home folder for the kernel cache")
    elif size <= limit:
        try:
            _write(folder, key, kind, data)
        except OSError as error:
            if kind == "kernel":  # a read-only folder that has its kernels is as it should be
                _warn(folder, f"the kernel cache in {folder} cannot be written ({error.strerror})")
        _keep_within(folder, limit, size)


def _write(folder: Path, key: str, kind: str, data: bytes) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = folder / f"{key}.{os.urandom(8).hex()}.tmp"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
            file.write(data)
        draft.replace(folder / f"{key}.{kind}")
    finally:
        _remove(draft)


def _keep_within(folder: Path, limit: int, written: int) -> None:
    """Evict the least recently used files. A scan leaves room for some writes, so few writes
    scan."""
    with _process.lock:
        room = _process.room[folder, limit] = _process.room.get((folder, limit), 0) - written
    if room >= 0:
        return
    files = sorted(_files(folder))
    for file in files:
        if file.is_draft and time.time() - file.used > _ABANDONED_AFTER_SECONDS:
            _remove(file.path)
    entries = [file for file in files if not file.is_draft]
    total, margin = sum(file.size for file in entries), limit // _SCANS_PER_FILL
    newest = next((file for file in reversed(entries) if file.is_entry), None)
    for file in [other for other in entries if other is not newest] if total > limit else ():
        _remove(file.path)
        total -= file.size
        if total <= limit - margin:
            break
    _process.room[folder, limit] = min(limit - total, margin)


def _files(folder: Path | None) -> list[_File]:
    names: list[str] = []
    with suppress(OSError):
        names = os.listdir(folder) if folder else []
    files = []
    for path in (folder / name for name in names if folder and re.fullmatch(_OURS, name)):
        with suppress(OSError):
            status = path.stat()
            size = _LINK_BYTES if path.suffix == ".link" else status.st_size
            files.append(_File(status.st_mtime, size, path))
    return files


def _is_trusted(folder: Path, file_status: os.stat_result) -> bool:
    for status in (folder.stat(), file_status):
        if status.st_uid not in (os.getuid(), 0) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            _warn(folder, f"other users can write to {folder}, so CPU kernels in it are not loaded")
            return False
    return True


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _warn(folder: Path | None, problem: str) -> None:
    if folder not in _process.warned:
        _process.warned.add(folder)
        logger.warning("%s; set RTCKERN_CACHE_DIR to a folder of your own", problem)
