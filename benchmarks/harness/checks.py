"""Compare a contender's results with those of torch's plain ops, or of NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.harness.contenders import TORCH, outcome
from benchmarks.harness.optional import torch
from benchmarks.programs.namespaces import numpy_namespace, with_namespace

_ULPS_OF_WIDE_FLOATS = 100  # This is for 32 and 64 bits. A narrower result may be one ULP off.
_MOST_OTHER_CODES = 1e-3  # A quantiser's code may differ where a quotient's last bit decides it.


def _in_torch(case, operands, widened):
    wide = [widened(x) if torch.is_tensor(x) else x for x in operands]
    return outcome(TORCH.bind(case, wide)(), wide)


def torch_in_float64(case, operands):
    def widened(x):
        is_inexact = x.is_floating_point() or x.is_complex()
        return x.to(torch.promote_types(x.dtype, torch.float64) if is_inexact else x, copy=True)

    return _in_torch(case, operands, widened)


def torch_in_float32(case, operands):
    """Return torch's results in float32. In float64, a quantiser would round other ways."""

    class TrueDivision(torch.overrides.TorchFunctionMode):
        """On a GPU torch multiplies by a Python number's reciprocal, which breaks other ties."""

        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ == "div" and isinstance(args[1], int | float):
                args = args[0], torch.tensor(float(args[1]), device=args[0].device)
            return function(*args, **kwargs or {})

    with TrueDivision():
        return _in_torch(case, operands, lambda x: x.float() if x.is_floating_point() else x)


def in_numpy(case, operands):
    arrays = [x.to("cpu", copy=True).numpy() if torch.is_tensor(x) else x for x in operands]
    results = with_namespace(case.function, numpy_namespace())(*case.views(*arrays))
    return outcome(results, [torch.as_tensor(x) for x in arrays if isinstance(x, np.ndarray)])


def exactly(actual, expected, slack):
    assert torch.equal(actual, expected.to(actual.dtype)), "the values differ"


def everywhere(actual, expected, slack, tolerance=None):
    """Each element is near its value, relative to that and to the mean of all."""
    if not (actual.is_floating_point() or actual.is_complex()):
        exactly(actual, expected, slack)
        return
    ulps = 1 if actual.itemsize < 4 else _ULPS_OF_WIDE_FLOATS
    expected = expected.float() if expected.itemsize == 1 else expected  # float8 has no arithmetic.
    sizes = expected.abs()
    errors = (actual.to(expected.dtype) - expected).abs().div_(sizes.add_(sizes.mean()))
    allowed = slack * (tolerance or ulps * torch.finfo(actual.dtype).eps)
    assert errors.max() <= min(allowed, 0.2), f"an element's error is {errors.max():.2g}"


def on_the_whole(actual, expected, slack):
    """The error's norm is small, or hardly any of a quantiser's codes differ."""
    if not actual.is_floating_point() or actual.itemsize == 1:
        differing = (actual.float() != expected.float()).float().mean()
        assert differing <= slack * _MOST_OTHER_CODES, f"{differing:.2g} of the codes differ"
        return
    differing = (actual.isfinite() != expected.isfinite()).float().mean()
    assert differing <= _MOST_OTHER_CODES, f"{differing:.2g} of the infinities differ"
    are_finite = actual.isfinite() & expected.isfinite()
    ours, theirs = (x.float().where(are_finite, 0) for x in (actual, expected))
    error = torch.dist(ours, theirs) / theirs.norm()
    allowed = slack * max(torch.finfo(actual.dtype).eps / 2, 1e-5)
    assert error <= allowed, f"the error is {error:.2g}"


class Check(NamedTuple):
    reference: Callable = torch_in_float64
    compare: Callable = everywhere
    # It cuts the operands down, where the reference would need too much time or memory.
    sample: Callable | None = None

    @property
    def is_on_the_host(self):
        return self.reference is in_numpy

    @property
    def covers_peers(self):
        """Tell whether peers are checked too. They would have to compile again for a sample, and
        they do not promise NumPy's bits, or its order of ties."""
        return not (self.sample or self.is_on_the_host)

    def verify(self, results, expected, slack):
        for actual, wanted in zip(results, expected, strict=True):
            assert actual.shape == wanted.shape, f"the shape is {tuple(actual.shape)}"
            self.compare(actual, wanted.to(actual.device), slack)
