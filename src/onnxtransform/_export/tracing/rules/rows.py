"""Sums, means and extremes over the columns of each row."""

from typing import Any

from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.calls import Call, require_columns_axis, rule
from onnxtransform._export.tracing.columns.column import Column
from onnxtransform._export.tracing.columns.reductions import count_present, reduced
from onnxtransform._export.tracing.values import Traced, plain_type, readable, types_of

_WORDS = "sum mean min max std var prod any all"


@rule(" ".join(f".{word} np.{word}" for word in _WORDS.split()) + " .count np.amin np.amax")
@rule("np.nansum np.nanmean np.nanmin np.nanmax")
def _reduce(
    call: Call,
    table: Any,
    axis: Any = None,
    *,
    skipna: bool = True,
    keepdims: bool = False,
    ddof: Any = None,
) -> list[Column]:
    if not isinstance(table, Traced):
        raise Declined("it makes a row of each column", "join them with np.column_stack first")
    require_columns_axis(axis, table)
    word = call.word.removeprefix("nan").replace("amin", "min").replace("amax", "max")
    skips = call.word.startswith("nan") or (skipna and not table.is_array)
    columns, seen = readable(table), plain_type(types_of(call.real)[0])
    if word == "count":
        return [count_present(columns)]
    if not columns or seen.kind not in "biuf" or any(e.dtype.kind not in "biuf" for e in columns):
        raise Declined("it reduces columns of mixed types, or of other than numbers")
    ddof = int(call.name[0] == "." and not table.is_array) if ddof is None else ddof
    return [reduced(word, columns, seen, skips, ddof)]
