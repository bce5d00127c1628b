"""Collect a plan's steps in the form in which one native call runs them on a few rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxtransform import _native
from onnxtransform._core.feed_forms import FeedForm, Vocabulary
from onnxtransform._core.types import INT64, Array, DType

CODES = np.dtype(np.int32)


class RowType(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    """The shape of one row."""


class RowSteps:
    """A slot is the number under which the call holds one tensor."""

    def __init__(self, inputs: Mapping[str, RowType]) -> None:
        self._inputs = inputs
        self.types: list[RowType | None] = []
        """The type of each slot, or None if a function fills it."""
        self.steps: list[tuple[Any, Sequence[int], Sequence[int]]] = []
        self.computed: dict[str, int] = {}
        self.feeds: dict[str, dict[tuple[Vocabulary, ...], int]] = {name: {} for name in inputs}
        """The slots of each input: one for each list of vocabularies in which steps take it."""

    def slot(self, name: str, form: FeedForm | None = None) -> int:
        """Find a tensor. Only an input of the model comes in the form that is asked for."""
        if name in self.computed:
            return self.computed[name]
        own, vocabularies = self._inputs[name], form.vocabularies if form else ()
        if vocabularies not in self.feeds[name]:
            coded = RowType(CODES, (math.prod(own.shape),))
            (self.feeds[name][vocabularies],) = self._new_slots([coded if vocabularies else own])
        return self.feeds[name][vocabularies]

    def add(
        self, step: _native.RowStep, inputs: Sequence[int], outputs: Sequence[RowType]
    ) -> list[int]:
        """Append a native step, and give the slots of its outputs."""
        self.steps.append((step, inputs, slots := self._new_slots(outputs)))
        return slots

    def call(
        self, function: Callable[[list[Any]], list[Any]], inputs: Sequence[int], outputs: int
    ) -> list[int]:
        """Append a function from the values of its inputs to those of its outputs."""
        self.steps.append((function, inputs, slots := self._new_slots([None] * outputs)))
        return slots

    def take(self, labels: Array, positions: int) -> list[int]:
        """Append the step that looks up each row's label."""
        if labels.dtype == INT64:
            return self.add(_native.RowStep.taking(labels), [positions], [RowType(INT64, ())])
        return self.call(lambda values: [labels.take(values[0])], [positions], 1)

    def _new_slots(self, types: Sequence[RowType | None]) -> list[int]:
        self.types += types
        return [*range(len(self.types) - len(types), len(self.types))]
