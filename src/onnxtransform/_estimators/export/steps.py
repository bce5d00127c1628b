"""Append each step of a fitted pipeline to one graph.

Composite estimators are walked here, so that every column keeps its own type. Only the single
steps of scikit-learn go to skl2onnx, each as a model of its own.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder

from onnxtransform._core.errors import ModelError, OnnxTransformError
from onnxtransform._core.extras import import_extra
from onnxtransform._core.types import FLOAT32, FLOAT64, STRING, DType, TensorType, type_from_proto
from onnxtransform._estimators.base import OnnxEstimator
from onnxtransform._estimators.composites import our_steps
from onnxtransform._estimators.export.skl2onnx_hooks import register, skl2onnx_type
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.rewrites.select import select_outputs
from onnxtransform._graph.rewrites.zipmap import before_zipmap
from onnxtransform._model.builder import Builder
from onnxtransform._model.fields import (
    Field,
    common_dtype,
    dtype_of,
    matrix,
    matrix_fields,
    width_of,
)
from onnxtransform._model.merge import include
from onnxtransform._model.model import locate, open_model
from onnxtransform._ort.session import OrtSettings
from onnxtransform._ort.types import output_types

_INT64 = np.dtype(np.int64)


def append(add: Builder, step: Any, fields: list[Field]) -> list[Field]:
    """The columns that ``step`` makes of these, which are in the order of its fit."""
    if step is None or step == "passthrough":
        return fields
    if isinstance(step, FunctionTransformer) and step.func is None:
        return fields
    if isinstance(step, OnnxEstimator):
        step._check_fitted()
        return step._export(add, fields)
    if isinstance(step, Pipeline):
        for _, inner in step.steps:
            fields = append(add, inner, fields)
        return fields
    if isinstance(step, ColumnTransformer):
        parts = [
            (name, inner, [fields[place] for place in _places(step, columns)])
            for name, inner, columns in step.transformers_
        ]
    elif isinstance(step, FeatureUnion):
        parts = [(name, inner, fields) for name, inner in step.transformer_list]
    elif type(step).__name__ == "FrozenEstimator":
        return append(add, step.estimator, fields)
    elif hasattr(step, "best_estimator_"):
        return append(add, step.best_estimator_, fields)
    else:
        return _append_converted(add, step, fields)
    weights = step.transformer_weights or {}
    return [
        field
        for name, inner, columns in parts
        if inner != "drop" and columns
        for field in _weighted(add, append(add, inner, columns), weights.get(name))
    ]


def transforms(step: Any) -> bool:
    """Whether it is exported for its transform, which ensembles of predictors also have."""
    return hasattr(step, "transform") and not is_regressor(step) and not is_classifier(step)


def _places(step: ColumnTransformer, columns: Any) -> list[int]:
    names = list(getattr(step, "feature_names_in_", ()))

    def place(column: Any, past: int = 0) -> Any:
        return names.index(column) + past if isinstance(column, str) else column

    if isinstance(columns, slice):  # one of names includes its end
        key: Any = slice(place(columns.start), place(columns.stop, 1), columns.step)
    else:
        key = [place(column) for column in np.ravel(np.asarray(columns, object))]
    return list(np.arange(step.n_features_in_)[key].tolist())


def _weighted(add: Builder, fields: list[Field], weight: float | None) -> list[Field]:
    if weight is None:
        return fields
    dtype = np.result_type(FLOAT32, *map(dtype_of, fields))
    scaled = add("Mul", matrix(add, fields, dtype), add.constant(weight, dtype))
    return matrix_fields([fields[0].name] * width_of(fields), scaled, dtype)


def _append_converted(add: Builder, step: Any, fields: list[Field]) -> list[Field]:
    common = common_dtype(fields)
    if common is None or isinstance(step, OneHotEncoder | OrdinalEncoder):
        attempts = [[([field], _fed_as(dtype_of(field))) for field in fields]]
    elif common in (STRING, FLOAT32):
        attempts = [[(fields, common)]]
    else:  # as scikit-learn computes, or in the only type that some converters know
        attempts = [[(fields, FLOAT64)], [(fields, FLOAT32)]]
    for groups in attempts:
        try:
            graph, types = _convert(step, groups, add.opset)
            break
        except (OnnxTransformError, ImportError):
            if groups is attempts[-1]:
                raise
    inputs = {name: matrix(add, *group) for name, group in zip(graph.inputs, groups, strict=True)}
    tensors = include(add, graph.to_model(), inputs)
    if is_classifier(step):
        label = Field("label", add.reshape(tensors[0], [-1]), types[0].dtype, (), None)
        return [label, Field("probabilities", tensors[1], types[1].dtype, (None,), None)]
    # A clusterer has its label first, and then the distances that transform returns.
    at = -1 if transforms(step) else 0
    width = _width(step, types[at]) if transforms(step) else None
    if width is None:
        return [Field("variable", tensors[at], types[at].dtype, (None,), None)]
    return matrix_fields(
        ["variable"] * width, add.reshape(tensors[at], [-1, width]), types[at].dtype
    )


def _fed_as(dtype: DType) -> DType:
    return dtype if dtype == STRING else FLOAT32 if dtype.kind == "f" else _INT64


def _width(step: Any, kind: TensorType) -> int | None:
    try:
        return len(step.get_feature_names_out())
    except AttributeError:
        last = kind.shape[-1] if kind.shape and kind.shape[1:] else None
        return last if isinstance(last, int) else None


def _convert(
    step: Any, groups: list[tuple[list[Field], DType]], opset: int
) -> tuple[Graph, list[TensorType]]:
    """The step as a model, and its outputs' types as ONNX Runtime sees them."""
    skl2onnx = import_extra("skl2onnx", "export")
    for kind in set(map(type, our_steps(step))):
        register(kind)
    names = list(getattr(step, "feature_names_in_", ())) if groups[1:] else []
    types = [
        (names[place] if names else f"input{place}", skl2onnx_type(dtype, [None, width_of(fields)]))
        for place, (fields, dtype) in enumerate(groups)
    ]
    target = {"": min(opset, skl2onnx.__max_supported_opset__), "ai.onnx.ml": 3}
    try:
        proto = skl2onnx.convert_sklearn(step, initial_types=types, target_opset=target)
    except OnnxTransformError:
        raise
    except Exception as error:  # converters raise many kinds
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(
            f"skl2onnx cannot convert the step {type(step).__name__}: {cause}",
            "register a converter for it with skl2onnx.update_registered_converter, or export it "
            "separately and put an OnnxTransformer, OnnxClassifier or OnnxRegressor in its place.",
        ) from error
    whole = Graph.of(open_model(locate(proto)))
    tensors = [before_zipmap(whole, name)[0] for name in whole.outputs]
    # skl2onnx often declares float for what is double.
    graph = replace(select_outputs(whole, tensors, ()), inputs=whole.inputs, declared={})
    kinds = [type_from_proto(kind, repr(step)) for kind in output_types(graph, OrtSettings())]
    if not all(isinstance(kind, TensorType) for kind in kinds):
        raise ModelError(f"The step {step!r} gives more than tensors.", "export it on its own.")
    return graph, kinds  # type: ignore[return-value]
