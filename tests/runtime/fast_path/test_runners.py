"""The fast path's C module and its fallback: references, threads, the driver's structs, and
memory."""

import ctypes
import gc
import shutil
import subprocess
import sys
import sysconfig
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from cuda.bindings import driver as real

import rtckern as rk
from rtckern.runtime.fast_path import fallback, table
from rtckern.runtime.fast_path.cached_launch import DECLINED, UNLIKE
from rtckern.targets.cuda import function
from rtckern.targets.records import Grid
from tests.support.helpers import ROOT, assert_same, host, run_command

pytestmark = pytest.mark.fast_path

_ROUNDS = 600


@pytest.fixture(params=["native", "fallback"])
def runner(request, monkeypatch):
    module = (
        pytest.importorskip("rtckern.runtime.fast_path.native")
        if request.param == "native"
        else fallback
    )
    monkeypatch.setattr(table, "runner", module)
    return module


def _fail(*args):
    raise KeyError("injected")


def _warm_launch(kernel, *operands, **keywords):
    for _ in range(3):
        kernel(*operands, **keywords)
    return kernel._dispatcher.call.__self__


def test_no_way_out_leaks_a_reference(runner, fake):
    kernel, scalar = rk.fuse("x * s, x - sum(x)"), 12345.678
    x, y, z = (rk.empty(1 << 20) for _ in range(3))
    fresh, into = _warm_launch(kernel, x, scalar), _warm_launch(kernel, x, scalar, out=(y, z))
    assert fresh.allocators
    assert into.allocators  # for its scratch
    ways = [
        (fresh, {}),
        (into, {"out": [y, z]}),
        (into, {"out": (y, y)}),
        (into, {"out": ()}),
        (into, {"out": y}),
        (fresh, {"stream": 0}),
        (fresh._replace(joint_check=(tuple, lambda *arrays: False)), {}),
        (fresh._replace(joint_check=(tuple, _fail)), {}),
        (fresh._replace(allocators=(fresh.allocators[0], _fail)), {}),
        (fresh._replace(recording=(lambda: True, lambda *given: given)), {}),
        (fresh._replace(recording=(_fail, _fail)), {}),
        (fresh._replace(parameters=lambda given: None), {}),
        (fresh._replace(parameters=_fail), {}),
        (fresh._replace(checks=((0, _fail, 0),)), {}),
        (fresh._replace(conditions=((int, 1),)), {}),
        (fresh._replace(current_stream=lambda: 1 << 40, may_be_capturing=bool), {}),
        (
            fresh._replace(launches=((0, _fail, None, (), []),)),
            {},
        ),
        (into._replace(note_write=_fail), {"out": (y, z)}),
    ]
    ways = [(cached._replace(look_up=lambda *args: None), keywords) for cached, keywords in ways]
    watched = [x, y, z, scalar, UNLIKE, DECLINED, fresh.parameters, *fresh.parameters((x, scalar))]

    def counts():
        for _ in range(_ROUNDS):
            for cached, keywords in ways:
                with suppress(KeyError):
                    runner.call(cached, [x, scalar], keywords)
                    runner.call(cached, (x,), {"s": scalar, **keywords})
                    runner.call(cached, (), {"x": x, **keywords})
            fake.forget_launches()
        gc.collect()
        return [sys.getrefcount(item) for item in watched], tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        references, used = zip(*(counts() for _ in range(4)), strict=True)
    finally:
        tracemalloc.stop()
    assert all(reference == references[0] for reference in references)
    # A leak grows in every pass. A table's resizing, or another thread's work, does not.
    assert min(np.diff(used)) < _ROUNDS * 4  # half a pointer for each round


def test_many_threads_share_repeats_and_patterns(runner, place):
    kernel, values = rk.fuse("x * s + amax(x)"), np.arange(600, dtype="i4")
    x = place(values)

    def work(number):
        for turn in range(60):
            size, scale = 300 + 4 * ((number * turn) % 23), number + turn % 2
            expected = values[:size] * scale + size - 1
            assert_same(host(rk.to_device(kernel(x[:size], scale))), expected)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(12) as pool:
            list(pool.map(work, range(12)))
    finally:
        sys.setswitchinterval(interval)


def test_the_driver_gets_the_same_from_both_paths(runner, fake, full_calls, monkeypatch):
    seen, kernel, x = [], rk.fuse("x * s"), rk.empty(5000)

    def launch(config, handle, parameters, extra):
        address = ctypes.c_void_p.from_address(parameters).value
        seen.append((ctypes.string_at(config, 52), handle, ctypes.string_at(address, 32), extra))
        return 0

    monkeypatch.setattr(fake, "cuLaunchKernelEx", launch)
    for _ in range(4):
        kernel(x[1:], 1.5, out=x[1:])
    assert len(full_calls) == 2
    assert seen == seen[:1] * 4


def test_a_packed_config_is_the_drivers():
    overlap, cluster, config = (
        real.CUlaunchAttribute(),
        real.CUlaunchAttribute(),
        real.CUlaunchConfig(),
    )
    overlap.id = real.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    overlap.value.programmaticStreamSerializationAllowed = 1
    cluster.id, size = (
        real.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
        cluster.value.clusterDim,
    )
    size.x, size.y, size.z = 4, 1, 1
    config.gridDimX, config.gridDimY, config.gridDimZ = 20, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = 96, 1, 1
    config.sharedMemBytes, config.hStream = 1234, 77
    config.attrs, config.numAttrs = [overlap, cluster], 2

    def contents(packed):
        attributes = ctypes.string_at(int.from_bytes(packed[40:48], "little"), 2 * 72)
        return packed[:40], attributes, packed[48:]

    ours = function._config(Grid(5, 96, 4, 1234), True, 77)
    assert contents(ours) == contents(ctypes.string_at(config.getPtr(), len(ours)))


def test_more_arrays_than_cs_stack_has_room_for(runner, fake):
    kernel, x = rk.fuse(", ".join(["x"] * 40)), rk.empty(8)
    cached = _warm_launch(kernel, x)
    crowded = cached._replace(allocators=cached.allocators * 20)
    assert len(runner.attempt(crowded, [x])) == 40
    assert len(runner.attempt(cached, [x])) == 40


@pytest.mark.slow
def test_under_the_address_sanitizer(tmp_path):
    if table.runner is fallback or not shutil.which("gcc"):
        pytest.skip("needs the C module and gcc")
    skipped = shutil.ignore_patterns("*.so", "__pycache__", "stored")
    for folder in ("rtckern", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=skipped)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    source = tmp_path / "rtckern" / "runtime" / "fast_path" / "native.c"
    flags = "-shared -fPIC -O1 -Wall -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
    include = f"-I{sysconfig.get_path('include')}"
    run_command(["gcc", *flags.split(), include, source, "-o", source.with_suffix(".abi3.so")])
    libraries = (
        subprocess.check_output(["gcc", f"-print-file-name={library}"], text=True).strip()
        for library in ("libasan.so", "libstdc++.so")
    )
    chosen = "(native or test_fast_path) and not (torch or autograd or tensors or cupy)"
    files = (f"tests/runtime/fast_path/test_{name}.py" for name in ("runners", "fast_path"))
    done = run_command(
        [sys.executable, "-m", "pytest", "--fast-path=c", "-k", chosen, *files],
        cwd=tmp_path,
        timeout=600,
        LD_PRELOAD=" ".join(libraries),
        ASAN_OPTIONS="detect_leaks=0",
        PYTHONMALLOC="malloc",
        RTCKERN_DEVICE="cpu",
    )
    assert " passed" in done.stdout
