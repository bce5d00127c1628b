"""Feed a tensor whose rows differ in shape, from one column of lists or arrays."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._core.batch_shape import InputShape
from onnxtransform._core.columns import Column, Piece, Rows, object_array, single_columns
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import STRING, Array, TensorType, required
from onnxtransform._engine.binding import PaddableBinding, Slot
from onnxtransform._engine.feeder import Feeder, zeros
from onnxtransform._inputs.tabular.casters.inspection import look_at
from onnxtransform._inputs.tabular.casters.tensors import (
    TensorCells,
    conform,
    element_caster,
    measure,
)
from onnxtransform._inputs.tabular.optional import maybe_optional


@dataclass(frozen=True, eq=False, kw_only=True)
class RaggedBinding(PaddableBinding):
    kind = "ragged"

    fill: Any = None

    def feeder(self, slot: Slot, pieces: list[Piece], notices: Notices) -> Feeder[Any]:
        return maybe_optional(RaggedFeeder(self, slot, pieces, notices), pieces)


class RaggedFeeder(Feeder[RaggedBinding]):
    """Rows of one batch have the same shape, unless the binding pads their first axis."""

    def __init__(
        self, binding: RaggedBinding, slot: Slot, pieces: list[Piece], notices: Notices
    ) -> None:
        super().__init__(binding, slot, notices)
        kind = required(slot.type)
        assert isinstance(kind, TensorType)
        self._type = kind
        ((self._name, self._values),) = single_columns(pieces)
        limits = slot.limits(kind.dtype, None)
        self._caster = element_caster(kind.dtype, binding.fill, bool(limits.takes_nan.all()))
        self._exact = not (binding.allow_rounding or limits.takes_rounding.all())
        self._pads = self.binding.pad is not None

    def _measure(self, rows: Rows) -> TensorCells:
        tensors = measure(c.take(self._values, rows))
        wanted = self.binding.shape
        shapes = conform(tensors.shapes, (None, *wanted[1:]) if self._pads else wanted)
        if self._pads and wanted[0] is not None and (shapes[:, 0] > wanted[0]).any():
            position = int((shapes[:, 0] > wanted[0]).argmax())
            found, because = f"{shapes[position, 0]} items", f"which takes at most {wanted[0]}"
            raise c.Refusal(position, found, because, "shorten that cell first.")
        return TensorCells(shapes, tensors.elements)

    def shapes(self, rows: Rows) -> Array:
        with self.blaming(self._name, rows):
            shapes = self._measure(rows).shapes
        if self._pads and self.binding.shape[0] is not None:
            shapes[:, 0] = self.binding.shape[0]
        return shapes

    def lengths(self, rows: Rows) -> Array:
        return self._measure(rows).shapes[:, 0]

    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        with self.blaming(self._name, rows):
            tensors = self._measure(rows)
            flat = tensors.cast(self._caster, self._exact)
        count = len(tensors.shapes)
        if not self._pads:
            return {self.binding.input: self.place(flat.reshape(count, *shape))}
        real = np.arange(shape[0]) < tensors.shapes[:, :1]
        pad = self._caster.cast(object_array([self.binding.pad]))
        batch = np.full((count, *shape), pad[0], pad.dtype)
        batch[real] = flat.reshape(int(real.sum()), *shape[1:])
        return self._feeds(batch, real)

    def _feeds(self, batch: Array, real: Array) -> dict[str, Any]:
        feeds = {self.binding.input: self.place(batch)}
        if mask := self.binding.mask:
            feeds[mask] = self.place(real.astype(self.slot.dtype(mask)))
        return feeds

    def string_columns(self) -> list[Column]:
        return [Column(self._name, self._values)] if self._type.dtype == STRING else []

    def row_elements(self) -> int:
        return math.prod(look_at(self._values).shape or ())

    def missing(self, rows: Rows) -> Array | None:
        cells = c.take(self._values, rows)
        with self.blaming(self._name, rows):
            return c.nulls(cells) if self._caster.takes_nulls else c.nulls_inside(cells)

    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        return self._feeds(zeros((count, *shape), self._type), np.ones((count, *shape[:1]), bool))

    def input_shapes(self, shape: tuple[int, ...]) -> list[InputShape]:
        binding = self.binding
        shapes = [InputShape(binding.input, shape, binding.row_axis)]
        if binding.mask:
            shapes.append(InputShape(binding.mask, shape[:1], binding.row_axis))
        return shapes
