"""Kernel.foreach, against NumPy on each entry."""

import weakref

import numpy as np
import pytest

import rtckern as rk
from rtckern.codegen.render import render
from rtckern.runtime.lists.foreach import Foreach
from rtckern.targets.cpu.device import CpuFunction
from rtckern.targets.cuda import nvrtc
from rtckern.targets.cuda.function import CudaFunction
from tests.support.gpu_fixtures import capturing
from tests.support.helpers import BF16, assert_same, host, launches_of, on_device, refused, sample

SHAPES = [(5,), (0,), (3, 700), (1, 1), (4096,), (2, 0), (33, 5, 7), (1,), (70_001,)]


def samples(dtype="f4", seed=0, shapes=SHAPES):
    return [sample(shape, dtype, seed + 100 * n) for n, shape in enumerate(shapes)]


def plain(array):
    is_foreign = hasattr(array, "cpu") or hasattr(array, "get")
    return (
        host(array.cpu() if hasattr(array, "cpu") else array.get()) if is_foreign else host(array)
    )


def assert_each(results, expected):
    assert type(results) is list
    for actual, wanted in zip(results, expected, strict=True):
        assert_same(plain(actual), wanted)


@pytest.fixture
def launches(monkeypatch):
    made = []
    for kind in (CpuFunction, CudaFunction):
        monkeypatch.setattr(kind, "launch", lambda *args, run=kind.launch: made.append(run(*args)))
    return made


@pytest.fixture
def full_calls(monkeypatch):
    made, call = [], Foreach._call_in_full
    monkeypatch.setattr(Foreach, "_call_in_full", lambda *args: made.append(1) or call(*args))
    return made


def momentum(p, g, m, rate):
    m = 0.5 * m + g
    return p - rate * m, m


def test_steps_in_place_take_the_fast_path(place, full_calls):
    kernel, p, m = rk.fuse(momentum), samples(), samples(seed=1)
    params, moments = list(map(place, p)), tuple(map(place, m))
    for step, rate in enumerate((0.5, 0.25, 2.0)):
        g = samples(seed=2 + step)
        actual = kernel.foreach(params, list(map(place, g)), moments, rate, out=(params, moments))
        p, m = zip(*(momentum(*entry, rate) for entry in zip(p, g, m, strict=True)), strict=True)
        assert_each(params, p)
        assert_each(actual[1], m)
        assert all(a is b for a, b in zip(actual[0], params, strict=True))
    assert len(full_calls) == 1


def test_new_results_and_totals_take_the_fast_path(place, full_calls):
    kernel, results = rk.fuse("x * w + s, sum(floor(x)), amax(x, initial=-9)"), []
    for seed in range(3):
        x, w, s = samples(seed=seed), sample((), "f4", seed).reshape(1), [*map(float, range(9))]
        results.append((x, w, s, kernel.foreach(list(map(place, x)), place(w), s)))
    for x, w, s, (scaled, sums, largest) in results:
        assert_each(scaled, [a * w + b for a, b in zip(x, s, strict=True)])
        assert_same(plain(sums), np.array([np.floor(a).sum() for a in x]))
        assert_same(plain(largest), np.array([a.max(initial=-9) for a in x]))
    assert len(full_calls) == 1


@pytest.mark.slow
def test_thousands_of_arrays_take_a_few_launches(target, launches):
    sizes = np.random.default_rng(0).choice([1, 7, 64, 100, 1000, 5000], 3000)
    spans = [slice(5000 * n, 5000 * n + size) for n, size in enumerate(sizes)]
    x, expected = np.arange(5000 * 3000, dtype="f4"), np.zeros(5000 * 3000, "f4")
    source, out = on_device(x, expected)
    arrays = [source[span] for span in spans]
    rk.fuse("x + 1").foreach(arrays, out=[out[span] for span in spans])
    for span in spans:
        expected[span] = x[span] + 1
    assert_same(out, expected)
    assert len(launches) <= 6
    launches.clear()
    assert_same(rk.fuse("sum(x > 0)").foreach(arrays), sizes - (np.arange(3000) == 0))
    assert len(launches) <= 24


