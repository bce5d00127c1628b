"""An input that gets the same value in every run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform._core.batch_shape import InputShape
from onnxtransform._core.columns import Piece, Rows, row_count
from onnxtransform._core.errors import short
from onnxtransform._core.notices import Notices
from onnxtransform._engine.binding import Binding, Slot
from onnxtransform._engine.feeder import Feeder


@dataclass(frozen=True, eq=False, kw_only=True)
class ConstantBinding(Binding):
    """With a ``row_axis``, the value is repeated for each row."""

    kind = "constant"
    free_of_cells = True

    value: Any

    def feeder(self, slot: Slot, pieces: list[Piece], notices: Notices) -> "ConstantFeeder":
        return ConstantFeeder(self, slot, notices)

    @property
    def constant(self) -> Any:
        return self.value

    def sources(self) -> dict[str, str]:
        return {self.input: f"the constant {short(self.value)}"}


class ConstantFeeder(Feeder[ConstantBinding]):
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
