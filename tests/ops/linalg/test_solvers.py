"""Solvers and decompositions against NumPy's and SciPy's."""

import numpy as np
import pytest
import scipy.fftpack
import scipy.linalg

import rtckern as rk
from tests.support.matrices import (
    assert_close,
    check,
    positive_definite,
    random,
    steps_of,
    well_conditioned,
)

pytestmark = pytest.mark.usefixtures("target")

FLOATS = "float32 float64 complex64 complex128".split()
# In a thread, in a library's batch, one at a time, and empty.
SQUARES = [
    (1, 1),
    (50, 2, 2),
    (3, 3),
    (2, 20, 4, 4),
    (5, 5),
    (7, 12, 12),
    (70, 70),
    (2, 260, 260),
    (0, 6, 6),
    (2, 0, 0),
]
RECTANGLES = [
    (6, 4),
    (4, 6),
    (9, 3, 3),
    (2, 3, 7, 5),
    (2, 40, 33),
    (50, 70),
    (2, 100, 66),
    (1, 5),
    (0, 4, 3),
    (3, 0),
]


def _solvers(a, b):
    sign, logarithm = np.linalg.slogdet(a)
    by_vector = np.linalg.solve(a, np.ones(a.shape[-1], a.dtype))
    return np.linalg.solve(a, b), by_vector, np.linalg.inv(a), sign, logarithm


@pytest.mark.parametrize("shape", SQUARES, ids=str)
def test_solvers(shape):
    check(_solvers, well_conditioned(*shape), random(*shape[:-1], 6))


@pytest.mark.parametrize("dtype", [*FLOATS, "int32"])
@pytest.mark.parametrize("shape", [(20, 3, 3), (3, 6, 6), (9, 9)], ids=str)
def test_every_dtype(shape, dtype):
    a, b = well_conditioned(*shape, dtype=dtype), random(*shape[:-1], 2, dtype=dtype)
    check(lambda a, b: (*_solvers(a, b), np.linalg.det(a)), a, b, places=(np.copy, rk.to_device))


@pytest.mark.parametrize("size", [3, 8])
@pytest.mark.parametrize("batches", [((), (5, 2)), ((5, 1), (2,)), ((4,), ())], ids=str)
def test_a_system_broadcasts(size, batches):
    check(np.linalg.solve, well_conditioned(*batches[0], size, size), random(*batches[1], size, 2))


def test_float32_is_factorised_in_double_precision_as_in_numpy():
    hilbert = (1 / (1 + np.arange(6)[:, None] + np.arange(6))).astype("float32")
    check(lambda a: (np.linalg.inv(a), np.linalg.inv(a[:4, :4]), np.linalg.cholesky(a)), hilbert)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("shape", [(20, 3, 3), (3, 6, 6), (40, 40)], ids=str)
def test_fast_math_factorises_in_single_precision(shape, dtype):
    def everything(a):
        q, r = np.linalg.qr(a)
        values = np.linalg.eigvalsh(a), np.linalg.svdvals(a), np.linalg.slogdet(a)[1]
        return np.linalg.inv(a), np.linalg.cholesky(a), q @ r, *values

    a = positive_definite(*shape, dtype=dtype)
    kernel = rk.fuse(everything, fast_math=True)
    assert_close(kernel(rk.to_device(a)), everything(a))
    assert "float64" not in kernel.explain(a).program


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("shape", SQUARES, ids=str)
def test_cholesky_reads_one_triangle(shape, dtype):
    def factors(a):
        noise = np.triu(a * 5, 1)
        return np.linalg.cholesky(a + noise), np.linalg.cholesky(a + noise.mT, upper=True)

    check(factors, positive_definite(*shape, dtype=dtype))


@pytest.mark.parametrize("shape", [(30, 2, 2), (30, 4, 4)], ids=str)
def test_small_matrices_fuse(shape):
    a = well_conditioned(*shape)
    for function in (
        np.linalg.inv,
        np.linalg.det,
        lambda a: 2 * np.linalg.solve(a + 1, a[..., :1]),
    ):
        assert len(steps_of(lambda a, function=function: function(a), a)) == 1