@pytest.mark.slow
@pytest.mark.parametrize("move", [on_device, np.asarray])
def test_mixed_dtypes_alignments_and_layouts(target, move):
    bases = [sample((40, 50), dtype) for dtype in ("f4", "f2", BF16, "i2", "f8", "c8")]
    views = [
        lambda x: x, lambda x: x[1:], lambda x: x[3, 1:], lambda x: x[::2, ::-3], lambda x: x[:, 7]
    ]  # fmt: skip
    bases += [np.asfortranarray(bases[0])]
    x = [view(base) for base in bases for view in views]
    arrays = [view(base) for base in map(move, bases) for view in views]
    assert_each(rk.fuse("x + x").foreach(arrays), [a + a for a in x])
    outs = [view(move(np.zeros_like(base))) for base in bases for view in views]
    rk.fuse("-x").foreach(arrays, out=outs)
    assert_each(outs, [-a for a in x])


def test_totals_share_a_dtype(target):
    x = [np.ones(3001, "f2"), np.ones(5, "f4"), np.ones((0, 3), "f2"), np.array(4, "f4")]
    kernel, out = rk.fuse("sum(x * x)"), on_device(np.ones(8, "f8"))
    assert_same(kernel.foreach(on_device(*x)), np.float32([3001, 5, 0, 16]))
    assert kernel.foreach(on_device(*x[1:]), out=out[1:7:2], accumulate=True).shape == (3,)
    assert_same(out, np.float64([1, 6, 1, 1, 1, 17, 1, 1]))


def test_which_outputs_are_totals(target):
    scalars, both = on_device(*samples(shapes=[(), ()])), samples(shapes=[(3,), (3, 2)])
    first, second = rk.fuse("x * 2, mean(x)").foreach(scalars)
    assert (type(first), second.shape) == (list, (2,))
    assert_each(rk.fuse("amax(x, 0)").foreach(both), [a.max(0) for a in both])
    outs = np.zeros(2, "f4"), np.zeros(2, "f4")
    rk.fuse(lambda x: (x.max() + x.ndim, x.min())).foreach(both, out=outs)
    assert_same(outs[1], np.array([a.min() for a in both]))


def looked_up(x):
    return (np.take if isinstance(x, np.ndarray) else rk.take)(np.arange(5.0), (x > 0) * 3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / np.sqrt((x * x).sum()),
        lambda x: np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True),
        lambda x: np.cumsum(x, 0) * x.size,
        lambda x: np.roll(x, 1, -1) - x + np.arange(1.0, 2.0),
        lambda x: looked_up(x) * (2 + 1j),
    ],
)
def test_other_loops_than_elementwise(target, function):
    x = samples("f8", shapes=[(9, 100), (300_000,), (4, 100), (3, 40_000)])
    kernel = rk.fuse(function)
    for _ in range(2):
        for actual, a in zip(kernel.foreach(on_device(*x)), x, strict=True):
            np.testing.assert_allclose(host(actual), function(a), rtol=1e-9, atol=1e-5)


def test_assignments_statics_and_complex_scalars(place):
    @rk.fuse
    def decay(x, rate, axes, mode="keep"):
        x[...] *= rate * len(axes) if mode == "keep" else 0

    x = samples("c16")
    arrays = list(map(place, x))
    for rates in ([1j] * 9, [2j] * 4 + [-1j] * 5):
        assert decay.foreach(arrays, rates, (0, 1)) is None
        x = [a * (2 * rate) for a, rate in zip(x, rates, strict=True)]
        assert_each(arrays, x)
    decay.foreach(arrays, rates, (0, 1), "drop")
    assert not any(plain(array).any() for array in arrays)


def test_draws_run_on_as_if_the_arrays_lay_end_to_end(place):
    kernel, x = rk.fuse("x + rand(seed) + randn(seed, 5)"), samples()
    for seed in (1, 2**63 + 5):
        whole = kernel(np.concatenate([a.ravel() for a in x]), seed)
        actual = kernel.foreach(list(map(place, x)), seed)
        assert_same(np.concatenate([plain(a).ravel() for a in actual]), whole)
    assert_each(
        rk.fuse("x * 0 + index(0)").foreach([np.ones(2), np.ones(3)]),
        [np.arange(2.0), np.arange(3.0)],
    )
    first, second = (plain(kernel.foreach([place(x[0])], None)[0]) for _ in range(2))
    assert (first != second).all()


