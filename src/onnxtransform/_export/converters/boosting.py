"""What the gradient boosters share: from the sums of their trees to predictions."""

from collections.abc import Sequence

from onnxtransform._core.types import FLOAT32, FLOAT64
from onnxtransform._export import scores
from onnxtransform._export.features import Feature
from onnxtransform._export.step import Classes, PipelineStep
from onnxtransform._export.trees import Tree, best_and_sums, sum_trees


def binary(
    step: PipelineStep,
    trees: Sequence[Tree],
    features: Sequence[Feature],
    slope: float = 1,
    second_class_if: str = "Greater",
) -> Classes:
    add = step.add
    margins = sum_trees(step, trees, features, precise=step.feeds_others)
    second = add.sigmoid(scores.scaled(add, margins, "Mul", slope), FLOAT64)
    positions = scores.second_class_if(add, second_class_if, margins, 0)
    return Classes(positions, scores.both_classes(add, second), margins)


def multiclass(
    step: PipelineStep, trees: Sequence[Tree], features: Sequence[Feature], slope: float = 1
) -> Classes:
    positions, margins = best_and_sums(step, trees, features)
    logits = scores.scaled(step.add, margins, "Mul", slope)
    return Classes(positions, step.add("Softmax", logits, axis=1), margins)


def one_versus_all(
    step: PipelineStep, trees: Sequence[Tree], features: Sequence[Feature], slope: float = 1
) -> Classes:
    positions, margins = best_and_sums(step, trees, features)
    each = step.add.sigmoid(scores.scaled(step.add, margins, "Mul", slope), FLOAT64)
    return Classes(positions, each, margins)


def regression(
    step: PipelineStep, trees: Sequence[Tree], features: Sequence[Feature], link: str = "identity"
) -> list[Feature]:
    """``link`` is "identity", "log", "logit" or "sqrt"."""
    add = step.add
    sums = sum_trees(step, trees, features, precise=step.feeds_others or link == "log")
    if link == "log":
        sums = add("Exp", sums)
    elif link == "logit":
        sums = add.sigmoid(sums, FLOAT64)
    elif link == "sqrt":
        sums = add("Mul", sums, add("Abs", sums))
    return step.doubles(sums, len(step.result_types), FLOAT32)
