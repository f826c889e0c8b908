"""Calls under torch.compile, against the same work in torch's own ops."""

import copy
import enum
import gc
import math
import sys
import textwrap

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import (
    assert_equal,
    assert_same,
    on_device,
    refused,
    run_command,
    run_python,
)

torch = pytest.importorskip("torch")
F = torch.nn.functional
assert_close = torch.testing.assert_close

pytestmark = pytest.mark.filterwarnings("error:Dynamo")


@pytest.fixture
def compiled(target):
    """Makes one graph of a function. Inductor is slow on the CPU, so few tests use it there."""
    torch.compiler.reset()

    def make(function, **settings):
        backend = "inductor" if target == "cuda" else "aot_eager"
        return torch.compile(function, **{"backend": backend, "fullgraph": True, **settings})

    return make


def no_recompiling():
    return torch.compiler.set_stance("fail_on_recompile")


def with_gradients(function, *inputs):
    result = function(*inputs)
    wanted = [input for input in inputs if getattr(input, "requires_grad", False)]
    return result, torch.autograd.grad(result.sin().sum(), wanted)


@rk.fuse
def norm(x, w=None, eps=1e-6):
    y = x / np.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + eps)
    return y if w is None else y * w


@rk.fuse
def turned(x):
    half = x.shape[-1] // 2
    return np.concatenate([-x[..., half:], x[..., :half]], axis=-1)


def ours(x, w):
    y = rk.apply("silu(a) * b", norm(x.sin(), w), b=turned(rk.concatenate([x[:1], x[1:]]))) + norm(
        x, eps=0.5
    )
    y = rk.fuse("a * 3 - 1")(rk.gelu(y)) + rk.amax(x, 0) + rk.apply("add", [y, 2])
    return rk.softmax(rk.reshape(y, (y.shape[0] * 2, -1)), axis=0) + rk.apply(norm, w).sum()


def theirs(x, w):
    def norm(a, w=None, eps=1e-6):
        return F.rms_norm(a, a.shape[-1:], w, eps)

    a, b = x.chunk(2, -1)
    y = F.silu(norm(x.sin(), w)) * torch.cat([-b, a], -1) + norm(x, eps=0.5)
    y = F.gelu(y) * 3 - 1 + x.amax(0) + (y + 2)
    return y.reshape(len(y) * 2, -1).softmax(0) + norm(w).sum()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_every_way_of_calling_is_one_graph(tensor, compiled, backend):
    model = compiled(ours, backend=backend)
    for _ in range(3):
        gc.collect()
        inputs = tensor(6, 8, grad=True), tensor(8, grad=True)
        assert_close(with_gradients(model, *inputs), with_gradients(theirs, *inputs))


@pytest.mark.slow
def test_new_sizes_compile_nothing(tensor, compiled):
    model = compiled(ours, dynamic=True)
    with_gradients(model, tensor(6, 8, grad=True), tensor(8, grad=True))
    for rows, columns in ((5, 12), (10, 10)):
        inputs = tensor(rows, columns, grad=True), tensor(columns, grad=True)
        with no_recompiling():
            assert_close(with_gradients(model, *inputs), with_gradients(theirs, *inputs))


def test_backward_has_an_operand_that_a_view_reaches_only_at_other_sizes(tensor, compiled):
    kernel = rk.fuse("g * concatenate([x, y])[:8]")
    model = compiled(lambda g, x, y: kernel(g, x, y), dynamic=True)
    for size in (12, 5):
        g, x, y = tensor(8, grad=True), tensor(size), tensor(20)
        model(g, x, y).sum().backward()
        assert_equal(g.grad, torch.cat([x, y])[:8])


def test_a_size_that_python_needs_is_guarded(tensor, compiled):
    kernel = rk.fuse(lambda x: x * len(x) if x.shape[1] > 4 else -x)
    model = compiled(lambda x: kernel(x), dynamic=True)
    for x in (tensor(3, 5), tensor(4, 5), tensor(4, 3), tensor(4, 9)):
        assert_equal(model(x), x * len(x) if x.shape[1] > 4 else -x)


def test_a_size_that_comes_from_data(tensor, compiled):
    model = compiled(lambda x, w: norm(x[x[:, 0] > 0], w))
    for _ in range(2):
        x, w = tensor(20, 8), tensor(8)
        assert_close(model(x, w), F.rms_norm(x[x[:, 0] > 0], [8], w, 1e-6))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_scalars_that_change_compile_nothing(tensor, compiled, dtype):
    kernel, x = rk.fuse("x * (1 - rate) + step"), tensor(9, dtype=dtype, grad=True)
    model = compiled(lambda x, rate, step: kernel(x, rate, step))
    for step in range(2, 14):
        rate = 0.9 + step / 1e3
        with no_recompiling() if step > 3 else torch.compiler.set_stance("default"):
            result = model(x, rate, step)
        assert_close(result, (x.double() * (1 - rate) + step).to(dtype))
        assert_close(torch.autograd.grad(result.sum(), x)[0], torch.full_like(x, 1 - rate))


