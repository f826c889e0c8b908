"""A Binder agrees with Python's own calls."""

import inspect
import itertools

import pytest

from rtckern.util.binding import Binder


def plain(a, b, c=3, *, d=4):
    return a, b, c, d


def starred(a, /, *rest, d=4):
    return a, rest, d


@pytest.mark.parametrize("function", [plain, starred])
def test_every_outline_of_a_call(function):
    binder = Binder(inspect.signature(function))
    names = (names for size in range(4) for names in itertools.permutations("abcde", size))
    for count, keys, _ in itertools.product(range(5), names, ("first", "remembered")):
        args, keywords = tuple(range(10, 10 + count)), {key: key.upper() for key in keys}
        try:
            expected = function(*args, **keywords)
        except TypeError:
            with pytest.raises(TypeError):
                binder.values(args, keywords)
        else:
            assert binder.values(args, keywords) == expected
