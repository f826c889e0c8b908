"""Products, transforms and factorisations, beside the same source on CuPy's arrays."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

import rtckern as rk
from benchmarks.contenders import to_cupy
from benchmarks.timing import Row, microseconds

_ROUND_MICROSECONDS = 10_000


class Case(NamedTuple):
    name: str
    function: object
    dtype: str
    shapes: tuple
    is_by_columns: bool = False  # whether its first operand lies in Fortran's order
    is_definite: bool = False
    fast_math: bool = False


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
        Case("1.5 * A @ p", lambda a, p: 1.5 * a @ p, dtype, ((m, n), (n,)), by_columns),
        Case(
            "A @ p, r @ A", lambda a, p, r: (a @ p, r @ a), dtype, ((m, n), (n,), (m,)), by_columns
        ),
        Case("(A @ p) @ A", lambda a, p: (a @ p) @ a, dtype, ((m, n), (n,)), by_columns),
    )
]

_VECTORS += [
    Case("A @ p", _product, "float32", ((m, n), (n,)), by_columns)
    for m, n in ((1 << 25, 3), (3, 1 << 25), (1 << 22, 50), (50, 1 << 22))
    for by_columns in (False, True)
]

_SMALL = [
    *(
        Case("A @ B", _product, "float32", shapes)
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
        Case(name, function, dtype, ((1 << 22, n, n),), is_definite=True)
        for n, dtype in ((2, "float32"), (3, "float32"), (3, "float64"), (4, "float64"))
        for name, function in (
            ("inv", lambda a: np.linalg.inv(a)),
            ("det", lambda a: np.linalg.det(a)),
        )
    ),
    Case(
        "solve",
        lambda a, b: np.linalg.solve(a, b),
        "float64",
        ((1 << 22, 4, 4), (1 << 22, 4, 1)),
        is_definite=True,
    ),
]

_PRODUCTS_AND_TRANSFORMS = [
    *(
        Case("A @ B", _product, dtype, ((4000, 4400), (4400, 3600)))
        for dtype in ("float16", "float32", "float64", "complex64")
    ),
    Case("A @ B", _product, "float32", ((1024, 1024),) * 2),
    Case("A @ B", _product, "float64", ((64, 512, 512),) * 2),
    Case("A.T @ B.T", lambda a, b: a.T @ b.T, "float64", ((3000, 3000),) * 2),
    Case(
        "einsum",
        lambda q, k: np.einsum("bqhd,bkhd->bhqk", q, k),
        "float32",
        ((8, 1024, 16, 64),) * 2,
    ),
    Case("cov", lambda x: np.cov(x), "float64", ((2000, 10_000),)),
    Case("fft", lambda x: np.fft.fft(x), "complex64", ((1 << 24,),)),
    Case("fft", lambda x: np.fft.fft(x), "float64", ((10_000, 1000),)),
    Case("fft along 0", lambda x: np.fft.fft(x, axis=0), "complex64", ((4096, 4096),)),
    Case("fft along 1", lambda x: np.fft.fft(x, axis=1), "complex64", ((256, 256, 256),)),
    Case("ifft2", lambda x: np.fft.ifft2(x), "complex128", ((4096, 4096),)),
    Case("fftn", lambda x: np.fft.fftn(x), "complex64", ((256, 256, 256),)),
    Case("rfft", lambda x: np.fft.rfft(x), "float32", ((8192, 4096),)),
    Case("rfft along 0", lambda x: np.fft.rfft(x, axis=0), "float32", ((4096, 8192),)),
    Case("irfft", lambda x: np.fft.irfft(x), "complex64", ((8192, 2049),)),
    Case("irfft2", lambda x: np.fft.irfft2(x), "complex64", ((4096, 2049),)),
]

_FACTORISATIONS = [
    case._replace(dtype=dtype, fast_math=fast_math)
    for dtype, fast_math in (("float64", False), ("float32", False), ("float32", True))
    for case in (
        Case("solve", lambda a, b: np.linalg.solve(a, b), "", ((4000, 4000), (4000, 100))),
        Case("inv", lambda a: np.linalg.inv(a), "", ((3000, 3000),)),
        Case("inv", lambda a: np.linalg.inv(a), "", ((10_000, 32, 32),)),
        Case("slogdet", lambda a: np.linalg.slogdet(a), "", ((3000, 3000),)),
        Case("cholesky", lambda a: np.linalg.cholesky(a), "", ((4000, 4000),), is_definite=True),
        Case(
            "cholesky", lambda a: np.linalg.cholesky(a), "", ((10_000, 32, 32),), is_definite=True
        ),
        Case("qr", lambda a: np.linalg.qr(a), "", ((4000, 2000),)),
        Case("eigh", lambda a: np.linalg.eigh(a), "", ((2000, 2000),), is_definite=True),
        Case("eigh", lambda a: np.linalg.eigh(a), "", ((20_000, 3, 3),), is_definite=True),
        Case("eigh", lambda a: np.linalg.eigh(a), "", ((64, 64, 64),), is_definite=True),
        Case("svd", lambda a: np.linalg.svd(a, full_matrices=False), "", ((1000, 600),)),
        Case("svd", lambda a: np.linalg.svd(a), "", ((20_000, 3, 3),)),
        Case(
            "lstsq",
            lambda a, b: np.linalg.lstsq(a, b, rcond=None)[0],
            "",
            ((20_000, 200), (20_000,)),
        ),
    )
]


def _operands(case):
    def drawn(shape):
        normal = partial(rk.normal, shape, dtype="float32")
        is_complex = np.dtype(case.dtype).kind == "c"
        return (rk.complex(normal(), normal()) if is_complex else normal()).astype(case.dtype)

    first, *others = case.shapes
    a = drawn(first[::-1]).T if case.is_by_columns else drawn(first)
    if case.is_definite:
        a = a @ a.mT + rk.to_device(first[-1] * np.eye(first[-1], dtype=case.dtype))
    return a, *map(drawn, others)


def _time(call):
    once = microseconds(call, calls=1, rounds=2)
    return microseconds(call, calls=math.ceil(_ROUND_MICROSECONDS / once), rounds=3)


def _label(case):
    label = f"{case.name}, {case.dtype} {' '.join(map(str, case.shapes))}"
    if case.is_by_columns:
        label += ", by columns"
    if case.fast_math:
        label += ", fast_math"
    return label


def _rows(cases, run, *, has_floor):
    for case in cases:
        arrays = _operands(case)
        call = partial(rk.fuse(case.function, fast_math=case.fast_math), *arrays)
        results = call()
        row = Row(_label(case))
        row.times["rtckern"] = _time(call)
        if has_floor:
            every = *arrays, *(results if isinstance(results, tuple) else [results])
            row.floor = sum(array.nbytes for array in every) / run.rate
        if run.has("cupy"):
            theirs = [
                to_cupy(x.T).T if x is arrays[0] and case.is_by_columns else to_cupy(x)
                for x in arrays
            ]
            row.times["CuPy"] = _time(partial(case.function, *theirs))
        yield row


matrices_and_vectors = partial(_rows, _VECTORS, has_floor=True)
small_matrices = partial(_rows, _SMALL, has_floor=True)
products_and_transforms = partial(_rows, _PRODUCTS_AND_TRANSFORMS, has_floor=False)
factorisations = partial(_rows, _FACTORISATIONS, has_floor=False)
