"""Build the casters of a tensor binding once, and cast a few plain rows without a feeder."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxtransform import _native
from onnxtransform._cells.strings import StringCaster
from onnxtransform._core.types import STRING, Array, TensorType, required
from onnxtransform._engine.binding import Slot
from onnxtransform._inputs.tabular.casters.categories import CategoryCodes
from onnxtransform._inputs.tabular.casters.numbers import NumberCaster, is_packable
from onnxtransform._inputs.tabular.casters.tensors import ElementCaster

if TYPE_CHECKING:
    from onnxtransform._inputs.tabular.tensor import TensorBinding


class Casting:
    """The casters and limits that all feeders of one binding share, whatever the table."""

    def __init__(self, binding: "TensorBinding", slot: Slot) -> None:
        kind = required(slot.type)
        assert isinstance(kind, TensorType)
        fills = slot.nulls if slot.nulls and binding.fill is None else (binding.fill, binding.fill)
        self.type = kind
        self.caster: ElementCaster = (
            StringCaster(*fills)
            if kind.dtype == STRING
            else NumberCaster(kind.dtype, *fills, takes_categories=slot.takes_categories)
        )
        self.shape = tuple(size or 0 for size in binding.shape)
        self.width = math.prod(self.shape)
        self.limits = slot.limits(kind.dtype, self.width)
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
        rearranged = binding.row_axis != 0 or self.order is not None or any(binding.widths)
        if rearranged or kind is not slot.type or self.categories:
            return
        if isinstance(self.caster, StringCaster):
            self._texts = self.caster
        elif self.caster.packed == kind.dtype:
            self.packer = self.caster.packer(self.width)

    def at_once(self, values: Any, rows: int) -> Array | None:
        """Cast a few rows to a matrix, or give None if they need the feeder."""
        if self._texts:
            return self._texts.cast_plain(values)
        if not self.packer or not is_packable(values):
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
