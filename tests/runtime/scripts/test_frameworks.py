"""Under a framework, a function with loops and branches is right or is refused by name."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.gpu_fixtures import capturing
from tests.support.helpers import refused, sample

X = sample((4, 6), "f4")
NO_VALUE = "needs an array's value on the host"


def counted(x):
    for step in range(40):
        x = x * 0.5 + step
    return x


def nested(x):
    return {"twice": x * 2, "parts": [x[0], x.sum()]}


def on_data(x):
    return x + 1 if x.sum() > 0 else x - 1


def close(actual, expected):
    actual = actual.detach().cpu() if hasattr(actual, "detach") else actual
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.fixture
def compiled(target):
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    return lambda function, **settings: torch.compile(function, backend="aot_eager", **settings)


def test_torch_compile(tensor, compiled):
    x = tensor(4, 6)
    values, kernels = x.cpu().numpy(), list(map(rk.fuse, (counted, nested, on_data)))
    close(compiled(lambda x: kernels[0](x) + 1, fullgraph=True)(x), counted(values) + 1)
    close(compiled(lambda x: kernels[1](x)["parts"][1] + 1)(x), values.sum() + 1)
    broken = compiled(lambda x: kernels[2](x * 2))
    for sign in (1, -1):
        close(broken(x * sign), on_data(values * sign * 2))


def test_torch_compile_sees_outside_state_change(tensor, compiled):
    x, settings = tensor(5), {"scale": 2.0}

    def scaled(x):
        return x * settings["scale"]

    direct, given = rk.fuse(scaled), rk.fuse(lambda f, x: f(x))
    models = compiled(lambda x: direct(x) + 1), compiled(lambda x: given(scaled, x) + 1)
    for settings["scale"] in (2.0, 2.0, 3.0, 2.0, 4.0, 5.0, 6.0, 7.0, 3.0, tensor(5), tensor(5)):
        for model in models:
            close(model(x), (scaled(x) + 1).cpu())


def test_torch_compile_repeats_assignments(tensor, compiled):
    state, x = {"calls": 0}, tensor(3)

    @rk.fuse
    def step(x):
        state["calls"] += 1
        return x * state["calls"]

    model = compiled(lambda x: step(x) + 1)
    for number in range(1, 5):
        close(model(x), (x * number + 1).cpu())


def test_torch_vmap(tensor):
    torch, x = pytest.importorskip("torch"), tensor(4, 6)
    close(torch.vmap(rk.fuse(counted))(x), counted(x.cpu().numpy()))
    with refused(TypeError, NO_VALUE):
        torch.vmap(rk.fuse(on_data))(x)


def test_jax(target):
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices(target)[0]):
        x = jax.numpy.asarray(X)
        for transform in (lambda kernel: kernel, jax.jit, jax.vmap):
            close(transform(rk.fuse(counted))(x), counted(X))
        close(jax.jit(rk.fuse(nested))(x)["twice"], X * 2)
        close(rk.fuse(on_data)(x), on_data(X))
        close(jax.grad(lambda x: rk.fuse(counted)(x).sum())(x), np.full(X.shape, 0.5**40))
        for transform in (jax.jit, jax.vmap):
            with refused(TypeError, NO_VALUE):
                transform(rk.fuse(on_data))(x)
        state = {}
        with refused(TypeError, "assigns to an attribute or an item"):
            jax.jit(rk.fuse(lambda x: state.update(last=x)))(x)


def test_dask(target):
    x = pytest.importorskip("dask.array").from_array(X, chunks=2)
    close(rk.fuse(counted)(x).compute(), counted(X))
    close(rk.fuse(nested)(x)["twice"].compute(), X * 2)
    with refused(TypeError, NO_VALUE):
        rk.fuse(on_data)(x)


def relaxed(u, total):
    while abs(u).max() > 0.05:
        u[1:] = u[1:] * 0.5 + u[:-1] * 0.25
        u[0] *= 0.5
        total += u.sum(0)
    return u, total[total > 0]


def test_each_librarys_arrays_are_written_in_place(place):
    kernel, expected = rk.fuse(relaxed), (X.copy(), np.zeros(6, "f4"))
    picked = relaxed(*expected)[1]
    for _ in range(3):
        u, total = place(X), place(np.zeros(6, "f4"))
        results = kernel(u, total)
        assert results[0] is u
        assert type(results[1]) is type(u)
        for actual, wanted in zip((u, total, results[1]), (*expected, picked), strict=True):
            close(actual.tolist(), wanted)


@pytest.mark.gpu
@pytest.mark.usefixtures("on_the_gpu")
def test_a_wait_is_for_the_calls_stream(torch, slow_fill):
    kernel, side = rk.fuse(on_data), torch.cuda.Stream()
    for sign in (1, -1, 1):
        x = torch.zeros(4096, device="cuda")
        torch.cuda.synchronize()
        slow_fill(x.data_ptr(), 0, side.cuda_stream)
        with torch.cuda.stream(side):
            x += sign
        result = kernel(x, stream=side)
        side.synchronize()
        assert result.eq(2 * sign).all()


def test_what_must_be_one_graph(target):
    out = np.empty_like(X)
    close(rk.fuse(counted)(X, out=out), counted(X))
    close(rk.fuse(counted).foreach([X, X[0]])[1], counted(X[0]))
    for call in (lambda k: k(X, out=out), lambda k: k.foreach([X])):
        with refused(TypeError, "no truth value"):
            call(rk.fuse(on_data))
    with refused(TypeError, "nested result"):
        rk.fuse(nested).foreach([X])


@pytest.mark.gpu
@pytest.mark.usefixtures("on_the_gpu")
def test_graph_capture(torch):
    x, graph = torch.zeros(4, 6, device="cuda"), torch.cuda.CUDAGraph()
    with capturing(graph):
        result = rk.fuse(counted)(x)
        with refused(ValueError, "capture cannot wait"):
            rk.fuse(on_data)(x)
    x.copy_(torch.from_numpy(X))
    graph.replay()
    close(result, counted(X))
