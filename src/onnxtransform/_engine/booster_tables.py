"""Read a table as the model's source library does, or refuse it.

An export follows what its source does for X, which is sparse or dense. A booster's file has no X,
and its library reads some kinds of table in a way of their own.
"""

from collections.abc import Hashable

import numpy as np
import pyarrow as pa

from onnxtransform._core.csv_text import CsvText
from onnxtransform._core.errors import SchemaError
from onnxtransform._core.message import InPython
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.schema import Schema
from onnxtransform._model.boosters.formats import LIGHTGBM
from onnxtransform._model.metadata import Metadata
from onnxtransform._tables import Table, read_table
from onnxtransform._tables.numpy_table import NumpyTable

_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 2**24, 2**53


def as_its_library_reads(
    table: Table, index: ColumnIndex, schema: Schema, metadata: Metadata | None
) -> Table:
    if not metadata:
        return table
    if not metadata.saved_by:
        _check_sparsity(table, metadata)
        return table
    if metadata.categorical:
        _check_categories(table, index, schema, metadata.saved_by, metadata.categorical)
    if metadata.saved_by == LIGHTGBM and _has_large_integers(table):
        return read_table(table.data.astype(np.float32))  # LightGBM rounds such an array
    return table


def integers_read_exactly(metadata: Metadata | None, named: bool) -> int:
    """Give the size below which the source and a double both take any integer as it is."""
    rounds = metadata and metadata.saved_by == LIGHTGBM and not named
    return _EXACT_IN_FLOAT32 if rounds else _EXACT_IN_FLOAT64


def _check_sparsity(table: Table, metadata: Metadata) -> None:
    # An export that does not record it has a rule for stored zeros only if X was sparse.
    wanted = True if metadata.stored_zero not in (None, "kept") else metadata.sparse
    if wanted is None or wanted == hasattr(type(getattr(table, "data", None)), "tocsr"):
        return
    kinds = "a dense table", "a sparse matrix"
    how = "scipy.sparse.csr_array(X)" if wanted else "X.toarray()"
    raise SchemaError(
        f"The model was exported with {kinds[wanted]} as X, and its source computes otherwise on "
        f"{kinds[not wanted]}, such as this one.",
        InPython(f"pass {how} if that is the form that the source was trained on. Otherwise ")
        + f"export the model again, with {kinds[not wanted]} as X.",
    )


def _has_large_integers(table: Table) -> bool:
    if table.named or not isinstance(table, NumpyTable) or not table.data.size:
        return False
    data = table.data
    are_integers = data.dtype.kind in "iu" or (
        data.dtype == object and all(isinstance(cell, int) for cell in data.flat)
    )
    return are_integers and max(int(data.max()), -int(data.min())) > _EXACT_IN_FLOAT32


def _check_categories(
    table: Table, index: ColumnIndex, schema: Schema, library: str, kinds: dict[str, str]
) -> None:
    """Where categories are numbers, a column of plain numbers may hold them or their codes."""
    is_arrow = not table.has_two_nulls and not isinstance(table, NumpyTable)
    # The libraries take codes from these tables, unless a column of text keeps them from it.
    takes_codes = not table.named or (is_arrow and library == LIGHTGBM)
    ambiguous = takes_codes and "text" not in kinds.values()
    if not ambiguous and "doubtful" not in kinds.values():
        return
    for binding in schema.bindings:
        kind = kinds.get(binding.input)
        if binding.columns and (kind == "doubtful" or (kind == "numbers" and ambiguous)):
            (piece,) = table.select(index.positions(binding.columns))
            own = getattr(piece.values, "type", None)
            is_csv = isinstance(own, CsvText) and kind == "numbers"
            if not (is_csv or isinstance(own, pa.DictionaryType)):
                raise _not_categorical(binding.columns[0], library, kind == "doubtful")


def _not_categorical(column: Hashable, library: str, doubtful: bool) -> SchemaError:
    cause = (
        "the model's file does not say for certain that its categories are this column's"
        if doubtful
        else f"its categories are numbers, so {library} would read the values here as their codes"
    )
    return SchemaError(
        f"Column {column!r} is not categorical, and {cause}.",
        InPython("pass a pandas frame with the categorical columns of training, or ")
        + "convert the model with to_onnx(booster, X), which learns the columns' types from X.",
        column=column,
    )
