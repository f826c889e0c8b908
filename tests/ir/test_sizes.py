"""A replayed trace of sizes gives what the code would, or nothing."""

import math
import operator
import random

from hypothesis import given
from hypothesis import strategies as st

from rtckern.ir.replay import compile_replay, guards_of
from rtckern.ir.sizes import SizeTrace
from rtckern.util.integers import common_divisor, divide_up, power_of_two_above


def arithmetic(a, b, c):
    width = 4 if a % 4 == 0 else (1, 2)[b % 2]
    blocks = max(divide_up(a * b, width), 1) - min(abs(c), 3)
    spread = math.floor(a / 2.5) if c else -b
    named = (7, 9, 11)[a % 3] + common_divisor([a & 6, b | 2]) + divmod(a, 5)[1]
    return blocks, spread, power_of_two_above(b) >> 1, named * (a == b), a // (c - 1) + a * 0 + 0


@given(st.lists(st.integers(-60, 60), max_size=4))
def test_common_divisor(numbers):
    assert common_divisor(numbers) == (math.gcd(*numbers) or 1)


def replay_of(function, inputs):
    trace = SizeTrace(inputs)
    return compile_replay(trace, function(*trace.inputs))


@given(*[st.tuples(st.integers(0, 12), st.integers(0, 12), st.integers(-4, 4))] * 2)
def test_a_replay_gives_what_the_code_would_or_nothing(first, second):
    first = (*first[:2], 2) if first[2] == 1 else first
    replay = replay_of(arithmetic, first)
    assert replay(first) == arithmetic(*first)
    assert replay(second) in ([None] if second[2] == 1 else [None, arithmetic(*second)])


def test_a_trace_holds_wherever_the_code_takes_the_same_way():
    large = 2000, (1 << 70) + 1, 3
    assert replay_of(arithmetic, (8, 5, 2))(large) == arithmetic(*large)


def test_a_look_up_that_hits_guards_that_its_key_is_equal():
    replay = replay_of(lambda a, b: ({a + 1: a * 2}[b],), (5, 6))
    assert (replay((8, 9)), replay((8, 10))) == ((16,), None)


def test_guards_that_others_imply_are_dropped():
    trace = SizeTrace((10, 20))
    m, n = trace.inputs
    assert all((m > 0, m != 1, m - 2 > 0, 4 * n >= 8, m * n > 1, m * n != 0, (m + n) // 2 >= 1))
    assert [guard.bounds for guard in guards_of(trace)] == [(3, math.inf), (2, math.inf)]


ARITHMETIC = operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max
COMPARISONS = operator.lt, operator.le, operator.eq, operator.ne


def random_code(seed):
    """Make a function whose every comparison shows in its result."""

    def code(*inputs):
        chance, numbers, outcomes = random.Random(seed), [*inputs], []
        for _ in range(12):
            first = chance.choice(numbers)
            second = chance.choice([*numbers, chance.randint(-4, 8)])
            if chance.random() < 0.25:
                outcomes.append(chance.choice(COMPARISONS)(first, second))
            elif (function := chance.choice(ARITHMETIC)) in ARITHMETIC[3:5] and not second:
                numbers.append(first)
            else:
                numbers.append(function(first, second))
        return numbers, outcomes

    return code


def test_random_arithmetic_replays_rightly():
    replays = 0
    for seed in range(400):
        chance, code = random.Random(seed), random_code(seed)
        first = [chance.randint(0, 6) for _ in range(3)]
        replay = replay_of(code, first)
        assert replay(first) == code(*first), seed
        for _ in range(30):
            other = [chance.choice([size, chance.randint(-2, 9)]) for size in first]
            assert replay(other) in (None, code(*other)), (seed, other)
            replays += other != first and replay(other) is not None
    assert replays > 2000
