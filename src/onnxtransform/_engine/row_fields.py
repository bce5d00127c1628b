"""How a binding casts and checks single cells, as data for native/bindings/rows/reader.h."""

from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.types import DType
from onnxtransform._execution.scheduler.rows import RowType

ARRAY_TYPES = frozenset(map(np.dtype, "?bBhHiIqQfdO"))
"""The types that a row program reads and writes."""


class NumberCell(NamedTuple):
    least: float
    greatest: float
    refused: list[float]
    rounds: bool
    """Whether a whole number may be rounded."""
    for_nan: float | None
    for_none: float | None
    """What each kind of null is fed as, or None if it is refused."""
    codes: dict[Any, float] | None = None
    unknown: float | None = None


class NumberField(NamedTuple):
    type: RowType
    array_types: frozenset[DType]
    """The arrays whose type alone shows that the input takes their numbers."""
    cells: list[NumberCell]
    """One for each column."""


class TextField(NamedTuple):
    type: RowType
    array_types: frozenset[DType]
    for_nan: str | None
    for_none: str | None
    reserved: frozenset[Any]


RowField = NumberField | TextField
