"""Give a loop that may end early a count, since its gradient needs room for each trip.

One version of the loop only finds out how many trips are complete. Another takes just those, and so
has no way out. The host then takes the last trip, which ends the loop.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rtckern.ir.script import Branch, HostCall, Jump, Loop, Return, Scope, Step, each_step
from rtckern.loops.translate.variables import may_end_early


class Versions(NamedTuple):
    counting: Loop  # It leaves the number in its counter, if it ends early.
    complete: Loop  # It takes that number from the loop's `trips`.


def versions_of(loop: Loop) -> Versions | None:
    """Return None if the loop has no way out, or an inner loop has one."""
    steps = set(each_step(loop.body))

    def is_exit(step: Step) -> bool:
        is_jump_out = isinstance(step, Jump) and step.out_of not in steps
        return (
            is_jump_out or isinstance(step, Return) or (isinstance(step, HostCall) and step.raises)
        )

    inner = (step for step in steps if isinstance(step, Loop))
    if not any(map(is_exit, steps)) or any(map(may_end_early, inner)):
        return None
    way_out = Jump(Scope(live=frozenset([loop.counter])), "break", loop.line)
    counting, complete = (
        list(_with_exits(loop.body, is_exit, jump, {})) for jump in (way_out, None)
    )
    return Versions(
        replace(loop, body=counting, live_after=frozenset()),
        replace(loop, body=complete, count=loop.trips, live_after=loop.live),
    )


def _with_exits(
    steps: Sequence[Step],
    is_exit: Callable[[Step], bool],
    way_out: Jump | None,
    scopes: dict[Scope, Scope],
) -> Iterator[Step]:
    """Copy some steps, with one jump in the place of each path that leaves the loop. Without a
    jump, those paths are never taken."""

    def copied(body: Sequence[Step]) -> list[Step]:
        return list(_with_exits(body, is_exit, way_out, scopes))

    if any(map(is_exit, steps)):
        yield from filter(None, [way_out])
        return
    for step in steps:
        match step:
            case Branch():
                arms = step.if_true, step.if_false
                staying = [arm for arm in arms if way_out or not any(map(is_exit, arm))]
                if len(staying) == len(arms):
                    yield replace(step, if_true=copied(arms[0]), if_false=copied(arms[1]))
                elif staying:
                    yield from copied(staying[0])
            case Scope():
                scopes[step] = copy = Scope(live=step.live)
                copy.body = copied(step.body)
                yield copy
            case Jump():
                yield replace(step, out_of=scopes[step.out_of])
            case _:
                yield step
