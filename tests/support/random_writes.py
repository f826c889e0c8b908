"""Random NumPy programs of views, aliases, operators in place and mixed dtypes.

A program grows a line at a time, and keeps each line that NumPy runs. Its arithmetic is exact.
"""

import random
import warnings
from typing import NamedTuple

import numpy as np

DTYPES = "u1 u2 i1 i4 i8 f4 f8 c8".split()
SHAPES = (6,), (4, 4), (2, 3), (3, 1), (2, 2, 3), ()
LAYOUTS = "{}", "{}", "{}.T", "{}[..., ::-1]", "{}[..., 1:]"

_VIEWS = """{a}[{key}]; {a}[{key}]; {a}[{key}, {key}]; {a}[..., {key}]; {a}.T; {a}.reshape(-1);
    {a}.ravel(); {a}.reshape(2, -1); {a}.reshape(-1, order='F'); {a}[None]; {a}.squeeze(); {a};
    {a}; np.flip({a}); np.moveaxis({a}, 0, -1); {a}.real; {a}.imag; {a}.conj(); {a}[...];
    {a}.astype('{dtype}', copy=False); {a}.astype({a}.dtype, copy=False); np.split({a}, [1])[1];
    {a}[{b}.real.argmax() % len({a})]; {a}.diagonal()"""
_COPIES = """{a}.copy(); np.copy({a}); {a}.flatten(); {a}[[1, 0]]; {a}[np.array(0)]; +{a};
    np.zeros_like({a}); np.ones_like({a}, '{dtype}'); {a}.astype('{dtype}'); {a} + {b}; {a} * 2;
    {a}.real.max(); {a}.real.min(axis=0); np.where({a}.real > 2, 200, 100); np.roll({a}, 1)"""
_WRITES = """{a} {op}= {value}; {a} {op}= {value}; {a} {op}= {value}; {a}[{key}] {op}= {value};
    {a}[{key}] = {value}; {a}[..., {key}] = {value}; {a}[...] = {value}; {a}[[0, 1, 0]] {op}= 1;
    {a}[[1, 1]] = {b}[:2]; {a}[{a}.real > 3] = 1; {a}[...].fill(2); {a}.real = {value};
    {a}.imag = 3; np.add({a}, {value}, out={b}); np.negative({a}, out={a});
    np.add.at({a}, [0, 0], {value}); np.subtract.at({a}, [-1], {value});
    {a}[0], {a}[-1] = {a}[-1], {a}[0]"""
_KEYS = "0", "-1", "1", ":", "1:", ":-1", "::2", "::-1", ":1"


class Program(NamedTuple):
    source: str
    wholes: list[np.ndarray]  # the memory under the arguments
    arguments: list[str]  # each as an expression over `wholes`

    @property
    def function(self):
        scope = {"np": np}
        exec(self.source, scope)
        return scope["program"]

    @property
    def results(self):
        return self.source.rpartition("return ")[2].split(", ")

    def operands(self, place=np.copy):
        """Return fresh memory, and the arguments in it."""
        wholes = [place(whole) for whole in self.wholes]
        return wholes, [eval(argument, {"wholes": wholes}) for argument in self.arguments]

    def __str__(self):
        arrays = [f"{whole.dtype}{list(whole.shape)}" for whole in self.wholes]
        return f"{self.source}\n# on {self.arguments} of {arrays}"


def random_program(seed):
    chance = random.Random(seed)
    shape, wholes, arguments = chance.choice(SHAPES[:-1]), [], []
    for number in range(3):
        sizes = chance.choice([shape, shape, chance.choice(SHAPES)])
        values = [chance.randrange(7) for _ in range(int(np.prod(sizes)))]
        wholes.append(np.array(values, chance.choice(DTYPES)).reshape(sizes))
        # Now and then, two arguments are views of one array.
        base = chance.randrange(number + 1) if chance.random() < 0.1 else number
        layout = chance.choice(LAYOUTS) if wholes[base].ndim else "{}"
        arguments.append(layout.format(f"wholes[{base}]"))

    names, lines = ["x", "y", "z"], []
    for _ in range(200):
        if len(lines) == 8:
            break
        line = _random_line(chance, names)
        program = Program(_source([*lines, line], names), wholes, arguments)
        if _runs_exactly(program):
            lines.append(line)
            names += [line.partition(" = ")[0]] if line.startswith(f"v{len(names)} =") else []
    return Program(_source(lines, chance.sample(names, min(len(names), 4))), wholes, arguments)


def _random_line(chance, names):
    def name():
        return chance.choice([*names, *names[-2:] * 2])

    kind = chance.choice([_VIEWS, _VIEWS, _COPIES, _WRITES, _WRITES, _WRITES])
    line = chance.choice(kind.split(";")).strip()
    while "{key}" in line:
        line = line.replace("{key}", chance.choice(_KEYS), 1)
    value = chance.choice([name(), name(), f"{name()}[::-1]", "3", "0.5", "np.uint16(100)"])
    words = {"a": name(), "b": name(), "op": chance.choice("++-*"), "dtype": chance.choice(DTYPES)}
    line = line.format(value=value, **words)
    return line if kind is _WRITES else f"v{len(names)} = {line}"


def _source(lines, results):
    return "\n    ".join(["def program(x, y, z):", *lines, f"return {', '.join(results)}"])


def _runs_exactly(program):
    """A float that no integer dtype holds converts differently on each machine, so lines that make
    large floats, or that NumPy warns of, are left out."""
    lines = program.source.split("\n    ")
    source = "\n    ".join([*lines[:-1], "return locals()"])
    try:
        with warnings.catch_warnings(action="error"):
            values = program._replace(source=source).function(*program.operands()[1]).values()
    except (TypeError, ValueError, IndexError, ArithmeticError, AttributeError, Warning):
        return False
    floats = [np.asarray(value) for value in values if np.asarray(value).dtype.kind in "fc"]
    return all(((values.real >= 0) & (abs(values) < 100)).all() for values in floats)
