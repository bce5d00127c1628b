"""Feed the tensor that stands in for a map input, from map cells or from columns keyed by name."""

import copy
import functools
import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform import _native
from onnxtransform._cells import cells as c
from onnxtransform._cells.strings import StringCaster
from onnxtransform._core.batch_shape import InputShape
from onnxtransform._core.columns import (
    Column,
    Piece,
    Rows,
    object_array,
    positions,
    row_count,
    single_columns,
)
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import STRING, Array, MapType, TensorType, required
from onnxtransform._engine.binding import Binding, Slot
from onnxtransform._engine.feeder import Feeder, zeros
from onnxtransform._inputs.tabular.casters.numbers import NumberCaster
from onnxtransform._inputs.tabular.casters.separators import TextNames
from onnxtransform._inputs.tabular.casters.tensors import element_caster

_TEXT = (str, bytes, *c.LISTS)
# Arrays of rows, of keys (or their places in the vocabulary) and of values.
_Entries = tuple[Array, Array, Array]


@dataclass(frozen=True, eq=False, kw_only=True)
class MapBinding(Binding):
    kind = "map"

    keyed_by_name: bool
    """Whether each column holds the values under its own name. Otherwise one column holds maps."""

    def feeder(self, slot: Slot, pieces: list[Piece], notices: Notices) -> "MapFeeder":
        return MapFeeder(self, slot, pieces, notices)

    @property
    def is_batched(self) -> bool:
        return True

    @property
    def takes_whole_cells(self) -> bool:
        return not self.keyed_by_name


