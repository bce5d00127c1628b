"""Feed inputs that are not batches of rows: constants, sequences and optionals."""

from typing import Any

import numpy as np

from onnxtransform._casters import cells as c
from onnxtransform._casters.feeders.feeder import Feeder, Slot, zeros
from onnxtransform._casters.values import cast_values, holds_refused_null
from onnxtransform._core.batch_shape import InputShape
from onnxtransform._core.columns import Piece, Rows, positions, row_count, single_columns
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import (
    Array,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
)


class ConstantFeeder(Feeder):
    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        return self.blank(row_count(rows), shape)

    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        value, axis = self.binding.value, self.binding.row_axis
        if axis is not None:
            value = np.repeat(np.expand_dims(value, axis), count, axis)
        return {self.binding.input: value}

    def input_shapes(self, shape: tuple[int, ...]) -> list[InputShape]:
        binding = self.binding
        if not isinstance(binding.value, np.ndarray):
            return []
        return [InputShape(binding.input, binding.value.shape, binding.row_axis)]


class ValueFeeder(Feeder):
    """One cell is the whole value of the input, so each row has a run of its own."""

    def __init__(self, slot: Slot, pieces: list[Piece], notices: Notices) -> None:
        super().__init__(slot, pieces, notices)
        ((self._name, self._values),) = single_columns(pieces)

    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        cells = c.take(self._values, rows)[:1]
        with self.blaming(self._name, rows):
            values = cast_values(
                self.slot.type, cells, self.binding.fill, self.on_rounded(self._name)
            )
        return {self.binding.input: values[0]}

    def missing(self, rows: Rows) -> Array | None:
        cells = (c.take(self._values, slice(row, row + 1)) for row in positions(rows).tolist())
        return np.array(
            [holds_refused_null(self.slot.type, x, self.binding.fill) for x in cells], bool
        )

    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        return {self.binding.input: _blank(self.slot.type)}


class OptionalFeeder(Feeder):
    """Feeds no value for a row whose cells are all null, and leaves other rows to ``inner``."""

    def __init__(self, inner: Feeder, pieces: list[Piece]) -> None:
        super().__init__(inner.slot, pieces, inner.notices)
        self._inner = inner
        self._columns = single_columns(pieces)
        self.ragged = inner.ragged

    def _present(self, rows: Rows) -> Array:
        nulls = [c.nulls(c.take(values, rows)) for _, values in self._columns]
        return np.asarray(~np.all(nulls, axis=0))

    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        return (
            self._inner.feed(rows, shape) if self._present(rows)[0] else {self.binding.input: None}
        )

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


def _blank(kind: ValueType) -> Any:
    match kind:
        case OptionalType(element):
            return _blank(element)
        case SequenceType(element):
            return [_blank(element)]
        case MapType(key, value):
            return {_blank(TensorType(key, ())).item(): _blank(value).item()}
        case TensorType(_, shape):
            return zeros(tuple(d if isinstance(d, int) else 1 for d in shape or ()), kind)
