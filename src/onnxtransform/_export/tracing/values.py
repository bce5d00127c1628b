"""What a trace knows of a table: the real one for a sample, and what each column is made of."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform._core.types import STRING, DType
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.columns.column import Column

_NO_TYPE = np.dtype("V")


def pandas() -> Any:
    """A trace that meets one of its objects finds it imported."""
    return sys.modules["pandas"]


@dataclass(eq=False)
class Traced:
    """A frame, a series, or an array of one or two axes. The first axis runs over the rows."""

    real: Any
    """What the code itself has here for the sample. It gives the names and the types."""
    columns: list[Column]
    mask: Column | None = None
    """The rows that the code picked, to write them back. ``real`` still has all rows."""
    is_stale: bool = False
    """Whether a write to another table may have changed it."""
    has_any_columns: bool = False
    """Whether it would also hold any further columns of a later table, in that table's order."""

    @property
    def is_array(self) -> bool:
        return isinstance(self.real, np.ndarray)

    @property
    def is_frame(self) -> bool:
        return hasattr(type(self.real), "columns")

    @property
    def is_vector(self) -> bool:
        return bool(self.real.ndim == 1)

    @property
    def types(self) -> list[Any]:
        return types_of(self.real)

    def at(self, place: int) -> "Traced":
        """One of its columns."""
        cells = self.real if self.is_vector else getattr(self.real, "iloc", self.real)[:, place]
        return Traced(cells, [self.columns[place]], self.mask)


class RowCount:
    """The number of rows, which may only give a new table its shape."""

    def __repr__(self) -> str:
        return "the number of rows"


@dataclass(eq=False)
class RowIndex:
    """The index of a pandas table, which may only be given to another one."""

    real: Any

    def __repr__(self) -> str:
        return "the index"


def types_of(real: Any) -> list[Any]:
    if hasattr(type(real), "columns"):
        return list(real.dtypes)
    return [real.dtype] * (1 if real.ndim == 1 else int(real.shape[1]))


def is_category(dtype: Any) -> bool:
    return getattr(dtype, "name", None) == "category"


def has_na(dtype: Any) -> bool:
    """Whether its null is pd.NA, with which a comparison is neither true nor false."""
    return type(getattr(dtype, "na_value", None)).__name__ == "NAType"


def plain_type(dtype: Any) -> DType:
    """NumPy's type for the values of one of pandas', with ``STRING`` for text and for objects."""
    if is_category(dtype):
        return plain_type(dtype.categories.dtype)
    if dtype.kind in "OUT":
        return STRING
    if dtype.kind in "mM":
        return np.dtype(f"{dtype.kind}8")
    plain = getattr(dtype, "numpy_dtype", dtype)
    return plain if isinstance(plain, np.dtype) else _NO_TYPE


def converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Convert all that is inside plain lists, tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)(converted(each, convert) for each in value)
    if type(value) is dict:
        return {key: converted(each, convert) for key, each in value.items()}
    return convert(value)


def leaves(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple, dict):
        for each in value.values() if type(value) is dict else value:
            yield from leaves(each)
    else:
        yield value


def readable(table: Traced, any_nulls: bool = False, objects: bool = False) -> list[Column]:
    """The columns of a table that code computes with.

    Numbers as ``objects`` follow Python's rules, and pd.NA its own, which ``any_nulls`` accepts.
    """
    for column, dtype in zip(table.columns, table.types, strict=True):
        name, plain = repr(column.name), plain_type(dtype)
        if column.dtype == _NO_TYPE or plain == _NO_TYPE:
            raise Declined(f"column {name} is of a type that no tensor holds")
        if plain == STRING and not column.is_text and not objects:
            raise Declined(
                f"it computes with column {name} as Python's objects",
                "convert that with astype(float) or pd.to_datetime first",
            )
        if (has_na(dtype) and not any_nulls) or type(dtype).__name__ == "ArrowDtype":
            raise Declined(
                f"column {name} is of the type {dtype}, whose null has rules of its own",
                "convert that to one of NumPy's types first",
            )
        if column.is_time and table.is_array:
            raise Declined(f"it computes with the dates of column {name} in an array")
    return table.columns
