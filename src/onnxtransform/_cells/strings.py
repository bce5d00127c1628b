"""Cast scalar cells to Python strings, the only form in which ONNX Runtime takes text unharmed."""

import datetime
import itertools
import uuid
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._cells import cells as c
from onnxtransform._core.columns import object_array
from onnxtransform._core.errors import short
from onnxtransform._core.feed_forms import Vocabulary
from onnxtransform._core.message import InPython, Words
from onnxtransform._core.types import STRING, Array

_PLAIN_TEXT = {pa.string().id, pa.large_string().id, pa.string_view().id}


class StringCaster:
    dtype = STRING

    def __init__(self, fill: Any = None, for_none: Any = None) -> None:
        """``for_none`` replaces None, and ``fill`` any other null. Raises Refusal unless text."""
        self.takes_nulls = fill is not None
        self._fill = None if fill is None else as_text(0, fill)
        self._for_none = self._fill if for_none is None else as_text(0, for_none)
        self._for_na = self._fill
        self.reserved: frozenset[Any] = frozenset()

    @classmethod
    def of_markers(
        cls, nan: str | None, none: str | None, na: str | None, reserved: frozenset[Any]
    ) -> "StringCaster":
        """A caster for an export, which refuses a cell that equals a marker.

        A kind of null without a marker is pd.NA, and is refused too.
        """
        caster = cls(nan, none)
        caster._for_na, caster.reserved = na, reserved
        return caster

    def cast(self, cells: Any, exact: bool = False) -> Array:
        cells = c.unwrapped(cells)
        if isinstance(cells, np.ndarray):
            plain = cells.ndim == 1 and cells.dtype.kind in "OUST"
            objects = cells.astype(object) if plain else object_array(cells)
            return self._from_objects(objects, self._for_none)
        if is_text(cells.type):
            cells = cells.dictionary_encode()  # one Python object per distinct text
        if not pa.types.is_dictionary(cells.type) or not is_text(cells.type.value_type):
            return self._from_objects(object_array(cells.to_pylist()), self._fill)
        if cells.null_count or cells.dictionary.null_count or len(cells.dictionary) > len(cells):
            return self._from_objects(cells.dictionary_decode().to_numpy(False), self._fill)
        words = cells.dictionary.to_numpy(False)
        texts = np.asarray(words.take(cells.indices.to_numpy()))
        return self._without_markers(texts) if self._has_marker(words) else texts

    def cast_plain(self, column: Any) -> Array | None:
        """A short column of text and nulls as a matrix, or None if it needs ``cast``."""
        if type(column) is np.ndarray and column.dtype == object and column.ndim == 1:
            cells, for_none = column.tolist(), self._for_none
        elif isinstance(column, pa.ChunkedArray) and column.type.id in _PLAIN_TEXT:
            cells, for_none = column.to_pylist(), self._fill
        else:
            return None
        out = np.empty((len(cells), 1), object)
        for row, cell in enumerate(cells):
            if type(cell) is not str or not (cell.isascii() or cell.isprintable()):
                is_nan = type(cell) is float and cell != cell
                if (cell := for_none if cell is None else self._fill if is_nan else None) is None:
                    return None
            elif cell in self.reserved:
                return None
            out[row, 0] = cell
        return out

    def encode(self, cells: Any, vocabulary: Vocabulary, codes: Array) -> bool:
        """Fill ``codes`` without a Python object per cell. False if the cells need ``cast``."""
        cells = c.unwrapped(cells)
        if not self._encode(cells, vocabulary, codes):
            return False
        # Only a cell with the code of a marker can equal one.
        suspect = None
        for code in {vocabulary.code_of(marker) for marker in self.reserved}:
            suspect = codes == code if suspect is None else suspect | (codes == code)
        if suspect is None or np.count_nonzero(suspect) == getattr(cells, "null_count", 0):
            return True
        if isinstance(cells, np.ndarray):
            return not self._has_marker(cells[suspect])
        import pyarrow.compute as pc

        some = cells.filter(pa.array(suspect))
        return not pc.any(pc.is_in(some, pa.array(list(self.reserved)))).as_py()

    def _encode(self, cells: Any, vocabulary: Vocabulary, codes: Array) -> bool:
        if isinstance(cells, np.ndarray):
            objects = cells.ndim == 1 and cells.dtype == object
            return objects and vocabulary.encode(cells, codes, self._fill, self._for_none)
        if cells.null_count and self._fill is None:
            return False
        if is_text(cells.type):
            return vocabulary.encode(cells, codes, self._fill)
        if not pa.types.is_dictionary(cells.type) or not is_text(cells.type.value_type):
            return False
        dictionary = cells.dictionary
        if dictionary.null_count or len(dictionary) > len(cells):
            return self._encode(cells.dictionary_decode(), vocabulary, codes)
        known = np.full(len(dictionary) + 1, vocabulary.code_of(self._fill), np.int32)
        vocabulary.encode(dictionary, known[:-1])
        places = cells.indices
        if cells.null_count:
            places = places.cast(pa.int64()).fill_null(-1)
        codes[:] = known.take(places.to_numpy())
        return True

    def _from_objects(self, cells: Array, for_none: str | None) -> Array:
        if set(map(type, cells)) <= {str} and are_unicode(cells):
            return self._without_markers(cells)
        texts = np.empty(len(cells), object)
        for position, value in enumerate(cells):
            if not c.is_null(value):
                if self.reserved and isinstance(value, bytes):
                    why = "and its source tells bytes from text"
                    raise c.Refusal(position, short(value), why, "decode the column first.")
                text = texts[position] = as_text(position, value)
                if text in self.reserved:
                    raise c.Refusal.of_marker(position, text)
                continue
            is_na = c.is_na(value)
            texts[position] = for_none if value is None else self._for_na if is_na else self._fill
            if texts[position] is None:
                raise c.Refusal.of_na(position) if self.reserved else c.null_refusal(position)
        return texts

    def _has_marker(self, texts: Array) -> bool:
        return bool(self.reserved) and not self.reserved.isdisjoint(texts.tolist())

    def _without_markers(self, texts: Array) -> Array:
        if self._has_marker(texts):
            position = next(n for n, each in enumerate(texts) if each in self.reserved)
            raise c.Refusal.of_marker(position, texts[position])
        return texts


def are_unicode(texts: Iterable[str]) -> bool:
    """A lone surrogate has no UTF-8."""
    try:
        return all(map(str.encode, itertools.filterfalse(str.isascii, texts)))
    except UnicodeError:
        return False


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def as_text(position: int, value: Any) -> str:
    if isinstance(value, uuid.UUID):
        return str(value)
    if not isinstance(value, str | bytes):
        example = InPython(", for example with astype(str)")
        hint: Words = "convert the column to text as it was in training" + example + "."
        if isinstance(value, datetime.date | np.datetime64):
            hint = "these are parsed dates, so write them as the text that the model was made for"
            hint += InPython(", such as with column.dt.strftime(format)") + "."
        raise c.Refusal(position, short(value), "which takes only text", hint)
    try:
        # The round trip also drops a subclass, such as an enum, whose str() is something else.
        return (value.encode() if isinstance(value, str) else value).decode()
    except UnicodeError:
        hint = "decode the column with the encoding that it was written in."
        raise c.Refusal(position, short(value), "which takes only UTF-8 text", hint) from None
