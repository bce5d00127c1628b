"""Bring any form of schema into one description."""

from collections.abc import Mapping
from typing import Any

from onnxtransform._tasks.generation.fields.description import Description
from onnxtransform._tasks.generation.fields.grammar import check_grammar
from onnxtransform._tasks.generation.fields.json_schema import read_json_schema
from onnxtransform._tasks.generation.fields.python_types import are_labels, as_json_schema

_PLAIN = (str, int, float, type(None), list, tuple, Mapping)


def describe(schema: Any) -> Description:
    """Refuse by name whatever cannot be enforced. A description describes itself."""
    is_json = isinstance(schema, Mapping) and not _holds_types(schema)
    if is_json and schema and all(map(are_labels, schema.values())):
        is_json = bool(schema.keys() & {"type", "enum", "required"})  # which may hold such lists
    description = read_json_schema(schema if is_json else as_json_schema(schema))
    check_grammar(description)
    return description


def _holds_types(schema: Mapping[Any, Any]) -> bool:
    """Tell a dict of types, which may have a field named "type", from a JSON Schema."""
    waiting, seen = [schema], {id(schema)}
    while waiting:
        for value in waiting.pop().values():
            if not isinstance(value, _PLAIN):
                return True
            if isinstance(value, Mapping) and id(value) not in seen:
                seen.add(id(value))
                waiting.append(value)
    return False
