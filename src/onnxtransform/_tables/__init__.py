"""An adapter per table library: columns out, and a table of the same kind back."""

import sys
from collections.abc import Mapping
from typing import Any

import pandas as pd

from onnxtransform._core.errors import SchemaError
from onnxtransform._tables.arrow_table import ArrowTable
from onnxtransform._tables.edits import Edit, can_edit, with_cells
from onnxtransform._tables.lazy.arrow_dataset import ArrowDataset
from onnxtransform._tables.lazy.arrow_stream import ArrowStream
from onnxtransform._tables.lazy.dask_frame import DaskFrame
from onnxtransform._tables.lazy.duckdb_relation import DuckDbRelation
from onnxtransform._tables.lazy.polars_frame import PolarsFrame
from onnxtransform._tables.lazy.spark_frame import SparkFrame
from onnxtransform._tables.lazy.table import LazyTable, Worker
from onnxtransform._tables.numpy_table import read_array, to_matrix
from onnxtransform._tables.pandas_table import PandasTable, as_row, frame_of_records
from onnxtransform._tables.polars_table import PolarsTable
from onnxtransform._tables.table import Table

__all__ = [
    "LIBRARIES",
    "Edit",
    "LazyTable",
    "Table",
    "Worker",
    "as_row",
    "can_edit",
    "check_in_memory",
    "first_rows",
    "frame_of_records",
    "read_lazy",
    "read_table",
    "to_matrix",
    "with_cells",
]

LIBRARIES: dict[str, type[Table]] = {"pandas": PandasTable, "polars": PolarsTable}
"""What ``set_output`` can ask for."""

# A module, its classes, and their adapter. A module that was never imported has made no table.
_IN_MEMORY: list[tuple[str, tuple[str, ...], Any]] = [
    ("pandas", ("DataFrame", "Series"), PandasTable),
    ("pyarrow", ("Table", "RecordBatch", "Array", "ChunkedArray"), ArrowTable),
    ("polars", ("DataFrame", "Series"), PolarsTable),
]
_LAZY: list[tuple[str, tuple[str, ...], Any]] = [
    ("pyarrow.dataset", ("Dataset",), ArrowDataset),
    ("duckdb", ("DuckDBPyRelation",), DuckDbRelation),
    ("polars", ("LazyFrame",), PolarsFrame),
    ("dask.dataframe", ("DataFrame", "Series"), DaskFrame),
    ("pyspark.sql", ("DataFrame",), SparkFrame),
]


def _adapter(data: Any, adapters: list[tuple[str, tuple[str, ...], Any]]) -> Any:
    for name, classes, adapter in adapters:
        module = sys.modules.get(name)
        if module and any(isinstance(data, getattr(module, each)) for each in classes):
            return adapter
    return None


_adapters_by_class: dict[type, tuple[Any, Any]] = {}
_MOST_CLASSES = 256


def _adapters(data: Any) -> tuple[Any, Any]:
    """The adapter for a table in memory, and that for a lazy one. At most one is not None."""
    if (found := _adapters_by_class.get(type(data))) is None:
        if in_memory := _adapter(data, _IN_MEMORY):
            found = in_memory, None
        else:
            is_stream = hasattr(data, "__arrow_c_stream__")
            found = None, _adapter(data, _LAZY) or (ArrowStream if is_stream else None)
        if len(_adapters_by_class) < _MOST_CLASSES and found[1] is not ArrowStream:
            _adapters_by_class[type(data)] = found
    return found


def read_lazy(data: Any) -> LazyTable | None:
    """None if ``data`` is no lazy table."""
    adapter = _adapters(data)[1]
    return adapter(data) if adapter else None


def check_in_memory(data: Any) -> None:
    if _adapters(data)[1]:
        raise SchemaError(
            f"X is a lazy table ({type(data).__name__}), which only OnnxTransformer takes, in fit "
            "and transform.",
            "use OnnxTransformer, or bring the rows into memory first.",
        )


def read_table(data: Any, *, one_column: bool = False) -> Table:
    """Wrap ``data``. With ``one_column``, each item of a list or an array is one cell."""
    in_memory, lazy = _adapters(data)
    if in_memory:
        return in_memory(data)  # type: ignore[no-any-return]
    if lazy:
        check_in_memory(data)
    return read_array(data, one_column)


def first_rows(data: Any, count: int) -> Any:
    """The start of anything that ``read_table`` takes, as a table of the same kind."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data.iloc[:count]
    table = read_table(data)
    if isinstance(data, Mapping) and table.named:
        return data
    return (data if isinstance(data, list | tuple) or not table.row_major else table.data)[:count]
