"""The links of the gradient boosters, for a step's trees and features."""

from collections.abc import Sequence

from onnxtransform._core.types import FLOAT32
from onnxtransform._export.features import Feature
from onnxtransform._export.step import Classes, PipelineStep
from onnxtransform._export.trees import Tree, tree_writer
from onnxtransform._model.trees import links


def binary(
    step: PipelineStep,
    trees: Sequence[Tree],
    features: Sequence[Feature],
    slope: float = 1,
    second_class_if: str = "Greater",
) -> Classes:
    return Classes(*links.binary(tree_writer(step, features), trees, slope, second_class_if))


def multiclass(step: PipelineStep, trees: Sequence[Tree], features: Sequence[Feature]) -> Classes:
    return Classes(*links.multiclass(tree_writer(step, features), trees))


def one_versus_all(
    step: PipelineStep, trees: Sequence[Tree], features: Sequence[Feature]
) -> Classes:
    return Classes(*links.one_versus_all(tree_writer(step, features), trees))


def regression(
    step: PipelineStep, trees: Sequence[Tree], features: Sequence[Feature], link: str = "identity"
) -> list[Feature]:
    values = links.regression(tree_writer(step, features), trees, link)
    return step.doubles(values, len(step.result_types), FLOAT32)
