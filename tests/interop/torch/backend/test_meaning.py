"""Compiled code keeps torch's meaning: its writes, views, modes, hooks and random numbers."""

import copy
import subprocess
import sys

import pytest

import rtckern as rk
from rtckern.runtime import binaries

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from rtckern.runtime.dispatcher import Dispatcher  # noqa: E402
from tests.support.backend import check, compiled, copies_of, gradients_of  # noqa: E402


@pytest.fixture
def randn(target):
    torch.manual_seed(0)
    return lambda *shape, grad=True: torch.randn(shape, device=target, requires_grad=grad)


def reasons(report):
    return {left.op: left.reason for left in report.left}


def test_torch_finds_it_without_an_import(target):
    code = f"""
import sys, torch
double = torch.compile(lambda x: (x * 2).sum(), backend="rtckern")
assert double(torch.ones(3, device="{target}")) == 6
assert "rtckern.interop.torch.backend.region" in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_work_between_products_is_one_region(randn):
    def block(x, w, scale):
        h = x + F.gelu(x @ w) * scale.exp()
        return F.layer_norm(h, (8,)) @ w + h

    report = check(block, randn(5, 8), randn(8, 8), randn(8))
    assert [len(region.ops) for region in report.regions] == [5, 1]
    assert [left.op for left in report.left] == ["aten.mm"] * 2


def test_promotion(randn):
    def mixed(x, n):
        half, scalar = x.detach().half(), x.detach().double().sum()
        return n / 2, n * 1.5, half * scalar, half + n, n.int() + n.sum(), n > 0.5, (x > 0) + 1

    check(mixed, randn(6), (randn(6) * 3).long())


def test_ties_and_corrections(target):
    def statistics(x):
        return x.max(1), x.amax(1), x.max(), x.std(1), x.sort(stable=True, descending=True)

    check(statistics, torch.tensor([[1.0, 3, 3, 0], [2, 2, 2, 5]], device=target).requires_grad_())


def test_results_have_torchs_strides(randn):
    def layouts(x):
        turned = x.permute(0, 2, 3, 1)
        return turned.exp(), turned.contiguous(), (x + 1)[:, ::2], x.softmax(1), x.sum(0).mT * 2

    check(layouts, randn(2, 3, 4, 5))
    check(layouts, randn(2, 3, 4, 5).detach().to(memory_format=torch.channels_last))


def test_results_share_memory_where_torchs_do(randn):
    def aliases(x):
        y = x.sin()
        return x.t(), y, y[1:], y.clone(), y.clone(), x.clone()

    x = randn(3, 4, grad=False)
    memories = [y.untyped_storage().data_ptr() for y in (x, *compiled(aliases)[0](x))]
    assert [memories.index(memory) for memory in memories] == [0, 0, 2, 2, 4, 5, 6]


def test_a_result_needs_a_gradient_only_where_torchs_does(randn):
    check(
        lambda x, y: (x * y.cos(), y.cos(), x.detach() * 2, (x > 0).float()),
        randn(4),
        randn(4, grad=False),
    )


def test_an_unused_result_adds_no_nan(randn):
    x = randn(5)
    compiled(lambda x: (x * 2, (x * 0).sqrt()))[0](x)[0].sum().backward()
    assert x.grad.tolist() == [2] * 5


def test_writes_to_intermediates_fuse(randn):
    def writes(x):
        y = x * 2
        y[1:].mul_(3)
        y[:, 0] = x[:, 1]
        y[x > 1] = 0
        y += 1
        return y

    assert not check(writes, randn(4, 3)).left


def test_a_number_in_a_tensor_on_the_cpu_keeps_the_fast_path(randn, monkeypatch):
    def masked(x, scale):
        y = x * scale
        y[y > 1] = -2.0
        return y * y

    x, call = randn(50), compiled(masked)[0]
    for scale in (1.0, 2.0, 3.0):
        results = (f(x, torch.tensor(scale)) for f in (call, masked))
        torch.testing.assert_close(*((y, torch.autograd.grad(y.sum(), x)) for y in results))
        if scale == 2.0:  # The second call of a kind is the one that is kept.
            monkeypatch.setattr(Dispatcher, "_call_in_full", None)


def test_an_optimisers_step_runs_in_place(randn):
    @torch.no_grad()
    def step(p, grad, mean):
        mean.lerp_(grad, 0.1)
        p.addcdiv_(mean, grad.abs().add(1), value=-0.1)
        return p

    (region,) = check(step, randn(9), randn(9, grad=False), randn(9, grad=False)).regions
    assert len(region.forward.outs) == 2
    p = randn(9)
    assert compiled(step)[0](p, randn(9, grad=False), randn(9, grad=False)) is p


def test_a_factor_without_gradients_stays_in_its_region(randn):
    def loss(x, y):
        error = (x - y).abs()
        with torch.no_grad():
            weight = error / (error + x.exp())
        return weight * error, weight

    assert len(check(loss, randn(9), randn(9)).regions) == 1


def keep_the_operand(x):
    with torch.no_grad():
        return x.float(), x + 1


def turn_gradients_back_on(x):
    with torch.no_grad():
        y = x * 2
        with torch.enable_grad():
            z = x * y
        w = z.sin()
    return z * w, y


def set_items_without_gradients(x):
    y = x * 2
    with torch.no_grad():
        y[0] = x.sum()
    return y * x


@pytest.mark.parametrize(
    "function", [keep_the_operand, turn_gradients_back_on, set_items_without_gradients]
)
@pytest.mark.parametrize("is_enabled", [True, False])
def test_blocks_without_gradients(function, is_enabled, randn):
    with torch.set_grad_enabled(is_enabled):
        check(function, randn(9))


def test_a_backward_pass_does_not_sort_again(randn):
    def largest_weighted(x):
        values, places = x.topk(3)
        return (values * places).sum(-1)

    check(largest_weighted, randn(5, 40))
    (region,) = rk.explain_torch(largest_weighted, randn(5, 40)).regions
    assert "sort" in region.source()
    assert "sort" not in region.source(backward=True)


def test_what_several_products_get_is_stored_once(randn):
    def products(x, weight):
        first = x @ weight.tanh()
        return first @ weight.tanh() @ (weight * 1).tanh(), x.cos(), x.cos()

    report = check(products, randn(4, 4), randn(4, 4))
    ops = [op for region in report.regions for op in region.ops]
    assert (ops.count("aten.tanh"), ops.count("aten.cos")) == (2, 2)


def loss_of_logits(x, weight, labels):
    return torch.nn.functional.cross_entropy(x @ weight, labels)


class Addresses(TorchDispatchMode):
    """Notes where each product's result and operands lie."""

    def __init__(self):
        super().__init__()
        self.products = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if op is torch.ops.aten.mm.default:
            self.products.append([x.data_ptr() for x in (result, *args)])
        return result


