"""Each library under the same names, for the functions that take one as `m`."""

import inspect
import math
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np

import rtckern as rk

_SHARED = """
    abs amax amin arcsin argmax bincount broadcast_to clip concatenate conj cos cumprod cumsum exp
    float32 inf int8 int32 log log1p maximum mean minimum moveaxis reshape roll round sin sqrt stack
    std sum swapaxes tanh uint8 var where
""".split()
_ACTIVATIONS = "threshold", "mish", "gelu", "silu"
# Halfway between the sizes of a four-bit float. At every second one a tie goes up, to an even code.
_FLOAT4_EDGES = 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0


def with_namespace(function, m):
    """Return the function with `m` filled in, if it takes that, and its defaults hidden."""
    first, *others = inspect.signature(function).parameters.values()
    if first.name != "m":
        return function

    def bound(*arrays):
        return function(m, *arrays)

    bound.__signature__ = inspect.Signature(
        [parameter for parameter in others if parameter.default is parameter.empty]
    )
    return bound


def _from(module, *names):
    return {name: getattr(module, name) for name in names}


def _python_loop(start, stop, step, value):
    for number in range(start, stop):
        value = step(number, value)
    return value


def _like_numpy(xp, **replacements):
    """Build the namespace of a library that follows NumPy. What it lacks is spelled out."""

    def sort_with_indices(x):
        order = m.argsort(x)
        return xp.take_along_axis(x, order, -1), order

    def topk(x, k):
        order = m.argsort(-x)[..., :k]
        return xp.take_along_axis(x, order, -1), order

    names = {
        **_from(xp, *_SHARED, "median", "pad", "sort", "take", "take_along_axis"),
        "argsort": lambda x: xp.argsort(x, -1, stable=True),
        "astype": lambda x, dtype: x.astype(dtype),
        "float8": ml_dtypes.float8_e4m3fn,
        "float4_codes": lambda x: x.astype(ml_dtypes.float4_e2m1fn).view(np.uint8),
        "fori_loop": _python_loop,
        "gelu": lambda x: 0.5 * x * (1 + m.erf(x * math.sqrt(0.5))),
        "log_sigmoid": lambda x: xp.minimum(x, 0) - xp.log1p(xp.exp(-xp.abs(x))),
        "mish": lambda x: x * xp.tanh(xp.log1p(xp.exp(x))),
        "silu": lambda x: x / (1 + xp.exp(-x)),
        "sort_with_indices": sort_with_indices,
        "threshold": lambda x, threshold, value: xp.where(x <= threshold, value, x),
        "topk": topk,
        "view": lambda x, dtype: x.view(dtype),
    }
    m = SimpleNamespace(**names | replacements)
    return m


def numpy_namespace():
    return _like_numpy(np)


def rtckern_namespace():
    """This is NumPy itself, with rtckern's functions where NumPy has none."""
    others = "associative_scan", "erf", "fori_loop", "log_sigmoid", "topk"
    return _like_numpy(np, **_from(rk, *_ACTIVATIONS, *others))


def cupy_namespace():
    import cupy
    from cupyx.scipy.special import erf

    return _like_numpy(cupy, erf=erf, argsort=cupy.argsort)  # CuPy's sorts are always stable.


def jax_namespace():
    """Its loops are unrolled, which XLA fuses and so runs sooner than `lax.fori_loop`."""
    import jax

    def float4_codes(x):
        four_bits = x.astype(jax.numpy.float4_e2m1fn)
        return jax.lax.bitcast_convert_type(four_bits, jax.numpy.uint4).astype(np.uint8)

    return _like_numpy(
        jax.numpy,
        associative_scan=jax.lax.associative_scan,
        erf=jax.scipy.special.erf,
        float4_codes=float4_codes,
        gelu=partial(jax.nn.gelu, approximate=False),
        topk=jax.lax.top_k,
        **_from(jax.nn, "log_sigmoid", "mish", "silu"),
    )


def torch_namespace():
    import torch
    from torch.nn import functional

    def float4_codes(x):  # torch has no cast to four bits.
        size, code = x.abs(), torch.signbit(x).to(torch.uint8) << 3
        for number, edge in enumerate(_FLOAT4_EDGES):
            code = code + (size >= edge if number % 2 else size > edge)
        return code

    return SimpleNamespace(
        astype=lambda x, dtype: x.to(dtype),  # Dynamo in 2.11 cannot trace Tensor.to here.
        erf=torch.erf,
        float8=torch.float8_e4m3fn,
        float4_codes=float4_codes,
        fori_loop=_python_loop,
        log_sigmoid=functional.logsigmoid,
        median=lambda x, axis: torch.median(x, axis).values,
        pad=lambda x, width, mode: functional.pad(x[None], [width] * 4, "replicate")[0],
        sort=lambda x: torch.sort(x).values,
        sort_with_indices=lambda x: tuple(torch.sort(x, stable=True)),
        take=lambda table, x: table[x.long()],
        take_along_axis=torch.take_along_dim,
        topk=lambda x, k: tuple(torch.topk(x, k)),
        view=lambda x, dtype: x.view(dtype),
        **_from(torch, *_SHARED),
        **_from(functional, *_ACTIVATIONS),
    )
