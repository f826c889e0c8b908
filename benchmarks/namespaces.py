"""NumPy, torch and JAX under the same names, so that all run one text."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np

import rtckern as rk

_SHARED = """
    abs amax amin argmax bincount broadcast_to clip concatenate cos cumsum exp float32 inf int8
    int32 log maximum mean minimum moveaxis reshape roll round sin sqrt stack std sum swapaxes tanh
    uint8 var where
""".split()
# Halfway between the sizes of a four-bit float. At every second one a tie goes up, to an even code.
_FLOAT4_EDGES = 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0


def _python_loop(start, stop, step, value):
    for number in range(start, stop):
        value = step(number, value)
    return value


def numpy_namespace(module=np, fori_loop=_python_loop):
    own = *_SHARED, "astype", "pad", "take", "take_along_axis"
    return SimpleNamespace(
        float8=ml_dtypes.float8_e4m3fn,
        float4_codes=lambda x: x.astype(ml_dtypes.float4_e2m1fn).view(np.uint8),
        fori_loop=fori_loop,
        view=lambda x, dtype: x.view(dtype),
        **{name: getattr(module, name) for name in own},
    )


def rtckern_namespace():
    return numpy_namespace(fori_loop=rk.fori_loop)


def jax_namespace(jax):
    """Its loops are unrolled, which XLA fuses and so runs sooner than `lax.fori_loop`."""

    def float4_codes(x):
        four_bits = x.astype(jax.numpy.float4_e2m1fn)
        return jax.lax.bitcast_convert_type(four_bits, jax.numpy.uint4).astype(np.uint8)

    return SimpleNamespace(**vars(numpy_namespace(jax.numpy)) | {"float4_codes": float4_codes})


def torch_namespace(torch):
    def float4_codes(x):  # torch has no cast to four bits
        size, code = x.abs(), torch.signbit(x).to(torch.uint8) << 3
        for number, edge in enumerate(_FLOAT4_EDGES):
            code = code + (size >= edge if number % 2 else size > edge)
        return code

    return SimpleNamespace(
        astype=lambda x, dtype: x.to(dtype),  # Dynamo in 2.11 cannot trace Tensor.to here
        float8=torch.float8_e4m3fn,
        float4_codes=float4_codes,
        fori_loop=_python_loop,
        pad=lambda x, width, mode: torch.nn.functional.pad(x[None], [width] * 4, "replicate")[0],
        take=lambda table, x: table[x.long()],
        take_along_axis=torch.take_along_dim,
        view=lambda x, dtype: x.view(dtype),
        **{name: getattr(torch, name) for name in _SHARED},
    )
