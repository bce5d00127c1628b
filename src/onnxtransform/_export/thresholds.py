"""Move a tree's thresholds back through the operations in front of it.

If f never decreases, then f(x) <= t exactly when x <= t', for the largest t' with f(t') <= t. We
find t' by bisection over all floats, with NumPy's own f. So a split is exact even where ONNX
Runtime would round f differently, and f need not be computed at all.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import FLOAT64, Array, DType
from onnxtransform._export.features import Feature
from onnxtransform._export.fields import dtype_of
from onnxtransform._export.operations import (
    Indicate,
    Operation,
    Replace,
    Span,
    apply_all,
)


class Splits(NamedTuple):
    """The splits on one feature. A value up to the threshold goes left."""

    thresholds: Array
    missing_left: Array
    swapped: Array
    """Whether the children change places."""


def moved(feature: Feature, splits: Splits, dtype: DType) -> tuple[Feature, Splits]:
    """A feature with fewer operations that fits ``dtype``, and the same splits in its terms."""
    operations, thresholds = feature.operations, splits.thresholds
    if feature.one_hot:
        zero, one = (_goes_left(operations, value, feature, splits) for value in (0, 1))
        bare = Feature(feature.field, one_hot=True)
        return bare, Splits(np.where(zero == one, np.inf, 0.5), np.zeros_like(zero), ~zero)
    start = _first_movable(feature, dtype)
    kept, later = replace(feature, operations=operations[:start]), operations[start:]
    if not later:
        return feature, splits
    if later[0].least > -math.inf:
        below = np.nextafter(kept.dtype.type(later[0].least), -np.inf)
        kept = kept.then(Replace(Span(-math.inf, float(below)), math.nan))
    missing_left = _goes_left(later, math.nan, kept, splits)
    # Behind a lower bound, not even -inf may go left. Then all numbers go to the other child.
    none = _is_above(later, np.array([-np.inf], kept.dtype), thresholds)
    found = np.where(none, np.inf, largest_within(later, thresholds, kept.dtype))
    return kept, Splits(found, np.logical_xor(missing_left, none), splits.swapped ^ none)


class Pieces(NamedTuple):
    """A feature as a step function of an earlier one, which no split can tell from the real one."""

    of: Feature
    edges: Array
    """The first value of each piece but the first."""
    values: Array
    """The feature's value in each piece, and last its value for NaN."""


def as_pieces(feature: Feature, thresholds: Array) -> Pieces | None:
    """Make pieces of a feature whose thresholds cannot be moved past an inexact operation."""
    operations = feature.operations
    start = next((place for place, each in enumerate(operations) if not each.exact), None)
    if start is None:
        return None
    before, later = replace(feature, operations=operations[:start]), operations[start:]
    rising: list[Operation] = []
    ends = []
    for operation in later:
        span = operation.span if isinstance(operation, Replace | Indicate) else None
        if span is None and not operation.increasing:
            return None
        low, high = np.array(span or Span(operation.least, math.nan), _type_after(before, rising))
        limits = np.array([np.nextafter(low, -np.inf), high], FLOAT64)
        ends.append(largest_within(rising, limits[~np.isnan(limits)], before.dtype))
        rising += [] if span else [operation]
    ends.append(largest_within(rising, thresholds, before.dtype))
    lasts = np.unique(np.append(np.concatenate(ends), np.inf)).astype(before.dtype)
    values = apply_all(later, np.append(lasts, before.dtype.type(np.nan)))
    return Pieces(before, np.nextafter(lasts[:-1], np.inf), values.astype(FLOAT64))


def _type_after(feature: Feature, operations: Sequence[Operation]) -> DType:
    return feature.then(*operations).dtype


def _goes_left(operations: Sequence[Operation], value: float, of: Feature, splits: Splits) -> Array:
    dtype = dtype_of(of.field) if of.one_hot else of.dtype
    (result,) = apply_all(operations, np.array([value], dtype)).astype(FLOAT64)
    return splits.missing_left if np.isnan(result) else np.asarray(result <= splits.thresholds)


def _first_movable(feature: Feature, dtype: DType) -> int:
    operations, types = feature.operations, [dtype_of(feature.field)]
    for operation in operations:
        types.append(operation.result_type(types[-1]))
    start = len(operations)
    for place in reversed(range(len(operations))):
        if not operations[place].increasing:
            break
        if types[place].kind == "f" and np.can_cast(types[place], dtype):
            start = place
        # What it turns into NaN would be confused with a NaN that an earlier imputer fills.
        if operations[place].least > -math.inf:
            break
    return start


def _is_above(operations: Sequence[Operation], values: Array, thresholds: Array) -> Array:
    """A number below a function's domain is above no threshold, even if its NaN is then filled."""
    inside: Array | bool = True
    for operation in operations:
        if operation.least > -math.inf:
            inside = inside & (values >= operation.least)
        values = apply_all([operation], values)
    return np.asarray(inside & (values > thresholds))


def largest_within(operations: Sequence[Operation], thresholds: Array, dtype: DType) -> Array:
    """Find the largest value that the operations do not take above each threshold."""
    distinct, places = np.unique(thresholds, return_inverse=True)
    infinity = int(np.array(np.inf, dtype).view(f"i{dtype.itemsize}"))
    low, high = np.full(len(distinct), -infinity), np.full(len(distinct), infinity + 1)
    for _ in range(8 * dtype.itemsize):
        middle = (low & high) + ((low ^ high) >> 1)  # their sum may overflow
        above = _is_above(operations, of_rank(middle, dtype), distinct)
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return of_rank(low, dtype).astype(FLOAT64)[places]


def of_rank(ranks: Array, dtype: DType) -> Array:
    """The floats that are so many steps from zero. Those of one sign are in the order of bits."""
    sizes = np.abs(ranks).astype(f"i{dtype.itemsize}").view(dtype)
    return np.asarray(np.copysign(sizes, ranks), dtype)