def test_a_float_that_python_needs_is_guarded(tensor, compiled):
    kernel, x = rk.fuse(lambda x, p: x * p if p > 1 else x + p), tensor(4)
    model = compiled(lambda x, p: kernel(x, p))
    for p in (0.5, 0.25, 2.0, 4.0):
        assert_equal(model(x, p), x * p if p > 1 else x + p)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_out_and_written_arguments(tensor, compiled, backend):
    @rk.fuse
    def shift(x, y):
        x[1:] += y[:-1]
        return x.sum(0), y * 2

    def step(x, y, z):
        assert rk.mul(x, 2, out=x) is x
        rk.add(x, y, out=z[:, :4], accumulate=True)
        total, _ = shift(y, x, out=(None, z[:, 4:]))
        return total + 1

    model = compiled(step, backend=backend)
    for _ in range(3):
        x, y, z = arrays = tensor(5, 4), tensor(5, 4), tensor(5, 8)
        shifted = y + F.pad(2 * x[:-1], (0, 0, 1, 0))
        expected = 2 * x, shifted, torch.cat([z[:, :4] + (2 * x + y), 4 * x], 1)
        assert_close(model(*arrays), shifted.sum(0) + 1)
        assert_close(arrays, expected)


def test_a_write_in_place_is_no_copy(tensor, compiled):
    from torch._inductor.utils import run_and_get_code

    model = compiled(lambda p, g: rk.apply("p - 0.5 * g", p, g, out=p), backend="inductor")
    p, g = tensor(64), tensor(64)
    expected = p - 0.5 * g
    _, (code,) = run_and_get_code(model, p, g)
    assert_equal(p, expected)
    assert "= empty_strided" not in code.partition("def call(")[2]


def test_results_keep_their_memory_order(tensor, compiled):
    x = tensor(2, 8, 5, 6).to(memory_format=torch.channels_last)
    result = compiled(lambda x: rk.relu(x + 1) * 2, backend="inductor")(x)
    assert_equal(result, (x + 1).relu() * 2)
    assert result.stride() == x.stride()


class Side(enum.Enum):
    LEFT = enum.auto()


def test_settings_and_statics(tensor, compiled):
    kernel = rk.fuse(lambda x, act, side, axes: act(x).sum(axes) * (side is Side.LEFT))

    def model(x):
        return (
            kernel(x, rk.relu, Side.LEFT, (0, 1)),
            rk.astype(x, np.float16),
            rk.exp(x, out_dtype=torch.float64),
            rk.pad(x, 1, mode="wrap"),
        )

    x = tensor(3, 4)
    wrapped = F.pad(x[None], [1] * 4, "circular")[0]
    assert_close(
        compiled(model)(x),
        (x.relu().sum(), x.half(), x.exp().double(), wrapped),
        rtol=1e-6,
        atol=1e-6,
    )


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_dropout_draws_anew_and_backward_has_its_mask(tensor, compiled, is_checkpointed):
    from torch.utils.checkpoint import checkpoint

    def block(x):
        return rk.dropout(x, 0.5).square()

    def checkpointed(x):
        return checkpoint(block, x, use_reentrant=False)

    model, results = compiled(checkpointed if is_checkpointed else block), []
    x = (tensor(4096).abs() + 1).requires_grad_()
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        results.append(model(x))
        is_kept = results[-1] != 0
        assert 0.45 < is_kept.float().mean() < 0.55
        assert_close(torch.autograd.grad(results[-1].sum(), x)[0], 8 * x.detach() * is_kept)
    assert torch.equal(results[0], results[2])
    assert not torch.equal(results[0], results[1])


@pytest.mark.gpu
def test_reduce_overhead(tensor, compiled):
    from torch._dynamo.utils import counters

    def model(x, w, scale):
        return rk.dropout(ours(x, w), 0.5), rk.mul(ours(x, w), scale) + rk.sum(x)

    skips, model, masks = (
        counters["inductor"]["cudagraph_skips"],
        compiled(model, mode="reduce-overhead"),
        set(),
    )
    for step in range(8):
        torch.compiler.cudagraph_mark_step_begin()
        inputs = tensor(600, 800, grad=True), tensor(800, grad=True), step + 0.5
        actual = with_gradients(
            lambda *args: masks.add((both := model(*args))[0].count_nonzero().item()) or both[1],
            *inputs,
        )
        expected = with_gradients(lambda x, w, scale: theirs(x, w) * scale + x.sum(), *inputs)
        assert_close(actual[0], expected[0], rtol=1e-4, atol=1e-2)
    assert len(masks) > 5
    assert counters["inductor"]["cudagraph_skips"] == skips


