"""The small functions that formulas share, spelled out as NumPy's users write them."""

from benchmarks.programs.rows import ALONG


def sigmoid(m, x):
    return 1 / (1 + m.exp(-x))


def silu(m, x):
    return x / (1 + m.exp(-x))


def rms_scaled(m, x):
    return x / m.sqrt(m.mean(x * x, **ALONG) + 1e-6)


def standardised(m, x, axis=-1):
    centred = x - m.mean(x, axis=axis, keepdims=True)
    return centred / m.sqrt(m.mean(centred**2, axis=axis, keepdims=True) + 1e-5)


def softmax(m, x, axis=-1):
    e = m.exp(x - m.amax(x, axis=axis, keepdims=True))
    return e / m.sum(e, axis=axis, keepdims=True)


def log_softmax(m, x):
    shifted = x - m.amax(x, **ALONG)
    return shifted - m.log(m.sum(m.exp(shifted), **ALONG))


def blocks_of(m, x, size):
    return m.reshape(x, (*x.shape[:-1], -1, size))
