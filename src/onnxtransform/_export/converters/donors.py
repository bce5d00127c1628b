"""KNNImputer, which fills a cell from the nearest training rows that have it: its donors.

scikit-learn takes its distances from matrix products, whose rounding grows with the rows' lengths.
So each distance is held as a range, and a row is undecided if the ranges leave its result open.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, Array, DType
from onnxtransform._export import scores
from onnxtransform._export.converters.imputers import added_indicators, missing_in
from onnxtransform._export.converters.linear import dense
from onnxtransform._export.converters.neighbors import smallest
from onnxtransform._export.converters.scalers import floats
from onnxtransform._export.features import Feature, as_matrix, float_type, matrix_features
from onnxtransform._export.operations import Replace, Span
from onnxtransform._export.step import PipelineStep
from onnxtransform._export.undecided import any_column, searched
from onnxtransform._model.builder import Builder

_SPARE = 16
_TOLERATED = {FLOAT32: 1e-5, FLOAT64: 1e-6}


class _Ranges(NamedTuple):
    """Matrices that bound the mean squared gap to training rows, over the columns that both have.

    The bound is infinite where they have none in common.
    """

    least: str
    most: str


def impute_from_donors(step: PipelineStep) -> list[Feature]:
    add, imputer, features = step.add, step.estimator, floats(step)
    dtype, output_type = features[0].dtype, float_type(step.features)
    step.export.in_float32 |= dtype == FLOAT32
    coarsest = FLOAT32 if FLOAT32 in (dtype, imputer._fit_X.dtype) else FLOAT64
    search = functools.partial(_filled, imputer, dtype, coarsest)
    reason = "a row with a missing value whose donors tie, or nearly, and disagree"
    filled = searched(step, search, as_matrix(add, features, FLOAT64), reason, imputer._fit_X)
    filled = add.cast(filled, FLOAT32) if dtype == FLOAT32 else filled
    step.rounds(filled, dtype)
    columns = zip(
        matrix_features(filled, len(features), dtype, output_type), imputer._valid_mask, strict=True
    )
    zero = Replace(Span(-math.inf, math.inf), 0)
    kept = [f if ok else f.then(zero) for f, ok in columns if ok or imputer.keep_empty_features]
    return kept + added_indicators(step)


def _filled(
    imputer: Any, dtype: DType, coarsest: DType, add: Builder, rows: str
) -> tuple[str, str]:
    """The rows with each missing cell filled, and whether each row is undecided."""
    missing, stored = missing_in(add, rows, imputer, dtype), imputer._fit_X
    # With copy=False, the stored rows were filled in. Such a cell counts for distances alone.
    has = ~np.isnan(stored) & (stored != imputer.missing_values)
    points = np.where(has, dense(stored), 0)
    lows, counts, lengths = _lower_bounds(add, rows, missing, points, has, coarsest)
    window = min(imputer.n_neighbors + _SPARE, len(points))

    @functools.cache  # columns that the same training rows have share their donors
    def nearest(donors: bytes) -> tuple[str, _Ranges]:
        barred = np.where(np.frombuffer(donors, bool), 0, np.inf)
        own = add("Add", lows, add.constant(barred)) if barred.any() else lows
        least, places = smallest(add, own, window)
        sizes = add("Add", lengths, add("Gather", add.constant((points**2).sum(axis=1)), places))
        shared = add("Max", add("GatherElements", counts, places, axis=1), add.constant(1.0))
        slack = scores.scaled(add, add("Div", sizes, shared), "Mul", 2 * _noise(points, coarsest))
        return places, _Ranges(least, add("Add", least, slack))

    fills, doubts = [], []
    for column, donors in zip(points.T, ~imputer._mask_fit_X.T, strict=True):
        places, ranges = nearest(donors.tobytes())
        values = add("Gather", add.constant(column), places)
        count = min(imputer.n_neighbors, window)
        fill, doubt = _mean(add, imputer, values, ranges, count, _TOLERATED[coarsest])
        if count < window:
            tied = _tied(add, values, ranges, count, window, window < donors.sum())
            doubt = add("Or", doubt, tied)
        usual = add.constant(column[donors].mean() if donors.any() else 0.0)
        fills.append(add("Where", add("IsInf", scores.column(add, ranges.least, 0)), usual, fill))
        doubts.append(doubt)
    undecided = any_column(add, add("And", missing, add("Concat", *doubts, axis=1)))
    return add("Where", missing, add("Concat", *fills, axis=1), rows), undecided


def _noise(points: Array, dtype: DType) -> float:
    """The error of a squared distance, as a share of the two rows' squared lengths."""
    return (2 + math.sqrt(points.shape[1])) * float(np.finfo(dtype).eps)


