"""QuantileTransformer. It never decreases, so trees move their thresholds back through it."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.polynomial import Chebyshev, chebyshev

from onnxtransform._core.types import FLOAT32, FLOAT64, Array, DType
from onnxtransform._export.converters.landmarks import note_values
from onnxtransform._export.converters.scalers import floats
from onnxtransform._export.features import Feature
from onnxtransform._export.operations import Operation
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._model.builder import Builder

_EDGE = 1e-7  # a value this near to the outermost quantile counts as beyond it
_LEAST_SHARE = _EDGE - np.spacing(1)
_DEGREE = 28  # which leaves an error below 1e-12


def quantile_transform(step: PipelineStep) -> list[Feature]:
    transformer, features = step.estimator, floats(step)
    if step.reads_sparse():
        raise Declined(
            "on a sparse matrix, it tells a stored zero from a cell that is left out",
            "train on a dense table",
        )
    if not np.isfinite(transformer.quantiles_).all():
        raise Declined("one of its columns has no quantiles", "drop the empty column")
    if (np.diff(transformer.quantiles_, axis=0) < 0).any():
        raise Declined("its quantiles are not in order", "train with another n_quantiles")
    step.export.in_float32 |= features[0].dtype == FLOAT32
    for feature, quantiles in zip(features, transformer.quantiles_.T, strict=True):
        note_values(step, feature, np.unique(quantiles))
    return [f.then(Rank(transformer, place, f.dtype)) for place, f in enumerate(features)]


@dataclass(frozen=True, eq=False)
class Rank(Operation):
    """What a QuantileTransformer does to one of its columns."""

    transformer: Any
    column: int
    dtype: DType
    increasing = True
    exact = False

    @property
    def form(self) -> Hashable:
        return Rank, self.transformer.output_distribution

    @property
    def wavers(self) -> bool:
        """Whether its last bit may fall as the value rises, as that of SciPy's probit does."""
        return self.dtype == FLOAT64 and self.transformer.output_distribution == "normal"

    @property
    def quantiles(self) -> Array:
        return np.asarray(self.transformer.quantiles_[:, self.column])

    def apply(self, values: Array) -> Array:
        ranks = self.transformer._transform_col(values.copy(), self.quantiles, False)
        return np.asarray(ranks, values.dtype)

    def append(self, add: Builder, matrix: str, dtype: DType, columns: Sequence[Self]) -> str:
        x = _as(add, matrix, dtype, FLOAT64)
        shares = _shares(add, x, columns)
        lows, highs = (add.constant([c.quantiles[n] for c in columns], FLOAT64) for n in (0, -1))
        if self.transformer.output_distribution == "uniform":
            top, bottom = add("GreaterOrEqual", x, highs), add("LessOrEqual", x, lows)
        else:
            edge = add.constant(_EDGE, dtype)
            top = add("Greater", _as(add, add("Add", matrix, edge), dtype, FLOAT64), highs)
            bottom = add("Less", _as(add, add("Sub", matrix, edge), dtype, FLOAT64), lows)
        shares = add("Where", top, add.constant(1.0), shares)
        shares = _as(add, add("Where", bottom, add.constant(0.0), shares), FLOAT64, dtype)
        if self.transformer.output_distribution == "uniform":
            return shares
        return _as(add, _probit(add, _as(add, shares, dtype, FLOAT64)), FLOAT64, dtype)

    def pieces(self, count: int) -> Array:
        """Tables with an entry for the stretch from each distinct quantile to the next.

        They hold its start, its end, its slope, the shares at its start and end, and the share of
        the start itself, which is the middle one if that quantile repeats.
        """
        quantiles, shares = self.quantiles.astype(FLOAT64), self.transformer.references_
        starts, firsts, repeats = np.unique(quantiles, return_index=True, return_counts=True)
        least, most = shares[firsts], shares[firsts + repeats - 1]
        ends, at_ends = np.append(starts[1:], starts[-1]), np.append(least[1:], most[-1])
        slopes = np.append((least[1:] - most[:-1]) / np.diff(starts), 0)
        tables = np.array([starts, ends, slopes, most, at_ends, 0.5 * (most + least)])
        return np.pad(tables, [(0, 0), (0, count - len(starts))], "edge")


def _as(add: Builder, values: str, own: DType, dtype: DType) -> str:
    return values if own == dtype else add.cast(values, dtype)


def _shares(add: Builder, x: str, columns: Sequence[Rank]) -> str:
    """The mean of interpolating up from the quantile below, and down from the one above."""
    depth = (max(len(np.unique(each.quantiles)) for each in columns) - 1).bit_length()
    tables = np.hstack([each.pieces(2**depth) for each in columns])
    starts = add.constant(tables[0])
    piece = add("Expand", add.integers(np.arange(len(columns)) << depth), add("Shape", x))
    for level in reversed(range(depth)):
        stride = add.integers(2**level)
        is_past = add("LessOrEqual", add("Gather", starts, add("Add", piece, stride)), x)
        piece = add("Add", piece, add("Mul", add.cast(is_past, np.dtype(np.int64)), stride))
    start = add("Gather", starts, piece)
    end, slope, at_start, at_end, middle = (
        add("Gather", add.constant(table), piece) for table in tables[1:]
    )
    up = add("Add", add("Mul", slope, add("Sub", x, start)), at_start)
    down = add("Sub", add("Mul", slope, add("Sub", end, x)), at_end)
    between = add("Mul", add("Sub", up, down), add.constant(0.5))
    return add("Where", add("Equal", x, start), middle, between)


def _probit(add: Builder, shares: str) -> str:
    """The inverse of the normal distribution, as a polynomial in sqrt(-log(tail))."""
    coefficients, (offset, scale) = _probit_polynomial()
    tail = add("Min", shares, add("Sub", add.constant(1.0), shares))
    root = add("Sqrt", add("Neg", add("Log", add("Max", tail, add.constant(_LEAST_SHARE)))))
    t = add("Add", add("Mul", root, add.constant(scale)), add.constant(offset))
    size = add.constant(coefficients[-1])
    for each in coefficients[-2::-1]:
        size = add("Add", add("Mul", size, t), add.constant(each))
    signed = add("Mul", size, add("Sign", add("Sub", shares, add.constant(0.5))))
    return add("Where", add("IsNaN", shares), shares, signed)


@functools.cache
def _probit_polynomial() -> tuple[Array, tuple[float, float]]:
    """The coefficients, lowest first, and the offset and scale that take the root to [-1, 1]."""
    ends = np.sqrt(-np.log([0.5, _LEAST_SHARE]))
    inverse = np.vectorize(NormalDist().inv_cdf)
    series = Chebyshev.interpolate(lambda root: -inverse(np.exp(-(root**2))), _DEGREE, ends)
    offset, scale = series.mapparms()
    return chebyshev.cheb2poly(series.coef), (float(offset), float(scale))
