"""Make a typed column of each field. The types follow from the description alone."""

import datetime
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from onnxtransform._core.columns import Column
from onnxtransform._tasks.generation.fields import ranges
from onnxtransform._tasks.generation.fields.description import (
    Description,
    choices_of,
    is_nullable,
    kind_of,
)

_TYPES = {
    "string": pa.large_string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
}
_ROWS_AT_ONCE = 1024  # as Python objects, records take many times the size of their columns


def field_types(description: Description) -> dict[str, str]:
    return {
        name: "category" if _is_category(field) else _in_words(field)
        for name, field in description["properties"].items()
    }


def field_columns(
    description: Description, texts: Sequence[str | bytes | None], nullable: bool
) -> list[Column]:
    """``texts`` are the records in JSON. ``nullable`` says whether any of them could be None."""
    fields = description["properties"]
    chunks: dict[str, list[Any]] = {name: [] for name in fields}
    for start in range(0, len(texts) or 1, _ROWS_AT_ONCE):
        records = [text and json.loads(text) for text in texts[start : start + _ROWS_AT_ONCE]]
        for name, field in fields.items():
            values = [_value(field, record and record[name]) for record in records]
            chunks[name].append(pa.array(values, _arrow_type(field)))
    return [
        Column(name, _column(field, pa.concat_arrays(chunks.pop(name)), nullable))
        for name, field in fields.items()
    ]


def _is_category(field: Description) -> bool:
    return kind_of(field) == "string" and "enum" in field


def _column(field: Description, values: Any, nullable: bool) -> Any:
    if _is_category(field):
        categories = pa.array(choices_of(field), values.type)
        codes = pc.index_in(values, value_set=categories)
        return pa.DictionaryArray.from_arrays(codes, categories)
    if kind_of(field) in ("integer", "boolean") and not (nullable or is_nullable(field)):
        return np.array(values)  # pandas would take an Arrow array of these as nullable
    return values


def _arrow_type(part: Description) -> Any:
    if "items" in part:
        return pa.large_list(_arrow_type(part["items"]))
    if "properties" in part:
        return pa.struct({name: _arrow_type(each) for name, each in part["properties"].items()})
    return pa.date32() if "format" in part else _TYPES[kind_of(part)]


def _in_words(part: Description) -> str:
    if "items" in part:
        return f"list of {_in_words(part['items'])}"
    if "properties" in part:
        return f"{{{', '.join(part['properties'])}}}"
    words = {"integer": "int64", "number": "float64", "boolean": "bool", "string": "string"}
    return "date" if "format" in part else words[kind_of(part)]


def _value(part: Description, value: Any) -> Any:
    if value is None:
        return None
    if "items" in part:
        return [_value(part["items"], each) for each in value]
    if "properties" in part:
        return {name: _value(each, value[name]) for name, each in part["properties"].items()}
    if "format" in part:
        return datetime.date.fromisoformat(value)
    if kind_of(part) != "number":
        return value
    if not ranges.is_bounded(part):
        return float(value)
    # 0.99999999999999999 is below an exclusive bound of 1, but the nearest double is not.
    least, most = ranges.float_range(part)
    return min(max(float(value), least), most)
