"""The builder of users' graphs: operands, limits, and one kernel's graph inside another's."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from rtckern.config import MAX_NODES, MAX_OPERANDS, RESERVED_NAMES
from rtckern.errors import BadExpression, BadValue
from rtckern.frontend.calls import OpBuilder
from rtckern.ir.graph import Builder, Graph
from rtckern.ir.node import NO_ATTRS, Node
from rtckern.ir.op import Op
from rtckern.ir.primitives import DOMAIN, OPERAND
from rtckern.ir.types import Type


class SourceBuilder(OpBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.operands: dict[str, Node] = {}
        self.most_nodes = MAX_NODES
        self.written: set[str] = set()  # the operands that have been written so far
        self.computed_with: list[Node] = []  # the scalars that Python has taken as numbers
        self._apart: dict[tuple[str, str], None] = {}
        self._last_calls: dict[Hashable, tuple[int, bool]] = {}

    def add(
        self,
        op: Op,
        args: tuple[Node, ...] = (),
        attrs: Mapping[str, Any] = NO_ATTRS,
        type: Type | None = None,
    ) -> Node:
        node = Builder.add(self, op, args, attrs, type)
        if self.node_count - len(self.assertions) > self.most_nodes:
            raise BadExpression(f"the expression has over {MAX_NODES:,} nodes; split it")
        return node

    def operand(self, name: str, *, is_upstream: bool = False) -> Node:
        """Return an operand's node, adding it if it is new. An upstream gradient is no part of the
        index domain, and its name is not checked."""
        if name not in self.operands:
            if not is_upstream:
                _check_operand_names([name], earlier=len(self.operands))
            node = self.add(OPERAND, (), {"name": name, "index": len(self.operands)})
            self.operands[name] = node
            if not is_upstream:
                self.domain.args += (node,)
        return self.operands[name]

    def note_read(self, operand: str) -> None:
        """Record a read. If this operand overlapped one that has been written, NumPy would see the
        new values, so the call must check that they lie apart."""
        self._apart |= {(written, operand): None for written in sorted(self.written - {operand})}

    def inline(self, graph: Graph, operands: Sequence[Node]) -> list[Node]:
        """Copy `graph` in, with `operands` for its own and in the current domain. Gives
        its roots: the values that it writes, and then its outputs."""
        first_draw = self.draws
        copies = {graph.domain: self.domain}
        for node in graph.nodes:
            if node.op is OPERAND:
                copies[node] = operands[node.attrs["index"]]
            elif node is not graph.domain:
                attrs = node.attrs
                if "draw" in attrs:
                    attrs = {**attrs, "draw": first_draw + attrs["draw"]}
                    self.draws = max(self.draws, attrs["draw"] + 1)
                copies[node] = self.add(node.op, tuple([copies[arg] for arg in node.args]), attrs)
                copies[node].line = node.line or copies[node].line
        for assertion in map(copies.__getitem__, graph.assertions):
            self.require(assertion.op, assertion.args, **assertion.attrs)
        given = dict(zip(graph.operands, operands, strict=True))
        for pair in ([given[name] for name in names] for names in graph.apart):
            if all(node.op is OPERAND for node in pair):
                self._apart[pair[0].attrs["name"], pair[1].attrs["name"]] = None
        self.computed_with += [copies[node] for node in graph.computed_with]
        return [copies[root] for root in graph.roots]

    def in_domain(
        self, operands: Sequence[Node], *, is_closed: bool = False
    ) -> AbstractContextManager[None]:
        """Count positions as a call on `operands` alone would, within a `with` block. If they are
        all scalars, positions count as they do outside, unless the domain `is_closed`."""
        args = (*operands,) if is_closed else (*operands, self.domain)
        return self._within(Builder.add(self, DOMAIN, args))

    def starting_at(self, position: Node) -> AbstractContextManager[None]:
        """Make draws count their positions from `position`, within a `with` block."""
        return self._within(Builder.add(self, DOMAIN, (position, self.domain), {"role": "start"}))

    @contextmanager
    def _within(self, domain: Node) -> Iterator[None]:
        outer, self.domain = self.domain, domain
        try:
            yield
        finally:
            self.domain = outer

    @contextmanager
    def drawing_for(self, call: Hashable, *, is_gradient: bool) -> Iterator[None]:
        """Choose the random streams for an inner call. Each call draws from streams of its own, but
        a call and its gradient share theirs, whichever comes first. Either way it uses up its
        numbers."""
        start = self.draws
        earlier, is_unmatched = self._last_calls.get(call, (None, False))
        replays = earlier is not None and (is_gradient or is_unmatched)
        first = self.draws = earlier if replays and earlier is not None else start
        yield
        self.draws += start - first
        self._last_calls[call] = first, is_gradient and (earlier is None or is_unmatched)

    def finish(self, outputs: Sequence[Node], writes: Mapping[int, Node] = NO_ATTRS) -> Graph:  # type: ignore[assignment]
        names = tuple(self.operands)
        named = tuple((names[number], value) for number, value in writes.items())
        written = {name for name, _ in named}
        apart = tuple(pair for pair in self._apart if pair[0] in written)
        parts = names, tuple(outputs), tuple(self.assertions), self.domain
        return Graph(*parts, named, apart, tuple(self.computed_with))


def _check_operand_names(names: Sequence[str], earlier: int = 0) -> None:
    """Raise for a name that every call has as a keyword, or for too many operands."""
    for name in RESERVED_NAMES.intersection(names):
        raise BadValue(f"{name!r} is a keyword of every call; rename the operand")
    if earlier + len(names) > MAX_OPERANDS:
        raise BadValue(f"a kernel takes at most {MAX_OPERANDS:,} operands")
