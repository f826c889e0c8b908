"""Lines of NumPy that index, gather and assign, for several tests to run."""

# Of x, which has the shape (4, 6, 10).
VIEWS = """
x[1]; x[-1, 2, -3]; x[1:, ::2, ::-3]; x[..., None, 2:5]; x[:, 100:]; x[-100:100, 5:1:-2]; x[()]
(x * 2)[1:] - (x * 2)[:-1]; x[:, : x.shape[1] // 2]; x[:, np.newaxis, 0] + x[:, 1]; x.reshape(-1)
x.reshape(24, 10); x.reshape((2, -1, 5)); np.reshape(x + 1, (5, 48)); x.ravel()[7::11]
x.reshape(10, 6, 4); x.T.reshape(x.shape); x[:, 1:].reshape(25, 8); x.flatten(); x[:0].reshape(5, 0)
x.T; x.transpose(1, 0, 2); np.transpose(x, (2, 0, 1)) * 2; np.swapaxes(x, 0, -1)
np.moveaxis(x, 0, 2); x[:1].squeeze(); np.squeeze(x[:, :1], 1); np.expand_dims(x, (0, -1))
np.broadcast_to(x[0], (3, 6, 10)); np.flip(x); np.flip(x, 1); np.flip(x, (0, 2)); np.diagonal(x)
x.diagonal(-2, 2, 1); np.diagonal(x, 9); np.roll(x, 1, 0); np.roll(x, -13, -1); np.roll(x, 7)
np.roll(x, (1, 2, 3), (2, 1, 2)); np.roll(x, 0, 1); np.pad(x, 1)
np.pad(x, ((0, 0), (2, 1), (0, 3)), constant_values=7); np.pad(x[0], (1, 2), 'edge')
np.pad(x[0], 2, constant_values=((1, 2), (3, 4))); np.pad(x[:0, 0], 1)
np.pad(x[0, :1], 2, 'reflect'); np.pad(x[0], 3, 'wrap'); np.pad(x[0], 3, 'reflect')
np.pad(x[0], (3, 0), mode='symmetric'); np.pad(x[0], (20, 33), 'wrap')
np.pad(x[0], (20, 33), 'reflect'); np.pad(x[0], (20, 33), 'symmetric'); np.concatenate([x, -x])
np.concatenate((x[..., 3:], x[..., :3] * 2, x[..., :0]), axis=-1)
np.concatenate([x[0], x[1, 0]], None); np.concatenate([[1, 2], x[0, 0]])
np.concatenate([x, x > 0], 1); np.stack([x, x * x, x + 1], -1); np.stack([x[0], x[1]], 1)
np.stack([x[..., ::2], -x[..., 1::2]], -1).reshape(x.shape); np.split(x, 2, axis=1)[1]
np.split(x, [1, 3, 50], -1)[2]; np.concatenate(np.split(x, 5, 2), 0); np.repeat(x, 3, 1)
x.repeat(2); np.repeat(x, [1, 0, 2, 3], 0); np.repeat(x, 0, 2); np.tile(x, 2)
np.tile(x[0], (2, 1, 3)); np.diff(x); np.diff(x, 3, 1); np.diff(x > 0, axis=0); np.diff(x, 9, 0)
np.diff(x, prepend=0, append=x[..., :2]); np.tril(x); np.triu(x, 2); np.tril(x[0, 0], -1)
np.triu(x > 0, -100); np.multiply.outer(x[0, 0], x[1]); np.copy(x)[1]
np.lib.stride_tricks.sliding_window_view(x, 3, -1)
np.lib.stride_tricks.sliding_window_view(x[0], (2, 4)).sum((2, 3))
x.reshape(4, 3, 2, 5, 2).max(axis=(2, 4)); x[:, 1:].sum(1)[::-1]; x.sum(2).reshape(3, 8)
x - x.max(2)[..., None]; np.roll(x - x.max(2, keepdims=True), 1, 2)
x - np.roll(x.max(2, keepdims=True), 1, 0); np.pad(x, 1).min(-1)
"""

GATHERS = """
x[i]; x[:, i]; x[..., i]; x[i, i]; x[i, :, i[0]]; x[1, i]; x[1, :, i]; x[None, i, ..., 2]
x[i[0, 0]]; x[[1, 1, -2]]; x[:, [0, 2], [1, 3]]; x[[]]; x[[True, False, True, False, True]]
x[[0, 1, 2, 3, 4], 1:, [1]]; (x * 2)[i] + 1; x[i][:, ::-1]; x.T[i]; x.reshape(-1)[i * 40]
np.roll(x, 2, 0)[i]; x[i[i[0] % 2]]; x[i[:0]]; np.take(x, i); x.take(i, 2)
np.take(x, i * 9, 1, mode='wrap'); np.take(x, i * 9, -1, mode='clip'); np.take(x, 2, 1)
np.take_along_axis(x, x.argmax(1)[:, None], 1); np.take_along_axis(x, i[None, :1], 2)
np.take_along_axis(x, i[0], None); x - x[:, i[0, 1]][:, None]; x[i].max(1); x[x[:, 0, 0].argmin()]
np.take_along_axis(x - x.max(2, keepdims=True), i[:1, :1, None], 2)
"""

