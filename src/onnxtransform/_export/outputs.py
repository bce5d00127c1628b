"""Make a model of the nodes behind a step's result."""

import itertools
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnxtransform._core.types import BOOL, FLOAT32, FLOAT64, INT64, STRING, DType
from onnxtransform._export.bare_boosters import BareLightGBMClassifier
from onnxtransform._export.features import Feature, as_matrix
from onnxtransform._export.fields import Field, width_of
from onnxtransform._export.gates import needless_guards
from onnxtransform._export.parts import step_at
from onnxtransform._export.sparse_products import use_sparse_products
from onnxtransform._export.step import Classes, PipelineStep, Result
from onnxtransform._model import protos
from onnxtransform._model.builder import Builder, element_type
from onnxtransform._scorer.scorer import Scorer

NAMES = ("label", "probabilities", "variable")


def make_model(step: PipelineStep, result: Result, reserved: dict[str, str]) -> onnx.ModelProto:
    """``reserved`` has a tensor name that nothing else uses for each of ``NAMES``."""
    add, unused = step.add, dict(reserved)
    if isinstance(result, Classes):
        runs = _runs(classifier_outputs(step, result))
    elif step.transforms or isinstance(step_at(step.estimator, -1), Scorer):
        runs = _runs(result)
    else:
        runs = [[_of_any_width(add, result, "variable")]]
    ends, outputs = [], []
    for run in runs:
        first, dtype = run[0].field, np.result_type(*(feature.given_as for feature in run))
        if first.place is None:
            value, cell = _cast(add, first.tensor, run[0].dtype, dtype), first.cell
        else:
            value, cell = as_matrix(add, run, dtype), (width_of([each.field for each in run]),)
        if run is runs[-1] and len(cell) == 1:
            value = guarded(step, value, dtype)
        wanted = first.name if isinstance(result, Classes) or runs[1:] else "variable"
        name = unused.pop(wanted, None) or add.fresh(wanted)
        ends.append(helper.make_node("Identity", [value], [name]))
        outputs.append(helper.make_tensor_value_info(name, element_type(dtype), ["N", *cell]))
    return model_of(step, ends, outputs)


def guarded(step: PipelineStep, matrix: str, dtype: DType) -> str:
    """The same matrix, whose nodes fail on a row that must get no result."""
    add, needless = step.add, needless_guards(step.add, step.export.gates, matrix)
    for zeros, path in step.export.guards.items():
        if path[: len(step.path)] != step.path or zeros in needless:
            continue
        if dtype == STRING:  # no number can be added to it
            matrix = add("Where", add.cast(zeros, BOOL), matrix, matrix)
        elif dtype == BOOL:
            matrix = add("Or", matrix, add.cast(zeros, BOOL))
        elif dtype in (FLOAT32, FLOAT64, INT64):
            matrix = add("Add", matrix, add.cast(zeros, dtype))
        else:  # ONNX Runtime does not add every narrow type
            wide = INT64 if dtype.kind in "iu" else FLOAT64
            matrix = add.cast(add("Add", add.cast(matrix, wide), add.cast(zeros, wide)), dtype)
    return matrix


def _cast(add: Builder, value: str, own: DType, dtype: DType) -> str:
    return value if own == dtype else add.cast(value, dtype)


def _runs(features: list[Feature]) -> list[list[Feature]]:
    """Group the neighbouring features that can make one matrix."""

    def kind(feature: Feature) -> object:
        return feature if feature.field.place is None else feature.dtype == STRING

    return [list(run) for _, run in itertools.groupby(features, kind)]


def _of_any_width(add: Builder, features: list[Feature], name: str) -> Feature:
    if features[0].field.place is None:
        return features[0]
    dtype = features[0].given_as
    return Feature(Field(name, as_matrix(add, features, dtype), dtype, (None,), None))


def classifier_outputs(step: PipelineStep, classes: Classes) -> list[Feature]:
    add = step.add
    if classes.several:
        return _several_labels(step, classes)
    # Two classes' margins come from other models with either sign, and ours have the right one.
    has_sign = not classes.probabilities and classes.margins and len(step.estimator.classes_) == 2
    if classes.outputs and not has_sign:
        label, *scores = map(Feature, classes.outputs)
        return [label, *(each.giving(classes.output_type) for each in scores)]
    names = label_values(step.estimator.classes_)
    labels = add("Gather", add.constant(names), classes.positions)
    given = classes.probabilities or classes.margins
    assert given
    if not classes.probabilities and len(names) == 2:
        given = add("Concat", add("Neg", given), given, axis=1)
    return [
        Feature(Field("label", labels, names.dtype, (), None)),
        Feature(Field("probabilities", given, FLOAT64, (None,), None), (), classes.output_type),
    ]


def _several_labels(step: PipelineStep, classes: Classes) -> list[Feature]:
    """Each target has classes of its own, unless the labels are an indicator matrix."""
    add, own, labels = step.add, step.estimator.classes_, classes.positions
    dtype = INT64
    if isinstance(own, list):
        names, starts = label_values(np.concatenate(own)), np.cumsum([0, *map(len, own[:-1])])
        labels = add("Gather", add.constant(names), add("Add", labels, add.integers(starts)))
        dtype = names.dtype
    given = classes.probabilities or classes.margins or add.cast(classes.positions, FLOAT64)
    return [
        Feature(Field("label", labels, dtype, (len(step.result_types),), None)),
        Feature(Field("probabilities", given, FLOAT64, (None,), None), (), classes.output_type),
    ]


def margins_in(proto: onnx.ModelProto, step: PipelineStep, result: Result) -> str | None:
    """The tensor of the source's ``decision_function``, if the model computes it.

    A Booster of LightGBM counts as having one, since its scikit-learn class gives the raw scores.
    """
    model = step.estimator
    has_method = hasattr(model, "decision_function") or isinstance(model, BareLightGBMClassifier)
    if not (has_method and isinstance(result, Classes)):
        return None
    is_computed = any(result.margins in node.output for node in reversed(proto.graph.node))
    return result.margins if is_computed else None


def label_values(classes: Any) -> Any:
    """Strings, or int64 wherever that holds them, as skl2onnx gives labels."""
    values = np.array(np.asarray(classes).tolist())
    if values.dtype.kind in "OU":
        return values.astype(str).astype(object)
    return values.astype(np.int64) if (values == values.astype(np.int64)).all() else values


def model_of(
    step: PipelineStep, ends: list[onnx.NodeProto], outputs: list[onnx.ValueInfoProto]
) -> onnx.ModelProto:
    add, wanted, nodes = step.add, {each.name for each in outputs}, []
    for node in reversed([*add.graph.node, *ends]):
        if not wanted.isdisjoint(node.output):
            nodes.append(node)
            wanted.update(protos.reads(node))
    proto = onnx.ModelProto(
        producer_name="onnxtransform", producer_version=version("onnxtransform")
    )
    graph, built = proto.graph, add.graph
    graph.name = type(step.estimator).__name__
    graph.input.extend(built.input)
    graph.output.extend(outputs)
    graph.node.extend(reversed(nodes))
    graph.initializer.extend(each for each in built.initializer if each.name in wanted)
    graph.sparse_initializer.extend(s for s in built.sparse_initializer if s.values.name in wanted)
    used = {node.domain for node in protos.all_nodes(graph.node)}
    versions = {"": add.opset, **{name: n for name, n in add.domains.items() if name in used}}
    proto.opset_import.extend(itertools.starmap(helper.make_opsetid, versions.items()))
    proto.ir_version = helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    step.export.sums.blocks = use_sparse_products(proto)
    return proto
