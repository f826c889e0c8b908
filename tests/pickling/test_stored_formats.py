"""What users have stored must keep opening. Never rewrite the files in stored/; add new ones."""

import json
import pickle
import re
import shutil
import sys

import numpy as np
import pytest
from scipy import special, stats

from rtckern.cache import entry, store
from tests.stored.make_version_1 import TEXTS
from tests.support import norms
from tests.support.helpers import ROOT, assert_same, refused, run_python, sample
from tests.support.philox import uniforms

STORED = ROOT / "tests" / "stored"


def test_version_1_kernels(target):
    """layer(x, bias, seed, scale=2.0) has a user's op, a draw, a reduction and a checked op."""
    kernels = _load("kernels-v1.pickle")
    x, bias = sample((5, 4), "f8"), sample(4, "f8", 1)
    t = x + bias
    squashed = np.tanh(t * special.ndtr(t) / 3)
    expected = (
        4.5 * squashed,
        (x * uniforms(9, 0, 20).reshape(5, 4)).sum(0),
        np.where(x > 0, x, x / 2),
    )
    for result, wanted in zip(kernels["layer"](x, bias, 9), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-12)
    derivatives = 1.5 * (1 - squashed**2) * (special.ndtr(t) + t * stats.norm.pdf(t))
    np.testing.assert_allclose(
        kernels["gradient"](x, bias, 9, 2.0, 1.0, 1.0, 1.0), derivatives.sum(0)
    )


def _load(name):
    return pickle.loads((STORED / name).read_bytes())


def _in_torch(torch, text):
    """A stored kernel's text as a function of tensors."""
    *lines, result = text.split("; ")
    scope = {name: getattr(torch, name) for name in "sum mean prod amax amin exp sin".split()}
    scope |= {name: getattr(torch, name) for name in "clip nan_to_num where frexp".split()}
    scope |= {
        "gelu": torch.nn.functional.gelu,
        "erfcx": torch.special.erfcx,
        "digamma": torch.digamma,
        "modf": lambda x: (x.frac(), x.trunc()),
        "frexp": lambda x: (x * 2.0 ** -x.detach().frexp().exponent.double(), None),
        "sqrt": lambda x: x.abs().sqrt(),  # so that the branch not taken has no NaN
    }
    exec(f"def function(a, b): {'; '.join([*lines, f'return {result},'])}", scope)
    return scope["function"]


@pytest.mark.parametrize("text", TEXTS)
def test_version_1_gradients(target, text):
    """As they were stored, and stored once more as today's version."""
    torch = pytest.importorskip("torch")
    inputs = [
        torch.tensor(sample(shape, "f8", n), requires_grad=True)
        for n, shape in enumerate([(5, 4), 4])
    ]
    orders, given = [_in_torch(torch, text)(*inputs)], [[*inputs]]
    for seed in (2, 3):
        upstream = [torch.tensor(sample(tuple(t.shape), "f8", seed)) for t in orders[-1]]
        total = sum((t * g).sum() for t, g in zip(orders[-1], upstream, strict=True))
        orders.append(torch.autograd.grad(total, inputs, create_graph=True, materialize_grads=True))
        given.append(given[-1] + upstream)
    stored = _load("more-kernels-v1.pickle")[text]
    derived = stored[1].grad(("a", "b"))
    for kernel, order in zip((*stored, derived), (0, 1, 2, 2), strict=True):
        for each in (kernel, pickle.loads(pickle.dumps(kernel))):
            actual = each(*(actual.detach().numpy() for actual in given[order]))
            actual = actual if isinstance(actual, tuple) else (actual,)
            for result, wanted in zip(actual, orders[order], strict=True):
                # torch's trigamma has eight digits.
                rtol = 1e-7 if "digamma" in text else 1e-11
                np.testing.assert_allclose(result, wanted.detach(), rtol, 1e-12, strict=True)


def test_version_1_user_ops_draws_and_inlined_kernels(target):
    kernels, x = _load("more-kernels-v1.pickle"), sample((5, 4), "i1").astype("f8")
    first, second = (uniforms(9, 0, 20, draw=draw).reshape(5, 4) for draw in (0, 1))
    assert_same(kernels["cube"](x), x**3)
    assert_same(kernels["cube.grad"](x, 2.0), 6 * x * x)
    assert_same(kernels["cube.grad"].grad("x")(x, 2.0, 1.0), 12 * x)
    assert_same(kernels["low_byte"](np.int32([258])), np.uint8([2]))
    drawn, linear, eye = kernels["fills"](9, shape=(5, 4))
    assert_same(drawn, 2 + 3 * first)
    assert_same(linear, np.float32(1 + np.add.outer(10 * np.arange(5), 2 * np.arange(4))))
    assert_same(eye, np.eye(5, 4, dtype="f4"))
    slopes = np.where(x <= 0, 0.25 + 0.25 * uniforms(9, 0, 20, "f8").reshape(5, 4), 1)
    assert_same(kernels["rrelu.grad"](x, 0.25, 9, 1.0), slopes)
    with refused(ValueError, "lower <= upper, but lower is 0.75"):
        kernels["rrelu.grad"](x, 0.75, 9, 1.0)
    assert_same(kernels["dropout.grad"](x, 9, x[0]), np.where(first >= 0.5, 2 * x[0], 0))
    twice = kernels["dropout.grad"].grad("grad")(x, 9, np.ones((1,)), x)
    assert_same(twice, np.where(first >= 0.5, 2 * x, 0).sum(keepdims=True)[0])
    assert kernels["scalars.grad"](2.0, 1.0, shape=5).item() == 15
    assert kernels["sum.grad"](2.0, 1.0, shape=5).item() == 1
    expected = x * first + 0.5 * x * second + 2 * np.arange(4)
    np.testing.assert_allclose(kernels["inlined"](x, 9), expected, rtol=1e-13)
    assert_same(kernels["inlined.grad"](x, x), x - x * x)