def test_eager_calls_between_compile_nothing(tensor, compiled):
    kernel, x = rk.fuse("a * 2"), tensor(64)
    model = compiled(lambda x: kernel(x.sin()) + 1)
    model(x)
    for earlier in (rk.uniform(64), x, tensor(7, 3)):
        for _ in range(3):
            kernel(earlier)
        with no_recompiling():
            assert_close(model(x), x.sin() * 2 + 1)


def test_layers_with_equal_kernels_compile_once(tensor, compiled):
    model, x = compiled(lambda kernel, x: kernel(x)), tensor(4)
    assert_equal(model(first := rk.fuse("x * 5"), x), x * 5)
    others = rk.fuse("x * 5"), copy.deepcopy(first)
    del first
    gc.collect()
    with no_recompiling():
        for kernel in others:
            assert_equal(model(kernel, x), x * 5)
    assert_equal(model(rk.fuse("x * 6"), x), x * 6)


def test_an_op_that_is_defined_again(tensor, compiled):
    model = compiled(lambda x: rk.apply("compiled_again(x)", x) + rk.fuse("compiled_again(x)")(x))
    x = tensor(4)
    for factor in (2, 4):
        rk.define("compiled_again", "x", f'// """\\n\nreturn {factor} * x;')
        assert_equal(model(x), 2 * factor * x)


@pytest.mark.slow
def test_an_edited_function_gets_nothing_stale_from_disk(target, tmp_path):
    for derivative in (2, 3):
        run_python(
            f"""
            import torch
            twice = rk.define("twice", "x", "2 * x", grads={{"x": "{derivative}"}})
            kernel = rk.fuse(lambda x: twice(x) + {derivative})
            x = torch.ones(4, device="{target}", requires_grad=True)
            result = torch.compile(lambda x: kernel(x), fullgraph=True)(x)
            result.backward(torch.ones_like(x))
            assert (result[0], x.grad[0]) == (2 + {derivative}, {derivative})
            """,
            TORCHINDUCTOR_CACHE_DIR=tmp_path,
        )


def test_other_calls_break_the_graph_and_run_as_outside(tensor, compiled, target):
    import math

    kernel, scaled = rk.fuse("a * b"), rk.fuse(lambda x, p: x * math.exp(p))
    values = np.float32([1, 2, 3])
    moved = on_device(values)

    def model(x):
        scaled_x = scaled(x.sin(), torch.tensor(0.0)) + rk.fuse(lambda a: a + 1)(x)
        return scaled_x, kernel(values, 2), rk.roll(moved, 1) + values[0], rk.eye(2)

    x = tensor(3)
    for _ in range(3):
        result, on_host, rolled, eye = compiled(model, fullgraph=False)(x)
        assert_equal(result, x.sin() + (x + 1))
        assert type(on_host) is np.ndarray
        assert_same(on_host, values * 2)
        assert_same(rolled, np.roll(values, 1) + 1)
        assert_same(eye, np.eye(2, dtype="f4"))


def test_an_eager_backward_inside(tensor, compiled):
    x = tensor(5, grad=True)
    for _ in range(3):
        compiled(lambda loss: loss.backward(), fullgraph=False)(rk.apply("sum(roll(x, 1) * 2)", x))
    assert_equal(x.grad, torch.full_like(x, 6))


def test_bad_input_is_our_error(tensor, compiled):
    model = compiled(lambda a, b: rk.add(a.sin(), b), fullgraph=False)
    with refused(ValueError, "do not broadcast"):
        model(tensor(3), tensor(4))
    with pytest.raises(torch._dynamo.exc.Unsupported, match="autograd cannot follow"):
        compiled(lambda a: rk.exp(a, out=a))(tensor(3, grad=True))


def test_an_older_torch_breaks_the_graph(tensor, compiled, monkeypatch):
    # In this order, or a first import would copy the patched value for good.
    monkeypatch.setattr("rtckern.interop.torch.compile.CAN_RECORD", False)
    monkeypatch.setattr("rtckern.interop.torch.library.CAN_RECORD", False)
    x = tensor(5)
    model = compiled(lambda x: rk.fuse("x * x")(rk.relu(x + 1)) - 1, fullgraph=False)
    assert_close(model(x), (x + 1).relu() ** 2 - 1)
    with refused(RuntimeError, "needs torch 2.8 or later"):
        torch.vmap(rk.relu)(x)


