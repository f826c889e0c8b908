"""Factorisations, by cuSOLVER. cuBLAS has the batched forms of LU.

Every array here is dense, and its matrices lie by columns.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rtckern.errors import BadValue
from rtckern.ir import routines
from rtckern.ir.dtypes import DType
from rtckern.ir.routines import MathLibrary
from rtckern.targets.cuda.driver import call
from rtckern.targets.cuda.libraries.blas import LOWER
from rtckern.targets.cuda.libraries.loading import bindings
from rtckern.targets.cuda.libraries.session import LETTERS, Buffer, Session

_MOST_ELEMENTS = (1 << 31) - 1  # of a matrix, and the most matrices too; cuSOLVER counts in 32 bits
_LARGEST_BATCHED = 256  # rows; larger matrices are quicker one at a time
_LARGEST_JACOBI = 32  # the same, for eigenvalues
_NOT_TRANSPOSED = 0
_WARP = 32
# What the routines for Hermitian and unitary matrices are called for real ones.
_REAL_NAMES = {"heevd": "syevd", "heevj_batched": "syevj_batched", "ungqr": "orgqr"}


class _Batch:
    """The matrices of a routine's first operand, and the libraries' functions for their dtype."""

    def __init__(self, session: Session, a: Buffer) -> None:
        *batch, self.height, self.width = a.spec.shape
        self.count, self.dtype = math.prod(batch), a.spec.dtype
        self._session = session
        if max(self.count, self.height * self.width) > _MOST_ELEMENTS:
            raise BadValue(
                f"cuSOLVER takes at most {_MOST_ELEMENTS:,} matrices, of as many elements"
            )

    @property
    def is_batched(self) -> bool:
        """Tell whether to take all the matrices in one call."""
        return self.count > 1 and self.height <= _LARGEST_BATCHED

    def solver(self, name: str) -> Callable[..., Any]:
        function = getattr(bindings(MathLibrary.SOLVER), _typed_name(name, self.dtype))
        return functools.partial(function, self._session.solver())

    def blas(self, name: str) -> Callable[..., Any]:
        function = getattr(bindings(MathLibrary.BLAS), _typed_name(name, self.dtype))
        return functools.partial(function, self._session.blas())

    def workspace_for(self, name: str, *arguments: int) -> tuple[int, int]:
        """Ask how many elements of workspace a function needs. Return their address and count."""
        query = getattr(
            bindings(MathLibrary.SOLVER), f"{_typed_name(name, self.dtype)}_buffer_size"
        )
        length = query(self._session.solver(), *arguments)
        return self._session.workspace(length * self.dtype.itemsize), length

    def each(self, *arrays: Buffer) -> Iterator[list[int]]:
        """Yield, for each matrix, the addresses of what belongs to it in some arrays."""
        for number in range(self.count):
            yield [array.address + number * (array.spec.nbytes // self.count) for array in arrays]

    def pointers(self, array: Buffer) -> int:
        step = array.spec.nbytes // self.count
        return self._session.pointers(array.address, step, self.count, self.dtype)


def solve(
    session: Session, routine: routines.Solve, a: Buffer, b: Buffer, x: Buffer, info: Buffer
) -> None:
    batch = _Batch(session, a)
    size, sides = batch.height, b.spec.shape[-1]
    pivots = _factorise(session, batch, a, info.address)
    if batch.is_batched:
        batch.blas("getrs_batched")(
            _NOT_TRANSPOSED, size, sides, batch.pointers(a), size, pivots, batch.pointers(b), size,
            _HOST_INFO.ctypes.data, batch.count,
        )  # fmt: skip
        return
    substitute, unread_info = batch.solver("getrs"), session.workspace(4)
    for number, (matrix, right) in enumerate(batch.each(a, b)):
        own_pivots = pivots + 4 * size * number
        substitute(_NOT_TRANSPOSED, size, sides, matrix, size, own_pivots, right, size, unread_info)


def determinant(
    session: Session, routine: routines.Determinant, a: Buffer, sign: Buffer, logarithm: Buffer
) -> None:
    batch = _Batch(session, a)
    pivots = _factorise(session, batch, a, session.workspace(4 * batch.count))
    fields = a.address, pivots, sign.address, logarithm.address, batch.height, batch.count
    session.launch("log_determinants", batch.dtype, _WARP * batch.count, *fields)


def cholesky(
    session: Session, routine: routines.Cholesky, a: Buffer, factor: Buffer, info: Buffer
) -> None:
    batch = _Batch(session, a)
    size = batch.height
    if batch.count > 1:
        batch.solver("potrf_batched")(
            LOWER, size, batch.pointers(a), size, info.address, batch.count
        )
        return
    work = batch.workspace_for("potrf", LOWER, size, a.address, size)
    batch.solver("potrf")(LOWER, size, a.address, size, *work, info.address)


def qr(
    session: Session, routine: routines.QR, a: Buffer, r: Buffer, q: Buffer | None = None
) -> None:
    batch = _Batch(session, a)
    height, width = batch.height, batch.width
    reflectors, item = min(height, width), batch.dtype.itemsize
    scales, unread_info = session.workspace(reflectors * item), session.workspace(4)
    factorise, work = (
        batch.solver("geqrf"),
        batch.workspace_for("geqrf", height, width, a.address, height),
    )
    if q is None:
        for (matrix,) in batch.each(a):
            factorise(height, width, matrix, height, scales, *work, unread_info)
        return
    sizes = height, q.spec.shape[-1], reflectors
    expand, more_work = (
        batch.solver("ungqr"),
        batch.workspace_for("ungqr", *sizes, q.address, height, scales),
    )
    for matrix, columns in batch.each(a, q):
        factorise(height, width, matrix, height, scales, *work, unread_info)
        call("cuMemcpyDtoDAsync", columns, matrix, height * reflectors * item, session.stream)
        expand(*sizes, columns, height, scales, *more_work, unread_info)


def eigh(
    session: Session, routine: routines.Eigh, a: Buffer, values: Buffer, info: Buffer, *_: Buffer
) -> None:
    batch = _Batch(session, a)
    size = batch.height
    settings = int(routine.has_vectors), LOWER, size
    if batch.count > 1 and size <= _LARGEST_JACOBI:
        given, jacobi = (*settings, a.address, size, values.address), _jacobi_settings("syevj")
        work = batch.workspace_for("heevj_batched", *given, jacobi, batch.count)
        batch.solver("heevj_batched")(*given, *work, info.address, jacobi, batch.count)
        return
    decompose = batch.solver("heevd")
    work = batch.workspace_for("heevd", *settings, a.address, size, values.address)
    for matrix, own_values, own_info in batch.each(a, values, info):
        decompose(*settings, matrix, size, own_values, *work, own_info)


def svd(
    session: Session,
    routine: routines.SVD,
    a: Buffer,
    values: Buffer,
    info: Buffer,
    *vectors: Buffer,
) -> None:
    batch = _Batch(session, a)
    height, width = batch.height, batch.width
    if routine.is_jacobi:
        # This method writes the vectors even if they are not asked for.
        sizes = (batch.count * side * side * batch.dtype.itemsize for side in (height, width))
        u, v = [vector.address for vector in vectors] or map(session.workspace, sizes)
        jacobi = _jacobi_settings("gesvdj")
        given = (
            int(routine.has_vectors), height, width, a.address, height, values.address,
            u, height, v, width,
        )  # fmt: skip
        work = batch.workspace_for("gesvdj_batched", *given, jacobi, batch.count)
        batch.solver("gesvdj_batched")(*given, *work, info.address, jacobi, batch.count)
        return
    job = ord(("A" if routine.is_full else "S") if vectors else "N")
    decompose, work = batch.solver("gesvd"), batch.workspace_for("gesvd", height, width)
    unconverged = session.workspace(width * batch.dtype.itemsize)
    for matrix, own_values, own_info, *own_vectors in batch.each(a, values, info, *vectors):
        u, vh = own_vectors or (0, 0)
        decompose(
            job, job, height, width, matrix, height, own_values, u, height, vh, width,
            *work, unconverged, own_info,
        )  # fmt: skip


def _factorise(session: Session, batch: _Batch, a: Buffer, infos: int) -> int:
    """Replace the matrices by their LU factors, and return the address of their pivots."""
    size = batch.height
    pivots = session.workspace(4 * size * batch.count)
    if batch.is_batched:
        batch.blas("getrf_batched")(size, batch.pointers(a), size, pivots, infos, batch.count)
        return pivots
    factorise, (work, _) = (
        batch.solver("getrf"),
        batch.workspace_for("getrf", size, size, a.address, size),
    )
    for number, (matrix,) in enumerate(batch.each(a)):
        factorise(size, size, matrix, size, work, pivots + 4 * size * number, infos + 4 * number)
    return pivots


def _typed_name(name: str, dtype: DType) -> str:
    return LETTERS[dtype.name] + (name if dtype.kind == "c" else _REAL_NAMES.get(name, name))


@functools.cache
def _jacobi_settings(method: str) -> int:
    """Return the default settings of a Jacobi method: full precision, and sorted values."""
    return getattr(bindings(MathLibrary.SOLVER), f"create_{method}_info")()


_HOST_INFO = np.zeros(1, np.int32)  # where cuBLAS would name a bad argument, which it also raises
