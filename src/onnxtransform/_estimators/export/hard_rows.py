"""Rows of X, changed to what converters get wrong: nulls, unseen categories and thresholds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.errors import short
from onnxtransform._core.types import Array
from onnxtransform._model.fields import Field
from onnxtransform._tables import Edit, with_cells

_ROWS_PER_COLUMN, _THRESHOLD_ROWS = 4, 512
UNSEEN = "a category that was not seen in fit"
_LARGEST_EDGE = 1e30  # beyond this, a threshold only sets the missing values apart


class HardRows(NamedTuple):
    data: Any
    describe: Callable[[int], str]
    """What is hard about a row."""


Maker = Callable[[Sequence[int]], HardRows]
"""Makes rows that are hard in the columns at these positions."""


def with_value(X: Any, rows: Array, fields: Sequence[Field], value: Any) -> Maker:
    """Each row has the value in one of the columns."""

    def make(positions: Sequence[int]) -> HardRows:
        count = _ROWS_PER_COLUMN if len(positions) < _THRESHOLD_ROWS else 1
        places = np.arange(count * len(positions)).reshape(-1, count)
        edits = {p: Edit(own, [value] * count) for p, own in zip(positions, places, strict=True)}
        what = value if isinstance(value, str) else short(value)
        return HardRows(
            with_cells(X, np.resize(rows, places.size), edits),
            lambda row: f"{what} in column {fields[positions[row // count]].name!r}",
        )

    return make


def on_thresholds(
    X: Any, rows: Array, fields: Sequence[Field], edges: Mapping[Field, list[Array]]
) -> Maker:
    """Each row has, in half of the columns, the last value before a threshold or the next one."""

    def make(positions: Sequence[int]) -> HardRows:
        random, edits = np.random.default_rng(0), {}
        for position in positions:
            values = _beside(fields[position], np.concatenate(edges[fields[position]]))
            places = np.flatnonzero(random.random(_THRESHOLD_ROWS) < 0.5 * bool(len(values)))
            edits[position] = Edit(places, random.choice(values, len(places)).tolist())
        data = with_cells(X, np.resize(rows, _THRESHOLD_ROWS), edits)
        return HardRows(data, lambda row: "values that lie on the thresholds of its trees")

    return make


def _beside(field: Field, edges: Array) -> Array:
    assert field.dtype is not None
    edges = edges[np.abs(edges) < _LARGEST_EDGE]
    if field.dtype.kind == "f":
        edges = edges.astype(field.dtype)
        return np.append(edges, np.nextafter(edges, np.inf))
    whole = np.append(np.floor(edges), np.floor(edges) + 1)
    limits = np.iinfo(np.uint8 if field.dtype.kind == "b" else field.dtype)
    return np.asarray(whole[(limits.min < whole + 1) & (whole < limits.max)].astype(field.dtype))


def positions_of(fields: Sequence[Field], kinds: str) -> list[int]:
    """The positions of the columns of single values whose type is of one of these kinds."""
    return [
        position
        for position, field in enumerate(fields)
        if field.place is not None and field.dtype is not None and field.dtype.kind in kinds
    ]


def passing(positions: Sequence[int], test: Callable[[Sequence[int]], bool]) -> list[int]:
    """The positions that pass a test, which is first tried on all of them at once."""
    if not positions or test(positions):
        return list(positions)
    if len(positions) == 1:
        return []
    return [position for position in positions if test([position])]
