"""Find a feature's value among categories."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import numpy_helper

from onnxtransform._cells.cells import is_null
from onnxtransform._core.types import FLOAT32, FLOAT64, INT64, STRING, Array
from onnxtransform._export.decoding import decoded, null_text
from onnxtransform._export.features import (
    NONE_INTEGER,
    Feature,
    as_matrix,
    computed,
    matrix_features,
)
from onnxtransform._export.fields import ML, dtype_of, matrix, require
from onnxtransform._export.gates import SpareGate, one_hot_matrix
from onnxtransform._export.null_strings import ReplaceNullStrings, null_strings, with_one_blank
from onnxtransform._export.operations import (
    Cast,
    Operation,
    Replace,
    ReplaceText,
    apply_all,
)
from onnxtransform._export.step import Declined, Listing, NotedCategories, PipelineStep
from onnxtransform._model.builder import Builder
from onnxtransform._model.categories import NULL_MARKERS
from onnxtransform._model.metadata import MISSING_INTEGER, MISSING_TEXT, NONE_TEXT

_EXACT_INTEGERS = 2**53
_NAN = object()  # which, unlike NaN, equals itself


def as_text(value: Any) -> Any:
    """A null as the marker that stands for it in a column of strings."""
    return NONE_TEXT if value is None else MISSING_TEXT if is_null(value) else value


def note_categories(
    step: PipelineStep,
    feature: Feature,
    categories: Iterable[Any],
    listing: Listing = "all",
    as_codes: bool = False,
) -> None:
    """Note that the step has these categories for a feature. ``as_codes`` is that of a Lookup."""
    plain = (each.item() if isinstance(each, np.generic) else each for each in categories)
    known = [each for each in plain if isinstance(each, str | int | float) and not is_null(each)]
    if (values := decoded(feature)) is not None:
        taken = {*known, *NULL_MARKERS}
        feature, known = Feature(feature.field), [n for n, v in enumerate(values) if v in taken]
    elif null_text(feature) is not None:
        feature = replace(feature, operations=feature.operations[:-1])
    step.export.known.append(NotedCategories(feature, known, listing, as_codes))


def look_up(
    step: PipelineStep,
    feature: Feature,
    categories: Sequence[Any],
    codes: Sequence[int],
    unknown: int,
    nulls: tuple[int, int] | None = None,
) -> str:
    """A column of int64: the code of each value's category.

    ``nulls`` has the codes of None and of NaN, for a step that has neither among its categories.
    """
    if any(each is None for each in categories):
        step.export.takes_none.add(feature.field)
    if nulls:
        categories, codes = [*categories, None, np.nan], [*codes, *nulls]
    if not feature.one_hot and not all(each.exact for each in feature.operations):
        raise Declined(
            "it looks up the results of a function that ONNX Runtime rounds in its own way",
            f"encode column {feature.field.name!r} before that function",
        )
    if (values := decoded(feature)) is not None:
        table = dict(zip(map(as_text, categories), codes, strict=True))
        recoded = step.add.integers([table.get(value, unknown) for value in values])
        return step.add("Gather", recoded, matrix(step.add, [feature.field], INT64))
    if (text := null_text(feature)) is not None:
        table = dict(zip(map(as_text, categories), codes, strict=True))
        numbers = {key: code for key, code in table.items() if not isinstance(key, str)}
        bare, null = replace(feature, operations=feature.operations[:-1]), table.get(text, unknown)
        return look_up(step, bare, [*numbers], [*numbers.values()], unknown, (null, null))
    if feature.dtype == STRING and not all(map(_is_local, feature.operations)):
        feature = Feature(computed(step.add, [feature])[0])
    return _label_encoder(step, feature, categories, codes, unknown)


def _label_encoder(
    step: PipelineStep,
    feature: Feature,
    categories: Sequence[Any],
    codes: Sequence[int],
    unknown: int,
) -> str:
    add, field, texts = step.add, feature.field, feature.dtype == STRING
    if known := [each for each in categories if not is_null(each)]:
        kind = STRING if any(isinstance(each, str) for each in known) else FLOAT64
        require([field._replace(dtype=feature.dtype)], kind)
    is_local = all(map(_is_local, feature.operations))
    if is_local and known:
        step.export.categories.setdefault(field, []).extend(known)
    # Until an operation turns both into NaN, a column of objects has two kinds of null.
    two_nulls = NONE_INTEGER in feature.marked and not feature.operations
    key = as_text if texts else _number_or_marker if two_nulls else _number
    table = dict(zip(map(key, categories), codes, strict=True))
    # A source whose categories are floats compares integers as floats, which merges large ones.
    merges = any(isinstance(each, float) and abs(each) >= _EXACT_INTEGERS for each in table)
    if not texts and (merges or not (dtype_of(field).kind in "biu" and is_local)):
        keys = np.array([np.nan if key is _NAN else key for key in table], FLOAT64)
        add.require(ML, 4)
        return add(
            "LabelEncoder",
            as_matrix(add, [feature], FLOAT64),
            domain=ML,
            keys_tensor=numpy_helper.from_array(keys),
            values_tensor=numpy_helper.from_array(np.array([*table.values()], INT64)),
            default_tensor=numpy_helper.from_array(np.array([unknown], INT64)),
        )
    # The table takes over the imputers' work, so that the column is read only once.
    keys = _text_keys(feature, table) if texts else _integer_keys(feature, table)
    values = apply_all(feature.operations, keys).tolist()
    if not texts:
        values = [_NAN if feature.marked and v == MISSING_INTEGER else _number(v) for v in values]
    column = matrix(add, [field], dtype_of(field))
    found = [int(table.get(value, unknown)) for value in values]
    has_code = {key: code != unknown for key, code in zip(keys.tolist(), found, strict=True)}
    column = with_one_blank(add, column, feature.operations, has_code)
    add.require(ML, 2)
    return add(
        "LabelEncoder",
        column if texts else add.cast(column, INT64),
        domain=ML,
        values_int64s=found,
        default_int64=unknown,
        **{"keys_strings" if texts else "keys_int64s": keys.tolist()},
    )


def _number(value: Any) -> Hashable:
    return _NAN if is_null(value) else value.item() if isinstance(value, np.generic) else value


def _number_or_marker(value: Any) -> Hashable:
    return NONE_INTEGER if value is None else _number(value)


def _is_local(operation: Operation) -> bool:
    """Tell whether the operation changes only a value that it names."""
    return isinstance(operation, Cast | ReplaceText | ReplaceNullStrings) or (
        isinstance(operation, Replace) and operation.span.test in ("IsNaN", "Equal")
    )


def _text_keys(feature: Feature, table: dict[Any, int]) -> Array:
    replaced = [each.old for each in feature.operations if isinstance(each, ReplaceText)]
    replaced += null_strings(feature.operations)
    return np.array([*dict.fromkeys(map(str, [*table, *replaced, MISSING_TEXT]))], object)


def _integer_keys(feature: Feature, table: dict[Any, int]) -> Array:
    replaced = [each.span.low for each in feature.operations if isinstance(each, Replace)]
    keys = (
        int(key)
        for key in [*table, *replaced, MISSING_INTEGER]
        if isinstance(key, int | float) and abs(key) < 2**63 and key == int(key)
    )
    return np.array([*dict.fromkeys(keys)], INT64)


def encoded(
    step: PipelineStep,
    feature: Feature,
    categories: Sequence[Any],
    table: Any,
    strict: bool = False,
    with_nulls: bool = False,
) -> list[Feature]:
    """``table`` has a row of doubles for each category, and last one for any other value.

    With ``strict``, any other value is an error instead. ``with_nulls`` says that two more rows
    follow, for None and for NaN.
    """
    add, count = step.add, len(categories)
    rows = np.asarray(table, FLOAT64).reshape(count + 1 + 2 * with_nulls, -1)
    nulls = (count + 1, count + 2) if with_nulls else None
    codes = look_up(step, feature, categories, range(count), count, nulls)
    values = add.reshape(add("Gather", add.constant(rows), codes), [-1, rows.shape[1]])
    if strict:
        refused = [0] * count + [1] + [0, 0] * with_nulls
        refuse_if_unread(step, feature, codes, refused)
        is_new = add("Gather", add.integers(refused), codes)
        (one,) = one_hot(add, is_new, 1, refuses=feature.field.name)
        values = add("Mul", values, add.cast(one.field.tensor, FLOAT64))
    if np.isnan(rows).any():
        step.export.with_nan.add(values)
    return matrix_features(values, rows.shape[1], FLOAT64, FLOAT32)


def refuse_if_unread(step: PipelineStep, feature: Feature, codes: str, refused: list[int]) -> None:
    """A strict encoder refuses its codes with a 1, even in a column that no tree splits on."""
    gate = SpareGate(step.add, feature.field.name, codes, len(refused))
    step.export.gates[gate.zeros] = gate
    gate.refuse(np.array(refused), step.export.guards, step.path)


def one_hot(add: Builder, codes: str, width: int, refuses: str | None = None) -> list[Feature]:
    """A code outside the width gives zeros, or an error that names the column ``refuses``."""
    columns = matrix_features(one_hot_matrix(add, codes, width, refuses), width, FLOAT32, FLOAT32)
    return [Feature(each.field, one_hot=True) for each in columns]
