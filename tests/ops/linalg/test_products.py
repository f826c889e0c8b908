"""Products against NumPy's, both generated and by the library."""

import operator

import ml_dtypes
import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import compiles
from tests.support.matrices import assert_close, check, random, steps_of

pytestmark = pytest.mark.usefixtures("target", "small_products_call_blas")

LARGE = (130, 150), (150, 70)
DTYPES = "bool int8 uint16 int32 int64 float16 float32 float64 complex64 complex128".split()


@pytest.mark.parametrize(
    "shapes",
    [
        ((7,), (7,)),
        ((50, 33), (33,)),
        ((50,), (50, 33)),
        ((3, 3), (3, 3)),
        ((100, 4, 4), (100, 4, 4)),
        ((5, 1, 6, 20), (3, 20, 2)),
        ((20,), (3, 20, 5)),
        ((3, 2000), (2000, 300)),
        ((2000, 300), (300, 2)),
        ((1000, 300), (300, 4)),
        ((1000, 300), (300, 7)),
        ((2, 4, 500), (500, 300)),
        ((0, 5), (5, 4)),
        ((4, 0), (0, 3)),
        ((1, 1), (1, 1)),
        LARGE,
        ((6, 70, 60), (6, 60, 50)),
        ((6, 70, 60), (60, 50)),
        ((70, 60), (6, 60, 50)),
        ((70, 60), (60, 60, 10)),
        ((2, 1, 70, 60), (3, 60, 50)),
        ((30, 20, 1, 60), (60, 60)),
    ],
    ids=str,
)
def test_matmul(shapes):
    check(lambda a, b: a @ b, *(random(*shape) for shape in shapes), places=(np.copy, rk.to_device))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shapes", [((40, 50), (50,)), LARGE], ids=["vector", "large"])
def test_every_dtype(dtype, shapes):
    check(lambda a, b: a @ b, *(random(*shape, dtype=dtype) for shape in shapes))


@pytest.mark.parametrize(
    "dtypes", [("int8", "float32"), ("float16", "float32"), ("float32", "complex128")]
)
def test_mixed_dtypes(dtypes):
    check(
        lambda a, b: a @ b,
        *(random(*shape, dtype=dtype) for shape, dtype in zip(LARGE, dtypes, strict=True)),
    )


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_small_floats_are_summed_in_float32(dtype):
    a, b = (random(*shape).astype(dtype) for shape in LARGE)
    result = rk.matmul(a, b)
    expected = (a.astype("float64") @ b.astype("float64")).astype(result.dtype)
    np.testing.assert_allclose(result.astype("float64"), expected.astype("float64"), 2**-7, 1e-4)


def test_float32_keeps_all_its_bits_without_fast_math():
    a, b = np.full((256, 256), 1 + 2**-20, "float32"), np.eye(256, dtype="float32")
    np.testing.assert_array_equal(rk.matmul(rk.to_device(a), rk.to_device(b)), a)


