"""Frames for steps that stay in Python, which take fewer kinds of table than a graph does."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from onnxtransform._core.columns import Column, Piece, single_columns
from onnxtransform._core.errors import SchemaError
from onnxtransform._core.extras import import_extra
from onnxtransform._tables import as_row, read_table, table_class
from onnxtransform._tables.edits import is_frame

FrameTypes: TypeAlias = dict[Any, Any] | pa.Schema
"""For pandas, each column has its type's name, or its categories and whether they are ordered.
Polars has a schema."""


def frame_types(X: Any) -> FrameTypes | None:
    if is_frame(X, "polars"):
        return X.clear().to_arrow().schema
    if not is_frame(X, "pandas"):
        return None
    return {
        name: (own.categories.tolist(), own.ordered) if own.name == "category" else str(own)
        for name, own in X.dtypes.items()
    }


def as_fitted_frame(X: Any, types: Any) -> Any:
    """Turn dicts, or a table of another library, into a frame of these ``FrameTypes``."""
    import pandas as pd

    is_pandas = isinstance(types, dict)
    if isinstance(X, np.ndarray) or is_frame(X, "pandas" if is_pandas else "polars"):
        return X
    names = [*types] if is_pandas else types.names
    if isinstance(X, pd.Series) and (row := as_row(X, names, names)) is not X:
        X = row.to_dict("records")
    rows = [X] if isinstance(X, Mapping) else X
    if isinstance(rows, list) and rows and all(isinstance(row, Mapping) for row in rows):
        table = read_table(X)  # which refuses a dict of columns
        # This refuses a row that lacks one of the keys, which a frame would fill with a null.
        table.select([place for place, name in enumerate(table.names) if name in names])
    elif not (hasattr(X, "schema") or isinstance(X, pd.DataFrame)):
        return X
    if not is_pandas:
        polars = import_extra("polars", "polars")
        frame, own = polars.DataFrame(rows), polars.from_arrow(types.empty_table()).schema
        # Any other cast could change a value.
        wanted = {
            n: t
            for n, t in own.items()
            if n in frame and (t.is_float() or frame[n].is_null().all())
        }
        return frame.cast(wanted).select(_in_order(frame.columns, names))
    frame = pd.DataFrame(rows) if isinstance(rows, list) else X.to_pandas()
    return pd.DataFrame(
        {n: _typed(frame[n], types.get(n)) for n in _in_order(frame.columns, names)}
    )


def _in_order(given: Sequence[Any], fitted: list[Any]) -> list[Any]:
    places = {name: place for place, name in enumerate(fitted)}
    return sorted(given, key=lambda name: places.get(name, len(places)))


def _typed(column: Any, wanted: Any) -> Any:
    """A cell says less about its type than a column does, and None says nothing."""
    import pandas as pd

    nulls = column.isna()
    if isinstance(wanted, tuple):
        values, (known, ordered) = column.astype(object), wanted
        categories = dict.fromkeys([*known, *values[~nulls].unique()])
        return values.astype(pd.CategoricalDtype([*categories], ordered))
    if wanted in (None, "object") or str(column.dtype) == wanted:
        return column.mask(nulls) if column.dtype == object else column
    if nulls.all():
        is_whole = wanted.startswith(("int", "uint", "bool"))
        return column.astype(object).mask(nulls).astype("float64" if is_whole else wanted)
    is_number = column.dtype.kind in "iuf"
    return column.astype(wanted) if is_number and wanted.startswith("float") else column


def as_named_frame(result: Any, names: Any, library: str, X: Any) -> Any:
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
