"""Seeded programs in which products, solvers and transforms meet views and writes."""

import random as chance

import numpy as np
import pytest

from tests.support.matrices import check, random

pytestmark = pytest.mark.usefixtures("target", "small_products_call_blas")

# `M` stands for a square matrix and `V` for a vector. No form makes an error grow much.
MATRICES = """M @ M / n; M.T; M[::-1]; M + M; np.tanh(M); M * V; np.outer(V, V); M.copy()
    np.einsum('ji,jk->ki', M, M) / n; np.linalg.solve(np.tanh(M) + 2 * n * np.eye(n), M)
    np.linalg.inv(np.sin(M) / n / 2 + np.eye(n)); np.fft.fft2(M).real / n; np.roll(M, 1, 0)
    np.fft.irfft(np.fft.rfft(M, axis=0), n, 0); np.linalg.cholesky(np.cov(M) + np.eye(n))
    M - M.mean(0); np.broadcast_to(V, (n, n)); np.where(M > 0, M, V)"""
VECTORS = """M @ V / n; V @ M / n; M[1]; M[:, -1]; M.sum(1) / n; np.diagonal(M); V * (V @ V) / n
    np.fft.ifft(V).imag; np.linalg.eigvalsh(np.tanh(M)); V[::-1]; np.linalg.svdvals(M) / n"""
STATEMENTS = """X = M.copy(); X[...] = M; X += M; X[1] = V; X[:, 0] -= V; X @= M / n; v[:] = V
    X.T[1:] = M[:-1]; np.matmul(M / n, M, out=X); X = np.tanh(M @ M); v = v + V; X = X.T"""


def _forms(text):
    return [form.strip() for line in text.splitlines() for form in line.split(";")]


def _filled(form, pick, depth):
    def part(letter):
        if letter == "X":
            return pick("abc")
        if letter not in "MV":
            return letter
        if depth == 0 or pick([True, False, False]):
            return pick("abc") if letter == "M" else "v"
        return f"({_filled(pick(_forms(MATRICES if letter == 'M' else VECTORS)), pick, depth - 1)})"

    return "".join(map(part, form))


def _program(seed):
    pick = chance.Random(seed).choice
    lines = [_filled(pick(_forms(STATEMENTS)), pick, 2) for _ in range(4)]
    results = f"{_filled('M + 0, V + 0', pick, 2)}, a + b + c"
    return "\n    ".join(["def program(a, b, c, v):", "n = len(v)", *lines, f"return {results}"])


@pytest.mark.parametrize("seed", range(24))
def test_random_programs(seed, tmp_path):
    path, names, size = tmp_path / "program.py", {"np": np}, (3, 7, 104)[seed % 3]
    path.write_text(_program(seed))
    exec(compile(path.read_text(), path, "exec"), names)
    a, b, c = (random(size, size, seed=number) for number in range(3))
    check(names["program"], a, b.T, c, random(size))
