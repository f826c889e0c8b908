"""Choose each op's math by the precision that its users need."""

from collections.abc import Sequence

from rtckern.graph.program import Result, Step


def with_quick_math(steps: Sequence[Step], results: Sequence[Result]) -> tuple[Step, ...]:
    """Use an op's quick code where only a narrow float is made from its result.

    Quick code is off by a few parts in 100,000. Products and selections keep that error small;
    a subtraction, a comparison or another function could amplify it, so those get exact operands.
    """
    exact = {result.step for result in results if not result.dtype.is_narrow}
    chosen = list(steps)
    for place, step in reversed(list(enumerate(steps))):
        if place not in exact and step.quick:
            chosen[place] = step._replace(code=step.quick)
        if not step.rounds and (place in exact or not step.carries_error):
            exact.update(step.reads)
    return tuple(chosen)
