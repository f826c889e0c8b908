"""The user's own ops."""

import pickle

import numpy as np
import pytest

import rtckern as rk
from rtckern import api, ops
from tests.support.helpers import assert_same, refused, run_python, sample

X = sample(50, "f4") * 3


@pytest.fixture(autouse=True)
def _forget_definitions():
    before = dict(ops.VISIBLE)
    yield
    ops.VISIBLE.clear()
    ops.VISIBLE.update(before)
    api.forget_names()


def define_softcap():
    grads = {
        "x": "1 - square(result / cap)",
        "cap": "tanh(x / cap) - x / cap * (1 - tanh(x / cap)**2)",
    }
    return rk.define("softcap", args=("x", "cap"), code="cap * tanh(x / cap)", grads=grads)


def test_it_works_like_a_builtin(target):
    softcap, expected = define_softcap(), 2 * np.tanh(X / 2)
    assert "softcap" in rk.list_ops()
    for result in (
        softcap(X, 2.0),
        rk.softcap(X, cap=2.0),
        rk.apply("softcap", [X, 2.0]),
        rk.apply("softcap(x, c)", X, 2.0),
        rk.fuse(lambda x, c: softcap(x, c))(X, 2.0),
    ):
        np.testing.assert_allclose(result, expected, rtol=1e-6, strict=True)
    assert softcap(X.astype("f2"), 2).dtype == np.float16
    assert softcap(X.astype("i4"), 2).dtype == np.float64


def test_gradients(target):
    define_softcap()
    x = X.astype("f8")
    ours = rk.fuse("softcap(x * x, c)").grad()(x, 3.0, x)
    for actual, expected in zip(
        ours, rk.fuse("c * tanh(x * x / c)", args="x, c").grad()(x, 3.0, x), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-13)
    rk.define("opaque", "x", "x")
    with refused(TypeError, "opaque has no derivative with respect to x"):
        rk.fuse("opaque(x)").grad()


def test_bodies_helpers_and_type_rules(target):
    steps = rk.define(
        "collatz",
        "n",
        "int count = 0;\r\nfor (; n > 1; ++count) n = following(n);  // ends at 1\r\nreturn count;",
        helpers="__device__ T following(T n) { return n % 2 ? 3 * n + 1 : n / 2; }",
        dtype="int16",
    )
    low = rk.define("low_bits", "a, b", "min(a, b) & 3; // no return here", dtype="promote")
    n = np.int32([1, 6, 27])
    first, second, third = rk.fuse(lambda n: (steps(n), steps(n.astype("int64")), low(n, 7)))(n)
    assert_same(first, np.int16([0, 8, 111]))
    assert_same(second, first)
    assert_same(third, np.minimum(n, 7) & 3)


@pytest.mark.parametrize("dtype", ["float", "promote"])
def test_a_path_without_a_return_does_not_compile(target, dtype):
    with pytest.raises(rk.CompileError, match=r"return|non-void"):
        rk.define("some", "x", "if (x > 0) return x;", dtype=dtype)(np.int8([-3, 3]))
    whole = rk.define("some", "x", "if (x > 0) return x; else return 0;", dtype=dtype)
    assert whole(np.int8([-3, 3])).tolist() == [0, 3]


@pytest.mark.parametrize("kind", ["", "int32 ", "bool "])
def test_an_output_that_is_left_unassigned_raises(target, kind):
    some = rk.define("some", "x", "y = x; if (x >= 0) z = x;", outputs=f"y, {kind}z")
    assert some(np.float32([0, 1]))[1].tolist() == [0, 1]
    with refused(ValueError, "leaves an output unassigned"):
        some(np.float32([0, -1]))


def test_a_users_own_definitions_win(target):
    helpers = "#define M_PI 3\nconst float NAN = 1;\n__device__ double abs(T z) { return z.re; }"
    z = sample(9, "c16")
    assert_same(rk.define("own", "z", "abs(z) + (M_PI + NAN)", helpers=helpers)(z), z.real + 4 + 0j)
    assert rk.compile("own", z).cubin


def test_complex_operands(target):
    z = sample(9, "c16")
    actual = rk.define("parts", "z", "T(abs(z), z.real() - z.imag())")(z)
    np.testing.assert_allclose(actual, abs(z) + 1j * (z.real - z.imag), rtol=1e-15)
    assert rk.compile("parts", z).cubin


def test_a_mistake_is_reported_at_the_users_line(target):
    broken = rk.define("broken", "x", "T y = x * 2;\nreturn y + nonsense;")
    for _ in range(3):
        with pytest.raises(rk.CompileError, match=r"broken[(:]2[):].*nonsense") as caught:
            broken(X)
    assert str(caught.value).endswith("\n\nbroken, line 2 | return y + nonsense;")
    assert len(str(caught.value).splitlines()) < 15
    assert "return y + nonsense;" in caught.value.source


def test_a_redefinition_never_runs_a_stale_kernel(target):
    rk.define("shift", "x", "x + 1")
    old = rk.fuse("shift(x)")
    assert_same(rk.apply("shift(x) * 1", X), X + 1)
    assert_same(rk.apply("shift", X), X + 1)
    new = rk.define("shift", "x", "x + 2")
    assert_same(rk.apply("shift(x) * 1", X), X + 2)
    assert_same(rk.apply("shift", X), X + 2)
    assert_same(rk.fuse(lambda x: new(old(x)))(X), X + 1 + 2)


def test_shadowing_warns_and_leaves_the_builtins_alone(target):
    with pytest.warns(UserWarning, match="'mul' now means your op"):
        rk.define("mul", "a, b", "a - b")
    assert_same(rk.apply("mul(x, 2)", X), X - 2)
    for result in (
        rk.apply("x * 2", X),
        rk.mul(X, 2),
        rk.rrelu_backward(X, 2),
        rk.to_device(X) * 2,
    ):
        assert_same(result, X * 2)


