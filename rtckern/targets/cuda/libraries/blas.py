"""Products and triangular solves, by cuBLAS.

cuBLAS reads matrices by columns, so it sees one that lies by rows as its transpose.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from rtckern.ir.dtypes import DType
from rtckern.ir.routines import MathLibrary, Product, TriangularSolve
from rtckern.ir.shapes import ArraySpec, Shape, reshaped_spec
from rtckern.targets.cuda.libraries.loading import bindings
from rtckern.targets.cuda.libraries.session import LETTERS, Buffer, Session

# The values of cudaDataType, cublasComputeType_t and cublasGemmAlgo_t.
DATA_TYPES = {
    "float16": 2,
    "bfloat16": 14,
    "float32": 0,
    "float64": 1,
    "complex64": 4,
    "complex128": 5,
}
_IN_FLOAT32, _IN_FLOAT64, _IN_TF32 = 68, 70, 77
_ANY_ALGORITHM = -1
LOWER, UPPER = 0, 1
_LEFT = 0
_SCALARS = {name: np.array([1, 0], name) for name in LETTERS}
_LARGEST_BATCHED = 512  # rows; a larger triangle fills the card by itself


class _Matrices(NamedTuple):
    """A batch of matrices. Its strides count elements."""

    batch: int
    height: int
    width: int
    step: int  # from one matrix to the next
    pitch: int  # from one row to the next, or one column
    is_by_rows: bool


def product(session: Session, routine: Product, a: Buffer, b: Buffer, result: Buffer) -> None:
    """Multiply b's transpose by a's. That gives the result's transpose, which lies by rows."""
    left, right = (
        _matrices(x.spec, routine.as_matrices(position, x.spec.shape))
        for position, x in enumerate((a, b))
    )
    dtype = a.spec.dtype
    kind, (one, zero) = DATA_TYPES[dtype.name], one_and_zero(dtype)
    if dtype.real.itemsize == 8:
        precision = _IN_FLOAT64
    else:
        precision = _IN_TF32 if routine.fast_math and not dtype.is_narrow else _IN_FLOAT32
    bindings(MathLibrary.BLAS).gemm_strided_batched_ex_64(
        session.blas(), not right.is_by_rows, not left.is_by_rows,
        right.width, left.height, left.width,
        one, b.address, kind, right.pitch, right.step, a.address, kind, left.pitch, left.step,
        zero, result.address, kind, right.width, left.height * right.width,
        left.batch, precision, _ANY_ALGORITHM,
    )  # fmt: skip


def triangular_solve(
    session: Session, routine: TriangularSolve, a: Buffer, b: Buffer, x: Buffer
) -> None:
    cublas, dtype = bindings(MathLibrary.BLAS), a.spec.dtype
    triangles = _matrices(a.spec, (math.prod(a.spec.shape[:-2]), *a.spec.shape[-2:]))
    (size, sides), count = b.spec.shape[-2:], triangles.batch
    step_of_a, step_of_b = triangles.step * dtype.itemsize, size * sides * dtype.itemsize
    fill = LOWER if routine.is_lower != triangles.is_by_rows else UPPER
    settings = session.blas(), _LEFT, fill, triangles.is_by_rows, routine.has_unit_diagonal
    sizes = size, sides, one_and_zero(dtype)[0]
    if count > 1 and size <= _LARGEST_BATCHED:
        of_a = session.pointers(a.address, step_of_a, count, dtype)
        of_b = session.pointers(b.address, step_of_b, count, dtype)
        batched = getattr(cublas, f"{LETTERS[dtype.name]}trsm_batched_64")
        batched(*settings, *sizes, of_a, triangles.pitch, of_b, size, count)
        return
    single = getattr(cublas, f"{LETTERS[dtype.name]}trsm_64")
    for n in range(count):
        of_a, of_b = a.address + n * step_of_a, b.address + n * step_of_b
        single(*settings, *sizes, of_a, triangles.pitch, of_b, size)


@functools.lru_cache(maxsize=256)
def _matrices(spec: ArraySpec, shape: Shape) -> _Matrices:
    merged = reshaped_spec(spec, shape)
    assert merged is not None
    step, down, across = (stride // spec.dtype.itemsize for stride in merged.strides)
    is_by_rows = across == 1
    return _Matrices(shape[0], shape[1], shape[2], step, down if is_by_rows else across, is_by_rows)


def one_and_zero(dtype: DType) -> tuple[int, int]:
    """Return the addresses of 1 and 0 in the host's memory."""
    scalars = _SCALARS[dtype.widened.name]
    return scalars.ctypes.data, scalars.ctypes.data + scalars.itemsize
