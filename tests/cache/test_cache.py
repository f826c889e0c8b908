"""The disk cache, and the ways in which such caches fail."""

import errno
import logging
import os
import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import rtckern as rk
from rtckern.cache import entry, store
from rtckern.codegen import library, recipe
from rtckern.runtime import binaries
from rtckern.runtime.binaries import binary_for
from rtckern.targets.cpu import cxx
from rtckern.targets.cuda import nvrtc
from rtckern.targets.records import Binary, SourceText
from tests.support.helpers import ROOT, refused, run_python

pytestmark = pytest.mark.usefixtures("cache_dir")


class Echo:
    """A compiler that takes no time."""

    name = "nothing"

    def __init__(self, target="cuda"):
        self.target, self.builds = target, 0

    def identity(self, source):
        return "echo"

    def build(self, source):
        self.builds += 1
        return Binary(source.text.encode() * 100, b"ptx", b"log")

    def get(self, text="kernel"):
        assert binary_for(SourceText(text, "k", False), self) == (
            text.encode() * 100,
            b"ptx",
            b"log",
        )


def test_a_second_process_compiles_nothing(target, tmp_path):
    code = """
        x = np.arange(12.0).reshape(3, 4)
        _, total = rk.apply("t = a * b; where(t > c, tanh(t), c), sum(t)", x, x[0], 2.0)
        assert total == (x * x[0]).sum()
        print(rk.cache.info().hits, rk.cache.info().misses)
    """
    assert run_python(code, PYTHONHASHSEED=1).stdout == "0 1\n"
    assert run_python(code, PYTHONHASHSEED=2, cwd=tmp_path).stdout == "1 0\n"


def test_functions_share_the_kernels_that_they_have_in_common(target):
    x = np.arange(12.0).reshape(3, 4)
    for function in (lambda x: np.cumsum(x * 41), lambda x: (x * 41).ravel().cumsum()):
        before = rk.cache.info().entries
        np.testing.assert_array_equal(rk.fuse(function)(x), function(x))
    assert rk.cache.info().entries == before > 0


@pytest.mark.parametrize("text", ["", "code", "code\n// note\nmore", "\n// note\ncode"])
def test_only_the_heading_is_left_out_of_a_key(text):
    for heading in ("", "// one\n", "// one\n// two\n"):
        source = SourceText(heading + text, "k", False)
        assert (source.heading, source.code) == (heading, text)


def test_info_and_clear(cache_dir):
    assert (rk.cache.info().directory, rk.cache.info().entries) == (cache_dir, 0)
    Echo().get("a")
    Echo().get("b")
    assert stat.S_IMODE(cache_dir.stat().st_mode) == 0o700
    assert rk.cache.info().bytes == sum(path.stat().st_size for path in cache_dir.iterdir())
    (cache_dir / "notes.kernel").write_text("mine")
    assert rk.cache.info().entries == 2
    rk.cache.clear()
    assert [path.name for path in cache_dir.iterdir()] == ["notes.kernel"]


def test_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RTCKERN_CACHE_DIR", " ~/kernels ")
    assert rk.cache.info().directory == tmp_path / "kernels"
    monkeypatch.delenv("RTCKERN_CACHE_DIR")
    for xdg, base in (
        ("", tmp_path / ".cache"),
        ("relative", tmp_path / ".cache"),
        (str(tmp_path), tmp_path),
    ):
        monkeypatch.setenv("XDG_CACHE_HOME", xdg)
        assert rk.cache.info().directory == base / "rtckern"
    monkeypatch.setenv("RTCKERN_CACHE_MAX_BYTES", "1GB")
    with refused(ValueError, "whole number of bytes"):
        Echo().get()


@pytest.mark.slow
def test_sixteen_processes_race_for_one_key(cache_dir):
    run_python("""
        import multiprocessing
        context = multiprocessing.get_context("fork")
        gate, cubins = context.Barrier(16), context.Queue()
        def race():
            gate.wait()
            cubins.put(rk.compile("add", ["float32"] * 2).cubin)
        racers = [context.Process(target=race) for _ in range(16)]
        [racer.start() for racer in racers]
        found = {cubins.get(timeout=100) for _ in racers}
        assert found == {rk.compile("add", ["float32"] * 2).cubin}
        assert rk.cache.info().misses == 0
    """)
    assert sorted(file.suffix for file in cache_dir.iterdir()) == [".kernel", ".link"]


FILE_CALLS = [
    (Path, "open"),
    (Path, "mkdir"),
    (Path, "replace"),
    (Path, "stat"),
    (Path, "unlink"),
    (os, "open"),
    (os, "utime"),
    (os, "listdir"),
    (os, "fstat"),
]


