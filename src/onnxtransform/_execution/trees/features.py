"""A model's feature matrix, described by where each column comes from, and not built."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxtransform import _native
from onnxtransform._core.errors import UnknownCategoryError
from onnxtransform._core.feed_forms import FeedForm, Vocabulary
from onnxtransform._core.types import Array, DType
from onnxtransform._execution.scheduler.rows import CODES, RowSteps, RowType
from onnxtransform._graph.node import Node

ADD, MULTIPLY, DIVIDE, REPLACE, INDICATE, ROUND, LOG, LOG_OF_NEXT = range(8)


class ColumnOperation(NamedTuple):
    """One arithmetic step on a column's values, as native/ops/features.h describes it."""

    kind: int
    operand: float = 0
    low: float = 0
    high: float = 0


class Number(NamedTuple):
    """A column of one of the inputs, and what the model does to each of its values."""

    input: int
    column: int
    operations: tuple[ColumnOperation, ...] = ()
    table: Sequence[float] = ()
    """The value for each code, if the column holds codes."""


@dataclass(frozen=True, eq=False)
class Category:
    """A column of one of the inputs, and the features that depend on it alone."""

    input: int
    column: int
    vocabulary: Vocabulary
    codes: Array
    places: Array
    values: Array
    """``codes``, ``places`` and ``values`` list every nonzero feature, sorted by code."""
    refusals: dict[Node, Array]
    """The codes that each encoder refuses as unknown categories."""

    @property
    def refused(self) -> Array:
        """A byte for each code, which says whether any encoder refuses it."""
        masks = [np.zeros(self.vocabulary.size, bool), *self.refusals.values()]
        return np.asarray(np.any(masks, axis=0), np.uint8)

    @property
    def nbytes(self) -> int:
        """Its size, with its hash table and its categories as Python and C++ hold them."""
        texts = sum(len(each) for each in self.vocabulary.values if isinstance(each, str))
        return 24 * len(self.values) + 512 * self.vocabulary.size + 2 * texts


@dataclass(frozen=True, eq=False)
class Features:
    inputs: tuple[str, ...]
    """The input tensors, each with the rows on its first axis."""
    dtype: DType
    shape: tuple[int, ...]
    """The shape of one row."""
    numbers: dict[int, Number]
    """The numeric features, by their place in a row."""
    categories: tuple[Category, ...] = ()
    texts: tuple[tuple[int, int], ...] = ()
    """The position and the width of each input of strings."""

    @property
    def nbytes(self) -> int:
        numbers = sum(256 + 128 * len(each.operations) for each in self.numbers.values())
        return numbers + sum(each.nbytes for each in self.categories)

    @functools.cached_property
    def feed_forms(self) -> dict[str, FeedForm]:
        forms, unused = dict.fromkeys(self.inputs, FeedForm()), Vocabulary([])
        known = {(each.input, each.column): each.vocabulary for each in self.categories}
        for input, width in self.texts:
            vocabularies = (known.get((input, column), unused) for column in range(width))
            forms[self.inputs[input]] = FeedForm(tuple(vocabularies))
        return forms

    def read(self, inputs: list[Array]) -> tuple[list[Array], list[Array]]:
        """Each input as a matrix of numbers, and each category's codes."""
        matrices = [each if each.ndim == 2 else each.reshape(len(each), -1) for each in inputs]
        for input, _ in self.texts:
            if matrices[input].dtype == object:
                vocabularies = self.feed_forms[self.inputs[input]].vocabularies
                matrices[input] = _encoded(matrices[input], vocabularies)
        codes = []
        for category in self.categories:
            column = matrices[category.input][:, category.column]
            if column.dtype == np.int64:
                column = _encoded(column[:, None], [category.vocabulary])[:, 0]
            for node, refused in category.refusals.items():
                if refused.take(column).any():
                    cause = f"{node} failed: Unknown Category and zeros = 0."
                    raise UnknownCategoryError(cause).at(node.proto.name)
            codes.append(column)
        return matrices, codes

    def add_to_rows(self, rows: RowSteps) -> tuple[list[int], list[int]]:
        """Give the slots of what ``read`` gives, for the one native call on a few rows."""
        matrices = [rows.slot(name, self.feed_forms[name]) for name in self.inputs]
        for input, _ in self.texts:
            if (name := self.inputs[input]) in rows.computed:
                encode = functools.partial(_encoded_rows, self.feed_forms[name].vocabularies)
                (matrices[input],) = rows.call(encode, [matrices[input]], 1)
        if not self.categories:
            return matrices, []
        step = _native.RowStep.coding(
            [(c.input, c.column, c.vocabulary.native, c.refused) for c in self.categories]
        )
        return matrices, rows.add(step, matrices, [RowType(CODES, (1,))] * len(self.categories))


def _encoded(matrix: Array, vocabularies: Iterable[Vocabulary]) -> Array:
    codes = np.empty(matrix.shape, np.int32, "F")
    for column, vocabulary, out in zip(matrix.T, vocabularies, codes.T, strict=True):
        if not vocabulary.encode(column, out):
            raise ValueError("its input holds something other than text")
    return codes


def _encoded_rows(vocabularies: Iterable[Vocabulary], values: list[Array]) -> list[Array]:
    return [_encoded(values[0].reshape(len(values[0]), -1), vocabularies)]
