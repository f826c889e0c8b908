"""Where features meet: random views and writes, then a row program, with its gradient, in each way
of calling. NumPy gives the values and, by a step along the imaginary axis, the derivatives."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rtckern as rk
from tests.support.gpu_fixtures import capturing
from tests.support.helpers import host, on_device
from tests.support.random_indexing import INDICES, random_indexing_program

SHARDS = 4
WRT = "x0", "x1"


class Case:
    def __init__(self, seed):
        self.random, self._noise = random.Random(seed), np.random.default_rng(seed)
        program, self._source, buffers = random_indexing_program(self.random, "f8")
        axis = self.random.choice([-1, -1, 0])

        def normalized(x0, x1, i, r):
            t = program(x0.copy(), x1.copy(), i, r)[0]
            return t / np.sqrt((t * t).sum(axis, keepdims=True) + 1)

        self._function, self.kernel = normalized, rk.fuse(normalized)
        self._shapes = [buffer.view(buffer.host).shape for buffer in buffers]

    def draw(self):
        """Two operands, and an upstream gradient."""
        x0, x1 = (0.5 * self._noise.normal(size=shape) for shape in self._shapes)
        return x0, x1, self._noise.normal(size=self._function(x0, x1, *INDICES).shape)

    def check(self, drawn, result, gradients):
        *points, upstream = drawn
        expected = self._function(*points, *INDICES)
        np.testing.assert_allclose(result, expected, 1e-9, 1e-9, err_msg=self._source, strict=True)
        directions = [self._noise.normal(size=shape) for shape in self._shapes]
        moved = (x + 1e-30j * direction for x, direction in zip(points, directions, strict=True))
        derivative = 1e30 * (upstream * self._function(*moved, *INDICES).imag).sum()
        actual = sum((a * b).sum() for a, b in zip(gradients, directions, strict=True))
        assert np.isclose(actual, derivative, 1e-8, 1e-8), self._source


def _torch_on(target):
    torch = pytest.importorskip("torch")
    if target == "cuda" and not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return torch


def _tensors(torch, target, arrays):
    return [torch.tensor(array, device=target) for array in arrays]


def _through_autograd(torch, function, x0, x1, upstream, *indices):
    inputs = [x0.requires_grad_(), x1.requires_grad_()]
    result = function(*inputs, *indices)
    return result, *torch.autograd.grad(result, inputs, upstream, materialize_grads=True)


def _check_tensors(case, drawn, tensors):
    result, *gradients = (tensor.detach().cpu().numpy() for tensor in tensors)
    case.check(drawn, result, gradients)


def under_torch_compile(case, target):
    torch = _torch_on(target)
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x0, x1, i, r: case.kernel(x0 * 1, x1, i, r) + 0,
        backend="aot_eager",
        fullgraph=True,
        dynamic=case.random.random() < 0.5,
    )
    for drawn in (case.draw(), case.draw()):
        given = _tensors(torch, target, (*drawn, *INDICES))
        _check_tensors(case, drawn, _through_autograd(torch, compiled, *given))


def under_vmap(case, target):
    torch, examples = _torch_on(target), [case.draw() for _ in range(3)]
    indices = _tensors(torch, target, INDICES)

    def with_gradients(x0, x1, upstream):
        result, backward = torch.func.vjp(lambda *args: case.kernel(*args, *indices), x0, x1)
        return result, *backward(upstream)

    batches = _tensors(torch, target, map(np.stack, zip(*examples, strict=True)))
    for drawn, *actual in zip(examples, *torch.func.vmap(with_gradients)(*batches), strict=True):
        _check_tensors(case, drawn, actual)


def in_a_cuda_graph(case, target):
    if target != "cuda":
        pytest.skip("needs a GPU")
    torch = _torch_on(target)
    given, graph = _tensors(torch, target, (*case.draw(), *INDICES)), torch.cuda.CUDAGraph()
    warming = torch.cuda.Stream()
    warming.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warming):
        _through_autograd(torch, case.kernel, *given)
    with capturing(graph):
        actual = _through_autograd(torch, case.kernel, *given)
    for drawn in (case.draw(), case.draw()):
        for tensor, values in zip(given, _tensors(torch, target, drawn), strict=False):
            tensor.detach().copy_(values)
        graph.replay()
        _check_tensors(case, drawn, actual)


def under_jax_jit(case, target):
    jax = pytest.importorskip("jax")
    if target == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")

    @jax.jit
    def with_gradients(x0, x1, upstream):
        result, backward = jax.vjp(lambda *args: case.kernel(*args, *INDICES), x0, x1)
        return result, backward(upstream)

    with jax.enable_x64(True), jax.default_device(jax.devices(target)[0]):
        case.check(drawn := case.draw(), *jax.device_get(with_gradients(*drawn)))


def from_threads(case, target):
    gradient = case.kernel.grad(WRT)

    def work(drawn):
        x0, x1, upstream, *indices = on_device(*drawn, *INDICES)
        gradients = gradient(x0, x1, *indices, upstream)
        return host(case.kernel(x0, x1, *indices)), [*map(host, gradients)]

    draws = [case.draw() for _ in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for drawn, actual in zip(draws, pool.map(work, draws), strict=True):
            case.check(drawn, *actual)


def on_dask(case, target):
    da, drawn = pytest.importorskip("dask.array"), case.draw()
    x0, x1, upstream = (
        da.from_array(array, [case.random.choice([-1, max(n // 2, 1)]) for n in array.shape])
        for array in drawn
    )
    lazy = case.kernel(x0, x1, *INDICES), case.kernel.grad(WRT)(x0, x1, *INDICES, upstream)
    case.check(drawn, *da.compute(*lazy))


def over_lists(case, target):
    draws, indices = [case.draw() for _ in range(3)], on_device(*INDICES)
    x0, x1, upstream = (on_device(*column) for column in zip(*draws, strict=True))
    results = case.kernel.foreach(x0, x1, *indices)
    gradients = case.kernel.grad(WRT).foreach(x0, x1, *indices, upstream)
    for drawn, result, *of_draw in zip(draws, results, *gradients, strict=True):
        case.check(drawn, host(result), [*map(host, of_draw)])


WAYS = [
    under_torch_compile,
    under_vmap,
    in_a_cuda_graph,
    under_jax_jit,
    from_threads,
    on_dask,
    over_lists,
]


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("way", WAYS)
def test_random_programs_in_each_way_of_calling(target, way, shard, request):
    start, count = map(request.config.getoption, ("fuzz_start", "fuzz_cases"))
    for seed in range(start + shard, start + count // 24, SHARDS):
        way(Case(seed), target)
