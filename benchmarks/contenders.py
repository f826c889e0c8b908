"""rtckern, its peers, and the NumPy reference: each runs a workload in its own way."""

import importlib.util
import inspect
import math
import os
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import ml_dtypes
import numpy as np
from scipy import special

import rtckern as rk

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
_COMMON = "abs sqrt log log1p exp sin cos arcsin conj clip sum tanh".split()


class Contender(NamedTuple):
    name: str
    module: str | None
    bind: Callable  # from a workload and its DeviceArrays to a call without arguments
    wait: Callable = lambda result: None


def _namespace(module, **special_names):
    return SimpleNamespace(**{name: getattr(module, name) for name in _COMMON}, **special_names)


def _by_formula(xp, erf):
    """For libraries without activations of their own."""
    return _namespace(
        xp,
        erf=erf,
        threshold=lambda x, threshold, value: xp.where(x <= threshold, value, x),
        log_sigmoid=lambda x: xp.minimum(x, 0) - xp.log1p(xp.exp(-xp.abs(x))),
        mish=lambda x: x * xp.tanh(xp.log1p(xp.exp(x))),
        gelu=lambda x: 0.5 * x * (1 + erf(x * math.sqrt(0.5))),
        silu=lambda x: x / (1 + xp.exp(-x)),
        to_float8=lambda x: x.astype(ml_dtypes.float8_e4m3fn),
    )


NUMPY = _by_formula(np, special.erf)
RTCKERN = SimpleNamespace(**vars(rk), to_float8=lambda x: x.astype("float8_e4m3fn"))


def with_namespace(function, m):
    """The workload as a function of its arrays alone."""

    def bound(*arrays):
        return function(m, *arrays)

    parameters = list(inspect.signature(function).parameters.values())[1:]
    bound.__signature__ = inspect.Signature(
        [parameter for parameter in parameters if parameter.default is parameter.empty]
    )
    return bound


def to_torch(array):
    import torch

    return torch.from_dlpack(array)


def to_cupy(array):
    import cupy

    raw = cupy.asarray(rk.from_pointer(array._pointer, array.nbytes, "uint8", owner=array))
    return raw.view(array.dtype).reshape(array.shape)


def torch_namespace():
    import torch

    functional = torch.nn.functional
    return _namespace(
        torch,
        erf=torch.erf,
        log_sigmoid=functional.logsigmoid,
        to_float8=lambda x: x.to(torch.float8_e4m3fn),
        **{name: getattr(functional, name) for name in ("threshold", "mish", "gelu", "silu")},
    )


def bind_rtckern(workload, arrays, convert=lambda array: array):
    kernel = rk.fuse(with_namespace(workload.function, RTCKERN))
    return partial(kernel, *workload.views(*map(convert, arrays)))


def _bind_torch(workload, arrays, compiled=False):
    import torch

    function = partial(workload.function, torch_namespace())
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)
    return partial(function, *workload.views(*map(to_torch, arrays)))


def _bind_cupy(workload, arrays):
    import cupy
    from cupyx.scipy.special import erf

    m = _by_formula(cupy, erf)
    fused = cupy.fuse(kernel_name="fused")(lambda *operands: workload.function(m, *operands))
    return partial(fused, *workload.views(*map(to_cupy, arrays)))


def _bind_jax(workload, arrays):
    import jax

    jax.config.update("jax_enable_x64", True)
    m = _by_formula(jax.numpy, jax.scipy.special.erf)
    m.log_sigmoid, m.mish, m.silu = jax.nn.log_sigmoid, jax.nn.mish, jax.nn.silu
    m.gelu = partial(jax.nn.gelu, approximate=False)
    jitted = jax.jit(lambda *data: workload.function(m, *workload.views(*data)))  # JAX has no views
    return partial(jitted, *map(jax.dlpack.from_dlpack, arrays))


def wait_for_jax(result):
    import jax

    jax.block_until_ready(result)


OURS = Contender("rtckern", None, bind_rtckern)
PEERS = [
    Contender("torch", "torch", _bind_torch),
    Contender("torch.compile", "torch", partial(_bind_torch, compiled=True)),
    Contender("cupy.fuse", "cupy", _bind_cupy),
    Contender("jax.jit", "jax", _bind_jax, wait_for_jax),
]


def is_installed(module):
    return importlib.util.find_spec(module) is not None
