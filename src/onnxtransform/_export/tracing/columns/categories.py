"""Columns whose values are looked up in a table: mappings, bins and the codes of categories."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._cells.cells import is_null
from onnxtransform._core.types import BOOL, FLOAT32, FLOAT64, INT64, STRING, DType
from onnxtransform._export.lookups import as_text, encoded, look_up
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.columns import logic
from onnxtransform._export.tracing.columns.column import Column, Workspace
from onnxtransform._export.tracing.columns.exactness import (
    decisive,
)
from onnxtransform._export.trees import count_edges

_MOST_COMPARISONS = 8


def _type_of(values: Sequence[Any]) -> DType:
    """The type of a column of these values, in a table without nulls."""
    known = [each for each in values if not is_null(each)]
    if known and all(isinstance(each, str) for each in known):
        return STRING
    if any(isinstance(each, str) for each in known):
        raise Declined("it mixes text and numbers in one column")
    dtype = np.result_type(*{np.asarray(logic.number(each)).dtype for each in known or [0.0]})
    return FLOAT64 if dtype == BOOL and len(known) < len(values) else dtype


def _with_facts(column: Column, values: Sequence[Any], dtype: DType) -> Column:
    known = [each for each in values if not is_null(each)]
    column = replace(column, dtype=dtype, nullable=len(known) < len(values))
    if dtype.kind not in "biu":
        return column.held_as(dtype) if dtype == FLOAT32 else column
    return replace(column, bounds=(int(min(known)), int(max(known))))


def picked(space: Workspace, codes: str, values: Sequence[Any], source: Column) -> Column:
    """The value at each position in ``codes``."""
    dtype = _type_of(values)
    held = STRING if dtype == STRING else FLOAT64
    table = [as_text(each) if held == STRING else logic.number(each) for each in values]
    found = space.result(space.node("Gather", space.constant(table, held), codes), held, [])
    field = found.feature.field._replace(name=source.name)
    return _with_facts(replace(found, feature=replace(found.feature, field=field)), values, dtype)


def mapped(column: Column, keys: Sequence[Any], values: Sequence[Any]) -> Column:
    """``values`` has an entry for each key, and last one for anything else."""
    space, dtype = column.space, _type_of(values)
    if not column.is_text:
        column = decisive(column, [each for each in keys if not is_null(each)])
        column = column.held_as(FLOAT64) if column.dtype == BOOL else column
    keys = [as_text(each) for each in keys] if column.is_text else keys
    with column.looking_for(keys):
        if dtype == STRING:
            codes = look_up(space.step, column.feature, keys, range(len(keys)), len(keys))
            return picked(space, codes, values, column)
        (found,) = encoded(space.step, column.feature, keys, list(map(logic.number, values)))
    return _with_facts(Column(space, found, FLOAT64), values, dtype)


def binned(column: Column, edges: Any, values: Sequence[Any]) -> Column:
    """``values`` has an entry for each count of edges at or below a number, and last for NaN."""
    space, edges = column.space, np.asarray(edges, FLOAT64)
    finite = edges[np.isfinite(edges)]
    column.note([*finite, *np.nextafter(finite, -np.inf), *(np.floor(finite) + 1)])
    column = decisive(column.held_as(FLOAT64), finite)
    if len(edges) > _MOST_COMPARISONS and len(finite) == len(edges):
        counts = count_edges(space.step, [column.feature], [edges])
        return picked(space, space.cast(counts, INT64), values, column)
    numbers = column.tensor(FLOAT64)
    # NaN is below no edge, so it passes them all, and then counts once more.
    passed = space.node("Not", space.node("Less", numbers, space.constant(edges)))
    passed = space.node("Concat", passed, space.node("IsNaN", numbers), axis=1)
    counts = space.node("ReduceSum", space.cast(passed, FLOAT32), space.constant([1], INT64))
    return picked(space, space.cast(counts, INT64), values, column)


def with_categories(column: Column, listed: Sequence[Any] | None) -> Column:
    return replace(column, categories=None if listed is None else tuple(listed))


def codes_of(column: Column, dtype: DType) -> Column:
    """``cat.codes``, in which a null is -1."""
    if column.categories is None:
        raise Declined(
            "the codes of its categories depend on the other rows",
            "convert with pd.CategoricalDtype(categories), or use an OrdinalEncoder",
        )
    codes = mapped(column, column.categories, [*range(len(column.categories)), -1])
    return replace(codes, dtype=dtype)
