"""Record the source's own names in the metadata: its classes, and the columns of its result."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from sklearn.base import is_classifier

from onnxtransform._export.comparison import Results, score_method
from onnxtransform._export.step import Classes, PipelineStep, Result
from onnxtransform._model.metadata import Metadata


def with_names(
    metadata: Metadata,
    step: PipelineStep,
    result: Result,
    proto: onnx.ModelProto,
    expected: list[Results],
) -> Metadata:
    """``expected`` is what the source gives for ordinary rows."""
    if step.transforms:
        return replace(metadata, output_names=_feature_names(step, proto))
    estimator = step.estimator
    if not is_classifier(estimator) or not isinstance(result, Classes) or not result.positions:
        return metadata
    each_target = result.several and isinstance(estimator.classes_, list)
    classes = [*map(_plain, estimator.classes_)] if each_target else _plain(estimator.classes_)
    method, width = score_method(estimator), expected[0].values.shape[1]
    kind = method and "margins"
    if method == "predict_proba" and result.several:
        kind = "exclusive" if each_target and width > len(classes) else "independent"
    elif method == "predict_proba":
        sums = np.concatenate([each.values[:, : len(classes)].sum(axis=1) for each in expected])
        kind = "independent" if (np.abs(sums - 1) > 1e-4).any() else "exclusive"
    if not each_target:
        # The margins of a machine with decision_function_shape="ovo" are for pairs of classes.
        by_pairs = kind == "margins" and len(classes) > 2 and _has_pairs(estimator)
        names = [] if by_pairs or result.several else [str(each) for each in classes]
    else:
        names = [f"{place}_{each}" for place, own in enumerate(classes) for each in own]
    scores = proto.graph.output[1:2] if kind and len(names) == width else []
    return replace(
        metadata,
        classes=classes,
        class_positions=None if result.outputs or result.several else result.positions,
        probabilities=kind,
        margins=None if len(classes) > 2 and _has_pairs(estimator) else metadata.margins,
        output_names={each.name: names for each in scores} or None,
    )


def _plain(classes: Any) -> list[Any]:
    return list(np.array(np.asarray(classes).tolist()).tolist())


def _has_pairs(estimator: Any) -> bool:
    settings = estimator.get_params().items()
    return any(k.endswith("decision_function_shape") and v == "ovo" for k, v in settings)


def _feature_names(step: PipelineStep, proto: onnx.ModelProto) -> dict[str, list[str]] | None:
    """A frame has the names itself, also where a function has no ``get_feature_names_out``."""
    sample = step.result.sample
    try:
        given = getattr(sample, "columns", None)
        names = step.estimator.get_feature_names_out() if given is None else given
    except Exception:  # each step that has no names says so in its own way
        return None
    names, shapes = (
        [str(each) for each in names],
        [o.type.tensor_type.shape for o in proto.graph.output],
    )
    widths = [each.dim[1].dim_value if len(each.dim) == 2 else 0 for each in shapes]
    if 0 in widths or not sum(widths) == len(names) == len(set(names)):
        return None
    ends = np.cumsum(widths).tolist()
    return {
        output.name: names[end - width : end]
        for output, width, end in zip(proto.graph.output, widths, ends, strict=True)
    }
