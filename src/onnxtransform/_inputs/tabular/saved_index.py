"""Recognize a table's index that was saved as a column. It is hardly ever meant as a feature."""

import re
from collections.abc import Hashable, Sequence

from onnxtransform._core.errors import SchemaError

_STORED = re.compile(r"__index_level_\d+__|__null_dask_index__")  # by Arrow and by Dask
_BLANK = re.compile(
    r"|Unnamed: \d+(\.\d+)?"
)  # what Arrow, Polars and pandas make of a blank header
_NUMBERED = re.compile(r"(?:column_?|_c|Unnamed: )\d+")  # as in a CSV file that has no header
# What DuckDB, Polars and Spark call a first column with a blank header, and what reset_index adds.
_FIRST = re.compile(r"column_?0+|_c0|index|level_0")


def without_stored_index(columns: Sequence[Hashable]) -> list[Hashable]:
    return [name for name in columns if not _STORED.fullmatch(str(name))]


def refuse_index(model_input: str, columns: Sequence[Hashable]) -> None:
    """For columns that the user did not name. A model may have been trained on an index too."""
    suspects = [name for name in columns if _STORED.fullmatch(str(name))]
    if not all(_NUMBERED.fullmatch(str(name)) for name in columns):
        suspects += [name for name in columns if _BLANK.fullmatch(str(name))]
        # Beside level_1, the column level_0 may be one of a family of features.
        if "level_1" not in columns and len(columns) > 1:
            suspects += [name for name in columns[:1] if _FIRST.fullmatch(str(name))]
    if suspects:
        raise SchemaError(
            f"Column {suspects[0]!r} looks like a saved index, and would feed model input "
            f"{model_input!r} as a feature.",
            "check that no column is missing, and save the table with index=False. If it is a "
            f"feature, name all the columns with inputs={{{model_input!r}: [...]}}.",
            column=suspects[0],
        )
