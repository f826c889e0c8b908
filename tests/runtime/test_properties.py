"""Seeded random calls against NumPy and torch."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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


@pytest.mark.slow
def test_drawn_calls_agree_with_numpy(target):
    settings(max_examples=15)(given(st.randoms(use_true_random=True))(check_random_call))()
