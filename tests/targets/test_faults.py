"""Missing tools, a failing driver, forks, exits, and long runs."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from cuda.bindings import driver as real

import rtckern as rk
from rtckern.runtime import binaries
from rtckern.targets.cuda import driver, gpu, nvrtc
from rtckern.util.memo import remember
from tests.support.helpers import ROOT, refused, run_command, run_python


def test_a_call_runs_on_its_datas_device_and_restores_the_context(fake):
    first, second = rk.empty(8, device="cuda:0"), rk.empty(8, device="cuda:1")
    fake.cuCtxSetCurrent(555)
    for _ in range(2):
        assert [rk.exp(a).device for a in (second, first)] == ["cuda:1", "cuda:0"]
    assert (fake.launches, fake.stack) == ([1, 0, 1, 0], [555])
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (rk.exp(second).device, fake.stack)).result() == ("cuda:1", [0])
    with refused(ValueError, "a is a device array on cuda:0, but b is a device array on cuda:1"):
        rk.add(first, second)
    with refused(ValueError, "no cuda:2"):
        rk.empty(8, device="cuda:2")


def test_out_of_memory_gives_the_pool_back_and_retries(fake):
    rk.empty(600 << 20, "uint8")
    kept = rk.empty(700 << 20, "uint8")
    assert list(fake.allocations.values()) == [704 << 20]
    with refused(MemoryError, "no room for .* bytes"):
        rk.add(kept, 1)
    assert rk.add(kept[:100], 1).shape == (100,)


@pytest.mark.parametrize(("status", "reason"), [(100, "sees no GPU"), (34, "no NVIDIA driver")])
def test_without_a_gpu_the_cpu_runs_with_one_notice(fake, caplog, status, reason):
    fake.init_status = real.CUresult(status)
    assert [rk.default_device() for _ in range(3)] == ["cpu"] * 3
    assert [reason in message for message in caplog.messages] == [True]
    with refused(RuntimeError, reason):
        rk.exp(np.ones(3), device="cuda")


@pytest.mark.parametrize(
    ("status", "reason"), [(803, "DRIVER_MISMATCH"), (3, "forked"), (34, "does not load")]
)
def test_an_unusable_gpu_is_an_error(fake, monkeypatch, status, reason):
    fake.init_status = real.CUresult(status)
    monkeypatch.setattr(driver, "_has_gpu_hardware", lambda: True)
    with refused(RuntimeError, reason):
        rk.exp(np.ones(3))


@pytest.mark.slow
def test_modules_of_forgotten_kernels_are_unloaded(fake, monkeypatch):
    monkeypatch.setattr(binaries, "_functions", {})
    monkeypatch.setattr(binaries, "remember", partial(remember, limit=2))
    monkeypatch.setattr(gpu, "_MOST_RETIRED_MODULES", 3)
    x = rk.empty(8)
    for number in range(14):
        rk.fuse(f"x + {number}")(x)
        gc.collect()
    assert len(fake.launches) == 14
    assert len(fake.modules) <= 7


def test_a_misspelt_device_setting(monkeypatch):
    monkeypatch.setenv("RTCKERN_DEVICE", " CPU\r")
    assert rk.default_device() == "cpu"
    monkeypatch.setenv("RTCKERN_DEVICE", "gpu0")
    with refused(ValueError, "RTCKERN_DEVICE must be"):
        rk.default_device()


@pytest.mark.parametrize("command", ["/no/such/compiler", "false", "g++ 'unclosed"])
def test_no_cxx_compiler(monkeypatch, command):
    monkeypatch.setenv("CXX", command)
    with refused(RuntimeError, r"needs a C\+\+ compiler.*CXX"):
        rk.apply("x + 0.918273", np.ones(3), device="cpu")


def test_no_nvrtc():
    done = run_python("""
        import cuda.pathfinder
        def fail(name):
            raise cuda.pathfinder.DynamicLibNotFoundError("no libnvrtc.so anywhere")
        cuda.pathfinder.load_nvidia_dynamic_lib = fail
        assert "__global__" in rk.source("exp", "float32")
        try:
            rk.compile("exp", "float32")
        except rk.Error as error:
            print(error)
    """)
    assert done.stdout.startswith("NVRTC was not found (no libnvrtc.so anywhere); install")


def test_nothing_starts_before_it_is_needed(cache_dir):
    run_python("""
        import pathlib, sys
        loaded = lambda name: name in pathlib.Path("/proc/self/maps").read_text()
        rk.fuse(lambda x: x + 1).source("bfloat16")
        assert not {"cuda.bindings", "torch", "jax", "cupy", "dask", "numba"} & set(sys.modules)
        assert not rk.cache.info().directory.exists() and not loaded("libnvrtc")
        rk.compile("exp", "float32")
        if loaded("libcuda.so"):
            from cuda.bindings import driver
            assert driver.cuDeviceGetCount()[0] == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED
    """)


@pytest.mark.slow
@pytest.mark.parametrize(
    "pauses_at",
    [
        "function == '<module>' and file.endswith('unicode_escape.py')",
        "function == '<module>' and 'ml_dtypes' in file",
        "caller == '__get__' and 'rtckern' in file",
    ],
    ids=["codec", "import", "property"],
)
def test_a_fork_while_another_thread_is_under_a_lock(cache_dir, pauses_at):
    run_python(
        f"""
        import os, signal, sys, threading, time
        paused = threading.Event()

        def pause(frame, event, _):
            function, file = frame.f_code.co_name, frame.f_code.co_filename
            caller = frame.f_back and frame.f_back.f_code.co_name
            if event == "call" and not paused.is_set() and ({pauses_at}):
                paused.set()
                time.sleep(0.5)

        work = lambda: rk.apply("x * 3", rk.empty((2,), "bfloat16", device="cpu").to_numpy())
        threading.setprofile(pause)
        threading.Thread(target=work).start()
        assert paused.wait(60)
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(len(work()) - 2)
        assert os.waitpid(child, 0)[1] == 0
        """,
        PYTHONWARNINGS="ignore",
        RTCKERN_DEVICE="cpu",
    )


def test_a_fork_while_another_thread_compiles(cache_dir):
    run_python(
        """
        import os, signal, threading, time
        compile_all = lambda: [rk.compile(f"x + {n}", "float32") for n in range(12)]
        (thread := threading.Thread(target=compile_all)).start()
        for n in range(4):
            time.sleep(0.03)
            if not (child := os.fork()):
                signal.alarm(30)
                rk.compile(f"x * {n}", "float32")
                os._exit(int(rk.add(np.ones(1 << 20), 1, device="cpu")[-1] != 2))
            assert os.waitpid(child, 0)[1] == 0
        thread.join()
        """,
        PYTHONWARNINGS="ignore",
    )


def test_exit_is_quiet_with_everything_alive(target):
    done = run_python("""
        x = rk.to_device(np.ones(1000))
        cycle = [rk.exp(x), rk.fuse("x + 1")]
        cycle.append(cycle)
        capsules = x.__dlpack__(), x[1:].__dlpack__(max_version=(1, 0))
        try:
            [rk.exp(x).__dlpack__(), 1 / 0]
        except ZeroDivisionError:
            pass
    """)
    assert done.stderr == ""


@pytest.mark.slow
def test_long_runs_leave_memory_flat(target):
    """A short run of benchmarks/endurance.py, whose limits are its own."""
    options = "--calls 20000 --kernels 900 --distinct 3 --programs 40 --shared-gpu".split()
    done = run_command([sys.executable, "-m", "benchmarks.endurance", *options], cwd=ROOT)
    assert "flat" in done.stdout


@pytest.mark.parametrize("dtype", ["float8_e5m2", "float8_e4m3fn", "bfloat16", "float16"])
def test_numpy_can_read_every_typestr(fake, dtype):
    array = rk.empty(4, dtype)
    assert np.dtype(array.__cuda_array_interface__["typestr"]).itemsize == array.dtype.itemsize


def test_only_a_lost_context_is_called_fatal():
    def is_fatal(status):
        return "new process" in str(driver.failure(real.CUresult(status), "cuLaunchKernelEx"))

    assert all(map(is_fatal, (214, 220, 226, 700, 702, 710, 714, 719, 721)))
    assert not any(map(is_fatal, (1, 701, 704, 709, 712, 713, 720)))


def test_advice_for_an_old_driver_or_gpu(monkeypatch):
    actual = nvrtc.library()._replace(version=(13, 0), architectures=(75, 80))
    monkeypatch.setattr(nvrtc, "library", lambda: actual)
    for capability, version in ((80, 12_040), (70, 13_000)):
        with refused(RuntimeError, "pip uninstall nvidia-cuda-nvrtc.*cu12"):
            nvrtc.Nvrtc.for_gpu(capability, version)
    with refused(RuntimeError, "sm_61.*sm_70 or later"):
        nvrtc.Nvrtc.for_gpu(61, 12_040)


def test_an_export_from_a_gpu_to_the_host_is_a_host_array(fake):
    copy = np.from_dlpack(rk.empty((2, 3), "int16").T, device="cpu")
    assert (copy.shape, copy.dtype) == ((3, 2), np.int16)
