"""Run a linear recurrence as an associative scan, which changes its rounding.

The trips are cut into *parts*. A part's effect on the state is an affine map: its *shift* is where
a state of zeros ends, and its *columns* are where each unit state ends without the loop's own
terms. So the parts find their maps side by side, a far shorter recurrence finds the state that each
starts from, and then they run side by side. Each of those phases goes over all the lanes by itself,
so that neighbouring threads can take whichever of parts and lanes lie closer in memory.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from rtckern.ir.dtypes import BOOL, DType
from rtckern.ir.linear import Function, Linear, applied, counter_to, upper_bound
from rtckern.ir.nest.queries import written_buffers
from rtckern.ir.nest.rewrites import moved, substituted, with_own_symbols
from rtckern.ir.nest.statements import Body, Buffer, For, Origin, Place, Statement, Store
from rtckern.ir.nest.values import converted, element, merged, operation, with_leaves
from rtckern.ir.nest.whole_arrays import over
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import CONSTANT, CONVERT, ELEMENT
from rtckern.ir.types import Type
from rtckern.loops.dependences import Context, carried, exists
from rtckern.loops.estimates import usual
from rtckern.loops.optimise.interchange import within_lanes
from rtckern.loops.optimise.registers import if_it_runs, with_carries_in_registers
from rtckern.ops import core

PART = 256  # trips
_LEAST_PARTS = 8
_MOST_STATES = 4  # Each takes a copy of the step.

# The keys of both are the registers that pass from trip to trip.
State = Mapping[Place, Place]  # where one copy of the state keeps each register's value
Steps = Mapping[Place, Node]  # each register's next value


class _NotLinear(Exception):
    pass


def in_parts(
    old: For, context: Context, lanes: Sequence[For] = (), before: Body = ()
) -> Body | None:
    """Return a loop in parts, or None unless it is a linear recurrence. It may stand within some
    parallel loops, the `lanes`, each of which sets some registers `before` it."""
    if old.count is None or usual(old.count) < _LEAST_PARTS * PART:
        return None
    inside = reduce(Context.within, lanes, context).beside(before)
    loads, loop, stores = with_carries_in_registers(old, inside)
    inside = inside.beside(loads)
    steps = _steps_of(loop, inside)
    parts = applied(Function.QUOTIENT, old.count + (PART - 1), PART)
    room = [size and upper_bound(size) for size in (parts, *(lane.count for lane in lanes))]
    if not steps or len(steps) > _MOST_STATES or not all(room):
        return None
    in_memory = inside._replace(shared=inside.shared - {place.buffer for place in steps})
    if exists(carried(loop, in_memory)):
        return None
    scan = _Scan(loop, steps, parts, lanes, tuple(filter(None, room)))
    try:
        maps = scan.finding_maps()
    except _NotLinear:
        return None
    runs, first = scan.running_parts(), (*before, *loads)
    starts = scan.finding_starts(first, context.beside([*maps, *runs]))
    return if_it_runs(loop, (*maps, *starts, *runs, *scan.ending(first, stores)), context)


def _steps_of(loop: For, context: Context) -> Steps | None:
    """Return each carried register's next value, in terms of what a trip starts with."""
    values: dict[Place, Node] = {}
    for number, store in enumerate(loop.body):
        if not isinstance(store, Store) or store.is_atomic:
            return None
        if store.place.buffer.is_register:
            reads = (node.attrs["place"] for node in toposort([store.value]) if node.op is ELEMENT)
            in_memory = {place.buffer for place in reads if not place.buffer.is_register}
            if not in_memory.isdisjoint(written_buffers(loop.body[:number])):
                return None
            values[store.place] = _with_values(store.value, values)
    steps = {place: x for place, x in values.items() if not context.is_private(place.buffer)}
    are_wide = all(x.buffer.dtype.kind in "fc" and not x.buffer.dtype.is_narrow for x in steps)
    return dict(zip(steps, merged(list(steps.values())), strict=True)) if are_wide else None


