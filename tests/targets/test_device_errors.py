"""An error in a kernel reaches the program, though the call has returned."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rtckern as rk
from tests.support.gpu_fixtures import capturing
from tests.support.helpers import (
    assert_same,
    on_device,
    raised_at_the_next_wait,
    refused,
    run_command,
)

pytestmark = pytest.mark.fast_path

TABLE, GOOD, BAD = np.arange(5.0, dtype="f4"), np.array([0, -5, 4]), np.array([0, 5, 4])


@rk.fuse
def look_up(table, indices):
    return table[indices] * 2


def let_kernels_finish():
    """Wait as another library would, without a look at the status."""
    rk.empty(1)._placement.device._finish()


@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_the_next_call_raises_and_does_not_run(target, place, earlier_calls):
    if target == "cpu" and place is not rk.to_device:
        pytest.skip("a call on the host's arrays raises its own error")
    table, good, bad = map(place, (TABLE, GOOD, BAD))
    kernel, count = rk.fuse(lambda table, i: table[i] * 2), rk.fuse("x += 1")
    for _ in range(earlier_calls):
        kernel(table, good), count(table), rk.sub(table, 1, out=table)
    kernel(table, bad)
    let_kernels_finish()
    with refused(IndexError, "in <lambda>, an index is out of bounds"):
        count(table)
    assert kernel(table, good).tolist() == [0, 0, 8]
    rk.synchronize()


@pytest.mark.parametrize("wait", [rk.DeviceArray.to_numpy, str, np.asarray, lambda a: float(a[0])])
def test_each_wait_raises_once(target, wait):
    result = look_up(*on_device(TABLE, BAD))
    with refused(IndexError, "in look_up"):
        wait(result)
    assert_same(result, np.float32([0, np.nan, 8]))


def test_foreach_reports_and_raises(target):
    tables, good, bad = [on_device(TABLE)] * 2, on_device(GOOD, GOOD), on_device(GOOD, BAD)
    for _ in range(3):
        look_up.foreach(tables, good)
    look_up.foreach(tables, bad)
    let_kernels_finish()
    with refused(IndexError, "in look_up"):
        look_up.foreach(tables, good)


@pytest.mark.parametrize(
    ("call", "builtin", "match"),
    [
        (lambda: rk.bincount(on_device(BAD), minlength=5), IndexError, "not below minlength"),
        (lambda: rk.bincount(on_device(GOOD), minlength=5), IndexError, "negative"),
        (lambda: rk.cross_entropy(rk.ones((3, 5)), on_device(GOOD)), IndexError, "out of bounds"),
        (lambda: rk.take_along_axis(*on_device(TABLE, BAD), 0), IndexError, "out of bounds"),
        (lambda: rk.histogram(*on_device(TABLE, TABLE[::-1])), ValueError, "must increase"),
        (lambda: look_up.grad("table")(*on_device(TABLE, BAD), 1.0), IndexError, "out of bounds"),
    ],
)
def test_each_kind_of_error(target, call, builtin, match):
    with raised_at_the_next_wait(builtin, match):
        call()


def test_a_call_that_waits_keeps_its_error_from_other_threads(target):
    def is_refused(number):
        try:
            look_up(TABLE, BAD if number % 2 else GOOD)
        except IndexError:
            return True
        return False

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(is_refused, range(40))) == [False, True] * 20


@pytest.mark.parametrize(("index", "status"), [(4, 0), (5, 1)])
def test_an_error_that_nothing_has_raised_fails_the_process(target, index, status):
    code = f"import rtckern as rk; rk.take(rk.zeros(5), rk.full(1, {index})); print('done')"
    done = run_command([sys.executable, "-c", code], status=status)
    assert done.stdout == "done\n"
    assert ("an index is out of bounds" in done.stderr) == bool(status)


def test_under_torch_compile(target, tensor):
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    settings = {"mode": "reduce-overhead"} if target == "cuda" else {"backend": "aot_eager"}
    compiled = torch.compile(lambda x, i: look_up(x + 1, i), fullgraph=True, **settings)
    table, good, bad = (torch.tensor(values, device=target) for values in (TABLE, GOOD, BAD))
    for _ in range(4):
        assert compiled(table, good).tolist() == [2, 2, 10]
    with refused(IndexError, "out of bounds"):  # at once on the host, and else at the wait
        compiled(table, bad), rk.synchronize()
    assert compiled(table, good).tolist() == [2, 2, 10]


@pytest.mark.parametrize("check", ["0", "1"])
def test_under_jax_jit(target, monkeypatch, check):
    jax = pytest.importorskip("jax")
    monkeypatch.setenv("RTCKERN_CHECK", check)
    table, good, bad = jax.device_put((TABLE, GOOD, BAD), jax.devices(target)[0])
    jitted = jax.jit(look_up)
    with pytest.raises(Exception, match="in look_up, an index is out of bounds"):  # noqa: PT012
        jitted(table, bad).block_until_ready()
        jitted(table, good).block_until_ready()
    assert jitted(table, good).tolist() == [0, 0, 8]
    if check == "0":
        with raised_at_the_next_wait():
            jitted(table, bad).block_until_ready()


@pytest.mark.gpu
@pytest.mark.parametrize("check", ["0", "1"])
def test_in_the_replay_of_a_graph(on_the_gpu, torch, monkeypatch, check):
    monkeypatch.setenv("RTCKERN_CHECK", check)
    table, indices = (torch.tensor(values, device="cuda") for values in (TABLE, GOOD))
    with capturing(graph := torch.cuda.CUDAGraph()):
        result = look_up(table, indices)
    graph.replay()
    rk.synchronize()
    assert result.tolist() == [0, 0, 8]
    indices[1] = 5
    with raised_at_the_next_wait():
        graph.replay()
