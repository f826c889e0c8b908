"""Cut a very long body into functions, so that the compiler's time grows in step with it."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rtckern.codegen.library import identifiers

LONGEST_WHOLE = 1000  # statements
_SEGMENT = 250


class Statement(NamedTuple):
    """A statement outside all loops. A whole loop counts as one, which declares its carries."""

    line: int  # its first
    variables: list[tuple[str, str]]  # the type and the name of those that it declares


def in_segments(
    lines: Sequence[str], statements: Sequence[Statement], results: Collection[str]
) -> list[str]:
    """Return the lines as a series of functions. A variable that outlives its segment is kept in
    memory, where a shortage of registers would put it anyway. Each type has one array, because the
    compiler is slow with many names."""
    bounds = itertools.pairwise([*(statement.line for statement in statements), len(lines)])
    texts = [lines[first:end] for first, end in bounds]
    uses = [identifiers("\n".join(text)) for text in texts]
    types = {name: type for statement in statements for type, name in statement.variables}
    segment_of = {
        name: n // _SEGMENT
        for n, statement in enumerate(statements)
        for _, name in statement.variables
    }
    later = (
        name
        for n, used in enumerate(uses)
        for name in used
        if segment_of.get(name, n) < n // _SEGMENT
    )
    kept = {*later, *results}
    counts, arrays, places = Counter[str](), dict[str, str](), dict[str, str]()
    for name, type in types.items():
        if name in kept:
            places[name] = f"{arrays.setdefault(type, f'kept{len(arrays)}')}[{counts[type]}]"
            counts[type] += 1

    def fetch(name: str) -> str:
        return f"const {types[name]} {name} = {places[name]};"

    source = [f"{type} {name}[{counts[type]}];" for type, name in arrays.items()]
    for first in range(0, len(statements), _SEGMENT):
        body, at_hand = list[str](), set[str]()
        for number in range(first, min(first + _SEGMENT, len(statements))):
            declared = [name for _, name in statements[number].variables]
            at_hand.update(declared)
            body += [fetch(name) for name in uses[number] if name in places and name not in at_hand]
            body += [
                *texts[number],
                *(f"{places[name]} = {name};" for name in declared if name in places),
            ]
            at_hand.update(uses[number])
        parameters = ", ".join(f"{type}* {name}" for type, name in arrays.items())
        source += [f"called([&]({parameters}) {{", *(f"    {statement}" for statement in body)]
        source.append(f"}}, {', '.join(arrays.values())});")
    return source + [fetch(place) for place in places if place in results]
