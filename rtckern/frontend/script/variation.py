"""Work out what a trace cannot know of a value, because it changes as the script runs."""

import enum
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import HELD, IS_VIEW
from rtckern.ir.structure import STRUCTURE, Structure, has_tag
from rtckern.ir.types import Type
from rtckern.ops.core import CAST, GETITEM, NDIM, SIZE, SQUEEZE, WRITES

Site = Hashable  # a place in the source, such as one loop

DATA: Site = "an array's values"


class Facet(enum.Flag):
    NONE = 0
    VALUE = enum.auto()
    SHAPE = enum.auto()
    DTYPE = enum.auto()
    RANK = enum.auto()  # and with it, whether it is a scalar


class Variation(NamedTuple):
    facets: Facet = Facet.NONE
    causes: frozenset[Site] = frozenset()  # the loops that it follows from, and perhaps DATA

    def __bool__(self) -> bool:
        return bool(self.facets)

    @classmethod
    def of_all(cls, variations: Iterable["Variation"]) -> "Variation":
        facets, causes = Facet.NONE, frozenset[Site]()
        for variation in variations:
            facets, causes = facets | variation.facets, causes | variation.causes
        return cls(facets, causes)

    def adding(self, facets: Facet) -> "Variation":
        return self._replace(facets=self.facets | facets)

    def only(self, facets: Facet) -> "Variation":
        return self._replace(facets=self.facets & facets) if self.facets & facets else FIXED


FIXED = Variation()


class Variations:
    def __init__(self, type_of: Callable[[Node], Type]) -> None:
        self._type_of = type_of
        self._known: dict[Node, Variation] = {}

    def of(self, root: Node) -> Variation:
        known = self._known
        for node in toposort([root], lambda node: () if node in known else node.args):
            if node not in known:
                known[node] = self._find(node)
        return known[root]

    def _find(self, node: Node) -> Variation:
        op, args = node.op, [self._known[arg] for arg in node.args]
        if op is HELD:
            return node.attrs["varies"] or args[0]
        if not (whole := Variation.of_all(args)):
            return FIXED
        if op in (SIZE, NDIM, IS_VIEW):
            depends_on = Facet.RANK if op is NDIM else Facet.SHAPE | Facet.RANK
            return whole._replace(facets=Facet.VALUE) if whole.facets & depends_on else FIXED
        if op in WRITES:
            return whole._replace(facets=args[0].facets | Facet.VALUE)
        if op is CAST or (_is_predicate(op) and self._type_of(node).shape):
            return whole._replace(facets=whole.facets & ~Facet.DTYPE)
        if op is SQUEEZE and whole.facets & Facet.SHAPE:
            squeezes_all = has_tag(node.attrs[STRUCTURE], "NoneType")
            return whole.adding(Facet.RANK) if squeezes_all else whole
        if op.kind is Kind.COMPOSITE and any(map(self._varies_on_host, self._sizes_in(node))):
            return whole.adding(Facet.SHAPE)
        return whole

    def _varies_on_host(self, node: Node) -> bool:
        return bool(self._known[node]) and self._type_of(node).is_host

    @staticmethod
    def _sizes_in(node: Node) -> Iterable[Node]:
        """Return the arguments of a composite that its result's shape may follow from."""
        structure = node.attrs[STRUCTURE]
        if node.op is GETITEM:
            parts = [part for part in _parts_of(structure) if part[0] == "slice"]
        else:
            named = zip(node.op.signature.parameters, structure[1:], strict=True)
            parts = [part for name, part in named if name in node.op.host_parameters]
        inner = (part for outer in parts for part in _parts_of(outer))
        return [node.args[part[1]] for part in inner if part[0] == "value"]


def _is_predicate(op: Op) -> bool:
    """Tell whether it gives truth values whatever its operands' dtypes."""
    ufunc = getattr(op.rule, "ufunc", None)
    return ufunc is not None and all(types[-1] in "?O" for types in ufunc.types)


def _parts_of(structure: Structure) -> Iterator[Structure]:
    yield structure
    if structure[0] in ("tuple", "list", "slice"):
        for item in structure[1:]:
            yield from _parts_of(item)
