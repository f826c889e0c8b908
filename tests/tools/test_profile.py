"""Profiles of calls and of programs. No test depends on how long anything takes."""

import inspect
import os
import pty
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import rtckern as rk
from rtckern.cli import main
from rtckern.runtime import stopwatch
from rtckern.tools import profiling
from tests.support.helpers import ROOT, assert_same, on_device, run_command, run_python

X = np.random.default_rng(0).random((300, 200))


@pytest.fixture(autouse=True)
def _small_copy(monkeypatch):
    monkeypatch.setattr(profiling, "_COPIED_BYTES", 1 << 20)


def texts_of(step):
    return [line.text for line in step.lines]


def standardised(x):
    means = x.mean()
    e = np.exp(x - means)
    return e / (1 + e)


def test_each_step_has_its_lines_and_the_bytes_that_explain_gives(target):
    kernel, x = rk.fuse(standardised), on_device(np.tile(X, (4, 5)))
    profile, launches = kernel.profile(x), kernel.explain(x).launches
    assert [(step.name, step.bytes_moved, step.launches) for step in profile.steps] == [
        (each.name, sum(each.reads.values()) + sum(each.writes.values()), 1) for each in launches
    ]
    assert texts_of(profile.steps[0]) == ["means = x.mean()"]
    assert texts_of(profile.steps[-1])[-2:] == ["e = np.exp(x - means)", "return e / (1 + e)"]
    assert all(step.seconds > 0 and step.floor_seconds > 0 for step in profile.steps)
    assert profile.seconds == sum(step.seconds for step in profile.steps)


def test_a_call_on_the_fast_path_is_profiled_and_stays_there(target, monkeypatch):
    kernel, x = rk.fuse("x * 2 + 1"), on_device(X)
    for _ in range(3):
        kernel(x)
    assert [step.bytes_moved for step in kernel.profile(x).steps] == [2 * X.nbytes]
    monkeypatch.setattr(kernel._dispatcher, "_call_in_full", None)
    assert_same(kernel(x), X * 2 + 1)


def test_a_gradients_steps_have_the_lines_that_they_differentiate(target):
    steps = rk.fuse(standardised).grad().profile(*on_device(X, X)).steps
    source = {text.strip() for text in inspect.getsource(standardised).splitlines()[1:]}
    assert {text for step in steps for text in texts_of(step)} == source


def filtered(x, trips):
    for _ in range(trips):
        x = np.fft.irfft(np.fft.rfft(x) * 0.5)
    return x


def test_a_loops_launches_are_added_up(target):
    steps = rk.fuse(filtered).profile(on_device(X), 100).steps
    assert {step.launches for step in steps} == {100}
    assert {text for step in steps for text in texts_of(step)} == {
        "x = np.fft.irfft(np.fft.rfft(x) * 0.5)"
    }


CALLS = np.zeros(3)


def writes_everywhere(x, state, log):
    for row in range(1, len(x)):
        x[row] += x[row - 1]
    CALLS[:] += 1
    state.total = x.sum()
    state.grid[0] = 7
    log["last"] = x[-1] * 2


@pytest.mark.parametrize("place", [np.array, on_device])
def test_nothing_that_the_call_writes_changes(target, place, monkeypatch):
    monkeypatch.setitem(globals(), "CALLS", place(np.zeros(3)))
    x, state, log = place(X), SimpleNamespace(total=0.0, grid=place(X)), {}
    steps = rk.fuse(writes_everywhere).profile(x, state, log).steps
    assert any("x[row] += x[row - 1]" in texts_of(step) for step in steps)
    for array, wanted in (x, X), (state.grid, X), (CALLS, np.zeros(3)):
        assert_same(array, wanted)
    assert (state.total, log) == (0.0, {})


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: rk.profile("exp", y, out=x),
        lambda x, y: rk.profile("x += y; x * 2", x, y),
        lambda x, y: rk.fuse(lambda a: (a + 1, a * 3)).profile(y, out=(x, None)),
        lambda x, y: rk.fuse(lambda a: a * a).grad().profile(y, y, out=x),
        lambda x, y: rk.fuse("a * a").profile(a=x, out=x, accumulate=True),
    ],
)
def test_out_and_text_that_writes(target, call):
    x, y = on_device(X, X + 1)
    assert call(x, y).steps
    assert_same(x, X)


def test_tensors(target):
    torch = pytest.importorskip("torch")
    x = torch.ones(50, 4, device=target)
    assert rk.profile("x[1:] *= 2; sum(x * w)", x, torch.ones_like(x, requires_grad=False)).steps
    assert x._version == 0
    assert x.eq(1).all()


