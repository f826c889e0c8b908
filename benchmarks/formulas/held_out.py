"""The formulas that no schedule is tuned on. `m` is NumPy, torch or JAX, under NumPy's names."""

import math
from functools import partial

from benchmarks.formulas import declare
from benchmarks.formulas.declare import indices, mask, normal, rising, uniform
from benchmarks.formulas.parts import (
    blocks_of,
    log_softmax,
    rms_scaled,
    sigmoid,
    softmax,
    standardised,
)
from benchmarks.row_functions import ALONG, widened

FORMULAS = []
formula = partial(declare.formula, FORMULAS)

_VOCABULARIES = 100352, 152064, 201088


@formula(n=40000, d=(2304, 2560, 3840), gradients="x residual w")
def sandwich_norm(m, x: normal("n d"), residual: normal("n d"), w: normal("d")):
    normed = rms_scaled(m, widened(m, x)) * (1 + widened(m, w))
    return m.astype(residual + normed, x.dtype)


@formula(n=48000, h=(24,), d=(128,))
def head_norm_pairs_rope(m, q: normal("n h d"), w: normal("d"), angle: uniform("n 1 64", scale=6)):
    t = standardised(m, widened(m, q)) * w
    even, odd, cos, sin = t[..., 0::2], t[..., 1::2], m.cos(angle), m.sin(angle)
    pairs = m.stack([even * cos - odd * sin, even * sin + odd * cos], axis=-1)
    return m.astype(m.reshape(pairs, q.shape), q.dtype)


@formula(b=128, windows=(16,), h=(4, 6), s=(144,), gradients="scores")
def window_attention(
    m,
    scores: normal("b windows h s s"),
    table: normal("529 h"),
    offsets: indices("s s", "529"),
    same_region: mask("windows s s"),
):
    bias = m.moveaxis(table[offsets], -1, 0)
    penalty = m.where(same_region, 0.0, -100.0)[:, None]
    return m.astype(softmax(m, widened(m, scores) + bias + penalty), scores.dtype)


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
def distillation(m, student: normal("n v", scale=2), teacher: normal("n v", scale=2)):
    log_q, log_p = (log_softmax(m, widened(m, logits) / 2) for logits in (student, teacher))
    return 4 * m.mean(m.sum(m.exp(log_p) * (log_p - log_q), axis=-1))


@formula(n=80000, d=(2880, 4096))
def microscaled_four_bits(m, x: normal("n d")):
    blocks = blocks_of(m, widened(m, x), 32)
    exponent = (m.view(m.amax(m.abs(blocks), **ALONG), m.int32) >> 23) - 2
    exponent = m.clip(exponent, 1, 254)
    scaled = blocks / m.view(exponent << 23, m.float32)
    codes = m.reshape(m.float4_codes(m.clip(scaled, -6, 6)), (len(x), -1, 2))
    return codes[..., 0] | (codes[..., 1] << 4), m.astype(exponent[..., 0], m.uint8)


@formula(n=4_000_000)
def nearest_of_sixteen(m, x: normal("n 64"), edges: rising("15")):
    t = widened(m, x)
    largest = m.amax(m.abs(t), **ALONG)
    codes = m.astype(m.sum((t / largest)[..., None] > edges, axis=-1), m.uint8)
    return (codes[:, 0::2] << 4) | codes[:, 1::2], largest[:, 0]


@formula(n=512, v=_VOCABULARIES)
def penalised_draw(
    m, logits: normal("n v", "float32", 3), is_new: mask("n v"), noise: uniform("n v")
):
    penalised = m.where(is_new, logits, m.where(logits > 0, logits / 1.2, logits * 1.2))
    return m.argmax(softmax(m, penalised / 0.8) / -m.log(noise), axis=-1)


@formula(n=128_000, d=(512, 640), gradients="x w shift")
def glu_then_norm(m, x: normal("n 2*d"), w: normal("d"), shift: normal("d")):
    t, half = widened(m, x), x.shape[-1] // 2
    return m.astype(standardised(m, t[:, :half] * sigmoid(m, t[:, half:])) * w + shift, x.dtype)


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


@formula(n=16_000_000, gradients="q v")
def rotate_by_quaternion(m, q: normal("n 4", "float32"), v: normal("n 3", "float32")):
    unit = q / m.sqrt(m.sum(q * q, **ALONG))
    w, x, y, z = (unit[:, n] for n in range(4))
    a, b, c = (v[:, n] for n in range(3))
    s, t, u = 2 * (y * c - z * b), 2 * (z * a - x * c), 2 * (x * b - y * a)
    turned = [a + w * s + y * u - z * t, b + w * t + z * s - x * u, c + w * u + x * t - y * s]
    return m.stack(turned, axis=-1)


@formula(n=16000, k=16000, is_all_pairs=True)
def kernel_density(m, points: normal("n 2", "float32"), samples: normal("k 2", "float32")):
    squares = m.sum((points[:, None] - samples[None]) ** 2, axis=-1)
    return m.mean(m.exp(-squares / 0.08), axis=1) / (0.08 * math.pi)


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


@formula(n=1200, pixels=(50176, 65536), gradients="logits")
def dice_and_focal(m, logits: normal("n pixels", "float32"), truth: mask("n pixels")):
    p, y = sigmoid(m, logits), m.astype(truth, logits.dtype)
    dice = 1 - (2 * m.sum(p * y, axis=-1) + 1) / (m.sum(p, axis=-1) + m.sum(y, axis=-1) + 1)
    right = m.where(truth, p, 1 - p)
    return dice - m.mean((1 - right) ** 2 * m.log(right), axis=-1)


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
