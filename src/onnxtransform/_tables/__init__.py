"""An adapter per table library: columns out, and a table of the same kind back."""

import sys
from typing import Any

import pandas as pd
import pyarrow as pa

from onnxtransform._tables.arrow_table import ArrowTable
from onnxtransform._tables.numpy_table import read_array, to_matrix
from onnxtransform._tables.pandas_table import PandasTable, frame_of_records
from onnxtransform._tables.polars_table import PolarsTable
from onnxtransform._tables.table import Table

__all__ = ["LIBRARIES", "Table", "first_rows", "frame_of_records", "read_table", "to_matrix"]

LIBRARIES: dict[str, type[Table]] = {"pandas": PandasTable, "polars": PolarsTable}
"""What ``set_output`` can ask for."""


def read_table(data: Any, *, one_column: bool = False) -> Table:
    """Wrap ``data``. With ``one_column``, each item of a list or an array is one cell."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return PandasTable(data)
    if isinstance(data, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray):
        return ArrowTable(data)
    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.DataFrame | polars.Series):
        return PolarsTable(data)
    return read_array(data, one_column)


def first_rows(data: Any, count: int) -> Any:
    """The start of anything that ``read_table`` takes, as a table of the same kind."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data.iloc[:count]
    table = read_table(data)
    return (data if isinstance(data, list | tuple) or not table.row_major else table.data)[:count]
