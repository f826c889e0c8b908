"""The `rtckern` logger."""

import functools
import logging

logger = logging.getLogger("rtckern")


@functools.cache
def warn_once(message: str) -> None:
    logger.warning(message)
