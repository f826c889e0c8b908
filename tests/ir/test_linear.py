"""A bound sizes a kernel's memory, so it must hold on every trip."""

import itertools
import random

from rtckern.ir.linear import Function, Linear, applied, counter_to, upper_bound

_COUNTS = 7, 5


def _random_sum(generator, counters, depth):
    def term():
        if not depth or generator.random() < 0.4:
            return Linear.of(generator.choice(counters))
        first, second = (_random_sum(generator, counters, depth - 1) for _ in range(2))
        function = generator.choice([Function.LEAST, Function.GREATEST, Function.QUOTIENT])
        return applied(function, first, 3 if function is Function.QUOTIENT else second)

    terms = (term() * generator.choice([-2, -1, 1, 1]) for _ in range(generator.randrange(3)))
    return Linear.sum([generator.randrange(-4, 5), *terms])


def test_no_trip_exceeds_a_bound():
    generator, counters = random.Random(0), [counter_to(Linear.of(count)) for count in _COUNTS]
    sums = (_random_sum(generator, counters, depth=2) for _ in range(600))
    bounded = [(number, bound) for number in sums if (bound := upper_bound(number))]
    assert len(bounded) > 400
    for number, bound in bounded:
        for trip in itertools.product(*map(range, _COUNTS)):
            value = number.substituted(dict(zip(counters, map(Linear.of, trip), strict=True)))
            assert value.terms == bound.terms == ()
            assert value.constant <= bound.constant


def test_a_window_is_bounded_by_its_width():
    i = Linear.of(counter_to(Linear.of(1000)))
    width = applied(Function.LEAST, i + 2, 1000) - applied(Function.GREATEST, i - 1, 0)
    assert upper_bound(width) == Linear.of(3)
