"""An adapter per table library: columns out, and a table of the same kind back."""

import sys
from typing import Any

import pandas as pd
import pyarrow as pa

from onnxtransform._tables.arrow_table import ArrowTable
from onnxtransform._tables.numpy_table import read_array
from onnxtransform._tables.pandas_table import PandasTable, frame_of_records
from onnxtransform._tables.polars_table import PolarsTable
from onnxtransform._tables.table import Table

__all__ = ["LIBRARIES", "Table", "frame_of_records", "read_table"]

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
