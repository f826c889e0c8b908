"""Run a routine on a stream."""

from collections.abc import Callable, Sequence

from rtckern.errors import BadValue, Error, TargetError
from rtckern.ir import routines
from rtckern.targets.cuda.gpu import Gpu
from rtckern.targets.cuda.libraries import blas, fft, solver, spectral
from rtckern.targets.cuda.libraries.session import Buffer, Helpers, borrowed_session

# Each takes a session and the routine, and then the operands and the results.
_FUNCTIONS: dict[type, Callable[..., None]] = {
    routines.Product: blas.product,
    routines.TriangularSolve: blas.triangular_solve,
    routines.Fourier: fft.fourier,
    routines.Solve: solver.solve,
    routines.Inverse: solver.inverse,
    routines.Determinant: solver.determinant,
    routines.Cholesky: solver.cholesky,
    routines.QR: solver.qr,
    routines.Eigh: spectral.eigh,
    routines.SVD: spectral.svd,
}


def run(
    routine: routines.Routine, buffers: Sequence[Buffer], gpu: Gpu, stream: int, helpers: Helpers
) -> None:
    if not routine.can_be_captured and gpu.is_capturing(stream):
        raise BadValue(
            f"{routine.name} cannot be captured in a graph, since {routine.library} waits for the "
            "device in it; call it outside the capture"
        )
    with borrowed_session(gpu, stream, helpers) as session:
        try:
            _FUNCTIONS[type(routine)](session, routine, *buffers)
        except Error:
            raise
        except Exception as error:  # Each of nvmath's modules has a class of its own.
            raise TargetError(f"{routine.library} failed in {routine.name}: {error}") from error
