"""Seeded random calls against NumPy and torch, and random text against the parser."""

import random
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rtckern as rk
from tests.support.random_calls import (
    check_random_call,
    check_random_layout,
    check_random_reduction,
)
from tests.support.random_indexing import (
    check_random_indexing,
    check_random_indexing_gradients,
    check_random_resizing,
    check_random_stencil,
)
from tests.support.random_programs import (
    check_random_gradients,
    check_random_program,
    check_random_rows,
)

SHARDS = 32


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("check", [check_random_call, check_random_layout, check_random_reduction])
def test_random_calls_agree_with_numpy(target, check, shard, request):
    start, count = map(request.config.getoption, ("fuzz_start", "fuzz_cases"))
    for seed in range(start + shard, start + count, SHARDS):
        check(random.Random(seed))


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("check", [check_random_program, check_random_gradients, check_random_rows])
def test_random_programs_agree_with_numpy_and_torch(target, check, shard, request):
    if check is check_random_gradients:
        pytest.importorskip("torch")
    start, count = map(request.config.getoption, ("fuzz_start", "fuzz_cases"))
    for seed in range(start + shard, start + count // 3, SHARDS):  # each has several kernels
        check(random.Random(seed))


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize(
    "check",
    [
        check_random_indexing,
        check_random_indexing_gradients,
        check_random_resizing,
        check_random_stencil,
    ],
)
def test_random_indexing_agrees_with_numpy(target, check, shard, request):
    start, count = map(request.config.getoption, ("fuzz_start", "fuzz_cases"))
    for seed in range(start + shard, start + count // 3, SHARDS):
        check(random.Random(seed))


def test_drawn_calls_agree_with_numpy(target):
    settings(max_examples=15)(given(st.randoms(use_true_random=True))(check_random_call))()


WORDS = [
    *"""
        x y σ out pi np. rk. exp( where( sum( clip( astype( rand( index( divmod( uniform( rrelu(
        ( ) ) ) , ,
    """.split(),
    *[
        "+",
        "-",
        "*",
        "/",
        "//",
        "**",
        "%",
        "<<",
        "<",
        "==",
        "&",
        "~",
        "=",
        "+=",
        ";",
        ".",
        "[",
        "]",
        "{",
        "}",
        ":",
        "@",
        "?",
        "!",
        "#",
        "\\",
        "'",
        "0",
        "1",
        "-1",
        "2.5",
        "1e400",
        "1j",
        "99999",
        "'int8'",
        "None",
    ],
    *[
        "True",
        "axis=",
        "dtype=",
        "keepdims=",
        "if",
        "else",
        "not",
        "and",
        "lambda",
        "return",
        "import",
        "for",
        "in",
        "*x",
        "...",
        "\n",
        "\r\n",
        "\t",
        "\x00",
    ],
]
TERMS = st.recursive(
    st.sampled_from(
        ["x", "y", "0", "-1", "2.5", "1j", "None", "'int8'", "True", "()", "(x, y)", "9**99"]
    ),
    lambda inner: st.one_of(
        st.builds(
            "({} {} {})".format,
            inner,
            st.sampled_from(["+", "/", "**", "<<", "%", "<", "&", ","]),
            inner,
        ),
        st.builds(
            lambda name, args: f"{name}({', '.join(args)})",
            st.sampled_from(rk.list_ops()),
            st.lists(inner, max_size=3),
        ),
    ),
    max_leaves=6,
)


@settings(max_examples=1500)
@given(
    st.one_of(
        st.text(max_size=30), st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join), TERMS
    )
)
def test_any_text_gives_a_kernel_or_our_error(text):
    with suppress(rk.Error):
        kernel = rk.fuse(text)
        assert "__global__" in kernel.source(*["float32"] * len(kernel.args))
