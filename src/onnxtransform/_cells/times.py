"""Cells that hold dates or durations."""

import datetime
from typing import Any

import pyarrow as pa

_UTC = {"UTC", "utc", "Etc/UTC", "Z", "+00:00", "-00:00"}


def zone_name(zone: Any) -> str | None:
    """The name of a zone, or an offset such as "+01:00". It is None if the zone has neither."""
    if isinstance(zone, datetime.tzinfo):
        try:
            zone = pa.lib.tzinfo_to_string(zone)
        except (pa.ArrowException, TypeError, ValueError):
            return None
    if not isinstance(zone, str):
        return None
    return "UTC" if zone in _UTC else zone
