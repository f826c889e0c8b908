"""Arithmetic on sizes, in operations that a trace of sizes can follow."""

from collections.abc import Iterable


def divide_up(total: int, each: int) -> int:
    return -(-total // each)


def common_divisor(numbers: Iterable[int]) -> int:
    """Return the greatest common divisor, or 1 if all are 0. Unlike `math.gcd`, this can be
    traced."""
    divisor = 0
    for number in numbers:
        while number:
            divisor, number = number, divisor % number
    return abs(divisor) or 1


def round_up(number: int, unit: int) -> int:
    return divide_up(number, unit) * unit


def power_of_two_below(limit: int) -> int:
    """Return the largest power of two that is at most `limit`."""
    return 1 << limit.bit_length() >> 1


def power_of_two_above(need: int) -> int:
    """Return the smallest power of two that is at least `need`."""
    return 1 << max(need - 1, 0).bit_length()
