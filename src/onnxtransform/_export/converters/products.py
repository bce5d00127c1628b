"""The product of a step's features with its weights."""

import functools
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from onnxtransform._core.types import FLOAT32, Array, DType
from onnxtransform._export.features import Feature, as_matrix, matrix_features
from onnxtransform._export.fields import ML
from onnxtransform._export.operations import apply_all
from onnxtransform._export.step import PipelineStep
from onnxtransform._export.sums import Multiplied, NotedProduct, Reading
from onnxtransform._model import protos
from onnxtransform._model.builder import Builder

_FEW_CATEGORIES = 64


def product(add: Builder, features: Sequence[Feature], weights: Array, dtype: DType) -> str:
    """``weights`` has a row for each feature."""
    return _multiplied(add, features, weights, dtype).sums


def model_product(
    step: PipelineStep,
    features: Sequence[Feature],
    weights: Array,
    dtype: DType,
    reading: Reading = "plain",
) -> str:
    """The product of a linear predictor, which contributions explain.

    ``features`` has one for each of the step's own.
    """
    own = _multiplied(step.add, features, weights, dtype)
    step.export.sums.note(own.sums, NotedProduct(step, own, weights, reading), weights.shape[1])
    return own.sums


def _multiplied(
    add: Builder, features: Sequence[Feature], weights: Array, dtype: DType
) -> Multiplied:
    """The one-hot features of a column with many categories are never made.

    Their share of the result is gathered by the category's code, and joins the other features with
    weights of 1.
    """
    targets, groups = weights.shape[1], dict[str, list[int]]()
    for place, feature in enumerate(features):
        if feature.one_hot:
            groups.setdefault(feature.field.tensor, []).append(place)
    wide = [each for each in groups.values() if len(each) > max(_FEW_CATEGORIES, 2 * targets)]
    producers = protos.producers(add.graph.node) if wide else {}
    kept, shares = np.ones(len(features), bool), list[Feature]()
    for places in wide:
        own = [features[place] for place in places]
        if gathered := _gathered(add, own, weights[places], dtype, producers):
            kept[places] = False
            shares += matrix_features(gathered, targets, dtype, dtype)
    others = [feature for feature, stays in zip(features, kept, strict=True) if stays]
    ones = np.tile(np.eye(targets), (len(shares) // targets, 1)) if shares else weights[:0]
    rows = as_matrix(add, [*others, *shares], dtype)
    table = add.constant(np.vstack([weights[kept], ones]), dtype)
    taken = [places for places in wide if not kept[places[0]]]
    return Multiplied(add("MatMul", rows, table), rows, table, np.flatnonzero(kept), taken)


def _gathered(
    add: Builder,
    features: list[Feature],
    weights: Array,
    dtype: DType,
    producers: dict[str, onnx.NodeProto],
) -> str | None:
    """The share of one encoder's features, if their nodes are those of ``lookups.one_hot``."""
    field = features[0].field
    width, encoder = field.cell[0] or 0, _before(field.tensor, "Reshape", producers)
    if not encoder or encoder.op_type != "OneHotEncoder" or not _gives_rows(encoder, producers):
        return None
    outcomes = functools.cache(lambda own: apply_all(own, np.array([0, 1], FLOAT32)).astype(dtype))
    cold, hot = np.array([outcomes(feature.operations) for feature in features], float).T
    table = np.tile(cold @ weights, (width + 1, 1))  # the last row is for an unknown category
    np.add.at(
        table, [feature.field.place or 0 for feature in features], (hot - cold)[:, None] * weights
    )
    if not np.isfinite(table).all():
        return None
    codes = encoder.input[0]
    shares = add.reshape(add("Gather", add.constant(table, dtype), codes), [-1, table.shape[1]])
    if protos.attribute(encoder, "zeros"):
        return shares
    is_new, name = add("Gather", add.integers([0] * width + [1]), codes), add.fresh(encoder.name)
    one = add("OneHotEncoder", is_new, name=name, domain=ML, cats_int64s=[0], zeros=0)
    return add("Mul", shares, add.cast(add.reshape(one, [-1, 1]), dtype))


def _before(
    tensor: str, operator: str, producers: dict[str, onnx.NodeProto]
) -> onnx.NodeProto | None:
    node = producers.get(tensor)
    return producers.get(node.input[0]) if node and node.op_type == operator else None


def _gives_rows(encoder: onnx.NodeProto, producers: dict[str, onnx.NodeProto]) -> bool:
    """Whether each code is a category's position, or else that of a further, last row."""
    categories, lookup = protos.attribute(encoder, "cats_int64s"), producers.get(encoder.input[0])
    if not lookup or lookup.op_type != "LabelEncoder" or categories != [*range(len(categories))]:
        return False
    values = [
        helper.get_attribute_value(each)
        for each in lookup.attribute
        if each.name.startswith(("values_", "default_"))
    ]
    arrays = (onnx.numpy_helper.to_array(v) if hasattr(v, "dims") else v for v in values)
    codes = np.hstack([*arrays])
    return bool(((codes >= -1) & (codes <= len(categories))).all())
