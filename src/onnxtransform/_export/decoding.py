"""Columns of categories that a step has rewritten, and that the next lookup takes over.

So a chain of an imputer, rare labels and an encoder reads its column once. Such a column may mix
text and numbers, which no tensor can hold, as long as an encoder comes next.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from onnxtransform._core.types import STRING, Array, DType
from onnxtransform._export.features import Feature
from onnxtransform._export.operations import Operation, apply_all
from onnxtransform._export.step import PipelineStep
from onnxtransform._model.builder import Builder


@dataclass(frozen=True, eq=False)
class _ToCategories(Operation):
    refusal: Callable[[], Exception] = field(repr=False)
    """The error for a column of text and numbers that no encoder reads."""

    @property
    def form(self) -> Hashable:
        return self

    def result_type(self, dtype: DType) -> DType:
        return STRING


@dataclass(frozen=True, eq=False)
class Decode(_ToCategories):
    """Give the category of each code. A null is its marker."""

    categories: Array

    def apply(self, values: Array) -> Array:
        return np.asarray(self.categories[values])

    def append(self, add: Builder, matrix: str, dtype: DType, columns: Sequence[Self]) -> str:
        if not all(isinstance(each, str) for each in self.categories):
            raise self.refusal()
        return add("Gather", add.constant(self.categories, STRING), matrix)


@dataclass(frozen=True, eq=False)
class NullAsText(_ToCategories):
    """Fill a column of numbers with a text."""

    text: str

    def apply(self, values: Array) -> Array:
        return np.where(np.isnan(values), self.text, values.astype(object))

    def append(self, add: Builder, matrix: str, dtype: DType, columns: Sequence[Self]) -> str:
        raise self.refusal()


def mixing(step: PipelineStep, feature: Feature) -> Callable[[], Exception]:
    reason = f"it mixes text and numbers in column {feature.field.name!r}, and no encoder follows"
    return lambda: step.refusal(reason, "give it a number to put there")


def decoded(feature: Feature) -> list[Any] | None:
    """The feature's category for each code in its field, if that holds codes."""
    first = next(iter(feature.operations), None)
    if not isinstance(first, Decode) or feature.dtype != STRING:
        return None
    return list(apply_all(feature.operations, np.arange(len(first.categories))).tolist())


def null_text(feature: Feature) -> str | None:
    """The text that stands in place of the nulls, if the feature's other values are numbers."""
    last = feature.operations[-1] if feature.operations else None
    return last.text if isinstance(last, NullAsText) else None
