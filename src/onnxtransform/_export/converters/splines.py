"""SplineTransformer, by de Boor's recurrence and in the order of SciPy's arithmetic."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, INT64, Array, DType
from onnxtransform._export.converters.landmarks import note_values
from onnxtransform._export.converters.last_bits import pass_on_rounding
from onnxtransform._export.features import (
    Feature,
    as_matrix,
    float_type,
    matrix_features,
    note_sources,
)
from onnxtransform._export.limits import require
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._model.builder import Builder
from onnxtransform._model.metadata import Limits

_NUMPY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


def splines(step: PipelineStep) -> list[Feature]:
    found = spline_basis(step, step.estimator, step.features, step.result_types[0])
    return [feature.giving(float_type(step.features)) for feature in found]


def spline_basis(
    step: PipelineStep, transformer: Any, features: Sequence[Feature], dtype: DType
) -> list[Feature]:
    """What a fitted SplineTransformer gives for these features, rounded to ``dtype``."""
    _decline_irregular(transformer)
    add, degree, way = step.add, transformer.degree, transformer.extrapolation
    knots = np.array([each.t for each in transformer.bsplines_], FLOAT64)
    inner, count = knots[:, degree : knots.shape[1] - degree], transformer.bsplines_[0].c.shape[1]
    lows, highs = inner[:, 0], inner[:, -1]
    for feature, own in zip(features, inner, strict=True):
        note_values(step, feature, own)
        if way == "error":
            require(step, [feature], Limits(float(own[0]), float(own[-1]), True))

    given = as_matrix(add, features, FLOAT64)
    x = _wrapped(add, given, lows, highs) if way == "periodic" else given
    if way in ("constant", "linear"):
        x = add("Min", add("Max", x, add.constant(lows)), add.constant(highs))
    basis = _basis(add, x, knots, degree, count)
    takes_any = _takes_any(transformer)
    if not transformer.sparse_output and (way == "continue" or (way == "periodic" and takes_any)):
        # SciPy multiplies each value into every column, so that an overflow spreads as NaN.
        zeros = add("Sub", basis, basis)
        basis = add("Add", basis, add("ReduceSum", zeros, add.integers([2])))
    given = add.along("Unsqueeze", given, [2])
    if way in ("constant", "linear"):
        basis = _beyond(add, basis, given, transformer, "Less", lows)
        basis = _beyond(add, basis, given, transformer, "Greater", highs)
    if takes_any:
        basis = add("Where", add("IsNaN", given), add.constant(0.0), basis)

    width = len(features) * count
    tensor = add.reshape(basis, [-1, width])
    tensor = add.cast(tensor, FLOAT32) if dtype == FLOAT32 else tensor
    if not _rounds_like_scipy(transformer.bsplines_[0].__class__):
        step.rounds(tensor, dtype)
    pass_on_rounding(step, features, tensor, dtype)
    note_sources(add, tensor, ([feature] for feature in features for _ in range(count)))
    columns = matrix_features(tensor, width, dtype, dtype)
    return [f for n, f in enumerate(columns, 1) if transformer.include_bias or n % count]


def _takes_any(transformer: Any) -> bool:
    """Whether it takes NaN, and with it the infinities."""
    return bool(getattr(transformer, "handle_missing", "error") == "zeros")


def _decline_irregular(transformer: Any) -> None:
    way, degree, sparse = transformer.extrapolation, transformer.degree, transformer.sparse_output
    several = len(transformer.bsplines_) > 1
    if not all(np.isfinite(each.t).all() for each in transformer.bsplines_):
        raise Declined("one of its columns has no finite knots", "drop the empty column")
    if way == "linear" and degree < 2 and several:
        raise Declined(
            f"with degree={degree}, it extrapolates from other knots in each further column",
            "train with extrapolation='continue'",
        )
    if way == "constant" and degree == 0:
        raise Declined(
            "with degree=0, it fails on most values above its knots",
            "train with extrapolation='continue'",
        )
    if sparse and several and _takes_any(transformer) and way not in ("constant", "linear"):
        raise Declined(
            "in a sparse result, it gives a missing value the splines of another row",
            "train with sparse_output=False",
        )


def _wrapped(add: Builder, x: str, lows: Array, highs: Array) -> str:
    """NumPy's remainder has the sign of the period, and that of ONNX has the sign of x."""
    start, period = add.constant(lows), add.constant(np.where(highs > lows, highs - lows, 1))
    rest = add("Mod", add("Sub", x, start), period, fmod=1)
    rest = add("Where", add("Less", rest, add.constant(0.0)), add("Add", rest, period), rest)
    if (highs > lows).all():
        return add("Add", start, rest)
    return add("Where", add.constant(highs > lows), add("Add", start, rest), add.constant(0.0))


