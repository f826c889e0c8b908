"""Stages that no one loop fits share a launch, if they need each other only within a row."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.targets.chip import Chip
from tests.support.helpers import (
    BF16,
    assert_same,
    defined,
    explained_after_check,
    host,
    launches_of,
    on_device,
    small_integers,
)

# On small integers every sum is exact, so the results have NumPy's bits.
PRODUCERS = {
    "a maximum": "t = x - x.max(-1, keepdims=True)",
    "two totals": "t = x - x.max(-1, keepdims=True); t = t + t.min(-1, keepdims=True)",
    "a scan": "t = x.cumsum(-1)",
    "a scan of a row program": "t = (x - x.min(-1, keepdims=True)).cumsum(-1)",
    "blocks": "b = x.reshape(*x.shape[:2], -1, 8); "
    "t = (b * b.max(-1, keepdims=True)).reshape(x.shape)",
}
READERS = {
    "a slice": "return t[..., 7:-10]",
    "a pad": "return np.pad(t, ((0, 0), (0, 0), (8, 13)))",
    "a mirror": "return np.pad(t, ((0, 0), (0, 0), (5, 5)), 'reflect')",
    "a window": "return t[..., 9:] - t[..., :-9]",
    "a sum of a slice": "return t[..., 3:-8].sum(-1), t[..., 3:-8].argmax(-1)",
    "a second row program": "u = t[..., 11:]; return u - u.max(-1, keepdims=True)",
    "a second scan": "return np.roll(t[..., 11:].cumsum(-1), 3, -1)",
    "pairs": "return t[..., 8::2] - 2 * t[..., 9::2]",
    "swapped rows": "return t.swapaxes(0, 1)[..., 7:] * y.swapaxes(0, 1)[..., :-7]",
}


def check(source, shape, dtype="f4"):
    return explained_after_check(defined(source), *small_integers((2, *shape), dtype))


@pytest.mark.parametrize("shape", [(3, 7, 72), (2, 3, 1000)])
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("producer", PRODUCERS)
def test_one_launch_moves_the_least_bytes(target, producer, reader, shape):
    explanation = check(f"{PRODUCERS[producer]}; {READERS[reader]}", shape)
    assert len(explanation.launches) == 1, explanation
    assert explanation.bytes_moved == explanation.least_bytes
    assert explanation.scratch_bytes == 0


@pytest.mark.parametrize("dtype", ["i1", "i2", "f8", "c8"])
@pytest.mark.parametrize("shape", [(5, 31, 33), (40, 9, 777), (1, 3, 4099)])
def test_odd_rows_and_other_dtypes(target, shape, dtype):
    source = "t = x.cumsum(-1, x.dtype); return np.roll(t, 5, -1) + t, t[..., 4:] - t[..., :-4]"
    assert check(source, shape, dtype).launches[0].loop == "chain"


def test_rows_too_long_for_registers_are_read_again_from_the_cache(target):
    source = f"{PRODUCERS['two totals']}; {READERS['a second row program']}"
    assert check(source, (1, 3, 16001), "f8").launches[0].loop == "chain"


def test_a_gather_from_a_scan(target):
    source = "return np.take_along_axis(x.cumsum(-1), (y[..., :6] * 40).astype(int), -1)"
    assert len(check(source, (9, 5, 300)).launches) == 1


@pytest.mark.parametrize("axes", [None, (0, 2)])
def test_a_total_of_all_rows_takes_a_small_second_launch(target, axes):
    source = "c = x.cumsum(-1); d = c[..., 9:] - c[..., :-9]; "
    source += f"return abs(d).sum({axes}), d.max({axes})"
    explanation = check(source, (9, 5, 300))
    assert explanation.bytes_moved < 1.05 * explanation.least_bytes


def test_a_result_that_a_later_part_reads(target):
    source = "t = x.cumsum(-1); s = x.max(-1); return t, s, t[..., 5:] * s[..., None]"
    explanation = check(source, (9, 5, 300))
    assert explanation.bytes_moved == explanation.least_bytes


@pytest.mark.parametrize(
    "source",
    [
        "return np.roll(x.cumsum(-1), 1, 0)[..., 5:]",
        "return np.roll(x.cumsum(-1).ravel(), 1)",
        "t = x.cumsum(-1); return t[..., 5:] + t[::-1, ::-1, :-5]",
        "t = x.cumsum(-1); return t[..., 5:] + t.swapaxes(0, 1)[..., :-5]",
        "return x.cumsum(-1)[(y[:, 0, 0] % 4).astype(int), :, 5:]",
    ],
)
def test_what_needs_another_blocks_rows_is_no_chain(target, source):
    assert "chain" not in [launch.loop for launch in check(source, (40, 40, 64)).launches]


def test_the_result_may_go_to_the_operand(target):
    x = small_integers((300, 200), "f4")
    expected, array = np.roll(x.cumsum(-1), 7, -1), rk.to_device(x)
    kernel = rk.fuse(lambda x: np.roll(x.cumsum(-1), 7, -1))
    kernel(array, out=array)
    assert_same(array, expected, signed_zeros=False)
    whole = rk.to_device(x)
    kernel(whole[:-9], out=whole[9:])
    assert_same(whole[9:], expected[:-9], signed_zeros=False)


def test_an_assignment_to_the_operand(target):
    def shift(x):
        x[:, 7:] = (x - x.max(-1, keepdims=True)).cumsum(-1)[:, :-7]

    x = small_integers((300, 200), "f4")
    array = rk.to_device(x)
    rk.fuse(shift)(array)
    shift(x)
    assert_same(array, x, signed_zeros=False)


def test_changing_sizes(target):
    def moving_sum(x):
        c = x.cumsum(-1)
        return c[:, 16:] - c[:, :-16]

    kernel = rk.fuse(moving_sum)
    for shape in [(9, 100), (14, 100), (33, 104), (2, 104), (1, 104), (50, 108), (7, 2000)]:
        x = small_integers(shape, "i4")
        assert_same(kernel(on_device(x)), moving_sum(x))


def test_each_entry_of_a_list_is_a_chain(target):
    arrays = [small_integers(shape, "f4") for shape in [(9, 100), (30, 100), (4, 700)]]
    kernel = rk.fuse(lambda x: np.roll(x.cumsum(-1), 5, -1))
    for result, x in zip(kernel.foreach([on_device(x) for x in arrays]), arrays, strict=True):
        assert_same(result, np.roll(x.cumsum(-1), 5, -1), signed_zeros=False)


def test_draws_are_those_of_the_same_positions_alone(target):
    x = on_device(small_integers((9, 300), "f4"))
    walk = rk.fuse("roll(cumsum(x + (rand(3) < 0.5), 1), 5, 1) + (rand(4) < 0.5)")
    steps, noise = map(host, rk.fuse("x + (rand(3) < 0.5), rand(4) < 0.5")(x))
    assert walk.explain(x).launches[0].loop == "chain"
    assert_same(walk(x), np.roll(steps.cumsum(1), 5, 1) + noise, signed_zeros=False)


def test_a_narrow_scan_keeps_its_float32_precision(target):
    x = (np.random.default_rng(0).random((50, 900)) + 1).astype(BF16)
    result = rk.fuse(lambda x: x.cumsum(-1)[:, 9:] - x.cumsum(-1)[:, :-9])(on_device(x))
    c = x.astype("f8").cumsum(-1)
    np.testing.assert_allclose(host(result).astype("f8"), c[:, 9:] - c[:, :-9], rtol=2**-8)


def test_an_index_out_of_range_is_reported(target):
    kernel = rk.fuse(lambda x, i: np.take_along_axis(x.cumsum(-1), i, -1))
    x, i = small_integers((9, 300), "f4"), np.full((9, 6), 300)
    assert kernel.explain(x, i).launches[0].loop == "chain"
    with pytest.raises(IndexError):
        host(kernel(*on_device(x, i)))


def test_a_card_without_room_for_the_row_takes_two_launches():
    kernel, x = rk.fuse(lambda x: np.roll(x.cumsum(-1), 5, -1)), np.empty((300, 8192), "f8")
    assert [len(launches_of(kernel, x, chip=Chip.of(card))) for card in (90, 75)] == [1, 2]


def test_a_fill_beside_a_scan(target):
    def function(x):
        counts = np.cumsum(x > 0, -1)
        x[..., 1:] = 1
        return counts

    x = small_integers((3, 5, 8), "f4")
    given = on_device(x)
    assert_same(rk.fuse(function)(given), function(x))
    assert_same(given, x)
