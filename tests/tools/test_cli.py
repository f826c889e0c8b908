"""The command line."""

import os
import pty
import shutil
import subprocess
import sys

import pytest

import rtckern as rk
from rtckern.cli import main
from tests.support.helpers import ROOT, run_command, run_python

pytestmark = pytest.mark.usefixtures("cache_dir")
COMMAND = [sys.executable, "-m", "rtckern"]


def test_info_says_what_to_do_about_what_is_missing(cache_dir):
    report = run_command([*COMMAND, "info"], CXX="/no/such/compiler").stdout
    lines = {line[:14].strip(): line[14:] for line in report.splitlines()}
    assert "libnvrtc" in lines["NVRTC"]
    assert "install g++" in lines["C++ compiler"]
    assert lines["Cache"].startswith(f"{cache_dir}: 0 entries")
    assert ("install NVIDIA's driver" in lines["Driver"]) == (lines["GPUs"] == "none")


def test_ops(capsys):
    assert main(["ops", "GELU"]) == 0
    listing = capsys.readouterr().out
    assert "gelu_erf(x)" in listing
    assert "Also: gelu." in listing
    assert "hypot" not in listing


@pytest.mark.parametrize(
    "dtypes", [["float16", "2.0"], ["float16,2.0"], ["half, 2.0"], ["float16", "--dtype", "2.0"]]
)
def test_source_is_plain_in_a_pipe(capsys, dtypes):
    assert main(["source", "x * s", "--dtype", *dtypes]) == 0
    assert capsys.readouterr().out == rk.source("x * s", ["float16", 2.0])


def test_ptx(capsys):
    assert main(["source", "uniform", "--dtype", "bfloat16", "--ptx", "--arch", "sm_90"]) == 0
    assert ".target sm_90" in capsys.readouterr().out


def test_source_is_highlighted_on_a_terminal():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""}
    with subprocess.Popen(
        [*COMMAND, "source", "add"], stdout=theirs, cwd=ROOT, env=environment
    ) as child:
        os.close(theirs)
        start = os.read(ours, 1 << 16)
        child.kill()
    os.close(ours)
    assert b"\x1b[" in start


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["source", "gleu"], "did you mean 'gelu'"),
        (["source", "a + b", "--dtype", "flaot32"], "did you mean 'float32'"),
        (["source", "a + b + c", "--dtype", "int8,int8"], "c is missing"),
        (["ops", "zzz"], "no op matches"),
        (["precompile"], "--all"),
        (["precompile", "add", "gcd"], "gcd cannot take"),
        (["precompile", "--all", "--dtype", "int7"], "not a dtype"),
        (["precompile", "add", "--arch", "sm_1"], "arch must be"),
    ],
)
def test_mistakes(capsys, words, message):
    assert main(words) == 1
    assert message in capsys.readouterr().err
    assert rk.cache.info().entries == 0


@pytest.mark.slow
def test_a_precompiled_folder_can_be_moved_and_used_read_only(tmp_path, target):
    made, moved = tmp_path / "made", tmp_path / "moved"
    arch = rk.compile("add", [rk.empty(1)] * 2).arch
    words = [
        "precompile",
        "add",
        "gelu(x) * y",
        "--dtype",
        "float32",
        "float16,2.0",
        "--arch",
        arch,
        "sm_75",
    ]
    done = run_command(
        [*COMMAND, *words, "--cache-dir", made], CUDA_VISIBLE_DEVICES="", RTCKERN_DEVICE=None
    )
    assert done.stdout.startswith("Compiled 16 kernels")
    shutil.move(made, moved)
    moved.chmod(0o555)
    code = f"""
        use = rk.apply if {target == "cuda"} else lambda *call: rk.compile(*call, arch={arch!r})
        for shape in (1, 777, (30, 50)):
            for x in (np.ones(shape, "f4"), rk.empty(shape)):
                use("add", [x, x])
                use("gelu(x) * y", [x, x])
            use("add", [np.ones(shape, "f2"), 5.5])
        print(rk.cache.info().misses)
    """
    done = run_python(code, RTCKERN_CACHE_DIR=moved)
    assert (done.stdout, done.stderr) == ("0\n", "")


def test_cache_clear_removes_only_our_entries(cache_dir, capsys):
    rk.compile("exp", "float32")
    (cache_dir / "thesis.tex").write_text("mine")
    assert main(["cache", "info"]) == main(["cache", "clear"]) == 0
    before, after = capsys.readouterr().out.splitlines()
    assert "1 entries" in before
    assert after.startswith("Removed 1 entries")
    assert [path.name for path in cache_dir.iterdir()] == ["thesis.tex"]


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"rtckern {rk.__version__}\n"


@pytest.mark.slow
def test_precompiling_for_shapes(tmp_path, target):
    arch = "sm_90" if target == "cpu" else rk.compile("exp", rk.empty(1)).arch
    texts = ["softmax", "x[1:, 1:] - x[:-1, :-1]", "sum(x, 0)"]
    words = [*COMMAND, "precompile", "--arch", arch, "--cache-dir", tmp_path]
    run_command([*words, *texts, "--shape", "512x1024", "40,30000"])
    run_command([*words, "rms_norm(x, w)", "--shape", "512x768", "768", "--shape", "9x40", "40"])
    code = f"""
        use = rk.apply if {target == "cuda"} else lambda *call: rk.compile(*call, arch={arch!r})
        for text in {texts}:
            use(text, rk.empty((512, 1024)))
            use(text, rk.empty((40, 30000)))
        use("rms_norm(x, w)", rk.empty((512, 768)), rk.empty(768))
        use("rms_norm(x, w)", rk.empty((9, 40)), rk.empty(40))
        print(rk.cache.info().misses)
    """
    assert run_python(code, RTCKERN_CACHE_DIR=tmp_path).stdout == "0\n"


def test_precompiling_all_passes_over_the_ops_that_need_matrices(tmp_path):
    code = f"""
import sys
from rtckern import cli
from rtckern.cli import commands
few = "inv", "fft", "fft2", "einsum", "dot"
commands._PUBLIC_OPS[:] = [row for row in commands._PUBLIC_OPS if row[1].name in few]
sys.argv[1:] = ["precompile", "--all", "--dtype", "complex64", "--cache-dir", {str(tmp_path)!r}]
cli.main()
"""
    assert "Compiled" in run_command([sys.executable, "-c", code]).stdout
