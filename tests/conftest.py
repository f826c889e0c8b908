"""Tests that take `target` run on every target present, or on the one in RTCKERN_DEVICE."""

import gc
import os
import shutil
import tempfile
from collections import defaultdict

import cuda.bindings
import pytest
from hypothesis import HealthCheck, settings

import rtckern as rk
from rtckern.config import warn_once
from rtckern.frontend.function import CapturedDefinition
from rtckern.runtime import dispatcher
from rtckern.runtime.captures import CURRENT_STREAMS
from rtckern.runtime.fast_path import fallback, table
from rtckern.targets.cpu import cxx
from rtckern.targets.cpu.device import CPU
from rtckern.targets.cuda import driver, gpu
from rtckern.transforms.linalg import contractions
from tests.support.fake_driver import FakeDriver
from tests.support.helpers import ROOT

pytest_plugins = [
    "tests.support.gpu_fixtures",
    "tests.support.loop_fixtures",
    "tests.support.tile_fixtures",
]

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_ASKED = os.environ.get("RTCKERN_DEVICE", "").partition(":")[0]
TARGETS = [_ASKED] if _ASKED else ["cpu"] + ["cuda"] * (driver.absence() is None)

# These folders test which graph a program becomes, with thousands of kernels on tiny arrays.
_ABOUT_GRAPHS = "frontend", "interop", "ops/linalg", "ops/sorting", "transforms"


def pytest_addoption(parser):
    parser.addoption(
        "--fast-path", choices=("c", "python"), help="fail without the C module, or do without it"
    )
    parser.addoption("--quick", action="store_true", help="one case of each test that is not slow")
    parser.addoption("--kernels", help="a cache folder to keep, so that a second run compiles less")
    parser.addoption("--fuzz-start", type=int, default=0, help="the first seed")
    parser.addoption(
        "--fuzz-cases", type=int, default=96, help="random calls checked against NumPy"
    )


def pytest_configure(config):
    if _ASKED == "cuda":
        driver.require_gpu()
    if config.getoption("--fast-path") == "c" and table.runner is fallback:
        raise pytest.UsageError("the fast path's C module has not been built")
    if config.getoption("--fast-path") == "python":
        table.runner = fallback
    if kept := config.getoption("--kernels"):
        os.environ["RTCKERN_CACHE_DIR"] = os.path.abspath(kept)
    elif not hasattr(config, "workerinput"):  # the workers inherit it
        folder = os.environ["RTCKERN_CACHE_DIR"] = tempfile.mkdtemp(prefix="rtckern-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        cases = defaultdict(list)
        for item in items:
            if not item.get_closest_marker("slow"):
                cases[item.nodeid.partition("[")[0]].append(item)
        # The first case is often the simplest, so the one in the middle tells more.
        chosen = [each[len(each) // 2] for each in cases.values()]
        config.hook.pytest_deselected(items=list(set(items) - set(chosen)))
        items[:] = chosen


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and "cuda" not in TARGETS:
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True, scope="module")
def old_objects_are_frozen():
    """The frameworks leave millions of objects, which each full collection would go through."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def tests_of_graphs_compile_quickly(request, monkeypatch):
    """Without the optimiser, a CPU kernel compiles in half the time."""
    if any(request.path.is_relative_to(ROOT / "tests" / folder) for folder in _ABOUT_GRAPHS):
        monkeypatch.setattr(cxx, "_FLAGS", (*cxx._FLAGS, "-O0"))


@pytest.fixture(autouse=True)
def no_error_is_left_on_a_device():
    """It would be raised in some later test."""
    yield
    for device in (CPU, *gpu.gpus_in_use()):
        assert device.status.shared.take_fault() is None


@pytest.fixture(params=TARGETS)
def target(request, monkeypatch):
    monkeypatch.setenv("RTCKERN_DEVICE", request.param)
    return request.param


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("RTCKERN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def full_calls(monkeypatch):
    """Grows with each call that takes the full path."""
    calls, read_call = [], dispatcher.read_call
    monkeypatch.setattr(dispatcher, "read_call", lambda *args: calls.append(1) or read_call(*args))
    return calls


@pytest.fixture
def without_collector():
    """So that a reference cycle shows."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def tensor(target):
    """Makes random tensors on the target."""
    torch = pytest.importorskip("torch")
    if target == "cuda" and not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    generator = torch.Generator().manual_seed(0)

    def make(*shape, dtype=torch.float32, grad=False):
        values = torch.randn(
            shape,
            generator=generator,
            dtype=torch.complex128 if dtype.is_complex else torch.float64,
        )
        return values.to(target, dtype).requires_grad_(grad)

    return make


@pytest.fixture(params=["DeviceArray", "torch", "cupy"])
def place(request, target):
    """Copies a NumPy array into each library that has a fast path."""
    if request.param == "DeviceArray":
        return rk.to_device
    if request.param == "cupy" and target != "cuda":
        pytest.skip("needs a GPU")
    module = pytest.importorskip(request.param)
    if request.param == "cupy":
        return module.asarray
    if target == "cuda" and not module.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return lambda array: module.tensor(array, device=target)


@pytest.fixture
def fake(monkeypatch):
    def forget():
        for cached in (driver.bindings, driver.absence, driver.bare, warn_once):
            cached.cache_clear()

    fake = FakeDriver()
    monkeypatch.setattr(cuda.bindings, "driver", fake)
    monkeypatch.setattr(gpu, "_gpus", {})
    monkeypatch.setattr(driver, "_has_gpu_hardware", lambda: False)
    for name in ("RTCKERN_DEVICE", "RTCKERN_ARCH"):
        monkeypatch.delenv(name, raising=False)
    forget()
    real_streams, CURRENT_STREAMS[:] = CURRENT_STREAMS[:], []  # torch knows no fake GPU
    yield fake
    CURRENT_STREAMS.extend(real_streams)
    forget()


@pytest.fixture
def traces(monkeypatch):
    """Grows each time that a fused function is traced."""
    made, trace = [], CapturedDefinition.trace
    monkeypatch.setattr(CapturedDefinition, "trace", lambda *args: made.append(1) or trace(*args))
    return made


@pytest.fixture
def small_products_call_blas(monkeypatch):
    """So that tests of the library's products need no large arrays."""
    monkeypatch.setattr(contractions, "_LEAST_LARGE", 1 << 20)
