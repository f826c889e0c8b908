"""Train a small network in bfloat16, with a fused activation and an optimizer built on foreach.

Plain torch trains the same network beside it, in float32 and in bfloat16.
"""

import numpy as np
import torch

import rtckern as rk

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS, RATE, MOST_NORM = 600, 1e-3, 1.0

fused_snake = rk.fuse("t = x + bias; t + sin(alpha * t)**2 / alpha")
sum_of_squares = rk.fuse("sum(astype(g, 'float32')**2)")
clip_factor = rk.fuse("minimum(most_norm / (sqrt(sum(squares)) + 1e-6), 1)")


def plain_snake(x, bias, alpha):
    t = x + bias
    return t + torch.sin(alpha * t) ** 2 / alpha


@rk.fuse
def adamw(p, g, m, v, clip, step, lr, decay, seed):
    g = clip * g.astype("float32")
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g**2
    update = m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
    # Rounded to the nearest, an update below half a weight's last bit would be lost every time.
    moved = p.astype("float32") * (1 - lr * decay) - lr * update
    return rk.stochastic_round(moved, p.dtype, seed), m, v


class FusedAdamW(torch.optim.Optimizer):
    """It clips by the norm of all gradients, and never waits for the GPU."""

    def __init__(self, params, lr, weight_decay=0.01):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        groups = [[p for p in group["params"] if p.grad is not None] for group in self.param_groups]
        if not any(groups):
            return
        squares = sum_of_squares.foreach([p.grad for params in groups for p in params])
        clip = clip_factor(most_norm=MOST_NORM, squares=squares)
        for group, params in zip(self.param_groups, groups, strict=True):
            states = [self._advanced_state(p) for p in params]
            ms, vs, steps = ([state[name] for state in states] for name in ("m", "v", "step"))
            adamw.foreach(
                params, [p.grad for p in params], ms, vs, clip, steps,
                group["lr"], group["weight_decay"], seed=None, out=(params, ms, vs),
            )  # fmt: skip

    def _advanced_state(self, p):
        state = self.state[p]
        if not state:
            state.update({name: torch.zeros_like(p, dtype=torch.float32) for name in "mv"}, step=0)
        state["step"] += 1
        return state


class PlainAdamW(torch.optim.AdamW):
    def step(self):
        torch.nn.utils.clip_grad_norm_(self.param_groups[0]["params"], MOST_NORM)
        super().step()


def train(activation, optimizer_class, dtype):
    torch.manual_seed(0)
    x = torch.rand(256, 2) * 4 - 2
    x, target = x.to(DEVICE, dtype), (torch.sin(2 * x[:, :1]) * x[:, 1:]).to(DEVICE)
    initial = torch.randn(2, 32), torch.zeros(32), torch.ones(32), torch.randn(32, 1) / 8
    parameters = [values.to(DEVICE, dtype).requires_grad_() for values in initial]
    first, bias, alpha, second = parameters
    optimizer, losses = optimizer_class(parameters, RATE), []
    for _ in range(STEPS):
        loss = (activation(x @ first, bias, alpha) @ second - target).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


fused = train(fused_snake, FusedAdamW, torch.bfloat16)
wide, nearest = (train(plain_snake, PlainAdamW, dtype) for dtype in (torch.float32, torch.bfloat16))
print("step   fused bf16   torch f32   torch bf16")
for step in (*range(0, STEPS, 100), STEPS - 1):
    print(f"{step:4} {fused[step]:12.4f} {wide[step]:11.4f} {nearest[step]:12.4f}")
assert abs(fused[-1] - wide[-1]) < (nearest[-1] - wide[-1]) / 3