@pytest.mark.parametrize("move", [on_device, np.copy])
def test_entries_that_depend_on_each_other_run_in_turn(target, move):
    kernel, x = rk.fuse("x + 1"), [move(np.zeros(1000, "f4")) for _ in range(7)]
    for _ in range(2):
        kernel.foreach(x[:3], out=x[4:])
    kernel.foreach(x[:3], out=x[1:4])
    assert [host(a)[-1] for a in x] == [0, 1, 2, 3, 1, 1, 1]
    ramp = move(np.arange(100_000, dtype="f4"))
    kernel.foreach([ramp[:-1]], out=[ramp[1:]])
    assert_same(ramp, np.arange(100_000, dtype="f4"))


def test_interleaved_outputs_are_no_overlap(target):
    x, out = on_device(*samples(shapes=[(9,)] * 3)), on_device(np.zeros((9, 3), "f4"))
    for _ in range(2):
        rk.fuse("x").foreach(x, out=[out[:, n] for n in range(3)])
    assert_same(out, np.stack(list(map(host, x)), 1))


def test_empty_lists(target):
    assert rk.fuse("x + 1").foreach([]) == []
    assert rk.fuse("x + y, x").foreach((), 1.0) == ([], [])


def test_bad_input_names_its_position_and_writes_nothing(place):
    kernel = rk.fuse("x + y")
    x, outs = ([place(np.full(4, value, "f4")) for _ in range(3)] for value in (1, 0))
    kernel.foreach(x, x, out=[place(np.zeros(4, "f4")) for _ in x])
    with refused(ValueError, "x has 3 entries and y has 2; y ends before position 2"):
        kernel.foreach(x, x[:2], out=outs)
    with refused(ValueError, "out has 2"):
        kernel.foreach(x, x, out=outs[:2])
    with refused(ValueError, "position 0 of the lists and .* at position 2 overlap"):
        kernel.foreach(x, x, out=[outs[0], outs[1], outs[0]])
    with refused(ValueError, "position 2 of the lists: .* do not broadcast"):
        kernel.foreach(x, [*x[:2], place(np.ones(5, "f4"))], out=outs)
    with refused(TypeError, "position 1 of the lists: operand y: a NoneType"):
        kernel.foreach(x, [x[0], None, x[2]], out=outs)
    with refused(ValueError, r"out must be a list of 3 arrays or"):
        kernel.foreach(x, x, out=outs[0])
    with refused(TypeError, "needs a list"):
        kernel.foreach(x[0], x[1])
    with refused(TypeError, "cannot be traced"):
        rk.fuse(lambda a: kernel.foreach([a], 1))(x[0])
    assert not any(plain(out).any() for out in outs)


@pytest.mark.usefixtures("without_collector")
def test_no_array_is_kept_alive(target):
    kernel, x = rk.fuse(lambda x: x + x.ndim), on_device(*samples())
    references = list(map(weakref.ref, x + kernel.foreach(x, out=x) + kernel.foreach(x)))
    del x
    assert not any(reference() is not None for reference in references)


def test_a_repeated_call_names_the_position_too(place):
    kernel, x = rk.fuse("x + y"), [place(np.ones(2, "i1")) for _ in range(2)]
    kernel.foreach(x, [1, 2], out=x)
    with refused(OverflowError, "position 1 of the lists: the scalar y is 300"):
        kernel.foreach(x, [1, 300], out=x)
    assert_each(x, np.int8([[2, 2], [3, 3]]))


def test_parameters_as_torch_hands_them_out(tensor):
    import torch

    kernel, params = rk.fuse("x + 1"), torch.nn.ParameterList([tensor(2), tensor(3)])
    expected, frozen = [param.detach() + 1 for param in params], tensor(4)
    with refused(ValueError, "position 1 of the lists: autograd cannot follow"):
        kernel.foreach([frozen, *params], out=[before := frozen.clone(), *params])
    torch.testing.assert_close(before, frozen)
    with torch.no_grad():
        for given in (params, params.parameters(), dict(params.named_parameters()).values()):
            torch.testing.assert_close(kernel.foreach(given), expected)
        kernel.foreach(params.parameters(), out=params.parameters())
    torch.testing.assert_close([param.detach() for param in params], expected)


