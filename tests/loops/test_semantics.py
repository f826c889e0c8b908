"""A compiled loop keeps Python's meaning, or leaves the loop to the host."""

import math
import sys

import numpy as np
import pytest

import rtckern as rk
from rtckern.ir.nest.queries import walk
from rtckern.ir.nest.statements import Spread
from rtckern.loops.estimates import usual, usual_size
from rtckern.loops.translate import growing
from rtckern.loops.unfit import Unfit
from tests.loops.programs import floats
from tests.support.helpers import compiles, on_device, raised_at_the_next_wait
from tests.support.parity import assert_alike, check

pytestmark = pytest.mark.usefixtures("target")

X = floats(50)


def reasons(plans):
    return [plan.reason for plan in plans if isinstance(plan, Unfit)]


@pytest.mark.parametrize("limit", [0.5, 2.0])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_scalar_stays_pythons_until_the_data_replaces_it(limit, dtype, loop_plans):
    def last_above(x, limit):
        found = 0
        for value in x:
            if value > limit:
                found = value
        return found

    x = X.astype(dtype)
    result, expected = rk.fuse(last_above)(x, limit), last_above(x, limit)
    assert (result, np.asarray(result).dtype) == (expected, np.asarray(expected).dtype)
    assert not reasons(loop_plans)


def test_the_mean_of_an_empty_row_divides_pythons_zero(loop_plans):
    def means(x, first):
        result = np.zeros(len(x))
        for i in range(first, len(x)):
            total = 0
            for j in range(i):
                total += x[j]
            result[i] = total / i
        return result

    kernel = check(means, (X, 1))
    with pytest.raises(ZeroDivisionError):
        kernel(X, 0)
    assert not reasons(loop_plans)


def test_a_python_number_that_would_wrap_in_a_narrow_dtype_is_left_to_the_host(loop_plans):
    def before_last(x):
        last, result = 0, np.zeros(len(x), int)
        for i in range(len(x)):
            result[i] = last - 1
            if x[i] > 7:
                last = x[i]
        return result

    check(before_last, (np.arange(40, dtype="u1"),))
    assert "depends on the data" in reasons(loop_plans)[0]


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (lambda k, i: k * 3, OverflowError),
        (lambda k, i: k + k, OverflowError),
        (lambda k, i: k << 1, OverflowError),
        (lambda k, i: k + 100 // (i - 60), ZeroDivisionError),
        (lambda k, i: k + 100 % (i - 60), ZeroDivisionError),
        (lambda k, i: k + int(1.5 / (i - 60)), ZeroDivisionError),
        (lambda k, i: k >> (60 - i), ValueError),
        (lambda k, i: k + int(math.sqrt(60 - i)), ValueError),
        (lambda k, i: k + int((60.0 - i) ** 0.5), ValueError),
    ],
)
def test_pythons_arithmetic_fails_as_in_python(step, error):
    def run(x, count):
        k = 1
        for i in range(count):
            k = step(k, i)
            x[i] = k
        return k

    kernel = check(run, (np.zeros(80, int), 35))
    with pytest.raises(error):
        kernel(np.zeros(20_000, int), 20_000)


def test_a_short_loop_keeps_pythons_wide_integers(loop_plans):
    def exponential(x, terms):
        total, factorial = np.ones_like(x), 1
        for i in range(1, terms):
            factorial *= i
            total += x**i * (1 / factorial)
        return total

    check(exponential, (X, 40))
    assert reasons(loop_plans) == ["a Python integer may outgrow 64 bits"]


def test_an_integer_near_the_limit_does_not_wrap():
    def after(x):
        for i in range(len(x)):
            x[i] = (int(x[i]) + 1) // 2

    check(after, (np.full(40, sys.maxsize - 1),))
    with pytest.raises(OverflowError):
        rk.fuse(after)(np.full(40, sys.maxsize))


