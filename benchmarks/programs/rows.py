"""Functions that reduce along rows, and then use the totals."""

ALONG = {"axis": -1, "keepdims": True}


def widened(m, x):
    return m.astype(x, m.float32) if x.dtype.itemsize < 4 else x


def softmax(m, x, axis=-1):
    t = widened(m, x)
    e = m.exp(t - m.amax(t, axis=axis, keepdims=True))
    return m.astype(e / m.sum(e, axis=axis, keepdims=True), x.dtype)


def masked_softmax(m, x, mask):
    return m.astype(softmax(m, m.where(mask, widened(m, x) * 0.125, -m.inf)), x.dtype)


def rms_norm(m, x, w):
    t = widened(m, x)
    return m.astype(t / m.sqrt(m.mean(t * t, **ALONG) + 1e-6) * w, x.dtype)


def add_rms_norm(m, x, residual, w):
    h = x + residual
    return rms_norm(m, h, w), h


def layer_norm(m, x, w, b, axis=-1):
    t = widened(m, x)
    d = t - m.mean(t, axis=axis, keepdims=True)
    return m.astype(d / m.sqrt(m.mean(d * d, axis=axis, keepdims=True) + 1e-5) * w + b, x.dtype)


def variance(m, x):
    return m.var(x, axis=0, correction=0)


def argmax(m, x):
    return m.argmax(x, axis=-1)


def invented(m, x, axis=-1):
    """No library has a kernel for this."""
    t = widened(m, x)
    u = t - m.amin(t, axis=axis, keepdims=True) + 1
    return m.astype(u * u / m.sum(u, axis=axis, keepdims=True) - t, x.dtype)