@pytest.mark.parametrize("is_retained", [False, True])
def test_the_logits_gradient_takes_their_memory_unless_they_are_kept(is_retained, randn):
    x, weight = randn(64, 4), randn(4, 1 << 14, grad=False)
    operands = x, weight, torch.arange(64, device=x.device)
    loss, addresses = compiled(loss_of_logits)[0](*operands), Addresses()
    (logits,) = (saved.data_ptr() for saved in loss.grad_fn.saved_tensors if saved.ndim == 2)
    (expected,) = torch.autograd.grad(loss_of_logits(*operands), x)
    for _ in range(1 + is_retained):
        with addresses:
            (actual,) = torch.autograd.grad(loss, x, retain_graph=is_retained)
        torch.testing.assert_close(actual, expected)
    assert (logits in addresses.products[0]) != is_retained


def saved_by_two(x, weight):
    product = x @ weight
    return (product @ weight.T).sum() + product.sin().sum()


def also_returned(x, weight):
    product = x @ weight
    return product.sin().sum(), product.detach()


def read_out_of_step(x, weight):
    product = x @ weight
    return (product * product.roll(1, 1)).mean()


@pytest.mark.parametrize("function", [saved_by_two, also_returned, read_out_of_step])
def test_a_gradient_overwrites_nothing_that_is_needed(function, randn):
    operands = [
        randn(*shape).double().detach().requires_grad_() for shape in ((64, 4), (4, 1 << 13))
    ]
    actual, expected = compiled(function)[0](*operands), function(*operands)
    gradients = [gradients_of(results, operands) for results in (actual, expected)]
    torch.testing.assert_close((actual, gradients[0]), (expected, gradients[1]))


