"""Build the casters of a tensor binding once, and cast a few plain rows without a feeder."""

import math
from typing import TYPE_CHECKING

import numpy as np

from onnxtransform import _native
from onnxtransform._cells.strings import StringCaster
from onnxtransform._core.columns import NaColumn, Piece
from onnxtransform._core.types import STRING, Array, TensorType, required
from onnxtransform._engine.binding import Slot
from onnxtransform._inputs.tabular.casters.categories import CategoryCodes
from onnxtransform._inputs.tabular.casters.numbers import NumberCaster, is_packable
from onnxtransform._inputs.tabular.casters.tensors import ElementCaster
from onnxtransform._inputs.tabular.casters.times import TimeCaster
from onnxtransform._inputs.tabular.widths import has_width

if TYPE_CHECKING:
    from onnxtransform._inputs.tabular.tensor import TensorBinding


class Casting:
    """The casters and limits that all feeders of one binding share, whatever the table."""

    def __init__(self, binding: "TensorBinding", slot: Slot) -> None:
        kind = required(slot.type)
        assert isinstance(kind, TensorType)
        fills = slot.nulls if slot.nulls and binding.fill is None else (binding.fill, binding.fill)
        self.type = kind
        self.shape = tuple(size or 0 for size in binding.shape)
        self.width = math.prod(self.shape)
        self.limits = slot.limits(kind.dtype, self.width)
        takes_na = self.limits.takes_na or binding.fill is not None
        self.caster: ElementCaster = (
            StringCaster(*fills)
            if kind.dtype == STRING
            else NumberCaster(
                kind.dtype, *fills, takes_categories=slot.takes_categories, takes_na=takes_na
            )
        )
        self.na_caster = self.caster
        """The caster for a column whose nulls are pd.NA."""
        is_own = binding.fill is None and not binding.categories
        self.markers = sorted(m for m in self.limits.reserved if isinstance(m, int) and is_own)
        """The integers that the model takes for a null."""
        if kind.dtype == STRING and slot.nulls and binding.fill is None:
            na, reserved = self.limits.for_na, self.limits.reserved
            self.caster = StringCaster.of_markers(*slot.nulls, na, reserved)
            self.na_caster = StringCaster.of_markers(na, na, na, reserved)
        self.rounds = self.limits.takes_rounding | binding.allow_rounding
        """For each value of the columns side by side, whether a whole number may be rounded."""
        self.categories = {
            name: CategoryCodes(values, binding.unknown)
            for name, values in (binding.categories or {}).items()
        }
        self.order = binding.element_order()
        if self.order is not None:
            self.rounds = self.rounds[np.argsort(self.order)]
        self.takes_blocks = binding.casts_to_numbers(slot)
        self.packer: _native.Packer | None = None
        """This is set if the input is just a block of numbers, cast by the packer."""
        self._texts: StringCaster | None = None
        """This is set if the input is just a column of strings."""
        self.times = self.limits.time and TimeCaster(self.limits.time, self.limits.own_unit)
        """This is set if the input takes dates or durations."""
        rearranged = binding.row_axis != 0 or self.order is not None or any(binding.widths)
        self.is_plain = not (rearranged or kind is not slot.type or self.times)
        """Whether each cell becomes one element of a row, in the order of the columns."""
        if not self.is_plain or self.categories:
            return
        if isinstance(self.caster, StringCaster):
            self._texts = self.caster
        elif self.caster.packed == kind.dtype:
            self.packer = self.caster.packer(self.width)

    def at_once(self, piece: Piece, rows: int) -> Array | None:
        """Cast a few rows to a matrix, or give None if they need the feeder."""
        values = piece.values
        if self._texts:
            needs_na = isinstance(piece, NaColumn) and values.null_count
            return None if needs_na else self._texts.cast_plain(values)
        if not self.packer or not is_packable(values):
            return None
        if (width := self.limits.float_width) and not has_width(piece, width):
            return None
        if self.markers and not self.limits.reserved.isdisjoint(values.ravel().tolist()):
            return None
        if values.ndim == 1:
            values = values[:, None]
        out = np.empty((rows, self.width), self.type.dtype)
        if values.shape != out.shape or not self.packer.pack_matrix(values, out):
            return None
        return None if self.limits.first_outside(out) else out


def shared_casting(binding: "TensorBinding", slot: Slot) -> Casting:
    if (casting := slot.shared.get(key := (binding, slot.nulls))) is None:
        casting = slot.shared[key] = Casting(binding, slot)
    return casting
