"""Functions with views, gathers and writes. torch runs the same text, unless it has an op."""

from functools import partial

import numpy as np

import rtckern as rk
from benchmarks import index_functions as plain
from benchmarks import rows
from benchmarks.contenders import to_torch, with_namespace
from benchmarks.timing import Row, microseconds
from benchmarks.whole_functions import Case, measure, shifted

_Whole = partial(Case, kept_axis=None)
_GRID, _VOCABULARY = (8192, 8192), 128256


def _group_norm(torch, x, w, b):
    return torch.nn.functional.silu(torch.nn.functional.group_norm(x, 32, w, b))


def _cross_entropy(torch, x, target):
    return torch.nn.functional.cross_entropy(x, target, reduction="none")


def with_targets(torch, x):
    return x, torch.randint(x.shape[1], x.shape[:1], device=x.device)


def with_tokens(torch, table, positions):
    table = table[: len(table) - len(table) % len(positions)]
    tokens = torch.randperm(len(table), device=table.device).reshape(-1, len(positions))
    return table, tokens, positions


def _bytes_like(torch, x):
    return torch.randint_like(x, 256, dtype=torch.uint8)


def _near_one(torch, f):
    return (1 + 0.01 * f,)


# fmt: off
CASES = [
    Case("GroupNorm and SiLU", plain.group_norm, [(96, 320, 64, 64), (320,), (320,)], _group_norm),
    Case("float8 with a scale for each 128", plain.block_float8, [(24576, 7168)]),
    Case("cross-entropy", plain.cross_entropy, [(2048, _VOCABULARY)], _cross_entropy,
         prepare=with_targets),
    Case("cross-entropy and backward", plain.cross_entropy, [(8192, _VOCABULARY)], _cross_entropy,
         has_backward=True, prepare=with_targets),
    _Whole("RoPE", plain.rope, [(16, 2048, 32, 128), (2048, 1, 128), (2048, 1, 128)]),
    _Whole("periodic heat step", plain.heat, [_GRID], dtype="float32"),
    _Whole("Jacobi step, assigned", plain.jacobi, [_GRID, _GRID], dtype="float32"),
    _Whole("7-point wave step", plain.wave, [(256, 320, 320)] * 2, dtype="float64"),
    _Whole("Sobel after pad", plain.sobel, [_GRID], dtype="float32"),
    Case("RGB to YUV", plain.yuv, [(4096, 5120, 3)], dtype="float32"),
    Case("2 x 2 max pool", plain.max_pool, [(16384, 112, 112)]),
    _Whole("table of 256 by bytes", plain.look_up, [(1 << 27,), (256,)], dtype="float32",
           prepare=lambda torch, x, table: (table, _bytes_like(torch, x))),
    _Whole("embedding plus positions", plain.embedding, [(65536, 2048), (2048, 2048)],
           prepare=with_tokens),
    _Whole("bincount of bytes", plain.byte_counts, [(1 << 29,)],
           prepare=lambda torch, x: (_bytes_like(torch, x),)),
]
LATTICES = [
    _Whole("planes", plain.lattice_planes, [(9, 2816, 2816)], dtype="float32", prepare=_near_one),
    _Whole("cells", plain.lattice_cells, [(2816, 2816, 9)], dtype="float32", prepare=_near_one),
]
# fmt: on


def indexing(run):
    return measure(run, CASES)


def lattices(run):
    return measure(run, LATTICES)


def at_other_sizes(run):
    return measure(run, [shifted(case, run.seed) for case in (*rows.CASES, *CASES, *LATTICES)])


def small_step(run):
    """A Jacobi step that the host bounds, beside the cheapest call that writes the same array."""
    a, b = (rk.uniform((256, 256), seed=seed) for seed in (1, 2))
    step, copy = rk.fuse(with_namespace(plain.jacobi, np)), rk.fuse("a + 0")
    expected = b.to_numpy()
    plain.jacobi(np, a.to_numpy(), expected)
    step(a, b)
    np.testing.assert_array_equal(b.to_numpy(), expected)
    calls = {"rtckern": partial(step, a, b), "a copy to out=": partial(copy, a, out=b)}
    if run.has("torch"):
        calls["torch"] = partial(plain.jacobi, None, to_torch(a), to_torch(b))
    times = {name: microseconds(call, 2000, rounds=9) for name, call in calls.items()}
    yield Row("Jacobi step, f32, 256 x 256", times)