def write_a_row(x, cache):
    cache[1] = x.detach()[0] * 2
    return x * cache


def write_after_a_product(x, state):
    y = x.detach() @ state.t()
    state.add_(y.sum())
    return x * state


def keep_a_view(x, state):
    view = state[0]
    state.mul_(2)
    return view, x + state


def clamp_without_autograd(x, state):
    y = x * 3
    with torch.no_grad():
        y.clamp_(-1, 1)
    return y * state


def round_through_data(x, state):
    y = x * 3
    y.data.round_()
    z = y + 1
    z.detach().mul_(2)
    return z * state


def swap(x, state):
    y = x.detach()
    old = state.clone()
    state.copy_(y)
    y.copy_(old)
    return old


def follow_a_write(x, state):
    state += x
    return state.sin()


def transpose_in_place(x, state):
    state.t_()
    return x.t() * state


@pytest.mark.parametrize(
    "function",
    [
        write_a_row,
        write_after_a_product,
        keep_a_view,
        clamp_without_autograd,
        round_through_data,
        swap,
        follow_a_write,
        transpose_in_place,
    ],
)
def test_awkward_writes(randn, function):
    check(function, randn(3, 4), randn(3, 4, grad=False))


def test_inputs_that_share_memory_only_in_a_later_call(randn):
    def update(a, b):
        a.add_(1)
        return b * 2

    call, x = compiled(update)[0], randn(2, 4, grad=False)
    call(randn(4, grad=False), randn(4, grad=False))
    expected = (x[0] + 1) * 2
    torch.testing.assert_close(call(x[0], x[0]), expected)


def test_buffers(randn, target):
    model = torch.nn.Sequential(torch.nn.BatchNorm2d(3), torch.nn.ReLU()).to(target)
    twin, (call, report) = copy.deepcopy(model), compiled(model)
    for is_training in (True, True, False):
        x = randn(4, 3, 5, 5)
        model.train(is_training), twin.train(is_training)
        results = call(x), twin(x)
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(gradients_of(result, x) for result in results))
        torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert not report.left


def test_a_norm_after_a_residual_saves_the_sum_alone(randn):
    def block(x, update, weight):
        h = x + update
        return h, F.rms_norm(h, (64,), weight)

    operands, saved = (randn(32, 64), randn(32, 64), randn(64)), []
    check(block, *operands)
    call = compiled(block)[0]
    call(*operands)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved.append(x.numel()) or x, lambda x: x
    ):
        call(*operands)
    assert sorted(saved) == [64, 32 * 64]


def test_autocast(randn, target):
    def mixed(x, w):
        with torch.autocast(target, torch.bfloat16):
            y = F.linear(x.relu(), w)
            with torch.autocast(target, enabled=False):
                exact = x @ w
            return y, F.mse_loss(y, x), exact

    x, w = ((randn(8, 8) * 2).round().detach().requires_grad_() for _ in range(2))
    call, ours = compiled(mixed)[0], copies_of((x, w))
    actual, expected = call(*ours), mixed(x, w)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(gradients_of(actual[0], ours), gradients_of(expected[0], (x, w)))
    with torch.autocast(target, torch.bfloat16):
        assert not check(lambda x, w: F.linear(x.relu(), w), x, w).left[1:]


def test_inference_mode(randn):
    with torch.inference_mode():
        x, w = randn(4, 8, grad=False), randn(8, 8, grad=False)
        call, report = compiled(lambda x: F.silu(F.linear(x, w)).softmax(-1))
        torch.testing.assert_close(call(x), F.silu(F.linear(x, w)).softmax(-1))
    assert len(report.regions) == 1


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.sign()

    @staticmethod
    def backward(context, gradient):
        return gradient * (context.saved_tensors[0].abs() < 1)


