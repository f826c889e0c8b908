"""rtckern and its peers. Each turns a case and its tensors into a call without arguments."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from unittest import mock

import ml_dtypes
import numpy as np

import rtckern as rk
from benchmarks.harness.optional import cupy, jax, torch
from benchmarks.programs import namespaces
from benchmarks.programs.namespaces import with_namespace
from rtckern.fusion import plan


class Contender(NamedTuple):
    name: str
    peer: str | None  # Its library, unless it is rtckern in some form.
    bind: Callable
    wait: Callable = lambda results: None  # For a library that works on streams of its own.


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def to_torch(array):
    if np.isscalar(array):
        return torch.tensor(array)
    return array.detach() if torch.is_tensor(array) else torch.from_dlpack(array)


def to_cupy(tensor):
    if tensor.dtype == torch.bfloat16:  # CuPy takes none through DLPack.
        return cupy.from_dlpack(tensor.view(torch.int16)).view(ml_dtypes.bfloat16)
    return cupy.from_dlpack(tensor)


def converted(convert, operands):
    return [convert(x) if torch.is_tensor(x) else x for x in operands]


def outcome(results, operands):
    """Return a call's results as tensors. If it returned nothing, those are its operands."""
    if results is None:
        return [x for x in operands if torch.is_tensor(x)]
    return [to_torch(result) for result in as_tuple(results)]


def fused(case):
    function = with_namespace(case.function, namespaces.rtckern_namespace())
    return rk.fuse(function, fast_math=case.fast_math)


def _on_tensors(function, case, operands):
    """Return a call of `function`. If the case has gradients, they follow its result."""
    if not case.gradients:
        return partial(function, *case.views(*operands))
    *tensors, upstream = operands
    leaves = [x.detach().requires_grad_(n in case.gradients) for n, x in enumerate(tensors)]
    targets = [leaves[number] for number in case.gradients]

    def step():
        result = function(*leaves)
        # A model hands its whole backward to autograd's thread once. Here every case would pay for
        # that, and on a virtual machine it can take longer than the kernels.
        with torch.autograd.set_multithreading_enabled(False):
            return result.detach(), *torch.autograd.grad(result, targets, upstream.to(result.dtype))

    return step


def _rtckern(case, operands):
    return _on_tensors(fused(case), case, operands)


def _with_fast_math(case, operands):
    return _rtckern(case._replace(fast_math=True), operands)


def without_tiles():
    return mock.patch.object(plan, "LEAST_TILED", 1 << 60)


def _untiled(case, operands):
    call = _rtckern(case, operands)

    def untiled():
        with without_tiles():
            return call()

    return untiled


def _torch(case, operands):
    function = case.in_torch or partial(case.function, namespaces.torch_namespace())
    return _on_tensors(function, case, operands)


def _compiled(case, operands, backend):
    function = partial(case.function, namespaces.torch_namespace())
    compiled = torch.compile(function, backend=backend, dynamic=False, fullgraph=True)
    return _on_tensors(compiled, case, operands)


def _cupy(case, operands, *, is_fused=False):
    function = with_namespace(case.function, namespaces.cupy_namespace())
    if is_fused:
        function = cupy.fuse(kernel_name="fused")(function)
    return partial(function, *case.views(*converted(to_cupy, operands)))


def _jax(case, operands):
    """Forward and backward are compiled apart, as the rest of a model lies between them."""
    function = partial(case.function, namespaces.jax_namespace())
    arrays = converted(jax.dlpack.from_dlpack, operands)
    forward = jax.jit(lambda *given: function(*case.views(*given)))  # JAX has no views.
    if not case.gradients:
        return partial(forward, *arrays)
    *arrays, upstream = arrays

    @jax.jit
    def backward(arrays, upstream):
        def of_targets(*targets):
            replaced = dict(zip(case.gradients, targets, strict=True))
            return function(*(replaced.get(number, x) for number, x in enumerate(arrays)))

        result, pull_back = jax.vjp(of_targets, *(arrays[number] for number in case.gradients))
        return pull_back(upstream.astype(result.dtype))

    return lambda: (forward(*arrays), *backward(arrays, upstream))


class _Mutable(np.lib.mixins.NDArrayOperatorsMixin):
    """This lets NumPy's source, with its assignments, run on JAX's arrays."""

    def __init__(self, array):
        self.array = array

    def __getitem__(self, key):
        return _Mutable(self.array[key])

    def __setitem__(self, key, value):
        self.array = self.array.at[key].set(_plain(value))

    def copy(self):
        return _Mutable(self.array)

    def __array_function__(self, function, types, args, keywords):
        return _Mutable(getattr(jax.numpy, function.__name__)(*map(_plain, args), **keywords))

    def __array_ufunc__(self, ufunc, method, *args, out=None):
        return self.__array_function__(ufunc, (), args, {})


def _plain(value):
    return value.array if isinstance(value, _Mutable) else value


def _jax_solver(case, operands):
    """A solver's loop is unrolled, and JAX may reuse the memory of what is assigned to."""
    *tensors, steps = operands

    def whole(*given):
        fields = list(map(_Mutable, given))
        results = as_tuple(case.function(*fields, steps))
        return tuple(map(_plain, fields)), list(map(_plain, results))

    jitted = jax.jit(whole, donate_argnums=range(len(tensors)))
    state = [jax.numpy.copy(jax.dlpack.from_dlpack(tensor)) for tensor in tensors]

    def call():
        state[:], results = jitted(*state)
        return state, results

    return call


def wait_for_jax(results):
    jax.block_until_ready(results)


RTCKERN = Contender("rtckern", None, _rtckern)
FAST_MATH = Contender("with fast_math", None, _with_fast_math)
UNTILED = Contender("untiled", None, _untiled)
BACK_END = Contender("as the back end", None, partial(_compiled, backend="rtckern"))
TORCH = Contender("torch", "torch", _torch)
INDUCTOR = Contender("torch.compile", "torch", partial(_compiled, backend="inductor"))
CUPY = Contender("CuPy", "cupy", _cupy)
CUPY_FUSE = Contender("cupy.fuse", "cupy", partial(_cupy, is_fused=True))
JAX = Contender("jax.jit", "jax", _jax, wait_for_jax)
JAX_SOLVER = JAX._replace(bind=_jax_solver)
