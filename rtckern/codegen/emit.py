"""Write nodes as C statements, for one lane of a vector."""

import itertools
import math
import re
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import NamedTuple

from rtckern.codegen.c_text import conversion_text, literal_text, op_text
from rtckern.codegen.complex_overloads import complex_overloads
from rtckern.codegen.inlining import cost_of
from rtckern.codegen.library import identifiers
from rtckern.codegen.segments import LONGEST_WHOLE, Statement, in_segments
from rtckern.ir.body import Body, statement_count
from rtckern.ir.dtypes import FLOAT64, DType
from rtckern.ir.loops import LoopParts
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import (
    ARGUMENT,
    CARRY,
    CHECKED,
    CONSTANT,
    CONVERT,
    FINAL,
    LOAD,
    LOAD_AT,
    LOOP,
    RANDOM,
    ROUND,
    SEQUENCE,
    TOTAL,
)
from rtckern.ops.custom import custom_function
from rtckern.ops.loop_bounds import Counting, counting_of, exit_tests
from rtckern.util.integers import power_of_two_below

# Reading the stop flag takes microseconds, so a loop runs this many statements between reads.
_ROUND_STATEMENTS = 1 << 16
_MOST_UNROLLED_STATEMENTS = 32  # in a longer step, counting the round's steps costs little

# Names that the templates, the compilers and their macros have taken.
_TAKEN_PATTERN = re.compile(
    r"(t|x|in|out|kept|stream|[iuf]|bf|c|e\dm)\d+|(in_|at_|_|cuda|CU|\d).*|[A-Z][A-Z\d_]+"
)
_TAKEN = frozenset(
    """alignas alignof and and_eq args asm auto bitand bitor bool break case catch char char16_t
    char32_t class compl const const_cast constexpr continue decltype default delete do double
    dynamic_cast else enum explicit export extern false float for friend goto if inline
    int Keys lane long memcpy mutable namespace new noexcept not not_eq nullptr operator or or_eq
    private protected public register reinterpret_cast restrict return short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true try typedef typeid
    typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq
    called Check Status Entries positions running steps_until terms Table""".split()
)


class Stream(NamedTuple):
    """State that a vector's lanes share: for random numbers, a table's elements, or a check."""

    type: str  # C, short of its last template argument
    position: int | None  # the input that counts positions, if one does
    keys: frozenset[int]  # the inputs that all else comes from, such as the seed


