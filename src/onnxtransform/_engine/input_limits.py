"""The values that a model input takes, where those are fewer than its type holds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxtransform import _native
from onnxtransform._cells.cells import Refusal
from onnxtransform._core.errors import short
from onnxtransform._core.types import Array, DType
from onnxtransform._graph.tolerance import Tolerance
from onnxtransform._model.metadata import Limits, Metadata


class InputLimits:
    """The numbers that an input takes. Each array has an entry per value of a row, or just one."""

    def __init__(
        self,
        tolerance: Tolerance,
        metadata: Metadata | None,
        name: str,
        dtype: DType,
        width: int | None,
    ) -> None:
        metadata = metadata or Metadata()
        self.time = (metadata.times or {}).get(name)
        self.own_unit = bool(metadata.own_units)
        self.float_width = (metadata.widths or {}).get(name)
        markers = metadata.missing.get(name)
        self.for_na: Any = (metadata.pandas_na or {}).get(name, markers and markers.nan)
        """The marker for pd.NA in a column of strings, if the input has one."""
        self.takes_na = (metadata.pandas_na or {}).get(name, True) is not None
        self.reserved: frozenset[Any] = frozenset([*markers, self.for_na] if markers else ()) - {
            None
        }
        """The markers. The model would take a cell that equals one for a null."""
        count, is_float = width or 1, dtype.kind in "fV"
        recorded: Sequence[Limits] = metadata.limits.get(name, ())
        if len(recorded) not in (1, count):
            recorded = [Limits(None, None, True)]
        least = [-math.inf if each.least is None else each.least for each in recorded]
        greatest = [math.inf if each.greatest is None else each.greatest for each in recorded]
        if not is_float:  # such bounds are for the floats that a widened input takes
            least = [-math.inf if each < -(2**64) else each for each in least]
            greatest = [math.inf if each > 2**64 else each for each in greatest]
        self._least, self._greatest = np.resize(least, count), np.resize(greatest, count)
        self.takes_nan = np.resize([each.takes_nan for each in recorded], count)
        self.takes_rounding = np.ones(count, bool)
        """Whether a whole number may be rounded. No source computes in more than a double."""
        if is_float:
            self.takes_nan &= name not in (metadata.fractions or ())
            self.takes_nan &= tolerance.takes_nan(name, width)
        if is_float and dtype.itemsize < 8:
            self.takes_rounding = tolerance.takes_rounding(name, width)
        self._refused = {
            place: each.refused
            for own, each in enumerate(recorded)
            if each.refused
            for place in (range(count) if len(recorded) == 1 else [own])
        }
        self._markers = [marker for marker in markers or () if isinstance(marker, int)]
        self._above_markers = max(
            (each + 1 for each in self.reserved if isinstance(each, int)), default=-math.inf
        )
        self.takes_all = bool(
            self.takes_nan.all()
            and not np.isfinite([*least, *greatest]).any()
            and not self._refused
        )
        self._bounds = _native.Bounds(
            self._least.tolist(), self._greatest.tolist(), self.takes_nan.tolist(), self._markers
        )

    def intervals(self) -> list[tuple[float, float, bool]] | None:
        """Give each value's least and greatest number and whether it may be NaN, if that is all.

        They leave out the markers, and the numbers below those.
        """
        lists = np.maximum(self._least, self._above_markers), self._greatest, self.takes_nan
        for place, refused in self._refused.items():
            if any(self._least[place] <= each <= self._greatest[place] for each in refused):
                return None
        return list(zip(*(each.tolist() for each in lists), strict=True))

    def numbers(self, place: int) -> tuple[float, float, list[float]]:
        """Give one value's least and greatest number above the markers, and those it refuses."""
        least = max(float(self._least[place]), self._above_markers)
        return least, float(self._greatest[place]), [*self._refused.get(place, ())]

    def takes(self, place: int, value: float) -> bool:
        """Whether one value may be fed as this number, which may be NaN or a marker."""
        if value != value:
            return bool(self.takes_nan[place])
        passes = value in self._markers or self._least[place] <= value <= self._greatest[place]
        return bool(passes) and value not in self._refused.get(place, ())

    def first_outside(self, batch: Array) -> tuple[int, int] | None:
        """Find the row and the place of the first number that the input does not take."""
        if self.takes_all:
            return None
        found = self._bounds.first_outside(batch)
        for place, refused in self._refused.items():
            if len(rows := np.flatnonzero(np.isin(batch[:, place], refused))):
                found = min(filter(None, [found, (int(rows[0]), place)]))
        return found

    def refusal(self, position: int, place: int, value: float) -> Refusal:
        """Give the refusal of a number that ``first_outside`` found."""
        if value != value:
            return Refusal.of_nan(position)
        least, greatest = self._least[place], self._greatest[place]
        span = (
            "finite numbers"
            if math.isinf(value)
            else f"numbers from {least:.8g} up"
            if value < least
            else f"numbers up to {greatest:.8g}"
            if value > greatest
            else "other numbers"
        )
        hint = "correct or clip the value, as you would for the estimator that was exported."
        return Refusal(position, short(value), f"and its source takes only {span} there", hint)
