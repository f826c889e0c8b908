"""The formulas that schedules are tuned on."""

import math
from functools import partial

from benchmarks.programs.formulas import declare
from benchmarks.programs.formulas.declare import indices, mask, normal, permutation, rising, uniform
from benchmarks.programs.formulas.parts import (
    blocks_of,
    log_softmax,
    rms_scaled,
    sigmoid,
    silu,
    softmax,
    standardised,
)
from benchmarks.programs.rows import ALONG, widened

FORMULAS = []
formula = partial(declare.formula, FORMULAS)

_WIDTHS, _VOCABULARIES = (3584, 4096, 5120), (128256, 151936)


@formula(n=24000, d=_WIDTHS, gradients="h gate w")
def gated_rms_norm(m, h: normal("n d"), gate: normal("n d"), w: normal("d")):
    gated = widened(m, h) * silu(m, widened(m, gate))
    return m.astype(rms_scaled(m, gated) * w, h.dtype)


@formula(b=40, s=(1024,), h=(28, 32), d=(128,))
def head_norm_rope(m, q: normal("b s h d"), w: normal("d"), cos: normal("s d"), sin: normal("s d")):
    t, half = m.swapaxes(rms_scaled(m, widened(m, q)) * w, 1, 2), q.shape[-1] // 2
    turned = m.concatenate([-t[..., half:], t[..., :half]], axis=-1)
    return m.astype(t * cos + turned * sin, q.dtype)


@formula(b=4, h=(64,), s=(896, 1024), gradients="scores sinks")
def softmax_with_sinks(m, scores: normal("b h s s"), sinks: normal("h")):
    column = m.broadcast_to(m.reshape(sinks, (1, -1, 1, 1)), (*scores.shape[:-1], 1))
    joined = widened(m, m.concatenate([scores, column], axis=-1))
    return m.astype(softmax(m, joined)[..., :-1], scores.dtype)


@formula(n=24000, k=(4,), d=(2880, 4096), gradients="rows weights")
def combine_experts(m, rows: normal("n*k d"), places: permutation("n k"), weights: normal("n k")):
    weighed = widened(m, rows[places]) * weights[..., None]
    return m.astype(m.sum(weighed, axis=1), rows.dtype)


@formula(n=1024, v=_VOCABULARIES, gradients="student")
def jensen_shannon(m, student: normal("n v", scale=2), teacher: normal("n v", scale=2)):
    log_p, log_q = log_softmax(m, widened(m, student)), log_softmax(m, widened(m, teacher))
    p, q = m.exp(log_p), m.exp(log_q)
    log_mixture = m.log(0.5 * p + 0.5 * q)
    return m.sum(0.5 * p * (log_p - log_mixture) + 0.5 * q * (log_q - log_mixture), axis=-1)


@formula(n=32000, d=(7168, 8192))
def four_bit_blocks(m, x: normal("n d")):
    blocks = blocks_of(m, widened(m, x), 16)
    scale = m.astype(m.amax(m.abs(blocks), **ALONG) / 6, m.float8)
    scaled = m.clip(blocks / m.astype(scale, m.float32), -6, 6)
    codes = m.reshape(m.float4_codes(scaled), x.shape)
    return codes[:, 0::2] | (codes[:, 1::2] << 4), scale[..., 0]


@formula(n=500_000)
def eight_bit_table(m, x: normal("n 256", "float32"), table: rising("256")):
    largest = m.amax(m.abs(x), **ALONG)
    scaled = x / largest
    low = m.where(scaled >= table[128], 128, 0)
    for step in (64, 32, 16, 8, 4, 2, 1):
        low = low + m.where(scaled >= table[low + step], step, 0)
    high = m.clip(low + 1, 0, 255)
    is_nearer_high = table[high] - scaled < scaled - table[low]
    return m.astype(m.where(is_nearer_high, high, low), m.uint8), largest[:, 0]


@formula(n=512, v=_VOCABULARIES)
def min_p(m, logits: normal("n v", "float32", 3)):
    p = softmax(m, logits)
    return m.where(p < 0.05 * m.amax(p, **ALONG), -math.inf, logits)