def _lower_bounds(
    add: Builder, rows: str, missing: str, points: Array, has: Array, dtype: DType
) -> tuple[str, str, str]:
    """For each training row, the least mean squared gap and the number of columns that it is over.

    The third tensor has each row's squared length.
    """
    x = add("Where", missing, add.constant(0.0), rows)
    present, squares = add.cast(add("Not", missing), FLOAT64), add("Mul", x, x)
    noise = _noise(points, dtype)
    weights = np.vstack([has.T - noise, -2 * points.T, points.T**2])
    sums = add(
        "Gemm",
        add("Concat", squares, x, present, axis=1),
        add.constant(weights),
        add.constant(-noise * (points**2).sum(axis=1)),
    )
    counts = add("MatMul", present, add.constant(has.T, FLOAT64))
    apart = add("Equal", counts, add.constant(0.0))
    lows = add("Where", apart, add.constant(np.inf), add("Div", sums, counts))
    return lows, counts, add("ReduceSum", squares, add.integers([1]))


def _mean(
    add: Builder, imputer: Any, values: str, ranges: _Ranges, count: int, tolerated: float
) -> tuple[str, str]:
    """The donors' mean, and whether the rounding of their distances may move it too far."""
    values, least, most = (add.slice(each, 0, count, 1) for each in (values, *ranges))
    last = add.integers([1])

    def average(weights: str) -> str:
        total = add("ReduceSum", add("Mul", weights, values), last)
        return add("Div", total, add("ReduceSum", weights, last))

    if imputer.weights != "distance":
        mean = average(add.cast(add("Not", add("IsInf", least)), FLOAT64))
        return mean, add("Less", mean, add.constant(-np.inf))  # which it never is
    tiny = add.constant(1e-150)  # so that the donors at no distance share the weight
    middle = scores.scaled(add, add("Add", least, most), "Mul", 0.5)
    near, usual, far = (add("Sqrt", add("Max", each, tiny)) for each in (least, middle, most))
    mean = average(add("Reciprocal", usual))
    # The range of each donor's weight, as a share of the nearest one's.
    heavy = add("Div", scores.column(add, far, 0), near)
    light = add("Div", scores.column(add, near, 0), far)
    gaps = add("Abs", add("Sub", values, scores.column(add, values, 0)))
    moves = add("ReduceSum", add("Mul", add("Sub", heavy, light), gaps), last)
    size = add("Max", add("Abs", mean), add.constant(1.0))
    return mean, add("Greater", moves, scores.scaled(add, size, "Mul", tolerated))


def _tied(
    add: Builder, values: str, ranges: _Ranges, count: int, window: int, has_more: bool
) -> str:
    """Whether a donor may change places with a further row, and not all of those agree."""
    own, further = add.slice(ranges.most, 0, count, 1), add.slice(ranges.least, count, window, 1)
    reach, floor = add("ReduceMax", own, add.integers([1])), scores.column(add, further, 0)
    may_leave, may_enter = add("GreaterOrEqual", own, floor), add("LessOrEqual", further, reach)
    is_open = add("Concat", may_leave, may_enter, axis=1)
    others = add("Not", add("Equal", values, scores.column(add, values, count)))
    mixed = any_column(add, add("And", is_open, others))
    if has_more:  # a tie that fills the window may go on beyond it
        mixed = add("Or", mixed, scores.column(add, is_open, window - 1))
    return add("And", mixed, add("Not", add("IsInf", floor)))
