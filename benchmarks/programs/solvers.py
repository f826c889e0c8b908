"""Solvers and image pipelines, written as their users would write them in NumPy.

Each takes its arrays and then a count of steps. The held-out ones had no part in the tuning.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


def heat(u, steps):
    for _ in range(steps):
        un = u.copy()
        around = un[2:, 1:-1] + un[:-2, 1:-1] + un[1:-1, 2:] + un[1:-1, :-2]
        u[1:-1, 1:-1] = un[1:-1, 1:-1] + 0.2 * (around - 4 * un[1:-1, 1:-1])


def poisson(p, b, steps):
    dx2, dy2 = 0.01, 0.02
    for _ in range(steps):
        pn = p.copy()
        sideways, upright = pn[1:-1, 2:] + pn[1:-1, :-2], pn[2:, 1:-1] + pn[:-2, 1:-1]
        p[1:-1, 1:-1] = (sideways * dy2 + upright * dx2 - b[1:-1, 1:-1] * dx2 * dy2) / (
            2 * (dx2 + dy2)
        )
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0


def _periodic_laplacian(z):
    return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z


def gray_scott(u, v, steps):
    for _ in range(steps):
        reaction = u * v * v
        u, v = (
            u + (0.16 * _periodic_laplacian(u) - reaction + 0.035 * (1 - u)),
            v + (0.08 * _periodic_laplacian(v) + reaction - 0.095 * v),
        )
    return u, v


def heat_3d(u, steps):
    for _ in range(steps):
        around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        around = around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        u[1:-1, 1:-1, 1:-1] += 0.1 * (around - 6 * u[1:-1, 1:-1, 1:-1])


def yee(ex, ey, ez, hx, hy, hz, steps):
    for _ in range(steps):
        hx[:, :-1, :-1] -= 0.5 * (np.diff(ez[:, :, :-1], axis=1) - np.diff(ey[:, :-1], axis=2))
        hy[:-1, :, :-1] -= 0.5 * (np.diff(ex[:-1], axis=2) - np.diff(ez[:, :, :-1], axis=0))
        hz[:-1, :-1, :] -= 0.5 * (np.diff(ey[:, :-1], axis=0) - np.diff(ex[:-1], axis=1))
        ex[:, 1:, 1:] += 0.5 * (np.diff(hz[:, :, 1:], axis=1) - np.diff(hy[:, 1:], axis=2))
        ey[1:, :, 1:] += 0.5 * (np.diff(hx[1:], axis=2) - np.diff(hz[:, :, 1:], axis=0))
        ez[1:, 1:, :] += 0.5 * (np.diff(hy[:, 1:], axis=0) - np.diff(hx[1:], axis=1))


def _blurred(x):
    x = 0.25 * (x[:-2] + x[2:]) + 0.5 * x[1:-1]
    return 0.25 * (x[:, :-2] + x[:, 2:]) + 0.5 * x[:, 1:-1]


def _binomial(x):
    x = 0.0625 * (x[:-4] + x[4:]) + 0.25 * (x[1:-3] + x[3:-1]) + 0.375 * x[2:-2]
    return 0.0625 * (x[:, :-4] + x[:, 4:]) + 0.25 * (x[:, 1:-3] + x[:, 3:-1]) + 0.375 * x[:, 2:-2]


def _corners(image, blurred):
    gx, gy = image[1:-1, 2:] - image[1:-1, :-2], image[2:, 1:-1] - image[:-2, 1:-1]
    xx, yy, xy = blurred(gx * gx), blurred(gy * gy), blurred(gx * gy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def harris_3_taps(image, steps):
    return _corners(image, _blurred)


def harris_5_taps(image, steps):
    return _corners(image, _binomial)


def heat_to_convergence(u, steps):
    for step in range(steps):
        old = u.copy()
        u[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
        if np.abs(u - old).max() < 1e-12:
            return step
    return steps


def swapped_jacobi(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])
        a, b = b, a


def runge_kutta_heat(u, steps):
    for _ in range(steps):
        k1 = 0.1 * _periodic_laplacian(u)
        k2 = 0.1 * _periodic_laplacian(u + 0.5 * k1)
        k3 = 0.1 * _periodic_laplacian(u + 0.5 * k2)
        k4 = 0.1 * _periodic_laplacian(u + k3)
        u = u + (k1 + 2 * k2 + 2 * k3 + k4) * (1 / 6)
    return u


def acoustic_wave(u, before, speed, steps):
    for step in range(steps):
        centre = u[2:-2, 2:-2]
        near = u[1:-3, 2:-2] + u[3:-1, 2:-2] + u[2:-2, 1:-3] + u[2:-2, 3:-1]
        far = u[:-4, 2:-2] + u[4:, 2:-2] + u[2:-2, :-4] + u[2:-2, 4:]
        curvature = (4 / 3) * near - (1 / 12) * far - 5 * centre
        after = np.zeros_like(u)
        after[2:-2, 2:-2] = 2 * centre - before[2:-2, 2:-2] + 0.1 * speed[2:-2, 2:-2] * curvature
        after[20, 30] += 0.01 * step
        before, u = u, after
    return u, before


def shallow_water(h, u, v, steps):
    for _ in range(steps):
        u[:, 1:] -= 0.01 * (h[:, 1:] - h[:, :-1])
        v[1:] -= 0.01 * (h[1:] - h[:-1])
        east = u[:, 1:] * np.where(u[:, 1:] > 0, h[:, :-1], h[:, 1:])
        north = v[1:] * np.where(v[1:] > 0, h[:-1], h[1:])
        h[1:-1, 1:-1] -= 0.01 * (np.diff(east[1:-1], axis=1) + np.diff(north[:, 1:-1], axis=0))


def cahn_hilliard(c, steps):
    for _ in range(steps):
        potential = c * c * c - c - 0.5 * _periodic_laplacian(c)
        c = c + 0.01 * _periodic_laplacian(potential)
    return c


def total_variation(image, px, py, steps):
    for _ in range(steps):
        smooth = image + 0.1 * (px - np.roll(px, 1, 1) + py - np.roll(py, 1, 0))
        gx, gy = np.roll(smooth, -1, 1) - smooth, np.roll(smooth, -1, 0) - smooth
        scale = np.maximum(1, np.abs(px + gx) + np.abs(py + gy))
        px, py = (px + gx) / scale, (py + gy) / scale
    return px, py


def _neighbourhood(x, choose):
    x = np.pad(x, 1, "edge")
    x = choose(choose(x[:-2], x[1:-1]), x[2:])
    return choose(choose(x[:, :-2], x[:, 1:-1]), x[:, 2:])


def top_hat(image, steps):
    return image - _neighbourhood(_neighbourhood(image, np.minimum), np.maximum)


def unsharp_colours(image, steps):
    soft = _blurred(_blurred(image))
    return np.clip(1.5 * image[2:-2, 2:-2] - 0.5 * soft, 0, 1)


def burgers_1d(u, steps):
    for _ in range(steps):
        flux = 0.25 * (u[1:] ** 2 + u[:-1] ** 2) - 0.5 * (u[1:] - u[:-1])
        u[1:-1] -= 0.2 * (flux[1:] - flux[:-1])


class Solver(NamedTuple):
    function: Callable
    shape: tuple[int, ...]
    dtype: str
    steps: int
    passes: int  # the arrays that one step must read or write, with both counted
    is_held_out: bool = False

    @property
    def array_count(self):
        return self.function.__code__.co_argcount - 1


SOLVERS = [
    Solver(heat, (4096, 4096), "float64", 20, 2),
    Solver(poisson, (4096, 4096), "float64", 10, 3),
    Solver(gray_scott, (4096, 4096), "float64", 12, 4),
    Solver(heat_3d, (256, 256, 256), "float64", 12, 2),
    Solver(yee, (256, 256, 256), "float32", 1, 12),
    Solver(harris_3_taps, (8192, 8192), "float32", 1, 2),
    Solver(harris_5_taps, (8192, 8192), "float32", 1, 2),
    Solver(heat, (4096, 4096), "float64", 1, 2),
    Solver(heat, (4096, 4096), "float64", 500, 2),
    Solver(heat_to_convergence, (4096, 4096), "float64", 500, 2),
    Solver(swapped_jacobi, (4001, 4001), "float64", 20, 2),
    Solver(runge_kutta_heat, (8192, 4096), "float32", 1, 2),
    Solver(acoustic_wave, (6000, 6000), "float32", 12, 4, is_held_out=True),
    Solver(shallow_water, (4096, 4096), "float64", 8, 6, is_held_out=True),
    Solver(cahn_hilliard, (4096, 4096), "float64", 1, 2, is_held_out=True),
    Solver(total_variation, (4320, 7680), "float32", 12, 5, is_held_out=True),
    Solver(top_hat, (8000, 6000), "float32", 1, 2, is_held_out=True),
    Solver(unsharp_colours, (4000, 6000, 3), "float32", 1, 2, is_held_out=True),
    Solver(burgers_1d, (1 << 25,), "float64", 16, 2, is_held_out=True),
]
