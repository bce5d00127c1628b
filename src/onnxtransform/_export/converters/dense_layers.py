"""Logistic regression, linear projections and perceptrons, in the precision of their source."""

from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, INT64, DType
from onnxtransform._export import scores
from onnxtransform._export.converters.linear import (
    both_classes,
    by_margins,
    dense,
    in_float32,
    require_classes,
    weighed,
)
from onnxtransform._export.converters.products import product
from onnxtransform._export.features import Feature, float_type, matrix_features
from onnxtransform._export.step import Classes, Declined, PipelineStep
from onnxtransform._model.builder import Builder


def _precision(step: PipelineStep, weights: Any) -> DType:
    narrow = in_float32(step)
    step.export.in_float32 |= narrow
    return FLOAT32 if narrow and weights.dtype == FLOAT32 else FLOAT64


def _layer(add: Builder, rows: list[Feature] | str, weights: Any, biases: Any, dtype: DType) -> str:
    """``weights`` has a column for each column of the result."""
    if isinstance(rows, str):
        sums = add("MatMul", rows, add.constant(weights, dtype))
    else:
        sums = product(add, rows, dense(weights), dtype)
    return add("Add", sums, add.constant(biases, dtype))


def _widened(add: Builder, values: str, dtype: DType) -> str:
    return values if dtype == FLOAT64 else add.cast(values, FLOAT64)


def logistic_regression(step: PipelineStep) -> Classes:
    add, model = step.add, step.estimator
    require_classes(step)
    dtype, count = _precision(step, model.coef_), len(model.classes_)
    margins = weighed(step, model.coef_, model.intercept_, dtype)
    # Up to scikit-learn 1.7, it may also take each class against the rest, or two by softmax.
    chosen = getattr(model, "multi_class", "auto")
    if chosen not in ("multinomial", "ovr"):
        chosen = "ovr" if count == 2 or model.solver == "liblinear" else "multinomial"
    if chosen == "multinomial":
        both = add("Concat", add("Neg", margins), margins, axis=1) if count == 2 else margins
        shares = _widened(add, add("Softmax", both, axis=1), dtype)
    elif count == 2:
        shares = _widened(add, both_classes(add, add.sigmoid(margins, dtype), dtype), dtype)
    else:
        shares = scores.normalized(
            add, _widened(add, add.sigmoid(margins, dtype), dtype), 1 / count
        )
    return by_margins(step, _widened(add, margins, dtype), shares)


def project(step: PipelineStep) -> list[Feature]:
    """The rows times ``components_``."""
    return _projected(step, _on_components(step))


def principal_components(step: PipelineStep) -> list[Feature]:
    """scikit-learn centres after the product, which keeps a sparse matrix sparse."""
    add, model, dtype = step.add, step.estimator, step.result_types[0]
    centre = np.reshape(model.mean_, (1, -1)) @ model.components_.T
    values = add("Sub", _on_components(step), add.constant(centre[0], dtype))
    if model.whiten:
        scale = np.sqrt(model.explained_variance_)
        scale = np.maximum(scale, np.finfo(scale.dtype).eps)
        values = add("Div", values, add.constant(scale, dtype))
    return _projected(step, values)


def _on_components(step: PipelineStep) -> str:
    if not step.result_types:
        raise Declined("it has no components", "train it with at least one")
    step.export.in_float32 |= in_float32(step)
    weights = dense(step.estimator.components_).T
    return product(step.add, step.features, weights, step.result_types[0])


def _projected(step: PipelineStep, values: str) -> list[Feature]:
    dtype = step.result_types[0]
    step.rounds(values, dtype)
    return matrix_features(values, len(step.result_types), dtype, float_type(step.features))


def _activated(add: Builder, sums: str, activation: str, dtype: DType) -> str:
    match activation:
        case "identity":
            return sums
        case "logistic":
            return add.sigmoid(sums, dtype)
        case "softmax":
            return add("Softmax", sums, axis=1)
        case "exp" | "relu" | "tanh":
            return add(activation.capitalize(), sums)
    raise Declined(f"it has the activation {activation!r}")


def _forward(step: PipelineStep) -> tuple[str, DType]:
    add, model = step.add, step.estimator
    dtype, hidden = _precision(step, model.coefs_[0]), len(model.coefs_) - 1
    activations = [*[model.activation] * hidden, model.out_activation_]
    values: list[Feature] | str = step.features
    for weights, biases, name in zip(model.coefs_, model.intercepts_, activations, strict=True):
        values = _activated(add, _layer(add, values, weights, biases, dtype), name, dtype)
    assert isinstance(values, str)
    return values, dtype


def perceptron_regressor(step: PipelineStep) -> list[Feature]:
    values, dtype = _forward(step)
    return matrix_features(values, len(step.result_types), dtype, float_type(step.features))


def perceptron_classifier(step: PipelineStep) -> Classes:
    add, model, output_type = step.add, step.estimator, float_type(step.features)
    several = model._label_binarizer.y_type_.startswith("multilabel")
    if not several:
        require_classes(step)
    values, dtype = _forward(step)
    shares = _widened(add, values, dtype)
    if several:
        labels = add.cast(add("Greater", shares, add.constant(0.5)), INT64)
        return Classes(labels, shares, None, output_type, several=True)
    if model.n_outputs_ > 1:
        return Classes(scores.best(add, shares), shares, None, output_type)
    both = _widened(add, both_classes(add, values, dtype), dtype)
    return Classes(scores.second_class_if(add, "Greater", shares, 0.5), both, None, output_type)
