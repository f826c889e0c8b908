"""Products, transforms and factorisations, beside the same source on CuPy's arrays.

The tests check such results, so these cases do not.
"""

import numpy as np

from benchmarks.harness.contenders import CUPY, FAST_MATH
from benchmarks.harness.optional import torch
from benchmarks.harness.records import Case, Table, always
from benchmarks.programs.data import normal


def _case(name, function, dtype, shapes, is_by_columns=False, is_definite=False):
    """The flags say how the first operand lies in memory, and what it is like."""

    def prepare(a, *others):
        if is_definite:
            a = a @ a.mT + a.shape[-1] * torch.eye(a.shape[-1], dtype=a.dtype, device=a.device)
        return a.mT.contiguous().mT if is_by_columns else a, *others

    if is_by_columns:
        name += ", by columns"
    are_matrices = all(len(shape) > 1 for shape in shapes)
    return Case(name, function, normal(dtype, *shapes), prepare, check=None, names_all=are_matrices)


def _product(a, b):
    return a @ b


_TALL, _ODD = (18_000, 22_000), (9_001, 13_003)
_VECTORS = [
    case
    for dtype, (m, n) in (
        ("float64", _TALL),
        ("float32", _ODD),
        ("float32", (1 << 20, 200)),
        ("float16", (32_000, 8192)),
        ("complex64", (8192, 8192)),
    )
    for by_columns in (False, True)
    for case in (
        _case("1.5 * A @ p", lambda a, p: 1.5 * a @ p, dtype, ((m, n), (n,)), by_columns),
        _case(
            "A @ p, r @ A", lambda a, p, r: (a @ p, r @ a), dtype, ((m, n), (n,), (m,)), by_columns
        ),
        _case("(A @ p) @ A", lambda a, p: (a @ p) @ a, dtype, ((m, n), (n,)), by_columns),
    )
]

_VECTORS += [
    _case("A @ p", _product, "float32", ((m, n), (n,)), by_columns)
    for m, n in ((1 << 25, 3), (3, 1 << 25), (1 << 22, 50), (50, 1 << 22))
    for by_columns in (False, True)
]

_SMALL = [
    *(
        _case("A @ B", _product, "float32", shapes)
        for shapes in (
            ((16_000, 16_000), (16_000, 2)),
            ((16_000, 16_000), (16_000, 4)),
            ((16_000, 16_000), (16_000, 8)),
            ((2, 16_000), (16_000, 16_000)),
            ((4, 16_000), (16_000, 16_000)),
            ((8, 16_000), (16_000, 16_000)),
            ((1 << 25, 3), (3, 3)),
            ((3, 1 << 25), (1 << 25, 3)),
            ((1 << 24, 8), (8, 8)),
            ((1 << 22, 64), (64, 3)),
            ((16_000, 4), (4, 16_000)),
            ((1 << 22, 3, 3),) * 2,
            ((1 << 22, 4, 4),) * 2,
            ((1 << 20, 6, 6),) * 2,
            ((1 << 20, 8, 8),) * 2,
            ((1 << 18, 16, 16),) * 2,
            ((1 << 20, 12, 12), (1 << 20, 12, 1)),
        )
    ),
    *(
        _case(name, function, dtype, ((1 << 22, n, n),), is_definite=True)
        for n, dtype in ((2, "float32"), (3, "float32"), (3, "float64"), (4, "float64"))
        for name, function in (
            ("inv", lambda a: np.linalg.inv(a)),
            ("det", lambda a: np.linalg.det(a)),
        )
    ),
    _case(
        "solve",
        lambda a, b: np.linalg.solve(a, b),
        "float64",
        ((1 << 22, 4, 4), (1 << 22, 4, 1)),
        is_definite=True,
    ),
]

_PRODUCTS_AND_TRANSFORMS = [
    *(
        _case("A @ B", _product, dtype, ((4000, 4400), (4400, 3600)))
        for dtype in ("float16", "float32", "float64", "complex64")
    ),
    _case("A @ B", _product, "float32", ((1024, 1024),) * 2),
    _case("A @ B", _product, "float64", ((64, 512, 512),) * 2),
    _case("A.T @ B.T", lambda a, b: a.T @ b.T, "float64", ((3000, 3000),) * 2),
    _case(
        "einsum",
        lambda q, k: np.einsum("bqhd,bkhd->bhqk", q, k),
        "float32",
        ((8, 1024, 16, 64),) * 2,
    ),
    _case("cov", lambda x: np.cov(x), "float64", ((2000, 10_000),)),
    _case("fft", lambda x: np.fft.fft(x), "complex64", ((1 << 24,),)),
    _case("fft", lambda x: np.fft.fft(x), "float64", ((10_000, 1000),)),
    _case("fft along 0", lambda x: np.fft.fft(x, axis=0), "complex64", ((4096, 4096),)),
    _case("fft along 1", lambda x: np.fft.fft(x, axis=1), "complex64", ((256, 256, 256),)),
    _case("ifft2", lambda x: np.fft.ifft2(x), "complex128", ((4096, 4096),)),
    _case("fftn", lambda x: np.fft.fftn(x), "complex64", ((256, 256, 256),)),
    _case("rfft", lambda x: np.fft.rfft(x), "float32", ((8192, 4096),)),
    _case("rfft along 0", lambda x: np.fft.rfft(x, axis=0), "float32", ((4096, 8192),)),
    _case("irfft", lambda x: np.fft.irfft(x), "complex64", ((8192, 2049),)),
    _case("irfft2", lambda x: np.fft.irfft2(x), "complex64", ((4096, 2049),)),
]


def _factorisations(dtype):
    def case(name, *shapes, is_definite=False, **keywords):
        def function(*operands):
            results = getattr(np.linalg, name)(*operands, **keywords)
            return results[0] if name == "lstsq" else results

        return _case(name, function, dtype, shapes, is_definite=is_definite)

    yield case("solve", (4000, 4000), (4000, 100))
    yield from (case("inv", shape) for shape in ((3000, 3000), (10_000, 32, 32)))
    yield case("slogdet", (3000, 3000))
    for shape in ((4000, 4000), (10_000, 32, 32)):
        yield case("cholesky", shape, is_definite=True)
    yield case("qr", (4000, 2000))
    for shape in ((2000, 2000), (20_000, 3, 3), (64, 64, 64)):
        yield case("eigh", shape, is_definite=True)
    yield case("svd", (1000, 600), full_matrices=False)
    yield case("svd", (20_000, 3, 3))
    yield case("lstsq", (20_000, 200), (20_000,), rcond=None)


_FACTORISATIONS = [*_factorisations("float64"), *_factorisations("float32")]


def _in_microseconds(cases):
    return always(*(case._replace(floor=None) for case in cases))


TABLES = {
    "vectors": Table("Matrices and vectors", always(*_VECTORS), (CUPY,)),
    "small-matrices": Table("Skinny products and small matrices", always(*_SMALL), (CUPY,)),
    "libraries": Table(
        "Large products and FFTs, in µs", _in_microseconds(_PRODUCTS_AND_TRANSFORMS), (CUPY,)
    ),
    "factorisations": Table(
        "Factorisations, in µs", _in_microseconds(_FACTORISATIONS), (FAST_MATH, CUPY)
    ),
}
