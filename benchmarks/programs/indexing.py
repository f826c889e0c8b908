"""Functions with views, gathers and writes."""

from benchmarks.programs.rows import widened

_DIRECTIONS = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
_WEIGHTS = [4 / 9, *[1 / 9] * 4, *[1 / 36] * 4]


def group_norm(m, x, w, b):
    t = m.reshape(widened(m, x), (x.shape[0], 32, -1))
    d = t - m.mean(t, axis=-1, keepdims=True)
    y = m.reshape(d / m.sqrt(m.mean(d * d, axis=-1, keepdims=True) + 1e-5), x.shape)
    y = y * w[:, None, None] + b[:, None, None]
    return m.astype(y / (1 + m.exp(-y)), x.dtype)


def block_float8(m, x):
    blocks = m.reshape(widened(m, x), (x.shape[0], -1, 128))
    scale = m.amax(m.abs(blocks), axis=-1, keepdims=True) / 448
    return m.reshape(m.astype(blocks / scale, m.float8), x.shape), scale[..., 0]


def cross_entropy(m, x, target):
    t = widened(m, x)
    s = t - m.amax(t, axis=-1, keepdims=True)
    return m.log(m.sum(m.exp(s), axis=-1)) - m.take_along_axis(s, target[:, None], -1)[:, 0]


def rope(m, x, cos, sin):
    half = x.shape[-1] // 2
    return x * cos + m.concatenate([-x[..., half:], x[..., :half]], axis=-1) * sin


def heat(m, u):
    around = m.roll(u, 1, 0) + m.roll(u, -1, 0) + m.roll(u, 1, 1) + m.roll(u, -1, 1)
    return u + 0.1 * (around - 4 * u)


def jacobi(m, a, b):
    b[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])


def wave(m, u, before):
    c, inner = slice(1, -1), u[1:-1, 1:-1, 1:-1]
    around = u[2:, c, c] + u[:-2, c, c] + u[c, 2:, c] + u[c, :-2, c] + u[c, c, 2:] + u[c, c, :-2]
    return 2 * inner - before[c, c, c] + 0.1 * (around - 6 * inner)


def sobel(m, x):
    p = m.pad(x, 1, mode="edge")
    across, down = p[:, 2:] - p[:, :-2], p[2:] - p[:-2]
    gx = across[:-2] + 2 * across[1:-1] + across[2:]
    gy = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    return m.sqrt(gx * gx + gy * gy)


def yuv(m, x):
    r, g, b = x[..., 0], x[..., 1], x[..., 2]
    y = 0.299 * r + 0.587 * g + 0.114 * b
    return m.stack([y, 0.492 * (b - y), 0.877 * (r - y)], axis=-1)


def max_pool(m, x):
    count, height, width = x.shape
    return m.amax(m.reshape(x, (count, height // 2, 2, width // 2, 2)), axis=(2, 4))


def look_up(m, table, x):
    return m.take(table, x)


def embedding(m, table, tokens, positions):
    return table[tokens] + positions


def byte_counts(m, x):
    return m.bincount(x, minlength=256)


def _collided(m, planes):
    """A D2Q9 lattice-Boltzmann step: each plane streams, and then all relax."""
    f = [m.roll(plane, step, (0, 1)) for plane, step in zip(planes, _DIRECTIONS, strict=True)]
    rho = sum(f)
    ux, uy = (
        sum(part * c[n] for part, c in zip(f, _DIRECTIONS, strict=True) if c[n]) / rho
        for n in (0, 1)
    )
    still, results = 1 - 1.5 * (ux * ux + uy * uy), []
    for part, (cx, cy), weight in zip(f, _DIRECTIONS, _WEIGHTS, strict=True):
        along = 3 * (cx * ux + cy * uy)
        results.append(part + 1.2 * (weight * rho * (still + along + 0.5 * along * along) - part))
    return results


def lattice_planes(m, f):
    return m.stack(_collided(m, [f[n] for n in range(9)]))


def lattice_cells(m, f):
    return m.stack(_collided(m, [f[..., n] for n in range(9)]), axis=-1)
