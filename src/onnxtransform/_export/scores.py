"""From a classifier's scores, as doubles, to its probabilities and labels."""

import numpy as np

from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._model.builder import Builder
from onnxtransform._model.trees.scores import best as best
from onnxtransform._model.trees.scores import both_classes as both_classes
from onnxtransform._model.trees.scores import scaled as scaled
from onnxtransform._model.trees.scores import second_class_if as second_class_if


def column(add: Builder, scores: str, place: int) -> str:
    return add.slice(scores, place, place + 1, 1)


def normalized(add: Builder, scores: str, if_all_zero: float) -> str:
    total = add("ReduceSum", scores, add.integers([1]), keepdims=1)
    empty = add("Equal", total, add.constant(0.0))
    return add("Where", empty, add.constant(if_all_zero, FLOAT64), add("Div", scores, total))


def average(add: Builder, scores: list[str], weights: list[float] | None = None) -> str:
    """Sum in order, as NumPy does, so that ties fall the same way."""
    weights = [1.0] * len(scores) if weights is None else weights
    total, *others = (scaled(add, s, "Mul", w) for s, w in zip(scores, weights, strict=True))
    for each in others:
        total = add("Add", total, each)
    return scaled(add, total, "Div", float(np.sum(weights)))


def sides(count: int) -> tuple[Array, Array]:
    """The first and the second class of each pair, one-hot and in scikit-learn's order."""
    firsts, seconds = np.triu_indices(count, 1)
    return np.eye(count)[firsts], np.eye(count)[seconds]


def votes(add: Builder, second_wins: str, count: int) -> str:
    """How many of its pairs each class wins."""
    firsts, seconds = sides(count)
    changes = add("MatMul", add.cast(second_wins, FLOAT64), add.constant(seconds - firsts))
    return add("Add", changes, add.constant(firsts.sum(axis=0)))


def ranked_votes(add: Builder, second_wins: str, for_second: str, count: int) -> str:
    """The votes, plus less than a third of one for the sum of the margins, which breaks ties."""
    firsts, seconds = sides(count)
    sums = add("MatMul", for_second, add.constant(seconds - firsts))
    sizes = scaled(add, add("Add", add("Abs", sums), add.constant(1.0)), "Mul", 3)
    return add("Add", votes(add, second_wins, count), add("Div", sums, sizes))
