"""A change to a list is seen through each name and each other list that holds it."""

import random
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import refused, with_source
from tests.support.parity import assert_alike, check

X = np.random.default_rng(0).random((40, 3))  # A loop over so many rows is not unrolled at first.


def one_list_in_each_row(x):
    pair, rows = [0.0, 0.0], []
    for a in x:
        pair[0] = a[1]
        rows.append(pair)
    return rows


def table_filled_later(x):
    table = [[a[0], a[1]] for a in x]
    table[3][0] = 7.0
    for row in table:
        row.append(1.0)
    return table


def last_row_changed(x):
    rows = []
    for a in x:
        row = [a[0], a[1]]
        rows.append(row)
    row[0] = 7.0
    return rows


def two_names(x):
    first, second, total = [0.0], [1.0], 0.0
    for a in x:
        first[0] = a[2]
        total += second[0]
        first = second = [a[0]]
    return total


def a_dict_in_another(x):
    state, latest = {"latest": {"value": 0.0}}, {"value": 1.0}
    for a in x:
        latest = state["latest"] = {"value": a[0]}
    latest["value"] = 2.0
    return state


def item_put_back(x):
    rows = []
    for a in x:
        row = [a[0], a[1]]
        rows.append(row)
    saved, row[0] = row[0], 5.0
    seen = rows[-1][0]
    row[0] = saved
    return seen


def item_popped_again(x):
    first, second = [0.0], [1.0]
    for a in x:
        first = second = [a[0]]
    first.append(5.0)
    count = len(second)
    first.pop()
    return count


def shared_only_by_later_trips(x):
    kept, latest, rows, total = [0.0], [1.0], [], 0
    for a in x:
        kept.append(5.0)
        total += len(latest) * a[0]
        kept.pop()
        rows.append(kept)
        latest = rows[-1]
    return total


def swapped_and_kept(x):
    first, second, rows, total = [0.0], [1.0], [[2.0]], 0.0
    latest = [3.0]
    for a in x:
        first, second = second, first
        saved, first[0] = first[0], 5.0
        total += latest[0] * a[0]
        first[0] = saved
        rows.append(first)
        latest = second
    return total


def attribute_put_back(x):
    state = SimpleNamespace(latest=SimpleNamespace(value=0.0))
    latest = SimpleNamespace(value=1.0)
    for a in x:
        latest = state.latest = SimpleNamespace(value=a[0])
    saved, latest.value = latest.value, 5.0
    seen = state.latest.value
    latest.value = saved
    return seen


CHANGED = one_list_in_each_row, table_filled_later, last_row_changed, two_names, a_dict_in_another
CHANGED_AND_RESTORED = (
    item_put_back,
    item_popped_again,
    shared_only_by_later_trips,
    swapped_and_kept,
    attribute_put_back,
)


@pytest.mark.parametrize("function", [*CHANGED, *CHANGED_AND_RESTORED])
def test_a_loop_is_unrolled_for_the_sake_of_a_change(target, function):
    check(function, (X,))


UNDONE_CHANGES = {
    "saved_methods": ("push(5.0)", "pop()"),
    "unbound_methods": ("list.append(kept, 5.0)", "list.pop(kept)"),
    "saved_special_methods": ("grow([5.0])", "remove(-1)"),
    "operators": ("kept += [5.0]", "kept *= 0; kept += [7.0]"),
    "operators_on_an_attribute": ("state.kept += [5.0]", "state.kept *= 0; state.kept += [7.0]"),
}


@pytest.mark.parametrize("change", UNDONE_CHANGES)
@pytest.mark.parametrize("read", ["(*latest,)[-1]", "len(latest + [1.0])", "np.sum(latest)"])
def test_a_change_is_seen_however_it_is_made_and_undone(target, change, read):
    made, undone = UNDONE_CHANGES[change]
    source = f"""
        from types import SimpleNamespace

        def program(x):
            kept, latest = [7.0], [1.0]
            state = SimpleNamespace(kept=kept)
            push, pop, grow, remove = kept.append, kept.pop, kept.__iadd__, kept.__delitem__
            for a in x:
                latest = kept
            {made}
            seen = {read}
            {undone}
            return seen * x[0]
    """
    check(with_source(textwrap.dedent(source)), (X,))


@pytest.mark.parametrize("read", ["list.__len__(rows)", "rows.__len__()", "list.pop(rows)"])
def test_a_grown_list_is_whole_however_its_method_is_spelled(target, read):
    source = f"""
        def program(x):
            rows = []
            for a in x:
                rows.append(a[0] * 2)
            return {read} * x[0]
    """
    check(with_source(textwrap.dedent(source)), (X,))


def swapped_rows(x):
    previous, current = [0.0, 0.0], [1.0, 1.0]
    for a in x:
        current[0], current[1] = previous[1] + a[0], previous[0] / 2
        previous, current = current, previous
    return previous, current


