"""Steps that the user registered with skl2onnx, which converts each to a whole model."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression

from onnxtransform._core.errors import ModelError, OnnxTransformError
from onnxtransform._core.extras import import_extra
from onnxtransform._core.types import (
    FLOAT32,
    FLOAT64,
    INT64,
    STRING,
    DType,
    TensorType,
    type_from_proto,
)
from onnxtransform._execution.ort.session import OrtSettings
from onnxtransform._execution.ort.types import output_types
from onnxtransform._export.converters.linear import linear_margins
from onnxtransform._export.features import (
    Feature,
    as_matrix,
    float_type,
    matrix_features,
)
from onnxtransform._export.fields import Field, dtype_of, look_up, matrix, width_of
from onnxtransform._export.merge import include
from onnxtransform._export.skl2onnx_hooks import skl2onnx_type
from onnxtransform._export.step import Classes, Declined, PipelineStep, Result
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.rewrites.locale import use_builtin_locale
from onnxtransform._graph.rewrites.select import select_outputs
from onnxtransform._graph.rewrites.zipmap import before_zipmap
from onnxtransform._model.model import open_model
from onnxtransform._source.locating import locate

_Group = tuple[list[Feature], DType]
"""The features that make one input of a converted model, and its type."""


def is_registered(estimator: Any) -> bool:
    """Whether the user gave skl2onnx a converter for it, in one of the two ways that it has."""
    kind = type(estimator)
    if hasattr(kind, "onnx_converter"):
        return True
    if "skl2onnx" not in sys.modules:
        return False
    aliases = import_extra("skl2onnx._supported_operators", "export").sklearn_operator_name_map
    if kind not in aliases:
        return False
    try:
        converter = import_extra("skl2onnx.common._registration", "export").get_converter(
            aliases[kind]
        )
    except ValueError:  # skl2onnx has an alias but no converter for its composites
        return False
    modules = kind.__module__, getattr(converter._fct, "__module__", "")
    return any(str(each).partition(".")[0] not in ("sklearn", "skl2onnx") for each in modules)


def append_registered(step: PipelineStep) -> Result:
    if step.transforms and is_classifier(step.estimator):
        raise step.refusal("skl2onnx gives a classifier's predictions, and not its transform")
    add, estimator, attempts = step.add, step.estimator, _attempts(step.inputs)
    for groups in attempts:
        try:
            graph, types = _convert(step, estimator, groups)
            break
        except Declined as declined:
            if groups is attempts[-1]:
                raise step.refusal(declined.reason, declined.hint) from declined.__cause__
    inputs = {
        name: as_matrix(add, *group) for name, group in zip(graph.inputs, groups, strict=True)
    }
    tensors = include(add, graph.to_model(), inputs)
    step.export.has_whole_models = True
    # A clusterer has its label first, and then the distances that transform returns.
    at = 1 if is_classifier(estimator) else -1 if step.transforms else 0
    tensor, dtype = tensors[at], types[at].dtype
    output_type = float_type(step.inputs) if dtype == FLOAT64 == groups[0][1] else dtype
    step.export.in_float32 |= FLOAT32 in (dtype, groups[0][1]) or any(
        n.proto.domain for n in graph.nodes if n.op != "ArrayFeatureExtractor"
    )
    if is_classifier(estimator):
        label = Field("label", add.reshape(tensors[0], [-1]), types[0].dtype, (), None)
        fields = [label, Field("probabilities", tensor, dtype, (None,), None)]
        return classes_from(step, fields, output_type)
    width = _width(estimator, types[at]) if step.transforms else None
    if width is None:
        return [Feature(Field("variable", tensor, dtype, (None,), None), output_type=output_type)]
    tensor = add.reshape(tensor, [-1, width])
    if any(node.op in ("MatMul", "Gemm") for node in graph.nodes):
        step.rounds(tensor, dtype)
    return matrix_features(tensor, width, dtype, output_type)


def classes_from(step: PipelineStep, fields: list[Field], output_type: DType) -> Classes:
    """``fields`` are a model's label, and then its scores if it has any."""
    add, estimator, (label, *columns) = step.add, step.estimator, fields
    classes = np.ravel(np.asarray(estimator.classes_, object)).tolist()
    if any(np.ndim(each) for each in classes):  # it has several targets
        return Classes("", None, None, output_type, fields)
    found = look_up(add, add.reshape(label.tensor, [-1, 1]), dtype_of(label), classes)
    given = None
    if columns:
        whole = columns[0].place is None
        given = add.cast(columns[0].tensor, FLOAT64) if whole else matrix(add, columns, FLOAT64)
    probabilities, margins = (given, None) if hasattr(estimator, "predict_proba") else (None, given)
    if getattr(type(estimator), "decision_function", None) is LogisticRegression.decision_function:
        margins = linear_margins(step)  # which ensembles need beside the probabilities
    elif margins and len(classes) == 2:  # converters give either sign, so the label decides
        size = add("Abs", add("Gather", margins, add.integers([-1]), axis=1))
        margins = add("Mul", size, add("Gather", add.constant([-1.0, 1.0]), found))
    return Classes(add.reshape(found, [-1]), probabilities, margins, output_type, fields)