def test_version_2_kernels(target, monkeypatch):
    monkeypatch.setitem(sys.modules, "tests.norms", norms)  # where the pickle looks for softmax
    kernels, x = _load("kernels-v2.pickle"), sample((5, 4), "i1").astype("f8")
    assert_same(kernels["centred"](x, np.float32(0)), np.float32((x - x.mean(1)[:, None]) / 5))
    assert_same(kernels["constants"](x, x[0]), x * [1, 2, 3, 4] + x[0] * np.arange(4) + 0.5)
    kept = uniforms(9, 0, 20).reshape(5, 4) >= 0.5
    assert_same(kernels["dropout.grad"](x, 0.5, 9, x), np.where(kept, 2 * x, 0))
    assert_same(kernels["cube.grad"].grad("x")(x, 2.0, 1.0), 12 * x)
    y = special.softmax(x / 50, 0)
    expected = y * (x - (x * y).sum(0))
    np.testing.assert_allclose(kernels["softmax.grad"](x / 50, 0, x), expected, atol=1e-12)


def test_version_3_kernels(target):
    kernels, x = _load("kernels-v3.pickle"), sample((5, 4), "i1").astype("f8")
    centred = x - x.max(1, keepdims=True)
    assert_same(kernels["function"](x, 0), x - x.max(0))
    assert_same(kernels["lambda"](x, x[0]), centred * [1, 2, 3, 4] + x[0] * np.arange(4))
    assert_same(kernels["cube.grad"](x, centred), 3 * x * x * centred[::-1])
    expected = np.concatenate([x[:1], x[1:] + centred[:-1]])
    kernels["text"](x, centred)
    assert_same(x, expected)


def test_a_released_device_array(target):
    assert_same(_load("array-5c338b1.pickle"), np.arange(6, dtype="f4").reshape(2, 3))


def test_version_1_of_torchs_ops(tensor):
    import torch

    from rtckern.interop.torch import ops as torch_ops  # noqa: F401

    texts, ops = json.loads((STORED / "torch-ops-v1.json").read_text()), torch.ops.rtckern
    x, y = tensor(7, 4), tensor(7, 4)
    mixed = (x**3).flip(0) * x.new_tensor([1, 2, 3, 4]) * 0.5 + 7, x.sum(0)
    torch.testing.assert_close(ops.call(*texts["mixed"], [x], [7]), [t.float() for t in mixed])
    torch.testing.assert_close(ops.call(*texts["vmap of grad"], [x, y], []), [2 * x * y])
    expected = y + x * x
    ops.write(*texts["write"], [x], [], [y])
    torch.testing.assert_close(y, expected)
    kernel, arguments = texts["write"]
    with refused(ValueError, "newer rtckern"):
        ops.write(kernel.replace('"version":1', '"version":99'), arguments, [x], [], [y])


_RELEASED_PAGES = re.findall(
    r"## (\S+)\n+```python\n(.*?)```", (STORED / "manual-32d15a8.md").read_text(), re.DOTALL
)


@pytest.mark.parametrize(("page", "code"), _RELEASED_PAGES, ids=dict(_RELEASED_PAGES))
def test_the_released_manuals_code(target, page, code):
    if "import torch" in code:
        pytest.importorskip("torch")
    assert run_python(code).stderr == ""


def test_a_kernel_from_a_later_release_is_refused_clearly():
    kernel = _load("kernels-v1.pickle")["layer"]
    state = kernel.__getstate__()
    state["graph"]["version"] += 1
    with refused(ValueError, "newer rtckern"):
        kernel.__setstate__(state)


def test_version_1_cache_entries(cache_dir):
    key = entry.key_of("a compiler", "a source")
    cache_dir.mkdir()
    shutil.copy(STORED / "entry-v1.kernel", cache_dir / f"{key}.kernel")
    assert store.fetch(key, is_executable=False) == (b"image", b"ptx", b"log")
