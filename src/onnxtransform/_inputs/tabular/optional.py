"""Feed an optional tensor, which has no value in a row whose cells are all null."""

from typing import Any

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._core.batch_shape import InputShape
from onnxtransform._core.columns import Column, Piece, Rows, positions, single_columns
from onnxtransform._core.types import Array, OptionalType
from onnxtransform._engine.binding import ShapedBinding
from onnxtransform._engine.feeder import Feeder


def maybe_optional(feeder: Feeder[Any], pieces: list[Piece]) -> Feeder[Any]:
    return OptionalFeeder(feeder, pieces) if isinstance(feeder.slot.type, OptionalType) else feeder


class OptionalFeeder(Feeder[ShapedBinding]):
    """Feeds None for a row of nulls, and hands the other rows to ``inner``."""

    def __init__(self, inner: Feeder[Any], pieces: list[Piece]) -> None:
        super().__init__(inner.binding, inner.slot, inner.notices)
        self._inner = inner
        self._columns = single_columns(pieces)

    def _present(self, rows: Rows) -> Array:
        nulls = [c.nulls(c.take(values, rows)) for _, values in self._columns]
        return np.asarray(~np.all(nulls, axis=0))

    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        return (
            self._inner.feed(rows, shape) if self._present(rows)[0] else {self.binding.input: None}
        )

    def string_columns(self) -> list[Column]:
        return self._inner.string_columns()

    def missing(self, rows: Rows) -> Array | None:
        missing = self._inner.missing(rows)
        return None if missing is None else missing & self._present(rows)

    def shapes(self, rows: Rows) -> Array:
        present = self._present(rows)
        shapes = np.tile([size or 1 for size in self.binding.shape], (len(present), 1))
        if present.any():
            shapes[present] = self._inner.shapes(positions(rows)[present])
        return shapes

    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        return self._inner.blank(count, shape)

    def input_shapes(self, shape: tuple[int, ...]) -> list[InputShape]:
        return self._inner.input_shapes(shape)
