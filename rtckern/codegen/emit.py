"""Nodes as C statements, over one lane of a vector."""

import re
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from rtckern.codegen.c_text import conversion_text, literal_text, op_text
from rtckern.codegen.library import identifiers
from rtckern.dtypes import FLOAT64, DType
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import ARGUMENT, CONSTANT, CONVERT, LOAD, LOAD_AT, RANDOM, TOTAL
from rtckern.ir.stage import Body
from rtckern.ops.custom import custom_function

# What the templates, the compilers and their macros have taken.
_TAKEN_PATTERN = re.compile(
    r"(t|x|in|out|stream|[iuf]|bf|c)\d+|(in_|at_|_|cuda|CU|\d).*|[A-Z][A-Z\d_]+"
)
_TAKEN = frozenset(
    """alignas alignof and and_eq args asm auto bitand bitor bool break case catch char char16_t
    char32_t class compl const const_cast constexpr continue decltype default delete do double
    dynamic_cast e4m3 e5m2 else enum explicit export extern false float for friend goto if inline
    int Keys lane long memcpy mutable namespace new noexcept not not_eq nullptr operator or or_eq
    private protected public register reinterpret_cast restrict return short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true try typedef typeid
    typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq
    positions Table""".split()
)


class Stream(NamedTuple):
    """Random numbers, or a table's elements. A vector of adjacent ones is had at once."""

    type: str  # C, short of its last template argument
    position: int | None  # the input that counts positions, if one does
    keys: frozenset[int]  # the inputs that all else comes from, such as the seed


class Statements:
    """The C for some of a body's nodes, which come in order. Those in `given` have their text
    there, and no variable takes a name in `results`. The `shared` ones are the same for many."""

    def __init__(
        self,
        body: Body,
        nodes: Sequence[Node],
        given: Mapping[Node, str] = MappingProxyType({}),
        results: Sequence[str] = (),
        shared: Collection[Node] = (),
    ) -> None:
        self.lines: list[str] = []
        self.streams: list[Stream] = []
        self.helpers: dict[str, None] = {}
        self.names: dict[Node, str] = {}
        self._body = body
        self._given = given
        self._shared = shared
        texts = {node: given.get(node) or self._text(node) for node in nodes}
        self._used = identifiers(" ".join([*set(texts.values()), *self.helpers, *results]))
        temporaries = 0
        for node, text in texts.items():
            if node.op is LOAD:
                self._declare(node, self._variable(body.inputs[node.attrs["index"]].name), text)
            elif node.op in (ARGUMENT, CONSTANT, TOTAL):
                self.names[node] = text
            else:
                value = text if node in given else self._filled_in(node, text)
                self._declare(node, f"t{temporaries}", value)
                temporaries += 1

    def stored(self, node: Node, dtype: DType) -> str:
        """A value that is about to be put in a storage type. Widening may rewrite a NaN, so an
        input that is already of that type is taken as it was loaded."""
        is_loaded = node.op is LOAD and node.type.dtype is dtype and dtype.is_narrow
        return self._text(node) if is_loaded and node not in self._given else self.names[node]

    def _text(self, node: Node) -> str:
        op, attrs, dtype = node.op, node.attrs, node.type.dtype
        if op.custom:
            function, helper = custom_function(op.custom, attrs["operand"], dtype)
            self.helpers[helper] = None
            return f"{function}({', '.join(f'{{{n}}}' for n in range(len(node.args)))})"
        if op.code:
            is_shared = op.by_row and dtype.kind == "f" and node.args[-1] in self._shared
            variant = attrs.get("math", "by_row" if is_shared else "")
            return op_text(op, attrs["operand"], dtype, variant)
        if op is CONSTANT:
            return literal_text(attrs["value"], dtype.widened)
        if op is LOAD:
            return f"{self._body.inputs[attrs['index']].name}[lane]"
        if op is ARGUMENT:
            return f"args.{self._body.arguments[attrs['index']].name}"
        if op is CONVERT:
            return conversion_text(attrs["operand"], dtype)
        if op is RANDOM:
            return self._draw(node)
        if op is LOAD_AT:
            return self._look_up(node)
        assert op is TOTAL
        return "total"

    def _draw(self, node: Node) -> str:
        precision = "double" if node.type.dtype is FLOAT64 else "float"
        stream = self._stream(
            f"{node.attrs['distribution']}<{precision}, {node.attrs['draw']}", node
        )
        return f"{stream}.next(lane, {{0}}, {{1}} + {{2}})"

    def _look_up(self, node: Node) -> str:
        stream = self._stream(f"Table<{node.type.dtype.storage}", node)
        position = self.streams[-1].position
        is_run = "false" if position is None else f"is_run({self._body.inputs[position].name})"
        return f"{stream}.next(lane, {{0}} + ({{1}} + {{2}}), {is_run})"

    def _stream(self, type: str, node: Node) -> str:
        *keys, position = node.args
        sources = frozenset(it.attrs["index"] for it in toposort(keys) if it.op is LOAD)
        is_input = position.op is LOAD and position not in self._given
        self.streams.append(Stream(type, position.attrs["index"] if is_input else None, sources))
        return f"stream{len(self.streams) - 1}"

    def _filled_in(self, node: Node, text: str) -> str:
        is_stored = "{stored" in text
        stored = [self.stored(arg, node.attrs["operand"]) for arg in node.args if is_stored]
        return text.format(*[self.names[arg] for arg in node.args], stored=stored)

    def _variable(self, field: str) -> str:
        """The operand's own name, where C allows it."""
        word = field.removeprefix("in_")
        is_taken = (
            word == field or word in _TAKEN or word in self._used or _TAKEN_PATTERN.fullmatch(word)
        )
        return f"{field}_value" if is_taken else word

    def _declare(self, node: Node, name: str, value: str) -> None:
        self.names[node] = name
        self.lines.append(f"const {node.type.dtype.compute} {name} = {value};")
