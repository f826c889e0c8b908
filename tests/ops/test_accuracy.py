"""The ULP bounds, and NumPy's own validation sets."""

from pathlib import Path

import numpy as np
import pytest

import rtckern as rk
from tests.support import ulps
from tests.support.helpers import BF16, FLOATS, ulp_distance
from tests.support.oracles import APPROXIMATE

BATCHES = [list(APPROXIMATE)[start::6] for start in range(6)]
VALIDATION_SETS = Path(np.__file__).parent / "_core" / "tests" / "data"


@pytest.mark.parametrize("dtype", [BF16, *FLOATS], ids=str)
@pytest.mark.parametrize("batch", range(len(BATCHES)))
def test_error_is_within_its_bound(target, batch, dtype):
    count = 600 if dtype.itemsize == 8 else 60_000
    failures = {}
    for arity in (1, 2):
        names = [name for name in BATCHES[batch] if APPROXIMATE[name].arity == arity]
        names = [name for name in names if name != "float_power" or dtype.itemsize == 8]
        for name, (worst,) in ulps.measure(names, dtype, count).items():
            is_off = not worst.absolute <= ulps.absolute_bound(name, dtype)
            if worst.ulps > ulps.bound(name, dtype) or is_off:
                failures[name] = worst
    assert not failures, "\n".join(map(str, failures.items()))


@pytest.mark.parametrize("dtype", [np.dtype("float16"), BF16], ids=str)
def test_cancellation_after_an_activation_gets_exact_math(target, dtype):
    x = np.linspace(2, 4.5, 500).astype(dtype)
    exact = APPROXIMATE["gelu_erf"].wide(x.astype(float)) - x.astype(float)
    error = np.abs(rk.apply("gelu(x) - x", x).astype(float) - exact)
    assert np.all(error <= 4 * 2.0**-21 + np.abs(np.spacing(exact.astype(dtype)).astype(float)))
    assert "quick_gelu" not in rk.source("gelu(x) - x", [dtype.name])
    assert "quick_gelu" in rk.source("gelu(x + b) * y", [dtype.name] * 3)
    assert "quick_gelu" not in rk.source("gelu", [dtype.name], out_dtype="float32")


def _validation_rows(path, dtype):
    rows = [
        line.split(",") for line in path.read_text().splitlines() if line.startswith(f"np.{dtype}")
    ]
    inputs, outputs = (
        np.array([int(row[column], 16) for row in rows], f"u{dtype.itemsize}").view(dtype)
        for column in (1, 2)
    )
    return inputs, outputs, np.array([int(row[3]) for row in rows])


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_numpy_validation_sets(target, dtype):
    paths = sorted(VALIDATION_SETS.glob("umath-validation-set-*.csv"))
    assert len(paths) >= 20
    sets = {path.stem.rpartition("-")[2]: _validation_rows(path, dtype) for path in paths}
    text = ", ".join(f"{name}({name})" for name in sets)
    results = rk.apply(text, [np.resize(inputs, 1024) for inputs, _, _ in sets.values()])
    for (name, (inputs, outputs, allowed)), result in zip(sets.items(), results, strict=True):
        if target == "cuda":
            allowed = np.maximum(allowed, ulps.bound(name, dtype))
        wrong = ulp_distance(result[: len(inputs)], outputs) > allowed
        assert not wrong.any(), (name, inputs[wrong])
