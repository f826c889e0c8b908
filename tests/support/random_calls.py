"""Random expressions, dtypes, views and aliasing, with NumPy's answer for each."""

import operator
from dataclasses import dataclass

import numpy as np

import rtckern as rk
from tests.support.helpers import BF16, REALS, assert_same, sample

_OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "&": operator.and_, "^": operator.xor,
    ">>": operator.rshift, "<": operator.lt, "==": operator.eq,
}  # fmt: skip
_SIZES = [1, 2, 3, 4, 7, 8, 16, 17, 32, 49, 64, 65, 130]
_GUARD = 32  # elements on either side of every array


@dataclass
class Term:
    """`values` are float32 where `dtype` is 16-bit, as they are inside a kernel."""

    text: str
    values: np.ndarray
    dtype: np.dtype

    def rounded(self):
        return self.values.astype(self.dtype)


def _widen(values):
    return values.astype("f4") if values.dtype in (BF16, np.float16) else values


def _apply(text, function, terms, *, rounds=False):
    """NumPy's own result for a pair or one of terms and Python scalars."""
    dtypes = [term.dtype for term in terms if isinstance(term, Term)]
    if BF16 in dtypes:  # it promotes as float16 does, and with float16 to float32
        stand_in = np.dtype("f4" if np.float16 in dtypes else "f2")
        empties = [
            np.empty(0, stand_in if term.dtype == BF16 else term.dtype)
            if isinstance(term, Term)
            else term
            for term in terms
        ]
    else:
        empties = [np.empty(0, term.dtype) if isinstance(term, Term) else term for term in terms]
    dtype, common = function(*empties).dtype, np.result_type(*empties)
    if BF16 in dtypes:
        dtype, common = (BF16 if given == np.float16 else given for given in (dtype, common))
    values = [
        (term.rounded() if rounds else term.values) if isinstance(term, Term) else term
        for term in terms
    ]
    if rounds and common in (BF16, np.float16):
        values = [np.asarray(value).astype(common) for value in values]
    elif dtype in (BF16, np.float16):
        values = [
            value if isinstance(value, int | float) else value.astype("f4") for value in values
        ]
    values = [_widen(value) if isinstance(value, np.ndarray) else value for value in values]
    return Term(text, np.asarray(function(*values)), dtype)


def _grow(random, terms):
    a, b, c = (random.choice(terms) for _ in range(3))
    match random.choice(["operator"] * 4 + ["scalar", "unary", "extreme", "where", "cast"]):
        case "operator" | "scalar" as kind:
            symbol = random.choice(list(_OPERATORS))
            b = random.choice([2, 3, 0.25, 1.7]) if kind == "scalar" else b
            text = f"({a.text} {symbol} {getattr(b, 'text', b)})"
            return _apply(text, _OPERATORS[symbol], [a, b], rounds=symbol in ("<", "=="))
        case "unary":
            name = random.choice(["abs", "negative", "sqrt", "floor", "square", "isnan"])
            return _apply(f"{name}({a.text})", getattr(np, name), [a])
        case "extreme":  # adding 0 settles the sign of a zero, which is free
            text = f"(maximum({a.text}, {b.text}) + 0)"
            return _apply(text, lambda x, y: np.maximum(x, y) + 0, [a, b])
        case "where":
            text = f"where({c.text}, {a.text}, {b.text})"
            term = _apply(text, lambda x, y: np.where(c.values if x.size else True, x, y), [a, b])
            return Term(text, term.values, term.dtype)
    dtype = np.dtype(random.choice(["f2", "f4", "f8", "?"]))
    return Term(f"astype({a.text}, '{dtype.name}')", _widen(a.values.astype(dtype)), dtype)


class Buffer:
    """The same memory on the host and on the device, with guards, and a random view of it."""

    def __init__(self, random, shape, dtype, *, is_plain=False):
        """A plain view is in C order and has no gaps, but may still start anywhere."""
        steps = [1 if is_plain else random.choice([1, 1, 1, 1, 1, 2, -1]) for _ in shape]
        order = list(range(len(shape)))
        if not is_plain and random.random() < 0.3:
            random.shuffle(order)
        extents = [
            size * abs(step) + (0 if is_plain else random.choice([0, 0, 0, 0, 1, 8]))
            for size, step in zip(shape, steps, strict=True)
        ]
        start, size = _GUARD + random.choice([0, 0, 0, 1, 3]), int(np.prod(extents))
        self.host = sample(start + size + _GUARD, dtype, random.getrandbits(32))
        self.device = rk.to_device(self.host)

        def view(flat, shift=0):
            block = flat[start + shift :][:size].reshape([extents[axis] for axis in order])
            block = block.transpose(np.argsort(order).tolist()) if shape else block
            cut = block[(*(slice(None, None, step) for step in steps), ...)]
            return cut[(*map(slice, shape), ...)]

        self.view = view