@pytest.mark.parametrize("size", [2, 3, 4, 6])
def test_every_order_of_rows_is_pivoted(size):
    generator = np.random.default_rng(size)
    matrices = np.stack([generator.permutation(np.eye(size)) for _ in range(60)])
    check(lambda a: (np.linalg.inv(a), np.linalg.det(a)), matrices + 1e-20)


@pytest.mark.parametrize("shape", [(3, 3), (6, 6), (4, 6, 6)], ids=str)
def test_the_determinant_of_a_singular_matrix(shape):
    a = well_conditioned(*shape)
    a[..., 1] = 0
    check(lambda a: (np.linalg.det(a), np.linalg.slogdet(a)), a)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", RECTANGLES, ids=str)
def test_qr(shape, dtype):
    def factors(a):
        q, r = np.linalg.qr(a, "complete")
        return np.linalg.qr(a), np.linalg.qr(a, mode="r"), q @ r, q @ q.mT.conj()

    check(factors, random(*shape, dtype=dtype))


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("shape", [(1, 1), (30, 3, 3), (2, 40, 40), (50, 50), (0, 0)], ids=str)
def test_eigh(shape, dtype):
    def rebuilt(a):
        result = np.linalg.eigh(a)
        values, vectors = result.eigenvalues, result.eigenvectors
        whole = vectors * values[..., None, :] @ vectors.mT.conj()
        return values, whole, vectors.mT.conj() @ vectors, np.linalg.eigvalsh(a, "U")

    check(rebuilt, random(*shape, dtype=dtype))


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("shape", RECTANGLES, ids=str)
def test_svd(shape, dtype):
    def rebuilt(a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        full = np.linalg.svd(a)
        unitary = full.U @ full.U.mT.conj(), full.Vh @ full.Vh.mT.conj()
        return s, u * s[..., None, :] @ vh, *unitary, np.linalg.svd(a, compute_uv=False)

    check(rebuilt, random(*shape, dtype=dtype))


@pytest.mark.parametrize("shape", [(5, 3), (4, 5, 3), (4, 3, 3), (90, 70)], ids=str)
@pytest.mark.parametrize("scale", [0, 1, 1e-200, 1e200])
def test_svd_of_a_matrix_of_low_rank(shape, scale):
    def rebuilt(a):
        u, s, vh = np.linalg.svd(a * scale)
        return s / (scale or 1), u @ u.mT, vh @ vh.mT, np.linalg.matrix_rank(a * scale)

    check(rebuilt, np.ones(shape))


@pytest.mark.parametrize(
    "shapes", [((30, 4), (30,)), ((30, 4), (30, 2)), ((4, 30), (4,)), ((5, 5), (5,))], ids=str
)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_lstsq(shapes, dtype):
    a, b = (random(*shape, dtype=dtype) for shape in shapes)
    check(lambda a, b: np.linalg.lstsq(a, b), a, b)
    a[:, 1] = a[:, 0]
    check(lambda a, b: np.linalg.lstsq(a, b, rcond=1e-9), a, b)


def test_lstsq_does_not_wait_for_residuals_that_are_not_used():
    explanation = rk.fuse(lambda a, b: np.linalg.lstsq(a, b)[0]).explain(random(9, 3), random(9))
    assert "script" not in explanation


FUNCTIONS = {
    "pinv": lambda a, b: (np.linalg.pinv(b), np.linalg.pinv(a, 0.5, hermitian=True)),
    "cond": lambda a, b: (np.linalg.cond(a), np.linalg.cond(b, -2)),
    "matrix_rank": lambda a, b: (np.linalg.matrix_rank(b @ b.T), np.linalg.matrix_rank(a, 10.0)),
    "norms": lambda a, b: [np.linalg.norm(b, order) for order in (1, -1, 2, -2, np.inf, "nuc")],
    "matrix_norm": lambda a, b: np.linalg.matrix_norm(np.stack([b, b]), ord=2, keepdims=True),
    "tensors": lambda a, b: (
        np.linalg.tensorinv(a.reshape(6, 2, 3), 1),
        np.linalg.tensorsolve(a.reshape(2, 3, 6), b[:2]),
    ),
    "polyfit": lambda a, b: (np.polyfit(b[:, 0], b[:, 1], 2), np.polyfit(b[:, 0], b, 1, w=a[0])),
    "scipy solve": lambda a, b: [
        scipy.linalg.solve(np.triu(a) + 0.1, b, assume_a=kind)
        for kind in ("gen", "pos", "sym", "her")
    ],
    "scipy transposed": lambda a, b: scipy.linalg.solve(np.triu(a.real), b.real, transposed=True),
    "scipy triangular": lambda a, b: [
        scipy.linalg.solve_triangular(a, b, trans, lower)
        for trans in "NTC"
        for lower in (False, True)
    ],
    "scipy unit diagonal": lambda a, b: scipy.linalg.solve_triangular(
        a, b[:, 0], unit_diagonal=True
    ),
    "scipy small triangular": lambda a, b: scipy.linalg.solve_triangular(
        a[:3, :3], b[:3], lower=True
    ),
    "scipy inv and det": lambda a, b: (scipy.linalg.inv(a), scipy.linalg.det(a)),
    "scipy cholesky": lambda a, b: (scipy.linalg.cholesky(a), scipy.linalg.cholesky(a, lower=True)),
    "scipy cho_solve": lambda a, b: [
        scipy.linalg.cho_solve(scipy.linalg.cho_factor(a, lower), b) for lower in (False, True)
    ],
    "scipy qr": lambda a, b: [scipy.linalg.qr(b, mode=mode) for mode in ("full", "economic", "r")],
    "scipy eigh": lambda a, b: (
        abs(scipy.linalg.eigh(a, subset_by_index=[1, 3])[1]),
        scipy.linalg.eigvalsh(a),
    ),
    "scipy eigh of two": lambda a, b: [
        abs(part) for part in scipy.linalg.eigh(b @ b.T.conj(), a, subset_by_index=[4, 5])
    ],
    "scipy svd": lambda a, b: (
        scipy.linalg.svd(b)[1],
        scipy.linalg.svdvals(b),
        scipy.linalg.pinv(b),
    ),
    "scipy lstsq": lambda a, b: [abs(part) for y in (a, a[0]) for part in scipy.linalg.lstsq(b, y)],
    "scipy pinvh": lambda a, b: [scipy.linalg.pinvh(np.triu(a), lower=lower) for lower in (0, 1)],
    "scipy norm": lambda a, b: scipy.linalg.norm(b, axis=0),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name, dtype):
    check(FUNCTIONS[name], positive_definite(6, 6, dtype=dtype), random(6, 3, dtype=dtype))


@pytest.mark.parametrize("shape", [(5, 3, 3), (5, 20, 20), (2, 520, 520)], ids=str)
def test_batches_of_triangles(shape):
    a, b = np.linalg.cholesky(positive_definite(*shape)), random(*shape[:-1], 2)
    assert_close(rk.solve_triangular(a, b, lower=True), np.linalg.solve(a, b))
    assert_close(rk.solve_triangular(a.mT, b), np.linalg.solve(a.mT, b))


def test_other_spellings():
    a = positive_definite(6, 6)
    on_device = rk.to_device(a)
    assert isinstance(np.linalg.inv(on_device), rk.DeviceArray)
    assert_close(np.linalg.slogdet(on_device), np.linalg.slogdet(a))
    assert_close(rk.linalg.solve(a, a[0]), np.linalg.solve(a, a[0]))
    assert_close(
        rk.apply("w, v = np.linalg.eigh(a); w * det(a)", [a]),
        np.linalg.eigvalsh(a) * np.linalg.det(a),
    )


FAILURES = {
    "Singular matrix": [
        np.linalg.inv,
        lambda a: np.linalg.solve(a, a),
        lambda a: rk.solve_triangular(a, a),
    ],
    "not positive definite": [np.linalg.cholesky],
    "did not converge": [lambda a: np.linalg.svd(a / a)[0], lambda a: np.linalg.eigvalsh(a / a)],
}


@pytest.mark.parametrize("shape", [(3, 3), (9, 3, 3), (6, 6), (9, 6, 6)], ids=str)
@pytest.mark.parametrize("message", FAILURES)
def test_a_bad_matrix_raises(message, shape):
    a = positive_definite(*shape)
    a.reshape(-1, *shape[-2:])[-1, 1:] = 0
    for function in FAILURES[message]:
        kernel = rk.fuse(lambda a, function=function: function(a))
        with pytest.raises(np.linalg.LinAlgError, match=message):
            kernel(a)
        with pytest.raises(np.linalg.LinAlgError, match=message):
            kernel(rk.to_device(a)).to_numpy()


@pytest.mark.parametrize("size", [3, 6])
def test_a_factor_that_is_not_used_still_raises(size):
    def validated(a):
        np.linalg.cholesky(a)
        return a + 1

    def is_positive_definite(a):
        try:
            np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return False
        return True

    good = positive_definite(size, size)
    with pytest.raises(np.linalg.LinAlgError):
        check(validated, good)(rk.to_device(-good)).to_numpy()
    with pytest.raises(np.linalg.LinAlgError):
        check(is_positive_definite, good)(rk.to_device(-good))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (np.linalg.inv, np.linalg.LinAlgError),
        (lambda a: np.linalg.det(a[0]), np.linalg.LinAlgError),
        (lambda a: np.linalg.qr(a[0]), np.linalg.LinAlgError),
        (lambda a: np.linalg.lstsq(a, a[0]), np.linalg.LinAlgError),
        (lambda a: np.linalg.solve(a[:, :3], a[0]), ValueError),
        (lambda a: np.linalg.eigh(a[:, :3], "X"), ValueError),
        (lambda a: np.linalg.inv(a[:, :3].astype("float16")), TypeError),
        (lambda a: scipy.linalg.inv(a[:, :3] * np.inf), ValueError),
    ],
)
def test_bad_arguments(function, error):
    for caller in (function, rk.fuse(lambda a: function(a))):
        with pytest.raises(error):
            caller(random(3, 4))


