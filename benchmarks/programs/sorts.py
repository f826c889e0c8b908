"""Functions that select among the largest values."""


def sampler(m, logits, chance):
    top, tokens = m.topk(logits, 50)
    weights = m.exp((top - top[:, :1]) * 1000)  # Uniform logits lie close together at the top.
    running = m.cumsum(weights, -1)
    total = (weights * (running - weights < 0.9 * running[:, -1:])).sum(-1)
    return m.take_along_axis(tokens, (running < chance * total[:, None]).sum(-1)[:, None], -1)


def router(m, scores):
    groups = scores.reshape(len(scores), 8, -1)
    merits = m.topk(groups, 2)[0].sum(-1)
    is_open = merits >= m.topk(merits, 4)[0][:, -1:]
    weights, experts = m.topk((groups * is_open[..., None]).reshape(scores.shape), 8)
    return weights / weights.sum(-1)[:, None], experts
