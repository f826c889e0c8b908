"""Train a small network with a fused activation and a fused Adam step, beside plain torch."""

import torch

import rtckern as rk

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS, RATE = 200, 1e-2

fused_snake = rk.fuse("t = x + bias; t + sin(alpha * t)**2 / alpha")


def plain_snake(x, bias, alpha):
    t = x + bias
    return t + torch.sin(alpha * t) ** 2 / alpha


@rk.fuse
def adam(p, g, m, v, step):
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g**2
    return p - RATE / (1 - 0.9**step) * m / (rk.sqrt(v / (1 - 0.999**step)) + 1e-8), m, v


class FusedAdam:
    def __init__(self, parameters):
        self.state = [(p, torch.zeros_like(p), torch.zeros_like(p)) for p in parameters]
        self.count = 0

    @torch.no_grad()
    def step(self):
        self.count += 1
        for p, m, v in self.state:
            adam(p, p.grad, m, v, self.count, out=(p, m, v))


def train(activation, make_optimizer):
    torch.manual_seed(0)
    x = torch.rand(256, 2, device=DEVICE) * 4 - 2
    target = torch.sin(2 * x[:, :1]) * x[:, 1:]
    initial = torch.randn(2, 32), torch.zeros(32), torch.ones(32), torch.randn(32, 1) / 8
    parameters = [values.to(DEVICE).requires_grad_() for values in initial]
    first, bias, alpha, second = parameters
    optimizer, losses = make_optimizer(parameters), []
    for _ in range(STEPS):
        loss = (activation(x @ first, bias, alpha) @ second - target).square().mean()
        for parameter in parameters:
            parameter.grad = None
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


fused = train(fused_snake, FusedAdam)
plain = train(plain_snake, lambda parameters: torch.optim.Adam(parameters, RATE))
for step in range(0, STEPS, 40):
    print(f"step {step:3}: fused {fused[step]:.5f}, plain torch {plain[step]:.5f}")
torch.testing.assert_close(fused, plain, rtol=1e-3, atol=0)
assert fused[-1] < fused[0] / 10
