"""Gradients through complex values are torch's, and under JAX they are JAX's."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import host, sample

torch = pytest.importorskip("torch")

_UNARY = """abs angle arccos arccosh arcsin arcsinh arctan arctanh conj cos cosh exp exp2 expm1
    imag log log10 log1p log2 real reciprocal sin sinh sqrt square tan tanh""".split()
# Each is a function of a namespace, a complex array and a real one.
FORMULAS = {
    **{name: lambda m, z, x, name=name: getattr(m, name)(z) * x for name in _UNARY},
    "sign": lambda m, z, x: getattr(m, "sgn", m.sign)(z * x),
    "arithmetic": lambda m, z, x: (z * z - x) / (z + 1j * x),
    "powers": lambda m, z, x: z**2.5 + z**x + x**z,
    "a real loss": lambda m, z, x: m.sum(m.abs(m.exp(1j * x) * z - 1) ** 2),
    "reductions": lambda m, z, x: z / m.sum(z * x, axis=1, keepdims=True) * m.prod(z, axis=0),
    "a variance": lambda m, z, x: m.var(z * x, axis=1, correction=0),
    "views": lambda m, z, x: m.cumsum(m.concatenate([z[:, ::2], x], axis=1), axis=1),
    "a choice": lambda m, z, x: m.where(x > 1, m.conj(z), x + 0j)[1:] + m.abs(z[1:]),
}


def operands():
    return sample((3, 4), "c16"), np.abs(sample((3, 4), "f8", 1)) + 0.1


@pytest.mark.parametrize("name", FORMULAS)
def test_as_torch(target, name):
    formula, tensors = FORMULAS[name], [torch.tensor(x, requires_grad=True) for x in operands()]
    result = formula(torch, *tensors)
    upstream = sample(tuple(result.shape), result.detach().resolve_conj().numpy().dtype, 2)
    expected = torch.autograd.grad(result, tensors, torch.tensor(upstream))
    gradients = rk.fuse(lambda z, x: formula(np, z, x)).grad()(*operands(), upstream)
    for gradient, wanted in zip(gradients, expected, strict=True):
        assert host(gradient).dtype == wanted.resolve_conj().numpy().dtype
        np.testing.assert_allclose(host(gradient), wanted.resolve_conj().numpy(), 1e-11, 1e-13)


def test_autograd_to_the_second_order(target):
    kernel = rk.fuse(lambda z, x: rk.complex(x, z.imag) * np.abs(z) * np.exp(z))
    tensors = [torch.tensor(x[0], requires_grad=True) for x in operands()]
    assert torch.autograd.gradcheck(kernel, tensors)
    assert torch.autograd.gradgradcheck(kernel, tensors)


def test_as_jax(target):
    jax = pytest.importorskip("jax")
    formula, arrays = FORMULAS["arithmetic"], [jax.numpy.asarray(x) for x in operands()]
    upstream = jax.numpy.asarray(sample((3, 4), "c8", 2)).astype(arrays[0].dtype)
    ours, theirs = (
        jax.vjp(function, *arrays)[1](upstream)
        for function in (rk.fuse(lambda z, x: formula(np, z, x)), lambda z, x: formula(None, z, x))
    )
    for gradient, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(gradient, wanted, 1e-4)
