"""JAX's arrays."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import BF16, assert_same, on_device, refused, run_python, sample
from tests.support.norms import check_layer_norm, layer_norm

jax = pytest.importorskip("jax")


@pytest.fixture
def place(target):
    try:
        device = jax.devices(target)[0]
    except RuntimeError:
        pytest.skip("this JAX has no CUDA")
    return lambda array: jax.device_put(array, device)


@pytest.mark.parametrize("dtype", [np.dtype("f4"), BF16, np.dtype("i4")], ids=str)
def test_arrays_in_and_out(place, dtype):
    x = sample((5, 7), dtype)
    moved = place(x)
    total, positive, none = rk.apply("x + x, x > 0, e", moved, moved[:0])
    assert isinstance(total, jax.Array)
    assert total.devices() == none.devices() == moved.devices()
    assert_same(total * 1, x + x)
    assert_same(positive, x > 0)


def test_a_64_bit_result_stays_64_bit(place):
    x = np.int32([1, 2])
    assert_same(rk.div(place(x), 3), x / 3)


def test_what_is_refused(place):
    x = place(np.ones(3, "f4"))
    with refused(ValueError, "immutable"):
        rk.exp(x, out=x)
    x.delete()
    with refused(ValueError, "deleted"):
        rk.exp(x)


def test_a_concrete_array_inside_jit(place):
    values = np.arange(4, dtype="f4")
    x = place(values)
    # The second call needs the data of the first one's result.
    function = jax.jit(lambda a: a + rk.add(rk.mul(x, 2), 1))
    assert_same(function(x), 3 * values + 1)


def test_jax_takes_a_device_array(place):
    x = sample((4, 6), BF16)
    assert_same(jax.dlpack.from_dlpack(on_device(x)), x)


def test_layer_norm_forward_and_backward(place):
    check_layer_norm(rk.fuse(layer_norm), place, np.asarray, dtype="f4")


def test_an_array_cannot_be_assigned_to(target):
    with refused(ValueError, "immutable"):
        rk.fuse(lambda x: x.fill(1))(jax.numpy.zeros(3))


def test_a_host_result_lies_where_its_operand_does(target):
    run_python(
        """
        import jax
        second = jax.devices()[1]
        pinned = jax.sharding.SingleDeviceSharding(second, memory_kind="pinned_host")
        for place in (None, second, pinned):
            x = jax.device_put(np.ones(4, "f4"), place)
            result = rk.exp(x)
            assert (result.sharding, result.committed) == (x.sharding, place is not None)
        """,
        JAX_PLATFORMS="cpu",
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
    )


def test_an_old_jax_is_named(monkeypatch):
    x = jax.numpy.ones(3)
    monkeypatch.setattr(jax, "__version_info__", (0, 7, 2))
    with refused(RuntimeError, "needs 0.8 or later"):
        rk.exp(x)
    monkeypatch.setattr(jax, "__version_info__", (0, 9, 2))
    with refused(RuntimeError, "needs JAX 0.10 or later"):
        jax.jit(rk.exp)(x)
