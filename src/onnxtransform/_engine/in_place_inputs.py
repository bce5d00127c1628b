"""Find the columns of a table that a native step can read where they lie."""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from onnxtransform import _native
from onnxtransform._core.columns import Block, Piece, has_tiny_chunks
from onnxtransform._core.feed_forms import TableRows
from onnxtransform._core.types import Array, DType
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.feeds import InputLayout
from onnxtransform._execution.scheduler.step import Program
from onnxtransform._tables import Table

_NUMBERS = [np.dtype(code) for code in "?bBhHiIqQfd"]
_ARROW_NUMBERS = {pa.from_numpy_dtype(each).id: each for each in _NUMBERS[1:]}


class Viewed(NamedTuple):
    """The columns of one table that a step reads in place."""

    columns: _native.Columns
    inputs: Sequence[str]
    others: InputLayout
    """The layout of the inputs that still need a feeder."""
    is_whole: bool
    """Whether these are all the inputs that the program can read in place."""

    def feeds(self, start: int, rows: int, results: dict[str, Array]) -> dict[str, Any]:
        return dict.fromkeys(self.inputs, TableRows(self.columns, start, rows, results))


class _Column(NamedTuple):
    input: str
    held: frozenset[DType]
    """The types in which it may be read in place."""
    position: int
    """Its position in the table."""
    place: int
    """Its place among the step's columns."""
    least: float
    greatest: float
    takes_nan: bool


def _columns(layout: InputLayout, program: Program, index: ColumnIndex) -> Iterator[_Column]:
    for binding, (slot, _), _, _ in layout.inputs:
        places = program.in_place.get(binding.input)
        limits = binding.limits_in_place(slot) if places else None
        if places and limits and len(intervals := limits.intervals() or []) == len(places):
            dtype, positions = slot.dtype(binding.input), index.positions(binding.columns)
            held = frozenset([dtype]) if limits.float_width else _held_by(dtype)
            if limits.float_width and limits.float_width.integers:
                held |= _held_by(dtype) & {np.dtype(limits.float_width.integers)}
            for position, place, interval in zip(positions, places, intervals, strict=True):
                yield _Column(binding.input, held, position, place, *interval)


class InPlaceInputs:
    """Where a program's inputs lie in the tables that have one list of columns."""

    def __init__(self, layout: InputLayout, program: Program, index: ColumnIndex) -> None:
        self._layout, self._possible = layout, len(program.in_place)
        found = sorted(_columns(layout, program, index), key=lambda each: each.position)
        positions = [each.position for each in found]
        span = range(positions[0], positions[-1] + 1) if found else range(0)
        self._positions: Sequence[int] = span if positions == list(span) else positions
        self._names, self._held = [each.input for each in found], [each.held for each in found]
        self._held_by_all = frozenset(_NUMBERS).intersection(*self._held)
        self._places = np.array([each.place for each in found], np.int64)
        least, greatest = [each.least for each in found], [each.greatest for each in found]
        self._bounds = _native.Bounds(least, greatest, [each.takes_nan for each in found], [])
        self._all = self._without(set())

    def _without(self, fed: set[str]) -> tuple[list[str], InputLayout, bool]:
        names, others = (
            dict.fromkeys(n for n in self._names if n not in fed),
            copy.copy(self._layout),
        )
        others.inputs = [each for each in others.inputs if each[0].input not in names]
        return list(names), others, len(names) == self._possible

    def view(self, table: Table) -> Viewed:
        pieces, first, fed = [], 0, set[str]()
        for piece in table.select_numbers(self._positions) if self._positions else ():
            stop = first + (len(piece.names) if isinstance(piece, Block) else 1)
            chunks = _chunks(piece)
            dtype = chunks[0].dtype if chunks else None
            if chunks and (
                dtype in self._held_by_all or all(dtype in each for each in self._held[first:stop])
            ):
                pieces.append((first, chunks))
            else:
                fed.update(self._names[first:stop])
            first = stop
        columns = _native.Columns(pieces, self._places, self._bounds)
        return Viewed(columns, *(self._without(fed) if fed else self._all))


@functools.cache
def _held_by(dtype: DType) -> frozenset[DType]:
    """The types of the columns whose every number an input of this type takes."""
    return frozenset(each for each in _NUMBERS if np.can_cast(each, dtype))


def _chunks(piece: Piece) -> list[Array] | None:
    """View a piece that has no nulls, if its cells may be numbers."""
    values = piece.values
    if type(values) is np.ndarray:
        return (
            [values]
            if values.ndim == 1 + (isinstance(piece, Block)) and values.flags.aligned
            else None
        )
    if not isinstance(values, pa.ChunkedArray) or values.null_count or has_tiny_chunks(values):
        return None
    if (dtype := _ARROW_NUMBERS.get(values.type.id)) is None:
        return None
    return [
        np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
        for chunk in values.chunks
        if len(chunk)
    ]
