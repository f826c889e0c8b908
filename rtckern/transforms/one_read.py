"""Free a sum from the mean or the maximum that it waits for, so that one read serves both.

A sum's term is read as a product. Factors that are the same all along the row go outside. Each
other is, or is the exponential of, a *line* `slope * (v - centre) + offset`, in which only the
centre and the offset wait for a reduction. The sum then follows from a tuple that is reduced over
`v` alone. The centre must come of `v` itself, which makes the two forms agree on infinities.
"""

import functools
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

from rtckern.ir.dtypes import BOOL, DType, tuple_of
from rtckern.ir.node import Node, is_constant, pass_lines_on, toposort
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import BROADCAST, CONSTANT, CONVERT, STORE
from rtckern.ir.shapes import broadcast, padded
from rtckern.ir.types import Type
from rtckern.ops.core import (
    ADD,
    DIV,
    EXP,
    MAGNITUDES,
    MAXIMA,
    MUL,
    NEGATION,
    SQUARE,
    SUB,
    SUM,
    WHERE,
)
from rtckern.ops.tuples import (
    COMOMENTS,
    EXPONENTIALS,
    EXPONENTIALS_AT,
    MOMENTS,
    PRODUCTS_ABOUT,
    SQUARES_ABOUT,
    SUM_ABOUT,
    TILTED,
    TILTED_LARGEST,
    TILTED_MOMENT,
    TILTED_SUM,
    Online,
)

_MOST_FACTORS = 8
_MOST_DEPTH = 16
_EVERY_ELEMENT = Node(CONSTANT, (), {"value": True}, Type(BOOL))

Steps = tuple[tuple[Op, Node], ...]  # multiplications and divisions, to apply in turn


class _Line(NamedTuple):
    value: Node
    centre: Node
    slope: Steps = ()
    offset: Node | None = None


class _Term(NamedTuple):
    outside: Steps
    weights: Sequence[Node]  # the factors that wait for nothing
    lines: Sequence[_Line]
    exponents: Sequence[_Line]
    mask: Node


def with_online_reductions(order: Sequence[Node]) -> Sequence[Node]:
    """Rewrite a lowered graph to use online reductions. It comes back as it is if none applies."""
    waiting: dict[Node, frozenset[Hashable]] = {}  # the axes of the reductions that each needs
    terms: dict[Node, _Term] = {}
    for node in order:
        reduced = [node.attrs["axis"]] if node.op.kind is Kind.REDUCTION else []
        waiting[node] = frozenset(reduced).union(*[waiting[arg] for arg in node.args])
        is_float_sum = node.op is SUM and node.type.dtype.kind == "f"
        if is_float_sum and (term := _Reader(node, waiting).term()):
            terms[node] = term
    if not terms:
        return order
    writer, copies = _Writer(terms.values()), dict[Node, Node]()

    def needs(node: Node) -> Sequence[Node]:
        return [writer.rewritten(node, terms[node])] if node in terms else node.args

    stores = [node for node in order if node.op is STORE]
    for node in toposort(stores, needs):
        args = tuple([copies[arg] for arg in needs(node)])
        is_same = args == node.args
        copies[node] = (
            args[0]
            if node in terms
            else node
            if is_same
            else Node(node.op, args, node.attrs, node.type)
        )
    pass_lines_on(copies)
    return toposort(copies[store] for store in stores)


