"""What every feeder offers: it turns some rows of a table into the value of a model input."""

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
from onnxtransform._core.message import row_named
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import STRING, Array, TensorType, dtype_name, passed_as, required
from onnxtransform._core.value_bytes import value_bytes
from onnxtransform._engine.binding import Binding, Slot

B = TypeVar("B", bound=Binding)
PROPAGATE = "handle_missing='propagate' for a null result in such rows."


class Chunk(Protocol):
    """A part of a long row, which is fed as a row of its own."""

    @property
    def length(self) -> int: ...

    @property
    def counted(self) -> tuple[int, int] | None:
        """The start and the stop of the positions that count in this chunk, and in no other."""


class Feeder(ABC, Generic[B]):
    """Made for one call. Its methods may run on several threads at once."""

    window_rows: int | None = None
    """The most rows that ``start_window`` should be given."""
    dropped: list[int] | None = None
    """Set by the caller, to collect the rows that turn out to be unreadable as they are fed."""

    reads_files = False
    """Whether a cell may stand for something that can change during the call."""
    memory_limit: float = math.inf
    """Set by the caller, so that a cell that is far too large is never looked into."""
    make_room: Callable[[Reserve], None] | None = None
    """Set by the caller, which is told before much memory is taken to look into a cell."""

    reading = Reserve()
    """This is the most that one cell of the window took, beyond what every plan has room for."""
    window_bytes = 0
    """A window of chunks may take this much."""

    def __init__(self, binding: B, slot: Slot, notices: Notices) -> None:
        self.binding, self.slot, self.notices = binding, slot, notices

    @abstractmethod
    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        """The inputs for these rows. ``shape`` is what ragged rows have, or are padded to."""

    def feed_as(self, form: FeedForm, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        """The same, for a model that also takes the input in this form."""
        return self.feed(rows, shape)

    @abstractmethod
    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        """Made-up inputs, to try the model on when the table has no usable row."""

    def row_elements(self) -> int:
        """About how many elements a row has."""
        return 1

    def string_columns(self) -> list[Column]:
        """The columns whose strings are copied into a batch. No shape tells their size."""
        return []

    def missing(self, rows: Rows) -> Array | None:
        """Which rows hold a null that the input cannot. None if none can."""
        return None

    def window_end(self, start: int, stop: int) -> int:
        """Where a window of these rows has to end. It has at least one."""
        return min(stop, start + self.window_rows) if self.window_rows else stop

    def heaviest_row(self, total: int) -> int | None:
        """The row that is likely the largest, if that is quick to tell."""
        return None

    def bound_on_shape(self, total: int) -> list[int] | None:
        """Give a shape that none of so many rows exceeds, if that is known without reading them."""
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
        """A number per row, equal for rows that are fed alike. None if that is not known."""
        return None

    def contents(self, rows: Rows) -> list[bytes]:
        """Bytes for each row, which are equal only for rows that are fed alike."""
        axis, places = self.binding.row_axis, positions(rows)
        if self.binding.ragged:
            self.start_window(rows)
        elif axis is not None and isinstance(self.slot.type, TensorType):
            batch = np.moveaxis(self.feed(rows, ())[self.binding.input], axis, 0)
            if batch.dtype != STRING:
                return [row.tobytes() for row in batch]
            return [*map(value_bytes, batch.tolist())]
        shapes = self.shapes(rows).tolist() if self.binding.ragged else [[]] * len(places)
        return [
            value_bytes(self.feed(slice(row, row + 1), tuple(shape)))
            for row, shape in zip(places.tolist(), shapes, strict=True)
        ]

    def truncated(self, rows: Rows) -> Array | None:
        """Which rows of the window were cut short. None if none can be."""
        return None

    def count_truncated(self, count: int) -> None:
        """Add to the warning about such rows."""
        return

    def reserve(self, threads: int, budget: int) -> Reserve:
        """What feeding this window takes besides the feeds, within the budget if it can."""
        return Reserve()

    def shapes(self, rows: Rows) -> Array:
        """For a ragged feeder: each row's shape."""
        raise NotImplementedError

    def lengths(self, rows: Rows) -> Array:
        """For a feeder that pads: each row's own length."""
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
            f"Column {column!r} has {refusal.found} in " + row_named(row) + f", but model input "
            f"{self.binding.input!r} is {self.described_input()}, {refusal.because}.",
            self.null_hint(column) if refusal.is_null else refusal.hint,
            row=row,
            column=column,
        )

    def described_input(self) -> str:
        kind = required(self.slot.type)
        return dtype_name(kind.dtype) if isinstance(kind, TensorType) else str(kind)

    def null_hint(self, column: Hashable) -> str:
        return f"pass {PROPAGATE}"


def zeros(shape: tuple[int, ...], kind: TensorType) -> Array:
    return (
        np.full(shape, "", object)
        if kind.dtype == STRING
        else np.zeros(shape, passed_as(kind.dtype))
    )
