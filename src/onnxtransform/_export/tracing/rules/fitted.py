"""Calls on what a custom transformer has fitted: other steps, and tables to merge."""

import math
from dataclasses import replace
from typing import Any

from onnxtransform._cells.cells import is_null
from onnxtransform._core.errors import ModelError
from onnxtransform._core.types import INT64
from onnxtransform._export.lookups import note_categories
from onnxtransform._export.step import Data, Declined, is_sparse
from onnxtransform._export.tracing.calls import OTHER_ROWS, Call, only, rule
from onnxtransform._export.tracing.columns import casts, categories
from onnxtransform._export.tracing.columns.column import Column
from onnxtransform._export.tracing.columns.exactness import decisive
from onnxtransform._export.tracing.values import Traced, plain_type, readable, types_of


@rule("sklearn.transform")
def _transform(call: Call, X: Traced) -> list[Column]:
    estimator, space = call.function.__self__, call.space  # type: ignore[attr-defined]
    if type(estimator).__name__ == "LabelEncoder":
        (column,), classes = readable(X), estimator.classes_.tolist()
        codes = categories.mapped(column, classes, [*range(len(classes)), math.nan])
        note_categories(space.step, column.feature, classes)
        casts.refuse_nulls(codes, f"an unseen category in column {column.name!r}")
        return [replace(codes, dtype=INT64, nullable=False)]
    if getattr(estimator, "copy", True) is False:
        raise Declined("it calls a step that overwrites its input", "give that step copy=True")
    if is_sparse(call.run(X)):
        raise Declined("it calls a step whose result is sparse", "give that sparse_output=False")
    inputs = [(e if e.dtype.kind != "f" else decisive(e)).feature for e in X.columns]
    data, converted = Data(lambda _: X.real), space.step.export.converted
    count = len(converted)
    try:
        features = space.step.inner("", estimator, inputs=inputs, data=data).transform()
    except ModelError as error:
        raise Declined(str(error.cause)) from None
    del converted[count:]  # the check cannot give that step rows of its own
    space.unsure |= {each.field.tensor for each in features} - space.step.export.inputs
    return list(map(space.column, features, map(plain_type, types_of(call.real))))


@rule(".merge pd.merge")
def _merge(
    call: Call, left: Any, right: Any, how: str = "inner", on: Any = None, *, suffixes: Any = None
) -> list[Column]:
    only(how=(how, "left"))
    if not isinstance(left, Traced) or isinstance(right, Traced):
        raise Declined(OTHER_ROWS)
    (label, *others) = on if isinstance(on, list) else [on]
    if others or label not in right.columns or label not in left.real.columns:
        raise Declined("it merges on other than one column that on= names")
    keys = right[label].tolist()
    (column,) = readable(left.at(left.real.columns.get_loc(label)))
    if not right[label].is_unique or any(map(is_null, keys)) or column.dtype.kind not in "iuO":
        raise Declined("its keys are not distinct texts or integers")
    note_categories(call.space.step, column.feature, keys, "likely")
    found = (cells.to_numpy() for name, cells in right.items() if name != label)
    return [*left.columns, *(categories.mapped(column, keys, [*each, math.nan]) for each in found)]