# Each is Python over np, x and y, and also text.
NUMPY_CALLS = """
    np.round(x * 100, 1)
    np.round(x * 1000, decimals=-2)
    (x * 9).round(2)
    np.around(x, 0)
    np.clip(x, min=0)
    np.clip(x, max=y)
    np.clip(x, a_min=0, a_max=1)
    np.clip(x, None, 1)
    x.clip(min=0)
    np.select([x < 0, x > y], [y, 2], 7)
    np.select([x > 0], [x])
    np.piecewise(x, [x < 0, x < -1], [1, 2, 3])
    np.piecewise(x[0], x[0] > 0, [5])
    np.isclose(x, y, atol=0.5)
    np.polyval([2, -3, 0.5], x)
    np.polyval(y[0], x)
    np.average(x)
    np.average(x, 1, y * y + 1)
    np.average(x, axis=0, weights=y[:, 0] ** 2 + 1, keepdims=True)
    np.average(x, axis=(1, 0), weights=y.T**2 + 1)
    np.average(x, 1, y[0] ** 2 + 1, returned=True)
    np.average(x, 0, returned=True)
    np.vecdot(x, y)
    np.vecdot(x, y[:, 0], axis=0)
    np.cross(x[:, :3], y[0, 1:4])
    np.cross(x[:3], y[2:], axis=0)
    np.cross(x[:3, :5], y[:, :3], axisa=0, axisc=0)
    np.gradient(x[0])
    np.gradient(x, axis=(0, 1))
    np.gradient(x, 0.5, 2)
    np.gradient(x, 3, axis=1, edge_order=2)
    np.gradient(x, np.cumsum(y[0] ** 2 + 1), axis=-1)
    np.gradient(x, np.cumsum(y[:, 0] ** 2 + 1), axis=0, edge_order=2)
    np.trapezoid(x)
    np.trapezoid(x, dx=0.1, axis=0)
    np.trapezoid(x, y)
    np.trapezoid(x, y[:, 0], axis=0)
    np.add(x, y, dtype=np.float64)
    np.sqrt(x * x, dtype='float64')
    np.less(x, y, dtype=bool)
    np.divide(x, y, out=np.ones_like(x, dtype=np.float64), where=y > 0)
    np.add(x, 1, out=np.zeros_like(x, dtype='float64'))
    np.add.reduce(x)
    np.add.reduce(x, axis=None, initial=3)
    np.maximum.reduce(x, 1, keepdims=True)
    np.multiply.reduce(x, where=y > 0)
    np.logical_or.reduce(x > 1)
    np.add.accumulate(x)
    np.float32(x) * 2
    np.float64(np.int16(x * 9)) / 2
    np.var(x, correction=1)
    np.full_like(x, 2.5) + np.full_like(x, y[0], dtype='float32')
""".strip().splitlines()

ASSIGNMENTS = """
x[...] = y
x[1:] += x[:-1]
x[:-1] = x[1:]; y[::-1] = y + x
x[::2] = x[1::2]; x[:, 0] = 9
x[...] = x.T
x[x > y] = 0; y[1:, x[0] < 0] = -1; x[y[:, 0] > 0] = y[0]
v = x[2:, ::3]; v[0] = 1; v *= 2; v.T[1] -= y[2:, 0]; return v, x[3]
v = x[1]; x[...] = y; return v + 1
t = x[0, 0]; x[0, 0] = x[1, 1]; x[1, 1] = t
t = x[[0, 1]]; t += 1; t[0] = 5; x[0] = 7; return t
old = x.copy(); x[...] = 0; return old
a, b = np.split(x, 2, 1); a[...], b[...] = a - b, a + b
x.reshape(-1)[::7] = 3; x.ravel()[1] = 4; x.flatten()[2] = 5; np.flip(y)[0] = 6
out = np.zeros_like(x); top = out[:5]; out += y; out[1:-1] -= x[2:]; top[0] = 1; return out, top
out = np.empty_like(x); out[:, ::2] = x[:, 1::2]; out[:, 1::2] = -x[:, ::2]; return out
x[0] = 2.9; x[1] = y[None, None, 3]; x[2, :0] = 1; y[-1].fill(8)
x[y[0] % 5] += 1; np.add.at(y, (x[0] % 3, x[1] % 4), x[2]); np.subtract.at(y, 0, 2)
x[...] -= x.max(1, keepdims=True); y[0] = x.sum(0, dtype=y.dtype); y[:, 1] = y.min(1)
s = x[0, 0]; s += x[0, 1]; return s
t = x * 2; u = t; t += 1; t *= y; return u
t = x * 2; u = t; t += 1; u -= y; v = u[1:]; t[2] = 0; return t, u, v
t, u = x + y, x - y; [it.__imul__(3) for it in (t, u, t)]; return t * u
s = x.sum(dtype=x.dtype); r = s; s += 1; r *= 2; return r, s
x[...] = x; y[:0] = 1; y[:, :0][x[0] > 0] = 7
for n in range(20): x[n % 6, n % 5] = n + y[0, 0]
"""
