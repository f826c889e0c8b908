"""Loops that pass a state from trip to trip. Each takes two vectors of one length."""

import numpy as np


def in_place(a, b):
    for t in range(1, len(b)):
        b[t] += b[t - 1] * a[t]
    return b


def second_order(a, b):
    y = np.zeros(len(b))
    for t in range(2, len(b)):
        y[t] = (b[t] + 0.5 * b[t - 1] + 1.2 * y[t - 1] - 0.7 * y[t - 2]) / 1.1
    return y


def returns(a, b):
    result, later, total = np.zeros_like(b), 0.0, 0.0
    for t in reversed(range(len(b))):
        later = b[t] + np.where(a[t] > 0.9, 0, 0.99 * later)
        result[t] = later
        total -= later
    return result, total


def lanes(a, b):
    y, h = np.empty((len(b), 2)), np.zeros(2)
    for t in range(len(b)):
        h = a[t] * h + b[t] * np.arange(2)
        y[t] = h
    return y


def lanes_along_rows(a, b):
    x = b * np.arange(1, 7).reshape(2, 3, 1)
    y, h, clock = np.empty_like(x), np.ones((2, 3)), 0.5
    for t in range(len(b)):
        clock = 0.5 * clock + a[t]
        h = a[t] * h + x[:, :, t] + clock
        y[:, :, t] = h
    return y, h, clock


def rotating(a, b):
    y, h = np.empty(len(b), complex), 0j
    for t in range(len(b)):
        h = h * (0.6 + 0.7j) + b[t]
        y[t] = h
    return y


def growing_from_zero(a, b):
    y = np.zeros(len(b))
    for t in range(1, len(b)):
        y[t] = 1e10 * y[t - 1] + b[t] * (t > len(b) - 9)
    return y


def saturating(a, b):
    y, h = np.empty_like(b), 0.0
    for t in range(len(b)):
        h = np.tanh(a[t] * h + b[t])
        y[t] = h
    return y


def squaring(a, b):
    y = np.zeros_like(b)
    for t in range(1, len(b)):
        y[t] = 0.1 * y[t - 1] * y[t - 1] + a[t]
    return y


def far_back(a, b):
    for t in range(9, len(b)):
        b[t] += 0.4 * b[t - 1] + 0.4 * b[t - 9]
    return b
