"""Calls on JAX's tracers, against the same work in jax.numpy."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import BF16, assert_same, refused, run_python, sample

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture(autouse=True)
def _on_target(target):
    try:
        device = jax.devices(target)[0]
    except RuntimeError:
        pytest.skip("this JAX has no CUDA")
    with jax.default_device(device):
        yield


def arrays(*shapes, dtype="f4"):
    return [jnp.asarray(sample(shape, dtype, n)) for n, shape in enumerate(shapes)]


def assert_close(actual, expected, tolerance=2e-5):
    for result, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(result, wanted, tolerance, tolerance, strict=True)


def block(m, x, w, gain=None):
    y = x / m.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + 1e-6) * w
    y = m.roll(y, 1, 0) * np.float32([1, 2, 3, 4, 5, 6]) - y.mean(0)
    return y if gain is None else y * gain


ours = rk.fuse(lambda x, w, gain=None: block(np, x, w, gain))


def theirs(*operands):
    return block(jnp, *operands)


def loss(function):
    return lambda *operands: jnp.sin(function(*operands)).sum()


def scanned(function):
    def step(x, w):
        return function(x, w) / 4, x.sum()

    return lambda x, w: jax.lax.scan(step, x, jnp.stack([w, -w, w]))[0]


TRANSFORMS = {
    "jit": lambda f: f,
    "grad": lambda f: jax.grad(loss(f), (0, 1)),
    "grad of one": lambda f: jax.value_and_grad(loss(f), 1),
    "grad twice": lambda f: jax.grad(loss(jax.grad(loss(f))), (0, 1)),
    "vmap": lambda f: lambda x, w: jax.vmap(f, (None, 1))(x, jnp.stack([w, -w, w * w], 1)),
    "vmap twice": lambda f: (
        lambda x, w: jax.vmap(jax.vmap(f, (0, None)), (None, 0))(jnp.stack([x, -x]), x)
    ),
    "vmap of grad": lambda f: lambda x, w: jax.vmap(jax.grad(loss(f)), (None, 0))(x, x),
    "grad of vmap": lambda f: lambda x, w: jax.grad(loss(jax.vmap(f, (None, 0))), (0, 1))(x, x),
    "jacrev": jax.jacrev,
    "scan": scanned,
    "grad of scan": lambda f: jax.grad(loss(scanned(f)), (0, 1)),
    "checkpoint": lambda f: jax.grad(loss(jax.checkpoint(f))),
    "cond": lambda f: lambda x, w: jax.lax.cond(w[0] > 0, f, lambda x, w: -f(x, w), x, w),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name):
    with jax.enable_x64(True):
        operands = arrays((5, 6), (6,), dtype="f8")
        expected = jax.jit(TRANSFORMS[name](theirs))(*operands)
        assert_close(jax.jit(TRANSFORMS[name](ours))(*operands), expected, 1e-10)
        if name in ("grad", "vmap"):
            assert_close(TRANSFORMS[name](ours)(*operands), expected, 1e-10)


def test_a_call_is_one_custom_call_and_nothing_else():
    text = (
        jax.jit(lambda a, b: rk.apply("silu(a) * b", a, b))
        .lower(*arrays((8, 8), (8,)))
        .compile()
        .as_text()
    )
    assert text.count('custom_call_target="rtckern"') == 1
    assert " copy(" not in text
    assert "callback" not in text


def test_ops_settings_and_several_results():
    def function(x, i):
        return rk.softmax(x, axis=0), rk.split(x, 2), rk.take(x, i, 1), rk.argmax(x), rk.exp(x[:0])

    (x,), i = arrays((4, 6)), jnp.array([5, 0, -1])
    expected = jax.nn.softmax(x, 0), jnp.split(x, 2), x[:, i], x.argmax(), x[:0]
    assert_close(jax.jit(function)(x, i), expected)
    assert_close(
        jax.jit(lambda x: rk.add(x, np.float32([[1], [2], [3], [4]])))(x),
        x + jnp.arange(1, 5)[:, None],
    )


def test_scratch_memory_comes_from_xla():
    x = sample((3000, 700), "i4")
    assert_same(
        jax.jit(lambda a: rk.apply("x - amax(x) + amin(x, 0)", a))(x), x - x.max() + x.min(0)
    )


def test_weak_types_are_weak_and_results_follow_x64():
    (x,) = arrays((9,), dtype=BF16)
    scaled = jax.jit(lambda x, s: rk.apply("x * (1 - s)", x, s))
    assert_same(scaled(x, 0.5), np.asarray(x / 2))
    assert scaled(x, jnp.float32(0.5)).dtype == jnp.float32
    assert_close(jax.grad(lambda s: scaled(x.astype("f4"), s).sum())(0.5), -x.astype("f4").sum())
    assert_close(jax.jit(lambda s: rk.mul(s, 2))(0.25), jnp.float32(0.5))
    for is_wide, dtype in ((False, "f4"), (True, "f8")):
        with jax.enable_x64(is_wide):
            assert_same(
                jax.jit(lambda a: rk.div(a, 4))(np.int32([1, 2])), np.array([0.25, 0.5], dtype)
            )


def test_outputs_and_operands_without_a_gradient():
    def total(x, i):
        y, _, position = rk.apply("x[i] * 3, sqrt(x), argmax(x)", x, i)
        return y.sum() * (position + 1)

    actual = jax.jit(jax.grad(total))(jnp.array([-1.0, 4.0, 0.0]), jnp.array([0, 0, 2]))
    assert_same(actual, np.float32([12, 0, 6]))


def test_backward_keeps_only_what_it_reads():
    x, b, r = arrays((8, 16), (16,), (8, 16))
    _, backward = jax.vjp(lambda x, r: rk.apply("x * b + r", x, b, r), x, r)
    assert [leaf.shape for leaf in jax.tree.leaves(backward)] == [b.shape]
    assert_close(backward(r), (r * b, r))


def test_seeds_are_operands():
    x, keys = jnp.ones(2000), jax.random.split(jax.random.key(0), 3)
    seeds = jax.vmap(jax.random.bits)(keys)

    def dropped(x, seed):
        return rk.dropout(x, 0.5, seed=seed)

    actual = jax.jit(jax.vmap(dropped, (None, 0)))(x, seeds)
    assert_same(actual, np.stack([dropped(np.asarray(x), int(seed)) for seed in seeds]))
    assert_same(jax.jit(jax.grad(lambda x: dropped(x, seeds[0]).sum()))(x), np.asarray(actual[0]))
    with refused(TypeError, "same in every run"):
        jax.jit(lambda x: rk.dropout(x, 0.5))(x)


def test_what_is_refused_by_name():
    (x,) = arrays((3,))
    for kind, match, function in (
        (ValueError, "immutable", lambda a: rk.exp(a, out=a)),
        (ValueError, "immutable", rk.fuse(lambda a: a.fill(1))),
        (ValueError, "do not broadcast", lambda a: rk.add(a, a[1:])),
        (TypeError, "DeviceArray, which JAX cannot trace", lambda a: rk.add(a, rk.empty(3))),
        (TypeError, "tracer", rk.to_device),
        (RuntimeError, "did not compile", rk.define("broken_in_jit", "x", "x +* nothing")),
    ):
        with refused(kind, match):
            jax.jit(lambda a, function=function: function(a))(x)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(rk.exp, (x,), (x,))


def test_a_kernel_is_a_function_to_jit():
    x, w = arrays((5, 6), (6,))
    assert_close(jax.jit(ours)(x, w, 2.0), theirs(x, w, 2.0))
    assert_close(jax.jit(rk.tanh)(x), jnp.tanh(x))


@pytest.mark.slow
def test_several_devices():
    run_python(
        """
        import jax, jax.numpy as jnp
        from jax.sharding import NamedSharding, PartitionSpec as P
        mesh = jax.make_mesh((4,), ("rows",), (jax.sharding.AxisType.Auto,))
        x, w = jnp.arange(48.0).reshape(8, 6) / 48, jnp.arange(6.0)

        def gradients(softmax):
            each = jax.shard_map(
                softmax, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows")
            )
            return jax.jit(jax.value_and_grad(lambda *it: jnp.sin(each(*it)).sum(), (0, 1)))(x, w)

        found = gradients(rk.fuse("softmax(x * w)")), jax.jit(lambda it: rk.softmax(it, 0))(
            jax.device_put(x, NamedSharding(mesh, P("rows")))
        )
        expected = gradients(lambda x, w: jax.nn.softmax(x * w)), jax.nn.softmax(x, 0)
        jax.tree.map(lambda *it: np.testing.assert_allclose(*it, 1e-5, 1e-6), found, expected)
        """,
        JAX_PLATFORMS="cpu",
        XLA_FLAGS="--xla_force_host_platform_device_count=4",
    )


def test_a_float_that_changes_adds_no_callback():
    from rtckern.interop.jax import xla_ffi

    kernel, [x] = rk.fuse("tanh(x * s)"), arrays(4)
    counts = []
    for scale in (1.5, 2.5, 3.5, 4.5):
        actual = jax.grad(lambda x, scale=scale: kernel(x, scale).sum())(x)
        assert_close(actual, scale / jnp.cosh(x * scale) ** 2)
        counts.append(len(xla_ffi._callbacks))
    assert len(set(counts)) == 1


def test_a_fresh_seed_is_refused_though_no_operand_is_traced():
    with refused(TypeError, "seed"):
        jax.jit(lambda x: x + rk.dropout(np.ones(3), 0.5))(jnp.ones(3))


@pytest.mark.slow
def test_a_gradient_under_a_mesh_with_explicit_axes():
    done = run_python(
        """
        import jax, jax.numpy as jnp
        from jax.sharding import AxisType, PartitionSpec

        def gradients(function):
            return jax.jit(jax.grad(lambda x, w: function(x, w).sum(), (0, 1)))(x, w)

        with jax.set_mesh(jax.make_mesh((2,), ("rows",), axis_types=(AxisType.Explicit,))):
            x, w = jax.device_put(jnp.ones((4, 3)), PartitionSpec("rows")), jnp.ones(3)
            ours = gradients(rk.fuse("tanh(x * w)"))
            theirs = gradients(lambda x, w: jnp.tanh(x * w))
            print(*(np.allclose(*pair) for pair in zip(ours, theirs)))
        """,
        JAX_PLATFORMS="cpu",
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
    )
    assert done.stdout == "True True\n"


def test_a_gradient_at_a_numpy_array():
    x, kernel = np.linspace(0, 1, 7, dtype="float32"), rk.fuse(lambda x: x * x)
    np.testing.assert_array_equal(jax.grad(lambda x: kernel(x).sum())(x), 2 * x)
