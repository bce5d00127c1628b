"""An input that is a sequence or a map, and takes one whole cell in each run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._core.columns import Column, Piece, Rows, positions, single_columns
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import (
    Array,
    DType,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
)
from onnxtransform._engine.binding import Binding, Slot
from onnxtransform._engine.feeder import Feeder, zeros
from onnxtransform._inputs.tabular.casters.values import cast_values, holds_refused_null


@dataclass(frozen=True, eq=False, kw_only=True)
class ValueBinding(Binding):
    kind = "value"

    fill: Any = None

    def feeder(self, slot: Slot, pieces: list[Piece], notices: Notices) -> "ValueFeeder":
        return ValueFeeder(self, slot, pieces, notices)


class ValueFeeder(Feeder[ValueBinding]):
    def __init__(
        self, binding: ValueBinding, slot: Slot, pieces: list[Piece], notices: Notices
    ) -> None:
        super().__init__(binding, slot, notices)
        ((self._name, self._values),) = single_columns(pieces)
        limits = slot.limits(_element_type(slot.type), None)
        self._exact = not (binding.allow_rounding or limits.takes_rounding.all())

    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        cells = c.take(self._values, rows)[:1]
        with self.blaming(self._name, rows):
            values = cast_values(self.slot.type, cells, self.binding.fill, self._exact)
        return {self.binding.input: values[0]}

    def string_columns(self) -> list[Column]:
        return [Column(self._name, self._values)]

    def missing(self, rows: Rows) -> Array | None:
        cells = (c.take(self._values, slice(row, row + 1)) for row in positions(rows).tolist())
        return np.array(
            [holds_refused_null(self.slot.type, x, self.binding.fill) for x in cells], bool
        )

    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        return {self.binding.input: _blank(self.slot.type)}


def _element_type(kind: ValueType) -> DType:
    while not isinstance(kind, TensorType):
        kind = kind.value if isinstance(kind, MapType) else kind.element
    return kind.dtype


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