class _Reader:
    """Reads the term of one sum."""

    def __init__(self, total: Node, waiting: dict[Node, frozenset[Hashable]]) -> None:
        self._total = total
        self._waiting = waiting

    def term(self) -> _Term | None:
        (term,), mask = self._total.args, _EVERY_ELEMENT
        if term.op is WHERE and is_constant(term.args[2], 0) and not self._waits(term.args[0]):
            mask, term, _ = term.args
        outside, weights = list[tuple[Op, Node]](), list[Node]()
        lines, exponents = list[_Line](), list[_Line]()
        factors = [term]
        for _ in range(2 * _MOST_FACTORS):
            if not factors:
                read = _Term(tuple(outside), weights, lines, exponents, mask)
                return read if self._has_tuple(read) else None
            node = factors.pop()
            if self._is_of_row(node):
                outside.append((MUL, node))
            elif not self._waits(node):
                weights.append(node)
            elif node.op in (MUL, SQUARE):
                first, second = node.args[0], node.args[-1]
                is_squared_size = first is second and first.op in MAGNITUDES
                factors += [first.args[0]] * 2 if is_squared_size else [first, second]
            elif node.op is NEGATION or (node.op is DIV and self._is_of_row(node.args[1])):
                outside.append((DIV, node.args[1]) if node.op is DIV else (MUL, _number(-1, node)))
                factors.append(node.args[0])
            elif line := self._line(node.args[0] if node.op is EXP else node):
                (exponents if node.op is EXP else lines).append(line)
            else:
                break
        return None

    def _line(self, node: Node, depth: int = _MOST_DEPTH) -> _Line | None:
        if not depth or node.op not in (ADD, SUB, MUL, DIV, NEGATION):
            return None
        if node.op is NEGATION:
            return _scaled(self._line(node.args[0], depth - 1), MUL, _number(-1, node))
        is_swapped = self._is_of_row(node.args[0]) and node.op is not DIV
        inner, of_row = node.args[::-1] if is_swapped else node.args
        if not self._is_of_row(of_row):
            return None
        if node.op in (MUL, DIV):
            return _scaled(self._line(inner, depth - 1), node.op, of_row)
        if not self._waits(inner):
            line: _Line | None = _Line(inner, of_row if node.op is SUB else _op(NEGATION, of_row))
        elif line := self._line(inner, depth - 1):
            line = line._replace(offset=_op(node.op, line.offset or _number(0, node), of_row))
        return _scaled(line, MUL, _number(-1, node)) if is_swapped and node.op is SUB else line

    def _has_tuple(self, term: _Term) -> bool:
        lines, mask = term.lines, term.mask
        if not term.exponents:
            is_plain = not (term.weights or any(line.offset for line in lines))
            return (
                is_plain
                and len(lines) in (1, 2)
                and all(self._is_centred(line, [SUM], mask) for line in lines)
            )
        exponent, *others = term.exponents
        if others or len(lines) > 1 or mask is not _EVERY_ELEMENT:
            return False
        has_own_rate = not any(self._waits(factor) for _, factor in exponent.slope)
        is_alike = all(line.value is exponent.value for line in lines)
        return has_own_rate and is_alike and self._is_centred(exponent, MAXIMA, mask)

    def _is_centred(self, line: _Line, reductions: Collection[Op], mask: Node) -> bool:
        """Tell whether a line's centre comes of one of some reductions of its own values."""
        if line.value.type.shape != self._total.args[0].type.shape:
            return False
        cone = toposort(
            [line.centre], lambda user: () if user.op.kind is Kind.REDUCTION else user.args
        )
        return any(
            node.op in reductions
            and node.attrs["axis"] == self._total.attrs["axis"]
            and self._bare(line.value, mask) is self._bare(node.args[0], mask)
            for node in cone
        )

    def _bare(self, node: Node, mask: Node) -> Node:
        """Return a value without its conversions, its scalar factors and the sum's own mask."""
        while True:
            is_masked = node.op is WHERE and node.args[0] is mask and is_constant(node.args[2], 0)
            if node.op is CONVERT or (node.op in (MUL, DIV) and not node.args[1].type.shape):
                node = node.args[0]
            elif is_masked or (node.op is MUL and not node.args[0].type.shape):
                node = node.args[1]
            else:
                return node

    def _waits(self, node: Node) -> bool:
        return self._total.attrs["axis"] in self._waiting.get(node, ())

    def _is_of_row(self, node: Node) -> bool:
        shape = padded(node.type.shape, len(self._total.type.shape))
        return all(shape[axis] == 1 for axis in self._total.attrs["axis"])


