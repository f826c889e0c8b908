"""Keep a script's kernels from one call to the next."""

from typing import TYPE_CHECKING

from rtckern.ir.script import UNBOUND, Block, Loop, Looping, Return, Script
from rtckern.runtime.scripts.blocks import BlockRunner, Settings
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.loops.reverse import early_exits
    from rtckern.runtime.scripts import nests
else:
    early_exits = LazyModule("rtckern.loops.reverse.early_exits")
    nests = LazyModule("rtckern.runtime.scripts.nests")


class ScriptKernels:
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
