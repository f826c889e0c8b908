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
    operands = [it if is_static(definition, it) else _read(name, it) for name, it in named.items()]
    keywords = plain_keywords(options)
    kernel, are_static = traced(dispatcher, list(map(example_of, operands)), keywords)
    if kernel.graph.writes:
        raise BadValue(f"{kernel.graph.writes[0][0]} is assigned to, but {_IMMUTABLE}")
    operands = [0 if is_set else it for it, is_set in zip(operands, are_static, strict=True)]
    # Among weak arrays alone, each keeps its dtype.
    if not all(it.weak_type for it in operands if isinstance(it, jax.Array)):
        kernel = kernel.weakened([getattr(it, "weak_type", False) for it in operands])
    results = describe(kernel, operands, keywords).planned.new_arrays.values()
    dtypes = (spec.dtype.numpy for spec in results)
    keywords["out_dtype"] = tuple(jax.dtypes.canonicalize_dtype(it).name for it in dtypes)
    return _differentiable(kernel, _varying_alike(operands), keywords)


def record_list(*ignored: Any) -> None:
    """XLA gets a call for each entry."""


def _read(name: str, operand: Any) -> Any:
    if isinstance(operand, jax.Array):
        return operand
    if (scalar := as_scalar(operand)) is not None:
        return scalar
    if not isinstance(operand, np.ndarray | list | tuple):
        raise BadType(f"{name} is a {type(operand).__name__}, which JAX cannot trace")
    return jax.numpy.asarray(host_array(operand))


def _varying_alike(operands: Sequence[Any]) -> list[Any]:
    """In `shard_map`, an operand that all devices share gets the sum of their gradients by this."""
    axes = [_varying_axes(it) for it in operands]
    every = frozenset().union(*axes)
    return [
        jax.lax.pcast(it, tuple(every - own), to="varying")
        if isinstance(it, jax.Array) and every - own
        else it
        for it, own in zip(operands, axes, strict=True)
    ]


def _varying_axes(operand: Any) -> frozenset[Any]:
    return (
        jax.typeof(operand).manual_axis_type.varying
        if isinstance(operand, jax.Array)
        else frozenset()
    )


def _split(operands: Sequence[Any]) -> tuple[dict[int, Any], Callable[[Sequence[Any]], list[Any]]]:
    """The arrays by position, and a function that puts others in their places."""
    arrays = {n: it for n, it in enumerate(operands) if isinstance(it, jax.Array)}
    places = list(arrays)
    scalars = [None if n in arrays else it for n, it in enumerate(operands)]

    def joined(others: Sequence[Any]) -> list[Any]:
        found = dict(zip(places, others, strict=True))
        return [found.get(n, it) for n, it in enumerate(scalars)]

    return arrays, joined


def _differentiable(
    kernel: Portable, operands: Sequence[Any], keywords: Mapping[str, Any]
) -> list[Any]:
    arrays, joined = _split(operands)
    places, types = list(arrays), [jax.typeof(it) for it in arrays.values()]

    @jax.custom_vjp
    def call(*arrays: Any) -> list[Any]:
        results = _batchable(kernel, joined(arrays), keywords)
        return _varying_alike([*arrays, *results])[len(arrays) :]

    def forward(*primals: Any) -> Any:
        values = [it.value for it in primals]
        results = call(*values)
        wrt = [place for place, it in zip(places, primals, strict=True) if it.perturbed]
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
            [jax.numpy.zeros(own.shape, own.dtype) if it is None else it for it, own in pairs]
        )
        unused = [n for n, it in enumerate(upstream) if _is_zero(it)]
        operands += [0.0 if n in unused else it for n, it in enumerate(upstream)]
        gradient = kernel.gradient(list(wrt), unused)
        found = _differentiable(gradient, _varying_alike(operands), backward_keywords(keywords))
        gradients = dict(zip(wrt, found, strict=True))
        typed = zip(places, types, strict=True)
        return tuple(_sharded_as(own, gradients[n]) if n in gradients else None for n, own in typed)

    call.defvjp(forward, backward, symbolic_zeros=True)
    return call(*arrays.values())


def _sharded_as(primal_type: Any, gradient: Any) -> Any:
    """Under a mesh with explicit axes the sharding is part of the type, which a gradient keeps."""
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
