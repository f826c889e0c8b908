"""Time the formulas beside `torch.compile` and `jax.jit`, which get the same text."""

from functools import partial

import rtckern as rk
from benchmarks.contenders import with_namespace
from benchmarks.namespaces import jax_namespace, rtckern_namespace, torch_namespace
from benchmarks.throughput import as_tuple, skipping_peers
from benchmarks.timing import Row, microseconds

# A quantiser's code may differ where the last bit of a quotient decides it.
_MOST_OTHER_CODES = 1e-3


def fused(formula):
    return rk.fuse(with_namespace(formula.function, rtckern_namespace()))


def torch_step(torch, formula, function, operands, upstream):
    """Return a call that gives the results and then, if there is a backward, the gradients."""
    if not formula.gradients:
        return lambda: as_tuple(function(*operands))
    pairs = zip(formula.operands, operands, strict=True)
    leaves = [tensor.detach().requires_grad_(name in formula.gradients) for name, tensor in pairs]
    targets = [leaf for leaf in leaves if leaf.requires_grad]

    def step():
        result = function(*leaves)
        # A model hands its whole backward to autograd's thread once. Here every formula would pay
        # for that, and on a virtual machine it can take longer than the kernels.
        with torch.autograd.set_multithreading_enabled(False):
            return result.detach(), *torch.autograd.grad(result, targets, upstream.to(result.dtype))

    return step


def _jax_step(formula, operands, upstream):
    """Forward and backward are compiled apart, as the rest of a model lies between them."""
    import jax

    jax.config.update("jax_enable_x64", True)
    function = partial(formula.function, jax_namespace(jax))
    arrays = dict(zip(formula.operands, map(jax.dlpack.from_dlpack, operands), strict=True))
    forward = jax.jit(function)
    if not formula.gradients:
        return lambda: as_tuple(forward(**arrays))
    targets = [arrays.pop(name) for name in formula.gradients]
    seed = jax.dlpack.from_dlpack(upstream)

    @jax.jit
    def backward(targets, others, seed):
        def of_targets(*values):
            return function(**dict(zip(formula.gradients, values, strict=True)), **others)

        result, pull_back = jax.vjp(of_targets, *targets)
        return pull_back(seed.astype(result.dtype))

    everything = arrays | dict(zip(formula.gradients, targets, strict=True))
    return lambda: (forward(**everything), *backward(targets, arrays, seed))


def contenders(torch, formula, operands, upstream, peers):
    """Yield each one's name, its call, and how to wait for that."""
    step = partial(torch_step, torch, formula, operands=operands, upstream=upstream)
    yield "rtckern", step(fused(formula)), lambda results: None
    if "torch.compile" in peers:
        torch.compiler.reset()
        function = partial(formula.function, torch_namespace(torch))
        compiled = torch.compile(function, dynamic=False, fullgraph=True)
        yield "torch.compile", step(compiled), lambda results: None
    if "jax.jit" in peers:
        import jax

        yield "jax.jit", _jax_step(formula, operands, upstream), jax.block_until_ready


def prepare(torch, formula, sizes, device):
    """Return the operands, the upstream gradient, and what torch's own ops give in float32."""
    operands, upstream = formula.tensors(torch, sizes, device), None
    eager = partial(formula.function, torch_namespace(torch))
    if formula.gradients:
        result = eager(*[tensor.to("meta") for tensor in operands])
        upstream = torch.randn_like(result, device=device)
    wide = [tensor.float() if tensor.is_floating_point() else tensor for tensor in operands]
    with _true_division(torch):
        return operands, upstream, torch_step(torch, formula, eager, wide, upstream)()


def _true_division(torch):
    """On a GPU torch multiplies by a Python number's reciprocal, and so breaks ties otherwise."""

    class TrueDivision(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ == "div" and isinstance(args[1], int | float):
                args = args[0], torch.tensor(float(args[1]), device=args[0].device)
            return function(*args, **kwargs or {})

    return TrueDivision()


def verify(torch, results, expected, ulps):
    for result, wanted in zip(results, expected, strict=True):
        actual = torch.from_dlpack(result)
        assert actual.shape == wanted.shape
        if actual.is_floating_point() and actual.itemsize > 1:
            is_finite = wanted.isfinite()
            differing = (actual.isfinite() != is_finite).float().mean()
            assert differing <= _MOST_OTHER_CODES, differing
            both = is_finite & actual.isfinite()
            actual_part, wanted = (tensor.float().where(both, 0) for tensor in (actual, wanted))
            error = torch.dist(actual_part, wanted) / wanted.norm()
            assert error <= ulps * max(torch.finfo(actual.dtype).eps / 2, 1e-5), error
        else:
            differing = (actual.float() != wanted.float()).float().mean()
            assert differing <= ulps * _MOST_OTHER_CODES, differing


def least_bytes(formula, operands, upstream):
    """Return the bytes of a pass over the operands and the results, and of one for the backward."""
    kernel = fused(formula)
    least = kernel.explain(*operands).least_bytes
    if formula.gradients:
        least += kernel.grad(wrt=formula.gradients).explain(*operands, upstream).least_bytes
    return least


def title(formula, operands):
    largest = max(operands, key=lambda tensor: tensor.numel())
    dtype = {"torch.float32": ", f32"}.get(str(largest.dtype), "")
    name = formula.name.replace("_", " ") + (", and backward" if formula.gradients else "")
    return f"{name}{dtype}, {' x '.join(map(str, largest.shape))}"


def measure(formulas, run):
    if not run.has("torch"):
        return
    import torch

    peers = [peer.name for peer in run.peers]
    for formula in formulas:
        operands, upstream, expected = prepare(torch, formula, formula.sizes(run.seed), "cuda")
        row = Row(title(formula, operands))
        if not formula.is_all_pairs:
            row.floor = least_bytes(formula, operands, upstream) / run.rate
        for name, call, wait in contenders(torch, formula, operands, upstream, peers):
            with skipping_peers(row, name):
                verify(torch, call(), expected, ulps=1 if name == "rtckern" else 16)
                row.times[name] = microseconds(call, 10, wait=wait)
        yield row
        torch.cuda.empty_cache()