def test_lazy_arrays_are_refused():
    array = pytest.importorskip("dask.array").ones(5)
    with pytest.raises(TypeError, match="needs arrays with data"):
        rk.profile("exp", array)


def test_an_error_leaves_no_stopwatch_running(target):
    with pytest.raises(IndexError):
        rk.profile("x[i]", X, np.array([999]))
    assert stopwatch.running is None


def test_the_users_text_is_no_markup(target):
    red, b = 0, 1
    profile = rk.fuse(lambda x: x[red] + (x[0] <b> x[1]).sum()).profile(X[:, 0])  # fmt: skip
    assert "x[red]" in str(profile)
    assert "&lt;b&gt;" in profile._repr_html_()
    assert all(word in str(profile) for word in ("Time", "Share", "× floor", "test_profile.py:"))


def test_the_command_on_an_expression(target, capsys):
    assert main(["profile", "x[i] * s", "--dtype", "bfloat16,int32,2.0", "--shape", "500"]) == 0
    assert "100.0%" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py"], "there is no file"),
        (["x", "+", "y"], "put an expression in quotes"),
        (["a.py", "--shape", "4"], "are for an expression"),
    ],
)
def test_the_commands_mistakes(capsys, words, message):
    assert main(["profile", *words]) == 1
    assert message in capsys.readouterr().err


PROGRAM = """
import sys
import numpy as np
import rtckern as rk
from neighbour import doubled

x = rk.to_device(np.ones(1000))
for _ in range(int(sys.argv[2])):
    doubled(x)
doubled.foreach([x, x[1:]])
sys.exit(0)
"""


def test_the_command_on_a_program(target, tmp_path):
    (tmp_path / "main.py").write_text(PROGRAM)
    (tmp_path / "neighbour.py").write_text(
        "import rtckern as rk\n@rk.fuse\ndef doubled(x):\n    return x * 2\n"
    )
    command = [sys.executable, "-m", "rtckern", "profile", tmp_path / "main.py", "--", "-n", "7"]
    lines = run_command(command).stdout.splitlines()
    rows = [line.split() for line in lines if line.startswith("rk_doubled")]
    assert {row[-5] for row in rows} == {"neighbour.py:4"}
    assert sum(int(row[1]) for row in rows) in (8, 9)  # The lists' launches may be joined.


FIRST_CALL = """
import sys, time
import rtckern as rk
from rtckern.targets.cpu.cxx import Cxx
from rtckern.util import progress

progress._PATIENCE_SECONDS, build = 0, Cxx.build

def slow_build(*args):
    for _ in range(600 if sys.stderr.isatty() else 0):
        if progress._display._live:
            break
        time.sleep(0.05)
    return build(*args)

Cxx.build = slow_build
print(rk.apply("x + 1", 2.0, device="cpu"))
"""


def test_a_long_first_call_shows_its_progress_only_on_a_terminal(cache_dir):
    reading, terminal = pty.openpty()
    shown = []
    reader = threading.Thread(target=lambda: shown.append(_read_all(reading)))
    reader.start()
    command, settings = [sys.executable, "-c", FIRST_CALL], {**os.environ, "TERM": "xterm"}
    subprocess.run(command, stderr=terminal, env=settings, cwd=ROOT, timeout=100, check=True)
    os.close(terminal)
    reader.join(10)
    assert b"rtckern is compiling rk_add" in shown[0]
    rk.cache.clear()
    in_a_pipe = run_python(FIRST_CALL)
    assert "rtckern is" not in in_a_pipe.stdout + in_a_pipe.stderr


def _read_all(descriptor):
    text = b""
    with open(descriptor, "rb", buffering=0) as stream:
        try:
            while part := stream.read(4096):
                text += part
        except OSError:  # That is how a terminal says that its other end has closed.
            pass
    return text


RANGES = """
import contextlib, nvtx
import rtckern as rk
nvtx.annotate = lambda name, domain: print(domain, name) or contextlib.nullcontext()

@rk.fuse
def doubled(x):
    return x * 2

for _ in range(4):
    doubled(rk.empty(5))
"""


@pytest.mark.parametrize("is_watched", [True, False])
def test_nsight_gets_a_range_for_each_call(target, is_watched, tmp_path):
    pytest.importorskip("nvtx")
    (program := tmp_path / "ranges.py").write_text(RANGES)
    settings = {"NVTX_INJECTION64_PATH": ""} if is_watched else {}
    lines = run_command([sys.executable, program], **settings).stdout.splitlines()
    assert lines == ["rtckern doubled"] * (4 if is_watched else 0)
