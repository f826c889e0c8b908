"""Seeded random loop nests, with dependences that are easy to miss.

They compute with int64, whose sums are exact in any order. Counters stay two away from the ends of
an axis, so every index is in range. Each loop has a bound.
"""

import random

import numpy as np

from tests.support.helpers import with_source

_HEAD = """def nest(a, b, v, w, index):
    n = len(v)
    s, t, k, h, work = v[0], 0, 1, w * 2, w * 3
"""
_TAIL = "    return s, t, k, h\n"


def random_nest(seed):
    """Return the function and its source."""
    source = _HEAD + "".join(f"    {line}\n" for line in _Writer(seed).loop([])) + _TAIL
    return with_source(source, "nest"), source


def arguments_for(seed, size):
    generator = np.random.default_rng(seed)
    a, b = generator.integers(-9, 10, (2, size, size))
    v, w = generator.integers(-9, 10, (2, size))
    return a, np.asfortranarray(b), v, w, generator.integers(-size, size, size)


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.has_work_array = self.random.choice, seed % 5 == 4
        # A nest that writes few arrays is more likely to have parallel loops.
        self.targets = self.random.sample("abvw", self.pick([1, 1, 2, 4]))
        self.offsets = self.pick([[0], [0, 0, 0, -1], [0, 0, 1], [0, 0, -1, 1, -2, 2]])

    def loop(self, counters):
        counter, outer = "ijm"[len(counters)], counters[-1:]
        ranges = ["2, n - 2"] * 4 + ["n - 3, 1, -1", "2, n - 2, 2"]
        ranges += [each for i in outer for each in (f"2, {i}", f"{i}, n - 2", f"{i} + 1, n - 2")]
        head = [f"for {counter} in range({self.pick(ranges)}):"]
        if self.random.random() < 0.08:
            head = [f"{counter} = 1", f"while {counter} < n - 3:", f"    {counter} += 1"]
        return head + self.body([*counters, counter])

    def body(self, counters):
        count = self.pick([1, 1, 1, 2, 2, 3])
        return [f"    {line}" for _ in range(count) for line in self.statement(counters)]

    def through_a_work_array(self, counters):
        """Return lines that read a local array, all of which they may have written first."""
        span, at = self.span(counters), self.pick(counters)
        first = self.pick(
            [f"work[:] = {self.line(counters, lambda: ':')}"] * 2 + [f"work[1] = {at}"] * 2
        )
        start, read = self.pick([1, 2, 2, 2, 3]), self.pick(["q - 1"] * 4 + ["q", "q - 2", "q + 1"])
        return [
            first,
            f"for q in range({start}, n - {self.pick([2, 2, 3])}):",
            f"    work[q] = work[{read}] + {self.element([*counters, 'q'])}",
            f"{self.element(counters, self.pick(self.targets))} += work[{span()}].sum()",
        ]

    def statement(self, counters):
        if self.has_work_array and self.random.random() < 0.5:
            return self.through_a_work_array(counters)
        kind = self.random.random()
        if kind < (0.45, 0.12, 0)[len(counters) - 1]:
            return self.loop(counters)
        if self.random.random() < 0.14:
            lines = [f"if {self.condition(counters)}:"]
            if self.random.random() < 0.3:
                return [*lines, f"    {self.pick(['break', 'continue', 'continue', 'return s'])}"]
            lines += [f"    {line}" for line in self.assignment(counters)]
            if self.random.random() < 0.4:
                lines += ["else:", *(f"    {line}" for line in self.assignment(counters))]
            return lines
        return self.assignment(counters)

    def assignment(self, counters):
        kind, operator = self.random.random(), self.pick(["=", "=", "+=", "+=", "-="])
        target, scalar = self.pick(self.targets), self.scalar(counters)
        if kind < 0.4:
            return [f"{self.element(counters, target)} {operator} {scalar}"]
        if kind < 0.7:
            span = self.span(counters)
            line = self.line(counters, span, target)
            return [f"{line} {operator} {self.vector(counters, span)}"]
        first, second = (self.element(counters, target) for _ in range(2))
        whole, at = self.line(counters, lambda: ":", target), self.position(counters)
        return self.pick(
            [
                [f"s += {scalar}"],
                [f"t {operator} {scalar}"],
                [f"s = max(s, {scalar})"],
                [f"c = {scalar}", "if c < t:", "    t = c"],
                ["k = (3 * k + 1) % n", f"{first} += v[k]"],
                [f"{first}, {second} = {second}, {first}"],
                [f"{first} = max({first}, {scalar})"],
                [f"h = 2 * h + {self.vector(counters, lambda: ':')}", f"{whole} = h"],
                [f"h[{at}] += {scalar}"],
                [f"line = {whole}", f"line[{at}] {operator} {scalar}"],
                [f"old = {whole}.copy()", f"{first} = {scalar}", f"s += old[{at}]"],
                [f"line = {whole}", f"line[line > {scalar}] -= 3"],
                [f"np.add.at({whole}, index, {scalar})"],
                [f"{whole}[index] = {self.vector(counters, lambda: ':')}"],
                [f"{whole} = np.roll({self.line(counters, lambda: ':')}, 1)"],
                [f"{whole} = np.cumsum({self.line(counters, lambda: ':')})"],
            ]
        )

    def condition(self, counters):
        i, j = self.pick(counters), self.pick(counters)
        tests = [
            f"{self.element(counters)} > 2",
            f"{i} % 3 == 0",
            f"{i} + 1 < {j} + 2",
            f"{i} != 4",
        ]
        return self.pick([*tests, f"{tests[0]} and {tests[1]}"])

    def position(self, counters):
        i, offset = self.pick([*counters, counters[-1]]), self.pick(self.offsets)
        rare = [f"index[{i}]", f"n - 1 - {i}", f"{i} - 3", f"{i} // 2", "0", "-1"]
        return self.pick(rare) if self.random.random() < 0.12 else f"{i} + {offset}"

    def element(self, counters, name=None):
        name = name or self.pick("abvw")
        if name in "vw":
            return f"{name}[{self.position(counters)}]"
        rows = counters[:1] if self.random.random() < 0.7 else counters
        return self.pick(["{}[{}, {}]"] * 4 + ["{}[{}][{}]"]).format(
            name, self.position(rows), self.position(counters)
        )

    def span(self, counters):
        """Return a function that gives slices of one length."""
        i = self.pick(counters)
        start, stop = self.pick([("2", "n - 2")] * 3 + [("2", i), (i, "n - 2"), (i, f"{i} + 1")])
        return lambda: "{0} + {2}:{1} + {2}".format(start, stop, self.pick(self.offsets))

    def line(self, counters, span, name=None):
        name = name or self.pick("abvw")
        if name in "vw":
            return f"{name}[{span()}]"
        parts = [self.position(counters), span()]
        if name != "a" and self.random.random() >= 0.5:
            parts.reverse()
        return f"{name}[{', '.join(parts)}]"

    def vector(self, counters, span):
        first, second = (self.line(counters, span) for _ in range(2))
        element = self.element(counters)
        return self.pick([f"{first} + {second}", f"{first} * {element}", f"{first}[::-1] + 1"])

    def scalar(self, counters):
        first, second, span = self.element(counters), self.element(counters), self.span(counters)
        return self.pick(
            [f"{first} + {second}"] * 3
            + [f"{first} * {second}", f"{first} + {counters[-1]}", f"{first} + {self.pick('st')}"]
            + [f"{self.line(counters, span)} @ {self.line(counters, span)}"] * 2
            + [f"{self.line(counters, lambda: ':')}.{self.pick(['max', 'argmin', 'sum'])}()"]
        )
