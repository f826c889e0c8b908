"""Run a script."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rtckern.errors import BadType
from rtckern.ir.graph import Graph
from rtckern.ir.script import Loop
from rtckern.runtime import stopwatch
from rtckern.runtime.call import Call
from rtckern.runtime.scripts.arrays import Arrays, DeviceArrays
from rtckern.runtime.scripts.kernels import ScriptKernels
from rtckern.runtime.scripts.run import NO_VARIABLES, Left, Run
from rtckern.runtime.scripts.tapes import Called
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.runtime.scripts.replay import calls, trips
else:
    calls = LazyModule("rtckern.runtime.scripts.replay.calls")
    trips = LazyModule("rtckern.runtime.scripts.replay.trips")


class ScriptRunner(ScriptKernels):
    def run(
        self,
        arrays: Arrays,
        owners: Sequence[Any],
        on_call: Callable[[Called], None] | None = None,
        kept: frozenset[int] | None = None,
    ) -> Any:
        """`on_call` hears of each kernel's call. `kept` are operands that must not be written."""
        if self.script.writes_to_views and not arrays.is_in_place:
            raise BadType(
                "a view outlives a loop's trip or a branch, and it or the array under it is "
                "written, which a gradient or a framework's trace cannot follow; give it a .copy()"
            )
        return self._follow(
            Run(self, arrays, owners, on_call, kept or NO_VARIABLES, _replay), arrays
        )

    def run_logged(
        self, arrays: DeviceArrays, owners: Sequence[Any], graph: Graph, call: Call
    ) -> "tuple[Any, calls.CachedCall | None]":
        """Return a call's result, and what can repeat the call."""
        run = calls.LoggedCall(
            Run(self, arrays, owners, None, NO_VARIABLES, _replay), call, arrays.context
        )
        return self._follow(run, arrays), run.cached(graph, call, arrays.context)

    def _follow(self, run: Run, arrays: Arrays) -> Any:
        try:
            with np.errstate(all="ignore"):
                run.follow(self.script.steps)
        finally:
            arrays.close()
        return run.finish()


def _replay(run: Run, loop: Loop, trip: int, count: float) -> tuple[int, Left]:
    if stopwatch.running:
        return trip, None
    return trips.replay(run, loop, trip, count)  # Only a long loop needs that module.
