"""Fuse a partition's groups for a machine, and build their stages."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from rtckern.fusion.fuser import Fuser
from rtckern.fusion.groups import Group, Walks
from rtckern.fusion.index import Heading, build_stage
from rtckern.fusion.partition import Partition
from rtckern.fusion.regions import regions
from rtckern.fusion.sharing import build_each_once
from rtckern.ir.cost import Cost, Machine
from rtckern.ir.program import Program
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.stage import Stage, Work


class Staging:
    """Builds each stage of a partition once, whichever machines and costs ask for it.

    `buffers` gives a program with every buffer that a stage may use, and `for_calls` has the
    temporaries of library calls and pipelines."""

    def __init__(
        self,
        parts: Partition,
        labels: Sequence[str],
        heading: Heading,
        buffers: Callable[[], Program],
        for_calls: Mapping[str, ArraySpec],
    ) -> None:
        self.for_calls = for_calls
        self.parts = parts
        self.walks = Walks(parts.sources)
        self.buffers = cache(buffers)
        self._labels = labels
        self._heading = heading
        self._stages: dict[Group, Stage] = {}

    def stage_of(self, group: Group) -> Stage:
        bare = group._replace(reason="")
        if bare not in self._stages:
            self._stages[bare] = build_stage(bare, self.walks, self._labels, self._heading)
        return self._stages[bare]._replace(reason=group.reason)


class Fusion:
    """The groups that one machine is to run."""

    def __init__(self, staging: Staging, machine: Machine) -> None:
        self.staging = staging
        self._machine = machine
        self._costs: dict[Group, Cost] = {}
        fuser = Fuser(staging.walks, self._cost_of)
        self._phases = fuser.fuse([phase.groups for phase in staging.parts.phases])
        self.is_ideal = fuser.is_ideal

    def cost(self) -> int:
        groups = (group._replace(reason="") for phase in self._phases for group in phase)
        return sum(self._cost_of(group).nbytes for group in groups)

    def steps(self) -> list[Work]:
        steps: list[Work] = []
        for groups, phase in zip(self._phases, self.staging.parts.phases, strict=True):
            steps += self._stages(groups)
            steps += [step for call in phase.calls for step in call.steps]
        return steps

    def _stages(self, groups: Sequence[Group]) -> list[Stage]:
        sources, build = self.staging.parts.sources, self.staging.stage_of
        stages = list(build_each_once(groups, sources, build))
        if not self._machine.needs_slices or all(stage.can_be_chunked for stage in stages):
            return stages
        parts = [part for group in groups for part in regions(group, sources)]
        return list(build_each_once(parts, sources, build))

    def _cost_of(self, group: Group) -> Cost:
        if group not in self._costs:
            stage = self.staging.stage_of(group)
            self._costs[group] = self._machine.cost(stage, self.staging.buffers())
        return self._costs[group]
