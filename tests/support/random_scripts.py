"""Seeded random functions of nested loops, branches, early exits, aliases and writes.

Their arrays hold small whole numbers, so every result is exact. Each loop has a bound.
"""

import random

from tests.support.helpers import with_source

ARRAYS, NUMBERS = ("x", "y", "u", "v"), ("s", "t")
_HEAD = """def helper(a, limit):
    for j in range(len(a)):
        if a[j] > limit:
            return j
        a[j] += 1
    return 0

def program(x, y, n):
    u, v, s, t, k, rows = x.copy(), np.zeros(len(y)), 0.0, x[0], 1, []
"""


def random_script(seed):
    """Return the function and its source."""
    lines = _Writer(seed).block(1, [], 5)
    source = _HEAD + "\n".join([*lines, "    return u + v, s + t, k, np.array(rows)\n"])
    return with_source(source), source


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def block(self, depth, counters, most=3):
        count = self.random.randint(most // 2, most)
        return [line for _ in range(count) for line in self.statement(depth, counters)]

    def statement(self, depth, counters):
        pad, kind = "    " * depth, self.random.random() + (depth > 3)
        if kind < 0.2:
            lines = [f"{pad}if {self.condition(counters)}:", *self.block(depth + 1, counters)]
            if self.random.random() < 0.4:
                return [*lines, f"{pad}else:", *self.block(depth + 1, counters)]
            exits = ["return u, s"] + ["break", "continue"] * 2 * bool(counters)
            return lines + [f"{pad}    {self.pick(exits)}"] * (self.random.random() < 0.5)
        if kind < 0.4 and len(counters) < 2:
            i = f"i{depth}"
            counts = ["2", "n", f"{self.index(counters)}", "n, 0, -1"] + ["34"] * (not counters)
            head = [f"{pad}for {i} in range({self.pick(counts)}):"]
            if self.random.random() < 0.3:
                test = f"{i} < 4 and ({self.condition(counters)})"
                head = [f"{pad}{i} = 0", f"{pad}while {test}:", f"{pad}    {i} += 1"]
            return [*head, *self.block(depth + 1, [*counters, i])]
        return [pad + self.assignment(counters)]

    def assignment(self, counters):
        (a, b), number = self.random.sample(ARRAYS, 2), self.number(counters)
        i, local = self.index(counters), self.pick(ARRAYS[2:])
        return self.pick(
            [
                f"{a}[{i}] = {number}",
                f"{a}[{i}:] += {number}",
                f"{a}[:{i}] = {b}[::-1][:{i}]",
                f"{a} -= {b} % 3",
                f"{a}[{a} > {b}] -= 2",
                f"{local} = ({a} + {b} * {number}) % 11",
                f"{local} = {a}",
                f"{a}, {b} = {b}, {a}",
                f"{self.pick(NUMBERS)} = ({self.pick(NUMBERS)} + {number}) % 7",
                f"k = (k * 3 + {i}) % 5",
                f"k = helper({a}, {number})",
                f"rows.append({a}[{i}])",
            ]
        )

    def index(self, counters):
        on_device = f"int({self.pick(ARRAYS)}[1]) % 6"
        return self.pick(["2", "k", on_device, *(f"{i} % 6" for i in counters * 2)])

    def number(self, counters):
        array = self.pick(ARRAYS)
        item, total = f"{array}[{self.index(counters)}] % 5", f"{array}.sum() % 4"
        return self.pick(["1", "k", item, total, *NUMBERS, *counters])

    def condition(self, counters):
        simple = [f"{self.number(counters)} {self.pick('<>')} {self.pick('123')}" for _ in "ab"]
        return self.pick([*simple, " and ".join(simple), " or not ".join(simple)])