@pytest.mark.parametrize("code", ["ENOENT", "ESTALE", "EBUSY", "EROFS", "EACCES", "ENOSPC"])
def test_a_failing_file_call_is_never_an_error(code, monkeypatch, caplog):
    def fail(*args, **keywords):
        raise OSError(getattr(errno, code), os.strerror(getattr(errno, code)))

    Echo().get("old")
    for owner, name in FILE_CALLS:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, fail)
            Echo("cpu").get("old")
            Echo("cpu").get(f"new {owner} {name}")
            rk.cache.info()
    assert len(caplog.records) == 1


def test_the_folder_vanishes_during_a_write(cache_dir, monkeypatch):
    replace = Path.replace
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda *args: shutil.rmtree(cache_dir) or replace(*args))
        Echo().get()
    Echo().get()
    assert rk.cache.info().entries == 1


def test_no_usable_folder_costs_one_warning(cache_dir, monkeypatch, caplog):
    cache_dir.write_text("a file")
    Echo().get("a")
    Echo().get("b")
    monkeypatch.delenv("RTCKERN_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(
        os.path, "expanduser", lambda path: path
    )  # as without HOME or a passwd entry
    Echo().get("a")
    Echo().get("b")
    assert [("RTCKERN_CACHE_DIR" in message) for message in caplog.messages] == [True, True]


def test_a_writer_dies_at_each_step():
    done = run_python("""
        import itertools, os, sys
        from rtckern.cache import store
        from rtckern.targets.records import Binary
        binary = Binary(os.urandom(1 << 16))
        for step in itertools.count():
            key = f"{step:064x}"
            if not os.fork():
                lines = itertools.count()
                def trace(frame, event, argument):
                    if frame.f_code.co_filename == store.__file__ and next(lines) == step:
                        os._exit(1)
                    return trace
                sys.settrace(trace)
                store.publish(key, binary)
                os._exit(0)
            has_finished = os.wait()[1] == 0
            found = store.fetch(key, is_executable=False)
            assert found in (None, binary)
            print(found is not None)
            store.clear()
            if has_finished:
                break
    """)
    assert done.stdout.startswith("False\n" * 5)
    assert done.stdout.endswith("True\n")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: bytes(len(data)),
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: data[:7] + b"\x02" + data[8:],
        lambda data: entry.encode("another key", Binary(b"another kernel")),
    ],
    ids=["truncated", "empty", "zeroed", "flipped", "another version", "another key"],
)
def test_a_corrupt_entry_is_repaired_and_never_loaded(cache_dir, damage):
    compiler = Echo()
    compiler.get()
    (path,) = cache_dir.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    compiler.get()
    compiler.get()
    assert compiler.builds == 2


def test_growth_is_bounded_while_others_read(cache_dir, monkeypatch):
    limit, stop = 20_000, threading.Event()
    monkeypatch.setenv("RTCKERN_CACHE_MAX_BYTES", str(limit))
    cache_dir.mkdir()
    stale, fresh = (cache_dir / f"{'0' * 64}.{digit * 16}.tmp" for digit in "12")
    stale.touch()
    fresh.touch()
    os.utime(stale, (0, 0))

    def read():
        while not stop.wait(0.001):
            Echo().get("entry 0")

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for number in range(250):
                Echo().get(f"entry {number}")
        finally:
            stop.set()
    assert [reader.result() for reader in readers] == [None, None]
    assert limit / 2 < rk.cache.info().bytes <= limit
    assert (stale.exists(), fresh.exists()) == (False, True)


def test_the_least_recently_used_goes_first(cache_dir, monkeypatch):
    compiler = Echo()
    for age, text in enumerate("abc"):
        compiler.get(text)
        os.utime(cache_dir / f"{entry.key_of('echo', text)}.kernel", (age, age))
    compiler.get("a")
    monkeypatch.setenv("RTCKERN_CACHE_MAX_BYTES", str(rk.cache.info().bytes + 100))
    for text in "dac":
        compiler.get(text)
    assert compiler.builds == 4


def test_whatever_changes_the_binary_changes_the_key(monkeypatch):
    texts = ["x + 1", "x + 1.0", "x + 2", "x + 0.0", "x + -0.0"]
    for text in texts:
        rk.compile(text, ["int8"])
    rk.compile("x + 1", ["int8"], arch="sm_90")
    rk.fuse("x + 1", fast_math=True).compile("int8")
    real = nvrtc.library()
    for changed in (real._replace(version=(99, 0)), real._replace(size=1)):
        with monkeypatch.context() as patch:
            patch.setattr(nvrtc, "library", lambda changed=changed: changed)
            rk.compile("x + 1", ["int8"])
    pieces = library._library("cuda")
    monkeypatch.setitem(pieces, "Pack", pieces["Pack"] + " // edited")
    rk.compile("x + 1", ["int8"])
    assert rk.cache.info().entries == len(texts) + 5

    source, compiler = SourceText("", "", False), cxx.Cxx.from_environment()
    here = compiler.identity(source)
    monkeypatch.setattr(cxx, "_FLAGS", tuple(flag for flag in cxx._FLAGS if "native" not in flag))
    assert (
        set(here.splitlines())
        - set(compiler.identity(source).splitlines())
        - {"-march=native", "-mcpu=native"}
    )