@torch.compiler.allow_in_graph
def hidden_straight_through(x):
    return StraightThrough.apply(x)


@pytest.mark.parametrize("function", [StraightThrough.apply, hidden_straight_through])
def test_a_users_own_backward_is_kept(randn, function):
    check(lambda x: function(x * 2).exp(), randn(20))


def test_an_unknown_op_is_left_to_torch(randn):
    def unknown(x):
        return (
            torch.special.bessel_j0(x.detach() * 2)
            + torch.mode(x).values.sum()
            + x.cfloat().rsqrt().real
        )

    assert reasons(check(unknown, randn(5))).keys() == {
        "aten.special_bessel_j0",
        "aten.mode",
        "aten.rsqrt",
    }


def test_sizes_from_data(randn):
    def selected(x):
        kept = x[x > 0] * 2
        return kept.softmax(0) + 1

    assert check(selected, randn(20), fullgraph=True).regions


def test_a_kernel_of_rtckerns_among_torchs_ops(randn):
    kernel = rk.fuse("silu(a) * b")
    call, x = compiled(lambda x: kernel(x + 1, x).sum(), fullgraph=True)[0], randn(6)
    torch.testing.assert_close(*(gradients_of(y, x) for y in (call(x), (F.silu(x + 1) * x).sum())))


def test_transforms_inside_a_graph(randn):
    check(lambda x: torch.vmap(lambda row: row.cumsum(0).sin())(x) * 2, randn(3, 4))


def test_a_negative_index_is_an_error(randn, target):
    call = compiled(lambda table, index: F.embedding(index, table) * 2)[0]
    with pytest.raises(IndexError):  # noqa: PT012
        call(randn(5, 4), torch.tensor([1, -1], device=target))
        rk.synchronize()


def test_new_sizes_and_numbers_compile_nothing(randn, monkeypatch):
    def attention_like(x, scale):
        batch, length, _ = x.shape
        heads = x.view(batch, length, 2, 8).transpose(1, 2) * scale
        positions = torch.arange(length, device=x.device)[:, None] / length
        return (heads + positions).softmax(-1)[:, :, 1:].reshape(batch, -1).mean(1)

    call, report = compiled(attention_like, dynamic=True)
    for number, (batch, length) in enumerate([(3, 5), (4, 7), (6, 11), (5, 9)]):
        x, scale = randn(batch, length, 16), 0.5 + number
        results = call(x, scale), attention_like(x, scale)
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(gradients_of(result, x) for result in results))
        if not number:
            count = len(binaries._functions)
    assert (len(report.regions), len(binaries._functions)) == (1, count)


def test_dropout_follows_torchs_generator(randn):
    call, x = compiled(lambda x: F.dropout(x, 0.25) + F.dropout(x, 0.25))[0], randn(4000)
    torch.manual_seed(1)
    first, second = call(x), call(x)
    torch.manual_seed(1)
    assert torch.equal(call(x), first)
    assert not torch.equal(first, second)
    (gradient,) = torch.autograd.grad(first.sum(), x)
    torch.testing.assert_close(gradient * x, first)
    shares = torch.bincount((gradient * 0.75).round().long()) / len(x)
    torch.testing.assert_close(shares.tolist(), [1 / 16, 6 / 16, 9 / 16], atol=0.03, rtol=0)


def test_torchs_own_random_numbers_on_request(randn):
    def noisy(x):
        return F.dropout(x.exp(), 0.5) + torch.randn_like(x)

    x = randn(50)
    with torch._inductor.config.patch(fallback_random=True):
        torch.manual_seed(1)
        actual = compiled(noisy)[0](x)
    torch.manual_seed(1)
    torch.testing.assert_close(actual, noisy(x))


