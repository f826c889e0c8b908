"""`explain`, and the names that a profiler and the source show."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.cli import main
from tests.support.helpers import assert_same, compiles
from tests.support.norms import rms_norm

X, W = np.zeros((4096, 1024), "f4"), np.zeros(1024, "f4")


def test_launches_and_their_bytes():
    before = compiles()
    explanation = rk.fuse(rms_norm).explain(X, W)
    assert compiles() == before
    assert explanation.splitlines() == [
        "rms_norm(x: float32[4096, 1024], w: float32[1024], eps) -> float32[4096, 1024]",
        "1. rk_rms_norm_resident: the resident loop over (4096, 1024), reducing axis 1",
        "   reads x 16 MiB, w 4 KiB",
        "   writes out[0] 16 MiB",
        "1 launch moves 32 MiB, 1.00 times the least possible (32 MiB)",
    ]
    assert explanation.least_bytes == explanation.bytes_moved == 2 * X.nbytes + W.nbytes
    explanation = rk.explain("x - amax(x, 0) - amax(x, 1, keepdims=True)", X)
    assert explanation.least_bytes == 2 * X.nbytes
    assert 3 * X.nbytes < explanation.bytes_moved < 3.1 * X.nbytes


def test_elementwise_work_moves_the_least():
    for operands in ([X, W], [X, np.broadcast_to(W, X.shape)], [X.T, X.T.copy()], ["half", 2.0]):
        explanation = rk.explain("a * b + index(0)", operands)
        assert len(explanation.launches) == 1
        assert explanation.bytes_moved == explanation.least_bytes
    assert rk.explain("exp", X, out=X, accumulate=True).least_bytes == 3 * X.nbytes
    assert rk.explain("exp", X[:0]).launches == ()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("x + w, 2 * w", "it loops over another shape"),
        ("sum(x, 1), amax(w * index(0), 0)", "it runs along other axes"),
        ("sum(x + w)", "it combines the partial results of the one before"),
        (
            "x / amin(w)",
            "it needs the amin that an earlier launch finds: it loops over another shape",
        ),
    ],
)
def test_why_a_graph_was_split(text, reason):
    assert [launch.reason for launch in rk.explain(text, X, W).launches][:2] == ["", reason]


@pytest.mark.parametrize("shape", ["4096x1024", "4096,1024", "(4096, 1024)", "4096 X 1024"])
def test_the_command(capsys, shape):
    text = "x / sum(x * w, 1, keepdims=True) + s"
    assert main(["explain", text, "--dtype", "float32,float32,2.0", "--shape", shape, "1024"]) == 0
    assert capsys.readouterr().out == rk.explain(text, X, W, 2.0) + "\n"


@pytest.mark.parametrize(
    ("shapes", "message"), [(["4xq"], "not a shape"), (["4", "4", "4"], "there are 2 arrays")]
)
def test_mistakes_in_the_command(capsys, shapes, message):
    assert main(["explain", "add", "--shape", *shapes]) == 1
    assert message in capsys.readouterr().err


def test_kernels_are_named_after_the_function():
    def größe(x):  # noqa: PLC2401
        return x + 1

    def names(kernel, count=1):
        return [launch.name for launch in kernel.explain(*[W] * count).launches]

    assert rk.fuse(größe).compile(W).entry == "rk_groe_flat"
    assert names(rk.fuse(größe).grad(), 2) == ["rk_groe_grad_flat"]
    assert names(rk.fuse("exp(x) * x")) == names(rk.fuse(lambda x: x * x)) == ["rk_mul_flat"]
    größe.__name__ = "x(); /* y"
    assert names(rk.fuse(größe)) == ["rk_add_flat"]


def test_variables_are_named_after_the_operands():
    source = rk.source("logits * scale + bias", W, 2.0, W)
    assert "const float logits = in_logits[lane];" in source
    assert "logits * args.scalar_scale;" in source


def test_names_that_c_or_the_templates_have_taken(target):
    names = "exp total NULL linux row in_row x x_strides x_tile é e tmp0 t1 __x u8 Pack in0".split()
    x = np.arange(40 * 40, dtype="i4").reshape(40, 40) % 3
    every = " + ".join(names)
    kernel = rk.fuse(f"sum({every}, 0) + {every} + (exp(exp) > 0)", args=names)
    operands = [x.T if n % 2 else x for n in range(len(names))]
    assert kernel.compile(*operands).cubin
    assert_same(kernel(*operands), sum(operands).sum(0) + sum(operands) + 1)


def test_a_gather_counts_all_that_it_reads():
    y, slots = np.empty((16384, 4096), "f4"), np.arange(16384)
    kernel = rk.fuse(lambda y, slots: y[slots].reshape(4096, 4, -1).sum(axis=1))
    assert sum(launch.reads.get("y", 0) for launch in kernel.explain(y, slots).launches) == y.nbytes
