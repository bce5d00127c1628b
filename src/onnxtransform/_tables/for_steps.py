"""Frames for steps that stay in Python, which take fewer kinds of table than a graph does."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxtransform._core.columns import Column, Piece, single_columns
from onnxtransform._core.errors import SchemaError
from onnxtransform._tables import as_row, read_table, table_class


def frame_types(X: Any) -> dict[Any, str] | None:
    """The name of each column's type, if X is a pandas frame."""
    is_frame = isinstance(X, getattr(sys.modules.get("pandas"), "DataFrame", ()))
    return {name: str(dtype) for name, dtype in X.dtypes.items()} if is_frame else None


def as_fitted_frame(X: Any, types: dict[Any, str]) -> Any:
    """Turn dicts, or an Arrow or Polars table, into the pandas frame that a step was fitted on."""
    import pandas as pd

    if isinstance(X, pd.DataFrame | np.ndarray):
        return X
    if isinstance(X, pd.Series):
        X = row.to_dict("records") if (row := as_row(X, [*types], [*types])) is not X else X
    rows = [X] if isinstance(X, Mapping) else X
    if isinstance(rows, list) and rows and all(isinstance(row, Mapping) for row in rows):
        read_table(X).select(range(len(rows[0])))  # which refuses columns, and uneven rows
        frame = pd.DataFrame(rows)
    elif hasattr(X, "to_pandas") and hasattr(X, "schema"):
        frame = X.to_pandas()
    else:
        return X
    names = [name for name in types if name in frame] + [n for n in frame if n not in types]
    return pd.DataFrame({name: _typed(frame[name], types.get(name)) for name in names})


def _typed(column: Any, wanted: str | None) -> Any:
    """A cell says less about its type than a column does, and None says nothing."""
    nulls = column.isna()
    if wanted in (None, "object") or str(column.dtype) == wanted:
        return column.mask(nulls) if column.dtype == object else column
    if nulls.all():
        is_whole = wanted.startswith(("int", "uint", "bool"))
        return column.astype(object).mask(nulls).astype("float64" if is_whole else wanted)
    is_number = column.dtype.kind in "iuf"
    return (
        column.astype(wanted)
        if wanted == "category" or (is_number and wanted.startswith("float"))
        else column
    )


def as_named_frame(result: Any, names: Sequence[Any] | None, library: str, X: Any) -> Any:
    """A transformer's result as a frame of this library, with the index of X."""
    adapter = table_class(library)
    if hasattr(result, "tocsr") or (names is None and not hasattr(result, "columns")):
        raise SchemaError(
            "The source's result is sparse or has no column names, so it cannot be a frame.",
            "leave out set_output.",
        )
    table = read_table(result)
    if adapter is None or isinstance(table, adapter):
        return result
    columns = single_columns(table.select(range(len(table.names))))
    own = table.names if table.named or names is None else names
    pieces: list[Piece] = [Column(n, v) for n, (_, v) in zip(own, columns, strict=True)]
    return adapter.build(pieces, read_table(X))
