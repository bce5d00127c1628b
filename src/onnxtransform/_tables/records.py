"""Rows as pandas frames. pandas is imported only to build one."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any

from onnxtransform._core.columns import object_array


def as_row(data: Any, needed: Sequence[Hashable], fitted: Sequence[Hashable] = ()) -> Any:
    """Turn a Series whose index has the columns, such as ``df.iloc[0]``, into a frame of one row.

    Anything else comes back as it is. ``fitted`` are all the columns that ``fit`` saw.
    """
    if not ((pandas := sys.modules.get("pandas")) and isinstance(data, pandas.Series)):
        return data
    if not needed or not all(isinstance(name, str) for name in needed):
        return data
    if len(needed) > 1:
        is_row = all(name in data.index for name in needed)
    else:  # it could also be that one column
        is_row = len(data) == len(fitted) and {*data.index} == {*fitted} and data.name not in fitted
    return data.to_frame().T if is_row else data


def frame_of_counts(
    columns: Sequence[Hashable], nulls: list[int], unknown: list[int | None], commonest: list[Any]
) -> Any:
    import pandas as pd

    counts = {
        "nulls": pd.array(nulls, "int64"),
        "unknown": pd.array(unknown, "Int64"),
        "commonest": object_array(commonest, len(commonest)),
    }
    return pd.DataFrame(counts, pd.Index(columns, name="column", tupleize_cols=False))


def frame_of_records(records: Sequence[Sequence[Any]], columns: Sequence[str]) -> Any:
    import pandas as pd

    return pd.DataFrame(records, columns=columns)