def test_a_counter_meets_a_narrow_array_as_a_python_integer(loop_plans):
    def count_smaller(x, count):
        result = np.zeros(count, int)
        for i in range(count):
            result[i] = (x < i - 150).sum()
        return result

    def add_counter(x, count):
        for i in range(count):
            x += i

    x = np.arange(-128, 128, 5, dtype="i1")
    check(count_smaller, (x, 300))
    with pytest.raises(OverflowError):
        check(add_counter, (x, 128))(x.copy(), 129)
    assert not reasons(loop_plans)


def test_negative_indices_and_slices_that_pass_the_ends(loop_plans):
    def windows(x):
        result = np.zeros(len(x))
        for i in range(len(x)):
            result[i - 3] = (
                x[i - 5 : i + 5].sum() + x[-i:].sum() + x[i + 9 : 2 : -3].sum() + x[i - 1]
            )
        return result

    check(windows, (X,), (floats(41),))
    assert not reasons(loop_plans)


def test_an_index_out_of_range_ends_a_loop_that_nothing_else_would():
    def scan(x, seen):
        i = 0
        while x[i] > 0:
            seen[0] += x.sum()
            i += 1

    whole, seen = on_device(np.ones(60), np.zeros(1))
    with raised_at_the_next_wait(match=r"an index is out of bounds \(at .*test_semantics.py"):
        rk.fuse(scan)(whole[:50], seen)
    assert np.asarray(seen)[0] == 2500


def test_a_store_out_of_range_writes_nothing():
    def mark(x, places):
        for place in places:
            x[place] = 1

    whole, places = on_device(np.zeros(60), np.arange(50))
    with raised_at_the_next_wait():
        rk.fuse(mark)(whole[10:50], places)
    assert not np.asarray(whole)[np.r_[:10, 50:60]].any()


def test_the_maximum_of_an_empty_slice_is_an_error():
    def peaks(x, first):
        for i in range(first, len(x)):
            x[i] = x[:i].max() / 2

    with pytest.raises(ValueError, match="no elements"):
        check(peaks, (X, 1))(X.copy(), 0)


def test_a_slice_of_one_element_still_broadcasts():
    def spread(x, y):
        for i in range(len(x)):
            y += x[i : i + (1 if i % 2 else 3)][:3].sum() + x[i : i + 1]

    check(spread, (X, floats(3)))


def test_a_carried_name_for_an_argument_still_writes_it():
    def steps(u, v, count):
        for _ in range(count):
            v[1:-1] = (u[2:] + u[:-2]) / 2
            u, v = v, u

    check(steps, (X, floats(50), 41))


def test_a_list_sees_later_writes_to_its_arrays():
    def history(x, count):
        x, states = x.copy(), []
        for _ in range(count):
            x += 1
            states.append(x)
        return np.array(states)

    check(history, (floats(3), 40))


def test_views_of_one_array_that_overlap_keep_their_order():
    def smear(x, count):
        left, right = (x[:-1], x[1:]) if x[0] > 0 else (x[1:], x[:-1])
        for i in range(count):
            right[i] = left[i] + 1

    check(smear, (X, 45))


def test_a_plan_is_not_reused_where_its_trips_would_meet():
    def shift(x, count, distance):
        for i in range(count):
            x[i + distance] = x[i] + 1

    check(shift, *((floats(200), 70, distance) for distance in (100, 70, 69, 65, 100, 0)))


def test_an_error_among_pythons_numbers_waits_for_its_trip():
    def guarded(x, divisor):
        for i in range(len(x)):
            if x[i] > 5:
                x[i] = 1 / divisor
            x[i] += 1

    check(guarded, (X, 0.0), (X + 4.5, 2.0))


def test_a_long_sum_of_single_precision_stays_accurate():
    def totals(x, count):
        result = np.zeros(count, "f4")
        for i in range(count):
            result[i] = (x + i).sum()
        return result

    check(totals, (floats(300_000, dtype="f4"), 40), rtol=1e-6)


