"""Join the entries of a recording into one graph."""

from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

from rtckern.frontend.definition import unused_names
from rtckern.frontend.source import SourceBuilder
from rtckern.ir.graph import Graph
from rtckern.ir.node import Node
from rtckern.ops.core import CAST_LIKE, LOGICAL_AND, LOGICAL_NOT
from rtckern.runtime.scripts.batches.recording import Obstacle, Promise, Recording
from rtckern.runtime.scripts.host_values import NUMBERS, without_weak

# An operand of the batch has a number. A result of an entry has that entry's, and its own.
Wire = int | tuple[int, int]


class Wiring(NamedTuple):
    """Says how a batch's entries are joined. Batches that are wired alike share one kernel."""

    entries: tuple[tuple[Graph, tuple[Wire, ...]], ...]
    outputs: tuple[Wire, ...]
    guesses: tuple[tuple[Wire, bool], ...]
    is_in_place: bool  # whether it writes its operands, or else returns their new values

    @property
    def written(self) -> list[int]:
        """Return the operands that the batch assigns to."""
        wires = (
            wires[graph.operands.index(name)]
            for graph, wires in self.entries
            for name, _ in graph.writes
        )
        return sorted({wire for wire in wires if isinstance(wire, int)})


class Batch(NamedTuple):
    wiring: Wiring
    operands: list[Any]
    promises: list[Promise]  # one for each of the wiring's outputs


def batch_of(recording: Recording, may_write: bool) -> Batch:
    """A batch with guesses must be easy to undo, so it never writes its operands."""
    numbers: dict[Hashable, int] = {}
    operands: list[Any] = []

    def wire_of(value: Any, source: Hashable = None) -> Wire:
        if type(value) is Promise:
            return value.position, value.part
        key = ("number", source) if isinstance(value, NUMBERS) else id(value)
        if key not in numbers:
            numbers[key] = len(operands)
            operands.append(value)
        return numbers[key]

    entries = tuple(
        (graph, tuple(map(wire_of, given, (*sources, None))))
        for (graph, given), sources in zip(recording.entries, recording.sources, strict=True)
    )
    guesses = tuple((wire_of(condition), answer) for condition, answer in recording.guesses)
    kept = dict.fromkeys(value for value in _kept_by(recording) if type(value) is Promise)
    promises = sorted(kept, key=wire_of)
    wiring = Wiring(entries, tuple(map(wire_of, promises)), guesses, may_write and not guesses)
    return Batch(wiring, operands, promises)


def graph_of(wiring: Wiring) -> Graph:
    """Return a batch's graph, whose first results are the wiring's outputs.

    Then come the new values of the operands that it assigns to, unless it writes them in place. If
    it has guesses, its last result tells whether they were all right."""
    builder, values = SourceBuilder(), dict[Wire, Node]()

    def value_at(wire: Wire, name: str) -> Node:
        if wire not in values:
            word = f"{name}{wire}" if name in builder.operands else name
            values[wire] = builder.operand(*unused_names(list(builder.operands), word, 1))
        return values[wire]

    for position, (graph, wires) in enumerate(wiring.entries):
        written = [wires[graph.operands.index(name)] for name, _ in graph.writes]
        if any(wires.count(wire) > 1 for wire in written):
            raise Obstacle
        roots = builder.inline(graph, list(map(value_at, wires, graph.operands)))
        # Each value is rounded to its dtype, as it would be in memory.
        stored = [builder.add(CAST_LIKE, (root, root)) for root in roots]
        results = ((position, part) for part in range(len(graph.outputs)))
        values.update(zip([*written, *results], stored, strict=True))
    verdicts = [
        _is(builder, value_at(wire, "condition"), answer) for wire, answer in wiring.guesses
    ]
    outputs = [values[wire] for wire in wiring.outputs]
    writes = {number: values[number] for number in wiring.written}
    if wiring.is_in_place:
        return builder.finish(outputs, writes)
    outputs += writes.values()
    if verdicts:
        outputs.append(reduce(lambda a, b: builder.add(LOGICAL_AND, (a, b)), verdicts))
    return builder.finish(outputs)


def _is(builder: SourceBuilder, condition: Node, answer: bool) -> Node:
    return condition if answer else builder.add(LOGICAL_NOT, (condition,))


def _kept_by(recording: Recording) -> Iterator[Any]:
    yield from map(without_weak, recording.values)
    for shared, length in recording.lists.values():
        items: Sequence[tuple[Any, ...]] = shared[length:]  # type: ignore[index]
        yield from (without_weak(leaf) for item in items for leaf in item)
