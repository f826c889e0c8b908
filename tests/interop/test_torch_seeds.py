"""Random ops on tensors follow torch's generators, as its own do."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rtckern as rk
from tests.support.gpu_fixtures import capturing
from tests.support.helpers import assert_equal

torch = pytest.importorskip("torch")

RANDOM = {
    "dropout": lambda x: rk.dropout(x, 0.5),
    "rrelu": lambda x: rk.rrelu(x, training=True),
    "text": lambda x: rk.apply("x * randn(seed)", x, None),
    "function": rk.fuse(lambda x, seed=None: x * rk.rand((seed + 1) % 2**64) * x.shape[0]),
    "uniform": lambda x: x * rk.uniform(out=torch.empty_like(x)),
    "gaussian": lambda x: x * rk.gaussian(out=torch.empty_like(x)),
}


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("name", RANDOM)
def test_checkpointing_draws_the_same_numbers_again(tensor, name, is_reentrant):
    from torch.utils.checkpoint import checkpoint

    for _ in range(3):
        x, w = tensor(500, grad=True), tensor(500, grad=True)
        y = checkpoint(lambda x, w: RANDOM[name](x) * w, x, w, use_reentrant=is_reentrant)
        y.sum().backward()
        torch.testing.assert_close(x.grad * x, y)  # it is linear in each
        torch.testing.assert_close(w.grad * w, y)


@pytest.mark.parametrize("name", RANDOM)
def test_manual_seed_repeats_a_run(tensor, name):
    x, runs = tensor(500), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        runs.append(torch.stack([RANDOM[name](x) for _ in range(4)]))
    assert_equal(runs[0], runs[1])
    assert len(torch.cat(runs).unique(dim=0)) == 8


def test_a_generator_is_a_seed(tensor, target):
    x = tensor(500)
    for make in (np.random.default_rng, lambda seed: torch.Generator(target).manual_seed(seed)):
        runs = [
            torch.stack([rk.dropout(x, seed=seed) for _ in range(4)]) for seed in map(make, [5, 5])
        ]
        assert_equal(*runs)
        assert len(runs[0].unique(dim=0)) == 4


def test_what_draws_nothing_leaves_the_generator_alone(tensor):
    x = tensor(9)
    torch.manual_seed(0)
    expected = torch.rand_like(x)
    torch.manual_seed(0)
    rk.dropout(x, training=False), rk.dropout(x, seed=3), rk.explain("dropout", x)
    assert_equal(torch.rand_like(x), expected)


@pytest.mark.gpu
def test_each_replay_of_a_graph_draws_again():
    x, graph, masks = torch.ones(500, device="cuda"), torch.cuda.CUDAGraph(), []
    with capturing(graph):
        y = rk.dropout(x)
    for _ in range(3):
        graph.replay()
        masks.append(y.clone())
    assert len(torch.stack(masks).unique(dim=0)) == 3


def test_a_fill_without_a_tensor_is_repeated_under_checkpointing(tensor):
    x = tensor(100, grad=True)

    def noisy(x):
        return x * torch.from_dlpack(rk.uniform(100))

    result = torch.utils.checkpoint.checkpoint(noisy, x, use_reentrant=False)
    result.sum().backward()
    assert_equal(x.grad * x, result)


@pytest.mark.gpu
def test_no_thread_sees_torchs_generator_go_back(on_the_gpu):
    x = torch.ones(8, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(
            lambda: [torch.randint(1 << 62, (), device="cuda") for _ in range(5000)]
        )
        for _ in range(5000):
            rk.dropout(x, 0.5)
    assert len(torch.stack(theirs.result()).unique()) == 5000