@formula(n=32000, d=(2048, 2560), gradients="x w")
def norm_then_swiglu(m, x: normal("n 2*d"), w: normal("2*d")):
    t, half = rms_scaled(m, widened(m, x)) * w, x.shape[-1] // 2
    return m.astype(silu(m, t[:, :half]) * t[:, half:], x.dtype)


@formula(n=64000, bins=(1000, 1024))
def kolmogorov_distance(m, p: uniform("n bins"), q: uniform("n bins")):
    below_p = m.cumsum(p / m.sum(p, **ALONG), axis=-1)
    below_q = m.cumsum(q / m.sum(q, **ALONG), axis=-1)
    return m.amax(m.abs(below_p - below_q), axis=-1)


@formula(n=32000, d=_WIDTHS)
def factored_moments(
    m, grad: normal("n d", "float32"), by_row: uniform("n"), by_column: uniform("d")
):
    squares = grad * grad + 1e-30
    return (
        0.9 * by_row + 0.1 * m.mean(squares, axis=1),
        0.9 * by_column + 0.1 * m.mean(squares, axis=0),
    )


@formula(n=128_000, d=(1000, 1024))
def mean_root(m, x: uniform("n d")):
    target = x / m.mean(x, **ALONG)
    root = m.fori_loop(0, 4, lambda _, y: y * (1.5 - 0.5 * target * y * y), 0.5 + 0 * target)
    return m.sum(root * target, axis=-1)


@formula(n=2048, v=_VOCABULARIES)
def tempered_entropy(m, logits: normal("n v", scale=2)):
    t = widened(m, logits)
    z = (t - m.amax(t, **ALONG)) / 0.7
    total = m.sum(m.exp(z), axis=-1)
    return m.log(total) - m.sum(m.exp(z) * z, axis=-1) / total


@formula(n=16_000_000, gradients="boxes")
def generalised_iou(m, boxes: uniform("n 4"), targets: uniform("n 4")):
    def corners(box):
        x, y, width, height = (box[:, n] for n in range(4))
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2, width * height

    left, top, right, bottom, area = corners(boxes)
    left2, top2, right2, bottom2, area2 = corners(targets)
    across = m.clip(m.minimum(right, right2) - m.maximum(left, left2), 0, None)
    down = m.clip(m.minimum(bottom, bottom2) - m.maximum(top, top2), 0, None)
    union = area + area2 - across * down
    hull = (m.maximum(right, right2) - m.minimum(left, left2)) * (
        m.maximum(bottom, bottom2) - m.minimum(top, top2)
    )
    return 1 - across * down / union + (hull - union) / hull


@formula(n=8192, is_all_pairs=True)
def gravity(m, position: normal("n 3", "float32"), mass: uniform("n")):
    apart = position[None, :, :] - position[:, None, :]
    pull = mass[None, :] * (m.sum(apart * apart, axis=-1) + 0.01) ** -1.5
    return m.sum(apart * pull[..., None], axis=1)


@formula(b=40, s=(1024,), d=(1152, 3072), gradients="x scale shift")
def adaptive_layer_norm(m, x: normal("b s d"), scale: normal("b d"), shift: normal("b d")):
    t = standardised(m, widened(m, x))
    return m.astype(t * (1 + widened(m, scale)[:, None]) + shift[:, None], x.dtype)


@formula(n=40000, d=(4096, 7168))
def norm_then_float8_groups(m, x: normal("n d"), w: normal("d")):
    groups = blocks_of(m, rms_scaled(m, widened(m, x)) * w, 128)
    scale = m.clip(m.amax(m.abs(groups), **ALONG), 1e-10, None) / 448
    return m.reshape(m.astype(m.clip(groups / scale, -448, 448), m.float8), x.shape), scale[..., 0]


@formula(n=12000, d=(11008, 14336))
def swiglu_then_int8(m, x: normal("n 2*d")):
    t, half = widened(m, x), x.shape[-1] // 2
    y = silu(m, t[:, :half]) * t[:, half:]
    scale = m.amax(m.abs(y), **ALONG) / 127
    return m.astype(m.clip(m.round(y / scale), -128, 127), m.int8), scale


