"""What the model reads about the fields: a preface to the prompt, and the answers of examples."""

import dataclasses
import datetime
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from onnxtransform._core.errors import SchemaError, listing, short
from onnxtransform._tasks.generation.fields import pydantic_models
from onnxtransform._tasks.generation.fields.description import (
    Description,
    Path,
    choices_of,
    is_nullable,
    kind_of,
)
from onnxtransform._tasks.generation.fields.grammar import as_json, grammar_of, library
from onnxtransform._tasks.generation.fields.python_types import plain_value

_MOST_CHOICES = 100
_KINDS = {
    "string": "text",
    "integer": "an integer",
    "number": "a number",
    "boolean": "true or false",
    "object": "an object",
}
_LIMITS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "pattern": "matching {}",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
}


def instruction(description: Description) -> str:
    note = [description["description"].strip()] if "description" in description else []
    return "\n".join([*note, "Answer in JSON, with these fields:", *_lines(description, "")])


def _lines(part: Description, indent: str) -> Iterator[str]:
    if "items" in part:
        yield from _lines(part["items"], indent)
    for name, field in part.get("properties", {}).items():
        yield f"{indent}- {name}: {_in_words(field)}"
        yield from _lines(field, indent + "  ")


def _in_words(part: Description) -> str:
    choices = choices_of(part)
    if 0 < len(choices) <= _MOST_CHOICES:
        kind = f"one of {', '.join(map(as_json, choices))}"
    elif "items" in part:
        kind = f"a list, each item {_in_words(part['items'])}"
    else:
        kind = "a date as YYYY-MM-DD" if "format" in part else _KINDS[kind_of(part)]
    limits = [words.format(part[key]) for key, words in _LIMITS.items() if key in part]
    words = ", ".join([kind, *limits, *["or null"] * is_nullable(part)])
    return f"{words} ({' '.join(part['description'].split())})" if "description" in part else words


def written(description: Description, answer: Any) -> str:
    """Spell an example's answer as the model will have to spell its own."""
    if isinstance(answer, str):
        try:
            answer = json.loads(answer)
        except ValueError:
            raise _misfit((), answer, "is not a record") from None
    return as_json(_checked(description, answer, ()))


def _checked(part: Description, value: Any, path: Path) -> Any:
    value = plain_value(value)
    if value is not None and "properties" in part:
        fields, given = part["properties"], _as_mapping(value, path)
        needed = [name for name, field in fields.items() if not is_nullable(field)]
        if given.keys() - fields.keys() or needed - given.keys():
            raise _misfit(path, value, f"does not have the fields {listing(fields)}")
        return {name: _checked(f, given.get(name), (*path, name)) for name, f in fields.items()}
    if isinstance(value, list | tuple | np.ndarray) and "items" in part:
        value = [_checked(part["items"], each, path) for each in value]
    elif isinstance(value, datetime.date):
        value = value.isoformat()
    elif type(value) is int and kind_of(part) == "number" and "enum" in part:
        value = float(value)
    if not _fits(part, value):
        raise _misfit(path, value, f"is not {_in_words(part)}")
    return value


def _as_mapping(value: Any, path: Path) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.Series):
        return dict(value.astype(object).where(value.notna(), None))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if pydantic_models.is_model(type(value)):
        return dict(value)
    raise _misfit(path, value, "is not a record")


def _fits(part: Description, value: Any) -> bool:
    """Ask the grammar itself, with each byte as a token."""
    try:
        text = as_json({"": value}).encode()
    except (TypeError, ValueError):
        return False
    grammar = grammar_of({"type": "object", "properties": {"": part}})
    matcher = library().LLMatcher(library().LLTokenizer("byte"), grammar, log_level=0)
    return bool(matcher.consume_tokens(list(text)) and matcher.is_accepting())


def _misfit(path: Path, value: Any, fault: str) -> SchemaError:
    where = f"Field {'.'.join(path)!r} of an example's answer" if path else "An example's answer"
    return SchemaError(
        f"{where} is {short(value)}, which {fault}.",
        "give each answer as a dict that fits the schema.",
        column=path[0] if path else None,
    )
