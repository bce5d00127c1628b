"""The parts of a date or a duration, by the names that pandas gives them."""

from collections.abc import Callable
from typing import NamedTuple

from onnxtransform._core.times import PER_DAY
from onnxtransform._core.types import STRING
from onnxtransform._export.dates import gregorian as g
from onnxtransform._export.dates.clocks import wall_clock
from onnxtransform._export.dates.columns import read
from onnxtransform._export.dates.terms import Term
from onnxtransform._export.features import Feature
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._model.metadata import MISSING_TEXT

DAY_NAMES = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905
MONTH_NAMES = """January February March April May June July August September October November
    December""".split()  # noqa: SIM905


class _Moment(NamedTuple):
    days: Term
    rest: Term
    per_day: int

    @property
    def date(self) -> g.CalendarDate:
        return g.date_of(self.days)

    @property
    def tomorrow(self) -> "_Moment":
        return self._replace(days=self.days + 1)

    def elapsed(self, per_day: int) -> Term:
        """How many whole such units have passed since midnight."""
        if per_day >= self.per_day:
            return self.rest * (per_day // self.per_day)
        if self.per_day % per_day:
            return self.rest  # a date without a time of day
        return self.rest // (self.per_day // per_day)

    def starts(self, months: int) -> Term:
        """Whether it is the first day of a period of so many months."""
        return self.date.day.equals(1) & ((self.date.month - 1) % months).equals(0)


_Parts = dict[str, Callable[[_Moment], Term]]
_NUMBERS: _Parts = {
    "year": lambda m: m.date.year,
    "quarter": lambda m: (m.date.month + 2) // 3,
    "month": lambda m: m.date.month,
    "day": lambda m: m.date.day,
    "hour": lambda m: m.elapsed(24),
    "minute": lambda m: m.elapsed(24 * 60) % 60,
    "second": lambda m: m.elapsed(PER_DAY["s"]) % 60,
    "microsecond": lambda m: m.elapsed(PER_DAY["us"]) % 10**6,
    "nanosecond": lambda m: m.elapsed(PER_DAY["ns"]) % 1000,
    **dict.fromkeys(["weekday", "dayofweek", "day_of_week"], lambda m: g.weekday(m.days)),
    **dict.fromkeys(["dayofyear", "day_of_year"], lambda m: g.day_of_year(m.days)),
    **dict.fromkeys(["daysinmonth", "days_in_month"], lambda m: g.days_in_month(*m.date[:2])),
    "iso_year": lambda m: g.date_of(g.thursday(m.days)).year,
    "iso_week": lambda m: (g.day_of_year(g.thursday(m.days)) + 6) // 7,
    "iso_day": lambda m: g.weekday(m.days) + 1,
}
_FLAGS: _Parts = {
    "is_month_start": lambda m: m.date.day.equals(1),
    "is_month_end": lambda m: m.tomorrow.date.day.equals(1),
    "is_quarter_start": lambda m: m.starts(3),
    "is_quarter_end": lambda m: m.tomorrow.starts(3),
    "is_year_start": lambda m: m.starts(12),
    "is_year_end": lambda m: m.tomorrow.starts(12),
    "is_leap_year": lambda m: g.first_of_year(m.date.year + 1) - g.first_of_year(m.date.year) > 365,
}
_NAMES: _Parts = {
    "day_name": lambda m: _named(g.weekday(m.days), DAY_NAMES),
    "month_name": lambda m: _named(m.date.month - 1, MONTH_NAMES),
}
_OF_DURATIONS: _Parts = {
    "days": lambda m: m.days,
    "seconds": lambda m: m.elapsed(PER_DAY["s"]),
    "microseconds": _NUMBERS["microsecond"],
    "nanoseconds": _NUMBERS["nanosecond"],
}
PARTS, FLAGS, NAMES, DURATION_PARTS = map(tuple, (_NUMBERS, _FLAGS, _NAMES, _OF_DURATIONS))


def part(step: PipelineStep, feature: Feature, name: str) -> Feature:
    """One of ``PARTS``, ``FLAGS`` or ``NAMES`` by the zone's clock, or of ``DURATION_PARTS``.

    For NaT, a number is NaN, a flag is false, and a name is the marker of NaN.
    """
    column = read(step, feature)
    known = _OF_DURATIONS if column.type.kind == "duration" else _NUMBERS | _FLAGS | _NAMES
    if name not in known:
        raise Declined(f"{name!r} is no listed part of {column.type}")
    moment = _Moment(*wall_clock(column).days_and_rest(), column.type.per_day)
    return known[name](moment).feature(step, column.name)


def _named(position: Term, names: list[str]) -> Term:
    return position.unless(position.node("IsNaN"), len(names)).pick([*names, MISSING_TEXT], STRING)
