"""pandas frames and series."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from onnxtransform._core.columns import (
    Block,
    Column,
    NaColumn,
    Piece,
    joined_chunks,
    single_columns,
)
from onnxtransform._tables import pandas_blocks
from onnxtransform._tables.conversions import as_chunked, to_objects
from onnxtransform._tables.table import Table, runs

try:
    from pandas.api.internals import create_dataframe_from_blocks
except ImportError:  # pandas 2
    create_dataframe_from_blocks = None


class PandasTable(Table):
    has_two_nulls = True

    def __init__(self, data: Any) -> None:
        if isinstance(data, pd.Series):
            self.named = data.name is not None
            data = data.to_frame()
        self.data = data
        self.rows = len(data.index)
        self.names = _names(data.columns) if self.named else [0]
        self._matrix = pandas_blocks.numeric_matrix(data) if pandas_blocks.READABLE else None

    def select_numbers(self, positions: Sequence[int]) -> list[Piece]:
        """Dates without a zone are read where they lie, since Arrow would first look for NaT."""
        if len(positions) == 1 and self._matrix is None and pandas_blocks.READABLE:
            array = pandas_blocks.column(self.data, positions[0])
            is_time = isinstance(array.dtype, np.dtype) and array.dtype.kind in "mM"
            return [_column(self.names[positions[0]], np.asarray(array) if is_time else array)]
        return self.select(positions)

    def select(self, positions: Sequence[int]) -> list[Piece]:
        if not pandas_blocks.READABLE:
            return [_column(self.names[i], _public_array(self.data, i)) for i in positions]
        if (matrix := self._matrix) is not None:
            return [Block(self.names[run], matrix[:, run]) for run in runs(positions)]
        return [_column(self.names[i], pandas_blocks.column(self.data, i)) for i in positions]

    def assemble(self, keep: Sequence[int], results: list[Piece]) -> Any:
        frame = _frame(results, self.data.index)
        return pd.concat([self.data.iloc[:, list(keep)], frame], axis=1) if keep else frame

    @staticmethod
    def build(pieces: list[Piece], like: Table) -> Any:
        return _frame(
            pieces, like.data.index if isinstance(like, PandasTable) else pd.RangeIndex(like.rows)
        )


_last_names: tuple[Any, list[Hashable]] = (None, [])


def _names(columns: Any) -> list[Hashable]:
    """Slices of one frame share its immutable index of columns, so the last one is remembered."""
    global _last_names
    seen, names = _last_names
    if seen is not columns:
        names = np.asarray(columns, dtype=object).tolist()
        _last_names = columns, names
    return names


def _public_array(frame: Any, position: int) -> Any:
    series = frame.iloc[:, position]
    plain = isinstance(series.dtype, np.dtype) and series.dtype.kind not in "mM"
    return series.to_numpy() if plain else series.array


def _column(name: Hashable, array: Any) -> Column:
    """To scikit-learn, ``pd.NA`` is not the same null as NaN."""
    if isinstance(array, np.ndarray):
        return Column(name, array)
    values, kind = _values(array), getattr(array, "categories", array).dtype
    is_na = getattr(kind, "na_value", None) is pd.NA and not isinstance(values, np.ndarray)
    return NaColumn(name, values) if is_na else Column(name, values)


def _values(array: Any) -> Any:
    """Extension arrays go through Arrow, which keeps nulls and exact integers."""
    if isinstance(array, np.ndarray):
        return array
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return as_chunked(array.__arrow_array__())
    if isinstance(array.dtype, pd.SparseDtype):
        return np.asarray(array)
    if isinstance(getattr(array, "categories", None), pd.PeriodIndex | pd.IntervalIndex):
        return np.asarray(array, dtype=object)  # Arrow would keep only their bare numbers
    try:
        return as_chunked(pa.array(array))
    except (pa.ArrowException, TypeError):
        return np.asarray(array, dtype=object)


@functools.lru_cache(maxsize=16)
def _labels(names: tuple[Hashable, ...]) -> Any:
    return pd.Index(names)


def _frame(pieces: list[Piece], index: Any) -> Any:
    names: list[Hashable] = []
    blocks: list[tuple[Any, Any]] = []
    for piece in pieces:
        if isinstance(piece, Block) and type(piece.values) is np.ndarray:
            blocks.append((piece.values.T, np.arange(len(names), len(names) + len(piece.names))))
            names += piece.names
            continue
        for name, values in single_columns([piece]):
            array = _array(values)
            blocks.append((array[None] if isinstance(array, np.ndarray) else array, [len(names)]))
            names.append(name)
    labels = _labels(tuple(names)).view()
    if create_dataframe_from_blocks:
        placed = [(values, np.asarray(places)) for values, places in blocks]
        return create_dataframe_from_blocks(placed, index.view(), labels)
    parts = [pd.DataFrame(values.T, copy=False) for values, _ in blocks]
    return (
        pd.concat(parts, axis=1, copy=False)
        .set_axis(labels, axis=1, copy=False)
        .set_axis(index.view(), copy=False)
    )


def _array(values: Any) -> Any:
    """A column as pandas holds it. Integers and booleans that may be null become nullable."""
    if isinstance(values, np.ma.MaskedArray):
        values = pa.array(values)
    if isinstance(values, np.ndarray):
        return values if values.ndim == 1 and values.dtype.kind in "biufO" else to_objects(values)
    kind = values.type
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        return to_objects(values)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        nullable = pd.array(np.empty(0, kind.to_pandas_dtype())).dtype
        return nullable.__from_arrow__(values)
    series = (
        joined_chunks(as_chunked(values)) if pa.types.is_dictionary(kind) else values
    ).to_pandas()
    return series.to_numpy(copy=True) if isinstance(series.dtype, np.dtype) else series.array
