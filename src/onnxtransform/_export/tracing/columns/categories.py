"""Columns whose values are looked up in a table: mappings, bins and casts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._cells.cells import is_null
from onnxtransform._core.errors import short
from onnxtransform._core.types import FLOAT32, FLOAT64, STRING, DType
from onnxtransform._export import dates
from onnxtransform._export.limits import require
from onnxtransform._export.lookups import as_text, encoded, look_up
from onnxtransform._export.operations import BOOL, Replace, ReplaceText, Span
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.columns import arithmetic, logic
from onnxtransform._export.tracing.columns.column import INT64, Column, Workspace
from onnxtransform._export.tracing.columns.exactness import (
    LARGEST_INTEGER,
    as_operand,
    decisive,
    whole,
)
from onnxtransform._export.trees import count_edges
from onnxtransform._model.metadata import MISSING_TEXT, Limits

_MOST_COMPARISONS = 8
_TRUTHS = ("False", "True")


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


def cast(column: Column, dtype: DType) -> Column:
    """``astype`` to a type of NumPy's. No integer stands for a null, so such a row fails."""
    if column.is_time and dtype == INT64:
        return column.space.column(dates.ticks(column.space.step, column.feature))
    if column.dtype.kind not in "biuf" or dtype.kind not in "biuf":
        raise Declined(f"it converts column {column.name!r} to {short(dtype)}")
    if dtype.kind == "f":
        own = column.dtype if column.dtype.kind == "f" else FLOAT64
        return arithmetic.as_float(column.held_as(own), dtype)
    if dtype == BOOL:
        return logic.truth(column)  # type: ignore[no-any-return]
    if column.dtype == BOOL:
        return replace(column.held_as(FLOAT64), dtype=dtype)
    refuse_nulls(column, "a null as an integer")
    column = whole(column) if column.may_hold_fractions else column
    if column.dtype.kind in "iu" and np.can_cast(column.dtype, dtype):
        return replace(column, dtype=dtype, nullable=False, categories=None)
    if column.dtype.kind in "iu":
        return arithmetic.integers(column, dtype, *as_operand(column).bounds, False)
    cut = arithmetic.function(np.trunc, column, column.dtype).held_as(FLOAT64)
    most = LARGEST_INTEGER + 1
    return arithmetic.integers(cut.then(arithmetic.NO_NEGATIVE_ZERO), dtype, -most, most, False)


def widened(column: Column, dtype: DType) -> Column:
    """Booleans or integers as integers of a type that holds them all, with any nulls."""
    return replace(column.held_as(FLOAT64), dtype=dtype, categories=None)


def refuse_nulls(column: Column, reason: str) -> None:
    if not column.nullable:
        return
    feature = column.feature
    is_plain = all(each.increasing and each.least == -math.inf for each in feature.operations)
    if column.is_input and feature.field.dtype in (FLOAT32, FLOAT64) and is_plain:
        require(column.space.step, [feature], Limits(None, None, False))
    else:
        column.space.guard(logic.null(column).tensor(), reason)


def as_strings(column: Column) -> Column:
    """``astype(str)`` of booleans and integers. With one null, pandas would write floats."""
    if column.dtype == BOOL:
        return picked(column.space, column.space.cast(column.tensor(), INT64), _TRUTHS, column)
    if column.dtype.kind not in "iu":
        raise Declined(f"ONNX writes {column.dtype} as text in a way of its own")
    space = column.space
    refuse_nulls(column, "a null among integers that become text")
    known = whole(column).held_as(FLOAT64).then(Replace(Span.of(math.nan), 0))
    return space.result(space.cast(space.cast(known.tensor(), INT64), STRING), STRING, [column])


def parsed(column: Column, dtype: DType, nulls: Sequence[str] = ()) -> Column:
    """Text as numbers. Any other form than plain digits fails on its row, and a null is NaN."""
    space, is_float = column.space, dtype.kind == "f"
    logic.with_text_operators(space)
    nulls = [*logic.NULL_TEXTS, *nulls]
    texts, missing = column.tensor(), logic.among_texts(column, nulls).tensor()
    # With at most 15 digits and no exponent, each parser gives the nearest double.
    forms = "|".join(rf"[0-9]{{{n}}}\.[0-9]{{1,{15 - n}}}" for n in range(1, 15))
    pattern = rf"-?(?:[1-9][0-9]{{0,14}}|0*[1-9][0-9]{{0,8}}|{forms})|0+"
    pattern = pattern if is_float else "-?[0-9]{1,15}"
    is_plain = space.node("RegexFullMatch", texts, pattern=pattern)
    taken = space.node("Or", is_plain, missing) if is_float else is_plain
    space.guard(space.node("Not", taken), "a text that is no plain number")
    digits = space.node("Where", is_plain, texts, space.constant("nan", STRING))
    numbers = space.result(space.cast(digits, FLOAT64), FLOAT64, [column])
    if is_float:
        return arithmetic.as_float(numbers, dtype)
    return arithmetic.integers(numbers.then(arithmetic.NO_NEGATIVE_ZERO), dtype, -1e15, 1e15, False)


def null_text(column: Column) -> Column:
    """pandas' ``str`` and ``category`` have one null, which None turns into."""
    return column.then(ReplaceText(logic.NULL_TEXTS[1], MISSING_TEXT))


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
