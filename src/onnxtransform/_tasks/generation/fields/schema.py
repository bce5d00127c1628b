"""Bring any form of schema into one description."""

from collections.abc import Mapping
from typing import Any

from onnxtransform._tasks.generation.fields.description import MOST_DEPTH, Description
from onnxtransform._tasks.generation.fields.grammar import check_grammar
from onnxtransform._tasks.generation.fields.json_schema import read_json_schema
from onnxtransform._tasks.generation.fields.python_types import as_json_schema


def describe(schema: Any) -> Description:
    """Refuse by name whatever cannot be enforced. A description describes itself."""
    is_json = isinstance(schema, Mapping) and not _holds_types(schema)
    description = read_json_schema(schema if is_json else as_json_schema(schema))
    check_grammar(description)
    return description


def _holds_types(schema: Mapping[Any, Any]) -> bool:
    """Tell a dict of types, which may have a field named "type", from a JSON Schema."""
    level = [schema]
    for _ in range(MOST_DEPTH + 2):
        values = [value for each in level for value in each.values()]
        if any(not isinstance(each, _PLAIN) for each in values):
            return True
        level = list({id(each): each for each in values if isinstance(each, Mapping)}.values())
    return False


_PLAIN = (str, int, float, type(None), list, tuple, Mapping)
