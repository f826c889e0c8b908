"""The formulas that no schedule is tuned on."""

from functools import partial

from benchmarks.programs.formulas import declare
from benchmarks.programs.formulas.declare import indices, mask, normal, rising, uniform
from benchmarks.programs.formulas.parts import (
    blocks_of,
    log_softmax,
    rms_scaled,
    sigmoid,
    softmax,
    standardised,
)
from benchmarks.programs.rows import ALONG, widened

FORMULAS = []
formula = partial(declare.formula, FORMULAS)

_VOCABULARIES = 100352, 152064, 201088


@formula(n=40000, d=(2304, 2560, 3840), gradients="x residual w")
def sandwich_norm(m, x: normal("n d"), residual: normal("n d"), w: normal("d")):
    normed = rms_scaled(m, widened(m, x)) * (1 + widened(m, w))
    return m.astype(residual + normed, x.dtype)


@formula(n=40000, h=(32, 40), d=(80, 128), gradients="q")
def partial_rotary(m, q: normal("n h d"), position: indices("n", "32768"), rate: uniform("16")):
    angle = (m.astype(position, m.float32)[:, None] * (rate * 1e-3))[:, None]
    cos, sin, t = m.cos(angle), m.sin(angle), widened(m, q)
    first, second = t[..., :16], t[..., 16:32]
    pieces = [first * cos - second * sin, second * cos + first * sin, t[..., 32:]]
    return m.astype(m.concatenate(pieces, axis=-1), q.dtype)


@formula(b=40, h=(12, 16), s=(512,), gradients="scores")
def bucketed_attention(
    m, scores: normal("b h s s"), table: normal("32 h"), distance: indices("s s", "s")
):
    far = 16 + m.astype(7.69 * m.log((m.astype(distance, m.float32) + 0.5) / 16), m.int32)
    bucket = m.where(distance < 16, distance, m.clip(far, 16, 31))
    biased = widened(m, scores) + m.moveaxis(table[bucket], -1, 0)
    return m.astype(softmax(m, biased), scores.dtype)


@formula(b=256, s=(512,), v=(250002,), d=(768, 1024))
def embed_and_norm(
    m,
    words: normal("v d"),
    tokens: indices("b s", "v"),
    positions: normal("s d"),
    w: normal("d"),
    shift: normal("d"),
):
    summed = widened(m, words[tokens]) + positions
    return m.astype(standardised(m, summed) * w + shift, words.dtype)


@formula(n=1024, v=_VOCABULARIES, gradients="student")
def hellinger_distance(m, student: normal("n v", scale=2), teacher: normal("n v", scale=2)):
    log_q, log_p = (log_softmax(m, widened(m, logits)) for logits in (student, teacher))
    return m.mean(1 - m.sum(m.exp(0.5 * (log_p + log_q)), axis=-1))


@formula(n=72000, d=(3584, 4096))
def planar_four_bits(m, x: normal("n d")):
    blocks = blocks_of(m, widened(m, x), 64)
    step = m.amax(m.abs(blocks), **ALONG) / 8
    codes = m.astype(m.clip(m.round(blocks / step) + 8, 0, 15), m.uint8)
    return codes[..., :32] | (codes[..., 32:] << 4), m.astype(step[..., 0], x.dtype)


@formula(n=400_000, d=(192, 320))
def tone_curve(m, x: normal("n d", "float32"), knots: rising("7"), gains: uniform("8")):
    level = x / m.amax(m.abs(x), **ALONG)
    return level * gains[m.sum(level[..., None] >= knots, axis=-1)]


@formula(n=640, v=_VOCABULARIES)
def eta_draw(m, logits: normal("n v", scale=3), noise: uniform("n v")):
    p = softmax(m, widened(m, logits) / 0.9)
    entropy = -m.sum(p * m.log(p + 1e-20), **ALONG)
    least = m.clip(0.03 * m.exp(-entropy), None, 9e-4)
    return m.argmax(m.where(p >= least, p, 0) / -m.log(noise), axis=-1)


@formula(n=16000, d=(4096, 6912), gradients="gate up w")
def squared_relu_then_norm(m, gate: normal("n d"), up: normal("n d"), w: normal("d")):
    active = m.clip(widened(m, gate), 0, None) ** 2 * up
    return m.astype(rms_scaled(m, active) * w, gate.dtype)


@formula(n=400_000, s=(128, 192), gradients="density")
def render_depth(m, density: uniform("n s"), step: uniform("n s", scale=0.1)):
    thickness = density * step
    passed = m.exp(thickness - m.cumsum(thickness, axis=-1))
    return m.sum(passed * (1 - m.exp(-thickness)) * m.cumsum(step, axis=-1), axis=-1)


@formula(n=32000, d=(3000, 4096))
def sinkhorn_step(m, cost: uniform("n d"), by_column: uniform("d")):
    kernel = m.exp(-cost / 0.1)
    by_row = 1 / m.sum(kernel * by_column, axis=1)
    return by_row, 1 / m.sum(kernel * by_row[:, None], axis=0)


@formula(n=400_000, levels=(90, 137))
def column_condensate(m, heat: uniform("n levels"), water: uniform("n levels")):
    excess = water - m.mean(water, **ALONG) * heat

    def relax(_, liquid):
        return m.clip(liquid + 0.5 * (excess - liquid * (1 + heat * liquid)), 0, None)

    return m.sum(m.fori_loop(0, 3, relax, 0 * excess), axis=-1)


