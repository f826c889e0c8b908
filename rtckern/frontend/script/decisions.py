"""What one pass over a function has learnt for the next.

Tracing starts from hopeful guesses: that a short loop is best unrolled, that a name keeps its value
through a loop, that a small array is never written. A guess that proves wrong is corrected here,
and the function is traced again. A correction is never undone, so the passes come to an end.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, NoReturn

from rtckern.errors import Error
from rtckern.frontend.script.variation import DATA, Site

_MOST_PEELED = 2  # trips


class TraceAgain(BaseException):
    """Ends a pass that cannot go on. User code that catches `Exception` lets it through."""


class Decisions:
    def __init__(self) -> None:
        self.is_outdated = False  # whether this pass has acted on a guess that has been corrected
        self.staged: set[Site] = set()  # short loops that are not worth unrolling after all
        self.unrolled: dict[Site, Error] = {}  # each with the refusal that this avoids
        self.whole_loops: set[Site] = set()  # `fori_loop`s and the like that are more than formulas
        self.peeled = Counter[Site]()  # the first trips that run ahead of a loop
        # For each loop, and each place in its state, the kinds of value that a trip leaves there.
        self.carried = defaultdict[Site, dict[Hashable, list[Any]]](dict)
        self.makes_all_on_device = False  # even the small arrays that NumPy could make
        self.left_to_numpy: set[Site] = set()  # arrays whose elements Python turned out to need
        self.compacts_at_once = False  # whether `x[mask]` is gathered where it is written

    def unroll(self, causes: Iterable[Site], refusal: Error) -> NoReturn:
        """Unroll the loops that keep a value from Python, or raise if that would not reveal it."""
        loops = set(causes).difference(self.unrolled)
        if not loops or DATA in loops:
            raise refusal
        self.unrolled |= dict.fromkeys(loops, refusal)
        raise TraceAgain

    def peel(self, causes: Iterable[Site], refusal: Error) -> NoReturn:
        """Run a trip ahead of the loops in which a value changes its kind, or else unroll them."""
        loops = set(causes) - {DATA}
        if not (worth_it := [loop for loop in loops if self.peeled[loop] < _MOST_PEELED]):
            self.unroll(loops, refusal)
        self.peeled.update(worth_it)
        self.carried.clear()
        raise TraceAgain

    def make_all_on_device(self) -> None:
        """Start again, unless the function's arrays are all on the device already."""
        if not self.makes_all_on_device:
            self.makes_all_on_device = True
            self.left_to_numpy.clear()
            self.carried.clear()
            raise TraceAgain

    def leave_to_numpy(self, sites: Iterable[Site]) -> None:
        """Start again, unless all these arrays are NumPy's already."""
        if not self.left_to_numpy.issuperset(sites):
            self.left_to_numpy.update(sites)
            self.carried.clear()
            raise TraceAgain
