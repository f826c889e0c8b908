"""Looping programs of the usual kinds, each with arguments that are long enough not to unroll."""

import math

import numpy as np

PROGRAMS = {}

_RANDOM = np.random.default_rng(0)


def floats(*shape, dtype="f8"):
    return _RANDOM.uniform(0.1, 1, shape).astype(dtype)


def integers(high, *shape, dtype="i8"):
    return _RANDOM.integers(0, high, shape).astype(dtype)


def dominant(size):
    return floats(size, size) + size * np.eye(size)


def program(*arguments):
    def add(function):
        PROGRAMS[function.__name__] = function, arguments
        return function

    return add


@program(floats(70, 45), floats(50, 45))
def distances(x, y):
    result = np.empty((len(x), len(y)))
    for i in range(len(x)):
        for j in range(len(y)):
            total = 0
            for k in range(x.shape[1]):
                total += (x[i, k] - y[j, k]) ** 2
            result[i, j] = math.sqrt(total)
    return result


@program(floats(3, 38, 42), floats(5, 5, 9))
def correlate(images, filters):
    rows, columns = images.shape[1] - 4, images.shape[2] - 4
    result = np.empty((len(images), rows, columns, filters.shape[2]))
    for i in range(rows):
        for j in range(columns):
            result[:, i, j] = (images[:, i : i + 5, j : j + 5, None] * filters).sum((1, 2))
    return result


@program(floats(45, 37), floats(45, 45))
def lower_gram(x, result):
    for i in range(len(x)):
        for k in range(x.shape[1]):
            result[i, : i + 1] += x[i, k] * x[: i + 1, k]


@program(floats(37, 45))
def upper_gram(x):
    result = np.zeros((45, 45))
    for i in range(x.shape[1]):
        result[i, i:] = x[:, i] @ x[:, i:]
    return result


@program(np.cumsum(integers(5, 61)), integers(40, 400, dtype="i4"), floats(400), floats(40))
def sparse_product(starts, columns, values, x):
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        part = slice(starts[row], starts[row + 1])
        y[row] = values[part] @ x[columns[part]]
    return y


@program(floats(500), integers(7, 500))
def totals_by_label(x, labels):
    totals, counts, largest = np.zeros(7), np.zeros(7, int), x[0]
    for i in range(len(x)):
        totals[labels[i]] += x[i]
        counts[labels[i]] += 1
        if x[i] > largest:
            largest = x[i]
    return totals, counts, largest


@program(floats(90))
def shift_left(x):
    for i in range(len(x) - 3):
        x[i] = x[i + 1] + x[i + 3]


@program(floats(75, 70, dtype="f4"), floats(75, 70, dtype="f4"))
def gated_down_columns(a, b):
    result, h = np.empty_like(b), 0.0
    for t in range(len(a)):
        h = a[t] * h + b[t]
        result[t] = h
    return result, h


@program(floats(70, 75), 0.5, -0.25)
def filter_along_rows(x, first, second):
    y = np.zeros_like(x)
    for t in range(2, x.shape[1]):
        y[:, t] = x[:, t] - x[:, t - 1] + first * y[:, t - 1] + second * y[:, t - 2]
    for t in reversed(range(x.shape[1] - 1)):
        y[:, t] += first * y[:, t + 1]
    return y


@program(floats(40, 6, 11), floats(40, 6, 11) + 3, floats(40, 6, 11), floats(40, 6, 11))
def tridiagonal(lower, diagonal, upper, x):
    for k in range(1, len(x)):
        factor = lower[k] / diagonal[k - 1]
        diagonal[k] -= factor * upper[k - 1]
        x[k] -= factor * x[k - 1]
    x[-1] /= diagonal[-1]
    for k in range(len(x) - 2, -1, -1):
        x[k] = (x[k] - upper[k] * x[k + 1]) / diagonal[k]


@program(integers(4, 50), integers(4, 41))
def edit_distance(a, b):
    table = np.add.outer(np.arange(len(a) + 1), np.arange(len(b) + 1))
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            change = 0 if a[i - 1] == b[j - 1] else 1
            table[i][j] = min(
                table[i - 1][j] + 1, table[i][j - 1] + 1, table[i - 1][j - 1] + change
            )
    return table


@program(dominant(40))
def factorise_by_rows(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, len(a)):
            a[i, j] -= a[i, :i] @ a[:i, j]


@program(floats(36, 36))
def eliminate_with_pivots(a):
    for k in range(len(a) - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[k + 1 :, k:] -= np.outer(a[k + 1 :, k] / a[k, k], a[k, k:])
    return np.triu(a.copy())


@program(floats(14, 12), 1e-3)
def relax_until_steady(u, tolerance):
    change, steps = 1.0, 0
    while change > tolerance and steps < 500:
        old = u.copy()
        u[1:-1, 1:-1] = (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2]) / 4
        u[0] = u[1]
        change = np.abs(u - old).max()
        steps += 1
    return steps, change


