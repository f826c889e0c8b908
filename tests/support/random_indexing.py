"""Random programs with views, gathers, scans and writes, against NumPy.

They are polynomials, so integers give exact values, and a step along the imaginary axis gives
exact derivatives.
"""

from unittest import mock

import numpy as np

import rtckern as rk
from rtckern.schedule import stencil
from rtckern.schedule.tuning import tune
from tests.support.helpers import assert_same, host, on_device, sample
from tests.support.random_calls import Buffer

_SIZES = [1, 2, 3, 4, 6, 8, 9, 16, 33, 48]
_PAD_MODES = ["constant", "edge", "wrap", "reflect", "symmetric"]
_MOST_ELEMENTS = 30_000

# The operands that hold indices: any integers, and 0, 1, 2, ...
INDICES = np.random.default_rng(0).integers(-1000, 1000, (3, 8)), np.arange(64)


def _slice(random, size):
    ends = [
        random.choice(["", random.randint(-size - 1, size + 1), 1, -1, size // 2]) for _ in "ab"
    ]
    start, stop = ends if random.random() < 0.3 else random.choice([(ends[0], ""), ("", ends[1])])
    return f"{start}:{stop}:{random.choice(['', '', '', '', 2, 3, -1, -2])}"


def _key(random, shape, *, arrays=0.0, is_unique=False):
    parts = []
    for size in shape:
        choice = random.random()
        if size and choice < arrays:
            unique = f"(r[:{min(size, 3)}] + i[0, 0]) % {size}"
            others = [f"i[0, :3] % {2 * size} - {size}", f"i[:2, 3:4] % {size}", "[0, -1, 0]"]
            parts.append(unique if is_unique else random.choice([unique, *others]))
        elif size and choice > 0.85:
            parts.append(str(random.randrange(-size, size)))
        else:
            parts.append(random.choice([":", _slice(random, size), _slice(random, size)]))
    if random.random() < 0.2:
        parts.insert(random.randint(0, len(parts)), "None")
    if random.random() < 0.3:
        at = random.randint(0, len(parts))
        parts[at : at + random.randint(0, 2)] = ["..."]
    return ", ".join(parts)


def _factors(random, count):
    sizes = []
    while count > 1 and len(sizes) < 3:
        sizes.append(random.choice([n for n in range(1, count + 1) if count % n == 0]))
        count //= sizes[-1]
    return (*sizes, count)


def _value(random, a, b, array):
    shape, rank = array.shape, array.ndim
    axis, other = random.randrange(rank), random.randrange(rank)
    size = shape[axis]
    widths = [(random.choice([0, 1, 1, 2, 11]), random.choice([0, 1, 3])) for _ in shape]
    modes = ["wrap" if size else "clip", "clip"]  # NumPy never ends wrapping round an empty axis
    row = [n if k == axis else 1 for k, n in enumerate([random.choice([1, 1, 4])] * rank)]
    return random.choice(
        [
            *[f"{a} + {b}", f"{a} * {b}", f"{a} - 2 * {a}[{_key(random, shape)}]", f"{a} * 3"] * 2,
            *[f"{a}[{_key(random, shape)}]"] * 3,
            f"{a}[{_key(random, shape, arrays=0.5)}]",
            f"{a}.transpose({random.sample(range(rank), rank)})",
            *[f"{a}.copy().reshape({_factors(random, array.size)})"] * 2,
            f"np.roll({a}, {random.randint(-9, 9)}, {random.choice([axis, axis, None])}) - {a}",
            f"np.pad({a}, {widths}, {random.choice(_PAD_MODES)!r})",
            f"np.concatenate([{a}, {b}], {axis})",
            f"np.concatenate(np.split({a}, [{size // 2}], {axis})[::-1], {axis})",
            f"np.stack([{a}, {b} * 2, -{a}], {random.randint(0, rank)})",
            f"np.diff({a}, {random.randint(1, 2)}, {axis})",
            f"np.repeat({a}, 2, {axis})",
            f"np.tile({a}, (2, 1))",
            f"np.tril({a}, {random.randint(-2, 2)})",
            f"np.diagonal({a}, {random.randint(-1, 1)}, {axis}, {other})",
            f"np.lib.stride_tricks.sliding_window_view({a}, {random.randint(1, 4)}, {axis})",
            f"np.take({a}, i[:2, :2], {axis}, mode={random.choice(modes)!r})",
            f"np.take_along_axis({a}, i[1, :{max(row)}].reshape({row}) % {size or 1}, {axis})",
            *[f"{a}.sum({axis}, keepdims={random.random() < 0.5}, dtype={a}.dtype)"] * 2,
            f"{a} - {a}.sum({axis}, keepdims=True, dtype={a}.dtype)",
            *[f"np.cumsum({a}, {random.choice([axis, axis, axis, None])}, {a}.dtype)"] * 3,
            f"np.cumprod({a}[..., :3], -1, {a}.dtype)",
        ]
    )


def _write(random, a, b, array):
    key, fancy = _key(random, array.shape), _key(random, array.shape, arrays=0.6, is_unique=True)
    repeating = _key(random, array.shape, arrays=0.6)
    mask = f"np.roll(r, 3)[:{len(array)}] % 3 == 0"
    return random.choice(
        [
            f"{a}[{key}] = {b}",
            f"{a}[{key}] = 5",
            f"{a}[{key}] += {b}",
            f"{a}[{key}] *= 2",
            f"{a}[{key}] = {a}[{_key(random, array.shape)}] - 1",
            f"{a}[1:] -= {a}[:-1]",
            f"{a}[...] = {a}[::-1] + {a}",
            f"{a}[{mask}] = 7",
            f"{a}[{fancy}] = {a}[{fancy}] * 2 + 1",
            f"np.add.at({a}, np.s_[{repeating}], {a}[{repeating}] * 1)",
        ]
    )


def random_indexing_program(random, dtype):
    """The function `program(x0, x1, i, r)`, its source, and the Buffers for x0 and x1."""
    shape = [random.choice(_SIZES) for _ in range(random.choice([1, 2, 2, 2, 3, 3]))]
    buffers = [
        Buffer(random, sizes, dtype) for sizes in (shape, shape[random.choice([0, 0, -1]) :])
    ]
    arrays = {f"x{n}": buffer.view(buffer.host).copy() for n, buffer in enumerate(buffers)}
    lines, writes = [], random.choice([0, 0.35])
    while len(lines) < 3 or random.random() < 0.75:
        names = list(arrays)
        a, b = names[-1] if random.random() < 0.75 else random.choice(names), random.choice(names)
        is_write, name = random.random() < writes and arrays[a].flags.writeable, f"t{len(lines)}"
        line = (
            _write(random, a, b, arrays[a])
            if is_write
            else f"{name} = {_value(random, a, b, arrays[a])}"
        )
        scope = {"np": np, "i": INDICES[0], "r": INDICES[1], **arrays}
        try:
            exec(line, scope)
        except (ValueError, IndexError, TypeError):
            continue
        if not is_write:
            value = scope[name]
            is_fit = (
                0 < np.ndim(value) < 6 and value.size <= _MOST_ELEMENTS and max(value.shape) <= 64
            )
            if not is_fit or not (value.size or random.random() < 0.1):
                continue
            arrays[name] = value
        lines.append(line)
    outputs = [list(arrays)[-1], *random.sample(list(arrays), random.choice([0, 1, 2]))]
    body = "".join(f"    {line}\n" for line in lines)
    source = f"def program(x0, x1, i, r):\n{body}    return {', '.join(outputs)},\n"
    exec(source, scope := {"np": np})
    return scope["program"], source, buffers


def stencils_of_any_size(is_wanted=True):
    limits = {"least_stencil": 0, "least_edged_row": 1} if is_wanted else {}
    return mock.patch.object(stencil, "tune", lambda *args: tune(*args)._replace(**limits))


def _as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def check_random_indexing(random):
    """The results, the operands afterwards, and the guards around them."""
    program, source, buffers = random_indexing_program(
        random, random.choice(["i2", "i4", "i4", "i8"])
    )
    expected = program(*(buffer.view(buffer.host) for buffer in buffers), *INDICES)
    with stencils_of_any_size(random.random() < 0.7):
        actual = rk.fuse(program)(
            *(buffer.view(buffer.device) for buffer in buffers), *on_device(*INDICES)
        )
    what = f"{[buffer.view(buffer.host).shape for buffer in buffers]}\n{source}"
    for result, wanted in zip(_as_tuple(actual), expected, strict=True):
        assert_same(result, wanted, what=what)
    for buffer in buffers:
        assert_same(buffer.device, buffer.host, what=what)


def check_random_resizing(random):
    """One kernel at many sizes, so that most calls replay the trace of another's plan."""
    program, source, buffers = random_indexing_program(random, "i4")
    first, second = (buffer.view(buffer.host).shape for buffer in buffers)
    kernel, axis, step = rk.fuse(program), random.randrange(len(first)), random.choice([1, 2, 4])
    for turn in (0, 8, 12, 10, 1, -1):
        shape = [max(size + turn * step * (n == axis), 1) for n, size in enumerate(first)]
        arrays = [sample(sizes, "i4", len(sizes)) for sizes in (shape, shape[-len(second) :])]
        given = on_device(*arrays)
        try:
            expected = program(*arrays, *INDICES)
        except (ValueError, IndexError):
            continue
        actual = _as_tuple(kernel(*given, *on_device(*INDICES)))
        for result, wanted in zip((*actual, *given), (*expected, *arrays), strict=True):
            assert_same(result, wanted, what=f"{shape}\n{source}")


def check_random_stencil(random):
    """A few taps into a few channels, in any dtypes and layouts, with guards around y."""
    shape = [random.choice([7, 16, 33, 64, 131]) for _ in range(random.choice([1, 2, 2]))]
    channels, step = random.choice([1, 1, 1, 2, 3, 5]), random.choice([1, 1, 1, 2, 3])
    shape[-1] *= random.choice([1, 2, 4])
    dtypes, is_plain = random.choices(["u1", "i2", "i4", "i8"], k=2), random.random() < 0.7
    x = Buffer(random, [*shape, step], dtypes[0], is_plain=is_plain)
    y = Buffer(random, [*shape, channels], dtypes[1], is_plain=is_plain)
    taps = [[random.randint(0, 2) for _ in shape] for _ in range(random.randint(2, 4) * channels)]
    mode = random.choice([*_PAD_MODES, "valid", "valid", "roll"])

    def program(x, y):
        whole = (
            x if mode in ("valid", "roll") else np.pad(x, [(1, 1)] * len(shape) + [(0, 0)], mode)
        )
        totals = [0] * channels
        for number, tap in enumerate(taps):
            plane, window = (
                whole[..., number % step],
                tuple(slice(shift, shift - 2 or None) for shift in tap),
            )
            moved = (
                np.roll(plane, [shift - 1 for shift in tap], range(len(tap)))
                if mode == "roll"
                else plane[window]
            )
            totals[number % channels] ^= moved + number
        result = np.stack(totals, -1)
        if is_assigned:
            y[(slice(1, -1),) * len(shape) * (mode == "valid")] = result
        return x[0] if is_assigned else result

    is_assigned = random.random() < 0.4
    with stencils_of_any_size():
        actual = rk.fuse(program)(x.view(x.device), y.view(y.device))
    what = f"{shape} {dtypes} {mode} {taps} {step} {channels}"
    assert_same(actual, program(x.view(x.host), y.view(y.host)), what=what)
    assert_same(y.device, y.host, what=what)


def check_random_indexing_gradients(random):
    """First and second gradients, each along a random direction."""
    program, source, buffers = random_indexing_program(random, "f8")
    noise = np.random.default_rng(random.getrandbits(32))
    points = [0.5 * noise.normal(size=buffer.view(buffer.host).shape) for buffer in buffers]
    v, w = ([noise.normal(size=point.shape) for point in points] for _ in "vw")
    shapes = [result.shape for result in program(*(point.copy() for point in points), *INDICES)]
    upstream = [noise.normal(size=shape) for shape in shapes]

    def slope(step):
        """Along v, at a step along w."""
        moved = (x + step * far + 1e-30j * near for x, near, far in zip(points, v, w, strict=True))
        return 1e30 * _dot(upstream, [result.imag for result in program(*moved, *INDICES)])

    given = on_device(*points, *INDICES, *upstream)
    gradient = rk.fuse(program).grad(("x0", "x1"))
    assert np.isclose(_dot(gradient(*given), v), slope(0), 1e-9, 1e-9), source
    if random.random() < 0.5:
        second = gradient.grad(("x0", "x1"))(*given, *on_device(*v))
        expected = (8 * (slope(1e-3) - slope(-1e-3)) - slope(2e-3) + slope(-2e-3)) / 12e-3
        assert np.isclose(_dot(second, w), expected, 1e-6, 1e-8 * (1 + abs(slope(0)))), source
    for moved, point in zip(given, points, strict=False):
        assert_same(moved, point, what=source)


def _dot(first, second):
    return sum((host(a) * b).sum() for a, b in zip(first, second, strict=True))
