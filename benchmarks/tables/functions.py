"""Row programs, functions that index, scans, scatters and sorts. torch runs its own op, if any."""

import random
from contextlib import contextmanager
from functools import partial

import numpy as np

from benchmarks.harness.checks import Check, everywhere, exactly, in_numpy
from benchmarks.harness.contenders import CUPY, INDUCTOR, JAX, TORCH
from benchmarks.harness.floors import passes
from benchmarks.harness.optional import torch
from benchmarks.harness.records import Case, Table, always
from benchmarks.programs import indexing, rows, sorts
from benchmarks.programs.data import normal, permutation, uniform

bf16, f32, f64 = (partial(normal, dtype) for dtype in ("bfloat16", "float32", "float64"))
_GRID, _VOCABULARY = (8192, 8192), 128256
_LEAST_SHIFTED = 16
_CHECKED_ELEMENTS = 1 << 26


def _softmax(x):
    return torch.softmax(x, -1)


def _masked_softmax(x, mask):
    return torch.softmax((x * 0.125).masked_fill(~mask, -torch.inf), -1)


def rms_norm(x, w):
    return torch.nn.functional.rms_norm(x, w.shape, w, 1e-6)


def _add_rms_norm(x, residual, w):
    return rms_norm(h := x + residual, w), h


def _layer_norm(x, w, b):
    return torch.nn.functional.layer_norm(x, w.shape, w, b, 1e-5)


def _group_norm(x, w, b):
    return torch.nn.functional.silu(torch.nn.functional.group_norm(x, 32, w, b))


def _cross_entropy(x, target):
    return torch.nn.functional.cross_entropy(x, target, reduction="none")


def _first_rows(*operands):
    count, kept = len(operands[0]), _CHECKED_ELEMENTS // operands[0].shape[1]
    return [x[:kept] if len(x) == count else x for x in operands]


def losses(dtype, count, classes):
    operands = normal(dtype, (count, classes)) + uniform("int64", (count,), high=classes)
    return Case("cross-entropy", indexing.cross_entropy, operands, in_torch=_cross_entropy)


def embeddings(dtype, count, positions, width):
    """Each of the table's rows is looked up once."""

    def in_batches(table, order, places):
        tokens = order[: len(order) - len(order) % positions].reshape(-1, positions)
        return table, tokens, places

    operands = (
        normal(dtype, (count, width)) + permutation(count) + normal(dtype, (positions, width))
    )
    return Case("embedding plus positions", indexing.embedding, operands, in_batches)


def _lattice(name, function, shape):
    return Case(f"D2Q9 step, {name}", function, f32(shape), lambda f: [1 + 0.01 * f])


def _transmittance(m, density):
    return m.exp(-m.cumsum(density * density / 4096, -1))


def _assign(x, indices, values):
    x[indices] = values


def _add(x, indices, values):
    np.add.at(x, indices, values)


def _index_add(x, indices, values):
    x.index_add_(0, indices, values)


def _scatter(name, function, in_torch, *shape):
    """The indices are distinct, so that torch's answer is the right one."""
    operands = f32(shape) + permutation(shape[0]) + f32(shape)
    case = Case(name, function, operands, in_torch=in_torch)
    return case._replace(floor=passes(3)) if function is _add else case


@contextmanager
def _deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _sort(name, function, *shapes, compare=exactly):
    return Case(name, function, uniform("float32", *shapes), check=Check(in_numpy, compare))


_Softmax = partial(Case, "softmax", rows.softmax, in_torch=_softmax)
_SAMPLED = Check(sample=_first_rows)
_NEAR_ONE = uniform("float32", (16384, 4096), low=0.998, high=1.002)
_SUMMED = uniform("float32", (16384, 4096))
_LONG_PRODUCT = Check(compare=partial(everywhere, tolerance=5e-5))

