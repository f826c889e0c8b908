"""A Llama block in torch, with all but its matmuls and its attention written in NumPy and fused.

The block trains as it is, and is one graph under torch.compile.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import rtckern as rk


@rk.fuse
def norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


@rk.fuse
def add_and_norm(x, update, weight):
    return x + update, norm(x + update, weight)


@rk.fuse
def split_and_rotate(qkv, cos, sin):
    def rotated(x):
        a, b = np.split(x, 2, axis=-1)
        return (x * cos + np.concatenate([-b, a], axis=-1) * sin).astype(x.dtype)

    return rotated(qkv[:, :, 0]), rotated(qkv[:, :, 1]), qkv[:, :, 2]


@rk.fuse
def swiglu(x):
    gate, up = np.split(x, 2, axis=-1)
    return rk.silu(gate) * up


class PlainBlock(nn.Module):
    def __init__(self, width, heads, hidden):
        super().__init__()
        self.heads = heads
        self.attention_weight = nn.Parameter(1 + 0.1 * torch.randn(width))
        self.mlp_weight = nn.Parameter(1 + 0.1 * torch.randn(width))
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.merge = nn.Linear(width, width, bias=False)
        self.gate_up = nn.Linear(width, 2 * hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x, cos, sin):
        def rotated(x):
            a, b = x.chunk(2, -1)
            return (x * cos + torch.cat([-b, a], -1) * sin).to(x.dtype)

        q, k, v = self.project(F.rms_norm(x, x.shape[-1:], self.attention_weight, 1e-6)).unbind(2)
        x = x + self.attend(rotated(q), rotated(k), v)
        gate, up = self.gate_up(F.rms_norm(x, x.shape[-1:], self.mlp_weight, 1e-6)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)

    def project(self, x):
        return self.qkv(x).unflatten(-1, (3, self.heads, -1))

    def attend(self, *qkv):
        heads = F.scaled_dot_product_attention(
            *(part.transpose(1, 2) for part in qkv), is_causal=True
        )
        return self.merge(heads.transpose(1, 2).flatten(2))


class FusedBlock(PlainBlock):
    def forward(self, x, cos, sin):
        q, k, v = split_and_rotate(self.project(norm(x, self.attention_weight)), cos, sin)
        x, normed = add_and_norm(x, self.attend(q, k, v), self.mlp_weight)
        return rk.add(x, self.down(swiglu(self.gate_up(normed))))


def make_blocks(width, heads, hidden, device, dtype):
    """The two, with the same weights."""
    plain, fused = (
        block(width, heads, hidden).to(device, dtype) for block in (PlainBlock, FusedBlock)
    )
    fused.load_state_dict(plain.state_dict())
    return plain, fused


def rotary_tables(tokens, size, device):
    rates = 10000 ** -(torch.arange(0, size, 2, device=device) / size)
    angles = torch.arange(tokens, device=device)[:, None, None] * rates.repeat(2)
    return angles.cos(), angles.sin()


def step(block, x, tables, upstream):
    """The result, and the gradients of the input and the weights."""
    y = block(x, *tables)
    return y, *torch.autograd.grad(y, [x, *block.parameters()], upstream)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    plain, fused = make_blocks(64, 4, 176, device, torch.float32)
    x = torch.randn(2, 32, 64, device=device, requires_grad=True)
    inputs = x, rotary_tables(32, 16, device), torch.randn_like(x)
    for name, block in {"eager": fused, "compiled": torch.compile(fused, fullgraph=True)}.items():
        torch.testing.assert_close(step(block, *inputs), step(plain, *inputs), rtol=1e-4, atol=1e-4)
        print(f"The fused block, {name}, and its gradients agree with the plain one on {device}.")