def test_half_precision_is_rounded_where_it_is_stored():
    def accumulate(x):
        for i in range(1, len(x)):
            x[i] = x[i - 1] + x[i]

    check(accumulate, (floats(60, 9, dtype="f2"),), rtol=0)


def test_sizes_and_counts_of_the_same_magnitude_compile_nothing():
    def sweeps(x, count):
        for _ in range(count):
            for i in range(1, len(x)):
                x[i] = (x[i] + x[i - 1]) / 2

    kernel = rk.fuse(sweeps)
    kernel(floats(70, 90), 40)
    before = compiles()
    kernel(floats(75, 101), 55)
    kernel(floats(120, 80), 63)
    assert compiles() == before


def test_explain_says_why_the_host_drives_a_loop():
    def noisy(x, count):
        for _ in range(count):
            x = np.fft.fft(x).real / 7
        return x

    assert "because it has a library call" in rk.fuse(noisy).explain(X, 40)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [100, 20_000, 300_000])
def test_a_loop_is_captured_in_a_graph(size, loop_plans):
    torch = pytest.importorskip("torch")

    def smooth(u):
        for _ in range(60):
            u[1:-1] = (u[:-2] + u[2:]) / 2

    kernel, expected = rk.fuse(smooth), floats(size)
    u = torch.tensor(expected, device="cuda")
    kernel(u)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        kernel(u)
    graph.replay()
    graph.replay()
    for _ in range(3):
        smooth(expected)
    np.testing.assert_array_equal(u.cpu(), expected)
    assert loop_plans
    assert not reasons(loop_plans)


def _halvings(x):
    return rk.while_loop(lambda s: s[0] > 0.01, lambda s: (s[0] / 2, s[1] + 1), (x, 0))


def _halvings_in_numpy(x):
    count = np.ceil(np.log2(np.maximum(x, 0.01) / 0.01))
    return x / 2**count, count.astype(int)


def _fibonacci(x, count):
    return rk.fori_loop(0, count, lambda i, s: (s[1], s[0] + s[1] + i), (x, x))[0]


def _fibonacci_in_numpy(x, count):
    a = b = x
    for i in range(count):
        a, b = b, a + b + i
    return a


@pytest.mark.parametrize("on_teams", [False, True])
def test_a_while_loop_runs_within_a_compiled_loop(on_teams, loop_plans, request):
    if on_teams:
        request.getfixturevalue("gpu_threads")

    def steps(x, halvings, fibonacci):
        totals = np.zeros(60, int)
        for step in range(len(totals)):
            rest, count = halvings(x[::-1])
            x[:] = fibonacci(rest, step % 5) + np.roll(rest, 1) + 0.3
            totals[step] = count.sum()
        return totals

    ours, theirs = X.copy(), X.copy()
    totals = rk.fuse(lambda x: steps(x, _halvings, _fibonacci))(ours)
    np.testing.assert_array_equal(totals, steps(theirs, _halvings_in_numpy, _fibonacci_in_numpy))
    np.testing.assert_allclose(ours, theirs, rtol=1e-13)
    assert loop_plans
    assert not reasons(loop_plans)


@pytest.mark.parametrize("most_trips", [16, 1 << 16])
@pytest.mark.parametrize("tolerance", [10, 0.9**16, 1e-3])
def test_a_while_loop_fills_its_lists_in_rounds(tolerance, most_trips, loop_plans, monkeypatch):
    monkeypatch.setattr(growing, "_MOST_TRIPS", most_trips)

    def decay(x, tolerance):
        sizes, snapshots, steps = [], [x], 0
        while x.max() > tolerance:
            x = 0.9 * np.roll(x, 1)
            sizes.append(x.max())
            if steps % 7 == 0:
                snapshots.append(x)
            steps += 1
        return sizes, snapshots, steps

    check(decay, (X, tolerance))
    assert not reasons(loop_plans)


def _with_snapshots(x, count):
    snapshots = []
    for step in range(count):
        x = np.roll(x, 1)
        if step % 500 == 0:
            snapshots.append(x)
    return snapshots


