"""Append each step of a fitted pipeline to one graph, through its listed converter."""

from typing import Any

from sklearn.base import is_classifier, is_regressor

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.types import FLOAT64, STRING
from onnxtransform._export.converters import composites
from onnxtransform._export.converters.last_bits import decline_unsure_splits
from onnxtransform._export.converters.skrub.frames import WALKERS
from onnxtransform._export.converters.table import Converter, converter_for
from onnxtransform._export.converters.whole_models import (
    append_registered,
    classes_from,
    is_registered,
)
from onnxtransform._export.features import Feature, computed
from onnxtransform._export.fields import Field, dtype_of
from onnxtransform._export.hard_rows import note_stored_values
from onnxtransform._export.limits import note_refusals
from onnxtransform._export.our_steps.step import append_step as append_step_of_ours
from onnxtransform._export.our_steps.sums import note_own_predictions, with_own_classes
from onnxtransform._export.parts import our_steps
from onnxtransform._export.skl2onnx_hooks import register
from onnxtransform._export.step import Classes, Declined, PipelineStep, Result, blame
from onnxtransform._scorer.scorer import Scorer


def append(step: PipelineStep) -> Result:
    try:
        return _append(step)
    except Exception as error:
        blame(error, step.path, str(getattr(error, "cause", error)))
        raise


def _append(step: PipelineStep) -> Result:
    if composites.passes_through(step.estimator):
        return step.inputs
    if isinstance(step.estimator, Scorer):
        step.export.sums.ready[step.path] = "ours"
        return _noted(step, _append_ours(step))
    recorded = len(step.export.converted)
    try:
        converter = converter_for(step.estimator, step.transforms)
        if converter is composites.side_by_side:
            return _in_result_types(step, composites.side_by_side(step))
        if converter in (composites.pipeline, composites.search, composites.frozen, *WALKERS):
            return converter(step)
        return _append_single(step, converter)
    except Declined as declined:
        if not is_registered(step.estimator):
            raise step.refusal(declined.reason, declined.hint) from None
    del step.export.converted[recorded:]
    step.export.sums.ready[step.path] = "skl2onnx"
    return _append_single(step, append_registered)


def transforms(estimator: Any) -> bool:
    """Whether it is exported for its transform, which ensembles of predictors also have."""
    predicts = is_regressor(estimator) or is_classifier(estimator)
    return hasattr(estimator, "transform") and not predicts


def _noted(step: PipelineStep, result: Result) -> Result:
    """Keep what the check and the metadata need to know of a single step."""
    step.export.converted.append((step, result))
    note_stored_values(step)
    note_refusals(step)
    return result


def _in_result_types(step: PipelineStep, features: list[Feature]) -> list[Feature]:
    """Joining columns widens them, and a later step computes in the wider type."""
    if any(feature.field.place is None or feature.field.dtype is None for feature in features):
        return features
    types = step.result_types
    if len(types) != len(features):
        return features
    return [
        feature.cast(dtype) if dtype.kind == "f" and feature.dtype != STRING else feature
        for feature, dtype in zip(features, types, strict=True)
    ]


def _append_ours(step: PipelineStep) -> Result:
    step.estimator._check_fitted()
    inputs = [f.cast(FLOAT64) if f.marked and _takes_floats(step) else f for f in step.inputs]
    names: dict[str, str] = {}
    fields = append_step_of_ours(step.add, step.estimator, computed(step.add, inputs), names)
    step.export.in_float32 = step.export.has_whole_models = True
    if is_classifier(step.estimator):
        return with_own_classes(step, classes_from(step, fields, dtype_of(fields[-1])), names)
    # What it gives is in the model's own types, except for the columns that it keeps.
    kept = {f.field: f for f in step.inputs if not f.operations}
    results = [kept.get(field) or Feature(field) for field in fields]
    note_own_predictions(step, results, names)
    return results


def _takes_floats(step: PipelineStep) -> bool:
    """Whether a marker for a missing integer has to reach one of our steps as NaN."""
    types = step.estimator._reopen()[0].input_types.values()
    return all(getattr(kind, "dtype", STRING).kind == "f" for kind in types)


def _append_single(step: PipelineStep, converter: Converter) -> Result:
    for kind in set(map(type, our_steps(step.estimator))):
        register(kind)
    for feature in step.inputs:
        if not feature.field.tensor:
            dtype_of(feature.field)  # our error for a column that X lacks, before scikit-learn's
    try:
        decline_unsure_splits(step)
        result = converter(step)
    except SchemaError as error:
        untyped = {each.field.name: each.field for each in step.inputs if each.field.dtype is None}
        if error.column not in untyped or hasattr(error, "refusal"):  # an inner step is named
            raise
        raise _untyped_error(step, untyped[str(error.column)]) from None
    if not isinstance(result, Classes) and step.transforms:
        result = _in_result_types(step, result)
    return _noted(step, result)


def _untyped_error(step: PipelineStep, field: Field) -> SchemaError:
    what = f"is not of a type that a graph's input can have, and the step {step} reads it"
    if field.time:
        what = f"holds {field.time}, which the step {step} reads as numbers or text"
    hint = step.hint("convert it to numbers or strings before the pipeline")
    return SchemaError(f"Column {field.name!r} {what}.", hint, column=field.name)