class MapFeeder(Feeder[MapBinding]):
    """A key that the vocabulary lacks is ignored, and one that a row lacks is zero.

    As in scikit-learn's DictVectorizer, text under ``key`` stands for 1 under ``key=text``, or
    with the separator that the vocabulary shows. A null value is NaN,
    except in a struct, which has no other way to say that a key is not there.
    """

    def __init__(
        self, binding: MapBinding, slot: Slot, pieces: list[Piece], notices: Notices
    ) -> None:
        super().__init__(binding, slot, notices)
        kind = required(slot.type)
        assert isinstance(kind, MapType) and isinstance(kind.value, TensorType)
        self._value_type = kind.value
        self._keys = element_caster(kind.key)
        limits = slot.limits(kind.value.dtype, len(slot.vocabulary or ()) or None)
        self._values = element_caster(kind.value.dtype)
        self._exact = not (binding.allow_rounding or limits.takes_rounding.all())
        self._refuses_nan = None if limits.takes_nan.all() else ~limits.takes_nan
        self._one_hot = kind.key == STRING and isinstance(self._values, NumberCaster)
        self._columns = single_columns(pieces)
        self._keyed_by_name = binding.keyed_by_name
        if (subject := (binding.input, "vocabulary")) not in slot.shared:
            places = {key: place for place, key in enumerate(slot.vocabulary or ())}
            slot.shared[subject] = places, TextNames(places)
        self._places: dict[Any, int] = slot.shared[subject][0]
        self._names: TextNames = slot.shared[subject][1]

    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        found = []
        for name, values in self._columns:
            with self.blaming(name, rows):
                entries = self._read(name, c.take(values, rows))
                if len(owners := self._rows_with_nan(entries)):
                    raise c.Refusal.of_nan(int(owners.min()))
            found += entries
        if not self._places:
            keys, values = (np.concatenate([part[i] for part in found]) for i in (1, 2))
            return {self.binding.input: values[np.argsort(keys)][None]}
        out = zeros((row_count(rows), len(self._places)), self._value_type)
        for owners, places, values in found:
            out[owners, places] = values
        return {self.binding.input: out}

    def unknown_entries(self, rows: Rows) -> Array:
        """Give the keys of its one column that the vocabulary lacks, such as ``city=oslo``.

        A column that is keyed by its name gives the bare texts.
        """
        ((name, values),), reader = self._columns, copy.copy(self)
        reader._places, reader._exact = {}, False  # so that it leaves out no entry
        present = positions(rows)[~c.nulls(c.take(values, rows))]
        entries = reader._readable(name, c.take(values, present))
        keys = (key for _, own, numbers in entries for key in own[numbers == numbers].tolist())
        unknown = (key for key in keys if key not in self._places)
        if self._keyed_by_name:
            return object_array(str(key).removeprefix(f"{name}=") for key in unknown)
        return object_array(unknown)

    def _readable(self, name: Hashable, cells: Any) -> list[_Entries]:
        """Read all the cells that are not refused."""
        try:
            return self._read(name, cells) if len(cells) else []
        except c.Refusal:
            halves = (cells[: len(cells) // 2], cells[len(cells) // 2 :]) if len(cells) > 1 else ()
        return [each for half in halves for each in self._readable(name, half)]

    def _rows_with_nan(self, found: list[_Entries]) -> Array:
        """Find the rows that have NaN under a key for which the model has no rule for it."""
        if (refuses := self._refuses_nan) is None or not self._places or not found:
            return np.empty(0, np.intp)
        return np.concatenate([rows[(v != v) & refuses[places]] for rows, places, v in found])

    def _read(self, name: Hashable, cells: Any) -> list[_Entries]:
        cells = c.unwrapped(cells)
        fields = [(name, cells)]
        is_struct = not isinstance(cells, np.ndarray) and pa.types.is_struct(cells.type)
        if is_struct:
            if cells.null_count:
                raise c.null_refusal(int(c.nulls(cells).argmax()))
            fields = list(zip(cells.type.names, cells.flatten(), strict=True))
        elif not self._keyed_by_name:
            return self._read_maps(name, cells)
        found = []
        for key, values in fields:
            key = int(str(key)) if self._keys.dtype != STRING and str(key).isdecimal() else key
            present = np.asarray(values.is_valid()) if is_struct else np.ones(len(cells), bool)
            owners = np.flatnonzero(present)
            keys = np.repeat(self._keys.cast(object_array([key])), len(owners))
            with c.within(present):
                found += self._cast(name, owners, keys, c.take(values, owners))
        return found

    def _read_maps(self, name: Hashable, cells: Any) -> list[_Entries]:
        plain = self._one_hot and self._places and isinstance(cells, np.ndarray)
        quick = _native.look_up_dicts(cells.tolist(), self._places) if plain else None
        if quick and not any(map(self._names.other_endings, quick[3])):
            owners, places, numbers, _ = quick
            with c.within(np.bincount(owners)):
                return [(owners, places, self._values.cast(numbers, self._exact))]
        lengths, keys, values = c.entries(cells)
        with c.within(lengths):
            owners = np.repeat(np.arange(len(lengths)), lengths)
            return self._cast(name, owners, self._keys.cast(keys), values)

    def _cast(self, name: Hashable, owners: Array, keys: Array, values: Any) -> list[_Entries]:
        if not isinstance(values, np.ndarray) and pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        text = _is_text(values) & self._one_hot
        found = []
        if text.any():
            with c.within(text):
                counts, words = _words(c.take(values, np.flatnonzero(text)))
                with c.within(counts):
                    joined = self._joined(np.repeat(keys[text], counts), words)
            found.append((np.repeat(owners[text], counts), joined, np.ones(len(joined), np.int8)))
            values = c.take(values, np.flatnonzero(~text))
        with c.within(~text):
            found.append((owners[~text], keys[~text], self._values.cast(values, self._exact)))
        return [self._known(entries) for entries in found] if self._places else found

    def _joined(self, keys: Array, words: Array) -> Array:
        if not any(map(self._names.other_endings, set(keys))):
            return np.asarray(keys + "=" + words)
        name_of, names = functools.cache(self._names.name), np.empty(len(keys), object)
        for position, pair in enumerate(zip(keys, words, strict=True)):
            try:
                names[position] = name_of(*pair)
            except c.Refusal as refusal:
                refusal.position = position
                raise
        return names

    def _known(self, entries: _Entries) -> _Entries:
        owners, keys, values = entries
        looked_up = map(self._places.get, keys.tolist(), itertools.repeat(-1))
        places = np.fromiter(looked_up, np.intp, len(keys))
        return owners[places >= 0], places[places >= 0], values[places >= 0]

    def string_columns(self) -> list[Column]:
        return self._columns

    def missing(self, rows: Rows) -> Array | None:
        found = np.zeros(row_count(rows), bool)
        if not self._keyed_by_name:
            found |= c.nulls(c.take(self._columns[0].values, rows))
        for name, values in self._columns if self._refuses_nan is not None else ():
            present = np.flatnonzero(~found)
            with self.blaming(name, own := positions(rows)[present]):
                found[present[self._rows_with_nan(self._read(name, c.take(values, own)))]] = True
        return found

    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        return {self.binding.input: zeros((count, len(self._places) or 1), self._value_type)}

    def input_shapes(self, shape: tuple[int, ...]) -> list[InputShape]:
        return [InputShape(self.binding.input, (len(self._places),), 0)] if self._places else []


def _is_text(values: Any) -> Array:
    """Mark the values that are text, or lists of text."""
    if isinstance(values, np.ndarray) and values.dtype == object:
        return np.fromiter(map(isinstance, values, itertools.repeat(_TEXT)), bool, len(values))
    present = ~c.nulls(values)
    return present & (present.any() and isinstance(c.cell(values, int(present.argmax())), _TEXT))


def _words(cells: Any) -> tuple[Array, Array]:
    """Give the number of texts in each cell, and all those texts."""
    counts = np.ones(len(cells), np.int64)
    if isinstance(cells, np.ndarray) and set(map(type, cells)) != {str}:
        cells = object_array(each if isinstance(each, c.LISTS) else [each] for each in cells)
    if c.holds_lists(cells):
        counts, elements = c.unnest(cells)
        cells = elements()
    with c.within(counts):
        return counts, StringCaster().cast(cells)
