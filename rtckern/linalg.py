"""The ops that NumPy keeps in `linalg`, under that name."""

from rtckern.functions import (
    cholesky,
    det,
    eigh,
    eigvalsh,
    inv,
    norm,
    pinv,
    qr,
    slogdet,
    solve,
    solve_triangular,
    svd,
    svdvals,
)

__all__ = [
    "cholesky", "det", "eigh", "eigvalsh", "inv", "norm", "pinv", "qr", "slogdet", "solve",
    "solve_triangular", "svd", "svdvals",
]  # fmt: skip
