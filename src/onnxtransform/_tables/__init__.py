"""An adapter per table library: columns out, and a table of the same kind back."""

import functools
import importlib
import sys
from collections.abc import Mapping
from typing import Any

from onnxtransform._core.errors import SchemaError
from onnxtransform._tables.edits import Edit, can_edit, with_cells
from onnxtransform._tables.lazy.arrow_stream import ArrowStream
from onnxtransform._tables.lazy.table import LazyTable, Worker
from onnxtransform._tables.numpy_table import read_array, to_matrix
from onnxtransform._tables.records import as_row, frame_of_records
from onnxtransform._tables.table import Table

__all__ = [
    "OUTPUT_LIBRARIES",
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
    "table_class",
    "to_matrix",
    "with_cells",
]

OUTPUT_LIBRARIES = ("pandas", "polars")
"""``set_output`` can ask for a table of these libraries."""

# A module, its classes, and their adapter, which is imported on first use.
# A module that was never imported has made no table.
_IN_MEMORY: list[tuple[str, tuple[str, ...], str]] = [
    ("pandas", ("DataFrame", "Series"), "pandas_table:PandasTable"),
    ("pyarrow", ("Table", "RecordBatch", "Array", "ChunkedArray"), "arrow_table:ArrowTable"),
    ("polars", ("DataFrame", "Series"), "polars_table:PolarsTable"),
]
_LAZY: list[tuple[str, tuple[str, ...], str]] = [
    ("pyarrow.dataset", ("Dataset",), "lazy.arrow_dataset:ArrowDataset"),
    ("duckdb", ("DuckDBPyRelation",), "lazy.duckdb_relation:DuckDbRelation"),
    ("polars", ("LazyFrame",), "lazy.polars_frame:PolarsFrame"),
    ("dask.dataframe", ("DataFrame", "Series"), "lazy.dask_frame:DaskFrame"),
    ("pyspark.sql", ("DataFrame",), "lazy.spark_frame:SparkFrame"),
]


def _imported(adapter: str) -> Any:
    module, name = adapter.split(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


@functools.cache
def table_class(library: str) -> type[Table] | None:
    """Give the adapter of one of the ``OUTPUT_LIBRARIES``, and None for any other name."""
    adapters = {name: adapter for name, _, adapter in _IN_MEMORY if name in OUTPUT_LIBRARIES}
    return _imported(adapters[library]) if library in adapters else None


def _adapter(data: Any, adapters: list[tuple[str, tuple[str, ...], str]]) -> Any:
    for name, classes, adapter in adapters:
        module = sys.modules.get(name)
        if module and any(isinstance(data, getattr(module, each)) for each in classes):
            return _imported(adapter)
    return None


_adapters_by_class: dict[type, tuple[Any, Any]] = {}
_MOST_CLASSES = 256


def _adapters(data: Any) -> tuple[Any, Any]:
    """The adapter for a table in memory and the adapter for a lazy one; at most one is set."""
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
    """Wrap ``data`` if it is a lazy table, and else give None."""
    adapter = _adapters(data)[1]
    return adapter(data) if adapter else None


def check_in_memory(data: Any, instead: str = "OnnxTransformer") -> None:
    if _adapters(data)[1]:
        raise SchemaError(
            f"X is a lazy table ({type(data).__name__}), which only OnnxTransformer takes, in fit "
            "and transform.",
            f"use {instead}, or bring the rows into memory first.",
        )


def read_table(data: Any, *, one_column: bool = False) -> Table:
    """Wrap ``data``. With ``one_column``, each item of a list or an array is one cell."""
    in_memory, lazy = _adapters(data)
    if in_memory:
        return in_memory(data)  # type: ignore[no-any-return]
    if lazy:
        check_in_memory(data)
    return data if isinstance(data, Table) else read_array(data, one_column)


def first_rows(data: Any, count: int) -> Any:
    """The start of anything that ``read_table`` takes, as a table of the same kind."""
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame | pandas.Series):
        return data.iloc[:count]
    table = read_table(data)
    if isinstance(data, Mapping) and table.named:
        return data
    return (data if isinstance(data, list | tuple) or not table.row_major else table.data)[:count]
