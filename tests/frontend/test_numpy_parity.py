"""Every NumPy spelling gives NumPy's values, dtypes and sharing of memory, or a refusal by name."""

import re
import warnings

import numpy as np
import pytest

import rtckern as rk
from rtckern.frontend.numpy_calls import numpy_name
from rtckern.frontend.tracer import Tracer
from tests.support.helpers import host, sample
from tests.support.numpy_samples import (
    MODULES,
    NDARRAY,
    NOT_ABOUT_VALUES,
    calls_of,
    functions,
    spellings,
)

pytestmark = pytest.mark.skipif(np.__version__ < "2.4", reason="needs all of NumPy's signatures")

# Each makes an array of shape (3, 4) as a view of a dense one.
LAYOUTS = {
    "C": ((3, 4), lambda whole: whole),
    "Fortran": ((4, 3), lambda whole: whole.T),
    "sliced": ((4, 6), lambda whole: whole[1:, 1:5]),
    "stepped": ((3, 8), lambda whole: whole[::-1, ::2]),
}

# All that a traced function may refuse among the samples. Anything else must work.
REFUSED_PARAMETERS = {"deg", "device", "mean", "period", "writeable"}
REFUSED_CALLS = r"""
    'A'  (reshape|ravel|flatten)\(.*'K'  reshape\(.*copy=False  order='C',\scopy=False
    casting='(unsafe|no)'  (concatenate|stack|clip|maximum.reduce|outer)\(.*dtype=
    reflect_type  signature=  axes=\[  reduceat  multiply.at  'dtype'  pickle  namespace
    choose  compress  \.put\(  nonzero  \.trace\(  \.flags  \.flat\[
    x\[x\s>\s0\]  x\[np.array\(\[True  np.array\(x\)  \sin\sx  ^(bool|complex|float|int)\(  ^\[5
""".split()
REFUSED_ATTRIBUTES = set(
    """base byteswap ctypes data dumps getfield resize setfield setflags to_device
    tobytes""".split()
)


class Stop(Exception):
    """Ends a trace once the answer is known, so that nothing is compiled."""


def evaluate(text, x):
    with warnings.catch_warnings(action="ignore"):
        return eval(text, {**MODULES, "x": x})


def parts_of(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def laid_out(layout, place=np.asarray):
    shape, view = LAYOUTS[layout]
    return view(place(sample(shape, "f4")))


def assert_like(actual, expected, text):
    actual, expected = host(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), text
    if "empty_like" not in text:
        np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=1e-6, err_msg=text)


def is_array(value):
    return isinstance(value, np.ndarray | np.generic)


def check_traced_values(text):
    expected_x, x = laid_out("C"), laid_out("C")
    expected = parts_of(evaluate(text, expected_x))

    def function(x):
        parts = parts_of(evaluate(text, x))
        assert len(parts) == len(expected)
        pairs = list(zip(parts, expected, strict=True))
        assert all(value == reference for value, reference in pairs if not is_array(reference)), (
            text
        )
        return [x[0, 0], *(value for value, reference in pairs if is_array(reference))]

    _, *results = parts_of(rk.fuse(function)(x))
    for result, reference in zip(results, filter(is_array, expected), strict=True):
        assert_like(result, reference, text)
    assert_like(x, expected_x, text)


def follows_a_write(array, other):
    """Whether a write to one array changes another. Traced values then have a new node."""
    if not Tracer.__instancecheck__(array):  # `isinstance` would answer as for a real array
        return np.shares_memory(array, other)
    before = other._node
    array[...] = 7
    return other._node is not before


def sharing(text, x, number):
    return follows_a_write(x, parts_of(evaluate(text, x))[number])


def is_in_c_order(text, x, number):
    """As a program finds out: whether a write goes through a flattening."""
    result = parts_of(evaluate(text, x))[number]
    return follows_a_write(result, result.reshape(-1))


def is_writable(text, x, number):
    try:
        parts_of(evaluate(text, x))[number][...] = 1
    except (TypeError, ValueError):
        return False
    return True


def traced_answer(question, text, layout, number):
    def function(x):
        raise Stop(x.ndim and question(text, x, number))

    with pytest.raises(Stop) as stopped:
        rk.fuse(function)(laid_out(layout))
    return stopped.value.args[0]


