"""The steps of skrub that only hand columns to others, or choose among them."""

import operator
from collections.abc import Sequence
from typing import Any

from sklearn.pipeline import Pipeline

from onnxtransform._export.features import Feature
from onnxtransform._export.step import Declined, PipelineStep


def column_by_column(step: PipelineStep) -> list[Feature]:
    """TableVectorizer and Cleaner. All that happens to one column is one inner step."""
    checker, *stages = (each for _, each in step.estimator._pipeline.steps)
    frame, results = step.data.then(checker.transform), []
    if list(map(str, checker.feature_names_in_)) != checker.feature_names_out_:
        raise Declined("it was fitted on columns that share a name", "give each a name of its own")
    frame.sample  # noqa: B018  # skrub refuses other columns than those of fit
    for name, feature in zip(checker.feature_names_out_, step.inputs, strict=True):
        steps = _steps_of_column(name, stages)
        if steps:
            data = frame.then(operator.itemgetter([name]))
            results += step.inner(name, Pipeline(steps), inputs=[feature], data=data).transform()
        elif steps is not None:
            results.append(feature)
    return results


def _steps_of_column(name: str, stages: Sequence[Any]) -> list[tuple[str, Any]] | None:
    """Cut each ``ApplyToEachCol`` down to what comes from one column. None if that is dropped."""
    names, steps = [name], list[tuple[str, Any]]()
    for stage in stages:
        given, own = names, {n: stage.transformers_[n] for n in names if n in stage.transformers_}
        names = [output for each in given for output in stage.input_to_outputs_.get(each, [each])]
        if not names:
            return None
        if not own or (names == given and _changes_nothing(stage.transformer)):
            continue
        part = type(stage)(stage.transformer)
        part.transformers_, part.all_inputs_, part.all_outputs_ = own, given, names
        label = type(stage.transformer).__name__.lower()
        steps.append((f"{label}-{len(steps)}" if label in dict(steps) else label, part))
    return steps


def _changes_nothing(transformer: Any) -> bool:
    kind = type(transformer)
    return kind.__module__.startswith("skrub.") and kind.__name__ in _KEEP_OR_DROP


_KEEP_OR_DROP = "DropUninformative", "PassThrough"


def apply_to_columns(step: PipelineStep) -> list[Feature]:
    return step.inner("", step.estimator._wrapped_transformer).transform()


def apply_to_each_column(step: PipelineStep) -> list[Feature]:
    """The step reads the columns by name, and gives its results the names of fit by position."""
    stage, features, results = step.estimator, _by_name(step), []
    if list(features) != list(stage.all_inputs_):
        raise Declined("it gets other columns than in fit", "pass them in the order of fit")
    for name, feature in features.items():
        transformer = stage.transformers_.get(name)
        if transformer is None or stage.keep_original:
            results.append(feature)
        if transformer is not None:
            data = step.data.then(
                operator.itemgetter(name if _takes_series(transformer) else [name])
            )
            label = str(name) if len(features) > 1 else ""
            results += step.inner(label, transformer, inputs=[feature], data=data).transform()
    return results


def _takes_series(transformer: Any) -> bool:
    if isinstance(transformer, Pipeline):
        return _takes_series(transformer.steps[0][1])
    return hasattr(transformer, "__single_column_transformer__")


def apply_to_some_columns(step: PipelineStep) -> list[Feature]:
    """What the transformer gives comes after the other columns."""
    stage, features = step.estimator, _by_name(step)
    names = list(stage.used_inputs_)
    kept = [each for name, each in features.items() if stage.keep_original or name not in names]
    if not names:
        return kept
    inputs, data = _chosen(step, names), step.data.then(operator.itemgetter(names))
    return (
        kept + step.inner("transformer", stage.transformer_, inputs=inputs, data=data).transform()
    )


def choose_columns(step: PipelineStep) -> list[Feature]:
    """SelectCols, DropCols and DropSimilar, which settle their columns in fit."""
    return _chosen(step, list(step.result.sample.columns))


def keep_or_drop(step: PipelineStep) -> list[Feature]:
    """A step for one column that gives either that column or an empty list."""
    return [] if isinstance(step.result.sample, list) else step.inputs


def _chosen(step: PipelineStep, names: Sequence[Any]) -> list[Feature]:
    features = _by_name(step)
    if lacking := [name for name in names if name not in features]:
        raise Declined(f"it does not get the column {lacking[0]!r}", "add that column to X")
    return [features[name] for name in names]


def _by_name(step: PipelineStep) -> dict[Any, Feature]:
    names = list(getattr(step.data.sample, "columns", ()))
    if len(set(names)) != len(step.inputs):
        raise Declined("it gets no frame with a name for each column", "pass X as a frame")
    return dict(zip(names, step.inputs, strict=True))


WALKERS = (
    column_by_column,
    apply_to_columns,
    apply_to_each_column,
    apply_to_some_columns,
    choose_columns,
    keep_or_drop,
)
"""The converters that compute nothing themselves."""
