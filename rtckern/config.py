"""The version, the stated limits, and the logger. Input beyond a limit is refused at once."""

import functools
import logging

VERSION = "0.2.0"

MAX_OPERANDS = 1024
MAX_NODES = 10_000
MAX_WORDS = 7 * MAX_NODES  # names, numbers, brackets and lines, counted before the slow parse
MAX_TEXT_LENGTH = 1 << 20
MAX_DIMENSIONS = 32
MAX_INTEGER_BITS = 1024

CALL_KEYWORDS = ("out", "out_dtype", "accumulate", "shape", "stream", "device")
RESERVED_NAMES = frozenset((*CALL_KEYWORDS, "arch"))

logger = logging.getLogger("rtckern")


@functools.cache
def warn_once(message: str) -> None:
    logger.warning(message)