class _Scan:
    def __init__(
        self, loop: For, steps: Steps, parts: Linear, lanes: Sequence[For], room: tuple[Linear, ...]
    ) -> None:
        self._loop, self._steps, self._parts = loop, steps, parts
        self._lanes, self._room = lanes, room
        read = {node.attrs["place"] for node in toposort(steps.values()) if node.op is ELEMENT}
        self._shifts, self._starts, self._ends = map(self._arrays, ("shifts", "starts", "ends"))
        self._columns = {place: self._arrays("scales") for place in steps if place in read}

    def finding_maps(self) -> Body:
        def of_part(part: Linear) -> Iterator[Statement]:
            shift = self._registers()
            columns = {unit: self._registers() for unit in self._columns}
            trip = _assigned(shift, [_reading(shift, step) for step in self._steps.values()])
            yield from (Store(place, _number(0, place.buffer.dtype)) for place in shift.values())
            for unit, column in columns.items():
                trip += _assigned(column, [_linear_part(x, column) for x in self._steps.values()])
                for old, new in column.items():
                    yield Store(new, _number(int(old == unit), new.buffer.dtype))
            yield from self._trips_of(part, trip)
            yield from _copied(shift, self._at(self._shifts, part))
            for unit, column in columns.items():
                yield from _copied(column, self._at(self._columns[unit], part))

        return self._over_parts(of_part)

    def finding_starts(self, first: Body, context: Context) -> Body:
        """`first` loads the state. The recurrence over the parts may be cut into parts in turn."""
        state = self._registers()

        def through(part: Linear) -> Iterator[Statement]:
            def following(place: Place) -> Node:
                terms = (
                    _scaled(element(self._at(column, part)[place]), element(state[unit]))
                    for unit, column in self._columns.items()
                )
                return reduce(_sum, terms, element(self._at(self._shifts, part)[place]))

            yield from _copied(state, self._at(self._starts, part))
            yield from _assigned(state, list(map(following, state)))

        (loop,) = over([self._parts], lambda index: list(through(*index)), is_parallel=False)
        assert isinstance(loop, For)
        loop = replace(loop, origin=self._origin(how=""))
        before = _with_own_registers([*first, *_copied({x: x for x in state}, state)], first)
        body = in_parts(loop, context, self._lanes, before)
        return body or with_own_symbols(within_lanes(self._lanes, (*before, loop)))

    def running_parts(self) -> Body:
        def run(part: Linear) -> Iterator[Statement]:
            state = self._registers()
            yield from _copied(self._at(self._starts, part), state)
            yield from self._trips_of(part, moved(self._loop.body, state))
            yield from _copied(state, self._at(self._ends, part))

        return self._over_parts(run)

    def ending(self, first: Body, stores: Body) -> Body:
        """Take the final state from the last part, and write it back with the `stores`."""
        last = _copied(self._at(self._ends, self._parts - 1), {x: x for x in self._steps})
        body = _with_own_registers([*last, *stores], first)
        return with_own_symbols(within_lanes(self._lanes, body))

    def _over_parts(self, of_part: Callable[[Linear], Iterator[Statement]]) -> Body:
        (loop,) = over([self._parts], lambda at: within_lanes(self._lanes, (*of_part(*at),)))
        assert isinstance(loop, For)
        return with_own_symbols([replace(loop, origin=self._origin(how="as an associative scan"))])

    def _trips_of(self, part: Linear, trip: Sequence[Statement]) -> Body:
        assert self._loop.count is not None
        first, counter = part * PART, self._loop.counter
        count = applied(Function.LEAST, self._loop.count - first, PART)
        in_part = counter_to(count)
        body = substituted(trip, {counter: first + Linear.of(in_part)})
        # Only a loop with an origin has its loads made ahead of time.
        return (For(in_part, count, body, origin=self._origin(how="")),)

    def _origin(self, how: str) -> Origin | None:
        return self._loop.origin and self._loop.origin._replace(how=how, obstacle="")

    def _registers(self) -> State:
        return {place: Place(replace(place.buffer)) for place in self._steps}

    def _arrays(self, name: str) -> dict[Place, Buffer]:
        return {place: Buffer(name, place.buffer.dtype, self._room) for place in self._steps}

    def _at(self, arrays: Mapping[Place, Buffer], part: Linear) -> State:
        indices = part, *(Linear.of(lane.counter) for lane in self._lanes)
        return {place: Place(array, indices) for place, array in arrays.items()}


