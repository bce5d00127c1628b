"""Refuse a number that an export would take for a null."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._core.columns import Block, Column, Piece, Rows, single_columns
from onnxtransform._core.types import FLOAT64
from onnxtransform._inputs.tabular.casters.numbers import NumberCaster

_DOUBLES = NumberCaster(FLOAT64, takes_categories=True)


def scalar_columns(pieces: Iterable[Piece], rows: Rows) -> Iterator[Column]:
    """Give these rows of each column that holds single values."""
    for piece in pieces:
        if isinstance(piece, Block):
            yield from single_columns([Block(piece.names, piece.values[rows])])
        elif not c.holds_lists(cells := c.take(piece.values, rows)):
            yield Column(piece.name, cells)


def refuse_markers(cells: Any, markers: Sequence[int]) -> None:
    """The markers are neighbours, and a double holds them exactly."""
    values = _DOUBLES.cast(cells)
    if len(found := np.flatnonzero((markers[0] <= values) & (values <= markers[-1]))):
        raise c.Refusal.of_marker(int(found[0]), int(values[found[0]]))
