"""One tree, in the form that every library's trees are read into."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.types import Array


class Tree(NamedTuple):
    """One tree, as arrays over its nodes with the root first."""

    feature: Array
    """The feature that a node tests, or -1 for a leaf."""
    threshold: Array
    """A value up to this goes left."""
    left: Array
    right: Array
    missing_left: Array
    values: Array
    """A column for each target from ``first_target`` on. Only those of leaves count."""
    first_target: int = 0
    categories: Mapping[int, Sequence[int]] = {}
    """The values that go left, for each node that tests categories in place of a threshold."""
    covers: Array | None = None
    """The weight of the training rows that reached each node, if the source knows it."""


def constant_tree(values: Any) -> Tree:
    """Libraries start each sum from a base score, and ONNX's own base would be added last."""
    zero = np.zeros(1, int)
    return Tree(zero - 1, zero, zero, zero, zero > 0, np.reshape(values, (1, -1)), covers=zero + 1)


def set_bits(words: Array) -> list[int]:
    """Give the members of a set that is stored as words of 32 bits."""
    bits = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")
    return list(np.flatnonzero(bits).tolist())
