"""Tensors in, tensors out, with no copy; and autograd through a fused kernel."""

import torch

import rtckern as rk

device = "cuda" if torch.cuda.is_available() else "cpu"
x = torch.randn(64, 512, device=device, requires_grad=True)
gate, up = x.chunk(2, dim=1)  # strided views

swiglu = rk.fuse("silu(gate) * up")
y = swiglu(gate, up)
y.sum().backward()

expected = torch.nn.functional.silu(gate) * up
torch.testing.assert_close(y, expected)
torch.testing.assert_close(x.grad, torch.autograd.grad(expected.sum(), x)[0])
print(f"SwiGLU and its gradient agree with torch on {y.device}.")
