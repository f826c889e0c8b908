"""Put each version of an array in its buffer, and keep writes from destroying what is still needed.

A *hazard* is a write over elements that this stage or a later one still has to read. If the write
is an operand's final value, it goes to a temporary, and a last stage copies that into place.
Otherwise the elements at risk are first saved in a temporary, and their readers use that.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.access import Access
from rtckern.ir.affine import loop_index, variables_of
from rtckern.ir.body import Body
from rtckern.ir.dtypes import DType
from rtckern.ir.shapes import Shape
from rtckern.ir.stage import Stage, Work
from rtckern.ir.types import Type
from rtckern.util.integers import common_divisor

_DEFERRED = "it writes what an earlier launch had to read"
_SAVED = "it saves what a later launch overwrites"


class _Copy(NamedTuple):
    source: Access
    target: Access
    dtype: DType


class _Read(NamedTuple):
    stage: int
    access: Access


def without_hazards(
    steps: Sequence[Work], homes: Mapping[str, str], types: Mapping[str, Type], name: str
) -> tuple[list[Work], dict[str, Type]]:
    """Return the steps on real buffers, and the temporaries that they need in addition.

    `homes` has the buffer of each version, and `types` the type of each buffer that is
    overwritten."""
    resolver = _Resolver(steps, homes, types, name)
    return resolver.resolve(), resolver.temporaries


class _Resolver:
    def __init__(
        self,
        steps: Sequence[Work],
        homes: Mapping[str, str],
        types: Mapping[str, Type],
        name: str,
    ) -> None:
        self.temporaries: dict[str, Type] = {}
        self._steps, self._homes, self._types, self._name = steps, homes, types, name
        self._stages = {n: step for n, step in enumerate(steps) if isinstance(step, Stage)}
        self._deferred: dict[Shape, list[_Copy]] = defaultdict(list)
        self._readers: dict[str, list[int]] = defaultdict(list)  # of each version, in order
        for number, step in enumerate(steps):
            for version in dict.fromkeys(step.read_buffers):
                self._readers[version].append(number)
        # The versions that each buffer has held, and that may still be read.
        self._held: dict[str, list[str]] = {buffer: [buffer] for buffer in types}

    def resolve(self) -> list[Work]:
        resolved: list[Work] = []
        for number, step in enumerate(self._steps):
            for position in range(len(step.writes)) if isinstance(step, Stage) else ():
                resolved += self._protect_from(number, position)
            resolved.append(self._stages.get(number, step))
        resolved += [self._copying(*copies, _DEFERRED) for copies in self._deferred.items()]
        if not self._homes:
            return resolved
        return [step.renamed(self._homes) if isinstance(step, Stage) else step for step in resolved]

    def _protect_from(self, number: int, position: int) -> list[Stage]:
        """Make one write safe, and return the stages that must then run before it."""
        version = self._stages[number].writes[position].buffer
        home = self._homes.get(version, version)
        if home not in self._types:
            return []
        held = [old for old in self._held[home] if self._is_read_from(old, number)]
        self._held[home] = held if version in held or version == home else [*held, version]
        saves: list[Stage] = []
        for old in held:
            # A version's readers want its writes. But an operand's name stands for both its first
            # and its last version, so there they want what was in the buffer before.
            if old == version and version != home:
                continue
            reads = self._endangered(old, number, position)
            if version == home and (reads or self._is_read_by_library(old, number)):
                self._defer(number, position)
                return saves
            if reads:
                saves += self._save(old, reads, number)
        return saves

    def _is_read_from(self, version: str, number: int) -> bool:
        """Tell whether stage `number`, or a later one, reads a version."""
        readers = self._readers[version]
        return bool(readers) and readers[-1] >= number

    def _is_read_by_library(self, version: str, number: int) -> bool:
        """Tell whether a library call after stage `number` reads a version. It gets a copy of any
        array that is updated in place, so that can only be an operand that is written whole."""
        return any(later > number and later not in self._stages for later in self._readers[version])

    def _endangered(self, version: str, number: int, position: int) -> list[_Read]:
        """Return the reads of a version that a write could change. A thread may read the element
        that it writes."""
        writer = self._stages[number]
        write = writer.writes[position]
        return [
            _Read(reader, read)
            for reader in self._readers[version]
            if reader >= number and reader in self._stages
            for n, read in enumerate(self._stages[reader].reads)
            if read.buffer == version
            and not (reader == number and writer.reads_before_writing(n, position))
            and _may_meet(write, writer.shape, read, self._stages[reader].shape)
        ]

    def _defer(self, number: int, position: int) -> None:
        stage = self._stages[number]
        write = stage.writes[position]
        shape, target = self._temporary_for(write, stage.loop_shapes[1][position])
        self._deferred[shape].append(_Copy(target, write, self._type_of(write.buffer).dtype))
        writes = (*stage.writes[:position], target, *stage.writes[position + 1 :])
        self._stages[number] = stage._replace(writes=writes)

    def _save(self, version: str, reads: Sequence[_Read], number: int) -> list[Stage]:
        """Copy just what the endangered reads take, or else the whole version."""
        dtype, whole = self._type_of(version).dtype, self._type_of(version).shape
        readers = [self._stages[read.stage] for read in reads]
        shapes = [_shape_of(read.access, s.shape) for read, s in zip(reads, readers, strict=True)]
        if (
            any(read.access.is_indirect for read in reads)
            or any(reader.interior or reader.tiling for reader in readers)
            or sum(map(math.prod, shapes)) >= math.prod(whole)
        ):
            source = Access(version, loop_index(whole))
            _, target = self._temporary_for(source, whole)
            for reader in self._readers.pop(version):
                if reader >= number:
                    # Its writes stay, since an operand's name also stands for its last version.
                    stage = self._stages[reader]
                    moved = stage.renamed({version: target.buffer})
                    self._stages[reader] = moved._replace(writes=stage.writes)
            return [self._copying(whole, [_Copy(source, target, dtype)], _SAVED)]
        copies: dict[Shape, list[_Copy]] = defaultdict(list)
        for reader, source in reads:
            stage = self._stages[reader]
            shape, target = self._temporary_for(source, stage.shape)
            copies[shape].append(_Copy(source, target, dtype))
            accesses = tuple(target if read is source else read for read in stage.reads)
            self._stages[reader] = stage._replace(reads=accesses)
        return [self._copying(*same_shape, _SAVED) for same_shape in copies.items()]

    def _temporary_for(self, access: Access, loop: Shape) -> tuple[Shape, Access]:
        """Return the shape of what a loop touches through an access, and a temporary for it."""
        shape, name = _shape_of(access, loop), f"copy[{len(self.temporaries)}]"
        self.temporaries[name] = Type(self._type_of(access.buffer).dtype, shape)
        return shape, Access(name, loop_index(shape))

    def _type_of(self, version: str) -> Type:
        return self._types[self._homes.get(version, version)]

    def _copying(self, shape: Shape, copies: Sequence[_Copy], reason: str) -> Stage:
        reads, writes, dtypes = zip(*copies, strict=True)
        return Stage(Body.copying(self._name, dtypes), shape, (), reads, writes, (), reason)


def _shape_of(access: Access, loop: Shape) -> Shape:
    axes = variables_of(access.at)
    return tuple(size if axis in axes else 1 for axis, size in enumerate(loop))


def _may_meet(write: Access, write_loop: Shape, read: Access, read_loop: Shape) -> bool:
    if read.is_indirect or write.is_indirect:
        return True
    for first, second in zip(write.at, read.at, strict=True):
        (low, high), (other_low, other_high) = first.bounds(write_loop), second.bounds(read_loop)
        if high < other_low or other_high < low:
            return False
        step = common_divisor(factor for _, factor in first.terms + second.terms)
        if (first.constant - second.constant) % step:
            return False
    return True