def test_what_is_missing_is_refused_by_name():
    with pytest.raises(TypeError, match=r"linalg\.eig.*eigh"):
        rk.fuse(lambda a: np.linalg.eig(a))(random(3, 3))
    with pytest.raises(TypeError, match="expm"):
        rk.fuse(lambda a: scipy.linalg.expm(a))(random(3, 3))
    with pytest.raises(TypeError, match="rfft cannot be traced"):  # It is not NumPy's rfft.
        rk.fuse(lambda a: scipy.fftpack.rfft(a))(random(3, 3))


@pytest.mark.parametrize("size", [3, 6])
def test_numpys_function_on_a_device_array_raises_at_once(size):
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.cholesky(rk.to_device(-positive_definite(size, size)))
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.matrix_power(rk.zeros((size, size)), -1)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.linalg.lstsq(a, np.ones(6))[0],
        lambda a: np.linalg.matrix_power(a.T @ a, 3),
        lambda a: np.linalg.multi_dot([a, a.T, a]),
        lambda a: np.linalg.norm(a, 2),
        lambda a: np.linalg.norm(a, np.inf, axis=0),
    ],
)
def test_functions_without_an_op_stay_on_the_device(function):
    result = function(rk.to_device(random(6, 3)))
    assert isinstance(result, rk.DeviceArray)
    assert_close(result, function(random(6, 3)))


