"""Run a function in NumPy and fused, and compare all that its caller can see."""

import copy

import numpy as np

import rtckern as rk
from rtckern.frontend.python.ownership import has_parts
from rtckern.util.parts import like, parts_of


def check(function, *calls, rtol=1e-12):
    """Make each call, which is a tuple of arguments, on host arrays and then on device arrays."""
    kernel = rk.fuse(function)
    for place in (np.copy, rk.to_device):
        for arguments in calls:
            theirs, ours = copy.deepcopy(arguments), placed(arguments, place)
            with np.errstate(all="ignore"):
                expected = function(*theirs)
            assert_alike(kernel(*ours), expected, rtol)
            assert_alike(ours, theirs, rtol)
    return kernel


def placed(value, place):
    if isinstance(value, np.ndarray):
        return place(value)
    if not has_parts(value):
        return value
    return like(value, {key: placed(part, place) for key, part in parts_of(value).items()})


def assert_alike(actual, expected, rtol=0):
    """The same structure, dtypes, shapes and values. A number may come as a 0-d array."""
    if has_parts(expected):
        assert type(actual) is type(expected)
        assert parts_of(actual).keys() == parts_of(expected).keys()
        for key, part in parts_of(expected).items():
            assert_alike(parts_of(actual)[key], part, rtol)
    elif isinstance(expected, np.ndarray | np.generic | int | float | complex):
        actual = actual.to_numpy() if isinstance(actual, rk.DeviceArray) else np.asarray(actual)
        np.testing.assert_allclose(actual, np.asarray(expected), rtol, rtol, strict=True)
    else:
        assert actual == expected