_WEIGHTS = random(5, 3)
FUNCTIONS = {
    "dot": (np.dot, (4, 5, 6), (3, 6, 2)),
    "dot of vectors": (lambda a, b: a.dot(b), (9,), (9,)),
    "dot with a number": (lambda a: np.dot(2.0, a.astype("complex64")), (4, 5)),
    "large dot": (np.dot, (10, 12, 100), (8, 100, 12)),
    "vdot": (np.vdot, (4, 5), (5, 4)),
    "vecdot": (lambda a, b: np.vecdot(a, b, axis=0), (40, 5), (40, 1)),
    "inner": (np.inner, (4, 30), (2, 5, 30)),
    "outer": (np.outer, (4, 2), (5,)),
    "tensordot": (np.tensordot, (3, 4, 5), (4, 5, 6)),
    "tensordot by lists": (
        lambda a, b: np.tensordot(a, b, ([1, 0], [0, 2])),
        (9, 10, 130),
        (10, 120, 9),
    ),
    "tensordot without a sum": (lambda a, b: np.linalg.tensordot(a, b, axes=0), (3, 4), (5,)),
    "kron": (np.kron, (2, 3), (4, 1, 5)),
    "cross": (np.cross, (10, 3), (3,)),
    "cov": (np.cov, (5, 60)),
    "cov of a vector": (np.cov, (60,)),
    "cov of two": (lambda a, b: np.cov(a, b, rowvar=False, ddof=0), (60, 3), (60,)),
    "large cov": (lambda a: np.cov(a.T, bias=True), (200, 90)),
    "weighted cov": (
        lambda a, w: np.cov(a, fweights=np.arange(60) % 3, aweights=abs(w)),
        (5, 60),
        (60,),
    ),
    "corrcoef": (np.corrcoef, (5, 60), (2, 60)),
    "multi_dot": (lambda a, b, c: np.linalg.multi_dot([a, b, b.T, c]), (9,), (9, 30), (9, 4)),
    "matrix_power": (lambda a: [np.linalg.matrix_power(a, n) for n in (0, 1, 6, -2)], (2, 5, 5)),
    "trace": (lambda a: np.linalg.trace(a @ a), (3, 12, 12)),
    "dtype": (lambda a, b: np.matmul(a.real, b.real, dtype="float32"), (5, 6), (6, 7)),
    "a list": (lambda a: [1, 2, 3] @ a @ np.ones(4), (3, 4)),
    "a constant's method": (lambda a: _WEIGHTS.dot(a), (3, 4)),
    "a grown list": (lambda a: _WEIGHTS.dot([v for v in a if abs(v) >= 0]), (3,)),
    "einsum of a list": (lambda a: np.einsum("ij->j", [a, a]), (4,)),
    "a chain": (lambda a, b: np.tanh(2 * a @ b + 1) @ b.T, *LARGE),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name, dtype):
    function, *shapes = FUNCTIONS[name]
    check(lambda *arrays: function(*arrays), *(random(*shape, dtype=dtype) for shape in shapes))


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="NumPy has them from 2.2 on")
def test_matvec_and_vecmat():
    a, v = random(6, 5, 5, dtype="complex128"), random(6, 5, dtype="complex128")
    check(lambda a, v: (np.matvec(a, v), np.vecmat(v, a)), a, v)


def test_cross_in_a_plane():
    a, b = random(10, 2), random(10, 3)
    whole = np.pad(a, [(0, 0), (0, 1)])
    assert_close(rk.cross(a, b), np.cross(whole, b))
    assert_close(rk.cross(b, a), np.cross(b, whole))
    assert_close(rk.cross(a, b[:, :2]), np.cross(whole, b * [1, 1, 0])[:, 2])


EINSUMS = {
    "ij,jk": LARGE,
    "ij,jk->ki": LARGE,
    "ii": [(6, 6)],
    "iij->ji": [(4, 4, 3)],
    "ij->": [(5, 40)],
    "Ba": [(3, 4)],
    "i,j": [(3,), (4,)],
    "i,ij,j": [(30,), (30, 40), (40,)],
    "...ij,...j->...i": [(2, 1, 3, 4), (5, 4)],
    "i...,i...": [(20, 3), (20, 1)],
    "ij, kl -> ik": [(3, 4), (5, 6)],
    "ij,ij->i": [(30, 1), (30, 20)],
    "bqhd,bkhd->bhqk": [(2, 60, 3, 50), (2, 70, 3, 50)],
    "bhqk,bkhd->bqhd": [(2, 3, 60, 70), (2, 70, 3, 50)],
    "ea,fb,abcd,gc,hd->efgh": [(5, 4), (5, 4), (4, 4, 4, 4), (5, 4), (5, 4)],
    ",ij->ij": [(), (3, 4)],
}


@pytest.mark.parametrize("subscripts", EINSUMS)
def test_einsum(subscripts):
    arrays = [random(*shape, seed=n) for n, shape in enumerate(EINSUMS[subscripts])]
    check(lambda *arrays: np.einsum(subscripts, *arrays, optimize=True), *arrays)
    assert_close(rk.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays))


@pytest.mark.parametrize("seed", range(24))
def test_random_einsums(seed):
    generator = np.random.default_rng(seed)
    sizes = dict(zip("abcde", generator.choice([1, 2, 3, 11, 40], 5), strict=True))
    terms = [
        "".join(generator.choice([*sizes], generator.integers(4))) for _ in range(2 + seed % 2)
    ]
    used = generator.permutation(sorted(set("".join(terms))))
    subscripts = f"{','.join(terms)}->{''.join(used[: generator.integers(len(used) + 1)])}"
    dtype = ["int32", "float64", "bool"][seed % 3]
    arrays = [random(*map(sizes.get, term), dtype=dtype, seed=n) for n, term in enumerate(terms)]
    check(lambda *arrays: np.einsum(subscripts, *arrays), *arrays)


