"""What users have stored must keep opening. Never rewrite the files in stored/; add new ones."""

import pickle
import shutil

import numpy as np
from scipy import special, stats

from rtckern.cache import entry, store
from tests.helpers import ROOT, refused, sample
from tests.test_random import uniforms

STORED = ROOT / "tests" / "stored"


def test_version_1_kernels(target):
    """layer(x, bias, seed, scale=2.0) has a user's op, a draw, a reduction and a checked op."""
    kernels = pickle.loads((STORED / "kernels-v1.pickle").read_bytes())
    x, bias = sample((5, 4), "f8"), sample(4, "f8", 1)
    t = x + bias
    squashed = np.tanh(t * special.ndtr(t) / 3)
    expected = (
        4.5 * squashed,
        (x * uniforms(9, 0, 20).reshape(5, 4)).sum(0),
        np.where(x > 0, x, x / 2),
    )
    for result, wanted in zip(kernels["layer"](x, bias, 9), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-12)
    derivatives = 1.5 * (1 - squashed**2) * (special.ndtr(t) + t * stats.norm.pdf(t))
    np.testing.assert_allclose(
        kernels["gradient"](x, bias, 9, 2.0, 1.0, 1.0, 1.0), derivatives.sum(0)
    )


def test_a_kernel_from_a_later_release_is_refused_clearly():
    kernel = pickle.loads((STORED / "kernels-v1.pickle").read_bytes())["layer"]
    state = kernel.__getstate__()
    state["graph"]["version"] += 1
    with refused(ValueError, "newer rtckern"):
        kernel.__setstate__(state)


def test_version_1_cache_entries(cache_dir):
    key = entry.key_of("a compiler", "a source")
    cache_dir.mkdir()
    shutil.copy(STORED / "entry-v1.kernel", cache_dir / f"{key}.kernel")
    assert store.fetch(key, is_executable=False) == (b"image", b"ptx", b"log")
