"""A fused function pickles by value, whether or not it has been called."""

import pickle
import threading

import numpy as np
import pytest

import rtckern as rk
from rtckern.pickling import code
from tests.support.helpers import assert_same, refused, run_python, sample

SCALE = 3
LOCK = threading.Lock()


def helper(x):
    return x[::-1] * SCALE


def with_helper(x, shift=2):
    return helper(x) + shift if x.ndim == 2 else -x


def with_lock(x):
    with LOCK:
        return x + 1


def make_closure(table):
    return lambda x: x * table


FUNCTIONS = {
    "lambda": lambda x: x - x.max(1)[:, None],
    "helper": with_helper,
    "closure": make_closure(np.int32([1, 2, 3, 4])),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_loads_where_its_module_is_unknown(target, tmp_path, name):
    x = sample((5, 4), "i4")
    (tmp_path / "kernel").write_bytes(pickle.dumps((rk.fuse(FUNCTIONS[name]), x)))
    run_python(
        """
        import pickle, sys
        sys.modules["tests"] = None
        kernel, x = pickle.load(open("kernel", "rb"))
        np.save("result", kernel(x))
        """,
        cwd=tmp_path,
    )
    assert_same(np.load(tmp_path / "result.npy"), FUNCTIONS[name](x))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_another_python_compiles_the_source(target, monkeypatch, name):
    pickled, x = pickle.dumps(rk.fuse(FUNCTIONS[name])), sample((5, 4), "i4")
    monkeypatch.setattr(code, "MAGIC_NUMBER", b"next")
    assert_same(pickle.loads(pickled)(x), FUNCTIONS[name](x))


def test_another_python_refuses_a_function_without_source(monkeypatch):
    pickled = pickle.dumps(rk.fuse(eval("lambda x: x + 1")))
    monkeypatch.setattr(code, "MAGIC_NUMBER", b"next")
    with refused(ValueError, "another version of Python"):
        pickle.loads(pickled)


def test_a_function_that_holds_a_lock_goes_by_its_name(target):
    assert_same(pickle.loads(pickle.dumps(rk.fuse(with_lock)))(np.int32([1])), np.int32([2]))


def test_a_lambdas_gradient_pickles(target):
    gradient, x = rk.fuse(lambda x: x * x * x).grad(), sample(4, "i1").astype("f8")
    assert_same(pickle.loads(pickle.dumps(gradient))(x, 2.0), 6 * x * x)
