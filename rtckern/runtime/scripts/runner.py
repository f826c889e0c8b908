"""Run a script, and keep its kernels from one call to the next."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rtckern.errors import BadType
from rtckern.ir.script import UNBOUND, Block, Loop, Looping, Return, Script
from rtckern.runtime.scripts.arrays import Arrays
from rtckern.runtime.scripts.blocks import BlockRunner, Settings
from rtckern.runtime.scripts.run import NO_VARIABLES, Called, Left, Run
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.loops.reverse import early_exits
    from rtckern.runtime.scripts import nests
    from rtckern.runtime.scripts.replay import logged_run
else:
    early_exits = LazyModule("rtckern.loops.reverse.early_exits")
    logged_run = LazyModule("rtckern.runtime.scripts.replay.logged_run")
    nests = LazyModule("rtckern.runtime.scripts.nests")


class ScriptRunner:
    def __init__(self, script: Script, settings: Settings) -> None:
        self.script = script
        steps = list(script.all_steps())
        blocks = [step for step in steps if isinstance(step, Block)]
        written = script.written_in_blocks()
        self.blocks = {block: BlockRunner(block, settings, written) for block in blocks}
        self.settings, self._nests = settings, dict[Looping, "nests.NestRunner"]()
        self._versions = dict[Loop, "early_exits.Versions | None"]()
        self.is_plain = all(step.is_plain for step in steps if isinstance(step, Return))
        self.assigns = any(step.assigns for step in steps if isinstance(step, Return))
        self.initial = [
            script.constants.get(variable, UNBOUND) for variable in range(len(script.names))
        ]

    def nest_of(self, loop: Looping) -> "nests.NestRunner":
        if loop not in self._nests:
            self._nests[loop] = nests.NestRunner(loop, self.script, self.settings)
        return self._nests[loop]

    def versions_of(self, loop: Loop) -> "early_exits.Versions | None":
        if loop not in self._versions:
            self._versions[loop] = early_exits.versions_of(loop)
        return self._versions[loop]

    def replay(self, run: Run, loop: Loop, trip: int, count: float) -> tuple[int, Left]:
        """Take some of a loop's trips as a graph, if it can be one. Return the next trip's number,
        and what a jump has left."""
        return logged_run.replay(run, loop, trip, count)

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
        run = Run(self, arrays, owners, on_call, kept or NO_VARIABLES)
        try:
            with np.errstate(all="ignore"):
                run.follow(self.script.steps)
        finally:
            arrays.close()
        return run.finish()
