"""Equal steps, such as those of a time loop, are built once and become one kernel."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rtckern.fusion.groups import Group, Source, Walk
from rtckern.ir.body import Body, Input
from rtckern.ir.encoding import encode
from rtckern.ir.node import Node
from rtckern.ir.primitives import IOTA
from rtckern.ir.stage import Stage, Work


class _Outline(NamedTuple):
    key: Hashable  # equal for groups that differ only in their buffers
    buffers: list[str]


def build_each_once(
    groups: Sequence[Group], sources: Mapping[Node, Source], build: Callable[[Group], Stage]
) -> Iterator[Stage]:
    """Yield each group's stage. One that repeats an earlier group is a renamed copy of that."""
    built: dict[Hashable, tuple[Stage, list[str]]] = {}
    for group in groups:
        if len(groups) < 3 or group.axes or group.is_scatter:
            yield build(group)
            continue
        walk = Walk(group, sources)
        key, buffers = _outline_of(group, walk, sources)
        if key not in built:
            built[key] = build(group), buffers
        stage, first_buffers = built[key]
        renamed = stage.renamed(dict(zip(first_buffers, buffers, strict=True)))
        yield renamed._replace(reason=group.reason, lines=walk.lines)


def _outline_of(group: Group, walk: Walk, sources: Mapping[Node, Source]) -> _Outline:
    """Describe an elementwise group, with numbers in the places of its nodes and buffers."""
    nodes = dict.fromkeys(node for node, _ in walk.order)
    numbers = {node: number for number, node in enumerate(nodes)}
    buffers: dict[str, int] = {}

    def number_of(buffer: str) -> int:
        return buffers.setdefault(buffer, len(buffers))

    def entry(node: Node) -> Hashable:
        if walk.is_loaded(node) and node.op is not IOTA:
            source = sources[node]
            return number_of(source.buffer), source.dtype or node.type.dtype, node.type
        if not node.args:  # equal constants, arguments and iotas are one node
            return node
        return node.op, node.type, tuple(node.attrs.items()), *map(numbers.get, node.args)

    values = tuple(map(entry, nodes))
    writes = tuple(
        (number_of(store.buffer), store.type, numbers[store.value], store.at, store.written)
        for store in group.stores
    )
    return _Outline((group.shape, values, writes), list(buffers))


def with_shared_bodies(stages: Sequence[Work]) -> list[Work]:
    """Give one body to stages whose bodies differ only in names and comments."""
    if len(stages) < 2:
        return list(stages)
    bodies: dict[str, Body] = {}

    @functools.cache
    def shared(body: Body) -> Body:
        bare = dataclasses.replace(
            body, comment=(), inputs=_unnamed(body.inputs), arguments=_unnamed(body.arguments)
        )
        return bodies.setdefault(repr(encode(bare)), body)

    return [
        stage._replace(
            body=shared(stage.body),
            interior=stage.interior and stage.interior._replace(body=shared(stage.interior.body)),
        )
        if isinstance(stage, Stage)
        else stage
        for stage in stages
    ]


def _unnamed(inputs: Iterable[Input]) -> tuple[Input, ...]:
    return tuple(input._replace(name="", label="") for input in inputs)
