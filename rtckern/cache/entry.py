"""The bytes of one cache entry, and of a link to one.

    magic (8) | SHA-256 of the key and the rest (32) | sizes of the three parts (3 x 8) | parts

The checksum covers the key, so an entry under another's name fails it too.
"""

import hashlib
import struct
from typing import NamedTuple

from rtckern.targets.records import Binary

_MAGIC = b"rtckern\x01"  # the last byte is the format's version
_SIZES = struct.Struct("<3Q")
_HEAD = len(_MAGIC) + hashlib.sha256().digest_size


class Link(NamedTuple):
    """Leads from a recipe to an entry. It is stored like an entry, with these as the first two
    parts."""

    key: str
    entry: str  # the function's name


def key_of(identity: str, text: str) -> str:
    return hashlib.sha256(_MAGIC + f"{identity}\0{text}".encode()).hexdigest()


def encode(key: str, binary: Binary) -> bytes:
    rest = _SIZES.pack(*map(len, binary)) + b"".join(binary)
    return _head(key, rest) + rest


def decode(key: str, data: bytes) -> Binary | None:
    """Return the binary, or None if the entry is damaged or of another format."""
    rest = data[_HEAD:]
    if data[:_HEAD] != _head(key, rest):
        return None
    image, ptx, _ = _SIZES.unpack_from(rest)
    parts = rest[_SIZES.size :]
    return Binary(parts[:image], parts[image : image + ptx], parts[image + ptx :])


def _head(key: str, rest: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(key.encode() + rest).digest()
