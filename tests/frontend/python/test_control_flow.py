"""Loops and branches on traced values do what they do in NumPy, on each path."""

import itertools
import logging
import math
import threading
import tracemalloc
import warnings

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import (
    assert_same,
    compiles,
    defined,
    on_device,
    refused,
    sample,
    with_source,
)
from tests.support.parity import check

UP, DOWN, MIXED = np.arange(1.0, 8), -np.arange(1.0, 8), sample(7, "f8")
LONG = sample(50, "f8", 1)


def if_elif_else(x):
    if x.min() > 0:
        y = x * 2
    elif x.max() < 0:
        y = -x
    else:
        y = x.astype(np.float32)
    return y + 1


def early_return(x):
    if x[0] > 0:
        return x.sum()
    x += 1
    if x[0] == 0:
        return None
    return x, x * 2


def logic(x):
    a, b = x[0] > 0, x[1] < 0
    return a and x[2], b or x[3], not a, x[4] if a and not b else -x[4], -1 < x[0] < 1


def _clipped(v, limit):
    if v > limit:
        return limit
    if v < -limit:
        return -limit
    return v


def helpers_branch(x):
    return x * _clipped(x[0], 0.5) + _clipped(x.mean(), np.float64(2))


def newton(x):
    y, steps = np.ones_like(x), 0
    while np.abs(y * y - x * x).max() > 1e-9:
        y = (y + x * x / y) / 2
        steps += 1
    return y, steps


def break_continue_else(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] < -3:
            break
        if x[i] < 0:
            continue
        total += x[i] * i
    else:
        total = -total
    return total, i


def return_from_a_nest(x):
    for i in range(len(x)):
        for j in range(i):
            if x[i] * x[j] < 0:
                return i, j
    return -1, -1


def triangular_slices(x):
    for i in range(1, len(x)):
        x[i] -= x[:i].sum() / i
        x[i + 1 :] *= 0.5


def swapped_buffers(x):
    old, new = x, np.zeros_like(x)
    for _ in range(41):
        new[1:-1] = (old[2:] + old[:-2]) / 2
        old, new = new, old
    return old


def counts_from_data(x):
    n = int(abs(x[2]) * 2)
    y = np.zeros(n + 1)
    for k in range(n, 0, -2):
        y[k] = x[k % len(x)]
    return y, x[: x.argmax()].sum()


def iterators(x):
    total = np.zeros(())
    for i, (a, b) in enumerate(zip(x, reversed(x), strict=True), 1):
        total += a * b * i
    for i, j in itertools.product(range(2), range(len(x))):
        total += x[j] * i
    return total


def builtins(x):
    biggest = max(x[0], x[1], 0.25)
    return biggest, min(x), sum(x), abs(x[0]), float(x[1]), int(x[2]), any(x > 3), all(x > 0)


def of_math(x):
    r = math.sqrt(abs(x[0])) + math.sin(x[1]) * math.exp(x[2] / 4)
    return r * x.astype(np.float32), math.floor(x[3]), math.isnan(x[0]), round(x[4])


def appended(x):
    rows, picked = [], []
    for i in range(40):
        x = x * 0.9 + i
        rows.append(x)
        if x[0] > 30:
            picked.append(x[1])
    return np.stack(rows), np.array(picked), len(picked), rows[-1], np.concatenate(rows)


def indexes_by_a_list(x):
    peaks = []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1]:
            peaks.append(i)  # noqa: PERF401
    x[peaks] *= 2
    return x[peaks], peaks, np.arange(50)[peaks], np.r_[peaks, 0.5]


def with_a_stack(x):
    stack, out = [(0, len(x))], np.zeros(len(x))
    while stack:
        start, stop = stack.pop()
        out[start:stop] += next(k for k in (0, 1) if k)
        if stop - start > 1 and x[start] < 4:
            middle = (start + stop) // 2
            stack += [(start, middle), (middle, stop)]
    return np.interp(out.flat, [0, 9], [0, 1])


def comprehensions(x):
    return np.array([v * 2 for v in x if v > 0.1]), sum(v * v for v in x), [v + 1 for v in x[:2]]


def weak_numbers(x):
    y, t = x.astype(np.float32), 0.0
    for step in range(40):
        t += 0.1
        y = y * 0.5 + t / (step + 1)
    return y, t


def starts_as_none(x):
    best = None
    for i in range(40):
        candidate = x * np.sin(i)
        if best is None or candidate.sum() > best.sum():
            best = candidate
    return best


def aliases(x):
    y = x.copy()
    target = x if x[0] > 0 else y
    target += 1
    return x.sum() - y.sum()


def state_in_a_dict(x):
    state = {"sum": 0.0, "last": x}
    for i in range(35):
        state["sum"] += state["last"][0]
        state["last"] = np.roll(state["last"], 1) + i
    return state


