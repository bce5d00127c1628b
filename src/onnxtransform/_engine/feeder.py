"""The base class of feeders, which turn some rows of a table into the value of a model input."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from onnxtransform._cells.cells import Refusal
from onnxtransform._core.batch_shape import InputShape, Reserve
from onnxtransform._core.columns import Column, Rows, positions
from onnxtransform._core.errors import CastError
from onnxtransform._core.feed_forms import FeedForm
from onnxtransform._core.message import Message, Words, fix, row_named
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import STRING, Array, TensorType, dtype_name, passed_as, required
from onnxtransform._core.value_bytes import value_bytes
from onnxtransform._engine.binding import Binding, Slot

B = TypeVar("B", bound=Binding)
PROPAGATE = fix(handle_missing="propagate") + " for a null result in such rows."


class Chunk(Protocol):
    """A part of a long row, which is fed as a row of its own."""

    @property
    def length(self) -> int: ...

    @property
    def counted(self) -> tuple[int, int] | None:
        """The start and the stop of the positions that count in this chunk, and in no other."""


class Feeder(ABC, Generic[B]):
    """A feeder lasts for one call. Its methods may run on several threads at once."""

    window_rows: int | None = None
    """The most rows that ``start_window`` should be given."""
    dropped: list[int] | None = None
    """If the caller sets this, it collects the rows that turn out to be unreadable when fed."""

    reads_files = False
    """Whether a cell may stand for something that can change during the call."""
    memory_limit: float = math.inf
    """The caller sets this, so that a cell that is far too large is never decoded."""
    make_room: Callable[[Reserve], None] | None = None
    """The caller sets this, and is told through it before reading a cell takes much memory."""

    reading = Reserve()
    """The most memory that reading one cell of the window took, beyond what every plan allows."""
    window_bytes = 0
    """A window of chunks may take this much."""

    def __init__(self, binding: B, slot: Slot, notices: Notices) -> None:
        self.binding, self.slot, self.notices = binding, slot, notices

    @abstractmethod
    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        """Make the feeds for these rows. Ragged rows have this ``shape``, or are padded to it."""

    def feed_as(self, form: FeedForm, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        """Make the feeds for a model that also takes the input in this form."""
        return self.feed(rows, shape)

    @abstractmethod
    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        """Make up feeds, on which the model is tried when the table has no usable row."""

    def row_elements(self) -> int:
        """Estimate the number of elements in a row."""
        return 1

    def string_columns(self) -> list[Column]:
        """List the columns whose strings are copied into a batch. No shape tells their size."""
        return []

    def missing(self, rows: Rows) -> Array | None:
        """Mark the rows with a null that the input cannot hold. None means that it holds any."""
        return None

    def window_end(self, start: int, stop: int) -> int:
        """Choose where a window of these rows ends. It must have at least one row."""
        return min(stop, start + self.window_rows) if self.window_rows else stop

    def heaviest_row(self, total: int) -> int | None:
        """Find the row that is likely the largest, if that is quick to tell."""
        return None

    def bound_on_shape(self, total: int) -> list[int] | None:
        """Give a shape that none of the ``total`` rows exceeds, if that takes no reading."""
        return None

    def chunks(self, rows: Rows) -> Iterator[tuple[int, Chunk]]:
        """Give each row's chunks in turn, for a binding that may have several."""
        raise NotImplementedError

    def chunk_bytes(self, chunk: Chunk) -> int:
        raise NotImplementedError

    def start_window(self, rows: Rows) -> None:
        """Until the next window, only these rows are measured and fed."""
        return

    def identities(self, rows: Rows) -> Array | None:
        """Number the rows, so that those fed alike get one number. None means it is unknown."""
        return None

    def contents(self, rows: Rows) -> list[bytes]:
        """Give bytes for each row, which are equal only for rows that are fed alike."""
        axis, numbers = self.binding.row_axis, positions(rows)
        if self.binding.ragged:
            self.start_window(rows)
        elif axis is not None and isinstance(self.slot.type, TensorType):
            batch = np.moveaxis(self.feed(rows, ())[self.binding.input], axis, 0)
            if batch.dtype != STRING:
                return [row.tobytes() for row in batch]
            return [*map(value_bytes, batch.tolist())]
        shapes = self.shapes(rows).tolist() if self.binding.ragged else [[]] * len(numbers)
        return [
            value_bytes(self.feed(slice(row, row + 1), tuple(shape)))
            for row, shape in zip(numbers.tolist(), shapes, strict=True)
        ]

    def truncated(self, rows: Rows) -> Array | None:
        """Mark the rows that were truncated. None means that this feeder never truncates."""
        return None

    def count_truncated(self, count: int) -> None:
        """Add to the count in the warning about truncated rows."""
        return

    def reserve(self, threads: int, budget: int) -> Reserve:
        """Give the memory that this window takes besides its feeds, within ``budget`` if it can."""
        return Reserve()

    def shapes(self, rows: Rows) -> Array:
        """Give each row's shape. Only a ragged feeder is asked."""
        raise NotImplementedError

    def lengths(self, rows: Rows) -> Array:
        """Give each row's length before padding. Only a feeder that pads is asked."""
        raise NotImplementedError

    def input_shapes(self, shape: tuple[int, ...]) -> list[InputShape]:
        return []

    def place(self, batch: Array) -> Array:
        """Move the rows of ``batch`` to where the model wants them."""
        axis = self.binding.row_axis
        if axis is None:
            return batch[0, ...]
        return np.ascontiguousarray(np.moveaxis(batch, 0, axis)) if axis else batch

    @contextmanager
    def blaming(self, column: Hashable, rows: Rows) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            raise self.error(refusal, column, int(positions(rows)[refusal.position])) from None

    def error(self, refusal: Refusal, column: Hashable, row: int) -> CastError:
        return CastError(
            Message(
                f"Column {column!r} has {refusal.found} in ",
                row_named(row),
                f", but model input {self.binding.input!r} is {self.described_input()}, ",
                refusal.because + ".",
            ),
            self.null_hint(column) if refusal.is_null else refusal.hint,
            row=row,
            column=column,
        )

    def described_input(self) -> str:
        kind = required(self.slot.type)
        return dtype_name(kind.dtype) if isinstance(kind, TensorType) else str(kind)

    def null_hint(self, column: Hashable) -> Words:
        return "pass " + PROPAGATE


def zeros(shape: tuple[int, ...], kind: TensorType) -> Array:
    return (
        np.full(shape, "", object)
        if kind.dtype == STRING
        else np.zeros(shape, passed_as(kind.dtype))
    )
