"""A product with its biases and its activation, and what can be folded into it."""

from typing import NamedTuple, Self

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._execution.trees.features import DIVIDE, MULTIPLY, ROUND, Features, Number

_LARGEST = 1e18  # weights up to this, and down to its reciprocal, are far from float32's ends


class Layer(NamedTuple):
    """Its arrays hold doubles, and have a column for each column of the result."""

    weights: Array
    biases: Array
    source: int | None
    """The register that it reads, or None if it reads the features."""
    relu: bool = False

    def scaled(self, factors: Array) -> Self | None:
        if not _is_moderate(factors):
            return None
        return self._replace(weights=self.weights * factors, biases=self.biases * factors)

    def times(self, weights: Array) -> Self | None:
        """Join it with a further product, if that leaves less to compute."""
        (depth, middle), width = self.weights.shape, weights.shape[1]
        if depth * width > middle * (depth + width) or not np.isfinite(weights).all():
            return None
        return self._replace(weights=self.weights @ weights, biases=self.biases @ weights)


class FirstLayer(NamedTuple):
    """How the first product reads its features. Columns are numbered across all inputs."""

    numbers: list[Number]
    categories: list[tuple[int, int]]
    """The column and the number of codes of each category that is folded into the weights."""
    weights: list[Array]
    """Those of the numbers and then each category's, with a row for each column of the result."""


def first_layer(
    features: Features, starts: dict[int, int], width: int, weights: Array, folds: bool
) -> FirstLayer:
    """``starts`` has each input's first column. The categories' codes come from ``width`` on."""
    numbers, rows, tables, categories = [], [], [], []
    for place, number in features.numbers.items():
        operations, own = number.operations, weights[place]
        # Only a last scaling in the product's own type is folded. Nothing can cancel in that.
        if folds and operations and all(each.kind != ROUND for each in operations):
            kind, operand, *_ = operations[-1]
            if kind in (MULTIPLY, DIVIDE) and _is_moderate(np.array(operand)):
                operations, own = (
                    operations[:-1],
                    own / operand if kind == DIVIDE else own * operand,
                )
        numbers.append(Number(0, starts[number.input] + number.column, operations))
        rows.append(own)
    for column, category in enumerate(features.categories, width):
        size, values = category.vocabulary.size, category.values.astype(np.float64)
        places, which = np.unique(category.places, return_inverse=True)
        # Each row looks up either its features or its shares of the result, whichever are fewer.
        if len(places) < weights.shape[1]:
            table = np.zeros((len(places), size))
            table[which, category.codes] = values
            numbers += [Number(0, column, (), each) for each in table.tolist()]
            rows += list(weights[places])
        else:
            shares = (values * each[category.places] for each in weights.T)
            tables.append(np.array([np.bincount(category.codes, each, size) for each in shares]))
            categories.append((column, size))
    return FirstLayer(numbers, categories, [np.reshape(rows, (-1, weights.shape[1])).T, *tables])


def _is_moderate(factors: Array) -> bool:
    return bool(((np.abs(factors) >= 1 / _LARGEST) & (np.abs(factors) <= _LARGEST)).all())
