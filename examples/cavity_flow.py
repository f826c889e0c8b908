"""Run the flow in a square with a sliding lid until it is steady, and draw it in cavity_flow.png.

The solver is plain NumPy. The whole loop stays on the device, and so does its convergence test.
Pass a number of points a side, such as 257, for a finer grid.
"""

import sys

import matplotlib.figure
import numpy as np

import rtckern as rk

POINTS = int(sys.argv[1]) if sys.argv[1:] else 65
REYNOLDS = 100
STRONGEST_STREAM = -0.1034  # at this Reynolds number (Ghia, Ghia and Shin, 1982)


def neighbours(field):
    """Return the points above, below, right and left of each inner one."""
    return field[2:, 1:-1], field[:-2, 1:-1], field[1:-1, 2:], field[1:-1, :-2]


@rk.fuse
def settle(stream, vorticity, tolerance, most_steps):
    h = 1 / (len(stream) - 1)
    dt = min(0.1 * h * h * REYNOLDS, 0.25 * h)
    changes = np.zeros(most_steps)
    for step in range(most_steps):
        for _ in range(4):
            stream[1:-1, 1:-1] = 0.25 * (sum(neighbours(stream)) + h * h * vorticity[1:-1, 1:-1])

        # The fluid sticks to the walls, and the top one moves at unit speed.
        vorticity[0], vorticity[-1] = -2 * stream[1] / h**2, -2 * (stream[-2] + h) / h**2
        vorticity[:, 0], vorticity[:, -1] = -2 * stream[:, 1] / h**2, -2 * stream[:, -2] / h**2

        above, below, right, left = neighbours(stream)
        u, v = (above - below) / (2 * h), (left - right) / (2 * h)
        above, below, right, left = neighbours(vorticity)
        carried = (u * (right - left) + v * (above - below)) / (2 * h)
        spread = (above + below + right + left - 4 * vorticity[1:-1, 1:-1]) / (h**2 * REYNOLDS)
        vorticity[1:-1, 1:-1] += dt * (spread - carried)

        changes[step] = np.abs(spread - carried).max()
        if changes[step] < tolerance:
            break
    return step + 1, changes


stream, vorticity = np.zeros((2, POINTS, POINTS))
steps, changes = settle(stream, vorticity, 1e-4, 40 * POINTS**2)
print(f"steady after {steps:,} steps; the stream function's least value is {stream.min():.4f}")
assert changes[steps - 1] < 1e-4
assert abs(stream.min() / STRONGEST_STREAM - 1) < 0.02

figure = matplotlib.figure.Figure(figsize=(10, 4.5), layout="constrained")
flow, history = figure.subplots(1, 2)
levels = [*np.linspace(stream.min(), -1e-3, 12), -1e-5, 1e-7, 1e-6, 1e-5]
flow.contour(stream, levels, extent=(0, 1, 0, 1), linestyles="solid")
flow.set(title=f"Streamlines at Re = {REYNOLDS}", aspect="equal")
history.semilogy(changes[:steps])
history.set(title="The vorticity's greatest rate of change", xlabel="step")
figure.savefig("cavity_flow.png")
