from collections.abc import Sequence
from typing import Any

from rtckern.runtime.fast_path.cached_launch import CachedLaunch

def call(cached: CachedLaunch, operands: Sequence[Any], keywords: dict[str, Any], /) -> Any: ...
def attempt(cached: CachedLaunch, given: Sequence[Any], /) -> Any: ...
