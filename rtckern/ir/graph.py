"""The graph, and the builder through which every graph is made."""

import pickle
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rtckern.config import MAX_INTEGER_BITS
from rtckern.errors import OutOfRange
from rtckern.ir.node import NO_ATTRS, Node, toposort
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import CARRY, CONSTANT, DOMAIN, IS_VIEW, OPERAND, VARIABLE
from rtckern.ir.types import Type
from rtckern.util.forking import cached_property


@dataclass(frozen=True, eq=False)
class Graph:
    operands: tuple[str, ...]
    outputs: tuple[Node, ...]
    assertions: tuple[Node, ...]  # checks and guards, in the order in which they are tested
    domain: Node
    writes: tuple[tuple[str, Node], ...] = ()  # operands, and the values that they are left with
    # Pairs of operands that must not overlap: the second is read after the first is written.
    apart: tuple[tuple[str, str], ...] = ()
    computed_with: tuple[Node, ...] = ()  # the scalars that Python took as numbers in the trace
    script: Any = None  # if there is one, it does the work, and the graph has only its guards

    @property
    def roots(self) -> list[Node]:
        return [*(value for _, value in self.writes), *self.outputs]

    @cached_property
    def nodes(self) -> list[Node]:
        return toposort([*self.assertions, *self.roots])

    @cached_property
    def used_operands(self) -> list[str]:
        """Return the operands that the results depend on. Lending a shape to `index` or `rand` does
        not count."""
        nodes = toposort(self.roots, lambda user: () if user.op is DOMAIN else user.args)
        return [node.attrs["name"] for node in nodes if node.op is OPERAND]

    @cached_property
    def moves_elements(self) -> bool:
        """Tell whether it has views, gathers or writes."""
        return bool(self.writes) or any(node.op.kind is Kind.COMPOSITE for node in self.nodes)

    @cached_property
    def detached_outputs(self) -> tuple[int, ...]:
        """Return the positions of the outputs that let no gradient through, such as `detach(x)`."""
        return tuple(n for n, node in enumerate(self.outputs) if node.op.is_detach)

    @cached_property
    def needs_strides(self) -> bool:
        """Tell whether it holds only for operands that are laid out in some ways."""
        return any(map(_is_about_strides, self.assertions))

    @cached_property
    def for_any_strides(self) -> "Graph":
        """Return the same graph without its guards on the strides that it was traced for."""
        assertions = tuple(
            assertion for assertion in self.assertions if not _is_about_strides(assertion)
        )
        return replace(self, assertions=assertions) if self.needs_strides else self

    @cached_property
    def returned_operands(self) -> dict[int, str]:
        """Return the outputs that are a written operand itself, by position."""
        names = {value: name for name, value in self.writes}
        return {
            number: names[output] for number, output in enumerate(self.outputs) if output in names
        }


class Builder:
    """Makes nodes, and merges equal ones."""

    def __init__(self) -> None:
        self.domain = Node(DOMAIN)
        self.draws = 0  # the number of the next random stream
        self.assertions: dict[Node, None] = {}
        self.node_count = 0
        self._nodes: dict[Hashable, Node] = {}

    def add(
        self,
        op: Op,
        args: tuple[Node, ...] = (),
        attrs: Mapping[str, Any] = NO_ATTRS,
        type: Type | None = None,
    ) -> Node:
        if op is VARIABLE or op is CARRY:
            return Node(op, args, attrs, type)
        key = op, args, type, *_attribute_key(attrs)
        node = self._nodes.get(key)
        if node is None:
            node = self._nodes[key] = Node(op, args, attrs, type)
            self.node_count += 1
        return node

    def call(self, op: Op, args: Sequence[Node], **attrs: Any) -> Node:
        """Add a call of an op. A positional op also gets the index domain, and a draw a new
        stream."""
        if op.kind is Kind.POSITIONAL:
            args = (*args, self.domain)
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
    """Return a key that tells 0.0 from -0.0, and 1 from 1.0 and True."""
    return (scalar.__class__, scalar) if isinstance(scalar, int) else pickle.dumps(scalar)
