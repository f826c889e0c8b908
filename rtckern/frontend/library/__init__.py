"""NumPy's functions that have no op, because they are short to write in those that do."""

from collections.abc import Callable
from typing import Any

from rtckern.frontend.library import (
    borrowed,
    counts,
    elements,
    matrices,
    scipy_spellings,
    sets,
    totals,
    windows,
)

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **borrowed.FUNCTIONS,
    **counts.FUNCTIONS,
    **elements.FUNCTIONS,
    **matrices.FUNCTIONS,
    **scipy_spellings.FUNCTIONS,
    **sets.FUNCTIONS,
    **totals.FUNCTIONS,
    **windows.FUNCTIONS,
}
