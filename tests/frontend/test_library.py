"""NumPy's functions that are written in others give NumPy's results."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import rtckern as rk
from rtckern.frontend.library import FUNCTIONS, matrices, scipy_spellings
from tests.support.helpers import sample
from tests.support.parity import check

M, V, K = sample((4, 5), "f8"), sample(7, "f8", 1), np.array([2, 0, 3, 3, 1])
HOLES = np.where(M > 1, np.nan, M)

# Each takes a matrix, a vector and some small integers.
CASES = [
    lambda m, v, k: np.linalg.matrix_norm(m),
    lambda m, v, k: (np.append(m, v), np.append(m, m[:1], axis=0), np.append(k, 0.5)),
    lambda m, v, k: (np.insert(v, 2, 9), np.insert(m, 1, v[:4], 1), np.insert(v, [1, 1, 5], v[:3])),
    lambda m, v, k: (np.insert(v, k[0], 1), np.insert(m, -1, 0, axis=0), np.insert(v, 0, [1, 2])),
    lambda m, v, k: (np.delete(v, 1), np.delete(m, [0, -1], 1), np.delete(v, np.s_[::2])),
    lambda m, v, k: (np.delete(v, k), np.delete(v, k[0]), np.delete(v, v > 0)),
    lambda m, v, k: (*np.meshgrid(v, k), *np.meshgrid(v, k, v, indexing="ij", sparse=True)),
    lambda m, v, k: (np.trace(m), m.trace(1), np.diag(m, -1), np.diag(v), np.diagflat(k, -2)),
    lambda m, v, k: (np.fill_diagonal(m, v[:4]), np.fill_diagonal(m[:, 1:], 0)),
    lambda m, v, k: (np.fliplr(m), np.flipud(m), np.rot90(m), np.rot90(m, 2), np.rot90(m, -1)),
    lambda m, v, k: [np.convolve(v, m[0, :4], mode) for mode in ("full", "same", "valid")],
    lambda m, v, k: [np.correlate(m[0, :4], v, mode) for mode in ("full", "same", "valid")],
    lambda m, v, k: (np.convolve(k, [1, 2], "same"), np.correlate(v + 1j, v * 1j)),
    lambda m, v, k: (np.digitize(m, [-1, 0, 1]), np.digitize(k, [3, 2, 0], right=True)),
    lambda m, v, k: (m[np.ix_(k, k[:2])], m[np.triu_indices(len(m), 1)], m[np.diag_indices(4)]),
    lambda m, v, k: (m[np.tril_indices_from(m)], m[np.triu_indices_from(m, 2)]),
    lambda m, v, k: np.diag_indices_from(m[:, 1:]),
    lambda m, v, k: (np.maximum.at(v, k, m[0]), np.minimum.at(m, (k, k), 0.25)),
    lambda m, v, k: (m.flat[3], m.T.flat[k], m.flat.__setitem__(np.s_[::6], v[:2]), m.item(7)),
    lambda m, v, k: (m.strides, m.T.strides, m[::2].flags.c_contiguous, m.T.flags.fnc),
    lambda m, v, k: as_strided(v, (5, 3), v.strides * 2).sum(1),
    lambda m, v, k: (*np.histogram(m), *np.histogram(k, 3, density=True)),
    lambda m, v, k: np.histogram_bin_edges(v, 4),
    lambda m, v, k: np.histogram2d(m[0], m[1], (2, 3), weights=m[2]),
    lambda m, v, k: np.histogramdd(m[:, :3], 2, density=True),
    lambda m, v, k: (np.flatnonzero(k), np.extract(m > 0, m), np.compress(k > 1, m, 1)),
    lambda m, v, k: (np.nonzero(k), np.argwhere(k), np.bincount(k, m[0]), np.repeat(m, k, 1)),
    lambda m, v, k: (np.trim_zeros(k * (k < 3) * (k > 1)), np.trim_zeros(k - 2, "f")),
    lambda m, v, k: (np.copyto(m, 1, where=m > 0), np.put(v, k[:3], [5, 6]), np.copyto(k, k[::-1])),
    lambda m, v, k: (np.putmask(m, m > 0, v), np.place(v, v < 0, k)),
    lambda m, v, k: (np.choose(k, m), np.choose(k, [m, 1], mode="clip")),
    lambda m, v, k: (np.unravel_index(m.argmax(), m.shape), np.ravel_multi_index((k, k), (4, 6))),
    lambda m, v, k: (np.isin(k, [0, 3]), np.ediff1d(v, to_begin=0), np.vander(v, 3)),
    lambda m, v, k: (np.nanprod(m, 0), np.nancumsum(m), np.nancumprod(m, 1)),
    lambda m, v, k: (np.nanargmax(m), np.nanargmin(m, 1)),
    lambda m, v, k: (np.allclose(m, m + 1e-12), np.array_equal(v, v), np.array_equal(m, v)),
    lambda m, v, k: np.apply_along_axis(lambda row: row[:2] * row.sum(), 0, m),
    lambda m, v, k: np.apply_over_axes(np.sum, m, [0]),
    lambda m, v, k: (*np.array_split(v, 3), *np.vsplit(m, 2), *np.dsplit(m[None], [2])),
    lambda m, v, k: (np.atleast_1d(v[0]), np.atleast_2d(v), np.atleast_3d(m), *np.unstack(m)),
    lambda m, v, k: (np.hstack([v, k, 1]), np.vstack([m, k]), np.dstack([m, m])),
    lambda m, v, k: (np.column_stack([k, m.T]), *np.broadcast_arrays(m, k)),
    lambda m, v, k: (np.cumulative_sum(v, include_initial=True), np.cumulative_prod(m, axis=0)),
    lambda m, v, k: (np.iscomplex(v), np.isreal(v * 1j), np.iscomplexobj(v), np.isrealobj(v)),
    lambda m, v, k: (np.logspace(v[0], 2, 4), np.outer(v, k), np.matrix_transpose(m)),
    lambda m, v, k: (np.polyadd(v, k), np.polysub(k, v), np.polyder(v)),
    lambda m, v, k: (np.block([[m, m[:, :1]], [k, 7]]), np.block([v, 1]), np.polyint(v)),
    lambda m, v, k: (np.linalg.diagonal(m), np.linalg.outer(v, k), np.linalg.matrix_transpose(m)),
    lambda m, v, k: (np.linalg.vector_norm(m), np.linalg.vector_norm(m, axis=1, ord=1)),
    lambda m, v, k: (np.resize(v, (3, 4)), np.rollaxis(m, 1)),
    lambda m, v, k: (np.unique(k), *np.unique_all(k), *np.unique_counts(k), *np.unique_inverse(k)),
    lambda m, v, k: (np.sort(np.unique_values(k)), np.sort_complex(v), np.union1d(k, k * 2)),
    lambda m, v, k: (np.intersect1d(k, k * 2), np.setdiff1d(k, k * 2), np.setxor1d(k, k * 2)),
    lambda m, v, k: np.searchsorted(v, m, sorter=np.argsort(v)),
]


@pytest.mark.parametrize("case", CASES)
def test_as_in_numpy(target, case):
    has_nan = any(name.startswith("nan") for name in case.__code__.co_names)
    check(case, (HOLES if has_nan else M, V, K), (-M, V[::-1].copy(), K[::-1].copy()))


def test_every_function_has_a_case():
    codes = [case.__code__ for case in CASES]
    codes += [inner for code in codes for inner in code.co_consts if hasattr(inner, "co_names")]
    named = {name for code in codes for name in code.co_names}
    # Those of matrices are tested with the solvers.
    elsewhere = matrices.FUNCTIONS.keys() | scipy_spellings.FUNCTIONS.keys()
    assert {function.__name__ for function in FUNCTIONS.keys() - elsewhere} <= named


@pytest.mark.parametrize(
    "case",
    [
        lambda k: np.ravel_multi_index((k, k), (2, 3), mode=("clip", "wrap")),
        lambda k: np.ravel_multi_index((k, k[::-1]), (4, 5), order="c"),
        lambda k: np.unravel_index(k, (2, 3), order="c"),
    ],
)
def test_other_spellings_of_modes_and_orders(target, case):
    check(case, (K,))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (lambda k: np.choose(k, [1, 2], mode="warp"), "mode"),
        (lambda k: np.put(k, k, 1, mode="warp"), "mode"),
        (lambda k: np.ravel_multi_index((k, k), (4, 4), mode="warp"), "mode"),
        (lambda k: np.unravel_index(k, (4, 4), order="K"), "order"),
    ],
)
def test_an_unknown_mode_or_order_is_refused(case, cause):
    with pytest.raises(ValueError):  # noqa: PT011
        case(K.copy())
    with pytest.raises(ValueError, match=cause):
        rk.fuse(case).explain(K)
