"""Eigenvalues and singular values, by cuSOLVER. These iterate, and so wait for the device."""

import functools
from collections.abc import Sequence

import numpy as np

from rtckern.ir import routines
from rtckern.ir.routines import MathLibrary
from rtckern.targets.cuda.driver import call
from rtckern.targets.cuda.libraries.batch import Batch
from rtckern.targets.cuda.libraries.blas import DATA_TYPES, LOWER, one_and_zero
from rtckern.targets.cuda.libraries.loading import bindings, version
from rtckern.targets.cuda.libraries.session import Buffer, Session

_FIRST_BATCHED_EIGH = 11, 7, 1  # the version of cuSOLVER
_LARGEST_BATCHED_EIGH = 512  # rows; larger matrices are quicker one at a time
_MOST_IN_EIGH = 1 << 26  # elements in one call, since its workspace is several times as large
_LEAST_POLAR = 64  # columns, from which the SVD by polar decomposition is several times quicker
_AS_IT_IS, _ADJOINT = 0, 2


def eigh(
    session: Session, routine: routines.Eigh, a: Buffer, values: Buffer, info: Buffer, *_: Buffer
) -> None:
    batch = Batch(session, a)
    size = batch.height
    settings = int(routine.has_vectors), LOWER, size
    can_batch = (version(MathLibrary.SOLVER) or ()) >= _FIRST_BATCHED_EIGH
    if can_batch and batch.count > 1 and size <= _LARGEST_BATCHED_EIGH:
        _batched_eigh(session, batch, settings, a, values, info)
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
    batch = Batch(session, a)
    height, width, item = batch.height, batch.width, batch.dtype.itemsize
    if routine.is_jacobi:
        # This method writes the vectors even if they are not asked for.
        sizes = (batch.count * side * side * item for side in (height, width))
        u, v = [vector.address for vector in vectors] or map(session.workspace, sizes)
        settings = int(routine.has_vectors), height, width
        given = *settings, a.address, height, values.address, u, height, v, width
        jacobi = _default("gesvdj_info")
        work = batch.workspace_for("gesvdj_batched", *given, jacobi, batch.count)
        batch.solver("gesvdj_batched")(*given, *work, info.address, jacobi, batch.count)
        return
    methods = _SingleSvd(session, routine, batch)
    for matrix, own_values, own_info, *own_vectors in batch.each(a, values, info, *vectors):
        if not (
            width >= _LEAST_POLAR and methods.by_polar(matrix, own_values, own_info, own_vectors)
        ):
            methods.by_qr(matrix, own_values, own_info, own_vectors)


class _SingleSvd:
    """The two methods for one matrix at a time. Each takes addresses, and makes its workspace when
    it first needs that."""

    def __init__(self, session: Session, routine: routines.SVD, batch: Batch) -> None:
        self._session, self._routine, self._batch = session, routine, batch
        self._height, self._width = batch.height, batch.width
        self._matrices: dict[str, int] = {}
        self._polar_workspace: _Workspace | None = None

    def by_polar(self, matrix: int, values: int, info: int, vectors: Sequence[int]) -> bool:
        """Return False if the result is not exact. The method perturbs a matrix that is nearly
        singular, so it works on a copy."""
        session, height, width = self._session, self._height, self._width
        cusolver, (kind, real_kind) = bindings(MathLibrary.SOLVER), _kinds_of(self._batch)
        copy, nbytes = self._matrix("copy", height), height * width * self._batch.dtype.itemsize
        call("cuMemcpyDtoDAsync", copy, matrix, nbytes, session.stream)
        u, v = vectors or (self._matrix("u", height), self._matrix("v", width))
        is_reduced = not (vectors and self._routine.is_full)
        given = (
            session.solver(), _default("params"), bool(vectors), is_reduced, height, width,
            kind, copy, height, real_kind, values, kind, u, height, kind, v, width, kind,
        )  # fmt: skip
        if self._polar_workspace is None:
            self._polar_workspace = _Workspace(session, *cusolver.xgesvdp_buffer_size(*given))
        perturbation = cusolver.xgesvdp(*given, *self._polar_workspace.arguments, info)
        outcome = np.zeros(1, np.int32)
        call("cuMemcpyDtoHAsync", outcome.ctypes.data, info, outcome.nbytes, session.stream)
        call("cuStreamSynchronize", session.stream)
        return not (perturbation or outcome[0])

    def by_qr(self, matrix: int, values: int, info: int, vectors: Sequence[int]) -> None:
        height, width = self._height, self._width
        job = ord(("A" if self._routine.is_full else "S") if vectors else "N")
        (u, v), vh = vectors or (0, 0), self._matrix("v", width)
        self._batch.solver("gesvd")(
            job, job, height, width, matrix, height, values, u, height, vh, width,
            *self._qr_workspace, self._matrix("unconverged", 1), info,
        )  # fmt: skip
        if vectors:
            one, zero = one_and_zero(self._batch.dtype)
            add_matrices = self._batch.blas("geam")
            add_matrices(
                _ADJOINT, _AS_IT_IS, width, width, one, vh, width, zero, v, width, v, width
            )

    @functools.cached_property
    def _qr_workspace(self) -> tuple[int, int]:
        return self._batch.workspace_for("gesvd", self._height, self._width)

    def _matrix(self, purpose: str, rows: int) -> int:
        if purpose not in self._matrices:
            nbytes = rows * self._width * self._batch.dtype.itemsize
            self._matrices[purpose] = self._session.workspace(nbytes)
        return self._matrices[purpose]


class _Workspace:
    """The memory that cuSOLVER's 64-bit routines ask for. They must end before this does."""

    def __init__(self, session: Session, device_bytes: int, host_bytes: int) -> None:
        self._on_host = np.empty(host_bytes, np.uint8)
        on_device = session.workspace(device_bytes)
        self.arguments = on_device, device_bytes, self._on_host.ctypes.data, host_bytes
        self.is_partly_on_host = host_bytes > 0


def _batched_eigh(
    session: Session,
    batch: Batch,
    settings: tuple[int, ...],
    a: Buffer,
    values: Buffer,
    info: Buffer,
) -> None:
    cusolver, size, (kind, real_kind) = bindings(MathLibrary.SOLVER), batch.height, _kinds_of(batch)
    most = min(batch.count, _MOST_IN_EIGH // max(size, 16) ** 2)

    def arguments(first: int) -> tuple[int, ...]:
        matrices, own_values = batch.addresses(first, a, values)
        arrays = kind, matrices, size, real_kind, own_values, kind
        return session.solver(), _default("params"), *settings, *arrays

    work = _Workspace(session, *cusolver.xsyev_batched_buffer_size(*arguments(0), most))
    for first in range(0, batch.count, most):
        count, infos = min(most, batch.count - first), batch.addresses(first, info)
        cusolver.xsyev_batched(*arguments(first), *work.arguments, *infos, count)
    if work.is_partly_on_host:
        call("cuStreamSynchronize", session.stream)


def _kinds_of(batch: Batch) -> tuple[int, int]:
    return DATA_TYPES[batch.dtype.name], DATA_TYPES[batch.dtype.real.name]


@functools.cache
def _default(structure: str) -> int:
    """Return one of cuSOLVER's structures of settings, as it is when new."""
    return getattr(bindings(MathLibrary.SOLVER), f"create_{structure}")()