def tables_by_counter(x):
    weights, table = [0.5, 2, -1.0], np.array([3, 1, 2])
    for i in range(40):
        x = x * 0.5 + weights[i % 3] + table[i % 3]
    return x


def growing(x):
    while x.size < 30:
        x = np.append(x, x[x > x.mean()].sum())
    return x


def caught(x):
    try:
        scale = {"a": 2}["b"]
    except KeyError:
        scale = 3
    finally:
        x = x + 1
    return x * scale


def vectorized(x):
    return np.vectorize(_clipped)(x, 0.5)


def texts(x):
    return f"{x.max():.2f} of {len(x)}", "%d" % x.argmax()  # noqa: UP031


PROGRAMS = [
    if_elif_else, early_return, logic, helpers_branch, newton, break_continue_else,
    return_from_a_nest, triangular_slices, swapped_buffers, counts_from_data, iterators, builtins,
    of_math, appended, comprehensions, weak_numbers, starts_as_none, aliases, state_in_a_dict,
    tables_by_counter, growing, indexes_by_a_list, with_a_stack, caught,
    vectorized, texts,
]  # fmt: skip


@pytest.mark.parametrize("function", PROGRAMS)
def test_as_in_numpy(target, function):
    check(function, (UP,), (DOWN,), (MIXED,), (LONG,), rtol=1e-6 if function is of_math else 1e-12)


def _decay(x, steps):
    for step in range(steps):
        x = x * 0.5 + step
    return x


def test_a_new_count_compiles_nothing(target):
    kernel = check(_decay, (UP, 100))
    before = compiles()
    for steps in (33, 1000, 101):
        assert_same(kernel(UP, steps), _decay(UP, steps))
    assert compiles() == before


def test_a_long_loop_takes_no_more_memory_than_a_short_one(target):
    kernel, x, peaks = rk.fuse(_decay), on_device(UP), []
    for steps in (5000, 50_000):
        kernel(x, steps)
        tracemalloc.start()
        kernel(x, steps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0] + 100_000
    assert [len(kernel.explain(x, steps).launches) for steps in (100, 10**6)] == [1, 1]


def test_an_integer_that_passes_64_bits_is_an_error(target):
    def doubles(x):
        k = 1
        for _ in range(70):
            k *= 2
            x = x + k
        return x

    with pytest.raises(OverflowError):
        rk.fuse(doubles)(np.arange(3))


def _checked(x):
    if x.min() < -5:
        raise ValueError("too small")
    assert x.max() < 5
    return x + 1


@pytest.mark.parametrize(("x", "error"), [(DOWN, ValueError), (UP, AssertionError)])
def test_raise_and_assert_are_reported_by_the_device(target, x, error):
    kernel = check(_checked, (MIXED,))
    with pytest.raises(error, match=r"test_control_flow\.py"):
        kernel(x)
    assert "wait for" not in str(kernel.explain(x))


def test_an_error_of_the_users_own_keeps_its_class_and_its_values(target):
    class Diverged(Exception):
        pass

    def solve(x):
        for step in range(100):
            x = x * x
            if x.max() > 1e6:
                raise Diverged(f"at step {step}")
        return x

    with pytest.raises(Diverged, match="at step 2"):
        check(solve, (UP / 8,))(UP)


def test_print_log_and_warn_happen_on_each_call(target, capsys, caplog):
    def noisy(x):
        print("sum", x.sum())
        logging.getLogger("user").warning("size %d", len(x))
        if x[0] < 0:
            warnings.warn("negative", stacklevel=1)
        return x

    kernel = rk.fuse(noisy)
    kernel(UP)
    with pytest.warns(UserWarning, match="negative"):
        kernel(DOWN)
    assert capsys.readouterr().out == "sum 28.0\nsum -28.0\n"
    assert caplog.text.count("size 7") == 2


def _swallows(x):
    try:
        return np.linalg.eigvals(x)
    except Exception:
        return x


def _two_kinds(x):
    y = None if x[0] > 0 else x
    return 0 if y is None else 1


def _keyed(x):
    return {1: x, 2: -x}[int(x[0])]


def _in_a_set(x):
    seen = set()
    if x[0] > 0:
        seen.add(1)
    return x * len(seen)


@pytest.mark.parametrize(
    ("function", "offset", "match"),
    [
        (_swallows, 2, "eigvals"),
        (_two_kinds, 1, "of another kind"),
        (_keyed, 1, "Python needs the value"),
        (_in_a_set, 2, "a set changes"),
    ],
)
def test_a_refusal_names_the_line(function, offset, match):
    line = function.__code__.co_firstlineno + offset
    with refused(TypeError, rf"(?s){match}.*test_control_flow\.py\D+{line}\b"):
        rk.fuse(function).explain(UP)