def rows_from_the_last(x):
    rows = [[0.0, 1.0]]
    for a in x:
        row = [rows[-1][1] / 2]
        row.append(rows[-1][0] + a[0])
        rows.append(row)
    return rows


@pytest.mark.parametrize("function", [swapped_rows, rows_from_the_last])
def test_a_list_that_is_not_shared_may_change_in_any_loop(target, function):
    assert "for a in x" in check(function, (X,)).explain(X)


def test_a_change_to_a_list_that_data_chose_is_refused(target):
    def counted(x):
        counts = [[0, 0], [0, 0]]
        counts[x[0].argmax() % 2][0] += 1
        return counts

    line = counted.__code__.co_firstlineno + 2
    with refused(TypeError, rf"(?s)the list that .* is also changed.*\.py:{line}"):
        rk.fuse(counted)(X)


def test_is_knows_of_a_second_name(target):
    def are_one(x, threshold):
        first, second = [0.0], [0.0]
        for a in x:
            if threshold is None or a[0] > threshold:
                first = second = [a[0]]
        return first is second

    check(are_one, (X, None))
    with refused(TypeError, "only a run can tell"):
        rk.fuse(are_one)(X, 0.5)


def test_a_container_in_several_places_comes_back_as_one(target):
    def recorded(x, log):
        log.latest = peaks = [x.max(0)]
        return peaks, {"again": peaks}, [x.max(0)]

    kernel, logs = rk.fuse(recorded), [SimpleNamespace(latest=None) for _ in range(3)]
    for log in logs:
        peaks, holder, other = kernel(X, log)
        assert peaks is holder["again"] is log.latest
        assert peaks is not other
        assert_alike(peaks, [X.max(0)])
    assert len({id(log.latest) for log in logs}) == 3


class Guarded(dict):
    def items(self):
        return [(key, list(values)) for key, values in super().items()]


def test_short_lived_containers_are_not_taken_for_one(target):
    def records(x):
        return [Guarded(rows=[x + number]) for number in range(40)]

    rows = [record["rows"] for record in rk.fuse(records)(X)]
    assert_alike(rows, [record["rows"] for record in records(X)])


def test_a_result_is_not_walked_once_for_each_way_to_a_part(target):
    def doubled(x):
        pair = [x + 1]
        for _ in range(30):
            pair = [pair, pair]
        return pair

    pair = rk.fuse(doubled)(X)
    for _ in range(30):
        assert pair[0] is pair[1]
        pair = pair[0]
    assert_alike(pair, [X + 1])


_STATEMENTS = (
    "{a} = [i + {n}, total]",
    "{a} = {b}",
    "{a} = list({b})",
    "{a}, {b} = {b}, {a}",
    "{a}[{column}] = i + {n}",
    "total = (total * 3 + {a}[{column}]) % 1009",
    "old, {a}[0] = {a}[0], {n}; total += {b}[0] + rows[-1][0]; {a}[0] = old",
    "{a}.append({n}); total += len({b}); {a}.pop()",
    "rows.append({a})",
    "rows.append([i, {n}])",
    "{a} = rows[-1]",
    "{a} = rows[len(rows) // 2]",
    "box['list'] = {a}",
    "{a} = box['list']",
)


def _random_block(rng, depth=0, *, is_in_loop=False):
    lines = []
    for _ in range(rng.randint(1, 3)):
        a, b = rng.sample("abc", 2)
        words = {"a": a, "b": b, "n": rng.randrange(9), "column": rng.randrange(2)}
        if depth < 2 and rng.random() < 0.3:
            lines += [f"if (count + i) % 7 < {rng.randint(1, 6)}:"]
            inner = _random_block(rng, depth + 1, is_in_loop=is_in_loop)
            jump = rng.choice(["", "", "\ncontinue", "\nif i == 35: break"]) if is_in_loop else ""
            lines += [textwrap.indent(inner + jump, "    ")]
        else:
            lines += [rng.choice(_STATEMENTS).format(**words)]
    return "\n".join(lines)


def _random_program(seed):
    rng = random.Random(seed)
    trip = "\n".join(_random_block(rng, is_in_loop=True) for _ in range(2))
    body = [
        "a, b, c, rows, box, total, i = [1, 2], [3, 4], [5, 6], [[7, 8]], {'list': [9, 0]}, 0, 0",
        _random_block(rng),
        f"for i in range(count):\n{textwrap.indent(trip, '    ')}",
        _random_block(rng),
        "return a, b, c, rows, box, total",
    ]
    return "def program(count):\n" + textwrap.indent("\n".join(body), "    ")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        start, cases = map(metafunc.config.getoption, ("--fuzz-start", "--fuzz-cases"))
        metafunc.parametrize("seed", range(start, start + cases // 2))


def test_a_random_program_does_what_python_does(target, seed):
    print(source := _random_program(seed))
    program = with_source(source)
    kernel = rk.fuse(program)
    for count in (40, 43):
        assert_alike(kernel(count), program(count))
