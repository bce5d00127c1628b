"""The counts for one column, in memory that does not grow with the table."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._cells import cells as c
from onnxtransform._core.columns import object_array
from onnxtransform._core.csv_text import CsvText
from onnxtransform._core.errors import short
from onnxtransform._core.types import Array

SHOWN = 5
_COUNTERS = 1024
_LONGEST = 200


@dataclass
class Tally:
    """The counts are exact. The commonest values come from a summary after Misra and Gries.

    Its weights are the counts themselves for up to 1,024 distinct values. With more, each falls
    short by at most 1/1,025 of all unknown values.
    """

    nulls: int = 0
    unknown: int | None = 0
    """None if it cannot be known."""
    weights: dict[Hashable, int] = field(default_factory=dict)

    def add_unknown(self, cells: Any) -> None:
        if self.unknown is None or not len(cells):
            return
        values, places = distinct(cells)
        counts = np.bincount(places[places >= 0], minlength=len(values))
        order = np.argsort(-counts, kind="stable")[: _COUNTERS + 1]
        floor = counts[order[-1]] if len(order) > _COUNTERS else 0
        order = np.sort(order[:_COUNTERS][counts[order[:_COUNTERS]] > 0])
        kept = c.unwrapped(c.take(values, order))
        plain = kept.tolist() if isinstance(kept, np.ndarray) else kept.to_pylist()
        self._add(
            len(cells), zip(map(_as_key, plain), (counts[order] - floor).tolist(), strict=True)
        )

    def give_up(self) -> None:
        self.unknown, self.weights = None, {}

    def merge(self, other: "Tally") -> None:
        self.nulls += other.nulls
        if other.unknown is None:
            self.give_up()
        else:
            self._add(other.unknown, other.weights.items())

    def commonest(self) -> list[Hashable]:
        return [value for value, _ in self._ranked()[:SHOWN]]

    def _add(self, count: int, weights: Iterable[tuple[Hashable, int]]) -> None:
        if self.unknown is None:
            return
        self.unknown += count
        for value, weight in weights:
            self.weights[value] = self.weights.get(value, 0) + weight
        if len(self.weights) > _COUNTERS:
            ranked = self._ranked()
            floor = ranked[_COUNTERS][1]
            self.weights = {value: weight - floor for value, weight in ranked[:_COUNTERS]}

    def _ranked(self) -> list[tuple[Hashable, int]]:
        return sorted(self.weights.items(), key=lambda pair: -pair[1])


def _as_key(value: Any) -> Hashable:
    """A long text is cut, and a list or a dict is described."""
    if isinstance(value, str):
        return value if len(value) <= _LONGEST else value[:_LONGEST] + "..."
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        return _as_key(value.item())
    is_small = isinstance(value, Hashable) and not hasattr(value, "__len__")
    return value if is_small else short(value)


def distinct(cells: Any) -> tuple[Any, Array]:
    """Give some values as cells, and each cell's place among them. That of a null may be -1.

    Cells of a type that cannot be hashed are their own values.
    """
    if isinstance(kind := getattr(cells, "type", None), CsvText):
        values, places = distinct(cells.storage)
        return pa.ExtensionArray.from_storage(kind, values), places
    cells = c.unwrapped(cells)
    try:
        if isinstance(cells, np.ndarray) and (cells.ndim > 1 or cells.dtype.kind not in "biuf"):
            return _distinct_objects(cells)
        coded = pa.array(cells) if isinstance(cells, np.ndarray) else cells
        if pa.types.is_dictionary(coded.type) and len(coded.dictionary) > len(coded):
            coded = coded.dictionary_decode()
        coded = coded if pa.types.is_dictionary(coded.type) else coded.dictionary_encode()
    except (TypeError, pa.ArrowNotImplementedError):
        return cells, np.arange(len(cells))
    places = coded.indices.cast(pa.int64()).fill_null(-1) if coded.null_count else coded.indices
    return coded.dictionary, places.to_numpy().astype(np.intp)


def _distinct_objects(cells: Array) -> tuple[Array, Array]:
    if cells.ndim > 1 or cells.dtype.kind not in "OUST":
        raise TypeError
    listed = cells.tolist()
    places = {value: place for place, value in enumerate(dict.fromkeys(listed))}
    return object_array(places), np.fromiter(map(places.__getitem__, listed), np.intp, len(listed))
