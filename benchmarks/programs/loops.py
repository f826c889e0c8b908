"""Python's own loops, and recurrences."""

import numpy as np


def counted(x, steps):
    for step in range(steps):
        x = x * 0.5 + step
    return x


def sliced(x, steps):
    for step in range(steps):
        x[: 1 + step % len(x)] += 1
    return x


def tested(x, steps):
    for _ in range(steps):
        x = x + 1
        if x.sum() < 0:
            break
    return x


def transformed(x, steps):
    for _ in range(steps):
        x = np.fft.fft(x).real / len(x)
    return x


def transformed_and_tested(x, steps):
    for _ in range(steps):
        x = np.fft.fft(x).real / len(x)
        if x.sum() < 0:
            break
    return x


def down_columns(a, b):
    result, h = np.empty_like(b), np.zeros_like(b[0])
    for t in range(len(a)):
        h = a[t] * h + b[t]
        result[t] = h
    return result


def along_rows(a, b):
    result, h = np.empty_like(b), np.zeros_like(b[:, 0])
    for t in range(a.shape[1]):
        h = a[:, t] * h + b[:, t]
        result[:, t] = h
    return result


def tridiagonal(lower, diagonal, upper, right):
    ratios, x = np.empty_like(upper), np.empty_like(right)
    ratios[0], x[0] = upper[0] / diagonal[0], right[0] / diagonal[0]
    for k in range(1, len(x)):
        pivot = diagonal[k] - lower[k] * ratios[k - 1]
        ratios[k] = upper[k] / pivot
        x[k] = (right[k] - lower[k] * x[k - 1]) / pivot
    for k in range(len(x) - 2, -1, -1):
        x[k] -= ratios[k] * x[k + 1]
    return x


def _affine(before, after):
    return before[0] * after[0], after[0] * before[1] + after[1]


def scanned(m, a, b, axis=1):
    """Compute what `along_rows` or `down_columns` does, as an associative scan."""
    return m.associative_scan(_affine, (a, b), axis=axis)[1]


def heat_misfit(u, conductivity, steps):
    u = u.copy()
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += conductivity[1:-1, 1:-1] * (around - 4 * u[1:-1, 1:-1])
    return ((u - 0.5) ** 2).sum()
