"""Gradients of products, solvers and transforms, against torch's."""

from types import SimpleNamespace

import numpy as np
import pytest

import rtckern as rk
from tests.support.matrices import assert_close, positive_definite, random, well_conditioned

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("target", "small_products_call_blas")

OURS = SimpleNamespace(
    **{name: getattr(np, name) for name in ("einsum", "kron", "cov", "fft", "linalg", "tanh")},
    solve_lower=lambda a, b: rk.solve_triangular(a, b, lower=True),
)
TORCH = SimpleNamespace(
    **{name: getattr(torch, name) for name in ("einsum", "kron", "cov", "fft", "linalg", "tanh")},
    solve_lower=lambda a, b: torch.linalg.solve_triangular(a, b, upper=False),
)


def _check(function, *arrays):
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    result = function(TORCH, *leaves)
    upstream = random(*result.shape, dtype=result.detach().resolve_conj().numpy().dtype, seed=7)
    expected = torch.autograd.grad(result, leaves, torch.tensor(upstream))
    unary, binary = (lambda a: function(OURS, a)), (lambda a, b: function(OURS, a, b))
    gradients = rk.fuse(unary if len(arrays) == 1 else binary).grad()(*arrays, upstream)
    gradients = gradients if isinstance(gradients, tuple) else (gradients,)
    assert_close(gradients, tuple(gradient.resolve_conj().numpy() for gradient in expected))


PRODUCTS = {
    "vectors": (lambda m, a, b: a @ b, (9,), (9,)),
    "a matrix and a vector": (lambda m, a, b: m.tanh(0.1 * a @ b), (30, 20), (20,)),
    "large": (lambda m, a, b: m.tanh(a @ b / 100) @ b.T, (130, 150), (150, 70)),
    "broadcast": (lambda m, a, b: a @ b, (4, 1, 3, 5), (2, 5, 1)),
    "a large batch": (lambda m, a, b: (a @ b)[1:].sum(0), (6, 70, 60), (60, 50)),
    "einsum": (lambda m, a, b: m.einsum("iij,kj,kl->l", a, b, b), (3, 3, 4), (5, 4)),
    "a sum of one factor": (lambda m, a, b: m.einsum("ij,k->k", a, b), (3, 4), (5,)),
    "kron": (lambda m, a, b: m.kron(a, b), (2, 3), (4, 2)),
    "cov": (lambda m, a: m.cov(a), (4, 30)),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name, dtype):
    function, *shapes = PRODUCTS[name]
    _check(function, *(random(*shape, dtype=dtype, seed=n) for n, shape in enumerate(shapes)))


SOLVERS = {
    "inv": lambda m, a: m.linalg.inv(a),
    "det": lambda m, a: m.linalg.det(a),
    "slogdet": lambda m, a: m.linalg.slogdet(a)[0] * m.linalg.slogdet(a)[1],
    "solve": lambda m, a: m.linalg.solve(a, a.mT[..., :2] ** 2),
    "solve for a vector": lambda m, a: m.linalg.solve(a, a.reshape(-1)[: a.shape[-1]]),
    "cholesky": lambda m, a: m.linalg.cholesky(a @ a.mT.conj()),
    "solve_triangular": lambda m, a: m.solve_lower(a @ a.mT.conj(), a[..., :2]),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(5, 3, 3), (7, 7), (2, 6, 6)], ids=str)
@pytest.mark.parametrize("name", SOLVERS)
def test_solvers(name, shape, dtype):
    _check(SOLVERS[name], well_conditioned(*shape, dtype=dtype))


@pytest.mark.parametrize("size", [3, 6])
def test_choleskys_gradient_is_symmetric(size):
    _check(lambda m, a: m.linalg.cholesky(a), positive_definite(size, size, dtype="float32"))


def test_the_determinant_of_a_singular_matrix():
    determinant = rk.fuse(lambda a: np.linalg.det(a)).grad()
    assert_close(determinant(np.array([[1.0, 2], [2, 4]]), 1.0), np.array([[4.0, -2], [-2, 1]]))
    with pytest.raises(np.linalg.LinAlgError, match="no gradient"):
        determinant(np.zeros((5, 5)), 1.0)


TRANSFORMS = {
    "fft": lambda m, x: m.fft.fft(x, 11, 0),
    "ifft2": lambda m, x: m.fft.ifft2(x, norm="ortho"),
    "rfft": lambda m, x: m.fft.rfft(x.real),
    "rfft of an odd length": lambda m, x: m.fft.rfft(x.real, 5, 1),
    "rfftn": lambda m, x: m.fft.rfftn(x.imag),
    "irfft": lambda m, x: m.fft.irfft(x),
    "irfft of an odd length": lambda m, x: m.fft.irfft(x, 7, 0),
    "irfft2": lambda m, x: m.fft.irfft2(x),
    "hfft": lambda m, x: m.fft.hfft(x),
    "a filter": lambda m, x: abs(m.fft.ifft(m.fft.fftshift(m.fft.fft(x.real)) * x)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name):
    _check(TRANSFORMS[name], random(4, 5, 6, dtype="complex128"))


@pytest.mark.parametrize("name", ["qr", "eigh", "svd"])
def test_a_decomposition_has_none(name):
    with pytest.raises(TypeError, match=f"{name} has no gradient"):
        rk.fuse(lambda a: getattr(np.linalg, name)(a)[0].sum()).grad()(random(5, 5), 1.0)


def _loss(m, a, b):
    return (m.linalg.solve(a, m.tanh(a @ b / 50)) * abs(m.fft.fft(b))).sum()


@pytest.mark.parametrize("size", [3, 110])
def test_autograd_to_the_second_order(target, size):
    a, b = (
        torch.tensor(array, device=target, requires_grad=True)
        for array in (well_conditioned(size, size), random(size, size))
    )

    def derivatives(loss):
        first = torch.autograd.grad(loss, (a, b), create_graph=True)
        second = torch.autograd.grad(sum((each**2).sum() for each in first), (a, b))
        return [each.detach().cpu().numpy() for each in (*first, *second)]

    assert_close(
        derivatives(rk.fuse(lambda a, b: _loss(OURS, a, b))(a, b)), derivatives(_loss(TORCH, a, b))
    )
