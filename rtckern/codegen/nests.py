"""Write a loop nest as a kernel."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import NamedTuple

from rtckern.codegen.c_text import combine_text, identity_text
from rtckern.codegen.library import pieces_for
from rtckern.codegen.nest_names import Names, identifier, integer_type
from rtckern.codegen.render import resume_line_numbers
from rtckern.codegen.templates import render_template
from rtckern.ir.faults import INTERRUPTED, Fault
from rtckern.ir.linear import ZERO, Linear, product
from rtckern.ir.lines import Line
from rtckern.ir.nest import statements as ir
from rtckern.ir.nest.queries import (
    buffers_in_order,
    has_loops,
    homes_of,
    nodes_in,
    reads_of,
    team_at,
    walk,
    written_buffers,
)
from rtckern.ir.nest.statements import Buffer, Crew, Memory, Nest
from rtckern.ir.node import Node
from rtckern.ir.op import Kind
from rtckern.ops.core import NEVER_NEGATE, SUM
from rtckern.targets.records import SourceText

_TURNS = 8  # starting threads, among which the loops between two barriers rotate
_MOST_FIRST_TRIPS = 4  # that are kept in registers
_LONGEST_UNROLLED = 16  # trips


class Rendered(NamedTuple):
    """A kernel's source, and the fields of its parameter that follow the scratch and the status."""

    source: SourceText
    arrays: Sequence[Buffer]
    numbers: Sequence[Linear]
    faults: Sequence[Fault]
    formats: Sequence[str]  # of all the fields; the nest's arguments come last


class _Team(NamedTuple):
    text: str
    size: int | None  # None for several blocks
    end: ir.Label  # where it goes after a fault, or when it is told to stop


def entry_name(nest: Nest) -> str:
    return f"rk_{identifier(nest.name)}_nest"


def render_nest(nest: Nest, target: str) -> Rendered:
    writer = _Writer(nest, target)
    names, statements = writer.names, list(walk(nest.body))
    arrays = [buffer for buffer in buffers_in_order(nest.body) if buffer.is_given]
    written = written_buffers(nest.body)
    # A compiler may keep what it knows of a restricted array across a barrier.
    has_teams = (
        any(
            isinstance(s, ir.Barrier | ir.Alone)
            or getattr(s, "accumulators", 0)
            or getattr(s, "run_step", 0)
            for s in statements
        )
        and nest.threads > 1
    )
    context: dict[str, object] = {
        "nest": nest,
        "arrays": [
            (names.of(b), b.dtype.storage, b in written, not (has_teams and b in written))
            for b in arrays
        ],
        "interrupted": names.fault(INTERRUPTED),
        "numbers": [(name, integer_type(number.limit)) for number, name in names.numbers.items()],
        "faults": list(names.faults.values()),
        "lines": writer.lines,
        "everyone": _everyone(nest, target),
    }
    kernel, entry = render_template("nest.cu.jinja", context), entry_name(nest)
    context |= {
        "may_negate": any(map(_may_negate, statements)),
        "pieces": pieces_for(f"{kernel} {' '.join(names.helpers)}", target),
        "helpers": list(names.helpers),
        "kernel": kernel,
        "entry": entry,
    }
    text = resume_line_numbers(render_template(f"{target}/nest.cu.jinja", context))
    formats = [
        *"q" * (2 + len(arrays)),
        *("i" if integer_type(number.limit) == "int" else "q" for number in names.numbers),
        *"I" * len(names.faults),
        *(dtype.packing for dtype in nest.arguments),
    ]
    source = SourceText(
        text + "\n", entry, nest.fast_math, f"its loop has {len(statements)} statements"
    )
    return Rendered(source, arrays, list(names.numbers), list(names.faults), formats)


def _everyone(nest: Nest, target: str) -> str:
    """Return the type of the team that is the whole launch."""
    if target == "cpu" and nest.threads == 1:
        return "Cores"
    if nest.crew is Crew.BLOCK:
        return "Team<THREADS>"
    return f"Blocks<{'true' if nest.crew is Crew.CLUSTER else 'false'}>"


def _is_run_load(statement: ir.Statement | None) -> bool:
    is_run = isinstance(statement, ir.For) and bool(statement.run_step)
    return is_run and not any(buffer.is_given for buffer in written_buffers([statement]))  # type: ignore[list-item]


