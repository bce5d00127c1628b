"""Recognize a pandas index that was saved as a column. It is hardly ever meant as a feature."""

import re
from collections.abc import Hashable, Sequence

from onnxtransform._core.notices import warn

_STORED = re.compile(r"__index_level_\d+__|__null_dask_index__")  # by Arrow and by Dask
# What Arrow, pandas, DuckDB and Polars call the first column of a CSV if its header is blank.
_UNNAMED = re.compile(r"|Unnamed: 0|column_?0+")


def without_stored_index(columns: Sequence[Hashable]) -> list[Hashable]:
    return [name for name in columns if not _STORED.fullmatch(str(name))]


def warn_of_index(model_input: str, columns: Sequence[Hashable]) -> None:
    """It is no error, since a model may have been trained on that column too."""
    suspects = [name for name in columns if _STORED.fullmatch(str(name))]
    has_header = not all(re.fullmatch(r"column_?\d+", str(name)) for name in columns)
    if has_header:
        suspects += [name for name in columns[:1] if _UNNAMED.fullmatch(str(name))]
    if suspects:
        warn(
            f"Column {suspects[0]!r} looks like a saved pandas index, and feeds model input "
            f"{model_input!r} as a feature.\nHint: check that no column is missing, and save the "
            "table with index=False. If it is a feature, name all columns in inputs."
        )
