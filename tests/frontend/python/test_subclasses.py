"""A subclass of a tuple, a list or a dict keeps its attributes, and its methods act only once."""

import collections
import copy

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import refused, sample
from tests.support.parity import assert_alike

X = sample(6, "float64")


class Layers(list):
    gain = 1.0


class SlottedLayers(list):
    __slots__ = ("gain",)


class Pair(collections.namedtuple("Pair", "first second")):
    gain = 1.0


class Table(dict):
    gain = 1.0


class Tally(collections.Counter, collections.OrderedDict):
    gain = 1.0


class Options(dict):
    """Its items are its attributes."""

    def __init__(self, *args):
        super().__init__(*args)
        self.__dict__ = self


class Mirrored(dict):
    """Each attribute is also an item."""

    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        self[name] = value


class Doubling(dict):
    __slots__ = ()

    def __setitem__(self, key, value):
        super().__setitem__(key, 2 * value)


class Halving(tuple):
    __slots__ = ()

    def __getitem__(self, key):
        return super().__getitem__(key) / 2


class History(dict):
    """It keeps every value of a key, and shows the last."""

    def __setitem__(self, key, value):
        self.setdefault(key, []).append(value)

    def items(self):
        return [(key, values[-1]) for key, values in super().items()]


def holding(kind, x, gain):
    """Return a container whose item 0 is `x`."""
    items = [x] if issubclass(kind, list) else {0: x}
    container = Pair(x, None) if kind is Pair else kind(items)
    container.gain = gain
    return container


each_kind = pytest.mark.parametrize(
    "kind", [Layers, SlottedLayers, Pair, Table, Tally, Options, Mirrored, collections.OrderedDict]
)


@each_kind
def test_an_arguments_attributes_are_read_on_each_call(target, kind):
    kernel = rk.fuse(lambda container: container[0] * container.gain)
    for gain in 2.0, 3.0, 4.0, X:
        assert_alike(kernel(holding(kind, X, gain)), X * gain)


@pytest.mark.parametrize("kind", [Layers, Pair, Table])
def test_an_attribute_that_comes_to_hide_a_default_is_noticed(target, kind):
    container = holding(kind, X, 2.0)
    del container.gain
    kernel = rk.fuse(lambda x: x * container.gain)
    assert_alike(kernel(X), X)
    container.gain = 5.0
    assert_alike(kernel(X), X * 5)


@each_kind
def test_a_result_keeps_its_attributes(target, kind):
    result = rk.fuse(lambda x: holding(kind, x + 1, x * 3))(X)
    assert type(result) is kind
    assert_alike([result[0], result.gain], [X + 1, X * 3])


@each_kind
def test_an_assignment_to_an_attribute_happens_on_each_call(target, kind):
    def amplify(container):
        for _ in range(100):
            container.gain = container.gain + container[0]
        container.gain = container.gain * 2 if container[0].sum() > 0 else -container.gain

    kernel, ours, theirs = rk.fuse(amplify), holding(kind, X, X), holding(kind, X, X)
    for _ in range(3):
        kernel(ours)
        amplify(theirs)
    assert len(ours) == len(theirs)
    assert_alike([ours[0], ours.gain], [X, theirs.gain])


@each_kind
def test_a_loop_carries_the_attributes_of_a_new_container(target, kind):
    def carried(x):
        state = holding(kind, x, x)
        for _ in range(100):
            state = holding(kind, state[0] + state.gain, state.gain * 0.5)
        return state[0], state.gain

    assert_alike(rk.fuse(carried)(X), carried(X))


def test_items_that_are_attributes_stay_so(target):
    result = rk.fuse(lambda x: Options({"total": x + 1}))(X)
    result["later"] = 7
    assert result.later == 7
    assert_alike(result.total, X + 1)


def test_an_override_of_assignment_acts_once(target):
    def updated(table):
        table["b"] = table["a"] + 1
        made = Doubling()
        made["c"] = table["b"]
        return made

    ours, theirs = Doubling(a=X), Doubling(a=X)
    assert_alike(dict(rk.fuse(updated)(ours)), dict(updated(theirs)))
    assert_alike(dict(ours), dict(theirs))


def test_an_override_of_indexing_acts_once(target):
    kernel = rk.fuse(lambda pair: pair[0] + pair[1])
    for x in X, X + 1:
        assert_alike(kernel(Halving([x, x])), x)


def test_values_that_a_dict_does_not_show_are_kept(target):
    def recorded(x):
        history = History()
        history["x"], history["x"] = x + 1, x + 2
        return history

    assert_alike(rk.fuse(recorded)(X)["x"], [X + 1, X + 2])


def test_an_ordered_dict_keeps_its_order(target):
    table = collections.OrderedDict(a=X, b=X + 1)
    table.move_to_end("a")
    result = rk.fuse(copy.copy)(table)
    assert list(result) == ["b", "a"]
    assert_alike(rk.fuse(lambda table: np.stack(list(table.values())))(table), np.stack([X + 1, X]))


def test_a_size_of_torch_is_an_argument_and_a_result(target):
    torch = pytest.importorskip("torch")
    kernel = rk.fuse(lambda x, shape: (x.reshape(shape) * shape.numel() + shape[0], shape))
    for shape in map(torch.Size, [(2, 3), (3, 2), (1, 6), (6,)]):
        result, returned = kernel(X, shape)
        assert_alike(result, X.reshape(shape) * 6 + shape[0])
        assert (type(returned), returned) == (torch.Size, shape)


def test_a_collection_that_releases_something_is_not_copied():
    released = []

    class Closing(dict):
        def __del__(self):
            released.append(self.handle)

    table = Closing(gain=2.0)
    table.handle = "file"
    with refused(TypeError, "Closing holds"):
        rk.fuse(lambda x: x * table["gain"])(X)
    assert not released
