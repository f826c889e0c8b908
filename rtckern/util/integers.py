"""Arithmetic on sizes, in operations that a trace of sizes can follow."""

from collections.abc import Iterable


def divide_up(total: int, each: int) -> int:
    return -(-total // each)


def common_divisor(numbers: Iterable[int]) -> int:
    """The greatest, or 1 if all are 0. Unlike `math.gcd`, it can be traced."""
    found = 0
    for number in numbers:
        while number:
            found, number = number, found % number
    return abs(found) or 1


def round_up(number: int, unit: int) -> int:
    return divide_up(number, unit) * unit


def power_of_two_below(limit: int) -> int:
    """The largest that is at most `limit`."""
    return 1 << limit.bit_length() >> 1


def power_of_two_above(need: int) -> int:
    """The smallest that is at least `need`."""
    return 1 << max(need - 1, 0).bit_length()
