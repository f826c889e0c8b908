from collections.abc import Sequence
from typing import Any

from rtckern.runtime.fast_path.cached_launch import Repeat

def call(repeat: Repeat, operands: Sequence[Any], keywords: dict[str, Any], /) -> Any: ...
def attempt(repeat: Repeat, given: Sequence[Any], /) -> Any: ...