def _may_negate(statement: ir.Statement) -> bool:
    nodes = (node for node in nodes_in(statement) if node.op.kind is Kind.POINTWISE)
    return any(node.type.dtype.is_integer and node.op not in NEVER_NEGATE for node in nodes)


class _Writer:
    def __init__(self, nest: Nest, target: str) -> None:
        self.names, self.lines = Names(nest), list[str]()
        self._nest, self._is_for_cores = nest, _everyone(nest, target) == "Cores"
        self._indent, self._depth = "", 0  # The depth counts the loops that run in order.
        self._first_trips: dict[str, str] = {}
        self._locals = defaultdict[int, list[Buffer]](list)  # by the id of the body
        self._slices: dict[Buffer, int | None] = {}
        for buffer, way in homes_of(nest.body).items():
            self._locals[id(way[-1])].append(buffer)
            self._slices[buffer] = team_at(way)
        self._used_labels: set[ir.Label] = set()
        size = nest.threads if nest.crew is Crew.BLOCK else None
        team = _Team("everyone", size, ir.Label())
        self._region("", nest.body, team)
        self.lines[:0] = (
            f"const auto {name} = {text};" for text, name in self._first_trips.items()
        )

    def _region(self, head: str, body: ir.Body, team: _Team) -> None:
        with self._block(head):
            self._body(body, team)
        self._label(team.end)

    def _body(self, body: ir.Body, team: _Team) -> None:
        for buffer in self._locals[id(body)]:
            self._line(self._declaration(buffer))
        first_run = next((each for each in body if getattr(each, "run_step", 0)), None)
        for statement, following in zip_longest(body, body[1:]):
            if statement is first_run:  # The threads that are here stay together until its end.
                self._line("const u32 together = __activemask();")
            self._statement(statement, team)
            if _is_run_load(statement) and not _is_run_load(following):
                self._line("wait_for_runs(together);")

    def _declaration(self, buffer: Buffer) -> str:
        type, name = buffer.dtype.storage, self.names.of(buffer)
        if buffer.is_register:
            return f"{type} {name};"
        if (start := self._nest.on_chip.get(buffer)) is not None:
            offset = self.names.number(start)
            offset += " + threadIdx.x * ROW_BYTES" if buffer.memory is Memory.TILE else ""
            return f"{type}* const {name} = ({type}*)(memory_on_chip() + {offset});"
        if buffer not in self._nest.scratch:
            return f"{type} {name}[{product(buffer.shape).constant}];"
        start, each = self._nest.scratch[buffer]
        offset = self.names.argument(start)
        if each != ZERO:
            offset += (
                f" + everyone.number_of_team({self._slices[buffer]}) * {self.names.argument(each)}"
            )
        return f"{type}* const {name} = ({type}*)(args.scratch + {offset});"

    def _statement(self, statement: ir.Statement, team: _Team) -> None:
        names = self.names
        match statement:
            case ir.Store(place, value, _, atomic):
                dtype, target = place.buffer.dtype, names.place(place)
                if atomic is None:
                    self._using(value, f"{target} = {dtype.storage}({{}});")
                elif self._is_in_memory(place.buffer):
                    add = "add_parts_atomically" if dtype.kind == "c" else "add_atomically"
                    function = add if atomic is SUM else "atomicMax"
                    self._using(value, f"{function}(&{target}, {dtype.compute}({{}}));")
                else:
                    self._using(value, f"{target} = {combine_text(atomic, dtype, target, '{}')};")
            case ir.Let(symbol, value):
                self._line(f"{integer_type(symbol.limit)} {names.of(symbol)};")
                self._using(value, f"{names.of(symbol)} = {{}};")
            case ir.Check(value, fault, line):
                report = f"watch.report({names.fault(self._located(fault, line))});"
                self._using(value, f"if (!{{}}) {{ {report} {self._goto(team.end)} }}")
            case ir.If(value, body, otherwise):
                condition = names.of(statement, "is_taken")
                self._line(f"bool {condition};")
                self._using(value, f"{condition} = {{}};")
                with self._block(f"if ({condition})"):
                    self._body(body, team)
                if otherwise:
                    with self._block("else"):
                        self._body(otherwise, team)
            case ir.For(run_step=1 | -1):
                self._run(statement)
            case ir.For():
                self._for(statement, team)
            case ir.Scope(ir.Recovery() as label, body):
                self._region("", body, team._replace(end=label))
            case ir.Scope(label, body):
                with self._block(""):
                    self._body(body, team)
                self._label(label)
            case ir.Jump(label):
                self._line(self._goto(label))
            case ir.Spread():
                with self._block(""):
                    self._spread(statement, team)
            case ir.Alone(body):
                self._region(f"if ({team.text}.lane() == 0)", body, self._team(1))
            case ir.Barrier():
                self._line(f"{team.text}.sync();")
            case ir.Poll(counter, period):
                count = names.of(counter) if counter else "rounds++"
                is_due = f"is_due({count}, {names.number(period)})"
                self._line(f"if ({is_due} && watch.must_stop({team.text})) {self._goto(team.end)}")

    def _is_in_memory(self, buffer: Buffer) -> bool:
        return buffer.is_given or buffer in self._nest.on_chip or buffer in self._nest.scratch

    def _for(self, loop: ir.For, team: _Team) -> None:
        counter, count = self.names.of(loop.counter), loop.count
        type = integer_type(loop.counter.limit, count.limit if count else 0)
        if (
            count
            and not count.terms
            and count.constant <= _LONGEST_UNROLLED
            and _is_plain(loop.body)
        ):
            self._line("#pragma unroll")
        elif count and not has_loops(loop.body):
            self._line(f"#pragma unroll {_unrolling(loop)}")
        test = f"{counter} < {self.names.number(count)}" if count else ""
        with self._block(f"for ({type} {counter} = 0; {test}; ++{counter})"):
            self._depth += 1
            self._body(loop.body, team)
            self._depth -= 1

    def _run(self, loop: ir.For) -> None:
        (store,), names, is_load = loop.body, self.names, _is_run_load(loop)
        assert isinstance(store, ir.Store)
        assert loop.count is not None
        (source,) = reads_of(store)
        tile, row = (store.place, source) if is_load else (source, store.place)
        form = f"{tile.buffer.shape[0].constant}, {loop.run_step}"
        arrays = f"{names.of(tile.buffer)}, {names.of(row.buffer)}"
        extent = (
            f"{names.offset(row.substituted({loop.counter: ZERO}))}, {names.number(loop.count)}"
        )
        self._line(f"{'load' if is_load else 'store'}_run<{form}>(together, {arrays}, {extent});")

    def _spread(self, spread: ir.Spread, team: _Team) -> None:
        names, inner = self.names, self._team(spread.team)
        totals = [(names.of(total), total.dtype, op) for total, op in spread.accumulators]
        for name, dtype, op in totals:
            self._line(f"const {dtype.compute} {name}_before = {name};")
            self._line(f"{name} = {identity_text(op, dtype)};")
        if any(isinstance(statement, ir.Poll) for statement in spread.body):
            self._line("u32 rounds = 0;")
        with self._trips(spread, team):
            self._body(spread.body, inner)
        self._label(inner.end)
        if not totals:
            return
        if spread.team > 1:
            # Each thread of a team has the team's total, which must count only once.
            resets = " ".join(f"{name} = {identity_text(op, dtype)};" for name, dtype, op in totals)
            self._line(f"if ({inner.text}.lane()) {{ {resets} }}")
        self._line(
            f"struct Totals {{ {' '.join(f'{d.compute} {name};' for name, d, _ in totals)} }};"
        )
        fields = ", ".join(name for name, _, _ in totals)
        both = ", ".join(
            f"{dtype.compute}({combine_text(op, dtype, f'a.{name}', f'b.{name}')})"
            for name, dtype, op in totals
        )
        combine = f"[](Totals a, Totals b) {{ return Totals{{{both}}}; }}"
        self._line(f"const Totals totals = {team.text}.total(Totals{{{fields}}}, {combine});")
        for name, dtype, op in totals:
            self._line(f"{name} = {combine_text(op, dtype, f'{name}_before', f'totals.{name}')};")

    @contextmanager
    def _trips(self, spread: ir.Spread, team: _Team) -> Iterator[None]:
        """Open the loop over one team's share of some trips."""
        names, counters = self.names, [self.names.of(loop.counter) for loop in spread.loops]
        type = integer_type(*(extent.limit for extent in spread.extents))
        extents = list(map(names.number, spread.extents))
        lane = "sparse_lane" if spread.is_sparse and spread.team < self._nest.threads else "lane"
        per_team = f" / {spread.team}" if spread.team > 1 else ""
        first, step = (f"{team.text}.{word}(){per_team}" for word in (lane, "size"))
        if spread.turn % _TURNS and team.size is None and spread.team == 1:
            # Small loops that need not wait for each other start on different threads.
            first = f"everyone.in_turn({first}, {spread.turn % _TURNS}, {_TURNS})"
        if self._is_for_cores:
            ends = (f"everyone.{word}({extents[0]})" for word in ("start", "end"))
            head = "for ({0} {1} = {2}, end = {3}; {1} < end; ++{1})".format(
                type, counters[0], *ends
            )
        elif len(counters) == 1:
            if not has_loops(spread.body):
                self._line("#pragma unroll 4" if spread.accumulators else "#pragma unroll 1")
            head = "for ({0} {1} = {2}; {1} < {3}; {1} += {4})".format(
                type, counters[0], first, extents[0], step
            )
        else:
            sizes = ", ".join(f"{type}({extent})" for extent in extents)
            start = f"Trips<{type}, {len(counters)}>({first}, {step}, {{{sizes}}})"
            if self._depth and not any(extent.symbols for extent in spread.extents):
                start = self._computed_once(start)
            head = f"for (auto trips = {start}; trips.go_on(); trips.advance())"
        with self._block(head):
            for number, counter in enumerate(counters) if len(counters) > 1 else ():
                self._line(f"const {type} {counter} = trips.at[{number}];")
            for loop, counter, extent in zip(spread.loops, counters, spread.extents, strict=True):
                if loop.count and loop.count != extent:
                    self._line(f"if ({counter} >= {names.number(loop.count)}) continue;")
            yield

    def _computed_once(self, start: str) -> str:
        """Hoist the computation of a thread's first trip to the kernel's start, and return its
        name. Its divisions would otherwise be repeated on every step of an outer loop."""
        if len(self._first_trips) < _MOST_FIRST_TRIPS:
            self._first_trips.setdefault(start, f"first_trips{len(self._first_trips)}")
        return self._first_trips.get(start, start)

    def _team(self, size: int) -> _Team:
        return _Team("everyone" if self._is_for_cores else f"Team<{size}>()", size, ir.Label())

    def _located(self, fault: Fault, line: Line | None) -> Fault:
        if line and str(line) not in fault.message:
            fault = fault._replace(message=f"{fault.message} (at {line})")
        return fault.within(self._nest.name)

    def _using(self, value: Node, statement: str) -> None:
        """Write a statement whose `{}` stands for a value."""
        lines, name = self.names.value(value)
        if not lines:
            self._line(statement.replace("{}", name))
            return
        with self._block(""):
            for line in (*lines, statement.replace("{}", name)):
                self._line(line)

    def _goto(self, label: ir.Label) -> str:
        self._used_labels.add(label)
        return f"goto {self.names.of(label, 'end')};"

    def _label(self, label: ir.Label) -> None:
        if label in self._used_labels:
            self._line(f"{self.names.of(label, 'end')}:;")

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._line(f"{head} {{".lstrip())
        self._indent += "    "
        yield
        self._indent = self._indent[:-4]
        self._line("}")

    def _line(self, text: str) -> None:
        self.lines.append(self._indent + text)


def _is_plain(body: ir.Body) -> bool:
    """Tell whether a body has only loops whose counts are compiled in, and that no team shares."""
    return not any(
        isinstance(s, ir.Spread) or (isinstance(s, ir.For) and not (s.count and not s.count.terms))
        for s in walk(body)
    )


def _unrolling(loop: ir.For) -> int:
    """Return the trips of an innermost loop whose loads should be under way together."""
    has_tiles = any(buffer.memory is Memory.TILE for buffer in buffers_in_order(loop.body))
    return 8 if has_tiles else 4 if loop.is_parallel else 2