@pytest.mark.parametrize(
    "text",
    [
        "x * arange(x.shape[1], dtype=x.dtype) + linspace(0, 1, x.shape[1]) * ones(x.shape)",
        "select([x > 0.5], [polyval(x[0], x)]) + gradient(x, axis=1)",
        "average(x, 1, x) + vecdot(x, x) + trapezoid(x) + cross(x[:, :3], x[:, 1:4])[:, 0]",
    ],
)
def test_numpys_composites_keep_sizes_dynamic(compiled, target, text):
    kernel = rk.fuse(text)
    function = compiled(lambda x: kernel(x), dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in ((4, 6), (7, 9)):
            x = torch.rand(shape, dtype=torch.float64, device=target)
            expected = eval(text, {**vars(np), "x": x.cpu().numpy()})
            np.testing.assert_allclose(function(x).cpu(), expected, 1e-9, 1e-12)


@pytest.mark.slow
def test_a_compiled_step_leaves_no_tensor_to_the_collector(tensor, compiled, without_collector):
    """torch's CUDA graphs take such a tensor for one that has escaped their pool."""
    kernel = rk.fuse("a * b")
    model = compiled(lambda x, w: ours(x, w).sum() + kernel.foreach([x, w], 2.0)[0].sum())
    for is_watched in (False, True):
        gc.collect()
        with_gradients(model, tensor(6, 8, grad=True), tensor(8, grad=True))
        gc.set_debug(gc.DEBUG_SAVEALL * is_watched)
        gc.collect()
        gc.set_debug(0)
    leaked = [item for item in gc.garbage if type(item) is torch.Tensor]
    gc.garbage.clear()
    assert not leaked


def test_slicing_a_device_array_breaks_the_graph(tensor, compiled):
    values = np.arange(12.0).reshape(3, 4)
    moved = on_device(values)
    _, actual = compiled(lambda x: (x + 1, moved[1:, 2] + 1), fullgraph=False)(tensor(2))
    assert_same(actual, values[1:, 2] + 1)


@pytest.mark.slow
@pytest.mark.parametrize("first", ["rtckern", "torch._dynamo"])
def test_modules_may_load_while_dynamo_traces_a_call(first):
    """Dynamo fails if a dictionary that it is reading grows, as `sys.modules` may at any time."""
    code = f"""
        import {first}
        import sys, threading, torch, rtckern as rk

        def load_modules():
            while True:
                names = [f"module_{{n}}" for n in range(50)]
                sys.modules.update(dict.fromkeys(names, rk.linalg))
                for name in names:
                    del sys.modules[name]

        def step(x):
            return double(x) + rk.relu(x) + rk.apply("x * 3", x)

        double, x = rk.fuse("x * 2"), torch.ones(3)
        assert torch.compile(step, backend="eager", fullgraph=True)(x).tolist() == [6] * 3
        sys.setswitchinterval(1e-4)
        threading.Thread(target=load_modules, daemon=True).start()
        for _ in range(3):
            torch.compiler.reset()
            assert torch.compile(step, backend="eager", fullgraph=True)(x).tolist() == [6] * 3
        """
    run_command([sys.executable, "-c", textwrap.dedent(code)])


def test_a_scalar_that_changes_is_still_checked(compiled, tensor):
    drop, x = compiled(lambda x, p: rk.dropout(x, p)), tensor(8)
    drop(x, 0.1), drop(x, 0.2)
    with pytest.raises(ValueError, match="p"):
        drop(x, 1.5), rk.synchronize()


@pytest.mark.parametrize(
    "function", [lambda x: x - x.mean(), lambda x: x / x.shape[0], lambda x: x.reshape(-1, 1) * 2]
)
def test_a_size_from_data_may_be_any(compiled, target, function):
    kernel = rk.fuse(function)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        positive = compiled(lambda x: kernel(x[x > 0]) * 1)
        for count in (5, 100, 1):
            x = torch.arange(-3.0, count + 1, device=target)
            assert_close(positive(x), function(x[x > 0]))


def test_a_size_from_data_is_never_guessed(compiled, tensor):
    kernel = rk.fuse(lambda x: x / math.sqrt(len(x)))
    with (
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
        pytest.raises(Exception, match=r"data-dependent|comes from data"),
    ):
        compiled(lambda x: kernel(x[x > 0]))(tensor(9))