def test_autograd_follows_each_entry(tensor):
    import torch

    x = [tensor(*shape, grad=True) for shape in [(3,), (2, 5), ()]]
    squares, totals = rk.fuse("x * x, sum(x * 3)").foreach(x)
    (sum(square.sum() for square in squares) + totals @ torch.arange(3.0).to(totals)).backward()
    for n, a in enumerate(x):
        torch.testing.assert_close(a.grad, 2 * a + 3 * n)
    doubled = rk.fuse("x * 2").foreach([x[0], tensor(2)], out=[None, out := tensor(2)])
    torch.testing.assert_close(doubled, [x[0] * 2, out])
    versions = [a._version for a in x]
    with torch.no_grad():
        kernel = rk.fuse("x + 1")
        for _ in range(2):
            kernel.foreach(x, out=x)
    assert [a._version for a in x] == [version + 2 for version in versions]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_in_torch_compile(tensor, backend, launches):
    import torch

    step, squares = rk.fuse(momentum), rk.fuse("sum(x * x + rand(1) * 0)")

    def update(p, g, m, rate):
        totals = squares.foreach(g)
        step.foreach(p, g, m, rate, out=(p, m))
        return totals, step.foreach(p, g, m, totals.sum())[0]

    torch.compiler.reset()
    compiled = torch.compile(update, backend=backend, fullgraph=True)
    p, g, m = ([tensor(n + 2, 4) for n in range(12)] for _ in range(3))
    for rate in (0.5, 0.25, 0.125):
        own_p, own_m = zip(
            *(momentum(*entry, rate) for entry in zip(p, g, m, strict=True)), strict=True
        )
        launches.clear()
        totals, moved = compiled(p, g, m, rate)
        assert len(launches) < 12
        torch.testing.assert_close((p, m), (own_p, own_m))
        torch.testing.assert_close(totals, torch.stack([a.square().sum() for a in g]))
        expected = [momentum(*entry, totals.sum())[0] for entry in zip(p, g, m, strict=True)]
        torch.testing.assert_close(moved, expected)


def test_in_torch_s_transforms(tensor):
    import torch

    kernel, x = rk.fuse("sum(x * x)"), [tensor(4, 3), tensor(4, 2)]
    actual = torch.func.grad(lambda x: kernel.foreach(x).sum())(x)
    torch.testing.assert_close(actual, [2 * a for a in x])
    assert kernel.foreach([a.to("meta") for a in x]).shape == (2,)


def test_dask(target):
    da = pytest.importorskip("dask.array")
    kernel, x = rk.fuse("x + rand(1), sum(x > 0)"), samples(shapes=[(9,), (4, 5)])
    noisy, counts = kernel.foreach([da.from_array(a, 3) for a in x])
    assert_each([a.compute() for a in noisy], kernel.foreach(x)[0])
    assert_same(counts.compute(), np.array([(a > 0).sum() for a in x]))


def test_jax(target):
    jax = pytest.importorskip("jax")
    kernel, x = rk.fuse("x * 2, amax(x)"), samples(shapes=[(9,), (4, 5)])
    for call in (kernel.foreach, jax.jit(kernel.foreach)):
        doubled, largest = call([jax.numpy.asarray(a) for a in x])
        assert isinstance(largest, jax.Array)
        assert_each(doubled, [a * 2 for a in x])
        assert_same(largest, np.array([a.max() for a in x]))


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"], indirect=True)
def test_in_a_cuda_graph(tensor):
    import torch

    step, squares = rk.fuse("x + g"), rk.fuse("sum(x * x)")
    sizes = [100 * n + 1 for n in range(400)]
    whole, gradients = (tensor(sum(sizes)).round() for _ in range(2))
    x, g, expected = whole.split(sizes), gradients.split(sizes), whole + 4 * gradients
    squares.foreach(step.foreach(x, g, out=x))
    with capturing(graph := torch.cuda.CUDAGraph()):
        totals = squares.foreach(step.foreach(x, g, out=x))
    for _ in range(3):
        graph.replay()
    torch.testing.assert_close(whole, expected)
    torch.testing.assert_close(totals, torch.stack([a.square().sum() for a in x]))


@pytest.mark.parametrize("table_bytes", [4096, 32760])
@pytest.mark.parametrize("text", ["x + 1", "sum(x)", "softmax(x)"])
def test_nvrtc_takes_the_tables(text, table_bytes):
    if table_bytes > 4096 and nvrtc.library().version < (12, 1):
        pytest.skip("this NVRTC is too old")
    for stage, layout in launches_of(rk.fuse(text), np.empty((40, 200_000), "f4")):
        source = render([stage.body], layout.loop, "cuda", table_bytes)
        assert b".local" not in nvrtc.Nvrtc.for_arch("sm_90").build(source).ptx
