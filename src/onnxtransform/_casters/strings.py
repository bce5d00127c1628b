"""Cast scalar cells to Python strings, the only form in which ONNX Runtime takes text unharmed."""

import uuid
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._casters import cells as c
from onnxtransform._casters.numbers import OnRounded
from onnxtransform._core.columns import object_array
from onnxtransform._core.errors import short
from onnxtransform._core.feed_forms import Vocabulary
from onnxtransform._core.types import STRING, Array


class StringCaster:
    dtype = STRING

    def __init__(self, fill: Any = None) -> None:
        """Raises Refusal if ``fill`` is not text."""
        self.takes_nulls = fill is not None
        self._fill = None if fill is None else _text(0, fill)

    def cast(self, cells: Any, on_rounded: OnRounded | None = None) -> Array:
        cells = c.unwrapped(cells)
        if isinstance(cells, np.ndarray):
            plain = cells.ndim == 1 and cells.dtype.kind in "OUST"
            return self._from_objects(cells.astype(object) if plain else object_array(cells))
        if is_text(cells.type):
            cells = cells.dictionary_encode()  # one Python object per distinct text
        if not pa.types.is_dictionary(cells.type) or not is_text(cells.type.value_type):
            return self._from_objects(object_array(cells.to_pylist()))
        if cells.null_count or cells.dictionary.null_count or len(cells.dictionary) > len(cells):
            return self._from_objects(cells.dictionary_decode().to_numpy(zero_copy_only=False))
        return np.asarray(cells.dictionary.to_numpy(False).take(cells.indices.to_numpy()))

    def encode(self, cells: Any, vocabulary: Vocabulary, codes: Array) -> bool:
        """Fill ``codes`` without a Python object per cell. False if the cells need ``cast``."""
        cells = c.unwrapped(cells)
        if isinstance(cells, np.ndarray):
            return cells.ndim == 1 and cells.dtype == object and vocabulary.encode(cells, codes)
        if cells.null_count and self._fill is None:
            return False
        if is_text(cells.type):
            return vocabulary.encode(
                cells.fill_null(self._fill) if cells.null_count else cells, codes
            )
        if not pa.types.is_dictionary(cells.type) or not is_text(cells.type.value_type):
            return False
        dictionary = cells.dictionary
        if cells.null_count or dictionary.null_count or len(dictionary) > len(cells):
            return self.encode(cells.dictionary_decode(), vocabulary, codes)
        known = np.empty(len(dictionary), np.int32)
        vocabulary.encode(dictionary, known)
        codes[:] = known.take(cells.indices.to_numpy())
        return True

    def _from_objects(self, cells: Array) -> Array:
        if set(map(type, cells)) <= {str} and all(map(str.isascii, cells)):
            return cells
        texts = np.empty(len(cells), object)
        for position, value in enumerate(cells):
            if not c.is_null(value):
                texts[position] = _text(position, value)
            elif self._fill is not None:
                texts[position] = self._fill
            else:
                raise c.null_refusal(position)
        return texts


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _text(position: int, value: Any) -> str:
    if isinstance(value, uuid.UUID):
        return str(value)
    if not isinstance(value, str | bytes):
        hint = "convert the column to text as it was in training, for example with astype(str)."
        raise c.Refusal(position, short(value), "which takes only text", hint)
    try:
        # The round trip also drops a subclass, such as an enum, whose str() is something else.
        return (value.encode() if isinstance(value, str) else value).decode()
    except UnicodeError:
        hint = "decode the column with the encoding that it was written in."
        raise c.Refusal(position, short(value), "which takes only UTF-8 text", hint) from None