@program(floats(50), 40)
def swapped_buffers(start, steps):
    u, v = start.copy(), np.zeros(len(start))
    for _ in range(steps):
        v[1:-1] = (u[2:] + u[:-2]) / 2
        u, v = v, u
    return u, v


@program(floats(300))
def first_above(x):
    for i, value in enumerate(x):
        if value > 0.99:
            return i, value
    return -1, x[0]


@program(integers(256, 60, dtype="u1"))
def checksum(data):
    state = 0xFFFF
    for byte in data:
        state ^= int(byte)
        for _ in range(8):
            state = (state >> 1) ^ 0xA001 if state & 1 else state >> 1
    return state


@program(integers(40, 200) + 1)
def steps_to_one(numbers):
    steps, places = np.zeros(len(numbers), int), np.arange(len(numbers))
    for step in range(200):
        is_left = numbers != 1
        steps[places[~is_left]] = step
        numbers, places = numbers[is_left], places[is_left]
        if not len(numbers):
            break
        numbers = np.where(numbers % 2 == 0, numbers // 2, 3 * numbers + 1)
    return steps


@program(floats(40, 2100))
def running_shares(x):
    for row in range(1, len(x)):
        x[row] = np.cumsum(x[row] * x[row - 1, ::-1]) / 2100


@program(floats(6), 0.01, 50)
def trajectory(y, dt, steps):
    states, times, t = [y], [], 0.0
    for _ in range(steps):
        y = y + dt * np.roll(y, 1)
        t += dt
        states.append(y)
        times.append(t)
    return np.array(states), np.array(times), times[-1]


@program(floats(40, 35))
def large_elements(x):
    found = []
    for i in range(len(x)):
        for j in range(x.shape[1]):
            if x[i, j] > 0.9:
                found.append((i, x[i, j] * 2))  # noqa: PERF401
    return found


@program(floats(40, 40), floats(40))
def sums_of_comprehensions(a, x):
    for i in range(len(x)):
        x[i] = 1 + sum([a[i][j] * x[j] for j in range(i)]) / 40


@program(floats(50, 3, 3), floats(3))
def chain_of_small_matrices(matrices, x):
    for matrix in matrices:
        x = np.linalg.solve(matrix + 3 * np.eye(3), x)
        x /= np.linalg.norm(x)
    return x


@program(floats(100) + 1)
def newton_with_a_history(x):
    error, history = 1.0, []
    while error > 1e-3:
        change = (x * x - 2) / (2 * x)
        x = x - change
        error = np.abs(change).max()
        history.append(error)
    return x, history


@program(floats(200))
def peaks(x):
    found, i = [], 1
    while i < len(x) - 1:
        if x[i - 1] < x[i] > x[i + 1]:
            found.append(i)
        i += 1
    return found


@program(floats(50))
def weighted_by_age(x):
    result = np.zeros(len(x))
    for i in range(len(x)):
        result[i] = (np.arange(i, -1, -1) * x[: i + 1]).sum()
    return result


@program(floats(300))
def sums_over_divisors(x):
    result = np.zeros_like(x)
    for i in range(1, len(x)):
        for j in range(i, len(x), i):
            result[j] += x[i]
    return result


@program(floats(35, 34, 40), floats(40), floats(40) + 3)
def solves_with_a_work_array(x, beside, diagonal):
    ratios = np.empty(x.shape[2])
    for i in range(len(x)):
        for j in range(x.shape[1]):
            ratios[0] = beside[0] / diagonal[0]
            for k in range(1, x.shape[2]):
                pivot = diagonal[k] - beside[k] * ratios[k - 1]
                ratios[k] = beside[k] / pivot
                x[i, j, k] = (x[i, j, k] - beside[k] * x[i, j, k - 1]) / pivot
            for k in range(x.shape[2] - 2, -1, -1):
                x[i, j, k] -= ratios[k] * x[i, j, k + 1]


@program(floats(50, 40))
def started_by_its_first_trip(x):
    result = np.empty_like(x)
    for t in range(len(x)):
        if t == 0:
            result[t], weight = x[t], 1.0
        else:
            result[t], weight = (weight * result[t - 1] + x[t]) / (weight + 1), weight + 1
    return result


@program(floats(33, 70), floats(33, 70), 0.01, 60)
def driven_oscillators(x, v, dt, steps):
    t = 0.0
    for _ in range(steps):
        v += dt * (math.cos(t) - x)
        t += dt / 2
        x += dt * v * math.exp(-t)
        t += dt / 2
    return t
