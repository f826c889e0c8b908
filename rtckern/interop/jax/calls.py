"""A call on JAX's tracers, with its rules for `grad` and `vmap`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from rtckern.errors import BadType, BadValue
from rtckern.frontend.host_values import host_array
from rtckern.interop.jax.launch import describe, example_of, launch
from rtckern.interop.portable import Portable, plain_keywords, traced
from rtckern.ir.dtypes import as_scalar
from rtckern.runtime.arguments import backward_keywords, read_options
from rtckern.runtime.call import is_static
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.util.imports import is_instance

FROZEN_SEED = (
    "a seed that is drawn while JAX traces would be the same in every run; pass one, such as "
    "seed=jax.random.bits(key)"
)
_IMMUTABLE = "JAX's arrays are immutable, so return the new values"


def record(dispatcher: Dispatcher, given: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    definition, options = dispatcher.definition, read_options(keywords)
    if options.has_outs:
        raise BadValue(f"out= cannot be traced: {_IMMUTABLE}")
    named = dict(zip(definition.operands, given, strict=True))
    seed = named.get("seed", 0)
    if seed is None or is_instance(seed, "numpy.random", "Generator"):
        if definition.may_use_seed:
            raise BadType(FROZEN_SEED)
        named["seed"] = 0
    operands = [
        value if is_static(definition, value) else _read(name, value)
        for name, value in named.items()
    ]
    keywords = plain_keywords(options)
    kernel, are_static = traced(dispatcher, list(map(example_of, operands)), keywords)
    if kernel.graph.writes:
        raise BadValue(f"{kernel.graph.writes[0][0]} is assigned to, but {_IMMUTABLE}")
    operands = [
        0 if is_set else operand for operand, is_set in zip(operands, are_static, strict=True)
    ]
    # Among weak arrays alone, each keeps its dtype.
    if not all(operand.weak_type for operand in operands if isinstance(operand, jax.Array)):
        kernel = kernel.weakened([getattr(operand, "weak_type", False) for operand in operands])
    results = describe(kernel, operands, keywords).planned.new_arrays.values()
    dtypes = (spec.dtype.numpy for spec in results)
    keywords["out_dtype"] = tuple(jax.dtypes.canonicalize_dtype(dtype).name for dtype in dtypes)
    return _differentiable(kernel, _varying_alike(operands), keywords)


def record_list(*ignored: Any) -> None:
    """Decline to record a list as a whole, so that XLA gets a call for each entry."""


def _read(name: str, operand: Any) -> Any:
    if isinstance(operand, jax.Array):
        return operand
    if (scalar := as_scalar(operand)) is not None:
        return scalar
    if not isinstance(operand, np.ndarray | list | tuple):
        raise BadType(f"{name} is a {type(operand).__name__}, which JAX cannot trace")
    return jax.numpy.asarray(host_array(operand))


def _varying_alike(operands: Sequence[Any]) -> list[Any]:
    """Make all operands vary over the same mesh axes. In `shard_map`, one that all devices share
    then gets the sum of their gradients."""
    axes = [_varying_axes(operand) for operand in operands]
    every = frozenset().union(*axes)
    return [
        jax.lax.pcast(operand, tuple(every - varying), to="varying")
        if isinstance(operand, jax.Array) and every - varying
        else operand
        for operand, varying in zip(operands, axes, strict=True)
    ]


def _varying_axes(operand: Any) -> frozenset[Any]:
    return (
        jax.typeof(operand).manual_axis_type.varying
        if isinstance(operand, jax.Array)
        else frozenset()
    )


def _split(operands: Sequence[Any]) -> tuple[dict[int, Any], Callable[[Sequence[Any]], list[Any]]]:
    """Return the arrays by position, and a function that puts others in their places."""
    arrays = {n: operand for n, operand in enumerate(operands) if isinstance(operand, jax.Array)}
    places = list(arrays)
    scalars = [None if n in arrays else operand for n, operand in enumerate(operands)]

    def joined(others: Sequence[Any]) -> list[Any]:
        replaced = dict(zip(places, others, strict=True))
        return [replaced.get(n, scalar) for n, scalar in enumerate(scalars)]

    return arrays, joined


def _differentiable(
    kernel: Portable, operands: Sequence[Any], keywords: Mapping[str, Any]
) -> list[Any]:
    arrays, joined = _split(operands)
    places, types = list(arrays), [jax.typeof(array) for array in arrays.values()]

    @jax.custom_vjp
    def call(*arrays: Any) -> list[Any]:
        results = _batchable(kernel, joined(arrays), keywords)
        return _varying_alike([*arrays, *results])[len(arrays) :]

    def forward(*primals: Any) -> Any:
        # Outside jit, a primal may still be the NumPy array that the caller gave to jax.grad.
        values = [jax.numpy.asarray(primal.value) for primal in primals]
        results = call(*values)
        wrt = [place for place, primal in zip(places, primals, strict=True) if primal.perturbed]
        operands = [*joined(values), *results]
        backward = describe(kernel.gradient(wrt), operands, backward_keywords(keywords))
        read = backward.reads
        saved = [operands[n] if kernel.graph.operands[n] in read else None for n in places]
        return results, (saved, dict.fromkeys(wrt))  # a dictionary's keys are not traced

    def backward(residuals: Any, upstream: Sequence[Any]) -> Any:
        saved, wrt = residuals
        # Of what was not saved, only the shape and the dtype matter.
        pairs = zip(saved, types, strict=True)
        operands = joined(
            [
                jax.numpy.zeros(kind.shape, kind.dtype) if array is None else array
                for array, kind in pairs
            ]
        )
        unused = [n for n, gradient in enumerate(upstream) if _is_zero(gradient)]
        operands += [
            0.0 if n in unused else _conjugate(gradient) for n, gradient in enumerate(upstream)
        ]
        gradient = kernel.gradient(list(wrt), unused)
        results = _differentiable(gradient, _varying_alike(operands), backward_keywords(keywords))
        gradients = dict(zip(wrt, map(_conjugate, results), strict=True))
        typed = zip(places, types, strict=True)
        return tuple(
            _sharded_as(kind, gradients[n]) if n in gradients else None for n, kind in typed
        )

    call.defvjp(forward, backward, symbolic_zeros=True)
    return call(*arrays.values())


def _conjugate(gradient: Any) -> Any:
    """JAX's complex gradients are the conjugates of ours, which are torch's."""
    return gradient.conj() if jax.numpy.iscomplexobj(gradient) else gradient


def _sharded_as(primal_type: Any, gradient: Any) -> Any:
    """Give a gradient its operand's sharding, which is part of the type under explicit mesh
    axes."""
    sharding = primal_type.sharding
    return jax.sharding.reshard(gradient, sharding) if any(sharding.spec) else gradient


def _is_zero(gradient: Any) -> bool:
    return isinstance(gradient, SymbolicZero) or gradient.dtype == jax.dtypes.float0


def _batchable(kernel: Portable, operands: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    arrays, joined = _split(operands)
    places = list(arrays)

    @jax.custom_batching.custom_vmap
    def call(*arrays: Any) -> list[Any]:
        return list(launch(kernel, joined(arrays), keywords))

    @call.def_vmap
    def call_batched(size: int, are_batched: Sequence[bool], *arrays: Any) -> Any:
        flags = dict(zip(places, are_batched, strict=True))
        chosen = [flags.get(n, False) for n in range(len(kernel.graph.operands))]
        results = _batchable(kernel.batched(chosen, keywords), joined(arrays), keywords)
        return results, [True] * len(results)

    return call(*arrays.values())
