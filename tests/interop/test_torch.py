"""Tensors, on the CPU and on the GPU, and autograd."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.runtime.planner import Planner
from tests.support.helpers import assert_equal, assert_same, on_device, refused, sample
from tests.support.norms import NORMS

pytestmark = pytest.mark.fast_path

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.int16, torch.complex64], ids=str
)
def test_tensors_in_and_out(tensor, dtype):
    a = tensor(2, 8, 5, 6, dtype=dtype).to(memory_format=torch.channels_last)
    b = tensor(8, 1, 1, dtype=dtype)
    for _ in range(2):
        result = rk.add(a, b)
        assert_equal(result, a + b)
        assert result.stride() == a.stride()
    assert_equal(rk.add(a[1, :, 1:], b.expand(8, 4, 6)), a[1, :, 1:] + b)
    assert_equal(rk.add(a[:0], b), a[:0] + b)


def test_float8_tensors(tensor):
    x = tensor(100)
    small = rk.astype(x, torch.float8_e4m3fn)
    assert_equal(small.float(), x.to(torch.float8_e4m3fn).float())
    assert_equal(rk.mul(small, 2), small.float() * 2)


def test_a_0d_cpu_tensor_is_a_scalar(tensor):
    x = tensor(9)
    for value in (2.0, 3.0):
        assert_equal(rk.mul(x, torch.tensor(value)), x * value)


def test_lazy_views_are_read_rightly_and_never_written(tensor):
    z = tensor(9, dtype=torch.complex64)
    for plain, lazy in ((z, z.conj()), (z.imag, z.conj().imag)):
        rk.mul(plain, 2)
        assert_equal(rk.mul(lazy, 2), lazy * 2)
        with refused(ValueError, "conjugated or negated"):
            rk.mul(plain, 2, out=lazy)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_exotic_tensors_are_refused_by_name(tensor):
    x = tensor(3, 3)
    exotic = {"sparse": x.to_sparse(), "nested": torch.nested.nested_tensor(list(x))}
    for match, operand in exotic.items():
        for _ in range(3):
            rk.exp(x)
        with refused(TypeError, match):
            rk.exp(operand)
    with refused(ValueError, "overlaps itself"):
        rk.exp(x, out=tensor(3).expand(3, 3))
    with torch.autograd.forward_ad.dual_level(), refused(TypeError, "dual"):
        rk.exp(torch.autograd.forward_ad.make_dual(x, x))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("calls", [0, 3])
def test_jit_trace_is_refused(tensor, calls):
    kernel, x = rk.fuse("x + 1"), tensor(5)
    for function in (lambda a: kernel(a), lambda a: kernel(a, out=a)):
        for _ in range(calls):
            function(x)
        with refused(TypeError, "cannot record"):
            torch.jit.trace(function, x)


def test_backward_sees_other_operands_as_they_were(tensor, target):
    x = tensor(4, grad=True)
    arrays = [on_device(np.full(4, 2, "f4"))] if target == "cuda" else [np.full(4, 2, "f4")]
    for other in (np.array(2, "f4"), *arrays):
        y = rk.mul(x, other)
        other[...] = 5
        assert_equal(torch.autograd.grad(y.sum(), x)[0], torch.full_like(x, 2))


def test_dlpack_both_ways(tensor):
    x = sample((4, 6), "f4")
    moved = on_device(x)
    shared = torch.from_dlpack(moved[1:].T)
    shared += 1
    x[1:] += 1
    assert_same(moved, x)
    with refused(BufferError, "negative strides"):
        torch.from_dlpack(moved[::-1])
    assert_same(
        rk.to_device(tensor(3, dtype=torch.bfloat16) * 0 + 2).astype("float32"), np.float32([2] * 3)
    )


KINKED = {
    "abs(a)": lambda a, b: a.abs(),
    "relu(a)": lambda a, b: a.relu(),
    "relu6(a * 3)": lambda a, b: F.relu6(a * 3),
    "maximum(a, b)": torch.maximum,
    "minimum(a, b)": torch.minimum,
    "fmax(a, b)": torch.fmax,
    "fmin(a, b)": torch.fmin,
    "clip(a, b, 1)": lambda a, b: a.clamp(b, torch.ones_like(b)),
    "clip(a, b, None)": lambda a, b: a.clamp(b),
    "clip(a, None, b)": lambda a, b: a.clamp(None, b),
    "hardtanh(a)": lambda a, b: F.hardtanh(a),
    "hardsigmoid(a * 3)": lambda a, b: F.hardsigmoid(a * 3),
    "hardswish(a * 3)": lambda a, b: F.hardswish(a * 3),
    "hardshrink(a)": lambda a, b: F.hardshrink(a),
    "softshrink(a)": lambda a, b: F.softshrink(a),
    "leaky_relu(a)": lambda a, b: F.leaky_relu(a),
    "prelu(a, b)": F.prelu,
    "elu(a, 0.5)": lambda a, b: F.elu(a, 0.5),
    "selu(a)": lambda a, b: F.selu(a),
    "threshold(a, 0.5, 3)": lambda a, b: F.threshold(a, 0.5, 3),
    "copysign(a, b)": torch.copysign,
    "sign(a) + floor(b) + round(a)": lambda a, b: a.sign() + b.floor() + a.round(),
    "a % (b + 4)": lambda a, b: a % (b + 4),
    "fmod(a, b - 4)": lambda a, b: a.fmod(b - 4),
    "abs(a) ** (b + 3)": lambda a, b: a.abs() ** (b + 3),
    "where(a > b, a, b * b)": lambda a, b: torch.where(a > b, a, b * b),
    "a / (b + 4) - a * b": lambda a, b: a / (b + 4) - a * b,
    "fma(a, b, a)": lambda a, b: a * b + a,
    "square(-a) + reciprocal(b + 4)": lambda a, b: a * a + 1 / (b + 4),
    "nan_to_num(a)": lambda a, b: a.nan_to_num(),
    "f, w = modf(a); f + w": lambda a, b: a.frac(),
    "m, e = frexp(a); ldexp(m, 2)": lambda a, b: a.frexp()[0] * 4,
    "fabs(real(conj(a))) + imag(b)": lambda a, b: a.abs(),
    "astype(a, 'float32') * astype(b, 'int8')": lambda a, b: a.float() * b.char(),
}


def test_ties_and_kinks_follow_torch(tensor):
    values = tensor(0, dtype=torch.float64).new_tensor([-2, -1, -0.5, 0, 0.5, 1, 2])
    a, b = (
        grid.reshape(1, -1).clone().requires_grad_()
        for grid in torch.meshgrid(values, values, indexing="ij")
    )
    kernels = [rk.fuse(text, args="a, b").grad() for text in KINKED]
    together = rk.fuse(lambda a, b: [part for kernel in kernels for part in kernel(a, b, 1.0)])
    actual = iter(together(a.detach(), b.detach()))
    for text, function in KINKED.items():
        result = function(a, b[0] if function is F.prelu else b).sum()
        for expected in torch.autograd.grad(result, (a, b), materialize_grads=True):
            torch.testing.assert_close(
                next(actual), expected, msg=lambda report, text=text: f"{text}: {report}"
            )


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "amax", "amin"])
def test_gradients_of_reductions(tensor, name):
    x = tensor(4, 5, 3, dtype=torch.float64).round().requires_grad_()  # with ties and zeros
    for axis, keepdims in [(1, False), (-1, True)]:
        g = getattr(tensor(4, 5, 3, dtype=torch.float64), name)(axis, keepdims)
        expected = torch.autograd.grad(getattr(torch, name)(x, axis, keepdims), x, g)
        actual = torch.autograd.grad(getattr(rk, name)(x, axis, keepdims=keepdims), x, g)
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    "text",
    [
        "gelu(a + b) * a",
        "a * b, sin(b)",
        "sum(exp(a) * b, axis=1)",
        "mean(a * a * b)",
        "prod(a + b, axis=0)",
        "dropout(a * a, seed=3) * b",
    ],
)
def test_gradcheck_and_gradgradcheck(tensor, text):
    kernel = rk.fuse(text, args="a, b")
    operands = (
        tensor(3, 4, dtype=torch.float64, grad=True),
        tensor(4, dtype=torch.float64, grad=True),
    )
    assert torch.autograd.gradcheck(kernel, operands)
    assert torch.autograd.gradgradcheck(kernel, operands)


@pytest.mark.parametrize(
    ("text", "needs", "expected"),
    [
        ("x + b + r", "xbr", ""),
        ("dropout(x + b, 0.25, seed=7) + r", "xbr", ""),
        ("x * b + r", "x", "b"),
        ("x * b + r", "br", "x"),
        ("layer_norm(x, b, r)", "xbr", "xb"),
        ("mean(x, 1), cast(b, 'float64') + detach(r) * r", "xb", ""),
    ],
)
def test_backward_saves_only_what_it_reads(tensor, text, needs, expected):
    shapes, kernel = {"x": (8, 16), "b": (16,), "r": (8, 16)}, rk.fuse(text, args="x, b, r")
    operands = {name: tensor(*shape, grad=name in needs) for name, shape in shapes.items()}
    for _ in range(3):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, saved=saved: saved.append(t.data_ptr()) or t, lambda t: t
        ):
            results = kernel(**operands)
        assert saved == [operands[name].data_ptr() for name in expected]
        results = results if isinstance(results, tuple) else (results,)
        upstream = [torch.ones_like(result) for result in results]
        actual = torch.autograd.grad(results, [operands[name] for name in needs], upstream)
        with torch.no_grad():
            wanted = kernel.grad(list(needs))(*operands.values(), *upstream)
        torch.testing.assert_close(actual, wanted if len(needs) > 1 else (wanted,))


def test_what_is_saved_follows_the_trace(tensor):
    kernel = rk.fuse(lambda x, squares: x * x if squares else 3 * x)
    for squares in (False, True, False, True):
        x = tensor(5, grad=True)
        kernel(x, squares).sum().backward()
        assert_equal(x.grad, 2 * x.detach() if squares else torch.full_like(x, 3))


def test_what_is_saved_follows_bounds_and_sizes(tensor):
    kernel = rk.fuse("sum(g[:k] * concatenate([x, y])[:k])", args="g, x, y, k")
    for size, k in [(12, 0), (12, 8), (13, 8), (14, 8), (14, 9), (5, 8), (14, 16), (14, 0)] * 3:
        g, x, y = tensor(16, grad=True), tensor(size), tensor(20)
        kernel(g, x, y, k).backward()
        assert_equal(g.grad, torch.cat([torch.cat([x, y])[:k], g.new_zeros(16 - k)]))


def test_a_scalar_may_be_a_tensor_beside_a_bound(tensor):
    kernel = rk.fuse("sum(x[:k] * x[:k]) * s", args="x, k, s")
    for k, scale in [(3, 2.0), (3, 5.0), (0, 5.0), (4, 7.0)] * 2:
        x = tensor(6, grad=True)
        kernel(x, torch.tensor(k), torch.tensor(scale)).backward()
        torch.testing.assert_close(x.grad, 2 * scale * x.detach() * (torch.arange(6) < k).to(x))


def test_training_at_new_sizes_plans_nothing(tensor, monkeypatch):
    kernel, plans, lower = rk.fuse("roll(x, 1, 0) * w"), [], Planner.lower
    monkeypatch.setattr(Planner, "lower", lambda *args: plans.append(1) or lower(*args))
    for size in range(100, 140):
        x, w, upstream = tensor(size, 16, grad=True), tensor(16), tensor(size, 16)
        kernel(x, w).backward(upstream)
        assert_equal(x.grad, (upstream * w).roll(-1, 0))
    assert len(plans) < 12


def test_a_gradient_that_cannot_be_had_is_refused_only_when_asked_for(tensor):
    result = rk.apply("abs(cumprod(x * 1j))", tensor(5, grad=True))
    with refused(TypeError, "complex"):
        result.sum().backward()


@pytest.mark.parametrize(
    ("text", "theirs"),
    [
        ("softmax(x, 0)", lambda x: x.softmax(0)),
        ("log_softmax(x)", lambda x: x.log_softmax(-1)),
        ("logsumexp(x, 1)", lambda x: x.logsumexp(1)),
        ("rms_norm(x, sum(x, 0))", lambda x: F.rms_norm(x, [7], x.sum(0), 1e-6)),
        ("layer_norm(x)", lambda x: F.layer_norm(x, [7])),
        ("x / std(x, 1, ddof=1, keepdims=True)", lambda x: x / x.std(1, keepdim=True)),
        ("norm(x, axis=1) + norm(x, 3, 1)", lambda x: x.norm(dim=1) + x.norm(3, 1)),
        ("ptp(x, 0)", lambda x: x.amax(0) - x.amin(0)),
        ("x * x.detach() + x.argmax()", lambda x: x * x.detach() + x.argmax()),
        ("nanmean(where(x > 1, nan, x) * 2)", lambda x: 2 * x[x <= 1].mean()),
        ("nanmax(where(x > 1, nan, x))", lambda x: x[x <= 1].max()),
        ("var(x, where=x > 0)", lambda x: x[x > 0].var(correction=0)),
    ],
)
def test_gradients_of_statistics_to_second_order(tensor, text, theirs):
    def derivatives(function):
        result = function(x)
        (first,) = torch.autograd.grad((result * result).sum(), x, create_graph=True)
        return result, first, torch.autograd.grad(first.sin().sum(), x)[0]

    x = tensor(5, 7, dtype=torch.float64, grad=True)
    torch.testing.assert_close(
        derivatives(rk.fuse(text)), derivatives(theirs), rtol=1e-9, atol=1e-9
    )


def test_a_detached_output_does_not_require_grad(tensor):
    x = tensor(5, grad=True)
    assert not rk.detach(x).requires_grad
    assert [result.requires_grad for result in rk.apply("detach(2 * x), x * x", x)] == [False, True]


def test_a_length_of_zero_has_a_gradient_of_zero(tensor):
    x = torch.zeros_like(tensor(3, 4)).requires_grad_()
    rk.apply("norm(x, axis=1) + std(x, 1)", x).sum().backward()
    assert_equal(x.grad, torch.zeros_like(x))


def test_outputs_without_a_gradient(tensor):
    x, bias, saved = tensor(8, 16, grad=True), tensor(16), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y, positive, unused = rk.apply("silu(x + bias) * s, x > 0, sqrt(x)", x, bias, 2.0)
    y.sum().backward()
    assert [t.data_ptr() for t in saved] == [x.data_ptr(), bias.data_ptr()]
    assert (positive.requires_grad, unused.requires_grad) == (False, True)
    torch.testing.assert_close(x.grad, torch.autograd.grad((F.silu(x + bias) * 2).sum(), x)[0])


def test_writes_are_tracked_or_refused(tensor):
    weight, x = tensor(5, grad=True), tensor(5)
    for _ in range(2):
        y = weight * x
        rk.add(x, 1, out=x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()
    before = weight.detach().clone()
    with torch.no_grad():
        rk.mul(weight, 2, out=weight)
    for operand, out in ((weight, x), (x, weight), (weight, weight)):
        with refused(ValueError, "no_grad"):
            rk.mul(operand, 2, out=out)
    assert_equal(weight.detach(), before * 2)


def test_a_repeated_call_follows_the_autograd_mode(tensor):
    kernel, a, b = rk.fuse("a * b, a - b"), tensor(9, grad=True), tensor(9)
    for _ in range(3):
        product, difference = kernel(a, b)
        assert_equal(torch.autograd.grad((product + difference).sum(), a)[0], b + 1)
        with torch.no_grad():
            assert not any(result.requires_grad for result in kernel(a, b))
    with refused(ValueError, "autograd cannot follow"):
        kernel(a, b, out=(tensor(9), tensor(9)))
    with torch.autograd.forward_ad.dual_level(), refused(TypeError, "dual"):
        kernel(a, torch.autograd.forward_ad.make_dual(b, b))


@pytest.mark.parametrize("function", NORMS, ids=lambda norm: norm.__name__)
def test_norms_through_autograd_twice(tensor, function):
    names, theirs = NORMS[function]
    shapes = [(4, 33, 70), (70,), (70,)][: len(names)]
    inputs = [tensor(*shape, dtype=torch.float64, grad=True) for shape in shapes]
    g = tensor(*shapes[0], dtype=torch.float64, grad=True)

    def orders(result):
        first = torch.autograd.grad(result, inputs, g, create_graph=True)
        total = sum(result.sin().sum() for result in first)
        return result, first, torch.autograd.grad(total, [*inputs, g], materialize_grads=True)

    kernel, expected = rk.fuse(function), orders(theirs(F, *inputs))
    for _ in range(3):
        torch.testing.assert_close(orders(kernel(*inputs)), expected, rtol=1e-9, atol=1e-9)


def test_tensors_in_a_closure():
    plain, learnt = torch.arange(4.0), torch.ones(4, requires_grad=True)
    assert_equal(rk.fuse(lambda x: plain * x + plain)(plain, device="cpu"), plain * plain + plain)
    rk.fuse(lambda x: x * learnt)(plain, device="cpu").sum().backward()
    assert_equal(learnt.grad, plain)


@pytest.mark.slow
def test_autograd_through_views_and_gathers(tensor):
    def function(m, x, table, tokens):
        y = m.roll(x, 1, 0)[:, ::2] * table[tokens]
        padded = m.zeros_like(x)
        padded[1:, 1::2] = y[:-1] ** 2
        return m.concatenate([padded, m.tanh(x.reshape(8, 5).T)], 0)

    inputs = [tensor(*shape, dtype=torch.float64, grad=True) for shape in ((5, 8), (3, 4))]
    tokens = torch.tensor([0, 2, 2, -1, 1], device=inputs[0].device)
    kernel = rk.fuse(lambda x, table, tokens: function(np, x, table, tokens))
    torch.testing.assert_close(kernel(*inputs, tokens), function(torch, *inputs, tokens))
    assert torch.autograd.gradcheck(kernel, (*inputs, tokens), nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(kernel, (*inputs, tokens), nondet_tol=1e-12)


def test_cross_entropy_is_torchs(tensor):
    x = tensor(6, 7, 3, grad=True)
    labels = torch.arange(18, device=x.device).reshape(6, 3) % 7
    actual = rk.cross_entropy(x, labels, dim=1, ignore_index=2)
    wanted = F.cross_entropy(x, labels, ignore_index=2)
    torch.testing.assert_close(actual, wanted)
    torch.testing.assert_close(torch.autograd.grad(actual, x), torch.autograd.grad(wanted, x))


def test_an_assignment_counts_as_a_write(tensor):
    def halve(x):
        x[1:] *= 0.5

    kernel, x = rk.fuse(halve), tensor(5, grad=True)
    expected = x.detach() * torch.tensor([1, *[1 / 16] * 4], device=x.device)
    for version in range(1, 5):
        with torch.no_grad():
            kernel(x)
        assert x._version == version
    with refused(ValueError, "assignment to x"):
        kernel(x)
    torch.testing.assert_close(x.detach(), expected)


def test_a_zero_tensor_as_the_upstream_gradient(tensor):
    x = tensor(4, grad=True)
    torch.sgn(rk.gelu(x)).sum().backward()
    assert x.grad.tolist() == [0] * 4


def test_a_vectorized_jacobian_and_hessian(tensor):
    x, functional = tensor(3), torch.autograd.functional
    ours, theirs = (
        (
            functional.jacobian(gelu, x, vectorize=True),
            functional.hessian(lambda x, gelu=gelu: gelu(x).sum(), x, vectorize=True),
        )
        for gelu in (rk.gelu, F.gelu)
    )
    torch.testing.assert_close(ours, theirs)


def test_totals_are_float32_under_autocast(target):
    x = torch.full((1000,), 100.0, dtype=torch.float16, device=target)
    for _ in range(3):
        assert rk.sum(x).dtype == torch.float16
    with torch.autocast(target, torch.float16):
        for _ in range(3):
            assert_equal(rk.sum(x), x.sum(dtype=torch.float32))
            assert_equal(rk.prod(x[:3]), x[:3].prod(dtype=torch.float32))
            assert rk.softmax(x).dtype == torch.float16
    assert rk.sum(x).dtype == torch.float16
