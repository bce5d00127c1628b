"""Write Python's types as a JSON Schema, from a closed list."""

import dataclasses
import datetime
import enum
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Union

import numpy as np

from onnxtransform._core.errors import short
from onnxtransform._tasks.generation.fields import pydantic_models
from onnxtransform._tasks.generation.fields.description import Path, Walk, recursion, refusal

_SIMPLE: dict[Any, dict[str, Any]] = {
    str: {"type": "string"},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    datetime.date: {"type": "string", "format": "date"},
    types.NoneType: {"type": "null"},
}
_HINT = (
    "use str, int, float, bool, date, a Literal, an enum or a record, or a list or an optional "
    "of those, as in list[str] or int | None."
)


def as_json_schema(annotation: Any) -> dict[str, Any]:
    return _Writer().write(annotation, (), 0, ())


class _Writer(Walk):
    def write(self, kind: Any, path: Path, depth: int, within: tuple[Any, ...]) -> dict[str, Any]:
        """``within`` holds the records and aliases that are being written."""
        if any(kind is each for each in within):
            raise recursion(path, getattr(kind, "__name__", "a dict"))
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin is Annotated:
            return _with_notes(self.write(arguments[0], path, depth, within), arguments[1:], path)
        if origin in (Union, types.UnionType):
            return {"anyOf": [self.write(each, path, depth, within) for each in arguments]}
        if origin in (typing.Required, typing.NotRequired):
            return self.write(arguments[0], path, depth, within)
        if isinstance(kind, typing.NewType):
            return self.write(kind.__supertype__, path, depth, within)
        if type(kind).__name__ == "TypeAliasType":
            return self.write(kind.__value__, path, depth, (*within, kind))
        if origin is Literal:
            return {"enum": list(map(plain_value, arguments))}
        if isinstance(kind, enum.EnumType):
            return {"enum": list(map(plain_value, kind))}
        if kind is types.NoneType:
            return dict(_SIMPLE[kind])
        self.count(path, depth)
        if origin is list and arguments:
            return {"type": "array", "items": self.write(arguments[0], path, depth + 1, within)}
        if isinstance(kind, type) and kind in _SIMPLE:
            return dict(_SIMPLE[kind])
        hints = _fields(kind, path)
        fields = {
            name: self.write(each, (*path, str(name)), depth + 1, (*within, kind))
            for name, each in hints.items()
        }
        required = [name for name, each in hints.items() if _is_required(kind, name, each)]
        note = {"description": kind.__doc__} if pydantic_models.is_model(kind) else {}
        return {"type": "object", "properties": fields, "required": required, **note}


def plain_value(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        value = value.value
    return value.item() if isinstance(value, np.generic) else value


def _fields(kind: Any, path: Path) -> Mapping[Any, Any]:
    """Give the annotation of each field of a record."""
    if isinstance(kind, Mapping):
        return kind
    if isinstance(kind, type):
        if dataclasses.is_dataclass(kind) and hasattr(kind, "__post_init__"):
            raise pydantic_models.runs_code(path, f"{kind.__name__}.__post_init__")
        pydantic_models.check_settings(getattr(kind, "__pydantic_config__", {}), path)
        if hasattr(kind, "__pydantic_decorators__"):
            return pydantic_models.annotations(kind, path)
        if dataclasses.is_dataclass(kind):
            hints = _hints(kind, path)
            return {
                each.name: Annotated[hints[each.name], *pydantic_models.notes_of(each)]
                for each in dataclasses.fields(kind)
            }
        if hasattr(kind, "__optional_keys__"):  # typing_extensions has a TypedDict of its own
            return _hints(kind, path)
    if isinstance(kind, type) or typing.get_origin(kind):
        name = kind.__name__ if isinstance(kind, type) else str(kind)
        raise refusal(path, f"has the type {name}, which is not supported.", _HINT)
    hint = (
        f"for a choice among these, write Literal{short(list(kind))}."
        if are_labels(kind)
        else _HINT
    )
    raise refusal(path, f"is {short(kind)}, which is not a type.", hint)


def are_labels(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(v, str) for v in value or [None])


def _is_required(record: Any, name: Any, hint: Any) -> bool:
    """``__optional_keys__`` overlooks ``NotRequired`` in an annotation that is a string."""
    origin = typing.get_origin(hint.__origin__ if typing.get_origin(hint) is Annotated else hint)
    if origin in (typing.Required, typing.NotRequired):
        return origin is typing.Required
    return name not in getattr(record, "__optional_keys__", ())


def _hints(kind: type, path: Path) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    except NameError as error:
        raise refusal(
            path,
            f"is the class {kind.__name__}, whose annotations cannot be read: {error}.",
            "define the types that it names at the top of its module.",
        ) from None


def _with_notes(schema: dict[str, Any], notes: Iterable[Any], path: Path) -> dict[str, Any]:
    """Apply what ``Annotated`` holds. A constraint on an optional is one on its value."""
    for note in notes:
        for key, value in pydantic_models.keywords(note, path):
            for each in [schema] if key == "description" else _options(schema):
                is_list = each.get("type") == "array"
                each[key.replace("Length", "Items") if is_list else key] = plain_value(value)
    return schema


def _options(schema: dict[str, Any]) -> list[dict[str, Any]]:
    if "anyOf" in schema:
        return [each for option in schema["anyOf"] for each in _options(option)]
    return [] if schema.get("type") == "null" else [schema]
