"""What the readers of saved boosters share: their refusals, and the checks of a tree's tables."""

import enum
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.errors import short
from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._model.trees.tree import Tree

MOST_FEATURES, MOST_TARGETS = 2**24, 2**14
MOST_TESTS = 8_000
"""ONNX Runtime loads a tree by recursion, and overflows a stack of 8 MiB at about 10,000 levels."""
EXPORT_IT = "load the model with its library, and convert it with to_onnx(booster, X)"


class Unreadable(Exception):
    """The saved model is damaged, or holds something that is on no list."""

    def __init__(self, reason: str, hint: str = "copy or save the model again") -> None:
        self.reason, self.hint = reason, hint


class Reading(enum.IntEnum):
    """How a split reads its column. A tree's feature is ``reading * width + column``."""

    PLAIN = 0
    ZERO_AS_MISSING = 1
    TRUNCATED = 2
    FLOORED = 3


class Categories(NamedTuple):
    """The categories of one column, in the order of their codes."""

    values: list[Any]
    strict: bool = False
    """Whether the library refuses any other value. Otherwise it reads one as missing."""
    doubtful: bool = False
    """Whether the file leaves open that they are those of another column."""


def check_keys(saved: Iterable[str], known: str) -> None:
    """Refuse a part of a saved model that has a key beyond these, which are between spaces."""
    if unknown := set(saved).difference(known.split()):
        raise Unreadable(
            f"it is saved with the key {short(min(unknown))}, which this release does not know",
            "upgrade onnxtransform",
        )


def unknown_objective(objective: Any) -> Unreadable:
    return Unreadable(f"it has the objective {short(objective)}", "train with another objective")


def numbers(name: str, given: Any, count: int | None = None) -> Array:
    """Read a list of numbers, or of their digits, as doubles."""
    try:
        values = np.asarray(given, FLOAT64)
    except (OverflowError, TypeError, ValueError):
        values = np.zeros(())
    if values.ndim != 1:
        raise Unreadable(f"its {name} is not a list of numbers")
    if count is not None and len(values) != count:
        raise Unreadable(f"its {name} has {len(values):,} entries in place of {count:,}")
    return values


def integers(name: str, given: Any, allowed: range, count: int | None = None) -> Array:
    values = numbers(name, given, count)
    fits = (allowed.start <= values) & (values < allowed.stop) & (values == np.floor(values))
    if not fits.all():
        raise Unreadable(
            f"its {name} has {values[~fits][0]:.10g}, which is out of the range from "
            f"{allowed.start:,} to {allowed.stop - 1:,}"
        )
    return values.astype(np.int64)


def integer(name: str, given: Any, allowed: range) -> int:
    if not isinstance(given, str | int):
        raise Unreadable(f"it lacks the number {name}")
    return int(integers(name, [given], allowed)[0])


def check_depth(trees: Iterable[Tree]) -> None:
    """Each category of a split is a test of its own."""
    for tree in trees:
        if len(tree.feature) + sum(map(len, tree.categories.values())) <= MOST_TESTS:
            continue
        pending = [(0, 0)]
        for node, tests in pending:
            if tests > MOST_TESTS:
                raise Unreadable(
                    f"one of its trees has a path of more than {MOST_TESTS:,} splits or categories",
                    "train with shallower trees, or with fewer categories",
                )
            if tree.feature[node] >= 0:
                below = tests + max(len(tree.categories.get(node, ())), 1)
                pending += (int(tree.left[node]), below), (int(tree.right[node]), below)


def reached_part(tree: Tree) -> Tree:
    """Check a tree whose children are in range, and drop the nodes that pruning has left behind."""
    left, right, is_split = tree.left.tolist(), tree.right.tolist(), (tree.feature >= 0).tolist()
    reached = [True] + [False] * (len(left) - 1)
    pending = [0]
    for node in pending:
        for child in (left[node], right[node]) if is_split[node] else ():
            if child < 0 or reached[child]:
                fault = "lacks a child" if child < 0 else "has a cycle, or shares a child"
                raise Unreadable(f"one of its trees {fault} at node {node}")
            reached[child] = True
            pending.append(child)
    kept = np.flatnonzero(reached)
    places, splits = np.cumsum(reached) - 1, tree.feature[kept] >= 0
    categories = {int(places[n]): each for n, each in tree.categories.items() if reached[n]}
    thresholds, values = tree.threshold[kept], tree.values[kept]
    covers = None if tree.covers is None else _usable(tree.covers[kept])
    thresholds[[*categories]] = 0
    if np.isnan(thresholds[splits]).any() or not np.isfinite(values[~splits]).all():
        raise Unreadable("one of its trees has a threshold or a leaf that is not a number")
    return Tree(
        tree.feature[kept],
        thresholds,
        places[tree.left[kept] * splits],
        places[tree.right[kept] * splits],
        tree.missing_left[kept],
        values,
        tree.first_target,
        categories,
        covers if splits[0] else np.ones(1),
    )


def saved_covers(given: Any, count: int) -> Array | None:
    """Predictions do not need the covers, so a file that lacks them is still read."""
    try:
        return numbers("covers", given, count)
    except Unreadable:
        return None


def _usable(covers: Array) -> Array | None:
    """A custom objective may have negative hessians, and some tools write zeros."""
    if not (0 < covers[0] < np.inf and (covers >= 0).all()):
        return None
    return covers if covers.max() <= 2 * covers[0] else None
