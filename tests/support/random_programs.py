"""Random programs with reductions anywhere: values against NumPy, gradients against torch."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

import rtckern as rk
from rtckern.schedule.resident import vectors
from tests.support.helpers import assert_same, host, on_device
from tests.support.random_calls import Buffer

_SIZES = [1, 2, 3, 3, 5, 8, 17, 64, 130]

# Each is smooth but for ties, and keeps values moderate. `m` is NumPy or torch.
_POINTWISE = [
    "{a} + {b}", "{a} - {b}", "{a} * m.tanh({b})", "{a} / (1 + {b} * {b})", "m.sin({a})",
    "m.exp(m.tanh({a}))", "m.sqrt({a} * {a} + 1)", "m.where({a} > 0.123, {a} * 0.5, m.cos({b}))",
    "{a} * s", "{a} / (1 + {b}.ndim)",
]  # fmt: skip
_REDUCTIONS = [
    "m.sum({a}, {settings}) / {a}.shape[0]", "m.mean({a}, {settings})", "m.amax({a}, {settings})",
    "m.amin({a}, {settings})", "m.var({a}, {settings}, correction=0)",
    "m.sum(m.exp({a} - m.amax({a}, {kept})), {settings})",
    "{a} / m.sqrt(m.mean({a} * {a}, {kept}) + 1)", "{a} - m.mean({a}, {kept})",
    "m.prod(1 + 0.01 * m.tanh({a}), {settings})",
]  # fmt: skip


def _random_line(random, shapes):
    names = [*list(shapes)[-3:], *shapes]
    a, b = random.choice(names), random.choice(names)
    rank = len(shapes[a])
    if not rank or random.random() < 0.6:
        return random.choice(_POINTWISE).format(a=a, b=b)
    text = random.choice(_REDUCTIONS)
    axes = random.sample(range(rank), 1 if "prod" in text else random.randint(1, rank))
    axes = [rank - 1] if random.random() < 0.4 else axes  # so that several share their rows
    axes = [axis - rank * (random.random() < 0.5) for axis in axes]
    axis = axes[0] if len(axes) == 1 else tuple(axes)
    settings = f"axis={axis}, keepdims={random.random() < 0.7}"
    return text.format(a=a, settings=settings, kept=f"axis={axis}, keepdims=True")


def random_program(random):
    """Its source, which defines `program(x0, x1, s)` over a module `m`, and two Buffers."""
    shape = [random.choice(_SIZES) for _ in range(random.choice([1, 2, 2, 3, 3, 4]))]
    while np.prod(shape) > 20_000:
        shape.pop(0)
    other = [1 if random.random() < 0.4 else size for size in shape][random.choice([0, 0, 1]) :]
    buffers = [Buffer(random, sizes, "f8") for sizes in (shape, other)]
    scope = {"m": np, "s": 0.75} | {
        f"x{n}": buffer.view(buffer.host) for n, buffer in enumerate(buffers)
    }
    shapes = {name: scope[name].shape for name in ("x0", "x1")}
    lines = []
    while len(lines) < 4 or random.random() < 0.8:
        line, name = _random_line(random, shapes), f"t{len(lines)}"
        try:
            scope[name] = np.asarray(eval(line, scope))
        except ValueError:  # the shapes do not broadcast
            continue
        if scope[name].size <= 200_000:
            shapes[name] = scope[name].shape
            lines.append(f"{name} = {line}")
    outputs = [f"t{len(lines) - 1}", *random.sample(list(shapes), random.choice([0, 0, 1, 2]))]
    body = "".join(f"    {line}\n" for line in lines)
    return f"def program(x0, x1, s):\n{body}    return {', '.join(outputs)},\n", buffers


def _defined(source, module):
    scope = {"m": module}
    exec(source, scope)
    return scope["program"]


def _assert_close(actual, expected, source):
    actual = actual if isinstance(actual, tuple) else (actual,)
    for result, wanted in zip(actual, expected, strict=True):
        wanted = np.asarray(wanted)
        slack = 1e-9 * max(np.abs(wanted).max(), 1)
        np.testing.assert_allclose(host(result), wanted, 1e-9, slack, err_msg=source, strict=True)


@contextmanager
def small_chip(random):
    """Thresholds so low that small arrays meet every way to keep a row."""
    limits = random.choice(
        [
            {},
            {"least_specialised": 0},
            {"least_specialised": 0, "most_threads": 32, "block_threads": 32, "most_elements": 2},
            {"most_threads": 0, "least_looping": 64, "looping_step": 32},
            {"most_threads": 0, "lone_share": 128, "cluster_share": 512},
        ]
    )
    tuned = vectors.tune_rows
    with mock.patch.object(vectors, "tune_rows", lambda *a, **k: tuned(*a, **k)._replace(**limits)):
        yield


def check_random_program(random):
    source, buffers = random_program(random)
    program = _defined(source, np)
    expected = program(*(buffer.view(buffer.host) for buffer in buffers), 0.75)
    with small_chip(random):
        actual = rk.fuse(program)(*(buffer.view(buffer.device) for buffer in buffers), 0.75)
    _assert_close(actual, expected, source)


def check_random_gradients(random):
    """First gradients; and second ones, for the operands and the upstream gradients alike."""
    import torch

    def backward(outputs, inputs):
        noise = np.random.default_rng(random.getrandbits(32))
        upstream = [
            torch.tensor(noise.normal(size=output.shape), requires_grad=True) for output in outputs
        ]
        total = sum((output * g).sum() for output, g in zip(outputs, upstream, strict=True))
        return upstream, torch.autograd.grad(
            total, inputs, create_graph=True, materialize_grads=True
        )

    def arrays(tensors):
        return [tensor.detach().numpy() for tensor in tensors]

    source, buffers = random_program(random)
    inputs = [
        torch.tensor(buffer.view(buffer.host).copy(), requires_grad=True) for buffer in buffers
    ]
    upstream, first = backward(_defined(source, torch)(*inputs, 0.75), inputs)
    given = [
        *(buffer.view(buffer.device) for buffer in buffers),
        0.75,
        *map(on_device, arrays(upstream)),
    ]
    gradient = rk.fuse(_defined(source, np)).grad(("x0", "x1"))
    with small_chip(random):
        _assert_close(gradient(*given), arrays(first), source)
    if random.random() < 0.5:
        more, second = backward(first, inputs)
        actual = gradient.grad(("x0", "x1"))(*given, *map(on_device, arrays(more)))
        _assert_close(actual, arrays(second), source)


def check_random_rows(random):
    """One row program on whole numbers, in any dtypes and layouts, with guards around out=."""
    shape = [random.choice([*_SIZES, 40, 257, 1000, 4100]) for _ in range(random.randint(1, 4))]
    while np.prod(shape) > 150_000:
        shape.pop(0)
    rank = len(shape)
    axes = tuple(random.sample(range(rank), random.choice([1, 1, 1, random.randint(1, rank)])))
    columns = tuple(random.sample(range(rank), random.randint(1, rank)))
    other = [1 if random.random() < 0.5 else size for size in shape]
    dtypes = random.choices(["i1", "u1", "i2", "i2", "i4", "i8"], k=2)
    dtypes.append(random.choice([dtypes[0], "f2", "f4", "i8"]))
    is_plain = random.random() < 0.5
    x, w, out = (
        Buffer(random, sizes, dtype, is_plain=is_plain)
        for sizes, dtype in zip((shape, other, shape), dtypes, strict=True)
    )
    has_columns = random.random() < 0.4

    def program(x, w):
        d = x // 2 - (x ^ w).min(axes, keepdims=True) // 2
        total = (d * w).sum(axes, keepdims=True, dtype="i8")
        result = ((d + total) % 101).astype(dtypes[2])
        return result, total + (d > 0).any(axes, keepdims=True), *[d.sum(columns)] * has_columns

    expected = program(x.view(x.host), w.view(w.host))
    outs = out.view(out.device), *[None] * (len(expected) - 1)
    with small_chip(random):
        actual = rk.fuse(program)(x.view(x.device), w.view(w.device), out=outs)
    out.view(out.host)[...] = expected[0]
    what = f"{shape} {other} {dtypes} over {axes} and {columns * has_columns}"
    for result, wanted in zip((out.device, *actual[1:]), (out.host, *expected[1:]), strict=True):
        assert_same(result, wanted, what=what)
