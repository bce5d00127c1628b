"""What the gradient boosters share: from the sums of their trees to predictions."""

from collections.abc import Sequence
from typing import NamedTuple

from onnxtransform._core.types import FLOAT64
from onnxtransform._model.builder import Builder
from onnxtransform._model.trees import scores
from onnxtransform._model.trees.tree import Tree
from onnxtransform._model.trees.writer import TreeWriter


class Classified(NamedTuple):
    """The tensors of a boosted classifier."""

    positions: str
    """The position of each row's class."""
    probabilities: str
    margins: str


class Regressed(NamedTuple):
    """The tensors of a boosted regressor, which are the same one if it has no link."""

    predictions: str
    sums: str


def binary(
    writer: TreeWriter, trees: Sequence[Tree], slope: float = 1, second_class_if: str = "Greater"
) -> Classified:
    add = writer.add
    margins = writer.sums(trees, precise=writer.feeds_others)
    second = add.sigmoid(scores.scaled(add, margins, "Mul", slope), FLOAT64)
    positions = scores.second_class_if(add, second_class_if, margins, 0)
    return Classified(positions, scores.both_classes(add, second), margins)


def multiclass(writer: TreeWriter, trees: Sequence[Tree], slope: float = 1) -> Classified:
    positions, margins = writer.best_and_sums(trees)
    logits = scores.scaled(writer.add, margins, "Mul", slope)
    return Classified(positions, writer.add("Softmax", logits, axis=1), margins)


def one_versus_all(writer: TreeWriter, trees: Sequence[Tree], slope: float = 1) -> Classified:
    positions, margins = writer.best_and_sums(trees)
    each = writer.add.sigmoid(scores.scaled(writer.add, margins, "Mul", slope), FLOAT64)
    return Classified(positions, each, margins)


def regression(writer: TreeWriter, trees: Sequence[Tree], link: str = "identity") -> Regressed:
    """``link`` is "identity", "log", "logit" or "sqrt"."""
    add = writer.add
    sums = writer.sums(trees, precise=writer.feeds_others or link == "log")
    return Regressed(_linked(add, sums, link), sums)


def _linked(add: Builder, sums: str, link: str) -> str:
    match link:
        case "log":
            return add("Exp", sums)
        case "logit":
            return add.sigmoid(sums, FLOAT64)
        case "sqrt":
            return add("Mul", sums, add("Abs", sums))
    return sums
