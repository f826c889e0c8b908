"""The functions of `scipy.linalg` and `scipy.fft`, written in NumPy's.

Each has SciPy's parameters. Those that only allow it to overwrite an operand, or that choose a
driver or a number of threads, change no result, and are ignored.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rtckern.errors import BadType, BadValue, shown
from rtckern.frontend.library import matrices
from rtckern.frontend.library.common import array, op, require

_TRANSFORMS = """fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn
    irfftn""".split()


def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a, b = _operand(a, check_finite), _operand(b, check_finite)
    if transposed and np.iscomplexobj(a):
        raise BadType("solve is not supported with transposed=True on complex matrices")
    match assume_a:
        case None | "gen" | "general":
            return np.linalg.solve(a.mT if transposed else a, b)
        case "pos" | "positive definite":
            return cho_solve((np.linalg.cholesky(a, upper=not lower), lower), b, check_finite=False)
        case "sym" | "symmetric" | "her" | "hermitian":
            half = np.tril(a, -1) if lower else np.triu(a, 1)
            mirrored = half.mT.conj() if assume_a.startswith("her") else half.mT
            return np.linalg.solve((np.tril(a) if lower else np.triu(a)) + mirrored, b)
    raise BadValue(f"solve is not supported with assume_a={shown(assume_a)}; leave that out")


def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = _operand(a, check_finite), _operand(b, check_finite)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise BadValue(f"trans is 0, 1, 2, 'N', 'T' or 'C', not {shown(trans)}")
    if trans not in (0, "N"):
        a, lower = a.mT if trans in (1, "T") else a.mT.conj(), not lower
    return op("solve_triangular", a, b, lower=bool(lower), unit_diagonal=bool(unit_diagonal))


def inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.inv(_operand(a, check_finite))


def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = _operand(a, check_finite)
    return np.linalg.det(a.astype(np.result_type(a, np.float64)))  # SciPy's is never single.


def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.cholesky(_operand(a, check_finite), upper=not lower)


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    factor = cholesky(a, lower, check_finite=check_finite)
    return factor + (np.triu(a, 1) if lower else np.tril(a, -1)).astype(factor.dtype), lower


def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, lower = c_and_lower
    first, second = ("N", "C") if lower else ("C", "N")
    half = solve_triangular(factor, b, first, lower, check_finite=check_finite)
    return solve_triangular(factor, half, second, lower, check_finite=False)


def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    if pivoting or mode not in ("full", "qr", "economic", "r"):
        raise BadValue("qr takes the modes 'full', 'economic' and 'r' here, and no pivoting")
    q, r = np.linalg.qr(_operand(a, check_finite), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: Any = None,
) -> Any:
    if type != 1 or subset_by_value is not None:
        raise BadValue("eigh is not supported with type= or subset_by_value=")
    a = _operand(a, check_finite)
    a = a if lower else a.mT.conj()
    if b is not None:  # With b = L Lᴴ, the problem is the usual one of L⁻¹ a L⁻ᴴ.
        factor = cholesky(b if lower else array(b).mT.conj(), True, check_finite=check_finite)
        half = np.tril(a)
        once = op("solve_triangular", factor, half + np.tril(half, -1).mT.conj(), lower=True)
        a = op("solve_triangular", factor, once.mT.conj(), lower=True)
    kept = slice(None)
    if subset_by_index is not None:
        first, last = subset_by_index
        is_within = (first >= 0) & (first <= last) & (last < a.shape[-1])
        require(is_within, ValueError("Requested eigenvalue indices are not valid"))
        kept = slice(first, last + 1)
    if eigvals_only:
        return np.linalg.eigvalsh(a)[..., kept]
    values, vectors = (part[..., kept] for part in np.linalg.eigh(a))
    return values, vectors if b is None else op("solve_triangular", factor.mT.conj(), vectors)


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: Any = None,
) -> Any:
    result = op("svd", _operand(a, check_finite), bool(full_matrices), bool(compute_uv))
    return tuple(result) if compute_uv else result


def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.svdvals(_operand(a, check_finite))


def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: Any = None,
) -> Any:
    if lapack_driver == "gelsy":
        raise BadValue("lstsq is not supported with lapack_driver='gelsy'; leave that out")
    a, b = _operand(a, check_finite), _operand(b, check_finite)
    cond = float(np.finfo(np.result_type(a, b)).eps) if cond is None else cond
    x, residuals, rank, singular_values = matrices.lstsq(a, b, cond)
    if b.ndim == 1 and a.shape[0] > a.shape[1]:  # SciPy gives a number, and no array of one.
        residuals = np.where(rank == a.shape[1], residuals.sum(), np.nan)[()]
    return x, residuals, rank.astype(np.int64), singular_values


def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    if atol is not None or return_rank:
        raise BadValue("pinv is not supported with atol= or return_rank=")
    a = _operand(a, check_finite)
    rtol = op("max", *a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    return np.linalg.pinv(a, rtol)


def pinvh(a: Any, *, rtol: Any = None, lower: bool = True, check_finite: bool = True) -> Any:
    a = _operand(a, check_finite)
    rtol = a.shape[-1] * np.finfo(a.dtype).eps if rtol is None else rtol
    return np.linalg.pinv(a if lower else a.mT.conj(), rtol, hermitian=True)


def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.norm(_operand(a, check_finite), ord, axis, keepdims)


def _operand(value: Any, check_finite: bool) -> Any:
    x = array(value)
    if x.dtype.itemsize < 4:
        raise BadType(f"SciPy's versions differ on an array of {x.dtype}; convert it with astype")
    if x.dtype.kind not in "fc":
        return x.astype(np.float64)
    if check_finite:
        require(np.isfinite(x).all(), ValueError("array must not contain infs or NaNs"))
    return x


def _transform(name: str, /, x: Any, *args: Any, **keywords: Any) -> Any:
    """Call NumPy's transform, whose three parameters after the array are SciPy's too."""
    if keywords.pop("plan", None) is not None:
        raise BadValue("a transform takes no plan=")
    kept = {key: value for key, value in keywords.items() if key not in ("overwrite_x", "workers")}
    x = array(x)
    return op(name, x.astype(np.float32) if x.dtype == np.float16 else x, *args[:3], **kept)


def _of_fftpack(name: str, /, x: Any, *args: Any, **keywords: Any) -> Any:
    """Call a complex transform by its older parameters. The real ones pack their results."""
    if "shape" in keywords:
        keywords["s"] = keywords.pop("shape")
    return _transform(name, x, *args[:2], **keywords)


_OF_LINALG: list[Callable[..., Any]] = [
    cho_factor, cho_solve, cholesky, det, eigh, inv, lstsq, norm, pinv, pinvh, qr, solve,
    solve_triangular, svd, svdvals,
]  # fmt: skip
_HELPERS = "fftshift", "ifftshift", "fftfreq", "rfftfreq"

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"scipy.linalg.{function.__name__}": function for function in _OF_LINALG},
    "scipy.linalg.eigvalsh": partial(eigh, eigvals_only=True),
    **{f"scipy.fft.{name}": partial(_transform, name) for name in _TRANSFORMS},
    **{f"scipy.fft.{name}": partial(op, name) for name in _HELPERS},
    **{
        f"scipy.fftpack.{name}": partial(_of_fftpack, name)
        for name in ("fft", "ifft", "fft2", "ifft2", "fftn", "ifftn")
    },
}
