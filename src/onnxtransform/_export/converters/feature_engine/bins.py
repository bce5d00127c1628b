"""The discretisers. A bin holds its right edge, and the first one its left edge too."""

import math
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, INT64, Array
from onnxtransform._export.converters.feature_engine.frames import changed, named
from onnxtransform._export.decoding import Decode, mixing
from onnxtransform._export.features import Feature, as_matrix
from onnxtransform._export.fields import Field
from onnxtransform._export.lookups import as_text
from onnxtransform._export.operations import Function, Replace, Span
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._export.tracing.columns.column import Workspace
from onnxtransform._export.tracing.columns.exactness import decisive
from onnxtransform._model.builder import Builder


def discretise(step: PipelineStep) -> list[Feature]:
    binner, columns = step.estimator, named(step)
    output = getattr(binner, "bin_output", None)
    if output == "prediction":
        return changed(step, {n: _predicted(step, n, columns[n]) for n in binner.variables_})
    results = {}
    for name in binner.variables_:
        edges = binner.binner_dict_[name]
        if np.ndim(edges) != 1 or np.asarray(edges).dtype.kind not in "iuf":
            raise Declined(f"its bins for {name!r} are no list of edges", "give it the edges")
        results[name] = _numbered(step, columns[name], np.asarray(edges, FLOAT64))
        if output == "boundaries" or getattr(binner, "return_boundaries", False):
            results[name] = _labelled(step, results[name], edges)
    return changed(step, results)


def _numbered(step: PipelineStep, feature: Feature, edges: Array) -> Feature:
    """A number outside all bins gives NaN, or is refused."""
    feature = _compared_exactly(step, feature.cast(FLOAT64), edges)
    first, last, column = float(edges[0]), float(edges[-1]), Workspace(step).column(feature)
    numbers = _steps(edges[1:-1], np.arange(len(edges) - 1.0))
    if (first, last) == (-math.inf, math.inf):
        return feature.then(numbers)
    if getattr(step.estimator, "errors", None) == "raise":
        for ends in ((first, math.inf), (-math.inf, last)):
            column.limit(*ends, f"a {feature.field.name!r} outside its bins")
        return feature.then(numbers)
    below = Span(-math.inf, math.nextafter(first, -math.inf))
    above = Span(math.nextafter(last, math.inf), math.inf)
    outside = Replace(below, math.nan), Replace(above, math.nan)
    return column.space.computed(column.then(*outside)).feature.then(numbers)


def _compared_exactly(step: PipelineStep, feature: Feature, edges: Array) -> Feature:
    """An edge is often the very value of a row, so an earlier logarithm's last bit would decide."""
    column, finite = Workspace(step).column(feature), edges[np.isfinite(edges)]
    column.note([*finite, *np.nextafter(finite, np.inf), *(np.floor(finite) + 1)])
    return decisive(column, finite).feature


def _labelled(step: PipelineStep, numbers: Feature, edges: Any) -> Feature:
    pandas = sys.modules["pandas"]
    ends = pandas.Series([*edges[1:], math.nan], dtype=float)
    bins = pandas.cut(ends, edges, precision=step.estimator.precision, include_lowest=True)
    labels = np.array([*map(as_text, bins.astype(str))], object)
    if np.isinf([edges[0], edges[-1]]).all():  # only NaN has no bin, and the step refuses that
        labels[-1] = labels[0]
    places = numbers.then(Replace(Span.of(math.nan), len(labels) - 1))
    codes = step.add.cast(as_matrix(step.add, [places], FLOAT64), INT64)
    coded = Feature(Field(numbers.field.name, codes, INT64))
    return coded.then(Decode(mixing(step, coded), labels))


def _predicted(step: PipelineStep, name: Hashable, feature: Feature) -> Feature:
    """A tree on one column, which it reads as float32, is constant between its thresholds."""
    binner, search = step.estimator, step.estimator.binner_dict_[name]
    tree = search.best_estimator_.tree_
    thresholds = np.unique(tree.threshold[tree.feature == 0])
    ends = thresholds.astype(FLOAT32)
    ends = np.where(ends > thresholds, np.nextafter(ends, -np.inf), ends)
    inside = np.append(ends, np.nextafter(ends[-1:], np.inf)) if len(ends) else np.zeros(1)
    rows = sys.modules["pandas"].DataFrame({name: inside})
    values = search.predict(rows) if binner.regression else search.predict_proba(rows)[:, 1]
    values = values if binner.precision is None else np.round(values, binner.precision)
    rounded = feature.cast(FLOAT32).cast(FLOAT64)
    return _compared_exactly(step, rounded, thresholds).then(_steps(thresholds, values))


def _steps(edges: Array, values: Array) -> Function:
    """The value for each count of edges below a number. NaN stays NaN."""

    def compute(x: Array) -> Array:
        return np.where(np.isnan(x), x, values[np.searchsorted(edges, x)])

    def nodes(add: Builder, x: str) -> str:
        passed = add("Greater", add.along("Unsqueeze", x, [2]), add.constant([*edges, math.inf]))
        counts = add.cast(add.along("ReduceSum", add.cast(passed, FLOAT32), [2]), INT64)
        return add("Where", add("IsNaN", x), x, add("Gather", add.constant(values), counts))

    return Function(compute, nodes, increasing=bool((np.diff(values) >= 0).all()), exact=True)