def check_traced_memory(text):
    for layout in LAYOUTS:
        for number, part in enumerate(parts_of(evaluate(text, laid_out(layout)))):
            questions = [sharing, is_writable] if is_array(part) else []
            if isinstance(part, np.ndarray) and part.ndim > 1 and part.flags.writeable:
                questions.append(is_in_c_order)
            for question in questions:
                expected = question(text, laid_out(layout), number)
                try:
                    answer = traced_answer(question, text, layout, number)
                except rk.Error as refusal:
                    if question is is_writable and not expected:
                        continue  # no handler within a function gets one of our errors
                    if question is not is_in_c_order or "either way" not in str(refusal):
                        raise
                else:
                    assert answer == expected, (text, layout, question.__name__)


def check_device_array(text):
    def shared(layout):
        parts = parts_of(evaluate(text, x := laid_out(layout)))
        return [isinstance(part, np.ndarray) and np.shares_memory(part, x) for part in parts]

    has_views = any(any(shared(layout)) for layout in LAYOUTS)
    for layout in LAYOUTS if has_views else ["C"]:
        expected_x, x = laid_out(layout), laid_out(layout, rk.to_device)
        parts = parts_of(evaluate(text, x)), parts_of(evaluate(text, expected_x))
        for result, expected, is_shared in zip(*parts, shared(layout), strict=True):
            if not is_array(expected):
                assert result == expected, text
                continue
            assert_like(result, expected, text)
            if isinstance(result, rk.DeviceArray):
                assert np.shares_memory(result, x) == is_shared, (text, layout)
                # Windows overlap each other, so no kernel writes them.
                may_write = "sliding_window" not in text and is_writable("x", expected, 0)
                assert is_writable("x", result, 0) == may_write, text
            else:  # a write to a copy on the host must not pass for one to the array
                assert not (is_shared and result.flags.writeable), (text, layout)
        assert_like(x, expected_x, text)


def check(text, *, may_refuse=None):
    """`may_refuse` is a word that the refusal must have, if the call may be refused."""
    if may_refuse is None and any(re.search(call, text) for call in REFUSED_CALLS):
        may_refuse = ""
    for check_one in (check_traced_values, check_traced_memory, check_device_array):
        try:
            check_one(text)
        except (rk.Error, AttributeError) as refusal:
            if may_refuse is None or may_refuse not in str(refusal):
                raise


def is_valid(text):
    """Some samples of a parameter suit only some functions, or some layouts."""
    try:
        for layout in LAYOUTS:
            evaluate(text, laid_out(layout))
    except (TypeError, ValueError):
        return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize("function", functions(), ids=numpy_name)
def test_each_parameter_by_position_and_by_name(target, function):
    tried = {}
    for parameter, arguments in calls_of(function):
        texts = [*filter(is_valid, spellings(function, arguments))]
        tried[parameter] = tried.get(parameter, False) or bool(texts)
        for text in texts:
            check(text, may_refuse=parameter if parameter in REFUSED_PARAMETERS else None)
    assert all(tried.values()), tried


def test_the_samples_cover_all_of_ndarray():
    names = {name for name in dir(np.ndarray) if name.startswith("__") or not name.startswith("_")}
    assert names - NOT_ABOUT_VALUES - set(NDARRAY) == set()


@pytest.mark.parametrize("name", [name for name, texts in NDARRAY.items() if texts])
def test_each_attribute_and_protocol(target, name):
    for text in NDARRAY[name]:
        if name in REFUSED_ATTRIBUTES:
            with pytest.raises(rk.Error, match=name):
                rk.fuse(evaluate)(text, laid_out("C"))
        else:
            check(text)


@pytest.mark.parametrize("name", [name for name in dir(np.ndarray) if not name.startswith("_")])
def test_an_attribute_is_assigned_or_refused(target, name):
    def assign(x):
        setattr(x, name, 1)
        return x

    for function, x in ((rk.fuse(assign), laid_out("C")), (assign, laid_out("C", rk.to_device))):
        expected = laid_out("C")
        if name == "real" or (name == "flat" and function is not assign):
            assert_like(function(x), assign(expected), name)
        else:
            with pytest.raises((rk.Error, AttributeError)):
                function(x)
            assert_like(x, expected, name)