@pytest.mark.parametrize(
    ("draw", "name", "parameters"),
    [
        (torch.rand_like, "uniform", (0, 1)),
        (torch.randn_like, "norm", (0, 1)),
        (lambda x: torch.empty_like(x).uniform_(2, 5), "uniform", (2, 3)),
        (lambda x: torch.empty_like(x).normal_(1, 3), "norm", (1, 3)),
        (lambda x: torch.empty_like(x).exponential_(4), "expon", (0, 0.25)),
        (
            lambda x: torch.randint(3, 9, x.shape, device=x.device) + torch.rand_like(x),
            "uniform",
            (3, 6),
        ),
        (lambda x: torch.bernoulli(x * 0 + 0.5) + torch.rand_like(x), "uniform", (0, 2)),
    ],
)
def test_distributions(randn, draw, name, parameters):
    from scipy import stats

    call, report = compiled(lambda x: draw(x))
    samples = call(randn(100, 100, grad=False)).cpu().numpy().ravel()
    assert stats.kstest(samples, getattr(stats, name)(*parameters).cdf).pvalue > 1e-3
    assert not report.left


def test_checkpointing_saves_nothing_and_draws_again(randn):
    def layer(x, w):
        return F.dropout((x @ w).tanh(), 0.5) @ w

    operands, results, saved = (randn(50, 8), randn(8, 8)), [], []
    for function in (layer, lambda x, w: checkpoint(layer, x, w, use_reentrant=False)):
        call, report = compiled(function)
        call(*operands)
        torch.manual_seed(1)
        saved.clear()
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
            result = call(*operands)
        results.append((result, gradients_of(result, operands)))
        assert report.regions
    torch.testing.assert_close(*results)
    assert sum(x.numel() for x in saved) == sum(x.numel() for x in operands)


@pytest.mark.gpu
def test_in_a_cuda_graph():
    w = torch.randn(16, 16, device="cuda", requires_grad=True)
    call = compiled(lambda x: F.dropout(F.layer_norm(x @ w, (16,)).exp(), 0.5))[0]
    x, graph, stream = (
        torch.randn(64, 16, device="cuda"),
        torch.cuda.CUDAGraph(),
        torch.cuda.Stream(),
    )
    with torch.cuda.stream(stream):
        torch.autograd.grad(call(x).sum(), w)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        y = call(x)
        (gradient,) = torch.autograd.grad(y.sum(), w)
    masks = []
    for _ in range(2):
        x.normal_()
        graph.replay()
        masks.append(y != 0)
        expected = F.layer_norm(x @ w, (16,)).exp() * 2 * masks[-1]
        torch.testing.assert_close(y, expected)
        torch.testing.assert_close(
            gradient, torch.autograd.grad(expected.sum(), w)[0], rtol=1e-4, atol=1e-4
        )
    assert not torch.equal(*masks)


def test_explain(randn):
    def head(x, w):
        return torch.mode(x @ w).values.softmax(-1).log()

    explanation = rk.explain_torch(head, randn(4, 8), w=randn(8, 8))
    (region,) = explanation.regions
    assert region.ops == ("aten._softmax", "aten.log")
    assert len(region.explain().launches) == len(region.explain(backward=True).launches) == 1
    assert "__global__" in region.source(backward=True)
    assert f"1 of aten.mode, since rtckern has no rule for it ({__file__}:" in explanation
    assert explanation.fused_share == 2 / 3


@pytest.mark.slow
def test_inductors_cuda_graphs(randn, target):
    def build():
        torch.manual_seed(0)
        layers = (
            torch.nn.Linear(8, 8),
            torch.nn.BatchNorm1d(8),
            torch.nn.GELU(),
            torch.nn.LayerNorm(8),
        )
        return torch.nn.Sequential(*layers).to(target)

    def step(function, model, x):
        model.zero_grad()
        (loss := function(x).exp().sum()).backward()
        return loss.detach(), [p.grad.clone() for p in model.parameters()], model.state_dict()

    model, twin = build(), build()
    call, report = compiled(model, mode="reduce-overhead")
    torch._dynamo.utils.counters.clear()
    for x in randn(4, 16, 8, grad=False):
        torch.testing.assert_close(step(call, model, x), step(twin, twin, x), rtol=1e-4, atol=1e-4)
    assert report.regions
    assert target == "cpu" or not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
