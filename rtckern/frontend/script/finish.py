"""Finish a script: drop what nothing needs, and give each block a graph of its own.

One backward walk finds the *live* variables, which are those that a later step may read.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from rtckern.config import RESERVED_NAMES
from rtckern.errors import BadType
from rtckern.frontend.script.builder import DraftBlock, ScriptBuilder
from rtckern.frontend.script.sections import Placed, in_sections
from rtckern.ir.graph import Builder, Graph
from rtckern.ir.lines import located
from rtckern.ir.node import Node, lines_of, toposort
from rtckern.ir.primitives import HELD, OPERAND
from rtckern.ir.script import (
    Block,
    Branch,
    Example,
    Free,
    HostCall,
    Jump,
    Live,
    Loop,
    Move,
    Return,
    Scope,
    Script,
    Step,
    Variable,
    each_step,
)

_SHARED_COPY = (
    "this view outlives a loop's trip or a branch, and it or the array under it is written; take "
    "the view where it is used, or give it a .copy()"
)


def finished(
    builder: ScriptBuilder,
    operand_count: int,
    example_of: Callable[[Node], Example],
) -> Script:
    builder.cut()
    steps, _ = _Pruner(builder.names, example_of).kept(builder.top.steps, frozenset())
    blocks = [step for step in each_step(steps) if isinstance(step, Block)]
    written = {variable for block in blocks for variable in block.written}
    by_name = frozenset(written.intersection(range(operand_count)))
    written = set(toposort(written, _sources_in(steps).__getitem__))
    made = {variable for block in blocks for variable in block.outputs}
    made |= {step.target for step in each_step(steps) if isinstance(step, HostCall)}
    sharings = [sharing for sharing in builder.sharings if sharing.variable in made]
    at_risk = [
        sharing
        for sharing in sharings
        if not written.isdisjoint((sharing.variable, sharing.base.variable))
        and (sharing.base.variable is not None or sum(s.base is sharing.base for s in sharings) > 1)
    ]
    if copy := next((sharing for sharing in at_risk if sharing.is_copy), None):
        raise located(BadType(_SHARED_COPY), copy.line)
    operands = frozenset(written.intersection(range(operand_count)))
    return Script(
        steps, builder.names, builder.constants, builder.owners, operands, by_name, bool(at_risk)
    )


def _sources_in(steps: Sequence[Step]) -> dict[Variable, list[Variable]]:
    """Return, for each variable, those whose arrays it may be given, whole or in part."""
    sources = defaultdict[Variable, list[Variable]](list)
    for step in each_step(steps):
        if isinstance(step, Move):
            for target, source in step.sources.items():
                sources[target].append(source)
        elif isinstance(step, HostCall) and step.takes_arrays:
            sources[step.target] += step.inputs
    return sources


class _Pruner:
    def __init__(
        self,
        names: Sequence[str],
        example_of: Callable[[Node], Example],
    ) -> None:
        self._names, self._example_of = names, example_of
        self._scopes: dict[Scope, Scope] = {}  # the copy of each
        self._at_heads: dict[Loop, Live] = {}
        self._blocks: dict[tuple[DraftBlock, tuple[Variable, ...]], Block] = {}

    def kept(self, steps: Sequence[Any], live: Live) -> tuple[list[Step], Live]:
        """Return the steps that are needed, and what is live before them."""
        backwards: list[Placed] = []
        for step in reversed(steps):
            needed, before = self._step(step, live)
            if isinstance(step, DraftBlock | HostCall | Move) and (dying := before - live):
                backwards.append(Placed(Free(sorted(dying)), live | dying, live))
                live |= dying
            backwards += (Placed(each, before, live) for each in reversed(needed))
            live = before
        return list(in_sections(backwards[::-1])), live

    def _step(self, step: Any, live: Live) -> tuple[Sequence[Step], Live]:
        match step:
            case DraftBlock():
                return self._block(step, live)
            case HostCall() if step.has_effect or step.target in live:
                return [step], (live - {step.target}).union(step.inputs)
            case Move(sources) if moved := {to: sources[to] for to in sources if to in live}:
                return [Move(moved)], live.difference(moved).union(moved.values())
            case Branch():
                (if_true, first), (if_false, second) = (
                    self.kept(arm, live) for arm in (step.if_true, step.if_false)
                )
                if if_true or if_false:
                    branch = replace(step, if_true=if_true, if_false=if_false, live=live)
                    return [branch], first | second | {step.condition}
            case Loop():
                return self._loop(step, live)
            case Scope():
                return self._scope(step, live)
            case Jump():
                scope = self._scopes[step.out_of]
                return [replace(step, out_of=scope)], scope.live
            case Return():
                return [step], frozenset(step.inputs)
        return (), live

    def _loop(self, loop: Loop, live: Live) -> tuple[Sequence[Step], Live]:
        # What is live only grows, so starting from the last answer keeps deep nests cheap.
        at_head = self._at_heads.get(loop, frozenset()) | (
            frozenset() if loop.count is None else live
        )
        while True:
            body, before = self.kept(loop.body, at_head)
            if (before := before - {loop.counter}) <= at_head:
                break
            at_head |= before
        self._at_heads[loop] = at_head
        copy = replace(loop, body=body, live=at_head, live_after=live)
        if loop.count is None:
            return [copy], at_head
        return ([copy], at_head | {loop.count}) if body else ((), live)

    def _scope(self, scope: Scope, live: Live) -> tuple[Sequence[Step], Live]:
        copy = self._scopes[scope] = Scope(live=live)
        copy.body, before = self.kept(scope.body, live)
        if copy.body and isinstance(last := copy.body[-1], Jump) and last.out_of is copy:
            copy.body.pop()
        is_left = any(isinstance(s, Jump) and s.out_of is copy for s in each_step(copy.body))
        return [copy] if is_left else copy.body, before

    def _block(self, draft: DraftBlock, live: Live) -> tuple[Sequence[Step], Live]:
        outputs = tuple(variable for variable in draft.outputs if variable in live)
        if not (outputs or draft.writes or any("error" in node.attrs for node in draft.checks)):
            return (), live
        if (draft, outputs) not in self._blocks:
            self._blocks[draft, outputs] = self._extracted(draft, outputs)
        block = self._blocks[draft, outputs]
        return [block], live.difference(outputs).union(block.inputs)

    def _extracted(self, draft: DraftBlock, outputs: Sequence[Variable]) -> Block:
        """Copy a block's nodes, with an operand for each variable that they start from."""
        results = [draft.outputs[variable] for variable in outputs]
        builder, copies = Builder(), dict[Node, Node]()
        leaves: dict[Variable, Node] = {}
        names: dict[Variable, str] = {}
        for node in toposort([*draft.checks, *draft.writes.values(), *results], _own_args):
            if node.op in (HELD, OPERAND):
                variable = node.attrs["variable" if node.op is HELD else "index"]
                if variable not in leaves:
                    leaves[variable] = node
                    names[variable] = _unused(self._names[variable] or "value", names.values())
                attrs = {"name": names[variable], "index": list(leaves).index(variable)}
                copies[node] = builder.add(OPERAND, (), attrs)
            else:
                copies[node] = builder.add(
                    node.op, tuple(map(copies.__getitem__, node.args)), node.attrs
                )
            copies[node].line = node.line
        graph = Graph(
            tuple(names.values()),
            tuple(map(copies.__getitem__, results)),
            tuple(map(copies.__getitem__, draft.checks)),
            builder.domain,
            tuple((names[variable], copies[value]) for variable, value in draft.writes.items()),
        )
        places = lines_of(copies.values())
        examples = list(map(self._example_of, leaves.values()))
        is_on_device = bool(draft.writes) or not all(map(self._is_on_host, results))
        return Block(
            graph, list(leaves), outputs, list(draft.writes), places, examples, is_on_device
        )

    def _is_on_host(self, node: Node) -> bool:
        return self._example_of(node).type.is_host


def _own_args(node: Node) -> Sequence[Node]:
    return () if node.op is HELD else node.args


def _unused(name: str, taken: Iterable[str]) -> str:
    names = {*taken, *RESERVED_NAMES}
    return name if name not in names else _unused(f"{name}_{len(names)}", names)
