"""Library calls on every library's arrays, on streams, in graphs, and without the libraries."""

import subprocess
import sys
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import rtckern as rk
from rtckern.codegen.render import render_helper
from rtckern.ir.dtypes import as_dtype
from rtckern.ir.routines import Fourier
from rtckern.ir.shapes import dense_spec
from rtckern.targets.cuda.libraries import fft, loading
from rtckern.targets.cuda.libraries.session import Buffer
from rtckern.targets.cuda.nvrtc import Nvrtc
from tests.support.matrices import assert_close, positive_definite, random, steps_of

pytestmark = pytest.mark.usefixtures("small_products_call_blas")


def mixed(a, b):
    factor = np.linalg.cholesky(a)
    return np.fft.irfft(np.fft.rfft(np.linalg.solve(a, factor @ b))) + np.linalg.slogdet(a)[1]


def _operands(*batch, size=120):
    return positive_definite(*batch, size, size), random(*batch, size, 100)


def _on_host(array):
    return (
        array.cpu().numpy() if hasattr(array, "cpu") else getattr(array, "get", array.__array__)()
    )


@pytest.mark.fast_path
def test_a_repeated_call_takes_the_fast_path(place, full_calls):
    def function(a, b):
        return np.fft.fft(a @ b) + np.linalg.slogdet(a)[1]

    kernel, operands = rk.fuse(function), _operands()
    for _ in range(5):
        assert_close(_on_host(kernel(*map(place, operands))), function(*operands))
    assert len(full_calls) <= 2


def test_threads(target):
    kernel = rk.fuse(mixed)

    def work(size):
        operands = _operands(size=size)
        for _ in range(5):
            assert_close(kernel(*map(rk.to_device, operands)), mixed(*operands))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(118, 126)))


def test_torch_compile_and_vmap(target, tensor):
    torch = pytest.importorskip("torch")
    kernel, operands = rk.fuse(mixed), _operands(3)
    a, b = (torch.tensor(operand, device=target) for operand in operands)
    expected = np.stack([mixed(*pair) for pair in zip(*operands, strict=True)])
    assert_close(_on_host(torch.vmap(kernel)(a, b)), expected)
    compiled = torch.compile(
        lambda a, b: kernel(a, b) + 1, fullgraph=True, dynamic=True, backend="aot_eager"
    )
    assert_close(_on_host(compiled(a[0], b[0])), expected[0] + 1)
    smaller = [operand[0, :110, :110] for operand in operands]
    assert_close(_on_host(compiled(a[0, :110, :110], b[0, :110])), mixed(*smaller) + 1)


def test_jax_jit_and_vmap(target):
    jax = pytest.importorskip("jax")
    if target == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    a, vectors = positive_definite(120, 120, dtype="float32"), random(100, 120, dtype="float32")
    with jax.default_device(jax.devices("gpu" if target == "cuda" else "cpu")[0]):
        batched = jax.jit(jax.vmap(rk.fuse(lambda a, v: a @ v), (None, 0)))
        values = jax.jit(lambda a: rk.eigvalsh(a + 1) * 2)
        for _ in range(3):
            assert_close(batched(a, vectors), vectors @ a.T)
            assert_close(values(a), np.linalg.eigvalsh(a + 1) * 2)


def test_a_large_product_of_dask_arrays_is_dasks_own(target):
    da = pytest.importorskip("dask.array")
    a, b = random(4, 100, 150), random(120, 150)
    lazy = da.from_array(a, (2, 50, 75)), da.from_array(b, (60, 75))
    result = rk.fuse(lambda a, b: np.tanh(a / 9) @ b.T + 1)(*lazy)
    assert any(name.startswith("matmul") for name in result.dask.layers)
    assert result.npartitions > 1
    assert_close(result.compute(), np.tanh(a / 9) @ b.T + 1)
    for function in (lambda a, b: a @ b[0], lambda a, b: b @ b.T, lambda a, b: np.fft.fft(a)):
        assert_close(rk.fuse(function)(*lazy).compute(), function(a, b))


def test_a_loop_for_each_element_takes_no_product_of_its_carry():
    with pytest.raises(ValueError, match="takes a product"):
        rk.fuse(lambda a: rk.fori_loop(0, np.arange(5), lambda i, x: a @ x, a[0]))(random(5, 5))


def test_explain_names_the_libraries():
    explanation = rk.fuse(mixed).explain(*_operands())
    assert "matmul: a call of cuBLAS on (120, 120) and (120, 100)" in explanation
    assert {"cuBLAS", "cuFFT", "cuSOLVER"} <= set(steps_of(mixed, *_operands()))
    assert "solve of (120, 120) and (120, 100), by cuSOLVER" in explanation.program


