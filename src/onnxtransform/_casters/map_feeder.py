"""Feed the tensor that stands in for a map input, from map cells or from columns keyed by name."""

import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._casters import cells as c
from onnxtransform._casters.feeder import Feeder, Slot, zeros
from onnxtransform._casters.numbers import NumberCaster
from onnxtransform._casters.strings import StringCaster
from onnxtransform._casters.tensors import element_caster
from onnxtransform._core.batch_shape import InputShape
from onnxtransform._core.columns import Piece, Rows, object_array, row_count, single_columns
from onnxtransform._core.types import STRING, Array, MapType, TensorType, required

_TEXT = (str, bytes, *c.LISTS)


class MapFeeder(Feeder):
    """A key that the vocabulary lacks is ignored, and one that a row lacks is zero.

    As in scikit-learn's DictVectorizer, text under ``key`` stands for 1 under ``key=text``. A null
    counts as a key that is not there, since a struct or a table has no other way to say so.
    """

    def __init__(self, slot: Slot, pieces: list[Piece], warnings: dict[Hashable, str]) -> None:
        super().__init__(slot, pieces, warnings)
        kind = required(slot.type)
        assert isinstance(kind, MapType) and isinstance(kind.value, TensorType)
        self._value_type = kind.value
        self._keys = element_caster(kind.key)
        self._values = element_caster(kind.value.dtype)
        self._one_hot = kind.key == STRING and isinstance(self._values, NumberCaster)
        self._columns = single_columns(pieces)
        self._keyed_by_name = bool(self.binding.widths)
        self._places = {key: place for place, key in enumerate(slot.vocabulary or ())}

    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        found = []
        for name, values in self._columns:
            with self.blaming(name, rows):
                found += self._read(name, c.take(values, rows))
        if not self._places:
            keys, values = (np.concatenate([part[i] for part in found]) for i in (1, 2))
            return {self.binding.input: values[np.argsort(keys)][None]}
        out = zeros((row_count(rows), len(self._places) + 1), self._value_type)
        for owners, keys, values in found:
            places = map(self._places.get, keys.tolist(), itertools.repeat(-1))
            out[owners, np.fromiter(places, np.intp, len(keys))] = values
        return {self.binding.input: np.ascontiguousarray(out[:, :-1])}

    def _read(self, name: Hashable, cells: Any) -> list[tuple[Array, Array, Array]]:
        """A column's entries, as arrays of their rows, keys and values."""
        cells = c.unwrapped(cells)
        one_each = np.ones(len(cells), np.int64)
        if self._keyed_by_name:
            fields = [(name, cells)]
        elif not isinstance(cells, np.ndarray) and pa.types.is_struct(cells.type):
            if cells.null_count:
                raise c.null_refusal(int(c.nulls(cells).argmax()))
            fields = list(zip(cells.type.names, cells.flatten(), strict=True))
        else:
            lengths, keys, values = c.entries(cells)
            with c.within(lengths):
                return self._cast(name, lengths, self._keys.cast(keys), values)
        found = []
        for key, values in fields:
            key = int(key) if self._keys.dtype != STRING and str(key).isdecimal() else key
            keys = np.repeat(self._keys.cast(object_array([key])), len(cells))
            found += self._cast(name, one_each, keys, values)
        return found

    def _cast(
        self, name: Hashable, lengths: Array, keys: Array, values: Any
    ) -> list[tuple[Array, Array, Array]]:
        owners = np.repeat(np.arange(len(lengths)), lengths)
        text, plain = _sort_out(values)
        if not self._one_hot:
            text, plain = np.zeros_like(text), plain | text
        with c.within(plain):
            cells = values if plain.all() else c.take(values, np.flatnonzero(plain))
            found = [(owners[plain], keys[plain], self._values.cast(cells, self.on_rounded(name)))]
        if text.any():
            with c.within(text):
                cells = c.take(values, np.flatnonzero(text))
                counts = np.ones(len(cells), np.int64)
                if isinstance(cells, np.ndarray) and set(map(type, cells)) != {str}:
                    cells = object_array(x if isinstance(x, c.LISTS) else [x] for x in cells)
                if c.holds_lists(cells):
                    counts, elements = c.unnest(cells)
                    cells = elements()
                with c.within(counts):
                    words = StringCaster().cast(cells)
            joined = np.repeat(keys[text], counts) + "=" + words
            found.append((np.repeat(owners[text], counts), joined, np.ones(len(joined), np.int8)))
        return found

    def missing(self, rows: Rows) -> Array | None:
        return None if self._keyed_by_name else c.nulls(c.take(self._columns[0].values, rows))

    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        return {self.binding.input: zeros((count, len(self._places) or 1), self._value_type)}

    def input_shapes(self, shape: tuple[int, ...]) -> list[InputShape]:
        return [InputShape(self.binding.input, (len(self._places),), 0)] if self._places else []


def _sort_out(values: Any) -> tuple[Array, Array]:
    """Which values are text or lists of it, and which are something else. Nulls are neither."""
    present = ~c.nulls(values)
    if isinstance(values, np.ndarray) and values.dtype == object:
        text = np.fromiter(map(isinstance, values, itertools.repeat(_TEXT)), bool, len(values))
    else:
        text = present & (
            present.any() and isinstance(c.cell(values, int(present.argmax())), _TEXT)
        )
    return text, present & ~text
