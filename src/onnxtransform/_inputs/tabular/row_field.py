"""Describe a tensor binding to the native reader of rows. Its own casters say what a null gives."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxtransform._cells.cells import Refusal
from onnxtransform._cells.strings import StringCaster
from onnxtransform._core.columns import Block, object_array
from onnxtransform._core.types import FLOAT64, STRING, DType
from onnxtransform._engine.row_fields import (
    ARRAY_TYPES,
    NumberCell,
    NumberField,
    RowField,
    TextField,
)
from onnxtransform._execution.scheduler.rows import RowType
from onnxtransform._inputs.tabular.casting import Casting
from onnxtransform._inputs.tabular.widths import has_width

if TYPE_CHECKING:
    from onnxtransform._inputs.tabular.tensor import TensorBinding

_EXACT_INTEGERS = 2**53


def row_field(binding: "TensorBinding", casting: Casting) -> RowField | None:
    kind = RowType(casting.type.dtype, casting.shape)
    if not casting.is_plain or kind.dtype not in ARRAY_TYPES:
        return None
    nulls = [_fed_for(null, casting) for null in (math.nan, None)]
    if isinstance(casting.caster, StringCaster):
        if casting.categories:
            return None
        return TextField(kind, frozenset([STRING]), nulls[0], nulls[1], casting.caster.reserved)
    if any(isinstance(each, int) and abs(each) >= _EXACT_INTEGERS for each in nulls):
        return None
    limits, cells = casting.limits, []
    for place, column in enumerate(binding.columns):
        for_nan, for_none = (
            float(each) if each is not None and limits.takes(place, each) else None
            for each in nulls
        )
        cell = NumberCell(*limits.numbers(place), bool(casting.rounds[place]), for_nan, for_none)
        if categories := casting.categories.get(column):
            unknown = None if binding.unknown is None else float(binding.unknown)
            cell = cell._replace(codes=categories.codes, unknown=unknown)
        cells.append(cell)
    return NumberField(kind, frozenset(t for t in ARRAY_TYPES if _has_width(t, casting)), cells)


def _fed_for(null: float | None, casting: Casting) -> Any:
    try:
        return casting.caster.cast(object_array([null])).tolist()[0]
    except Refusal:
        return None


def _has_width(dtype: DType, casting: Casting) -> bool:
    """The only objects that are read by position are doubles and 64-bit integers."""
    width, values = (
        casting.limits.float_width,
        np.empty((0, 0), FLOAT64 if dtype == STRING else dtype),
    )
    return not width or has_width(Block([], values), width)