# fmt: off
_ROWS = [
    _Softmax(bf16((32768, 4096))),
    _Softmax(f32((655360, 100))),
    _Softmax(bf16((2560, 50257))),
    _Softmax(bf16((1024, 131072))),
    Case("scale, mask, softmax", rows.masked_softmax, bf16((16, 8, 1024, 1024), (16, 1, 1, 1024)),
         lambda x, mask: (x, mask > -1), in_torch=_masked_softmax),
    Case("add and RMSNorm", rows.add_rms_norm, bf16((16384, 4096), (16384, 4096), (4096,)),
         in_torch=_add_rms_norm),
    Case("LayerNorm", rows.layer_norm, bf16((163840, 768), (768,), (768,)), in_torch=_layer_norm),
    Case("variance down axis 0", rows.variance, f32((16384, 8192))),
    Case("argmax of rows", rows.argmax, bf16((8192, 32000))),
]
_BACKWARD = [
    Case("SwiGLU", lambda m, a, b: m.silu(a) * b, bf16((8192, 11008)) * 2, gradients=(0, 1)),
    Case("gelu(x + bias)", lambda m, x, bias: m.gelu(x + bias), bf16((16384, 8192), (8192,)),
         gradients=(0, 1)),
    _Softmax(bf16((196608, 4096)), gradients=(0,), check=_SAMPLED),
    Case("RMSNorm", rows.rms_norm, bf16((196608, 4096), (4096,)), gradients=(0, 1),
         in_torch=rms_norm, check=_SAMPLED),
    Case("LayerNorm", rows.layer_norm, bf16((786432, 1024), (1024,), (1024,)), gradients=(0, 1, 2),
         in_torch=_layer_norm, check=_SAMPLED),
    losses("bfloat16", 8192, _VOCABULARY)._replace(gradients=(0,), check=_SAMPLED),
]
_INDEXING = [
    Case("GroupNorm and SiLU", indexing.group_norm, bf16((96, 320, 64, 64), (320,), (320,)),
         in_torch=_group_norm),
    Case("float8 with a scale for each 128", indexing.block_float8, bf16((24576, 7168))),
    losses("bfloat16", 2048, _VOCABULARY),
    Case("RoPE", indexing.rope, bf16((16, 2048, 32, 128), (2048, 1, 128), (2048, 1, 128))),
    Case("periodic heat step", indexing.heat, f32(_GRID)),
    Case("Jacobi step, assigned", indexing.jacobi, f32(_GRID, _GRID)),
    Case("7-point wave step", indexing.wave, f64((256, 320, 320)) * 2),
    Case("Sobel after pad", indexing.sobel, f32(_GRID)),
    Case("RGB to YUV", indexing.yuv, f32((4096, 5120, 3))),
    Case("2 × 2 max pool", indexing.max_pool, bf16((16384, 112, 112))),
    Case("table of 256", indexing.look_up, f32((256,)) + uniform("uint8", (1 << 27,), high=256)),
    embeddings("bfloat16", 65536, 2048, 2048),
    Case("bincount", indexing.byte_counts, uniform("uint8", (1 << 29,), high=256)),
    _lattice("in planes", indexing.lattice_planes, (9, 2816, 2816)),
    _lattice("in cells", indexing.lattice_cells, (2816, 2816, 9)),
]
_SCANS = [
    Case("cumsum of rows", lambda m, x: m.cumsum(x, -1), _SUMMED),
    Case("cumsum of columns", lambda m, x: m.cumsum(x, 0), _SUMMED),
    Case("exp of a cumsum of squares", _transmittance, _SUMMED),
    Case("cumsum of one long axis", lambda m, x: m.cumsum(x, 0), uniform("float32", (1 << 26,))),
    Case("cumprod of rows", lambda m, x: m.cumprod(x, 1), _NEAR_ONE, check=_LONG_PRODUCT),
    Case("cumprod of columns", lambda m, x: m.cumprod(x, 0), _NEAR_ONE, check=_LONG_PRODUCT),
]
_SCATTERS = [
    _scatter("x[i] = v", _assign, _assign, 65536, 1024),
    _scatter("x[i] = v", _assign, _assign, 1 << 26),
    _scatter("add.at", _add, _index_add, 65536, 1024),
    _scatter("add.at, deterministic", _add, _index_add, 65536, 1024)
        ._replace(setting=_deterministic),
]
_SORTS = [
    _sort("sort rows", lambda m, x: m.sort(x), (65536, 1024)),
    _sort("sort rows, with indices", lambda m, x: m.sort_with_indices(x), (65536, 1024)),
    _sort("sort short rows", lambda m, x: m.sort(x), (2097152, 32)),
    _sort("top 8", lambda m, x: m.topk(x, 8), (262144, 256)),
    _sort("top 50", lambda m, x: m.topk(x, 50), (512, 131072)),
    _sort("median", lambda m, x: m.median(x, -1), (65536, 1001)),
    _sort("median of short rows", lambda m, x: m.median(x, -1), (7456540, 9)),
    _sort("one long sort", lambda m, x: m.sort(x), (1 << 26,)),
    _sort("top-k and top-p sampler", sorts.sampler, (256, 151936), (256, 1)),
    _sort("grouped MoE router", sorts.router, (16384, 256),
          compare=partial(everywhere, tolerance=5e-7)),
]
# fmt: on


def _shifted(case, seed):
    """Return the case with its first long axis changed by a seeded amount, of up to an eighth."""
    largest = max((x.shape for x in case.operands), key=np.prod)
    axis, size = next((n, size) for n, size in enumerate(largest) if size >= _LEAST_SHIFTED)
    moved = round(size * random.Random(f"{case.name} {size} {seed}").uniform(0.875, 1.125))
    operands = [
        x._replace(shape=(*x.shape[:axis], moved, *x.shape[axis + 1 :]))
        if x.shape[axis : axis + 1] == (size,)
        else x
        for x in case.operands
    ]
    return case._replace(operands=operands)


def _at_other_sizes(seed):
    return [_shifted(case, seed) for case in (*_ROWS, *_BACKWARD[2:], *_INDEXING)]


_PEERS = TORCH, INDUCTOR, JAX
TABLES = {
    "rows": Table("Row programs", always(*_ROWS), _PEERS, shows_mean=True),
    "backward": Table("Forward and backward", always(*_BACKWARD), (TORCH, INDUCTOR)),
    "indexing": Table("Views, gathers and writes", always(*_INDEXING), _PEERS, shows_mean=True),
    "shifted": Table("Rows and indexing at other sizes", _at_other_sizes, shows_mean=True),
    "scans": Table("Scans", always(*_SCANS), _PEERS),
    "scatters": Table("Scatters", always(*_SCATTERS), (TORCH,)),
    "sorts": Table("Sorts and selections", always(*_SORTS), (*_PEERS, CUPY), shows_first_call=True),
}
