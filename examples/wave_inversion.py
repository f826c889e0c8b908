"""Find a slow patch in a medium from the waves that cross it, and draw it in wave_inversion.png.

The solver is plain NumPy, and rtckern differentiates all its steps. The gradient keeps only
checkpoints, so its memory grows as the square root of their number.
"""

import matplotlib.figure
import numpy as np

import rtckern as rk

POINTS, STEPS, ROUNDS = 48, 1000, 25
COURANT = 0.12  # the points that a wave of unit speed crosses in a step
SOURCES = (3, 24), (24, 3), (44, 24), (24, 44)  # Each has a shot of its own.


def recorded(speed, sources, wavelet):
    """Return the waves along two lines near each pair of walls, at every step of every shot."""
    before, now = np.zeros_like(sources), np.zeros_like(sources)
    rows = np.zeros((len(wavelet), len(sources), 2, POINTS))
    columns = np.zeros_like(rows)
    for step in range(len(wavelet)):
        around = now[:, 2:, 1:-1] + now[:, :-2, 1:-1] + now[:, 1:-1, 2:] + now[:, 1:-1, :-2]
        pull = (COURANT * speed[1:-1, 1:-1]) ** 2 * (around - 4 * now[:, 1:-1, 1:-1])
        after = 1.997 * now - 0.997 * before + wavelet[step] * sources
        after[:, 1:-1, 1:-1] += pull
        before, now = now, after
        rows[step, :, 0], rows[step, :, 1] = now[:, 5], now[:, -6]
        columns[step, :, 0], columns[step, :, 1] = now[:, :, 5], now[:, :, -6]
    return rows, columns


@rk.fuse
def misfit(speed, sources, wavelet, seen_rows, seen_columns):
    rows, columns = recorded(speed, sources, wavelet)
    return ((rows - seen_rows) ** 2).sum() + ((columns - seen_columns) ** 2).sum()


y, x = np.indices((POINTS, POINTS))
truth = 1 - 0.15 * np.exp(-((x - 28) ** 2 + (y - 20) ** 2) / 40)
sources = np.array([(y == row) & (x == column) for row, column in SOURCES], float)
phase = ((np.arange(STEPS) - 130) / 35) ** 2
wavelet = (1 - 2 * phase) * np.exp(-phase)
survey = [rk.to_device(array) for array in (sources, wavelet, *recorded(truth, sources, wavelet))]

gradient_of = misfit.grad("speed")
is_free = (np.minimum(x, y) > 8) & (np.maximum(x, y) < POINTS - 9)  # away from the instruments
speed, momentum, misfits = np.ones_like(truth), 0, []
for number in range(ROUNDS):
    misfits.append(float(misfit(rk.to_device(speed), *survey)))
    gradient = gradient_of(rk.to_device(speed), *survey, 1.0).to_numpy() * is_free
    if number == 0:
        rate = 0.015 / np.abs(gradient).max()
    momentum = 0.7 * momentum + gradient
    speed -= rate * momentum

error = np.linalg.norm(speed - truth) / np.linalg.norm(1 - truth)
print(
    f"the misfit fell {misfits[0] / misfits[-1]:.0f} times, and {error:.0%} of the patch is missed"
)
assert error < 0.3

figure = matplotlib.figure.Figure(figsize=(12, 4), layout="constrained")
*maps, history = figure.subplots(1, 3)
for axes, title, image in zip(maps, ("The true speed", "As found"), (truth, speed), strict=True):
    axes.imshow(image, vmin=truth.min(), vmax=1)
    axes.set_title(title)
history.semilogy(misfits)
history.set(title="Misfit", xlabel="round")
figure.savefig("wave_inversion.png")
