"""The Gregorian calendar, on days since 1970 that are held as doubles. A NaN passes through.

The formulas count years from March, so that a leap day is the last day of its year. The months
from March on then start every 30.6 days.
"""

from typing import NamedTuple

from onnxtransform._export.dates.terms import Term

_DAYS_TO_1970 = 719_468  # from March 1 of the year 0


class CalendarDate(NamedTuple):
    year: Term
    month: Term
    day: Term


def date_of(days: Term) -> CalendarDate:
    count = days + _DAYS_TO_1970
    centuries = (count + 0.75) // 36_524.25
    julian = count + centuries - centuries // 4  # as if every fourth year had a leap day
    years = (julian + 0.75) // 365.25
    in_year = julian - (years * 365.25).floor()
    months = (in_year + 0.5) // 30.6
    after_new_year = months // 10
    day = in_year - (months * 30.6 - 0.5).floor()
    return CalendarDate(years + after_new_year, months + 3 - after_new_year * 12, day)


def first_of_month(year: Term, month: Term) -> Term:
    """A month outside 1 to 12 lies in another year."""
    months = month - 3
    return _first_of_march(year + months // 12) + (months % 12 * 30.6 + 0.5).floor()


def first_of_year(year: Term) -> Term:
    return _first_of_march(year - 1) + 306


def _first_of_march(year: Term) -> Term:
    return (year * 365.25).floor() - year // 100 + year // 400 - _DAYS_TO_1970


def days_in_month(year: Term, month: Term) -> Term:
    return first_of_month(year, month + 1) - first_of_month(year, month)


def day_of_year(days: Term) -> Term:
    return days - first_of_year(date_of(days).year) + 1


def weekday(days: Term) -> Term:
    """Monday is 0."""
    return (days + 3) % 7


def thursday(days: Term) -> Term:
    """An ISO week belongs to the year of its Thursday."""
    return days - weekday(days) + 3
