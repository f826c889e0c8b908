"""Seeded random recurrences, with array statements before, between and after them.

Some statements reach into other lanes or other trips, and the arrays may be square, so that only
their dependences tell which axis is which. They compute with int64, which is exact.
"""

import random

import numpy as np

from tests.support.helpers import with_source

_HEAD = "def section(a, b, c, v, w):\n    n = len(w)\n    h, k = v * 2, 1\n"


def random_section(seed):
    """Return the function and its source. Time runs along the first axis or the second."""
    lines = _Writer(seed).lines()
    source = _HEAD + "".join(f"    {line}\n" for line in lines)
    return with_source(source, "section"), source


def arguments_for(seed, steps, lanes):
    generator = np.random.default_rng(seed)
    shape = (lanes, steps) if _is_along_rows(seed) else (steps, lanes)
    a, b, c = generator.integers(-9, 10, (3, *shape))
    return a, b, c, generator.integers(-9, 10, lanes), generator.integers(-9, 10, steps)


def _is_along_rows(seed):
    return seed % 3 == 0


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.is_along_rows = self.random.choice, _is_along_rows(seed)
        self.arrays, self.targets = [*"abc"], ["c"] if self.is_rare(0.3) else []

    def is_rare(self, chance=0.06):
        return self.random.random() < chance

    def at(self, name, time, lanes=":"):
        return f"{name}[{lanes}, {time}]" if self.is_along_rows else f"{name}[{time}, {lanes}]"

    def lines(self):
        lines = [self.new_array(is_target=True)]
        for _ in range(self.pick([1, 1, 2])):
            lines += [self.statement() for _ in range(self.pick([0, 1, 2, 3]))]
            lines += self.loop()
        lines += [self.statement() for _ in range(self.pick([0, 1, 2]))]
        results = [self.whole(), self.arrays[-1], self.at(self.targets[-1], -1), "h", "n", "k"]
        return [*lines, f"return {', '.join(self.random.sample(results, self.pick([1, 2, 3])))}"]

    def new_array(self, is_target):
        value = self.pick(["np.zeros_like(a)", f"{self.pick(self.arrays)}.copy()", self.whole()])
        self.arrays.append(name := f"x{len(self.arrays)}")
        self.targets += [name] * is_target
        return f"{name} = {value}"

    def whole(self):
        first, second = self.pick(self.arrays), self.pick(self.arrays[-2:])
        by_time, by_lane = ("w", "h[:, None]") if self.is_along_rows else ("w[:, None]", "h")
        if self.is_rare(0.12):
            return f"{first} + {self.pick([self.at(second, '::-1'), self.at(second, ':', '::-1')])}"
        return f"{second} {self.pick('+-*')} {self.pick([first, first, by_time, by_lane, 3])}"

    def statement(self):
        target, source = self.pick(self.targets), self.pick(self.arrays)
        if self.is_rare(0.4):
            return self.new_array(is_target=self.is_rare(0.5))
        if self.is_rare():
            return f"{self.at(target, ':', '1:')} += {self.at(source, ':', ':-1')}"
        return self.pick(
            [
                f"{self.at(target, self.pick([0, 0, 1, -1]))} = {self.at(source, 0)} + h",
                f"{self.at(target, '1:')} -= {self.at(source, ':-1')}",
                f"{target} += {source}",
                f"h = h + {self.at(source, self.pick([0, 2, -1]))}",
            ]
        )

    def loop(self):
        ranges = {
            "range(n)": [0],
            "reversed(range(n))": [0],
            "range(1, n)": [0, -1, -1],
            "range(n - 2, -1, -1)": [0, 1, 1],
            "range(2, n - 1)": [0, -1, -2, 1],
            "range(5, n - 3)": [0, -5, -1, 3],
        }
        head = self.pick([*ranges])

        def line(name=None):
            lanes = "::-1" if self.is_rare(0.02) else ":"
            name = name or self.pick(self.arrays)
            return self.at(name, f"t + {self.pick(ranges[head])}", lanes)

        body = []
        for _ in range(self.pick([1, 1, 2])):
            target = self.pick(self.targets)
            own, before = self.at(target, "t"), self.at(target, "t - 1")
            body += self.pick(
                [
                    [f"{own} = {line(target)} * {self.pick([line(), 'w[t]', 3])} + {line()}"],
                    [f"{line(target)} -= {line(target)} + {line()}"],
                    [f"h = h * 3 + {line()}", f"{own} = h"],
                    [f"h += {line()}", f"{own} += h"],
                    [f"{own} += {line(target)} * k", "k = (k * 3 + t) % 5", f"h -= {line()} * k"],
                    [
                        f"{own} -= {line(target)}",
                        "if w[t].real > 0:",
                        "    k += 1",
                        "else:",
                        "    h += k",
                    ],
                    ["if t > 0:", f"    {own} = {before} + {line()}"],
                ]
            )
        return [f"for t in {head}:", *(f"    {each}" for each in body)]