class _Writer:
    """Writes sums in terms of tuples. Those that need the same tuple share it."""

    def __init__(self, terms: Iterable[_Term]) -> None:
        self._tuples: dict[Hashable, Node] = {}
        self._sums: dict[Node, Node] = {}
        self._with_moments = {
            term.exponents[0].value for term in terms if term.exponents and term.lines
        }

    def rewritten(self, total: Node, term: _Term) -> Node:
        if total not in self._sums:
            inner = (self._of_exponentials if term.exponents else self._of_moments)(total, term)
            result = _applied(term.outside, inner)
            is_whole = result.type.shape == total.type.shape
            self._sums[total] = result if is_whole else Node(BROADCAST, (result,), {}, total.type)
        return self._sums[total]

    def _of_moments(self, total: Node, term: _Term) -> Node:
        first, last = term.lines[0], term.lines[-1]
        if first.value is last.value and first.centre is last.centre:
            moments = self._reduced(total, MOMENTS, first.value, term.mask)
            inner = _read(
                SQUARES_ABOUT if len(term.lines) == 2 else SUM_ABOUT,
                total,
                moments,
                first.centre,
            )
        else:
            both = self._reduced(total, COMOMENTS, first.value, last.value, term.mask)
            inner = _read(PRODUCTS_ABOUT, total, both, first.centre, last.centre)
        return _applied([step for line in term.lines for step in line.slope], inner)

    def _of_exponentials(self, total: Node, term: _Term) -> Node:
        (value, centre, slope, offset), one = term.exponents[0], _number(1, total)
        if not (slope or term.weights or value in self._with_moments):
            plain = _read(
                EXPONENTIALS_AT,
                total,
                self._reduced(total, EXPONENTIALS, value),
                centre,
            )
            return _op(MUL, plain, _op(EXP, offset)) if offset else plain
        weights = tuple((MUL, weight) for weight in term.weights)
        key = value, slope, weights, total.attrs["axis"]
        if key not in self._tuples:
            self._tuples[key] = self._reduced(
                total, TILTED, value, _applied(slope, one), _applied(weights, one)
            )
        tilted = self._tuples[key]
        inner = _read(TILTED_SUM, total, tilted)
        for line in term.lines:
            moment = _applied(line.slope, _read(TILTED_MOMENT, total, tilted, line.centre))
            inner = _op(ADD, moment, _op(MUL, line.offset, inner)) if line.offset else moment
        exponent = _applied(slope, _op(SUB, _read(TILTED_LARGEST, total, tilted), centre))
        return _op(MUL, inner, _op(EXP, _op(ADD, exponent, offset) if offset else exponent))

    def _reduced(self, total: Node, online: Online, *args: Node) -> Node:
        key = online, args, total.attrs["axis"]
        if key not in self._tuples:
            dtype, shape = tuple_of(online.struct, total.type.dtype), total.args[0].type.shape
            lifted = Node(online.lift, args, {"operand": total.type.dtype}, Type(dtype, shape))
            self._tuples[key] = Node(
                online.reducer, (lifted,), total.attrs, Type(dtype, total.type.shape)
            )
        return self._tuples[key]


def _scaled(line: _Line | None, op: Op, factor: Node) -> _Line | None:
    if line is None:
        return None
    return line._replace(
        slope=(*line.slope, (op, factor)), offset=line.offset and _op(op, line.offset, factor)
    )


def _applied(steps: Iterable[tuple[Op, Node]], value: Node) -> Node:
    for op, operand in steps:
        value = _op(op, value, operand)
    return value


def _read(op: Op, total: Node, *args: Node) -> Node:
    return Node(op, args, {"operand": args[0].type.dtype}, total.type)


def _op(op: Op, *args: Node) -> Node:
    dtype, shape = args[0].type.dtype.widened, broadcast(args[0].type.shape, args[-1].type.shape)
    return Node(op, args, {"operand": dtype}, Type(dtype, shape or ()))


@functools.cache
def _constant(value: int, dtype: DType) -> Node:
    return Node(CONSTANT, (), {"value": float(value)}, Type(dtype))


def _number(value: int, like: Node) -> Node:
    return _constant(value, like.type.dtype.widened)
