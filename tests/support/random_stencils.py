"""Random stencil pipelines and time loops, whose every operation has NumPy's bits."""

import random

import numpy as np

from tests.support.helpers import with_source

_FIELDS = "u", "v", "w"
_SIZES = {1: [(700, 1500)], 2: [(20, 90), (130, 400)], 3: [(14, 30), (18, 45), (40, 140)]}


class _Writer:
    def __init__(self, seed):
        self.random = generator = random.Random(seed)
        self.rank = generator.choice([1, 2, 2, 2, 3])
        self.dtype = generator.choice(["float32", "float64"])
        # The grid's axes may have a batch before them, or channels on either side.
        self.before, self.after = generator.choice(
            [((), ())] * 4 + [((11,), ()), ((2,), ()), ((), (3,))]
        )

    def key(self, parts):
        return ", ".join([*":" * len(self.before), *parts])

    def axis(self):
        return len(self.before) + self.random.randrange(self.rank)

    def field(self):
        return self.random.choice(_FIELDS)

    def mean_of(self, terms):
        divisor = self.random.choice([len(terms), f"(scale + {len(terms)})"])
        return f"({' + '.join(terms)}) / {divisor}"

    def taps(self, name, margins):
        """Return a slice of an array that is short of its size by the margins."""
        starts = [self.random.randint(0, sum(pair)) for pair in margins]
        ends = [start - sum(pair) or "" for start, pair in zip(starts, margins, strict=True)]
        return f"{name}[{self.key(f'{a}:{b}' for a, b in zip(starts, ends, strict=True))}]"

    def margins(self):
        sides = [0, 1, 1, 1, 2] if self.rank < 3 else [0, 1, 1]
        return [self.random.choices(sides, k=2) for _ in range(self.rank)]

    def interior(self):
        margins, names = self.margins(), [*_FIELDS, "c"]
        terms = [
            self.taps(self.random.choice(names), margins) for _ in range(self.random.randint(2, 4))
        ]
        inside = self.key(f"{low}:{-high or ''}" for low, high in margins)
        return f"{self.field()}[{inside}] = {self.mean_of(terms)}"

    def rolled(self):
        shifts = [self.random.choice([-2, -1, 1, 1, 3]) for _ in range(2)]
        terms = [f"np.roll({self.field()}, {shift}, {self.axis()})" for shift in shifts]
        target = self.field() + self.random.choice(["", "[...]"])
        return f"{target} = {self.mean_of([*terms, self.field()])}"

    def padded(self):
        margins = self.margins()
        widths = [*[(0, 0)] * len(self.before), *map(tuple, margins), *[(0, 0)] * len(self.after)]
        mode = self.random.choice(["edge", "wrap", "reflect", "symmetric", "constant"])
        terms = [self.taps("p", margins) for _ in range(3)]
        padding = f"p = np.pad({self.field()}, {widths}, {mode!r})"
        return f"{padding}; {self.field()} = {self.mean_of(terms)}"

    def line_at(self, axis, position):
        return self.key(str(position) if n == axis else ":" for n in range(self.rank))

    def edge(self):
        axis, name = self.random.randrange(self.rank), self.field()
        edge, source = self.random.choice([(0, 1), (-1, -2), (0, -2), (-1, 1), (1, 3), (0, 9)])
        beside = f"{self.random.choice([name, name, 'c'])}[{self.line_at(axis, source)}]"
        value = self.random.choice([beside, f"0.5 * {beside} - 0.25", "0.75"])
        return f"{name}[{self.line_at(axis, edge)}] = {value}"

    def point(self):
        return self.key(str(self.random.randrange(-12, 12)) for _ in range(self.rank))

    def source(self):
        return f"{self.field()}[{self.point()}] += {self.random.choice(['signal[t]', '0.01 * t'])}"

    def probe(self):
        name = self.field()
        channel = ", 1" * len(self.after)
        point = self.point().replace(":", "1") + channel
        largest = f"np.abs({name} - {self.field()}).max()"
        return f"record[t] = {self.random.choice([f'{name}[{point}]', largest])}"

    def pointwise(self):
        a, b = self.field(), self.field()
        return self.random.choice(
            [
                f"{a} *= profile",
                f"{a}[c > 0.8] = 0.5",
                f"{a} = np.where({a} > {b}, {a} * c, {b})",
                f"{a} = {b}.copy()",
                f"{a} /= 1 + np.abs({b}).max()",
            ]
        )

    def channel(self):
        if not (self.after or self.before == (2,)):
            return self.interior()
        first, second = ("..., 0", "..., 1") if self.after else ("0", "1")
        axis = self.random.randrange(self.rank)
        return f"{self.field()}[{first}] = 0.5 * np.roll({self.field()}[{second}], 1, {axis})"

    def swap(self):
        a, b = self.random.sample(_FIELDS, 2)
        return f"{a}, {b} = {b}, {a}"

    def step(self):
        stencils = [self.interior, self.interior, self.rolled, self.padded]
        others = [
            self.edge,
            self.edge,
            self.source,
            self.probe,
            self.pointwise,
            self.swap,
            self.channel,
        ]
        kinds = [self.random.choice(stencils), *self.random.choices(stencils + others, k=3)]
        self.random.shuffle(kinds)
        return [kind() for kind in kinds]

    def arguments(self, steps, is_tiny):
        """Return new arguments. A tiny grid has an axis that is shorter than many halos."""
        sizes = [self.random.randint(*bounds) for bounds in _SIZES[self.rank]]
        sizes[-1] -= sizes[-1] % self.random.choice([1, 8])
        if is_tiny and self.rank > 1:
            sizes[self.random.randrange(self.rank)] = 13
        shape = (*self.before, *sizes, *self.after)
        generator = np.random.default_rng(self.random.randrange(1 << 30))
        order = self.random.choice("CCCF")
        u, v, w, c = (generator.random(shape).astype(self.dtype, order=order) for _ in range(4))
        profile = generator.uniform(0.5, 1, (sizes[-1], *[1] * len(self.after))).astype(self.dtype)
        signal, record = generator.random((2, steps)).astype(self.dtype)
        return u, v, w, c, profile, signal.copy(), record.copy(), 0.3, steps


def random_stencil(seed):
    """Return a function, its source, and what makes its arguments."""
    writer = _Writer(seed)
    lines = [
        "def solver(u, v, w, c, profile, signal, record, scale, steps):",
        "    for t in range(steps):",
        *(f"        {line}" for line in writer.step()),
        f"    return {writer.field()} + 1",
    ]
    source = "\n".join(lines) + "\n"
    return with_source(source, "solver"), source, writer.arguments
