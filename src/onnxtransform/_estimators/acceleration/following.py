"""Follow the columns of X through steps that are not in the model's graph.

A step that converts shows its structure in a graph that is then thrown away. The result of any
other step comes from all of its input, whatever names it has.
"""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.preprocessing import FunctionTransformer

from onnxtransform._core.errors import SchemaError
from onnxtransform._export.conversion import Conversion
from onnxtransform._export.converters import composites
from onnxtransform._export.converters.table import converter_for
from onnxtransform._export.dependencies import SEVERAL, Ancestry, joined
from onnxtransform._export.feature_names import names_at
from onnxtransform._export.features import one_per_value
from onnxtransform._export.kept_branches import Keeper
from onnxtransform._export.means import means_of, result_means
from onnxtransform._export.parts import our_steps, parts_of
from onnxtransform._export.step import Data
from onnxtransform._export.tracing.steps import is_custom
from onnxtransform._tables import read_table

SAMPLE_ROWS = 64


def start(labels: list[Any], has_means: bool) -> Ancestry:
    """Describe X itself."""
    names, means = [*map(str, labels)], np.full(len(labels), math.nan) if has_means else None
    return Ancestry(names, np.arange(len(names)), means, [""] * len(names), lambda: names)


def labels_of(X: Any, fitted_names: Sequence[Any]) -> list[Any]:
    """The columns of an array have the names of fit, or else those of scikit-learn."""
    with contextlib.suppress(SchemaError):
        if (table := read_table(X)).named:
            return table.names
    width = _width(X)
    return [*fitted_names] if len(fitted_names) == width else [f"x{n}" for n in range(width)]


def follow(
    estimator: Any, name: str, data: Data, before: Ancestry, is_checked: bool, width: int = 0
) -> Ancestry:
    """Describe the result of a step that gets ``data``, which ``before`` describes.

    The trace of feature code counts only if it passes the check, or ``is_checked`` already.
    """
    if composites.passes_through(estimator) and width in (0, len(before.positions)):
        return before
    result = data.then(estimator.transform, estimator)
    width = width or _width(result.sample)
    names = functools.cache(lambda: names_at(result, before.names(), width, since=data))
    for attempt in (_through_keys, _through_parts, _through_graph):
        with contextlib.suppress(Exception):  # each step declines in its own way
            found = attempt(estimator, name, data, before, is_checked)
            if found and len(found.positions) == width:
                return replace(found, names=names)
    positions = np.full(width, joined(before.positions.tolist()))
    means = None if before.means is None else result_means(estimator, width)
    return replace(before, positions=positions, means=means, makers=[name] * width, names=names)


def chosen(whole: Ancestry, places: list[int]) -> Ancestry:
    return Ancestry(
        whole.columns,
        whole.positions[places],
        None if whole.means is None else whole.means[places],
        [whole.makers[place] for place in places],
        lambda: [*map(whole.names().__getitem__, places)],
        whole.by_position,
    )


def side_by_side(parts: list[Ancestry]) -> Ancestry:
    means = [each.means for each in parts if each.means is not None]
    return Ancestry(
        parts[0].columns,
        np.concatenate([each.positions for each in parts]),
        np.concatenate(means) if means else None,
        [maker for each in parts for maker in each.makers],
        lambda: [name for each in parts for name in each.names()],
        any(each.by_position for each in parts),
    )


def _through_keys(
    estimator: Any, name: str, data: Data, before: Ancestry, is_checked: bool
) -> Ancestry | None:
    """A DictVectorizer's feature is a key of X's dicts, or a key, a separator and a text."""
    if type(estimator) is not DictVectorizer or data.before or not isinstance(data.sample, list):
        return None
    places, mark = {key: place for place, key in enumerate(before.columns)}, estimator.separator

    def position(feature: str) -> int:
        parts = feature.split(mark)
        keys = {mark.join(parts[: count + 1]) for count in range(len(parts))} & places.keys()
        return places[keys.pop()] if len(keys) == 1 else SEVERAL

    positions = np.array([position(str(each)) for each in estimator.feature_names_])
    means = None if before.means is None else np.full(len(positions), math.nan)
    return replace(before, positions=positions, means=means, makers=[name] * len(positions))


def _through_parts(
    whole: Any, name: str, data: Data, before: Ancestry, is_checked: bool
) -> Ancestry | None:
    converter = converter_for(whole, transforms=True)
    if converter is composites.pipeline:
        for own, estimator in composites.acting_steps(whole):
            before = follow(estimator, own, data, before, is_checked)
            data = data.then(estimator.transform)
        return before
    if converter is not composites.side_by_side:
        return None
    parts, every = [], [*range(len(before.positions))]
    for own, estimator, places, selected in composites.branches(whole, every, data):
        if estimator != "drop" and places:
            part = follow(estimator, own, selected, chosen(before, places), is_checked)
            if isinstance(whole, ColumnTransformer):  # which hands columns on in the order of fit
                part = replace(part, by_position=before.by_position)
            weight = (whole.transformer_weights or {}).get(own, 1)
            parts.append(part if part.means is None else replace(part, means=part.means * weight))
    return side_by_side(parts)


def _through_graph(
    estimator: Any, name: str, data: Data, before: Ancestry, is_checked: bool
) -> Ancestry | None:
    """There is nothing to find out behind one column, and a step of ours may be a large model."""
    if joined(before.positions.tolist()) >= 0 or any(our_steps(estimator)):
        return None
    conversion = Conversion(estimator, data.sample, True, Keeper(ancestry=lambda _: before))
    export = conversion.root.export
    assert isinstance(conversion.result, list) and len(export.columns) == len(before.positions)
    features = one_per_value(export.add, conversion.result)
    positions = np.array(export.dependencies.positions(each.field for each in features))
    means = None if before.means is None else means_of(export, features)
    if not is_checked and any(map(_is_feature_code, parts_of(estimator))):
        conversion.checked_model()
    makers = dict(zip(export.columns, before.makers, strict=True))
    own = [makers.get(each.field) or name for each in features]
    by_position = before.by_position or export.reads_by_position
    return replace(before, positions=positions, means=means, makers=own, by_position=by_position)


def _is_feature_code(estimator: Any) -> bool:
    if isinstance(estimator, FunctionTransformer):
        return not isinstance(estimator.func, np.ufunc | None)
    return is_custom(estimator)


def _width(data: Any) -> int:
    """What is no table, such as a vector of numbers, is one column."""
    try:
        return len(read_table(data).names)
    except SchemaError:
        return 1
