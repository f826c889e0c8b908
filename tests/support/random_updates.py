"""Random loops that update parts of arrays, as solvers and recurrences do. They are exact."""

import random

import numpy as np

SHAPE = 7, 6

# In each, `t` is the counter of the loop, which stays below 5.
_PARTS = {
    "row": ["[t]", "[t + 1]", "[t - 1]", "[0]", "[-1]", "[-2 - t]", "[t, ::-1]"],
    "column": ["[:, t]", "[:, t + 1]", "[:, 0]", "[:, -1]", "[::-1, t]"],
    "element": ["[t, t]", "[t + 1, 0]", "[0, 0]", "[-1, t]"],
    "block": ["[t : t + 2, :3]", "[1:3, 1:4]", "[::4, ::2]", "[t + 1 : t + 3, 3:]"],
    "interior": ["[1:-1, 1:-1]", "[2:, 1:-1]", "[:-2, 1:-1]", "[1:-1, :-2]"],
    "gathered": ["[[t, 5]]", "[[6, t + 1]]", "[index]"],
}
_STATEMENTS = """
    {a} = {b} + {c}; {a} += {b}; {a} -= {b} * 3; {a} = t; {a} ^= {b} >> 1; {a} = {b};
    {a}, {b} = {b}.copy(), {a}.copy(); {a} += {x}.sum(dtype='i4'); {a} = {b} - {c}.max();
    kept.append({a}.copy()); kept.append({a} * 2); kept.append({a}); {x} = {y}.copy();
    {x}, {y} = {y}, {x}; np.add.at({x}, index, {y}[t]); {x}[t] = {y}[t - 1].cumsum(0, 'i4');
    {x}[{y} > 50] = -1; {x}[t] += {y}.max(0); {x} = {x} + {y}[t]
"""


def random_updates(seed):
    """Return the source of `program(x, y, index)`, for two int32 arrays of SHAPE."""
    chance = random.Random(seed)
    lines = [f"z = {chance.choice(['x.copy()', 'x + y', 'np.zeros_like(y)'])}", "kept = []"]
    for _ in range(chance.choice([1, 1, 2])):
        lines.append(f"for t in range({chance.choice(['5', '5', '1, 4', '4, -1, -1'])}):")
        lines += [f"    {_random_statement(chance)}" for _ in range(chance.randint(1, 5))]
    results = chance.choice(["z", "z", "x", "x + y", "z[2]", "z.sum(1, dtype='i4')"])
    lines.append(f"return {results}, *kept[::{chance.choice([1, 2, 4])}]")
    return "\n    ".join(["def program(x, y, index):", *lines])


def _random_statement(chance):
    parts = _PARTS[chance.choice(list(_PARTS))]
    main = chance.choice("xxzzy")
    words = {word: chance.choice([main, main, *"xyz"]) + chance.choice(parts) for word in "abc"}
    statement = chance.choice(_STATEMENTS.split(";")).strip()
    return statement.format(x=main, y=chance.choice("xyz"), **words)


def function_of(source):
    exec(source, scope := {"np": np})
    return scope["program"]
