"""Where paths meet: at the end of a branch or a helper, and at a loop's head and exit."""

from collections.abc import Hashable
from types import CellType
from typing import Any, NamedTuple

from rtckern.errors import BadType
from rtckern.frontend.frames import users_line
from rtckern.frontend.python import merging
from rtckern.frontend.python.flow import Construct, unmergeable
from rtckern.frontend.python.frozen import Copy, lists_among
from rtckern.frontend.python.merging import OPAQUE, Items, Kind, Merger, Path, Unmergeable
from rtckern.frontend.python.state import Held, Snapshot, are_same
from rtckern.frontend.script.builder import Region
from rtckern.frontend.script.variation import Facet, Site, Variation
from rtckern.frontend.tracer import Tracer
from rtckern.ir.lines import Line, located
from rtckern.ir.script import UNBOUND, Jump, Move, Scope
from rtckern.util.parts import CONTENTS, Parts, parts_of, set_parts

_MOST_MODELS = 8  # for one place; a value that keeps changing its kind cannot be carried
_ALL_ITEMS = "all items"
_IS_SHARED = "is shared"


class _Edge(NamedTuple):
    region: Region
    snapshot: Snapshot
    value: Any
    choice: Variation


class Join:
    """Collects the paths that arrive at the end of a construct. If there is only the one that
    Python is on, it does nothing."""

    def __init__(self, construct: Construct, frames: int | None = None) -> None:
        self._construct, self._flow, self._frames = construct, construct.flow, frames
        self._script = self._flow.trace.script
        self._steps = self._script.region.steps
        self._start = len(self._steps)
        self._scope = Scope()
        self.edges: list[_Edge] = []
        self.value: Any = None  # that the paths bring along, once they are merged

    @property
    def choice(self) -> Variation:
        return Variation.of_all(edge.choice for edge in self.edges)

    def arrive(self, value: Any = None, jump: tuple[str, Line | None] | None = None) -> None:
        script, moves = self._script, Scope()
        script.add(moves)
        if jump:
            script.add(Jump(self._scope, *jump))
        region = Region(moves.body, script.region, is_edge=True)
        snapshot = self._flow.snapshot(value, frames=self._frames)
        self.edges.append(_Edge(region, snapshot, value, self._flow.choice_within(self._construct)))

    def close(self, is_reachable: bool, value: Any = None) -> bool:
        """Go on after the construct, and tell whether any path gets there."""
        if not self.edges:
            self.value = value
            return is_reachable
        if is_reachable:
            self.arrive(value)
        first, *others = self.edges
        region: Any = first.region
        while not all(edge.region.is_within(region) for edge in others):
            region = region.outer
        self._script.move_to(Region(self._steps, region))
        self._scope.body, self._steps[self._start :] = self._steps[self._start :], [self._scope]
        first.snapshot.restore()
        self.value = self._merge() if others else first.value
        self.edges = []
        return True

    def _merge(self) -> Any:
        flow, choice, (first, *others) = self._flow, self.choice, self.edges
        paths = [Path(edge.region, edge.snapshot, Move()) for edge in self.edges]
        merger = Merger(flow.trace, paths, choice)
        for edge in others:
            flow.refuse_changes(edge.snapshot.changed_since(first.snapshot), choice)
        for key, held in first.snapshot.containers.items():
            each = [edge.snapshot.containers.get(key) for edge in others]
            if not all(each) or all(other and are_same(other.parts, held.parts) for other in each):
                continue
            try:
                if type(held.container) is CellType:
                    values = [
                        edge.snapshot.parts(held.container).get(CONTENTS, UNBOUND)
                        for edge in self.edges
                    ]
                    parts = _bound({CONTENTS: merger.merged(values, _name_of(held))})
                else:
                    parts = merger.merged_parts([held.container] * len(paths), _name_of(held))
            except Unmergeable as why:
                parts = _without_value(self._construct, held, choice, why)
            set_parts(held.container, parts)
        try:
            value = merger.merged([edge.value for edge in self.edges])
        except Unmergeable:
            flow.trace.decisions.unroll(
                choice.causes, located(unmergeable("the result"), users_line())
            )
        merger.finish()
        flow.freeze_shared(merger)
        return value


