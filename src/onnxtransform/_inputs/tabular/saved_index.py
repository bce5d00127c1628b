"""Recognize a table's index that was saved as a column. It is hardly ever meant as a feature."""

import re
from collections.abc import Hashable, Sequence

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.message import Message, fix

_STORED = re.compile(r"__index_level_\d+__|__null_dask_index__")  # by Arrow and by Dask
# Arrow, Polars and pandas give a column with a blank header one of these names.
_BLANK = re.compile(r"|Unnamed: \d+(\.\d+)?")
_NUMBERED = re.compile(r"(?:column_?|_c|Unnamed: )\d+")  # as in a CSV file that has no header
# DuckDB, Polars and Spark name a first column with a blank header so, and reset_index its own.
_FIRST = re.compile(r"column_?0+|_c0|index|level_0")


def without_stored_index(columns: Sequence[Hashable]) -> list[Hashable]:
    return [name for name in columns if not _STORED.fullmatch(str(name))]


def refuse_index(model_input: str, columns: Sequence[Hashable]) -> None:
    """Refuse an index among columns that the user did not name. One that is named is fed."""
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
            Message(
                "check that no column is missing, and save the table with index=False. If it is a "
                "feature, name all the columns with ",
                fix(inputs={model_input: [...]}) + ".",
            ),
            column=suspects[0],
        )
