"""A linear model's contributions: each weight times its feature's distance from the mean.

Each row is summed on its own and in a fixed order, so its bits do not depend on the batch.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onnxtransform import _native
from onnxtransform._core.amounts import Amount
from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._execution.contributions.share_step import ShareStep
from onnxtransform._execution.scheduler.step import Setup, Weights
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._execution.trees.features import Category
from onnxtransform._graph.node import Node
from onnxtransform._graph.shares import LinearShare
from onnxtransform._graph.tensors import BatchSizes

_FLOPS_PER_TERM = 100  # NumPy takes as long for one as a matrix multiplication for that many
_COPIES = 5  # of a row's numbers: as read, as doubles, their weights, and sums by column


class _Numbers(NamedTuple):
    """The features that are no categories, sorted by their column of the result."""

    places: Array | slice
    reader: _native.Features | None
    """This computes them from the table's columns, unless the step is given their matrix."""
    means: Array
    weights: Array
    """A row for each score."""
    columns: Array | slice
    """The distinct columns that they add to."""
    starts: Array | None
    """Where each of those begins among them, if any has several."""


class _Tables(NamedTuple):
    numbers: _Numbers
    categories: list[list[tuple[int, Array]]]
    """For each category, the columns that it adds to, each with a value by score and code."""
    start: Array
    """For each score, the row of results for features that are all zero, but for the numbers."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearContributions(ShareStep[_Tables]):
    name = "LinearContributions"

    share: LinearShare

    @property
    def _feature_inputs(self) -> tuple[str, ...]:
        return self.features.inputs if self.features else (self.share.matrix,)

    @property
    def _categories(self) -> tuple[Category, ...]:
        return self.features.categories if self.features else ()

    @functools.cached_property
    def _number_places(self) -> Array:
        columns = self.share.columns
        places = np.fromiter(self.features.numbers if self.features else range(len(columns)), int)
        return places[np.argsort(columns[places], kind="stable")]

    def weights(self) -> Weights:
        share = self.share
        cells = sum(
            each.vocabulary.size * len(np.unique(share.columns[each.places]))
            for each in self._categories
        )
        tables = 8 * share.weights.shape[1] * (cells + share.width)
        own = 2 * (share.weights.nbytes + share.means.nbytes + share.columns.nbytes)
        features = self.features.nbytes if self.features else 0
        return Weights(held=features + tables + own, loading=2 * share.weights.nbytes)

    def flops(self, sizes: BatchSizes) -> Amount:
        return Amount(0, (len(self._number_places) + len(self._categories)) * _FLOPS_PER_TERM)

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        doubles = _COPIES * len(self._number_places) + self.share.width + len(self._categories)
        return Amount(0, 8 * doubles + 80)

    def load(self, setup: Setup, work: Workspace) -> _Tables:
        share, places = self.share, self._number_places
        with np.errstate(all="ignore"):
            at_means = share.weights * share.means[:, None]
            start = np.zeros((share.width + 1, at_means.shape[1]))
            start[-1] = [each.sum() for each in np.ascontiguousarray(at_means.T)]
            at_means[places] = 0  # a number's own mean is taken from it, which loses fewer digits
            np.subtract.at(start, share.columns, at_means)
            categories = [*map(self._category_tables, self._categories)]
        columns, starts = np.unique(share.columns[places], return_index=True)
        given = self.features and [self.features.numbers[place] for place in places.tolist()]
        numbers = _Numbers(
            _as_slice(places),
            _native.Features(given) if given else None,
            share.means[places],
            np.ascontiguousarray(share.weights[places].T),
            _as_slice(columns),
            starts if len(starts) < len(places) else None,
        )
        return _Tables(numbers, categories, np.ascontiguousarray(start.T))

    def _category_tables(self, category: Category) -> list[tuple[int, Array]]:
        share, found = self.share, []
        columns, values = share.columns[category.places], category.values.astype(FLOAT64)
        for column in np.unique(columns).tolist():
            own = columns == column
            terms = share.weights[category.places[own]].T * values[own]
            table = [np.bincount(category.codes[own], t, category.vocabulary.size) for t in terms]
            found.append((column, np.array(table)))
        return found

    def compute(self, loaded: _Tables, inputs: list[Any], work: Workspace) -> Array:
        rows, chosen, numbers = len(inputs[0]), self.chosen(inputs), loaded.numbers
        values = work.memory.empty((rows, self.share.width + 1), FLOAT64)
        values[:] = loaded.start[chosen]
        if self.features:
            matrices, codes = self.features.read(inputs[: len(self.features.inputs)])
            given = np.empty((rows, len(numbers.means)), self.features.dtype)
            if numbers.reader:
                numbers.reader.expand(matrices, np.arange(given.shape[1]), [], [], given)
        else:
            given, codes = inputs[0].reshape(rows, len(numbers.means))[:, numbers.places], []
        with np.errstate(all="ignore"):
            terms = np.subtract(given, numbers.means, order="C")
            terms *= numbers.weights[chosen]
            if numbers.starts is not None:
                terms = np.add.reduceat(terms, numbers.starts, axis=1)
            values[:, numbers.columns] += terms
            for own, tables in zip(codes, loaded.categories, strict=True):
                for column, table in tables:
                    values[:, column] += table[chosen, own]
            values[np.isnan(values.sum(axis=1))] = np.nan  # the row has no score to divide
            return self.finished(values, chosen, inputs)


def _as_slice(places: Array) -> Array | slice:
    """A slice selects without a copy."""
    if len(places) and (np.diff(places) == 1).all():
        return slice(int(places[0]), int(places[-1]) + 1)
    return places


@dataclass(frozen=True, eq=False)
class FeatureCopy(NativeStep[None]):
    """Its further inputs are guards."""

    name = "FeatureCopy"
    dtype = FLOAT64

    node: Node
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def compute(self, loaded: None, inputs: list[Any], work: Workspace) -> Array:
        matrix = inputs[0].reshape(len(inputs[0]), -1)
        values = work.memory.empty(matrix.shape, FLOAT64)
        values[:] = matrix
        return values
