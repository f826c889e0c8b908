"""An unchanged NumPy program: its time beside NumPy's, and where that time goes."""

import time

import numpy as np

import rtckern as rk


def relax(u, tolerance):
    """Let the heat of a plate's edges spread, until a step changes nothing by much."""
    for step in range(10_000):
        old = u.copy()
        u[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
        if np.abs(u - old).max() < tolerance:
            return step
    return -1


def hot_edged_plate():
    plate = np.zeros((512, 512))
    plate[0] = 100
    return plate


def timed(name, function):
    plate, start = hot_edged_plate(), time.perf_counter()
    steps = function(plate, 0.02)
    print(f"{name:32}{steps} steps in {1000 * (time.perf_counter() - start):7.1f} ms")
    return plate


fused = rk.fuse(relax)
expected = timed("NumPy", relax)
timed("rtckern, with its compile", fused)
np.testing.assert_array_equal(timed(f"rtckern, on {rk.default_device()}", fused), expected)
print(f"\n{fused.profile(hot_edged_plate(), 0.02)}\n")
print("Every bit of the result agrees with NumPy's.")
