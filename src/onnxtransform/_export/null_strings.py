"""Strings that stand for a null, such as "N/A" and any run of spaces."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onnxtransform._core.types import BOOL, STRING, Array, DType
from onnxtransform._export import strings
from onnxtransform._export.fields import ML
from onnxtransform._export.operations import Operation
from onnxtransform._model.builder import Builder


@dataclass(frozen=True)
class ReplaceNullStrings(Operation):
    """A lookup takes it over. So the operations before it must treat all blank strings alike."""

    listed: tuple[str, ...]
    spaces: str
    """The sorted characters of which a blank string has one or more, and no others."""
    new: str

    @property
    def form(self) -> Hashable:
        return self

    def is_blank(self, text: str) -> bool:
        return bool(text) and not text.strip(self.spaces)

    def apply(self, values: Array) -> Array:
        found = [each in self.listed or self.is_blank(each) for each in values.ravel()]
        return np.where(np.reshape(found, values.shape), self.new, values)

    def append(self, add: Builder, matrix: str, dtype: DType, columns: Sequence[Self]) -> str:
        add.require(ML, 2)
        table = {"keys_strings": self.listed, "values_int64s": [1] * len(self.listed)}
        listed = add.cast(add("LabelEncoder", matrix, domain=ML, default_int64=0, **table), BOOL)
        found = add("Or", listed, self.blanks(add, matrix))
        return add("Where", found, add.constant(self.new, STRING), matrix)

    def blanks(self, add: Builder, matrix: str) -> str:
        return add("RegexFullMatch", matrix, pattern=f"{strings.class_of(self.spaces)}+")


def null_strings(operations: Sequence[Operation]) -> list[str]:
    """The keys that a lookup needs for these operations. One blank string stands for all."""
    own = (each for each in operations if isinstance(each, ReplaceNullStrings))
    return [key for each in own for key in (*each.listed, each.spaces[0])]


def with_one_blank(
    add: Builder, column: str, operations: Sequence[Operation], known: Mapping[Any, bool]
) -> str:
    """Make all blank strings that one key, unless it has the code of any unknown string anyway."""
    first = next((each for each in operations if isinstance(each, ReplaceNullStrings)), None)
    if first is None or not known[first.spaces[0]]:
        return column
    return add("Where", first.blanks(add, column), add.constant(first.spaces[0], STRING), column)