def test_a_failed_build_leaves_nothing(target):
    broken = rk.define("never_compiles", "x", "x +* /")

    def call(_):
        with pytest.raises(rk.CompileError):
            broken(np.ones(3))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(call, range(3)))
    assert rk.cache.info().entries == 0


def test_executable_entries_are_not_trusted_where_others_can_write(cache_dir, caplog):
    cpu, gpu = Echo("cpu"), Echo("cuda")
    cpu.get()
    cache_dir.chmod(0o777)
    cpu.get()
    gpu.get()
    assert (cpu.builds, gpu.builds) == (2, 0)
    assert "other users can write" in caplog.text


def test_the_logger_says_what_was_compiled_why_and_how_long_it_took(caplog):
    with caplog.at_level(logging.INFO, "rtckern"):
        rk.compile("x * y", ["float32", "int8"])
    assert caplog.messages[0].startswith(
        "compiled rk_mul_flat (x * y; (x: float32, y: int8) -> float32) for sm_80 in "
    )
    assert caplog.messages[0].endswith(" ms: it was not in the disk cache")
    assert store.info().entries == 1


def test_a_hit_loads_neither_jinja_nor_nvrtc():
    run_python("rk.compile('x * y', ['float32'] * 2)")
    code = """
        import sys, cuda.bindings
        from tests.support.fake_driver import FakeDriver
        cuda.bindings.driver = fake = FakeDriver()
        rk.apply("x * y", rk.empty(1024), rk.empty(1024))
        heavy = "jinja2", "cuda.bindings.nvrtc", "rtckern.schedule.scan"
        heavy += "rtckern.transforms.autodiff", "cloudpickle"
        print(len(fake.launches), rk.cache.info().hits, [it for it in heavy if it in sys.modules])
    """
    assert run_python(code, RTCKERN_DEVICE=None, RTCKERN_ARCH=None).stdout == "1 1 []\n"


@pytest.mark.slow
def test_an_edited_template_or_another_compiler_misses(tmp_path):
    shutil.copytree(ROOT / "rtckern", tmp_path / "rtckern")
    wheel = tmp_path / "other" / "nvidia" / "cu13" / "lib"
    code = """
        import sys, cuda.bindings
        from tests.support.fake_driver import FakeDriver
        cuda.bindings.driver = FakeDriver()
        sys.path.insert(0, "other")
        rk.exp(rk.empty(8))
        print(rk.cache.info().misses, "jinja2" in sys.modules)
    """

    def outcome():
        return run_python(code, cwd=tmp_path, RTCKERN_DEVICE=None, RTCKERN_ARCH=None).stdout.split()

    assert [outcome(), outcome()] == [["1", "True"], ["0", "False"]]
    with (tmp_path / "rtckern" / "templates" / "cuda" / "file.cu.jinja").open("a") as template:
        template.write("// edited\n")
    assert [outcome(), outcome()] == [["1", "True"], ["0", "False"]]
    wheel.mkdir(parents=True)
    (wheel / "libnvrtc.so.13").write_bytes(b"of another size")
    assert outcome()[1] == "True"


@pytest.mark.slow
def test_a_link_that_leads_nowhere_is_a_miss(target, cache_dir):
    code = "print(rk.add(np.ones(2), 1), rk.cache.info().misses)"
    for suffix, content, misses in (("none", b"", 1), ("kernel", b"", 1), ("link", b"junk", 0)):
        for path in cache_dir.glob(f"*.{suffix}"):
            path.write_bytes(content)
        assert run_python(code).stdout == f"[2. 2.] {misses}\n"
    rk.cache.clear()
    assert not list(cache_dir.iterdir())


def test_no_link_is_left_once_the_files_have_changed(cache_dir, monkeypatch):
    monkeypatch.setattr(recipe, "_IMPORTED_AT", 0)
    rk.compile("x + 1", "int8")
    assert [file.suffix for file in cache_dir.iterdir()] == [".kernel"]


def test_a_slow_compile_says_so_once_with_its_cause(monkeypatch, caplog):
    monkeypatch.setattr(binaries, "_SLOW_MILLISECONDS", 0)
    for _ in range(2):
        rk.compile("t = x\n" + "t = tan(t) + x\n" * 30, "float32")
        rk.cache.clear()
    [message] = caplog.messages
    assert "took over 2 s to compile for sm_80: it has 61 nodes (30 of tan)" in message
    assert "fori_loop" in message
