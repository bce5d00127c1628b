"""A column of dates or durations while its nodes are being added."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxtransform._cells.times import in_ticks, is_missing
from onnxtransform._core.errors import short
from onnxtransform._core.times import NAT, PER_DAY, TimeType
from onnxtransform._core.types import BOOL, FLOAT64, INT64
from onnxtransform._export.dates.terms import Term, constant, made_in
from onnxtransform._export.features import Feature
from onnxtransform._export.fields import Field
from onnxtransform._export.step import Declined, PipelineStep

LARGEST = 2.0**63 - 2**12
"""A double below this is the rounding of a number that int64 holds."""


@dataclass(frozen=True)
class TimeColumn:
    step: PipelineStep
    name: str
    type: TimeType
    ticks: Term
    """The count of units, as int64. It may be anything in a missing row."""
    missing: Term | None
    """It is None for a constant."""
    value: int | None = None
    """The count of units of a constant."""

    def feature(self) -> Feature:
        marked = self.ticks if self.missing is None else self.ticks.unless(self.missing, NAT)
        # A reader takes these two, so that the marked tensor is seldom computed.
        made_in(self.step.add)["times", marked.tensor] = self.ticks.tensor, self.is_missing.tensor
        return Feature(Field(self.name, marked.tensor, None, time=self.type))

    @property
    def is_missing(self) -> Term:
        if self.missing is None:
            raise Declined("it computes with dates of which none is a column")
        return self.missing

    def with_nan(self, number: Term) -> Term:
        if self.missing is None:
            return number
        # 0 / 0 is NaN, and takes a third of the time of a Where.
        return number + constant(number.add, 0, FLOAT64) / (~self.missing).cast(FLOAT64)

    def refuse(self, condition: Term, reason: str) -> None:
        present = condition if self.missing is None else condition & ~self.missing
        present.refuse(self.step, f"{reason} in column {self.name}")

    def refuse_beyond_range(self, ticks: Term) -> None:
        """``ticks`` are doubles, which do not wrap around."""
        least, greatest = (float(np.clip(float(n), -LARGEST, LARGEST)) for n in self.type.ends)
        self.refuse((ticks < least) | (ticks > greatest), "a date or a duration out of range")

    def in_unit(self, unit: str) -> "TimeColumn":
        """A coarser unit rounds down."""
        own, wanted = self.type.per_day, PER_DAY[unit]
        changed = replace(self, type=self.type._replace(unit=unit))
        if wanted < own:
            size = own // wanted
            return replace(changed, ticks=(self.ticks - self.ticks % size) / size)
        if unit == "ns" and wanted > own and self.missing is not None:
            changed.refuse_beyond_range(self.ticks.cast(FLOAT64) * (wanted // own))
        return replace(changed, ticks=self.ticks * (wanted // own))

    def days_and_rest(self) -> tuple[Term, Term]:
        """The whole days, and the units that remain. Both are doubles, and NaN in a missing row."""
        rest = self.with_nan((self.ticks % self.type.per_day).cast(FLOAT64))
        # The cast may round, but by far less than half a day.
        return ((self.ticks.cast(FLOAT64) - rest) / self.type.per_day + 0.5).floor(), rest


def read(step: PipelineStep, value: Any, kind: str | None = None) -> TimeColumn:
    """Take a feature, or one date or duration of Python's, NumPy's or pandas'."""
    column = _of_feature(step, value) if isinstance(value, Feature) else _of_constant(step, value)
    if kind not in (None, column.type.kind):
        raise Declined(f"it needs a {kind}, but {column.name} holds {column.type}")
    return column


def read_alike(step: PipelineStep, *values: Any) -> list[TimeColumn]:
    """Bring the values to the finest of their units, as pandas does."""
    columns = [read(step, each) for each in values]
    unit = max((each.type.unit for each in columns), key=PER_DAY.__getitem__)
    return [
        column.in_unit(unit) if isinstance(value, Feature) else _of_constant(step, value, unit)
        for value, column in zip(values, columns, strict=True)
    ]


def _of_feature(step: PipelineStep, feature: Feature) -> TimeColumn:
    field, add = feature.field, step.add
    if field.time is None or feature.operations:
        raise Declined(f"it needs dates or durations in column {field.name!r}")
    ticks = Term(add, field.tensor, INT64)
    if known := made_in(add).get(("times", field.tensor)):
        missing = Term(add, known[1], BOOL)
        return TimeColumn(step, field.name, field.time, Term(add, known[0], INT64), missing)
    return TimeColumn(step, field.name, field.time, ticks, ticks.equals(NAT))


def _of_constant(step: PipelineStep, value: Any, unit: str | None = None) -> TimeColumn:
    if is_missing(value) or (found := in_ticks(value)) is None:
        raise Declined(f"it computes with {short(value)}, where a date or a duration is needed")
    own, ticks = found
    kind = own._replace(unit=unit or own.unit)
    ticks *= kind.per_day // own.per_day
    if not kind.ends[0] <= ticks <= kind.ends[1]:
        raise Declined(f"it computes with {short(value)}, which is out of range")
    return TimeColumn(step, str(value), kind, constant(step.add, ticks, INT64), None, ticks)
