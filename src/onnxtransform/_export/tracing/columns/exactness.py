"""Keep a last bit from deciding anything, where ONNX Runtime rounds a function in its own way.

A function of a few whole numbers, such as the sine of an hour, becomes a table of NumPy's values.
One that never decreases has the thresholds behind it moved back. Anything else is declined.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from onnxtransform._core.types import FLOAT64, INT64, Array
from onnxtransform._export.features import Feature
from onnxtransform._export.fields import Field
from onnxtransform._export.lookups import encoded
from onnxtransform._export.operations import Arithmetic, Replace, Span, apply_all
from onnxtransform._export.parts import parts_of
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._export.thresholds import as_pieces
from onnxtransform._export.tracing.columns.column import Column, Grid
from onnxtransform._export.trees import count_edges

LARGEST_INTEGER = 2**53 - 2
"""Doubles hold all integers up to here, and none of these marks a null."""
_LARGEST_OPERAND = 2**51  # so that a sum of a few needs no guard
_MOST_POINTS, _WINDOW = 2**13, 2**10
_LARGEST_PART = 60
_SPLITS = "tree_ booster_ get_booster get_tree_leaf_counts _predictors bin_edges_"


def splits_somewhere(step: PipelineStep) -> bool:
    """Whether the pipeline has a step whose result jumps at some value of a feature."""
    return any(
        hasattr(part, name) or type(part).__name__ == "Binarizer"
        for part in _later_parts(step)
        for name in _SPLITS.split()
    )


def _later_parts(step: PipelineStep) -> list[Any]:
    """The steps that follow this one in any Pipeline, and all that they hold."""
    wholes = [each for each in parts_of(step.export.estimator) if isinstance(each, Pipeline)]
    holders, later = {id(step.estimator)}, list[Any]()
    for whole in reversed(wholes):  # the inner ones first
        steps = [each for _, each in whole.steps]
        for place, each in enumerate(steps):
            if holders & set(map(id, (each, *parts_of(each)))):
                holders.add(id(whole))
                later += parts_of(steps[place + 1 :])
    return later


def within(column: Column, least: float, greatest: float) -> Column:
    """Integers that are known to lie between these, which may be few enough for a grid."""
    column = replace(column, bounds=(least, greatest))
    if (column.grid and not column.grid.is_open) or not greatest - least < _MOST_POINTS:
        return column
    if column.may_hold_fractions:
        return column
    column = column.held_as(FLOAT64)
    values = np.append(np.arange(least, greatest + 1.0), np.nan)
    return replace(column, grid=Grid(column.feature, int(least), values))


def as_operand(column: Column) -> Column:
    """Integers that doubles hold exactly. A row with a larger one gets no answer."""
    (least, greatest), most = column.bounds, _LARGEST_OPERAND
    if column.dtype.kind in "iu" and max(-least, greatest) > LARGEST_INTEGER:
        column.limit(-most, most, "an integer beyond 2**51")
        return replace(column, bounds=(max(least, -most), min(greatest, most)))
    return column


def whole(column: Column) -> Column:
    """Integers for an operation that would be wrong for a fraction, which so gets no answer."""
    if not column.may_hold_fractions:
        return as_operand(column)
    space, column = column.space, as_operand(column)
    feature = column.feature
    if column.is_input:  # which is then no longer only cast
        field = feature.field._replace(tensor=space.node("Identity", feature.field.tensor))
        return replace(column, feature=replace(feature, field=field))
    values = column.tensor(FLOAT64)
    space.guard(space.node("Less", space.node("Floor", values), values), "a fraction as an integer")
    field = Field(column.name, space.node("Identity", values), FLOAT64)
    space.step.export.with_nan.add(field.tensor)
    return replace(column, feature=Feature(field))


def with_window(column: Column, sample: Array) -> Column:
    """An input of small integers, such as hours, gets a grid that is used only as a last resort."""
    if not column.is_input or column.feature.operations or column.dtype.kind not in "iu":
        return column
    if (largest := np.abs(sample.astype(FLOAT64)).max()) > _WINDOW / 2:
        return column
    values = np.append(np.arange(-_WINDOW, _WINDOW + 1.0), np.nan)
    return replace(
        column, grid=Grid(column.feature, -_WINDOW, values, True, largest > _LARGEST_PART)
    )


def settled(column: Column, by_window: bool = False) -> Column:
    """The very values of the source, if the column is rounded and they can be tabulated."""
    grid = column.grid
    if grid is None or not column.is_rounded or (grid.is_open and not by_window):
        return column
    space, held = column.space, grid.values.dtype
    if grid.may_outgrow:
        space.step.may_fail(f"the sine of an integer beyond {_WINDOW:,}")
    if grid.is_open:
        keys = [*range(grid.first, grid.first + len(grid.values) - 1), math.nan]
        (feature,) = encoded(space.step, grid.root, keys, np.append(grid.values, 0), strict=True)
        return replace(column, feature=feature.cast(held))
    shift = [Arithmetic("Sub", grid.first)] * bool(grid.first)
    places = grid.root.then(*shift, Replace(Span.of(math.nan), len(grid.values) - 1))
    codes = space.cast(space.tensor(places, FLOAT64), INT64)
    found = space.result(space.node("Gather", space.constant(grid.values, held), codes), held, [])
    return replace(column, feature=_named(found, column))


def _named(found: Column, source: Column) -> Feature:
    return replace(found.feature, field=found.feature.field._replace(name=source.name))


def decisive(column: Column, points: Any = None) -> Column:
    """A column that compares with each of the points as the source's does, or else is exact."""
    column = settled(column)
    if not column.is_rounded:
        return column
    space, feature, pieces = column.space, column.feature, None
    if points is not None and feature.field.tensor not in space.step.export.rounded:
        points = np.asarray(points, feature.dtype)
        pieces = as_pieces(feature, np.append(points, np.nextafter(points, -np.inf)).astype(float))
    if pieces is None:
        raise Declined(
            "the last bit of a function that ONNX Runtime rounds in its own way, such as a "
            "logarithm or a sine, would decide the result",
            "compare or round the function's argument in its place",
        )
    counts = space.cast(count_edges(space.step, [pieces.of], [pieces.edges]), INT64)
    tensor = space.node("Gather", space.constant(pieces.values, feature.dtype), counts)
    found = space.result(tensor, feature.dtype, [])
    return replace(column, feature=_named(found, column), grid=None)


def halves_in_range(column: Column) -> Array | None:
    """The points at which rounding may jump, if a function has so few, as a logarithm does."""
    operations = column.feature.operations
    start = next((place for place, each in enumerate(operations) if not each.exact), None)
    if start is None or not all(each.increasing for each in operations[start:]):
        return None
    dtype = replace(column.feature, operations=operations[:start]).dtype
    least = dtype.type(max(operations[start].least, -np.finfo(dtype).max))
    ends = np.array([np.nextafter(least, np.inf), np.finfo(dtype).max], dtype)
    low, high = apply_all(operations[start:], ends)
    if not high - low < _MOST_POINTS:
        return None
    return np.arange(math.floor(low) - 1, math.ceil(high) + 1.5, 0.5)


def can_be_split(column: Column) -> bool:
    """Whether a tree can split on the column exactly as it does in the source."""
    if column.feature.field.tensor in column.space.step.export.rounded:
        return False
    return not column.is_rounded or as_pieces(column.feature, np.zeros(1)) is not None


def on_columns(function: Callable[[Column], Column], *operands: Any) -> list[Any]:
    """Constants among the operands stay as they are."""
    return [function(each) if isinstance(each, Column) else each for each in operands]