def _basis(add: Builder, x: str, knots: Array, degree: int, count: int) -> str:
    """The splines of each column along a third axis. Only degree + 1 of them are not zero."""
    columns, pieces = len(knots), knots.shape[1] - 2 * degree - 1
    piece = add("Expand", add.integers(np.arange(columns) * pieces), add("Shape", x))
    for edges in knots.T[degree + 1 : degree + pieces]:
        piece = add("Add", piece, add.cast(add("GreaterOrEqual", x, add.constant(edges)), INT64))

    def of_piece(table: Array) -> str:
        return add("Gather", add.constant(table.ravel()), piece)

    # Among knots that all coincide, SciPy gives zeros without looking at x, which may be infinite.
    if degree and (idle := knots[:, 1 : pieces + 1] == knots[:, 2 * degree : -1]).any():
        x = add("Where", of_piece(idle), add.constant(0.0), x)
    values = _de_boor(add, of_piece, x, knots, degree)
    stacked = add("Concat", *(add.along("Unsqueeze", each, [2]) for each in values), axis=2)
    own = (np.arange(pieces)[:, None] + np.arange(degree + 1)) % count
    places = add("Gather", add.integers(np.tile(own, (columns, 1))), piece)
    shape = add("Concat", add("Shape", x), add.integers([count]), axis=0)
    zeros = add("Expand", add.constant(0.0), shape)
    return add("ScatterElements", zeros, places, stacked, axis=2, reduction="add")


def _de_boor(
    compute: Callable[..., Any], of_piece: Callable[[Array], Any], x: Any, knots: Array, degree: int
) -> list[Any]:
    """``of_piece`` looks x up in a table that has an entry for each column and piece."""
    pieces = knots.shape[1] - 2 * degree - 1

    def knot(offset: int) -> Array:
        return knots[:, degree + offset : degree + offset + pieces]

    ahead = [compute("Sub", of_piece(knot(n + 1)), x) for n in range(degree)]
    behind = [compute("Sub", x, of_piece(knot(-n))) for n in range(degree)]
    values = [of_piece(np.ones_like(knot(0)))]
    for level in range(1, degree + 1):
        raised: list[Any] = []
        for n, value in enumerate(values):
            span = knot(n + 1) - knot(n + 1 - level)
            weight = compute("Div", value, of_piece(np.where(span == 0, np.inf, span)))
            falling = compute("Mul", weight, ahead[n])
            raised.append(compute("Add", raised.pop(), falling) if raised else falling)
            raised.append(compute("Mul", weight, behind[level - 1 - n]))
        values = raised
    return values


@functools.cache
def _rounds_like_scipy(spline: type) -> bool:
    """On some processors, SciPy is compiled to fuse a product with the sum that follows."""
    knots, x = np.sqrt(np.arange(8.0)), np.linspace(1.74, 1.99, 64)
    own = _de_boor(lambda name, a, b: _NUMPY[name](a, b), np.ravel, x, knots[None], 3)
    return bool((np.transpose(own) == spline(knots, np.eye(4), 3)(x)).all())


def _beyond(add: Builder, basis: str, x: str, transformer: Any, side: str, ends: Array) -> str:
    """``basis`` has the values at the end. Beyond it, only the outermost splines go on."""
    is_linear, degree = transformer.extrapolation == "linear", transformer.degree
    heights, slopes = (
        np.array([each(end, nu) for each, end in zip(transformer.bsplines_, ends, strict=True)])
        for nu in (0, int(is_linear))
    )
    outermost = np.arange(heights.shape[1]) < degree + (is_linear and degree < 2)
    outermost = outermost if side == "Less" else outermost[::-1]
    if not is_linear and not heights[:, ~outermost].any():
        return basis
    end, outside = add.constant(ends[:, None]), add.constant(heights)
    if is_linear:
        outside = add("Add", outside, add("Mul", add("Sub", x, end), add.constant(slopes)))
    outside = add("Where", add.constant(outermost), outside, add.constant(0.0))
    return add("Where", add(side, x, end), outside, basis)