def test_a_small_matrix_whose_last_pivot_cancels_is_singular():
    with pytest.raises(np.linalg.LinAlgError):
        rk.inv(np.arange(1.0, 10).reshape(3, 3))


@pytest.mark.parametrize("unit", [1, 1j])
def test_small_matrices_at_the_ends_of_the_range(unit):
    for diagonal in ([1e200, 1e200, 1e-200, 1e-200], [1e-200, 1e-200, 1e300], [1e200, 1e200, 0]):
        a = np.diag(diagonal) * unit
        np.testing.assert_allclose(rk.det(a), np.linalg.det(a), rtol=1e-12)
    a, x = np.array([[4.0, 2], [2, 5]]), np.array([1.0, 2])
    np.testing.assert_allclose(rk.solve(a * 2.0**-1040 * unit, a @ x * 2.0**-1040 * unit), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.linalg.svdvals(a),
        lambda a: np.linalg.pinv(a),
        lambda a: np.linalg.norm(a, 2),
        lambda a: np.linalg.lstsq(a, a[0]),
    ],
)
def test_a_try_never_misses_the_error_of_an_svd(function):
    def converges(a):
        try:
            function(a)
        except np.linalg.LinAlgError:
            return False
        return True

    bad = np.full((6, 6), np.nan)
    assert converges(rk.to_device(bad)) is converges(bad) is False
    with pytest.raises(np.linalg.LinAlgError):
        check(converges, random(6, 6))(rk.to_device(bad))
