"""The source's names for the features that reach its model, made distinct from the columns of X."""

import collections
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline

from onnxtransform._export.converters import composites
from onnxtransform._export.step import Data, Export, PipelineStep, column_types

_MADE_UP = "\0"
"""This marks a name that stands in for a missing one, and all that later steps derive from it."""


def own_names(step: PipelineStep, numbers: Sequence[int]) -> list[str]:
    """Name some of a step's features, each with a name that neither another nor a column has."""
    export, ancestry, features = step.export, step.export.ancestry, step.features
    columns = ancestry.columns if ancestry else [field.name for field in export.columns]
    names = names_at(step.data, ancestry.names() if ancestry else columns, len(features))
    if any(is_made_up(names[number]) for number in numbers):
        export.lacks_names = True
    makers = functools.cache(functools.partial(_makers, export))
    return distinct(names, numbers, columns, lambda n: makers().get(features[n].field.tensor))


def distinct(
    names: list[str],
    numbers: Sequence[int],
    columns: list[str],
    maker_of: Callable[[int], str | None],
) -> list[str]:
    """A Normalizer keeps the names although it mixes the columns, so its own is added to them."""
    known, repeats, found = set(columns), collections.Counter[str](), []
    taken = set(known)
    for number in numbers:
        name = names[number].replace(_MADE_UP, "")
        if name in known:
            name += f" (after {maker_of(number) or 'mixing'})"
        own = name
        while own in taken:
            repeats[name] += 1
            own = f"{name} ({repeats[name] + 1})"
        taken.add(own)
        found.append(own)
    return found


def is_made_up(name: str) -> bool:
    return _MADE_UP in name


def names_at(data: Data, columns: list[str], count: int, since: Data | None = None) -> list[str]:
    """Name the ``count`` features at one place. ``columns`` are those of X, or of ``since``."""
    if not (names := _frame_names(data.sample)):
        if data.before is None or data is since:
            names = columns
        elif data.maker is not None:
            width = len(column_types(data.before.sample))
            given = names_at(data.before, columns, width, since)
            names = _names_out(data.maker, given, data.before)
    return names if len(names) == count else _made_up("feature", count)


def _makers(export: Export) -> dict[str, str]:
    """The first step that gives each tensor out."""
    found = {
        tensor: maker.path[-1].rpartition("__")[2] if maker.path else _prefix(maker.estimator)
        for maker, result in reversed(export.converted)
        if isinstance(result, list)
        for tensor in {feature.field.tensor for feature in result}
    }
    if export.ancestry:
        tensors = (field.tensor for field in (*export.columns, *export.joined))
        found |= zip(tensors, export.ancestry.makers, strict=True)
    return found


def _names_out(estimator: Any, given: list[str], data: Data) -> list[str]:
    """``get_feature_names_out``, which here also gets past the steps that have none."""
    if composites.passes_through(estimator):
        return given
    result = data.then(estimator.transform).sample
    width = len(column_types(result))
    if names := _frame_names(result):
        return names
    with contextlib.suppress(Exception):  # each step that has no names says so in its own way
        fitted = getattr(estimator, "feature_names_in_", given)
        if len(names := [*map(str, estimator.get_feature_names_out(fitted))]) == width:
            return names
    with contextlib.suppress(Exception):  # a subclass may use its parts in any way
        if len(names := _through_parts(estimator, given, data)) == width:
            return names
    return _made_up(_prefix(estimator), width)


def _through_parts(whole: Any, given: list[str], data: Data) -> list[str]:
    if isinstance(whole, Pipeline):
        for _, estimator in composites.acting_steps(whole):
            given, data = _names_out(estimator, given, data), data.then(estimator.transform)
        return given
    if not isinstance(whole, ColumnTransformer | FeatureUnion):
        return []
    has_prefix = getattr(whole, "verbose_feature_names_out", True)
    return [
        f"{branch}__{name}" if has_prefix else name
        for branch, estimator, names, own in composites.branches(whole, given, data)
        if estimator != "drop" and names
        for name in _names_out(estimator, names, own)
    ]


def _frame_names(data: Any) -> list[str]:
    names = [*getattr(data, "columns", ())]
    return [*map(str, names)] if all(isinstance(name, str) for name in names) else []


def _made_up(prefix: str, count: int) -> list[str]:
    return [f"{_MADE_UP}{prefix}{number}" for number in range(count)]


def _prefix(estimator: Any) -> str:
    """As in scikit-learn's ``pca0``."""
    return type(estimator).__name__.lower()