class Statements:
    """The C for some of a body's nodes, which come in order. Nodes in `given` have their text
    there. No variable takes a name in `results`. A `shared` node has one value for many
    elements."""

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
        self._fellow_carries = {
            carry: parts.carries
            for parts in (LoopParts.of(node) for node in nodes if node.op is LOOP)
            for carry in parts.carries
        }
        self._finals: dict[Node, list[str]] = {}  # each loop's variables
        self._calls: dict[str, str] = {}
        self._numbers = itertools.count()
        self._indent = ""
        self._round_counters: list[str] = []  # those of the loops that are open
        self._statements: list[Statement] = []
        self._texts = {node: given.get(node) or self._called(node) for node in nodes}
        self._used = identifiers(" ".join([*set(self._texts.values()), *self.helpers, *results]))
        self._emit(nodes, frozenset())

    def cut_if_long(self, results: Sequence[Node]) -> None:
        """Cut a long body into functions. Afterwards only the `results` have variables."""
        if len(self._statements) > LONGEST_WHOLE:
            self.lines = in_segments(
                self.lines, self._statements, {self.names[result] for result in results}
            )

    def _emit(self, nodes: Sequence[Node], open_carries: frozenset[Node]) -> None:
        """Emit the nodes, except those inside further loops, which each loop emits itself."""
        for node in nodes:
            text = self._texts[node]
            if not open_carries.issuperset(node.carries):
                continue
            if node.op is LOAD:
                name = self._body.inputs[node.attrs["index"]].name
                self._declare(node, self._variable(name), text)
            elif node.op in (ARGUMENT, CONSTANT, TOTAL):
                self.names[node] = text
            elif node.op is LOOP:
                self._loop(node, open_carries)
            elif node.op is FINAL and node not in self._given:
                self.names[node] = self._finals[node.args[0]][node.attrs["index"]]
            else:
                value = text if node in self._given else self._filled_in(node, text)
                if node.op.custom and node.op.custom.output and node not in self._given:
                    value = f"{self._outputs_of(value, node)}.{node.op.custom.output}"
                self._declare(node, f"t{next(self._numbers)}", value)

    def _outputs_of(self, call: str, node: Node) -> str:
        """Return the variable with all the outputs of a user's op, which is called once for
        them."""
        if call not in self._calls:
            self._calls[call] = f"t{next(self._numbers)}"
            self._note((f"{self._text(node).partition('::')[0]}::Outputs", self._calls[call]))
            self._line(f"const auto {self._calls[call]} = {call};")
        return self._calls[call]

    def _loop(self, loop: Node, outer: frozenset[Node]) -> None:
        carries = (parts := LoopParts.of(loop)).carries
        variables = self._finals[loop] = [f"c{next(self._numbers)}" for _ in carries]
        self._note(
            *zip((variable.type.dtype.compute for variable in carries), variables, strict=True)
        )
        for carry, name in zip(carries, variables, strict=True):
            self._line(f"{carry.type.dtype.compute} {name} = {self.names[carry.args[0]]};")
        inside = parts.inside()
        statements = statement_count(inside)
        round_steps = max(power_of_two_below(_ROUND_STATEMENTS // statements), 1)
        steps, is_nest = loop.attrs["most_steps"], any(node.op is LOOP for node in inside)
        before = self.names.copy(), self._calls.copy()
        if steps is not None and steps <= round_steps and not is_nest:
            with self._block("for (;;)"):
                self._step(loop, exit_tests(parts.condition), outer, leave="break;")
            self._count_towards_outer_round(str(steps))
        else:
            # Inner loops add to a round's steps, so only an innermost loop can count them ahead.
            counting = None if is_nest else counting_of(loop)
            self._in_rounds(loop, counting, outer, round_steps, statements)
        self.names, self._calls = before
        self.names[loop] = ""

    def _in_rounds(
        self,
        loop: Node,
        counting: Counting | None,
        outer: frozenset[Node],
        round_steps: int,
        statements: int,
    ) -> None:
        """Emit a loop that looks, after each round of steps, whether it has been told to stop."""
        parts = LoopParts.of(loop)
        going, step = f"c{next(self._numbers)}", f"c{next(self._numbers)}"
        tests, limit, conditions = exit_tests(parts.condition), str(round_steps), [going]
        with self._block(f"for (bool {going} = true; {going};)"):
            if counting:
                # A round that knows its length need not test a 64-bit counter on each step.
                counter = self._finals[loop][parts.carries.index(counting.counter)]
                end, tests, limit = self.names[counting.end], tests[1:], f"c{next(self._numbers)}"
                self._line(f"const int {limit} = steps_until({counter}, {end}, {round_steps});")
                conditions.append(f"{counter} < {end}")
            self._line(f"int {step} = 0;")
            self._line(f"#pragma unroll {4 if statements <= _MOST_UNROLLED_STATEMENTS else 1}")
            self._round_counters.append(step)
            with self._block(f"for (; {step} < {limit}; ++{step})"):
                self._step(loop, tests, outer, leave=f"{{ {going} = false; break; }}")
            self._round_counters.pop()
            self._count_towards_outer_round(step)
            self._line(f"{going} = {' && '.join(conditions)} && !{self._texts[loop]};")

    def _step(self, loop: Node, tests: Sequence[Node], outer: frozenset[Node], leave: str) -> None:
        """Emit one step of a loop, which begins with some of its exit tests."""
        parts, variables = LoopParts.of(loop), self._finals[loop]

        def emit(roots: Sequence[Node]) -> None:
            order = toposort(roots, lambda user: () if user in self.names else user.args)
            self._emit(
                [node for node in order if node not in self.names], outer.union(parts.carries)
            )

        for carry, name in zip(parts.carries, variables, strict=True):
            self._declare(carry, f"t{next(self._numbers)}", name)
        for test in tests:
            emit([test])
            self._line(f"if (!{self.names[test]}) {leave}")
        emit(parts.nexts)
        for name, following in zip(variables, parts.nexts, strict=True):
            self._line(f"{name} = {self.names[following]};")

    def _count_towards_outer_round(self, steps: str) -> None:
        """Add an inner loop's steps to the round of the loop around it.

        Otherwise a deep nest of short loops would never read the stop flag."""
        if self._round_counters:
            self._line(f"{self._round_counters[-1]} += {steps};")

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._line(f"{head} {{")
        self._indent += "    "
        yield
        self._indent = self._indent[:-4]
        self._line("}")

    def stored(self, node: Node, dtype: DType) -> str:
        """Return the C for a value that is about to be stored. Widening may rewrite a NaN, so an
        input that already has the storage type is taken as it was loaded."""
        if node.type.dtype is dtype and dtype.is_narrow and node not in self._given:
            if node.op is LOAD:
                return self._text(node)
            if node.op is ROUND:  # to store it rounds it anyway
                return self.names[node.args[0]]
        return self.names[node]

    def _called(self, node: Node) -> str:
        """Return a node's C or, if that must not be inlined, a call of a function that holds it."""
        text, most = self._text(node), self._body.most_inlined
        if most == math.inf or cost_of(node) <= most or "{stored" in text:
            return text
        numbers = range(len(node.args))
        value = text.format(*(f"x{n}" for n in numbers))
        name = f"call_{node.op.name}_{zlib.crc32(value.encode()):08x}"
        types = ", ".join(f"class X{n}" for n in numbers)
        parameters = ", ".join(f"X{n} x{n}" for n in numbers)
        head = f"template <{types}> __device__ __attribute__((noinline)) auto {name}({parameters})"
        self.helpers[f"{head} {{ return {value}; }}"] = None
        return f"{name}({', '.join(f'{{{n}}}' for n in numbers)})"

    def _text(self, node: Node) -> str:
        op, attrs, dtype = node.op, node.attrs, node.type.dtype
        if op.custom:
            function, helper = custom_function(op.custom, attrs["operand"])
            dtypes = [value.type.dtype for value in (node, *node.args)]
            self.helpers |= dict.fromkeys([*complex_overloads(op.custom, dtypes), helper])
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
            argument = self._body.arguments[attrs["index"]]
            is_known = argument.known is not None
            return literal_text(argument.known, dtype) if is_known else f"args.{argument.name}"
        if op is CONVERT:
            return conversion_text(attrs["operand"], dtype)
        if op is RANDOM:
            return self._draw(node)
        if op is SEQUENCE:
            return self._draw_in_loop(node)
        if op is CHECKED:
            self.streams.append(Stream("Check<bool", None, frozenset()))
            return f"stream{len(self.streams) - 1}.next({{0}}, {self._report(node)})"
        if op is LOOP:
            return f"is_interrupted({self._report(node)})"
        if op in (CARRY, FINAL):
            return ""
        if op is LOAD_AT:
            return self._look_up(node)
        assert op is TOTAL
        return attrs.get("name", "total")

    def _report(self, node: Node) -> str:
        """Return the arguments with which a device function reports the node's fault."""
        arguments = (self._body.arguments[node.attrs[name]] for name in ("status", "fault"))
        return ", ".join(f"args.{argument.name}" for argument in arguments)

    def _draw(self, node: Node) -> str:
        stream = self._stream(_generator(node), node)
        return f"{stream}.next(lane, {{0}}, {{1}} + {{2}})"

    def _draw_in_loop(self, node: Node) -> str:
        *keys, step = node.args
        carries = self._fellow_carries[step]
        is_steady = all(key.carries.isdisjoint(carries) for key in keys)
        numbers = f"{_generator(node)}, 1>"
        self.streams.append(Stream(f"Sequence<{numbers}, {int(is_steady)}", None, frozenset()))
        return f"stream{len(self.streams) - 1}.next({{0}}, {{1}} + {{2}}, {{3}})"

    def _look_up(self, node: Node) -> str:
        stream = self._stream(f"Table<{node.type.dtype.storage}", node)
        position = self.streams[-1].position
        is_run = "false" if position is None else f"is_run({self._body.inputs[position].name})"
        return f"{stream}.next(lane, {{0}} + {{2}} + {{1}}, {is_run})"

    def _stream(self, type: str, node: Node) -> str:
        *keys, position = node.args
        sources = frozenset(leaf.attrs["index"] for leaf in toposort(keys) if leaf.op is LOAD)
        is_input = position.op is LOAD and position not in self._given and not node.carries
        self.streams.append(Stream(type, position.attrs["index"] if is_input else None, sources))
        return f"stream{len(self.streams) - 1}"

    def _filled_in(self, node: Node, text: str) -> str:
        is_stored = "{stored" in text
        stored = [self.stored(arg, node.attrs["operand"]) for arg in node.args if is_stored]
        return text.format(*[self.names[arg] for arg in node.args], stored=stored)

    def _variable(self, field: str) -> str:
        """Return the operand's own name, where C allows it."""
        word = field.removeprefix("in_")
        is_taken = (
            word == field or word in _TAKEN or word in self._used or _TAKEN_PATTERN.fullmatch(word)
        )
        return f"{field}_value" if is_taken else word

    def _declare(self, node: Node, name: str, value: str) -> None:
        self.names[node] = name
        self._note((node.type.dtype.compute, name))
        self._line(f"const {node.type.dtype.compute} {name} = {value};")

    def _note(self, *variables: tuple[str, str]) -> None:
        if not self._indent:
            self._statements.append(Statement(len(self.lines), [*variables]))

    def _line(self, text: str) -> None:
        self.lines.append(self._indent + text)


def _generator(draw: Node) -> str:
    """Return a draw's C type, without its last template argument."""
    precision = "double" if draw.type.dtype is FLOAT64 else "float"
    return f"{draw.attrs['distribution']}<{precision}, {draw.attrs['draw']}"