def _attempts(features: list[Feature]) -> list[list[_Group]]:
    """The ways to feed a converter, the best first."""
    types = {feature.dtype for feature in features}
    if STRING in types and len(types) > 1:
        return [[([feature], _fed_as(feature.dtype)) for feature in features]]
    if (common := np.result_type(*types)) in (STRING, FLOAT32):
        return [[(features, common)]]
    # As scikit-learn computes, or in the only type that some converters know.
    return [[(features, FLOAT64)], [(features, FLOAT32)]]


def _fed_as(dtype: DType) -> DType:
    return dtype if dtype == STRING else FLOAT32 if dtype.kind == "f" else INT64


def _width(estimator: Any, kind: TensorType) -> int | None:
    try:
        return len(estimator.get_feature_names_out())
    except AttributeError:
        last = kind.shape[-1] if kind.shape and kind.shape[1:] else None
        return last if isinstance(last, int) else None


def _convert(
    step: PipelineStep, estimator: Any, groups: list[_Group]
) -> tuple[Graph, list[TensorType]]:
    """The step as a model, and its outputs' types as ONNX Runtime sees them."""
    skl2onnx = import_extra("skl2onnx", "export")
    names = list(getattr(estimator, "feature_names_in_", ())) if groups[1:] else []
    types = [
        (
            names[place] if names else f"input{place}",
            skl2onnx_type(dtype, [None, width_of([each.field for each in features])]),
        )
        for place, (features, dtype) in enumerate(groups)
    ]
    target = {"": min(step.add.opset, skl2onnx.__max_supported_opset__), "ai.onnx.ml": 3}
    try:
        proto = skl2onnx.convert_sklearn(estimator, initial_types=types, target_opset=target)
    except OnnxTransformError:
        raise
    except Exception as error:  # converters raise many kinds
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise Declined(f"skl2onnx says: {cause}") from error
    try:
        whole = use_builtin_locale(Graph.of(open_model(locate(proto))))
        tensors = [before_zipmap(whole, name)[0] for name in whole.outputs]
        # skl2onnx often declares float for what is double.
        graph = replace(select_outputs(whole, tensors, ()), inputs=whole.inputs, declared={})
        kinds = [type_from_proto(kind, str(step)) for kind in output_types(graph, OrtSettings())]
    except ModelError as error:
        raise Declined(f"what skl2onnx makes of it is not valid. {error.cause!s}") from error
    if not all(isinstance(kind, TensorType) for kind in kinds):
        raise Declined("it gives more than tensors", "export it on its own")
    return graph, kinds  # type: ignore[return-value]
