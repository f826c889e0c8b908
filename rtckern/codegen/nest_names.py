"""The C for a nest's integers, elements and values, and the launch arguments that those need."""

import re
from collections.abc import Hashable

from rtckern.codegen.c_text import combine_text, identity_text
from rtckern.codegen.emit import Statements
from rtckern.ir.body import Body, Input
from rtckern.ir.faults import Fault
from rtckern.ir.linear import ONE, ZERO, Applied, Function, Linear, Symbol, Term
from rtckern.ir.nest.statements import Nest, Place
from rtckern.ir.nest.values import merged
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import COMBINED, ELEMENT, INTEGER, NO_TERMS, NONNEGATIVE

_LARGEST_INT = (1 << 31) - (1 << 24)  # A counter may pass its count by the threads of a launch.


def integer_type(*limits: int) -> str:
    return "int" if max(limits) <= _LARGEST_INT else "i64"


def identifier(text: str) -> str:
    """Return a name of the user's in letters that C takes."""
    return re.sub("[^A-Za-z0-9]+", "_", text).strip("_0123456789")[:24] or "value"


class Names:
    """Each list has its entries in the order of their first use."""

    def __init__(self, nest: Nest) -> None:
        self.numbers: dict[Linear, str] = {}
        self.faults: dict[Fault, str] = {}
        self.helpers: dict[str, None] = {}
        self._names: dict[Hashable, str] = {}
        arguments = [Input(dtype, f"scalar{n}", "") for n, dtype in enumerate(nest.arguments)]
        self._body = Body(nest.name, (), (), tuple(arguments), (), nest.fast_math)

    def of(self, thing: Hashable, word: str = "") -> str:
        """Return the variable of a buffer, a symbol or a label."""
        if thing not in self._names:
            word = identifier(word or getattr(thing, "name", ""))
            self._names[thing] = f"{word}_{len(self._names)}"
        return self._names[thing]

    def fault(self, fault: Fault) -> str:
        return "args." + self.faults.setdefault(fault, f"fault{len(self.faults)}")

    def argument(self, number: Linear) -> str:
        """Return a number that the host computes."""
        return "args." + self.numbers.setdefault(number, f"n{len(self.numbers)}")

    def number(self, number: Linear) -> str:
        wide = "i64" if integer_type(number.limit) == "i64" else ""
        text = ""
        for term, factor in number.terms:
            part = f"i64({self._term(term)})" if wide else self._term(term)
            part = part if abs(factor) == 1 else f"{abs(factor)} * {part}"
            text += f" {'+' if factor > 0 else '-'} {part}"
        if number.constant or not text:
            text += f" {'+' if number.constant >= 0 else '-'} {abs(number.constant)}"
        return text[3:] if text[1] == "+" else f"-{text[3:]}"

    def place(self, place: Place) -> str:
        name = self.of(place.buffer)
        return name if place.buffer.is_register else f"{name}[{self.offset(place)}]"

    def offset(self, place: Place) -> str:
        buffer = place.buffer
        offsets = [
            f"Index({self.number(at)})"
            + ("" if stride == ONE else f" * Index({self.number(stride)})")
            for at, stride in zip(place.indices, buffer.steps, strict=True)
            if ZERO not in (at, stride)
        ]
        return " + ".join(offsets) or "0"

    def value(self, root: Node) -> tuple[list[str], str]:
        """Return the statements that compute a value, and what it is called after them."""
        (root,) = merged([root])
        nodes = toposort([root])
        given = {node: text for node in nodes if (text := self._leaf(node))}
        code = _Statements(self._body, nodes, given)
        self.helpers |= code.helpers
        return code.lines, code.names[root]

    def _term(self, term: Term) -> str:
        if isinstance(term, Symbol):
            return self.of(term)
        if not (isinstance(term, Applied) and Linear.of(term).symbols):
            return self.argument(Linear.of(term))
        function, first, second = term
        limits = (Linear.of(term).limit, first.limit, second.limit)
        name = "product_of" if function is Function.PRODUCT else function
        return f"{name}<{integer_type(*limits)}>({self.number(first)}, {self.number(second)})"

    def _leaf(self, node: Node) -> str | None:
        if node.op is ELEMENT:
            return f"{node.type.dtype.compute}({self.place(node.attrs['place'])})"
        if node.op is INTEGER:
            return self.number(node.attrs["number"])
        if node.op is NONNEGATIVE:
            return f"{self.number(node.attrs['number'])} >= 0"
        return (
            identity_text(node.attrs["reduction"], node.type.dtype) if node.op is NO_TERMS else None
        )


class _Statements(Statements):
    def _text(self, node: Node) -> str:
        if node.op is COMBINED:
            return combine_text(node.attrs["reduction"], node.type.dtype, "{0}", "{1}")
        return super()._text(node)