def test_einsum_with_lists():
    check(
        lambda a, b: np.einsum(a, [..., 30, 1], b, [1, 2], [2, ..., 30]),
        random(2, 3, 4),
        random(4, 5),
    )


def test_einsum_chooses_the_cheap_order():
    a, v = random(500, 500), random(500)
    assert "cuBLAS" not in steps_of(lambda a, b, v: np.einsum("ij,jk,k", a, b, v), a, a, v)


def test_einsum_without_a_sum_is_a_view():
    def written_through(a):
        diagonal = np.einsum("ii->i", a)
        np.einsum("ij->ji", a)[0] += 1
        return diagonal.copy()

    def on_the_diagonal(a):
        np.einsum("ii->i", a)[:] = 0

    check(written_through, random(4, 4))
    with pytest.raises(ValueError, match="read-only"):
        rk.fuse(on_the_diagonal)(random(4, 4))


def _into_itself(a, b):
    a @= b


def _before_a_write(a, b):
    product = a @ b
    a[...] = 1
    b[3] = 0
    return product + a @ b


def _after_a_write(a, b):
    a[:, 0] = 2
    b *= 2
    b[...] = a @ b


def _into_out(a, b):
    np.dot(b, b, out=a)
    return a @ a


def _in_a_loop(a, b):
    for _ in range(40):
        a[...] = np.tanh(a @ b / 20)


def _scattered(a, b):
    product = a.T @ b
    np.add.at(a, [1, 1, 2], 1)
    return product, a @ b


@pytest.mark.parametrize(
    "function", [_into_itself, _before_a_write, _after_a_write, _into_out, _in_a_loop, _scattered]
)
@pytest.mark.parametrize("size", [6, 120])
def test_writes(function, size):
    check(function, random(size, size), random(size, size, seed=1))


def test_out_may_be_an_operand():
    a, b = random(120, 120), random(120, 120, seed=1)
    for _ in range(3):
        x = rk.to_device(a)
        rk.matmul(x, rk.to_device(b), out=x)
        assert_close(x, a @ b)


VIEWS = {
    "transposed": lambda a: a.T @ a.T,
    "sliced": lambda a: a[1:, 3:-4] @ a[7:, :-1],
    "regrouped": lambda a: a.reshape(2, 80, 160) @ a.T,
    "flattened": lambda a: a.reshape(80, 320) @ a.reshape(320, 80),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_are_not_copied(name):
    check(VIEWS[name], a := random(160, 160))
    assert steps_of(VIEWS[name], a) == ["cuBLAS"]


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a[::-1] @ a[:, ::-1],
        lambda a: a[::2, ::2] @ a[80:],
        lambda a: np.broadcast_to(a[0], a.shape) @ a,
        lambda a: np.lib.stride_tricks.sliding_window_view(a.ravel()[:400], 160) @ a,
        lambda a: (a @ a).T[1:] @ np.arange(160 * 160).reshape(160, 160),
    ],
)
def test_views_that_blas_cannot_take(function):
    check(function, random(160, 160))


def test_a_computed_factor_is_stored_once():
    def gram(a):
        centred = a - 1
        return centred.T @ centred

    assert steps_of(gram, random(200, 100)) == ["flat", "cuBLAS"]


def test_one_kernel_serves_many_sizes_and_layouts():
    kernel = rk.fuse(lambda a, b: a @ b + 1)
    for m, k, n in [
        (130, 150, 70),
        (131, 160, 90),
        (200, 101, 64),
        (3, 4, 5),
        (90, 300, 77),
        (64, 64, 256),
    ]:
        for flip in (np.asarray, np.asfortranarray):
            a, b = flip(random(m, k)), random(k, n)
            assert_close(kernel(rk.to_device(a), rk.to_device(b)), a @ b + 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, p, r: 1.5 * a @ p,
        lambda a, p, r: (a @ p, r @ a),
        lambda a, p, r: (a @ p) @ a,
        lambda a, p, r: np.maximum(r @ np.exp(a / 9) + p, 0),
    ],
)
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
def test_a_matrix_is_read_once_for_its_vectors(function, layout):
    kernel = check(function, layout(random(600, 511)), random(511), random(600))
    large = layout(np.empty((9000, 1024))), np.empty(1024), np.empty(9000)
    assert kernel.explain(*large).bytes_moved < 1.3 * large[0].nbytes


