"""The type of a column of dates or durations, which a graph takes as int64."""

from typing import Literal, NamedTuple

NAT = -(2**63)
"""The integer that stands for a missing date or duration, as in NumPy."""
PER_DAY = {"D": 1, "s": 86_400, "ms": 86_400_000, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
FIRST_DAY, LAST_DAY = -719_162, 2_932_896
"""The first day of the year 1 and the last of the year 9999, counted from 1970."""


class TimeType(NamedTuple):
    """A timestamp counts units from 1970. With a zone, it does so in UTC."""

    kind: Literal["timestamp", "duration"]
    unit: str
    """A key of ``PER_DAY``. Dates without a time of day have "D"."""
    zone: str | None = None

    @property
    def is_valid(self) -> bool:
        has_zone = self.kind == "timestamp" and isinstance(self.zone, str | None)
        return self.unit in PER_DAY and (has_zone or (self.kind, self.zone) == ("duration", None))

    @property
    def per_day(self) -> int:
        return PER_DAY[self.unit]

    @property
    def ends(self) -> tuple[int, int]:
        """The least and the greatest integer that an export takes."""
        first, last = FIRST_DAY, LAST_DAY
        if self.kind == "duration":
            first, last = first - last, last - first
        return max(first * self.per_day, NAT + 1), min((last + 1) * self.per_day, -NAT) - 1

    def __str__(self) -> str:
        if self.kind == "duration":
            return "durations"
        return f"dates in the zone {self.zone}" if self.zone else "dates without a zone"
