"""Keep a script's kernels from one call to the next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rtckern.ir.script import UNBOUND, Block, Loop, Looping, Return, Script
from rtckern.loops.unfit import Unfit
from rtckern.runtime.scripts import time_loops
from rtckern.runtime.scripts.blocks import BlockRunner, Settings
from rtckern.targets.chip import Chip
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.loops.reverse import early_exits
    from rtckern.runtime.scripts import nests, scan_loops
    from rtckern.runtime.scripts.batches import batcher
else:
    batcher = LazyModule("rtckern.runtime.scripts.batches.batcher")
    early_exits = LazyModule("rtckern.loops.reverse.early_exits")
    nests = LazyModule("rtckern.runtime.scripts.nests")
    scan_loops = LazyModule("rtckern.runtime.scripts.scan_loops")


class ScriptKernels:
    def __init__(self, script: Script, settings: Settings) -> None:
        self.script = script
        steps = list(script.all_steps())
        blocks = [step for step in steps if isinstance(step, Block)]
        written = script.written_in_blocks()
        self.blocks = {block: BlockRunner(block, settings, written) for block in blocks}
        self.settings, self._nests = settings, dict[Looping, "nests.NestRunner"]()
        self._versions = dict[Loop, "early_exits.Versions | None"]()
        loops = () if script.writes_to_views else (s for s in steps if isinstance(s, Loop))
        self.time_loops = set(filter(time_loops.has_shifts, loops))
        self._batchers = dict[Loop, "batcher.Batcher"]()
        self._scans = dict[Loop, "scan_loops.ScanLoop | None"]()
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

    def batcher_for(self, loop: Loop, values: Sequence[Any]) -> "batcher.Batcher | None":
        """Return what runs a loop in batches, if it may be a time loop on large arrays."""
        if not (loop in self.time_loops and time_loops.is_large(loop, values)):
            return None
        if loop not in self._batchers:
            self._batchers[loop] = batcher.Batcher(loop, self.script, self.blocks, self.settings)
        return self._batchers[loop]

    def as_scans(self, loop: Loop, values: Sequence[Any], chip: Chip | None) -> Block | None:
        """Return the block that takes all of a loop's trips at once, if that may be and pays."""
        if not (chip and self.settings.fast_math) or self.script.writes_to_views:
            return None
        if loop not in self._scans:
            try:
                self._scans[loop] = scan_loops.ScanLoop(loop)
            except Unfit:
                self._scans[loop] = None
        scans = self._scans[loop]
        block = scans.block_for(values, chip) if scans else None
        if block and block not in self.blocks:
            self.blocks[block] = BlockRunner(block, self.settings)
        return block
