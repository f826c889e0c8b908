"""Log a whole call of a script, so that later calls can take the fast path.

A script that never needs the host between its launches makes the same ones whenever its arrays have
the same layouts and its numbers the same values.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rtckern.fusion.memory import SCRATCH
from rtckern.fusion.plan import Traits
from rtckern.ir.graph import Graph, bits_of
from rtckern.ir.script import Block, HostCall, Return
from rtckern.ir.shapes import BUFFER_ALIGNMENT
from rtckern.ir.stage import STATUS
from rtckern.runtime.call import Call
from rtckern.runtime.context import Context
from rtckern.runtime.executable import Executable, LinkedLaunch
from rtckern.runtime.fast_path.cached_launch import DECLINED, UNLIKE, CachedLaunch
from rtckern.runtime.fast_path.generic_launch import GenericLaunch
from rtckern.runtime.fast_path.table import runner
from rtckern.runtime.memory.transfers import is_constant
from rtckern.runtime.overlap import Conflict, Uses
from rtckern.runtime.planner import Interface, Planned
from rtckern.runtime.scripts.host_values import NUMBERS, is_array
from rtckern.runtime.scripts.replay.events import Launched
from rtckern.runtime.scripts.replay.log import LoggedRun
from rtckern.runtime.scripts.run import Run
from rtckern.runtime.view import View
from rtckern.transforms.scalars import ScalarProgram, Scalars
from rtckern.util.integers import divide_up

if TYPE_CHECKING:
    from rtckern.runtime.scripts.linked_nests import NestCall, Outcome

# A cached launch holds all its arrays at once. They may take so many bytes, and so many times those
# of the operands.
_SPARE_BYTES, _SPARE_SHARE = 1 << 28, 2
# Every setting that a launch could depend on is guarded.
_TRAITS = Traits(can_fail=True, adds_atomically=True, has_narrow_totals=True)

_Places = Mapping[int, tuple[str, int]]  # by an array's address, a buffer and an offset in it


class CachedCall(NamedTuple):
    launch: CachedLaunch
    finish: Callable[..., Any]
    values: Sequence[Any]  # that `finish` takes, with None for each array
    arrays: Sequence[tuple[int, int]]  # each one's position there, and among the launch's results

    def attempt(self, operands: Sequence[Any]) -> Any:
        """Return the call's result, or UNLIKE."""
        results = runner.attempt(self.launch, operands)
        if results is UNLIKE or results is DECLINED:
            return UNLIKE
        results, values = results if type(results) is tuple else (results,), list(self.values)
        for position, number in self.arrays:
            values[position] = results[number]
        return self.finish(*values)


class LoggedCall(LoggedRun):
    """This run logs all the launches of one call. It replaces a plain run before the first step."""

    def __init__(self, run: Run, call: Call, context: Context) -> None:
        operand_bytes = sum(view.spec.nbytes for view in call.views)
        super().__init__(run, context, _SPARE_BYTES + _SPARE_SHARE * operand_bytes)
        self._written: set[int] = set()  # the ids of arrays
        self._ending: tuple[Return, list[Any]] | None = None

    def cached(self, graph: Graph, call: Call, context: Context) -> CachedCall | None:
        """Return what repeats the call that has just run, if anything can."""
        log, operands = self._log, self._arrays.operands
        if log.is_abandoned or self._ending is None:
            return None
        step, values = self._ending
        made = (view for view in log.arrays if any(view.array is value for value in values))
        new = {f"result {number}": view for number, view in enumerate(made)}
        given = {name: view for name, view in call.operands.items() if isinstance(view, View)}
        names = {id(view.array): name for name, view in (given | new).items()}
        launched = [event for event in log.events if isinstance(event, Launched)]
        executable = _joined(launched, given | new, [*log.arrays, *log.scratches])
        if not (executable and all(id(x) in names or isinstance(x, NUMBERS) for x in values)):
            return None
        results = list(dict.fromkeys([*new, *(names[id(x)] for x in values if is_array(x))]))
        written = [name for name, view in given.items() if id(view.array) in self._written]
        interface = Interface(
            graph, results, written, written, (), frozenset(), _AnyUses(), {}, (), (), _TRAITS
        )
        specs = {name: view.spec for name, view in new.items()}
        planned = Planned(interface, Scalars(ScalarProgram((), ())), specs, executable, ())
        generic = GenericLaunch(planned, context, call, operands, {}, _never_called)
        launch = generic.cached_launch_for(planned, operands)
        numbers = (
            (n, bits_of, bits_of(x)) for n, x in enumerate(operands) if isinstance(x, NUMBERS)
        )
        constants = [
            view for event in launched for view in event.views.values() if is_constant(view)
        ]
        return CachedCall(
            launch._replace(checks=(*launch.checks, *numbers), constants=constants),
            step.finish,
            [None if is_array(value) else value for value in values],
            [(n, results.index(names[id(x)])) for n, x in enumerate(values) if is_array(x)],
        )

    def _block(self, block: Block) -> None:
        self._written.update(id(self._values[variable]) for variable in block.written)
        super()._block(block)

    def _launch(self, call: "NestCall") -> "Outcome":
        self._written.update(id(call.given[variable]) for variable in call.linked.written_variables)
        if call.linked.waits:
            self._log.abandon()
        return super()._launch(call)

    def _host_call(self, call: HostCall) -> None:
        if call.has_effect or call.takes_arrays:
            self._log.abandon()
        super()._host_call(call)

    def _read(self, value: Any) -> Any:
        if not isinstance(value, NUMBERS):
            self._log.abandon()
        return super()._read(value)

    def _return(self, step: Return) -> Return:
        self._ending = step, [self._values[variable] for variable in step.inputs]
        return super()._return(step)


class _AnyUses(Uses):
    """An operand may be read at any time, so no written one may overlap it."""

    def __init__(self) -> None:
        super().__init__((), ())

    def conflict(self, written: str, operand: str) -> Conflict:
        return Conflict.ANY_OVERLAP


def _joined(
    launched: Sequence[Launched], named: Mapping[str, View], others: Sequence[View]
) -> Executable | None:
    """Return one executable for some launches. The arrays that have no names go to its scratch."""
    places, scratch_bytes = {view.pointer: (name, 0) for name, view in named.items()}, 0
    if len(places) < len(named) or not all(view.spec.size for view in (*named.values(), *others)):
        return None  # Their addresses would not tell them apart.
    for view in others:
        if view.pointer not in places:
            places[view.pointer] = SCRATCH, scratch_bytes
            scratch_bytes += divide_up(view.spec.nbytes, BUFFER_ALIGNMENT) * BUFFER_ALIGNMENT
    views = (view for event in launched for view in event.views.values())
    if not all(view.pointer in places or is_constant(view) for view in views):
        return None
    launches = tuple(launch for event in launched for launch in _relinked(event, places))
    return Executable(launches, (), (), scratch_bytes, can_fail=True, has_loops=True)


def _relinked(event: Launched, places: _Places) -> Iterator[LinkedLaunch]:
    """Yield some launches with their scalars filled in, and with the call's names for arrays."""
    for launch in event.executable.launches:
        fields, names = list[Any](launch.fields), []
        for field, name in launch.names:
            value = event.values.get(name, 0)
            if name == STATUS:
                names.append((field, name))
            elif name in event.views and value in places:
                buffer, value = places[value]
                names.append((field, buffer))
            fields[field] = fields[field] + value if fields[field] else value
        yield launch._replace(names=tuple(names), fields=tuple(fields))


def _never_called(*_: Any) -> Any:
    raise AssertionError("a script's cached launch is only ever attempted")