def test_names_that_rtckern_uses_inside_mean_nothing_special(target):
    names = ["rounded", "spread", "count", "sum_to", "just_below", "matrix_index"]
    for name in names:
        rk.define(name, "x", "floor(x + T(0.5))")
    for result in rk.apply(", ".join(f"{name}(x)" for name in names), X):
        assert_same(result, np.floor(X + 0.5))
    assert "quick_gelu" not in rk.source("rounded(gelu(x))", ["float16"])


def test_a_pickle_carries_the_definition(target, tmp_path):
    define_softcap()
    (tmp_path / "kernel").write_bytes(pickle.dumps(rk.fuse("softcap(x, 2.0)")))
    code = "import pickle; print(pickle.load(open('kernel', 'rb')).grad()(np.zeros(1), 1.0))"
    assert run_python(code, cwd=tmp_path).stdout == "[1.]\n"


@pytest.mark.parametrize(
    ("changes", "builtin", "match"),
    [
        ({"name": "my op"}, ValueError, "not a name"),
        ({"args": ("x", "x")}, ValueError, "twice"),
        ({"args": ("x", "out")}, ValueError, "rename"),
        ({"args": "T x, int x"}, ValueError, "a name twice"),
        ({"args": ["float32 *x"]}, ValueError, "is not a name"),
        ({"code": " "}, ValueError, "code must"),
        ({"dtype": "flaot"}, TypeError, "not a dtype"),
        ({"grads": {"z": "1"}}, ValueError, "'z' in grads"),
        ({"grads": {"x": "2 * xx"}}, ValueError, "did you mean 'x'"),
    ],
)
def test_bad_definitions(changes, builtin, match):
    with refused(builtin, match):
        rk.define(**{"name": "mine", "args": ("x",), "code": "x", **changes})
    assert "mine" not in rk.list_ops()


def test_each_operand_may_have_its_dtype(target):
    odd = rk.define("signed_by", "int32 count, x", "count % 2 ? x * T(sizeof(T)) : -x")
    count, x = np.int32([16_777_217, 16_777_216]), np.float32([1.5, 1.5])
    assert_same(odd(count, x), np.float32([6, -1.5]))
    assert_same(odd(3, x.astype("f8")), np.float64([12, 12]))
    same = rk.define("as_double", ["const uint8_t n", "double x"], "n + x", dtype="float32")
    assert_same(same(np.uint8([200]), np.float16([0.5])), np.float32([200.5]))
    with refused(TypeError, "count is declared int32"):
        odd(x, x)
    with refused(OverflowError, "int32"):
        odd(2**40, x)
    with refused(ValueError, "a dtype and a name"):
        rk.define("spaced", "int n x", "x")


def test_several_outputs(target):
    polar = rk.define(
        "polar",
        "x, y",
        "r = hypot(x, y); turn = NAN; is_left = x < 0; if (r == 0) return; turn = atan2(y, x)",
        outputs="r, turn, bool is_left",
        grads={"r": {"x": "x / r", "y": "y / result"}, "turn": {"x": "-y / r**2", "y": "x / r**2"}},
    )
    x, y = np.float32([3, -1, 0]), np.float32([4, 0, 0])
    r, turn, is_left = polar(x, y)
    assert_same(r, np.float32([5, 1, 0]))
    np.testing.assert_allclose(turn, [np.arctan2(4, 3), np.pi, np.nan], 1e-6)
    assert_same(is_left, x < 0)
    kernel = rk.fuse("r, turn, left = polar(x, y); where(left, r * turn, r)")
    assert kernel.source(x, y).count("::evaluate(") == 1
    actual = pickle.loads(pickle.dumps(kernel)).grad()(x[:2], y[:2], 1.0)
    np.testing.assert_allclose(actual, [[0.6, -np.pi], [0.8, -1]], 1e-6)
    spiral = rk.fuse(lambda x, y: rk.fori_loop(0, 2, lambda i, pair: polar(*pair)[:2], (x, y)))
    np.testing.assert_allclose(spiral(x, y)[0][:2], np.hypot(r, turn)[:2], 1e-6)
    with refused(ValueError, "rename the output"):
        rk.define("clash", "x", "x = 1", outputs="x")
    with refused(ValueError, "'x' in grads is not an output"):
        rk.define("flat", "x", "y = x", outputs="y", grads={"x": "1"})


def test_the_complex_type(target):
    z = np.complex64([1 + 2j, -0.5 + 0.1j])
    code = """
        T w = exp(z) / conj(z) + 2 / z + pow(z, 2) + pow(z, z);
        w += sqrt(z) * norm(z); w *= 2; w /= T(z.im, z.re);
        return w + log(z) + sin(z) * cosh(z) - T(arg(z), abs(z)) + real(z) * z.imag();
    """
    w = np.exp(z) / z.conj() + 2 / z + z**2 + z**z + np.sqrt(z) * abs(z) ** 2
    expected = 2 * w / (z.imag + 1j * z.real) + np.log(z) + np.sin(z) * np.cosh(z)
    expected += z.real * z.imag - (np.angle(z) + 1j * abs(z))
    np.testing.assert_allclose(rk.define("tour", "z", code)(z), expected, 1e-5)
    phasor = rk.define("phasor", "x", "exp(Complex<T>(0, x))", dtype="complex64")
    np.testing.assert_allclose(phasor(z.real), np.exp(1j * z.real), 1e-6)
    helper = "__device__ T conj(T z) { return z; }"
    assert_same(rk.define("shadowed", "z", "conj(z)", helpers=helper)(z), z)
