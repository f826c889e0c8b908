"""The graph, and the builder through which every graph is made."""

import pickle
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rtckern.config import MAX_INTEGER_BITS
from rtckern.errors import OutOfRange
from rtckern.ir.node import NO_ATTRS, Node, toposort
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import ARRAY, CARRY, CONSTANT, FRAME, IS_VIEW, OPERAND, VARIABLE
from rtckern.ir.types import Type
from rtckern.util.forking import cached_property


@dataclass(frozen=True, eq=False)
class Graph:
    operands: tuple[str, ...]
    outputs: tuple[Node, ...]
    assertions: tuple[Node, ...]  # checks and guards, in the order in which they are tested
    frame: Node
    writes: tuple[tuple[str, Node], ...] = ()  # operands, and the values that they are left with
    # Pairs of operands that must not overlap: the second is read after the first is written.
    apart: tuple[tuple[str, str], ...] = ()
    computed_with: tuple[Node, ...] = ()  # the scalars that Python took as numbers in the trace

    @property
    def roots(self) -> list[Node]:
        return [*(value for _, value in self.writes), *self.outputs]

    @cached_property
    def nodes(self) -> list[Node]:
        return toposort([*self.assertions, *self.roots])

    @property
    def key(self) -> Hashable:
        """It is equal for graphs that were built alike."""
        numbers = {
            it: n for n, it in enumerate(toposort([self.frame, *self.assertions, *self.roots]))
        }
        nodes = [(it.op, *map(numbers.get, it.args), *_attribute_key(it.attrs)) for it in numbers]
        return self.operands, *nodes, *map(numbers.get, self.roots), *dict(self.writes), self.apart

    @cached_property
    def used_operands(self) -> list[str]:
        """Those that the results depend on. Lending a shape to `index` or `rand` does not count."""
        nodes = toposort(self.roots, lambda it: () if it.op is FRAME else it.args)
        return [it.attrs["name"] for it in nodes if it.op is OPERAND]

    @cached_property
    def needs_sizes(self) -> bool:
        """Whether it moves elements, and so is planned for each set of sizes."""
        return bool(self.writes) or any(node.op.kind is Kind.NESTED for node in self.nodes)

    @cached_property
    def needs_strides(self) -> bool:
        """Whether it holds only for operands that are laid out in some ways."""
        return any(map(_is_about_strides, self.assertions))

    @cached_property
    def for_any_strides(self) -> "Graph":
        """The same computation, which no longer asks for the strides that it was traced for."""
        assertions = tuple(it for it in self.assertions if not _is_about_strides(it))
        return replace(self, assertions=assertions) if self.needs_strides else self

    @cached_property
    def returned_operands(self) -> dict[int, str]:
        """The outputs that are a written operand itself, by position."""
        names = {value: name for name, value in self.writes}
        return {number: names[it] for number, it in enumerate(self.outputs) if it in names}

    @cached_property
    def only_updated(self) -> frozenset[str]:
        """The operands that are written by nothing but operators such as `+=`."""

        def before_updates(value: Node) -> Node:
            while value.op.name == "in_place":
                value = value.args[0]
            return value

        return frozenset(name for name, it in self.writes if before_updates(it).op is OPERAND)

    def without_writes(self, operands: Collection[str]) -> "Graph":
        writes = tuple(it for it in self.writes if it[0] not in operands)
        apart = tuple(it for it in self.apart if it[0] not in operands)
        return replace(self, writes=writes, apart=apart)

    @cached_property
    def fixed_sizes(self) -> frozenset[int]:
        """The sizes that cannot be symbols: 0, 1 and those of constant arrays."""
        arrays = (node.attrs["array"].values for node in self.nodes if node.op is ARRAY)
        return frozenset((0, 1)).union(*(array.shape for array in arrays))


class Builder:
    """Makes nodes, and merges equal ones."""

    def __init__(self) -> None:
        self.frame = Node(FRAME)
        self.draws = 0  # the number of the next random stream
        self.assertions: dict[Node, None] = {}
        self.node_count = 0
        # Nodes that differ only in their arguments share the rest, which keeps large graphs light.
        self._like: dict[Hashable, tuple[Any, Any, dict[tuple[Node, ...], Node]]] = {}

    def add(
        self,
        op: Op,
        args: tuple[Node, ...] = (),
        attrs: Mapping[str, Any] = NO_ATTRS,
        type: Type | None = None,
    ) -> Node:
        if op is VARIABLE or op is CARRY:
            return Node(op, args, attrs, type)
        key = op, type, *_attribute_key(attrs)
        attrs, type, by_args = self._like.get(key) or self._like.setdefault(key, (attrs, type, {}))
        node = by_args.get(args)
        if node is None:
            node = by_args[args] = Node(op, args, attrs, type)
            self.node_count += 1
        return node

    def call(self, op: Op, args: Sequence[Node], **attrs: Any) -> Node:
        """An op of the table. A positional one gets the frame, and a draw a stream of its own."""
        if op.kind is Kind.POSITIONAL:
            args = (*args, self.frame)
            if op.is_draw:
                attrs["draw"] = self.draws
                self.draws += 1
        return self.add(op, tuple(args), attrs)

    def constant(self, value: Any) -> Node:
        if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
            raise OutOfRange(f"an integer has over {MAX_INTEGER_BITS} bits")
        return self.add(CONSTANT, (), {"value": value})

    def require(self, op: Op, args: Iterable[Node], **attrs: Any) -> None:
        """Add a check or a guard."""
        self.assertions[self.add(op, tuple(args), attrs)] = None


def _is_about_strides(assertion: Node) -> bool:
    return assertion.args[0].op is IS_VIEW


def _attribute_key(attrs: Mapping[str, Any]) -> Iterable[Hashable]:
    return [bits_of(attrs["value"])] if "value" in attrs else attrs.values()


def bits_of(scalar: Any) -> Any:
    """A key that tells 0.0 from -0.0, and 1 from 1.0 and True."""
    return (scalar.__class__, scalar) if isinstance(scalar, int) else pickle.dumps(scalar)
