"""A call gives the same results and refusals, whatever calls its kernel has seen before."""

import random

import numpy as np
import pytest

import rtckern as rk
from rtckern.runtime.fast_path.generic_launch import GenericLaunch
from tests.support.helpers import assert_same, host, never_learn

pytestmark = pytest.mark.fast_path


def assigns(a, b):
    a[1:] = a[:-1] + b[1:] if np.ndim(b) else b


SOURCES = {
    "one output": "a * 2 - b",
    "two outputs": "a + b, a - b",
    "a reduction": "a - amax(a, -1, keepdims=True) + b",
    "views": lambda a, b=1: a[::-1] + b,
    "a write": assigns,
}

# Each is Python over two arrays of 32 integers, `m` and `n`, which start afresh for every call.
USUAL = [
    "k(m[:8], n[:8])",
    "k(m[:8], 3)",
    "k(m[:8], n[:8], out=outs(n[8:16], n[16:24]))",
    "k(m[:8], n[:8], out=outs(n[8:16], n[16:24]), accumulate=True)",
    "k(m[:8], b=n[:8], out_dtype='int64')",
]
ARRAYS = "m[:8] m[4:12] m[1:9] m[:16:2] m[:4] m[:0] m[0] m.reshape(4,8) n[:8] n[8:16] n[12:20]"
ODD = "3 3.0 True 2**40 np.int8(3) np.array(3) None 'int32' [1]*8 ()"
KEYWORDS = (
    "out=() out=[] out=None out=(None,) out=0 accumulate=1 accumulate=1.0 accumulate=0.0 "
    "accumulate=False accumulate=None out_dtype='int32' out_dtype=None out_dtype=() shape=8 "
    "shape=8.0 shape=None device=None device=0 stream=None stream=False b=3 c=3"
)


def variation(usual, chance):
    """Most differ from the usual call in one thing."""
    kind = chance.choice(["array", "array", "odd", "keyword", "keyword", "count"])
    if kind == "keyword":
        keyword = chance.choice(KEYWORDS.split())
        name = keyword.partition("=")[0]
        return f"call(k, {usual[2:-1]}, {name}_{keyword[len(name) :]})"
    if kind == "count":
        return chance.choice(["k(m[:8])", "k(m[:8], n[:8], n[8:16])", "k()"])
    places = [place for place in ("m[:8]", "n[:8]", "n[8:16]", "n[16:24]", " 3") if place in usual]
    other = chance.choice((ARRAYS if kind == "array" else ODD).split())
    return usual.replace(chance.choice(places), other, 1)


def outcome(kernel, text, place, count):
    m, n = place(np.arange(32, dtype="i4") ** 2), place(-np.arange(32, dtype="i4"))
    scope = {"k": kernel, "m": m, "n": n, "np": np}
    scope["outs"] = lambda *given: given if count > 1 else given[0]
    scope["call"] = lambda k, *args, **named: k(*args, **{_bare(key): named[key] for key in named})
    try:
        results, message = eval(text, scope), ""
    except rk.Error as error:
        results, message = None, f"{type(error)}: {error}"
    results = results if isinstance(results, tuple) else () if results is None else (results,)
    return (
        message,
        [type(result) for result in results],
        [host(rk.to_device(array)) for array in (m, n, *results)],
    )


def _bare(keyword):
    """One that ends in _ takes the place of the usual one."""
    return keyword.removesuffix("_")


@pytest.mark.slow
@pytest.mark.parametrize("name", SOURCES)
def test_warm_calls_agree_with_first_ones(place, monkeypatch, name):
    chance, count = random.Random(name), 1 + (name == "two outputs")
    warm, cold, made = rk.fuse(SOURCES[name]), rk.fuse(SOURCES[name]), []
    make = GenericLaunch.cached_launch_for
    monkeypatch.setattr(
        GenericLaunch, "cached_launch_for", lambda *args: made.append(1) or make(*args)
    )
    never_learn(cold, monkeypatch)
    for _ in range(150):
        usual = chance.choice(USUAL)
        for text in [usual] * 3 + [variation(usual, chance)] * 3:
            (*actual, arrays), (*expected, wanted) = (
                outcome(kernel, text, place, count) for kernel in (warm, cold)
            )
            assert actual == expected, text
            for pair in zip(arrays, wanted, strict=True):
                assert_same(*pair, what=text)
    assert len(made) > 5
