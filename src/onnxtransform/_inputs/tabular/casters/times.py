"""Cast dates and durations to the int64 that an export takes."""

import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._cells import cells as c
from onnxtransform._cells.times import in_ticks, is_missing, time_type
from onnxtransform._core.columns import object_array
from onnxtransform._core.csv_text import CsvText
from onnxtransform._core.errors import short
from onnxtransform._core.message import InPython, Words
from onnxtransform._core.times import NAT, PER_DAY, TimeType
from onnxtransform._core.types import Array

_WORDS = {"D": "days", "s": "seconds", "ms": "milliseconds", "us": "microseconds"}
_NULL_TEXTS = ["", "nat", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"]


class TimeCaster:
    """With ``own_unit``, the model's result depends on the unit, so no other one is converted."""

    def __init__(self, time: TimeType, own_unit: bool = False) -> None:
        self.time, self._own_unit = time, own_unit
        self._least, self._greatest = time.ends

    def cast(self, cells: Any) -> Array:
        """The result may be a view of the cells."""
        if isinstance(getattr(cells, "type", None), CsvText):
            return self._from_texts(cells.storage)
        cells = c.unwrapped(cells)
        is_array = isinstance(cells, np.ndarray)
        if is_array and (cells.dtype == object or cells.ndim > 1):
            return self._from_objects(cells)
        own = time_type(cells)
        if own is None:
            return self._from_objects(object_array(cells if is_array else cells.to_pylist()))
        if is_array:
            ticks = cells.astype(f"{cells.dtype.kind}8[{own.unit}]", copy=False).view(np.int64)
        else:
            ticks = _arrow_ticks(cells)
        return self._converted(cells, own, ticks)

    def cast_with_texts(self, cells: Any) -> Array:
        """Also take ISO 8601 text among the cells, since JSON has no dates."""
        is_text = np.array([isinstance(each, str) for each in cells], bool)
        ticks = np.empty(len(cells), np.int64)
        if is_text.any():
            with c.within(is_text):
                texts = [each.encode(errors="replace") for each in cells[is_text]]
                ticks[is_text] = self._from_texts(pa.array(texts, pa.string()))
        with c.within(~is_text):
            ticks[~is_text] = self.cast(cells[~is_text])
        return ticks

    def _converted(self, cells: Any, own: TimeType, ticks: Array) -> Array:
        if own == self.time and (own.unit == "ns" or self._is_inside(ticks)):
            return ticks
        present = ticks != NAT
        if not present.any():
            return ticks
        self._require(own, first := int(present.argmax()), _shown(cells, first))
        factor, size = max(self.time.per_day // own.per_day, 1), own.per_day // self.time.per_day
        if size > 1:
            ticks, rest = np.divmod(ticks, size)
            self._refuse_any(cells, present & (rest != 0), self._too_fine)
        outside = (ticks < -(-self._least // factor)) | (ticks > self._greatest // factor)
        self._refuse_any(cells, present & outside, self._out_of_range)
        return np.where(present, ticks * factor, NAT)

    def _is_inside(self, ticks: Array) -> bool:
        if len(ticks) == 1:
            return bool(self._least <= ticks.item() <= self._greatest)
        return bool(len(ticks) and self._least <= ticks.min() and ticks.max() <= self._greatest)

    def _from_objects(self, cells: Array) -> Array:
        ticks, per_day = [], self.time.per_day
        for position, value in enumerate(cells):
            if is_missing(value):
                ticks.append(NAT)
                continue
            if (found := in_ticks(value)) is None:
                raise self._no_time(position, value)
            own, count = found
            if own != self.time:
                self._require(own, position, value)
                count, rest = divmod(count * per_day, own.per_day)
                if rest:
                    raise self._too_fine(position, value)
            if not self._least <= count <= self._greatest:
                raise self._out_of_range(position, value)
            ticks.append(count)
        return np.array(ticks, np.int64)

    def _from_texts(self, texts: Any) -> Array:
        """Text has no unit, and an offset in it gives the instant that any zone needs."""
        import pyarrow.compute as pc

        texts = pc.utf8_trim_whitespace(texts)
        texts = pc.if_else(pc.is_in(pc.utf8_lower(texts), pa.array(_NULL_TEXTS)), None, texts)
        own = self.time._replace(unit="ns" if self.time.unit == "ns" else "us")
        try:
            parsed = _parsed(texts, own)
        except pa.ArrowInvalid:
            parsed = pa.concat_arrays([self._parsed_one(texts, n, own) for n in range(len(texts))])
        return TimeCaster(self.time)._converted(texts, own, _arrow_ticks(parsed))

    def _parsed_one(self, texts: Any, position: int, own: TimeType) -> Any:
        try:
            return _parsed(texts[position : position + 1], own)
        except pa.ArrowInvalid:
            hint = (
                f"write it as in ISO 8601, such as 2024-02-29 13:05:00{'+01:00' * bool(own.zone)}"
            )
            hint = hint if own.kind == "timestamp" else "pass durations in a Parquet file"
            raise self._refusal(position, texts[position].as_py(), "", hint + ".") from None

    def _require(self, own: TimeType, position: int, value: Any) -> None:
        zone = self.time.zone
        if own.kind != self.time.kind:
            raise self._no_time(position, value)
        if own.zone != zone:
            method = "tz_convert" if own.zone and zone else "tz_localize"
            hint = "give the column the zone that it had in X" + InPython(
                f", such as with column.dt.{method}({zone!r})"
            )
            raise self._refusal(position, value, f" and not {own}", hint + ".")
        if self._own_unit and own.unit != self.time.unit:
            how = InPython(f", such as with column.dt.as_unit({self.time.unit!r})")
            because = f" in the unit {self.time.unit!r}, since its source reads them as integers"
            raise self._refusal(position, value, because, "convert the column" + how + ".")

    def _refuse_any(self, cells: Any, wrong: Array, refusal: Any) -> None:
        if wrong.any():
            raise refusal(position := int(wrong.argmax()), _shown(cells, position))

    def _refusal(self, position: int, value: Any, because: str, hint: Words) -> c.Refusal:
        is_time = isinstance(value, datetime.date | datetime.timedelta | np.generic)
        found = str(value) if is_time else short(value)
        return c.Refusal(position, found, f"which takes {self.time}{because}", hint)

    def _no_time(self, position: int, value: Any) -> c.Refusal:
        function = "to_datetime" if self.time.kind == "timestamp" else "to_timedelta"
        unit = "" if isinstance(value, str) else ", unit=..."
        how = InPython(f", such as with pd.{function}(column{unit})")
        return self._refusal(
            position, value, "", "give the column the type it had in X" + how + "."
        )

    def _too_fine(self, position: int, value: Any) -> c.Refusal:
        hint = "round the column, or export the model with an X whose column has the finer unit."
        return self._refusal(position, value, f" in whole {_WORDS[self.time.unit]}", hint)

    def _out_of_range(self, position: int, value: Any) -> c.Refusal:
        years = ("1678 to 2261", "292") if self.time.unit == "ns" else ("1 to 9999", "9,999")
        is_date = self.time.kind == "timestamp"
        because = f", in the years {years[0]}" if is_date else f" of up to {years[1]} years"
        return self._refusal(position, value, because, "correct the value, or make it a null.")


def _shown(cells: Any, position: int) -> Any:
    try:
        return c.cell(cells, position)
    except (OverflowError, ValueError):  # beyond the years that Python has
        return cells[position : position + 1].to_numpy(False)[0]


def _parsed(texts: Any, time: TimeType) -> Any:
    if time.kind == "duration" and texts.null_count < len(texts):
        raise pa.ArrowInvalid
    return texts.cast(pa.timestamp(time.unit, time.zone and "UTC"))


def _arrow_ticks(cells: Any) -> Array:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if not len(cells):
        return np.empty(0, np.int64)
    size = cells.type.bit_width // 8
    ticks = np.frombuffer(cells.buffers()[1], f"i{size}", len(cells), cells.offset * size)
    ticks = ticks // PER_DAY["ms"] if pa.types.is_date64(cells.type) else ticks
    ticks = ticks.astype(np.int64, copy=False)
    return np.where(cells.is_null().to_numpy(False), NAT, ticks) if cells.null_count else ticks