def check_random_call(random):
    shape = [random.choice(_SIZES) for _ in range(random.choice([1, 2, 2, 2, 3, 3, 4]))]
    while np.prod(shape) > 40_000:
        shape.pop(0)
    shape = [random.choice(_SIZES) * 37 + random.randrange(3)] if len(shape) == 1 else shape
    dtypes = random.choices([*REALS, BF16, np.dtype("f4"), np.dtype("f2")], k=2)
    buffers = []
    for number in range(random.randint(1, 3)):
        sizes = shape if not number else [1 if random.random() < 0.2 else size for size in shape]
        sizes = sizes[random.choice([0, 0, 0, 1, len(sizes)]) :] if number else sizes
        buffers.append(Buffer(random, sizes, random.choice(dtypes)))
    terms = [
        Term(f"x{n}", _widen(b.view(b.host).copy()), b.host.dtype) for n, b in enumerate(buffers)
    ]
    with np.errstate(all="ignore"):
        for _ in range(random.randint(1, 6)):
            try:
                terms.append(_grow(random, terms[-3:] + terms[: len(buffers)]))
            except TypeError:  # NumPy refuses these dtypes
                continue
        outputs = terms[-random.choice([1, 1, 2]) :]
        expected = [term.rounded() for term in outputs]

    operands = [buffer.view(buffer.device) for buffer in buffers]
    targets = [
        _random_target(random, term, buffers[0], is_first=not n) for n, term in enumerate(outputs)
    ]
    outs = tuple(
        None if target is None else target[0].view(target[0].device, target[1])
        for target in targets
    )
    text = ", ".join(term.text for term in outputs)
    results = rk.fuse(text, args=[f"x{n}" for n in range(len(buffers))])(*operands, out=outs)
    results = results if isinstance(results, tuple) else (results,)
    layouts = [(str(operand.dtype), operand.shape, operand.strides) for operand in operands]
    what = f"{text} on {layouts} into {outs}"
    for result, wanted, target in zip(results, expected, targets, strict=True):
        if target is None:
            assert_same(result, wanted, what=what)
        else:
            target[0].view(target[0].host, target[1])[...] = wanted
    for buffer in [*buffers, *(target[0] for target in targets if target)]:
        assert_same(buffer.device, buffer.host, what=what)


def _random_target(random, term, first, *, is_first):
    """None to allocate, else a buffer and a shift within it: a new one, or an operand's."""
    if is_first and term.dtype == first.host.dtype and random.random() < 0.6:
        return first, random.choice([0, 0, 1, -2, 16])
    return (Buffer(random, term.values.shape, term.dtype), 0) if random.random() < 0.8 else None


def _random_shape(random, most):
    """Sizes are log-uniform, so that short rows come up as often as long ones."""
    shape = []
    for _ in range(random.choice([1, 2, 2, 2, 3, 3])):
        size = round(max(most // int(np.prod(shape)), 1) ** random.random())
        shape.append(random.choice([size, size, size, -(-size // 16) * 16]))
    shape[-1] = max(most // int(np.prod(shape[:-1])) - random.randrange(3), 1)
    return random.sample(shape, len(shape))


def check_random_layout(random):
    """A fixed expression on arrays that are large enough for every loop's edges and corners."""
    shape, dtype = _random_shape(random, 120_000), random.choice(["u1", "u1", "i2", "f4"])
    a, b, out = (Buffer(random, shape, dtype) for _ in range(3))
    out = random.choice([out, out, out, b])
    views = [buffer.view(buffer.device) for buffer in (a, b, out)]
    is_alone = random.random() < 0.3
    rk.sub(views[0], 1 if is_alone else views[1], out=views[2])
    np.subtract(a.view(a.host), 1 if is_alone else b.view(b.host), out=out.view(out.host))
    assert_same(out.device, out.host, what=str([(view.shape, view.strides) for view in views]))


def check_random_reduction(random):
    """On whole numbers, whose sums are exact in any order."""
    shape = _random_shape(random, random.choice([3000, 150_000]))
    axes = tuple(axis for axis in range(len(shape)) if random.random() < 0.5) or (0,)
    dtype = random.choice(["u1", "u1", "i2", "i4"])
    is_plain = random.random() < 0.6
    a = Buffer(random, shape, dtype, is_plain=is_plain)
    other = [size if random.random() < 0.6 else 1 for size in shape]
    b = Buffer(random, other, dtype, is_plain=is_plain)
    values = a.view(a.host) - b.view(b.host)
    text, expected = random.choice(
        [
            (f"amax(a - b, {axes})", values.max(axes)),
            (f"sum(a - b, {axes})", values.sum(axes)),
            (f"sum(astype((a - b) & 7, 'float32'), {axes})", (values & 7).sum(axes, "f4")),
        ]
    )
    out = Buffer(random, expected.shape, expected.dtype, is_plain=is_plain)
    views = [buffer.view(buffer.device) for buffer in (a, b, out)]
    rk.apply(text, views[:2], out=views[2])
    out.view(out.host)[...] = expected
    assert_same(
        out.device, out.host, what=f"{text} on {[(view.shape, view.strides) for view in views]}"
    )
