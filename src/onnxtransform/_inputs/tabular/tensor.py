"""The binding of any number of columns, side by side, to a tensor whose rows have one shape."""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.columns import (
    Piece,
)
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import STRING, Array
from onnxtransform._engine.binding import ShapedBinding, Slot
from onnxtransform._engine.feeder import Feeder
from onnxtransform._engine.input_limits import InputLimits
from onnxtransform._engine.room import category_reserve
from onnxtransform._engine.row_fields import RowField
from onnxtransform._inputs.tabular.casting import shared_casting
from onnxtransform._inputs.tabular.optional import maybe_optional
from onnxtransform._inputs.tabular.row_field import row_field
from onnxtransform._inputs.tabular.tensor_feeder import TensorFeeder
from onnxtransform._inputs.tabular.time_feeder import TimeFeeder

_CATEGORY_BYTES = 200  # it is in a list, and in a dict with its code


@dataclass(frozen=True, eq=False, kw_only=True)
class TensorBinding(ShapedBinding):
    kind = "tensor"
    ragged = False

    widths: tuple[int, ...]
    """The number of elements that each column gives, with 0 for a column of scalars."""
    column_axis: int | None = None
    """The axis of a row along which the columns are joined, or equal runs of them if all hold
    scalars. With None they lie end to end."""
    fill: Any = None
    categories: dict[Hashable, list[Any]] | None = None
    unknown: float | None = None

    def feeder(self, slot: Slot, pieces: list[Piece], notices: Notices) -> Feeder[Any]:
        if caster := shared_casting(self, slot).times:
            return TimeFeeder(self, slot, pieces, notices, caster)
        return maybe_optional(TensorFeeder(self, slot, pieces, notices), pieces)

    def feed_all(
        self, slot: Slot, pieces: list[Piece], rows: int, notices: Notices
    ) -> dict[str, Any]:
        """One column or block whose cells all fit as they are is cast without the feeder."""
        casting = shared_casting(self, slot)
        if len(pieces) == 1 and (out := casting.at_once(pieces[0], rows)) is not None:
            return {
                self.input: out if len(casting.shape) == 1 else out.reshape(rows, *casting.shape)
            }
        return super().feed_all(slot, pieces, rows, notices)

    @classmethod
    def standing_reserve(cls, bindings: Sequence[Self], shared: dict[Any, Any]) -> Reserve:
        lists = (values for each in bindings for values in (each.categories or {}).values())
        return category_reserve(sum(map(len, lists)), _CATEGORY_BYTES)

    def without_tables(self) -> Self:
        return replace(self, categories=None)

    def cell_shape(self, width: int) -> tuple[int, ...]:
        """Give the shape of the part of a row that a column of this width fills."""
        shape, axis = tuple(size or 0 for size in self.shape), self.column_axis
        if len(self.columns) == 1:
            return shape
        if axis is None or not any(self.widths):
            return (width or 1,)
        return (*shape[:axis], (width or 1) * shape[axis] // math.prod(shape), *shape[axis + 1 :])

    def element_order(self) -> Array | None:
        """Give the permutation from columns laid end to end to a row, or None if none is needed."""
        if self.column_axis is None:
            return None
        ends = list(itertools.accumulate(width or 1 for width in self.widths))
        if any(self.widths):
            parts = np.split(np.arange(ends[-1]), ends[:-1])
            cells = [part.reshape(self.cell_shape(len(part))) for part in parts]
            order = np.concatenate(cells, self.column_axis).ravel()
        else:
            rest = [size or 0 for size in self.shape]
            groups = np.arange(ends[-1]).reshape(rest.pop(self.column_axis), *rest)
            order = np.moveaxis(groups, 0, self.column_axis).ravel()
        return None if (np.diff(order) == 1).all() else order

    def casts_to_numbers(self, slot: Slot) -> bool:
        return not self.categories and not any(self.widths) and slot.dtype(self.input) != STRING

    def limits_in_place(self, slot: Slot) -> InputLimits | None:
        casting = shared_casting(self, slot)
        plain = casting.packer and self.fill is None and len(casting.shape) == 1
        return casting.limits if plain else None

    def row_field(self, slot: Slot) -> RowField | None:
        return row_field(self, shared_casting(self, slot))

    @property
    def takes_whole_cells(self) -> bool:
        return self.widths != (0,)