@pytest.mark.parametrize(
    "use",
    [
        lambda items: items == [],
        lambda items: len(dict.fromkeys(items, 1)),
        lambda items: np.fromiter((1 for _ in items), float),
        lambda items: len(list(itertools.pairwise(items))),
        lambda items: math.hypot(*items),
        lambda items: sorted(items)[-1],
    ],
)
def test_what_python_does_to_a_grown_list_is_right_or_refused(target, use):
    def function(x, step):
        items = []
        for i in range(40):
            x = x + 1
            if i % step == 0:
                items.append(i)
        return x, use(items)

    check(function, (UP, 3))
    with refused(TypeError, "a loop or a branch has appended to"):
        rk.fuse(function)(UP, UP[2:3])


@pytest.mark.parametrize(
    "use", [lambda v: (s := str(v), len(s)), lambda v: repr(v), lambda v: f"{v:.0f}" == "1"]
)
def test_the_text_of_a_value_cannot_be_looked_into(use):
    with refused(TypeError, "the text of a value"):
        rk.fuse(lambda x: use(x[0])).explain(UP)


def test_numpy_never_gets_a_grown_lists_placeholder():
    with refused(TypeError, "needs np.array"):
        rk.fuse(lambda x: np.ones(1).clip([v for v in x if v > 0])).explain(UP)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: np.array([[np.linalg.norm(a - b) for b in y] for a in x]),
        lambda x, y: np.asarray([[a @ b for b in y] for a in x if a[0] > 0.3], "f4"),
        lambda x, y: [[a @ b for b in y] for a in x[:2]],
    ],
)
def test_long_comprehensions_within_each_other(target, function):
    random = np.random.default_rng(0)
    check(function, (random.random((2000, 3)), random.random((40, 3))))  # too many to unroll


def test_a_grown_list_in_another_is_refused_by_name():
    def table(x):
        return np.array([[a * b for b in x] for a in x])

    with refused(TypeError, "inside another list"):
        rk.fuse(table).explain(np.ones((20_000, 3)))


def test_membership_looks_past_none(target):
    check(lambda x: (x[0] in (None, 1.0), x[0] not in {2.0, -1.0}, x[0] in []), (UP,), (DOWN,))  # noqa: RUF060


def test_a_power_that_python_would_make_complex_is_an_error(target):
    with pytest.raises(ValueError, match="complex"):
        check(lambda x: float(x[0]) ** 0.5, (UP,))(DOWN)


def test_explain_shows_loops_branches_and_waits(monkeypatch):
    assert "loop in one kernel" in rk.fuse(newton).explain(UP)
    monkeypatch.setattr("rtckern.loops.translate.nests._MOST_NODES", 0)
    text, first = str(rk.fuse(newton).explain(UP)), newton.__code__.co_firstlineno
    assert f"loop on the host (test_control_flow.py:{first + 2}): while" in text
    assert f"wait for the device, and branch (test_control_flow.py:{first + 2})" in text
    assert "wait for" not in str(rk.fuse(triangular_slices).explain(LONG))


def test_a_function_without_source_is_right_or_refused(target):
    check(defined("z = x * (2 if y is False else 3); return z"), (UP, False), (UP, 0))
    for line in ("return x if x.sum() > 0 else y", "return x * (type(y) is int)"):
        with refused(TypeError, "source"):
            rk.fuse(defined(line))(UP, 1)


def test_threads_may_trace_at_once(target):
    barrier, failures = threading.Barrier(4), []

    def work(function):
        barrier.wait(60)
        try:
            check(function, (MIXED,))
        except BaseException as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=[function]) for function in PROGRAMS[3:7]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(120)
    assert failures == []


def _long_chain(condition, count):
    arms = (f"    elif {condition.format(n)}:\n        y[{n}] = x[0] * {n}\n" for n in range(count))
    first = f"    y = np.zeros({count})\n    if kind is None:\n        return x\n"
    return f"def program(x, kind):\n{first}{''.join(arms)}    else:\n        y += 1\n    return y\n"


@pytest.mark.parametrize("condition", ["kind == 'k{}'", "x[0] < {}"])
def test_a_chain_of_more_elifs_than_python_has_nested_blocks(target, condition):
    function = with_source(_long_chain(condition, 60))
    kernel = rk.fuse(function)
    for first in (3, 41, 99):
        x = UP + first
        assert_same(kernel(on_device(x), f"k{first}"), function(x, f"k{first}"))


def test_a_function_that_is_nested_too_deeply_is_refused_by_name():
    loops = "".join(f"{'    ' * (n + 1)}for i{n} in range(100):\n" for n in range(12))
    function = with_source(f"def program(x):\n{loops}{'    ' * 13}x += i11\n")
    with refused(ValueError, "program nests its blocks too deeply"):
        rk.fuse(function)(UP.copy())