class Head:
    """The start of a trip. Whatever earlier passes saw a trip change is a variable here."""

    def __init__(self, loop: Construct, site: Site) -> None:
        self._loop, self._flow, self._trace = loop, loop.flow, loop.flow.trace
        self._learnt = self._trace.decisions.carried[site]
        self._forgotten: set[int] = set()  # the cells that are left empty
        self._move = Move()
        before, script = self._flow.snapshot(), self._trace.script
        later = [Path(None, None, Move())] * (_MOST_MODELS + 1)
        self._merger = Merger(
            self._trace, [Path(script.region, before, Move()), *later], loop.choice
        )
        self._carried_lists: set[int] = set()
        self._brought_back: dict[int, Copy] = {}  # by id; each original is the trip's last value
        for held in before.containers.values():
            try:
                parts = self._carrying(held)
            except Unmergeable as why:
                parts = _without_value(loop, held, loop.choice, why)
                self._forgotten.add(id(held.container))
            if parts is not held.parts:
                set_parts(held.container, parts)
        script.cut()
        self._merger.finish()
        self._flow.freeze_shared(self._merger)
        self.snapshot = self._flow.snapshot()
        self._unfrozen: set[int] = set()  # the containers that a trip may change, by id
        for key, held in self.snapshot.containers.items():
            if (held.path, _IS_SHARED) in self._learnt:
                self._flow.frozen.add(held.container, self._merger.causes)
            elif held.container not in self._flow.frozen:
                self._unfrozen.add(key)

    def come_back(self) -> None:
        """End a trip: move its values into the variables, and learn of any that has none."""
        self._flow.frozen.check()
        self._flow.refuse_changes(self.snapshot.changed_now(), self._loop.choice)
        for key, held in self.snapshot.containers.items():
            if key not in self._merger.copies and key not in self._forgotten:
                try:
                    self._return_to(held)
                except Unmergeable as why:
                    _without_value(self._loop, held, self._loop.choice, why)
        self._trace.script.add(self._move)
        self._learn_of_sharing()

    def _learn_of_sharing(self) -> None:
        """Learn which containers a trip leaves shared, so that the next pass freezes them at the
        loop's head."""
        frozen, containers = self._flow.frozen, self.snapshot.containers
        alive = containers.keys() - self._brought_back.keys()
        for copy, originals in frozen.shared_among(self._brought_back.values(), alive):
            if id(copy) in self._unfrozen:
                self._learn(containers[id(copy)], _IS_SHARED, True)
            for original in originals:
                frozen.add(original, self._merger.causes)
        for key in self._unfrozen - self._merger.copies.keys():
            if containers[key].container in frozen:
                self._learn(containers[key], _IS_SHARED, True)

    def _carrying(self, held: Held) -> Parts:
        container, parts, name = held.container, held.parts, _name_of(held)
        if type(container) is CellType and isinstance(value := parts.get(CONTENTS), Tracer):
            value._cell.name_as(name)
        if models := self._learnt.get((held.path, _ALL_ITEMS)):
            self._carried_lists.add(id(container))
            return self._merger.merged_parts([container, *models], name)
        keys = [CONTENTS] if type(container) is CellType else parts
        carried = {
            key: self._merger.merged([parts.get(key, UNBOUND), *models], name)
            for key in keys
            if (models := self._learnt.get((held.path, key)))
        }
        return _bound(parts | carried) if carried else parts

    def _return_to(self, held: Held) -> None:
        container, now = held.container, parts_of(held.container)
        if are_same(now, held.parts):
            return
        is_list = type(container) is list
        if is_list and (
            len(now) != len(held.parts) or merging.has_items(now) or merging.has_items(held.parts)
        ):
            if not (
                id(container) in self._carried_lists and self._fit_items(held.parts[0], container)
            ):
                self._learn(
                    held, _ALL_ITEMS, [Items(None, merging.as_items(self._trace, container).model)]
                )
            return
        if type(container) is not CellType and now.keys() != held.parts.keys():
            raise Unmergeable
        for key in now.keys() | held.parts.keys():
            value = now.get(key, UNBOUND)
            if not self._fit(held.parts.get(key, UNBOUND), value):
                self._learn(held, key, self._model_for(held.parts.get(key), value))

    def _fit(self, head: Any, value: Any) -> bool:
        """Move a value into the variables of what the trip began with, if they can hold it."""
        trace = self._trace
        if kind := self._merger.kinds.get(id(head)):
            if value is not UNBOUND and not (
                merging.is_leaf(value)
                and kind.covers(merging.kind_of(trace, value))
                and (Facet.SHAPE in kind.varies.facets or merging.keeps_shape(trace, head, value))
            ):
                return False
            if value is not head:
                self._move.sources[head._cell.variable] = merging.held_in(trace, value)
            return True
        if id(head) not in self._merger.copies:
            return merging.is_equal(head, value)
        parts = self._merger.copies[id(head)].parts
        if type(value) is not type(head):
            return False
        self._brought_back[id(head)] = Copy(head, parts, [value])
        if merging.has_items(parts):
            try:
                return self._fit_items(parts[0], value)
            except Unmergeable:
                return False
        now = parts_of(value)
        return now.keys() == parts.keys() and all(self._fit(parts[key], now[key]) for key in parts)

    def _fit_items(self, head: Items, values: list[Any]) -> bool:
        items = merging.as_items(self._trace, values)
        for inner in lists_among(values):
            self._flow.frozen.add(inner, self._merger.causes)
        self._move.sources[head.variable] = items.variable  # type: ignore[index, assignment]
        return merging.covers(head.model, items.model)

    def _model_for(self, head: Any, value: Any) -> Any:
        model = merging.model_of(self._trace, value)
        kind = self._merger.kinds.get(id(head))
        if kind and type(model) is Kind and kind.covers(model):  # so only its shape did not fit
            return Kind(model.type, model.is_scalar, model.varies.adding(Facet.SHAPE))
        return model

    def _learn(self, held: Held, key: Hashable, model: Any) -> None:
        models = self._learnt.setdefault((held.path, key), [])
        if len(models) < _MOST_MODELS:
            models.append(model if len(models) < _MOST_MODELS - 1 else OPAQUE)
        self._trace.decisions.is_outdated = True


def _without_value(construct: Construct, held: Held, choice: Variation, why: Unmergeable) -> Parts:
    """Leave a variable unbound, which matters only if it is read. Nothing else can be left so."""
    flow, name = construct.flow, _name_of(held)
    if type(held.container) is not CellType:
        refusal = BadType(*why.args) if why.args else unmergeable(f"a part of {name}")
        flow.trace.decisions.peel(choice.causes, located(refusal, users_line()))
    flow.forget(name, choice)
    return {}


def _bound(parts: Parts) -> Parts:
    return {key: value for key, value in parts.items() if value is not UNBOUND}


def _name_of(held: Held) -> str:
    names = (key for key in reversed(held.path) if type(key) is str and key.isidentifier())
    return next((name for name in names if name != CONTENTS and not name.startswith("__")), "value")