def _with_own_registers(body: Sequence[Statement], first: Body) -> Body:
    """Give a phase its own copy of each register that `first` sets, so that no lanes share one."""
    return moved(body, {Place(old): Place(replace(old)) for old in written_buffers(first)})


def _copied(source: State, target: State) -> list[Statement]:
    return [Store(target[place], element(source[place])) for place in source]


def _assigned(state: State, values: Sequence[Node]) -> list[Statement]:
    """Give all of a state's registers their next values at once."""
    waiting = {old: Place(replace(new.buffer)) for old, new in state.items()}
    return [*map(Store, waiting.values(), values), *_copied(waiting, state)]


def _with_values(root: Node, values: Mapping[Place, Node]) -> Node:
    def replaced(leaf: Node) -> Node:
        return values.get(leaf.attrs["place"], leaf) if leaf.op is ELEMENT else leaf

    return with_leaves(root, replaced)


def _reading(state: State, step: Node) -> Node:
    """Return a step that reads another copy of the state."""
    return _with_values(step, {old: element(new) for old, new in state.items()})


def _linear_part(step: Node, state: State) -> Node:
    """Return a step without the terms that do not come from the state."""
    linear: dict[Node, Node] = {}
    for node in toposort([step], lambda x: x.args[2:] if _is_scaled(x) else x.args):
        if node.op is ELEMENT and node.attrs["place"] in state:
            linear[node] = element(state[node.attrs["place"]])
        elif _is_scaled(node) and node.args[2] in linear:
            linear[node] = _scaled(*linear[node.args[2]].args)
        elif varying := [number for number, arg in enumerate(node.args) if arg in linear]:
            terms = _terms_of(node, varying)
            zero = _number(0, node.type.dtype)
            args = (linear.get(x, zero if n in terms else x) for n, x in enumerate(node.args))
            linear[node] = Node(node.op, tuple(args), node.attrs, node.type)
    return linear.get(step) or _number(0, step.type.dtype)


def _terms_of(node: Node, varying: Sequence[int]) -> Sequence[int]:
    """Return operands in which an op is jointly linear: both of a sum, or one of a product. Raise
    unless they include all the `varying` ones, which depend on the state."""
    op, dtypes = node.op, {value.type.dtype for value in (node, *node.args[-1:])}
    choices: Sequence[Sequence[int]] = ()
    if op in (core.ADD, core.SUB, core.NEGATION):
        choices = [range(len(node.args))]
    elif op is core.MUL:
        choices = [0], [1]
    elif op is core.FMA:
        choices = [0, 2], [1, 2]
    elif op is core.WHERE:
        choices = [[1, 2]]
    elif op in (core.DIV, CONVERT) and all(x.kind in "fc" and not x.is_narrow for x in dtypes):
        choices = [[0]]
    if not (terms := next((each for each in choices if set(varying) <= set(each)), None)):
        raise _NotLinear
    return terms


def _scaled(scale: Node, value: Node) -> Node:
    """Multiply a state by a part's scale. A state of 0 stays 0, even if the scale overflowed."""
    dtype = scale.type.dtype
    value, zero = converted(value, dtype), _number(0, dtype)
    is_zero = operation(core.EQUAL, dtype, value, zero, result=BOOL)
    return operation(core.WHERE, dtype, is_zero, zero, operation(core.MUL, dtype, scale, value))


def _is_scaled(node: Node) -> bool:
    """Tell whether it has the form that `_scaled` gives, which is linear despite its test."""
    if node.op is not core.WHERE:
        return False
    test, zero, product = node.args
    is_zero = zero.op is CONSTANT and zero.attrs["value"] == 0
    has_form = is_zero and test.op is core.EQUAL and product.op is core.MUL
    return has_form and test.args == (product.args[1], zero)


def _sum(a: Node, b: Node) -> Node:
    return operation(core.ADD, a.type.dtype, a, b)


def _number(value: int, dtype: DType) -> Node:
    return Node(CONSTANT, (), {"value": dtype.numpy.type(value).item()}, Type(dtype))
