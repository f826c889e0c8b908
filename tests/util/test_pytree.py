"""Nested arguments are walked in one way everywhere."""

import pytest

from rtckern.util.pytree import leaves, map_leaves
from tests.support.helpers import refused

TREE = 1, [2, {"key": (3, "text")}], slice(4, None)


def test_leaves_come_in_order():
    assert list(leaves(TREE)) == [1, 2, 3, "text", 4, None, None]
    assert list(leaves(TREE, skipped={int, type(None)})) == ["text"]


def test_a_mapped_tree_keeps_its_structure():
    mapped = map_leaves(lambda leaf: leaf and leaf * 2, TREE)
    assert mapped == (2, [4, {"key": (6, "texttext")}], slice(8, None))


@pytest.mark.parametrize("walk", [lambda tree: list(leaves(tree)), lambda t: map_leaves(str, t)])
def test_a_list_that_holds_itself_is_refused(walk):
    endless = []
    endless.append(endless)
    with refused(ValueError, "nested over"):
        walk(endless)