@formula(n=2048, v=(50257, 100352, 152064), gradients="logits")
def smoothed_cross_entropy(m, logits: normal("n v"), target: indices("n", "v")):
    t = widened(m, logits)
    top = m.amax(t, **ALONG)
    log_total = (m.log(m.sum(m.exp(t - top), **ALONG)) + top)[:, 0]
    chosen = m.take_along_axis(t, target[:, None], -1)[:, 0]
    return m.mean(log_total - 0.9 * chosen - 0.1 * m.mean(t, axis=-1) + 1e-4 * log_total**2)


@formula(n=14_000_000, gradients="normal_at colour")
def shade(
    m,
    normal_at: normal("n 3", "float32"),
    colour: uniform("n 3"),
    to_light: normal("n 3", "float32"),
):
    unit, light = (v / m.sqrt(m.sum(v * v, **ALONG)) for v in (normal_at, to_light))
    facing = m.clip(m.sum(unit * light, **ALONG), 0, None)
    mirrored = 2 * facing * unit[:, 2:] - light[:, 2:]
    return colour * (0.1 + facing) + 0.5 * m.clip(mirrored, 0, None) ** 2


@formula(n=14000, k=18000, is_all_pairs=True)
def vortex_speed(
    m, probes: normal("n 2", "float32"), vortices: normal("k 2", "float32"), strength: uniform("k")
):
    apart = probes[:, None] - vortices
    squares = m.sum(apart * apart, axis=-1) + 1e-4
    return m.sum(strength * apart[..., 1] * (1 - m.exp(-squares / 0.02)) / squares, axis=1)


@formula(b=256, side=(28,), c=(768, 1024))
def response_norm(m, x: normal("b side side c"), w: normal("c"), shift: normal("c")):
    t = widened(m, x)
    energy = m.sqrt(m.sum(t * t, axis=(1, 2), keepdims=True))
    share = energy / (m.mean(energy, **ALONG) + 1e-6)
    return m.astype(w * (t * share) + shift + t, x.dtype)


@formula(n=24000, d=(4096, 6144))
def add_norm_float8(m, x: normal("n d"), residual: normal("n d"), w: normal("d")):
    summed = widened(m, x) + residual
    y = rms_scaled(m, summed) * w
    scale = m.clip(m.amax(m.abs(y), **ALONG), None, 1200.0) / 448
    return m.astype(m.clip(y / scale, -448, 448), m.float8), scale, m.astype(summed, x.dtype)


@formula(n=48000, d=(2880,), gradients="x")
def clamped_swiglu(m, x: normal("n 2*d", scale=3)):
    t = widened(m, x)
    gate, up = m.clip(t[:, 0::2], None, 7.01), m.clip(t[:, 1::2], -7.01, 7.01)
    return m.astype((up + 1) * gate * sigmoid(m, 1.702 * gate), x.dtype)


@formula(b=1600, c=(4, 16), side=(64,))
def rescaled_guidance(m, free: normal("b c side side"), prompted: normal("b c side side")):
    start, end, over = widened(m, free), widened(m, prompted), {"axis": (1, 2, 3), "keepdims": True}
    guided = start + 7.5 * (end - start)
    ratio = m.std(end, correction=1, **over) / m.std(guided, correction=1, **over)
    return m.astype(0.7 * guided * ratio + 0.3 * guided, free.dtype)


@formula(b=400, side=(56,), c=(96, 128))
def merge_patches(m, x: normal("b side side c"), w: normal("4*c"), shift: normal("4*c")):
    corners = [x[:, down::2, across::2] for across in (0, 1) for down in (0, 1)]
    joined = widened(m, m.concatenate(corners, axis=-1))
    return m.astype(standardised(m, joined) * w + shift, x.dtype)


@formula(n=2000, pixels=(36864, 65536), gradients="logits")
def tversky_and_entropy(m, logits: normal("n pixels"), truth: mask("n pixels")):
    t, y = widened(m, logits), m.astype(truth, m.float32)
    p = sigmoid(m, t)
    hit, false, missed = (m.sum(part, axis=-1) for part in (p * y, p * (1 - y), (1 - p) * y))
    entropy = m.mean(m.log(1 + m.exp(t)) - t * y, axis=-1)
    return 1 - hit / (hit + 0.3 * false + 0.7 * missed + 1) + entropy


@formula(b=800, s=(384, 512), d=(768, 1024), gradients="tokens")
def pooled_embedding(m, tokens: normal("b s d"), counts: mask("b s")):
    weights = m.astype(counts, m.float32)[..., None]
    pooled = m.sum(widened(m, tokens) * weights, axis=1) / m.sum(weights, axis=1)
    return m.astype(pooled / m.sqrt(m.sum(pooled * pooled, **ALONG)), tokens.dtype)


@formula(n=56000, d=(4096, 5120))
def affine_four_bits(m, x: normal("n d")):
    groups = blocks_of(m, widened(m, x), 128)
    low = m.amin(groups, **ALONG)
    scale = m.clip(m.amax(groups, **ALONG) - low, 1e-6, None) / 15
    codes = m.astype(m.clip(m.round((groups - low) / scale), 0, 15), m.uint8)
    codes = m.reshape(codes, x.shape)
    packed = (codes[:, ::2] << 4) | codes[:, 1::2]
    return packed, m.astype(scale[..., 0], x.dtype), m.astype(low[..., 0], x.dtype)


@formula(n=300, k=(250_000, 300_001))
def correlation(m, x: normal("n k", "float32"), y: normal("n k", "float32")):
    dx, dy = x - m.mean(x, **ALONG), y - m.mean(y, **ALONG)
    return m.sum(dx * dy, axis=-1) / m.sqrt(m.sum(dx**2, axis=-1) * m.sum(dy**2, axis=-1))
