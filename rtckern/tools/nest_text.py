"""Say how each of the user's loops runs within a kernel, and what kept it from a better way."""

from collections.abc import Iterator

from rtckern.ir.lines import Line
from rtckern.ir.nest.queries import bodies_of, team_within
from rtckern.ir.nest.statements import Body, For, Nest, Spread


def ways_of(nest: Nest) -> list[tuple[int, Line | None, str]]:
    """Return the depth, the line and the way of each loop, from the outermost."""
    depths: dict[tuple[Line | None, str], int] = {}
    for depth, loop, words in _ways(nest.body, nest.threads, 0):
        if loop.origin:
            line, how, obstacle, _ = loop.origin
            words += f", {how}" if how else ""
            words += f", because {obstacle}" if obstacle and not loop.is_parallel else ""
            depths.setdefault((line, words), depth)
    return [(depth, line, words) for (line, words), depth in depths.items()]


def _ways(body: Body, team: int, depth: int) -> Iterator[tuple[int, For, str]]:
    for statement in body:
        loops = statement.loops if isinstance(statement, Spread) else [statement]
        users = [loop for loop in loops if isinstance(loop, For) and loop.origin]
        for number, loop in enumerate(users):
            if isinstance(statement, Spread):
                words = "in parallel"
            else:
                words = "in a thread" if team == 1 else "in order, with barriers"
            yield depth + number, loop, words
        for inner in bodies_of(statement):
            yield from _ways(inner, team_within(statement, team), depth + len(users))