@formula(b=128, c=(320,), side=(64,), gradients="x w shift")
def group_norm_silu(m, x: normal("b c side side"), w: normal("c"), shift: normal("c")):
    groups = standardised(m, m.reshape(widened(m, x), (x.shape[0], 32, -1)))
    y = m.reshape(groups, x.shape) * w[:, None, None] + shift[:, None, None]
    return m.astype(silu(m, y), x.dtype)


@formula(b=400, c=(96, 128), side=(56,), gradients="x w shift")
def channel_norm(m, x: normal("b c side side"), w: normal("c"), shift: normal("c")):
    t = standardised(m, widened(m, x), axis=1)
    return m.astype(w[:, None, None] * t + shift[:, None, None], x.dtype)


@formula(b=16, s=(128,), v=_VOCABULARIES, gradients="logits")
def clipped_policy_loss(
    m,
    logits: normal("b s v"),
    tokens: indices("b s", "v"),
    before: normal("b s", "float32", 0.5),
    advantage: normal("b", "float32"),
    counts: mask("b s"),
):
    chosen = m.take_along_axis(log_softmax(m, widened(m, logits)), tokens[..., None], -1)[..., 0]
    ratio, gain = m.exp(chosen - before + 12), advantage[:, None]
    losses = -m.minimum(ratio * gain, m.clip(ratio, 0.8, 1.2) * gain)
    return m.sum(losses * counts) / m.sum(counts)


@formula(b=4, h=(16,), s=(1536, 2048), gradients="scores")
def capped_attention(m, scores: normal("b h s s", scale=8), visible: mask("s s")):
    capped = 50 * m.tanh(widened(m, scores) * 0.0625 / 50)
    return m.astype(softmax(m, m.where(visible, capped, -1e30)), scores.dtype)


@formula(n=32000, groups=(56, 64))
def from_four_bits(
    m,
    packed: indices("n 64*groups", "256", "uint8"),
    scale: normal("n groups"),
    zero: normal("n groups"),
):
    codes = m.reshape(m.stack([packed & 15, packed >> 4], axis=-1), (len(packed), -1, 128))
    weights = (m.astype(codes, m.float32) - 8) * scale[..., None] + zero[..., None]
    return m.reshape(m.astype(weights, scale.dtype), (len(packed), -1))


@formula(n=24000, d=(5120, 6144), gradients="x")
def geglu(m, x: normal("n 2*d")):
    t, half = widened(m, x), x.shape[-1] // 2
    value, gate = t[:, :half], t[:, half:]
    gelu = 0.5 * gate * (1 + m.tanh(math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3)))
    return m.astype(value * gelu, x.dtype)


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


@formula(n=1200, pixels=(50176, 65536), gradients="logits")
def dice_and_focal(m, logits: normal("n pixels", "float32"), truth: mask("n pixels")):
    p, y = sigmoid(m, logits), m.astype(truth, logits.dtype)
    dice = 1 - (2 * m.sum(p * y, axis=-1) + 1) / (m.sum(p, axis=-1) + m.sum(y, axis=-1) + 1)
    right = m.where(truth, p, 1 - p)
    return dice - m.mean((1 - right) ** 2 * m.log(right), axis=-1)


@formula(n=768, v=_VOCABULARIES)
def typical_draw(m, logits: normal("n v", scale=3), gumbel: normal("n v", "float32")):
    log_p = log_softmax(m, widened(m, logits) / 0.7)
    entropy = -m.sum(m.exp(log_p) * log_p, **ALONG)
    return m.argmax(m.where(m.abs(log_p + entropy) < 2, log_p + gumbel, -m.inf), axis=-1)


@formula(n=12000, k=20000, is_all_pairs=True)
def screened_potential(
    m, probes: normal("n 3", "float32"), ions: normal("k 3", "float32"), charge: uniform("k")
):
    distance = m.sqrt(m.sum((probes[:, None] - ions) ** 2, axis=-1) + 0.01)
    return m.sum(charge * m.exp(-1.5 * distance) / distance, axis=1)
