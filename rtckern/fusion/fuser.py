"""Join the partition's groups into the stages that are launched.

A group joins the ones before it if a common loop exists, the result is legal, and it costs no more
than the parts. The first try takes all that is legal, and asks for the cost just once.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rtckern.fusion.align import aligned, without_thin_edges
from rtckern.fusion.groups import Group, Store, Walks, written_by
from rtckern.fusion.legality import ACROSS_ROWS, NO_ROOM, fused, with_columns_as_rows
from rtckern.ir.cost import Cost
from rtckern.ir.primitives import FINAL
from rtckern.ir.shapes import Shape

_MOST_MEMBERS = 64  # of one stage; past that, its compile time grows faster than its length
_MOST_SKIPPED = 16  # groups that are passed over in search of more, which keeps this pass linear


class _Candidate(NamedTuple):
    group: Group
    members: Sequence[Group]  # in its loop
    parts: Sequence[Group]  # the same, each in its own


class Fuser:
    def __init__(self, walks: Walks, cost_of: Callable[[Group], Cost]) -> None:
        self.is_ideal = True  # whether every row program was taken, and costs just its bytes
        self._walks = walks
        self._cost_of = cost_of
        self._readers = Counter[str]()
        self._refusals: dict[Store, str] = {}  # why its group did not join the one that it needs
        self._early: set[Group] = set()  # sums across rows, which must end before those rows start
        self._doubted: set[tuple[Shape, Shape]] = set()  # the rows that a first try has failed on

    def fuse(self, phases: Sequence[Sequence[Group]]) -> list[list[Group]]:
        """Fuse the groups of each phase among themselves."""
        if any(len(groups) > 1 and any(group.axes for group in groups) for groups in phases):
            self._readers = self._count_readers([group for groups in phases for group in groups])
        return list(map(self._fused_phase, phases))

    def _fused_phase(self, groups: Sequence[Group]) -> list[Group]:
        if len(groups) < 2:
            return list(groups)
        if any(group.axes for group in groups):
            groups = list(self._stages([group for group in groups if not self._is_unread(group)]))
        reasons = ["", *map(self._reason, groups, groups[1:])]
        return [group._replace(reason=why) for group, why in zip(groups, reasons, strict=False)]

    def _stages(self, groups: Sequence[Group]) -> Iterator[Group]:
        waiting = list(groups)
        while waiting:
            rows = waiting[0].shape, waiting[0].axes
            if waiting[0] in self._early or not _can_lead(waiting[0]):
                yield waiting.pop(0)
                continue
            early = len(self._early)
            before, candidate, after = self._gather(waiting, is_careful=rows in self._doubted)
            if len(self._early) > early:
                continue
            if rows not in self._doubted and self._objection(candidate.group, candidate.parts):
                self._doubted.add(rows)
            elif len(candidate.parts) == 1:
                yield waiting.pop(0)
            else:
                yield from self._stages(before)
                yield candidate.group
                waiting = after

    def _gather(
        self, groups: Sequence[Group], *, is_careful: bool
    ) -> tuple[list[Group], _Candidate, list[Group]]:
        """Gather a stage from the first group on. Return the groups before it, it, and the rest."""
        before, after = list[Group](), list[Group]()
        candidate = _Candidate(groups[0], groups[:1], groups[:1])
        for number, group in enumerate(groups[1:], start=1):
            is_full = len(candidate.parts) == _MOST_MEMBERS
            if is_full or len(before) + len(after) == _MOST_SKIPPED or group.updates_in_place:
                after += groups[number:]
                break
            needed = self._walks.results_needed(group)
            is_dependent = bool(needed & written_by(*candidate.parts))
            if needed & written_by(*after):
                after.append(group)
            elif isinstance(larger := self._with(candidate, group, is_careful), _Candidate):
                candidate = larger
            elif is_dependent:
                self._refusals[group.stores[0]] = larger
                if larger == ACROSS_ROWS:
                    self._early.update(self._columns_before(candidate, needed))
                after.append(group)
            else:
                before.append(group)
        return before, candidate if is_careful else self._trimmed(candidate), after

    def _columns_before(self, candidate: _Candidate, needed: set[str]) -> list[Group]:
        """Return the sums across rows that keep a group from joining the rows that it also
        needs."""
        pairs = zip(candidate.parts, candidate.members, strict=True)
        columns = [
            part for part, member in pairs if member.axes == candidate.group.column_axes != ()
        ]
        of_rows = written_by(*candidate.parts) - written_by(*columns)
        is_free = of_rows.isdisjoint(self._walks.results_needed(*columns))
        return columns if is_free and needed & of_rows else []

    def _with(self, candidate: _Candidate, group: Group, is_careful: bool) -> _Candidate | str:
        """Return the candidate with one more group, or else why that does not join it."""
        is_tried = 0 not in group.shape and bool(candidate.group.axes or group.axes)
        is_tried &= group not in self._early
        members = aligned(candidate.members, group, self._walks) if is_tried else None
        if not members:
            return "it loops over another shape"
        parts = *candidate.parts, group
        larger = self._fused(members, parts)
        if isinstance(larger, str):
            return larger
        is_alike = not candidate.group.axes or group.axes in ((), candidate.group.axes)
        if not (is_alike or self._shares_data(candidate.parts, group)):
            return "it reads other arrays"
        objection = is_careful and self._objection(larger.group, [candidate.group, group])
        return objection or larger

    def _fused(self, members: Sequence[Group], parts: Sequence[Group]) -> _Candidate | str:
        inside = self._count_readers(parts)
        needed_later = {name for name in written_by(*parts) if self._readers[name] > inside[name]}
        group = fused(members, self._walks, needed_later)
        if isinstance(group, str):
            return group
        return _Candidate(self._best_way_round(group), members, parts)

    def _best_way_round(self, group: Group) -> Group:
        """Exchange a group's rows and columns if it sums both, and that suits the memory better."""
        if not (turned := with_columns_as_rows(group)):
            return group
        if (cost := self._cost_of(group)).is_least and not cost.objection:
            return group  # To ask about the other way would only add guards to the plan.

        def badness(way: Group) -> tuple[bool, int]:
            return bool(self._cost_of(way).objection), self._cost_of(way).nbytes

        return min(group, turned, key=badness)

    def _trimmed(self, candidate: _Candidate) -> _Candidate:
        if not candidate.group.is_row_program:
            return candidate
        members = without_thin_edges(candidate.members, self._walks)
        trimmed = members is not candidate.members and self._fused(members, candidate.parts)
        return trimmed if isinstance(trimmed, _Candidate) else candidate

    def _objection(self, group: Group, parts: Sequence[Group]) -> str:
        """Say why the parts should not run as one group, if they should not."""
        if not (group.is_row_program or group.inner):
            return ""
        cost = self._cost_of(group)
        if cost.is_least and not cost.objection:
            return ""
        self.is_ideal = False
        apart = sum(self._cost_of(part).nbytes for part in parts)
        return cost.objection or ("one launch would be slower" if cost.nbytes > apart else "")

    def _shares_data(self, parts: Sequence[Group], group: Group) -> bool:
        used = {source.buffer for part in parts for source, _ in self._walks.reads(part)}
        used |= written_by(*parts)
        return any(source.buffer in used for source, _ in self._walks.reads(group))

    def _is_unread(self, group: Group) -> bool:
        """Tell whether it is a scan of which a view has left all out."""
        return all(store.scan and not self._readers[store.buffer] for store in group.stores)

    def _count_readers(self, groups: Sequence[Group]) -> Counter[str]:
        return Counter(buffer for group in groups for buffer in self._walks.results_needed(group))

    def _reason(self, before: Group, group: Group) -> str:
        has_temporaries = any(
            store.buffer.startswith(("tmp[", "version[")) for store in before.stores
        )
        needed = self._walks.results_needed(group) if has_temporaries else ()
        if stores := [store for store in before.stores if store.buffer in needed]:
            what = " and ".join(dict.fromkeys(map(_noun, stores)))
            refusal = self._refusals.get(group.stores[0])
            return f"it needs the {what} that an earlier launch finds" + (
                f": {refusal}" if refusal else ""
            )
        if group.is_scatter or before.is_scatter:
            return "a scatter has a launch to itself"
        if group.updates_in_place and before.updates_in_place:
            return "each assignment writes its own part of the array"
        if group.shape != before.shape:
            return "it loops over another shape"
        return "it runs along other axes" if group.axes != before.axes else NO_ROOM


def _can_lead(group: Group) -> bool:
    """Tell whether others may join a group. A loop's result is stored only to spare a second
    run."""
    has_loop = any(store.value.op is FINAL for store in group.stores)
    return 0 not in group.shape and (bool(group.axes) or (has_loop and not group.updates_in_place))


def _noun(store: Store) -> str:
    node = store.chain[0] if store.chain else store.scan
    return (node.op.noun or node.op.name) if node else "value"
