"""``pd.get_dummies``, whose columns depend on the rows until ``reindex`` names them."""

from dataclasses import dataclass, replace
from typing import Any

from onnxtransform._core.types import FLOAT64
from onnxtransform._export.lookups import note_categories
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.calls import OTHER_ROWS, Call, only, rule
from onnxtransform._export.tracing.columns import logic
from onnxtransform._export.tracing.columns.arithmetic import as_float
from onnxtransform._export.tracing.columns.column import Column
from onnxtransform._export.tracing.values import Traced, is_category, plain_type, readable

UNNAMED = f"with get_dummies, {OTHER_ROWS}", "call reindex(columns=..., fill_value=0) on its result"


@dataclass(eq=False)
class Dummies(Traced):
    """Code may only call ``reindex`` on it."""

    kept: tuple[tuple[Any, Column], ...] = ()
    encoded: tuple[tuple[str, Column], ...] = ()
    """The columns of text, each with what the names of its dummies start with."""
    dtype: Any = bool


@rule("pd.get_dummies")
def _get_dummies(call: Call, data: Traced, *, columns: Any = None, dtype: Any = bool) -> Traced:
    kept, encoded = [], []
    for place, label in enumerate(data.real.columns if data.is_frame else [None]):
        column, own = data.columns[place], data.types[place]
        is_encoded = is_category(own) or plain_type(own).kind == "O" or not data.is_frame
        if not (is_encoded if columns is None else label in columns):
            kept.append((label, column))
        elif readable(data.at(place))[0].is_text:
            encoded.append((f"{label}_" if data.is_frame else "", column))
        else:
            raise Declined(f"it makes dummies of column {column.name!r}, which holds no text")
    return Dummies(call.real, [], data.mask, kept=tuple(kept), encoded=tuple(encoded), dtype=dtype)


def named(call: Call, table: Dummies, fill_value: Any) -> Traced:
    """A dummy that no row has is filled in, and so is of another type than the others."""
    only(fill_value=(fill_value, 0))
    kept, columns = dict(table.kept), []
    for label in call.real.columns:
        owners = [each for each in table.encoded if str(label).startswith(each[0])]
        if label in kept:
            columns.append(kept[label])
        elif len(owners) == 1 and isinstance(label, str):
            ((start, column),) = owners
            found = logic.among_texts(column, [label.removeprefix(start)])
            columns.append(replace(as_float(found, FLOAT64), nullable=True))
        else:
            raise Declined(f"its column {label!r} is a dummy of no column, or of several")
    for start, column in table.encoded:  # the code may have left out a first or a rare one
        labels = (e for e in call.real.columns if e not in kept and e.startswith(start))
        listed = [label.removeprefix(start) for label in labels]
        note_categories(call.space.step, column.feature, listed, "likely")
    types = {label: table.dtype for label in call.real.columns if label not in kept}
    return Traced(call.real.astype(types), columns, table.mask)