def test_other_spellings():
    a, b = random(5, 6), random(6, 7)
    x, y = rk.to_device(a), rk.to_device(b)
    for result in (
        x @ y,
        np.dot(x, y),
        x.dot(y),
        np.einsum("ij,jk", x, y),
        rk.apply("a @ b", [x, y]),
    ):
        assert isinstance(result, rk.DeviceArray)
        assert_close(result, a @ b)
    assert_close(rk.apply("np.outer(a, b)", [a, b]), np.outer(a, b))
    assert_close(operator.imatmul(x, rk.to_device(b[:, :6])), a @ b[:, :6])


def test_lists():
    left, right = [random(size, 150) for size in (3, 130)], [random(150, 70)] * 2
    results = rk.fuse(lambda a, b: a @ b).foreach(left, right)
    assert_close(list(results), [a @ b for a, b in zip(left, right, strict=True)])


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a @ a,
        lambda a: a @ 2,
        lambda a: a[0] @ a[:, 0],
        lambda a: np.dot(a, a),
        lambda a: np.stack([a] * 2) @ np.stack([a.T] * 3),
        lambda a: np.vdot(a, a[0]),
        lambda a: np.tensordot(a, a, ([0], [1])),
        lambda a: np.einsum("ij,jk", a, a),
        lambda a: np.einsum("ii", a),
        lambda a: np.einsum("ii->i", a),
        lambda a: np.einsum("ijk", a),
        lambda a: np.einsum("ij->ik", a),
        lambda a: np.einsum("...->", a),
        lambda a: np.einsum("i1", a),
        lambda a: np.cov(a[None]),
        lambda a: operator.imatmul(a, a.T[:, :1]),
    ],
)
def test_shapes_that_do_not_match(function):
    with pytest.raises(ValueError):  # noqa: PT011
        function(random(3, 4))
    with pytest.raises(ValueError) as error:  # noqa: PT011
        rk.fuse(function)(random(3, 4))
    assert isinstance(error.value, rk.Error)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("float64", (400, 22_001)), ("float32", (1100, 8200)), ("float16", (1400, 6003))],
)
def test_long_rows_and_columns_in_one_read(dtype, shape):
    def products(a, p, r):
        inner = a[1:, 1:]
        return a @ p, r @ a, (inner @ p[1:]) @ inner

    a, p, r = (random(*each, dtype=dtype) / 8 for each in (shape, shape[1:], shape[:1]))
    expected = tuple(x.astype(dtype) for x in products(*(x.astype("float64") for x in (a, p, r))))
    kernel = rk.fuse(products)
    assert_close(kernel(*map(rk.to_device, (a, p, r))), expected)
    assert "request_row" in kernel.source(a, p, r)
    both = rk.fuse(lambda a, p, r: (p @ a, a @ r))
    assert_close(both(*map(rk.to_device, (a.T, p, r))), expected[:2])
    assert len(both.explain(a.T, p, r).launches) == 2


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("float32", (1030, 8203)), ("float32", (1025, 20_001)), ("float16", (2101, 4099))],
)
def test_long_rows_of_an_odd_length(dtype, shape):
    def products(a, p, r):
        return 1.5 * a @ p + r, (a[1:, 1:] * p[1:]).max(1)

    a, p, r = (random(*each, dtype=dtype) / 8 for each in (shape, shape[1:], shape[:1]))
    expected = tuple(x.astype(dtype) for x in products(*(x.astype("float64") for x in (a, p, r))))
    kernel = rk.fuse(products)
    assert_close(kernel(*map(rk.to_device, (a, p, r))), expected)
    assert "request_row" in kernel.source(a, p, r)


def test_a_few_long_sums_are_shared_among_blocks():
    points = np.empty((1 << 22, 3), "float32")
    assert "resident" not in steps_of(lambda x: x.T @ x, points)
    check(lambda x: x.T @ x, random(1 << 17, 3))


def test_a_growing_slice_shares_a_few_kernels():
    def substituted(lower, x):
        for i in range(len(x)):
            x[i] -= lower[i, :i] @ x[:i]

    before = compiles()
    check(substituted, random(64, 64) / 8, random(64))
    assert compiles() - before < 25


def test_einsum_without_subscripts():
    with pytest.raises(TypeError, match="text first"):
        rk.einsum(random(3, 3), random(3, 3))
