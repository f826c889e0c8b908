"""LU, Cholesky and QR, by cuSOLVER. cuBLAS has the batched forms of LU."""

import numpy as np

from rtckern.ir import routines
from rtckern.targets.cuda.driver import call
from rtckern.targets.cuda.libraries.batch import Batch
from rtckern.targets.cuda.libraries.blas import LOWER
from rtckern.targets.cuda.libraries.session import Buffer, Session

_NOT_TRANSPOSED = 0
_WARP = 32
_HOST_INFO = np.zeros(1, np.int32)  # where cuBLAS names a bad argument, which it also raises


def solve(
    session: Session, routine: routines.Solve, a: Buffer, b: Buffer, x: Buffer, info: Buffer
) -> None:
    batch = Batch(session, a)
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


def inverse(
    session: Session, routine: routines.Inverse, a: Buffer, result: Buffer, info: Buffer
) -> None:
    batch = Batch(session, a)
    size, pivots = batch.height, _factorise(session, batch, a, info.address)
    batch.blas("getri_batched")(
        size,
        batch.pointers(a),
        size,
        pivots,
        batch.pointers(result),
        size,
        info.address,
        batch.count,
    )


def determinant(
    session: Session, routine: routines.Determinant, a: Buffer, sign: Buffer, logarithm: Buffer
) -> None:
    batch = Batch(session, a)
    pivots = _factorise(session, batch, a, session.workspace(4 * batch.count))
    fields = a.address, pivots, sign.address, logarithm.address, batch.height, batch.count
    session.launch("log_determinants", batch.dtype, _WARP * batch.count, *fields)


def cholesky(
    session: Session, routine: routines.Cholesky, a: Buffer, factor: Buffer, info: Buffer
) -> None:
    batch = Batch(session, a)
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
    batch = Batch(session, a)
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


def _factorise(session: Session, batch: Batch, a: Buffer, infos: int) -> int:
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