@pytest.mark.parametrize("name", ["fill_pointers", "log_determinants"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_helper_kernels_compile(name, dtype):
    source = render_helper(name, as_dtype(dtype))
    assert source.entry.encode() in Nvrtc.for_arch("sm_75").build(source).ptx


def test_nothing_is_loaded_until_it_is_needed():
    code = "import sys, numpy, rtckern as rk; rk.dot(*numpy.ones((2, 9))); "
    code += "print('nvmath' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.fixture
def without_libraries(monkeypatch):
    monkeypatch.setattr(loading, "version", lambda library: None)


def test_a_gpu_without_libraries_gets_a_kernel_or_the_command(fake, without_libraries):
    a, b = map(rk.to_device, _operands())
    kernel = rk.fuse(lambda a, b: a @ b)
    assert kernel(a, b).shape == (120, 100)
    assert "reduce" in {launch.loop for launch in kernel.explain(a, b).launches}
    for function, library in ((rk.fft, "cuFFT"), (rk.inv, "cuSOLVER")):
        with pytest.raises(RuntimeError, match=rf"needs {library}.*pip install 'rtckern\[math-cu1"):
            function(a)


@pytest.mark.gpu
def test_products_and_small_solves_are_right_without_libraries(without_libraries):
    a, b = _operands()
    kernel = rk.fuse(lambda a, b: (a @ b, np.linalg.inv(a[:4, :4])))
    for _ in range(3):
        assert_close(kernel(rk.to_device(a), rk.to_device(b)), (a @ b, np.linalg.inv(a[:4, :4])))


@pytest.mark.gpu
def test_calls_run_on_their_own_streams():
    cupy = pytest.importorskip("cupy")
    kernel, operands = rk.fuse(mixed), _operands()
    streams, results = [cupy.cuda.Stream(non_blocking=True) for _ in range(3)], []
    for number in range(12):
        with streams[number % 3]:
            a, b = map(cupy.asarray, operands)
            cupy.ones(1 << 26).cumsum()  # Work on any other stream would overtake this.
            results.append(kernel(a * 1, b * number))
    cupy.cuda.runtime.deviceSynchronize()
    for number, result in enumerate(results):
        assert_close(result.get(), mixed(operands[0], number * operands[1]))


@pytest.mark.gpu
@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("is_warm", [False, True])
def test_calls_are_captured(batch, is_warm):
    torch = pytest.importorskip("torch")

    def function(a, b):
        factors = np.linalg.qr(b).R, np.linalg.det(a / 200)
        return *factors, np.fft.ifft2(np.linalg.solve(a, np.linalg.cholesky(a) @ b))

    kernel, operands = rk.fuse(function), _operands(*batch, size=120 + is_warm)
    a, b = (torch.tensor(operand, device="cuda") for operand in operands)
    if is_warm:
        kernel(a, b)
    # In torch's default mode, a query by JAX's own thread would end a capture that takes long.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        results = kernel(a, b)
    for scale in (2, 4):
        b *= 2
        rk.release_memory()
        graph.replay()
        assert_close(tuple(map(_on_host, results)), function(operands[0], scale * operands[1]))


def test_a_plan_is_never_destroyed_in_a_capture(monkeypatch):
    cufft, session = mock.MagicMock(), mock.MagicMock(plans=OrderedDict())
    monkeypatch.setattr(fft, "bindings", lambda library: cufft)
    monkeypatch.setattr(fft, "_MOST_PLANS", 1)
    monkeypatch.setattr(fft, "_retired", type(fft._retired)())
    cufft.create.side_effect, kept = range(3), []
    session.gpu.pool.graphs.keep = lambda stream, plan: kept.append(plan)

    def transform(length, *, is_captured):
        session.gpu.is_capturing.return_value = is_captured
        x = Buffer(0, dense_spec((length,), as_dtype("complex64")))
        fft.fourier(session, mock.Mock(Fourier, rank=1, inner=0, is_inverse=False), x, x)

    transform(8, is_captured=True)
    transform(9, is_captured=False)
    kept.clear()  # The next capture does this, once the graph has been destroyed.
    assert cufft.destroy.mock_calls == []
    transform(10, is_captured=False)
    assert sorted(call.args[0] for call in cufft.destroy.mock_calls) == [0, 1]


@pytest.mark.gpu
def test_what_waits_is_refused_in_a_capture():
    torch = pytest.importorskip("torch")
    a = torch.eye(40, device="cuda")
    with (
        pytest.raises(ValueError, match="eigh cannot be captured"),
        torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"),
    ):
        rk.eigvalsh(a)