def _until_small(x, count):
    history = []
    for _ in range(count):
        x = x / 2
        history.append(x)
        if x.max() < 1e-3:
            break
    return history


@pytest.mark.parametrize(("function", "count"), [(_with_snapshots, 2000), (_until_small, 10**9)])
def test_a_list_takes_no_room_for_many_items_that_never_come(function, count, loop_plans):
    check(function, (floats(10_000), count))
    assert reasons(loop_plans) == ["a list would need room for far more items than it may get"]


def test_an_array_takes_no_room_for_a_size_that_it_never_has(loop_plans):
    def affinities(x, counts):
        result = np.zeros(len(counts))
        for i, count in enumerate(counts):
            pairs = np.exp(x[:count, None] - x[None, :count])
            result[i] = (pairs / pairs.sum()).max()
        return result

    check(affinities, (floats(200_000), np.arange(40) % 3 + 2))
    assert "its bound is too large" in reasons(loop_plans)[0]


def _band(x, result):
    for i in range(len(x)):
        for j in range(max(0, i - 1), min(i + 2, len(x))):
            result[i, j - i + 1] = x[j]


def _windows(x, result):
    for i in range(len(x)):
        window = np.exp(x[max(0, i - 5) : i + 5])
        result[i] = (window / window.sum()).max()


@pytest.mark.parametrize("function", [_band, _windows])
def test_a_window_is_planned_for_its_own_width(function, loop_plans):
    check(function, (floats(300), floats(300, 3)))
    size = 10**6
    rk.fuse(function).explain(np.ones(size), np.ones((size, 3)))
    plan = loop_plans[-1]
    spreads = (statement for statement in walk(plan.launch.body) if isinstance(statement, Spread))
    assert max(usual_size(spread.extents) for spread in spreads) <= 3 * size
    assert usual(plan.scratch_bytes) <= 200 * size


@pytest.mark.parametrize("tolerance", [0, 1e-3])
def test_a_print_on_the_way_out_leaves_the_loop_compiled(tolerance, loop_plans, capsys):
    def halve(x, tolerance):
        for step in range(100):
            x = x / 2
            if (largest := x.max()) < tolerance:
                print(f"converged after {step} steps, at {largest:.2e}")
                x = x + step
                break
        return x, step

    expected, printed = halve(X, tolerance), capsys.readouterr().out
    assert_alike(rk.fuse(halve)(X, tolerance), expected)
    assert capsys.readouterr().out == printed
    assert not reasons(loop_plans)


def test_a_compiled_loop_raises_the_users_own_error(loop_plans):
    class TooLarge(Exception):
        pass

    def accumulate(x, limit):
        for i in range(1, len(x)):
            x[i] += x[i - 1]
            if x[i] > limit:
                raise TooLarge(f"element {i} is {x[i]:.3f}")

    kernel, ours, theirs = check(accumulate, (X, 1e9)), X.copy(), X.copy()
    with pytest.raises(TooLarge) as expected:
        accumulate(theirs, 10.0)
    with pytest.raises(TooLarge, match=str(expected.value)):
        kernel(ours, 10.0)
    np.testing.assert_array_equal(ours, theirs)
    assert not reasons(loop_plans)


def test_explain_agrees_with_the_call_about_an_array_that_shrinks(loop_plans):
    def survivors(x):
        z, counts = x.copy(), np.zeros(40)
        for step in range(40):
            if not len(z):
                break
            z *= 1.01
            z = z[z < 1]
            counts[step] = len(z)
        return counts

    assert "loop in one kernel" in check(survivors, (X,)).explain(X)
    assert not reasons(loop_plans)


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect", "symmetric"])
def test_padding_a_slice_that_starts_as_one_element(mode, loop_plans):
    def padded_sums(x):
        result = np.zeros(len(x))
        for i in range(len(x)):
            result[i] = np.pad(x[: i + 1], 3, mode).sum()
        return result

    check(padded_sums, (X,))
    assert not reasons(loop_plans)
