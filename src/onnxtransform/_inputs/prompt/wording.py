"""Write a cell as text, so that equal values read the same from any table."""

import datetime
import decimal
import numbers
import re
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._cells import cells as c
from onnxtransform._cells.strings import as_text
from onnxtransform._core.csv_text import CsvText
from onnxtransform._core.errors import short
from onnxtransform._core.types import Array

LONGEST_WORDING = 80
"""No number of a fixed width, and no date, takes more characters."""
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0")
_SCIENTIFIC = re.compile(r"(-?[1-9](?:\.[0-9]{0,15}[1-9])?)e([+-][0-9]{1,3})")
_WRITTEN_OUT = range(-6, 21)
"""pandas, Arrow and Polars all give an exponent to the other powers of ten."""
_WITH_COMMA = re.compile(r"-?[0-9]+,[0-9]+(?:e[+-][0-9]+)?")
_MOMENT = re.compile(
    r"(?:(?P<day>\d{4}-\d\d-\d\d)[T ])?(?P<time>\d\d:\d\d:\d\d)(?P<fraction>\.\d+)?"
    r"(?:(?P<utc>Z)|(?P<hours>[+-]\d\d)(?::?(?P<minutes>\d\d))?)?",
    re.ASCII,
)
_TRUTHS = {"true": "True", "TRUE": "True", "false": "False", "FALSE": "False"}
_FINE_UNITS = ("ms", "us", "ns", "ps", "fs", "as")


def worded(cells: Any) -> list[str]:
    """Word a few cells of a column. It may raise Refusal."""
    texts = [word(value, position) for position, value in enumerate(_values(cells))]
    if not isinstance(kind := getattr(cells, "type", None), CsvText):
        return texts
    # CSV has no types, so a cell stays as it is unless it is another spelling of such a value.
    if kind.decimal == ",":
        texts = [text.replace(",", ".") if _WITH_COMMA.fullmatch(text) else text for text in texts]
    return [_TRUTHS.get(text) or _tidy(text) for text in texts]


def word(value: Any, position: int = 0) -> str:
    if isinstance(value, str):
        return as_text(position, value)
    if _is_missing(value):
        raise c.null_refusal(position)
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, numbers.Integral) and not isinstance(value, np.timedelta64):
        return str(int(value))
    if isinstance(value, float | np.floating):
        # pandas makes floats of a column's integers as soon as another of its rows is null.
        return _tidy(repr(float(str(value))))
    if isinstance(value, decimal.Decimal):
        return _tidy(format(value, "f") if abs(value.adjusted()) < LONGEST_WORDING else str(value))
    if isinstance(value, np.datetime64):
        is_fine = np.datetime_data(value.dtype)[0] in _FINE_UNITS
        return _tidy(str(value if is_fine else value.astype("M8[s]")))
    if isinstance(value, datetime.date | datetime.time):
        return _tidy(value.isoformat())
    try:
        return as_text(position, value)
    except c.Refusal:
        if isinstance(value, bytes):
            raise
    raise c.Refusal(
        position,
        short(value),
        "which takes text, numbers, booleans, dates and times",
        "write the column as the text that the model should read.",
    )


def nulls(cells: Any) -> Array:
    if isinstance(cells, np.ndarray) and cells.ndim == 1 and cells.dtype.kind in "OM":
        return np.fromiter(map(_is_missing, cells), bool, len(cells))
    return c.nulls(cells)


def _is_missing(value: Any) -> bool:
    if isinstance(value, decimal.Decimal):
        return value.is_nan()
    return c.is_null(value) or (isinstance(value, np.datetime64) and bool(np.isnat(value)))


def _values(cells: Any) -> Any:
    cells = c.unwrapped(cells)
    if isinstance(cells, np.ndarray):
        return cells
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return _values(cells.dictionary_decode())
    if pa.types.is_floating(kind):  # Python's floats would show a float32's noise
        return cells.to_numpy(zero_copy_only=False)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        return [text and _tidy(text) for text in cells.cast(pa.string()).to_pylist()]
    return cells.to_numpy(zero_copy_only=False) if pa.types.is_duration(kind) else cells.to_pylist()


def _tidy(text: str) -> str:
    """Choose one of the spellings that libraries have for a number, or for a time."""
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if number := _SCIENTIFIC.fullmatch(text):
        is_plain = (power := int(number[2])) in _WRITTEN_OUT
        return format(decimal.Decimal(text), "f") if is_plain else f"{number[1]}e{power:+}"
    if not (moment := _MOMENT.fullmatch(text)):
        return text
    time = moment["time"] + (moment["fraction"] or "").rstrip("0").rstrip(".")
    if moment["utc"] or moment["hours"]:
        time += f"{moment['hours'] or '+00'}:{moment['minutes'] or '00'}"
    # pandas has no type for a day, and holds its midnight.
    parts = [moment["day"], None if moment["day"] and time == "00:00:00" else time]
    return " ".join(filter(None, parts))
