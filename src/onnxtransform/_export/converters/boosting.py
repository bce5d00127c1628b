"""The links of the gradient boosters, for a step's trees."""

from collections.abc import Sequence

from onnxtransform._core.types import FLOAT32
from onnxtransform._export.explained import link_predictions
from onnxtransform._export.features import Feature
from onnxtransform._export.step import Classes, PipelineStep
from onnxtransform._export.trees import Tree
from onnxtransform._model.trees import links
from onnxtransform._model.trees.writer import TreeWriter


def binary(
    writer: TreeWriter, trees: Sequence[Tree], slope: float = 1, second_class_if: str = "Greater"
) -> Classes:
    return Classes(*links.binary(writer, trees, slope, second_class_if))


def multiclass(writer: TreeWriter, trees: Sequence[Tree]) -> Classes:
    return Classes(*links.multiclass(writer, trees))


def one_versus_all(writer: TreeWriter, trees: Sequence[Tree]) -> Classes:
    return Classes(*links.one_versus_all(writer, trees))


def regression(
    step: PipelineStep, writer: TreeWriter, trees: Sequence[Tree], link: str = "identity"
) -> list[Feature]:
    return predictions(step, links.regression(writer, trees, link), len(step.result_types))


def predictions(
    step: PipelineStep, tensors: links.Regressed, width: int, margin_scale: float = 1
) -> list[Feature]:
    """``margin_scale`` is the factor from the sums to what the library calls the margins."""
    results = step.doubles(tensors.predictions, width, FLOAT32)
    if tensors.predictions != tensors.sums or margin_scale != 1:
        link_predictions(step, results, tensors.sums, scale=margin_scale)
    return results
