"""Steps of the heat equation, in five spellings."""

import numpy as np


def _laplacian(p):
    return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * p[1:-1, 1:-1]


def rolled(u, steps):
    for _ in range(steps):
        around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
        u = u + 0.1 * (around - 4 * u)
    return u


def padded(u, steps):
    for _ in range(steps):
        u = u + 0.1 * _laplacian(np.pad(u, 1, "edge"))
    return u


def copied(u, steps):
    for _ in range(steps):
        old, u = u, u.copy()
        u[1:-1, 1:-1] += 0.1 * _laplacian(old)
    return u


def in_place(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.1 * _laplacian(u)
    return u


def swapped(u, steps):
    new = u.copy()
    for _ in range(steps):
        new[1:-1, 1:-1] = u[1:-1, 1:-1] + 0.1 * _laplacian(u)
        u, new = new, u
    return u
