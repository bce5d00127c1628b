"""Read a JSON Schema into a description, from a closed list of keywords."""

import math
import sys
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import unquote

from onnxtransform._cells.strings import are_unicode
from onnxtransform._core.errors import listing, short
from onnxtransform._tasks.generation.fields.description import (
    INT64,
    Description,
    Path,
    Walk,
    choices_of,
    is_nullable,
    kind_of,
    or_null,
    recursion,
    refusal,
)

_NOTES = {
    *("title", "description", "default", "examples", "$comment", "$schema"),
    *("deprecated", "readOnly", "writeOnly", "$defs", "definitions"),
}
_BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
_KEYWORDS = {
    "string": ("minLength", "maxLength", "pattern", "format"),
    "integer": (*_BOUNDS, "multipleOf"),
    "number": _BOUNDS,
    "boolean": (),
    "array": ("items", "minItems", "maxItems", "uniqueItems"),
    "object": ("properties", "required", "additionalProperties"),
}
_KINDS_OF_VALUES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_LARGEST_COUNT = 10**6
_LARGEST_STEP = 1000  # llguidance's lexer has a state for each remainder
_ONE_TYPE = "give it one type, with or without null, since a column has one type."


def read_json_schema(schema: Mapping[str, Any]) -> Description:
    if not schema.keys() & {"type", "properties", "$ref", "allOf", "anyOf", "oneOf", "enum"}:
        raise refusal(
            (),
            "is neither a dict of types nor a JSON Schema of an object.",
            "pass types, as in {'product': str}, or a JSON Schema with 'type' and 'properties'.",
        )
    # Further down, an $id would change what a $ref means.
    record = _Reader(schema).read({k: v for k, v in schema.items() if k != "$id"}, (), 0, ())
    if record["type"] != "object":
        raise refusal(
            (),
            "is not a record, so its column would have no name.",
            "name the field, as in {'label': ...}, or make it a property of an object.",
        )
    return record


class _Reader(Walk):
    def __init__(self, root: Mapping[str, Any]) -> None:
        super().__init__()
        self._root = root

    def read(self, schema: Any, path: Path, depth: int, within: tuple[str, ...]) -> Description:
        """``within`` holds the references that are being read."""
        if not isinstance(schema, Mapping):
            raise refusal(path, f"is {short(schema)}, which names no type.", _ONE_TYPE)
        if "$ref" in schema:
            _check_keywords(schema, path, ["$ref"], "beside '$ref'")
            target = self._target(reference := schema["$ref"], path, within)
            self.count(path, len(within))
            part = self.read(target, path, depth, (*within, reference))
        elif key := next((k for k in ("anyOf", "oneOf", "allOf") if k in schema), None):
            _check_keywords(schema, path, [key], f"beside {key!r}")
            part = self._union(key, schema[key], path, depth, within)
        elif schema.keys() & {"enum", "const"}:
            part = _literal(schema, path)
        else:
            self.count(path, depth)
            part = self._typed(schema, path, depth, within)
        if note := schema.get("description"):
            return {**part, "description": _text(note, path, "description")}
        return part

    def _target(self, reference: Any, path: Path, within: tuple[str, ...]) -> Any:
        if reference == "#" or reference in within:
            raise recursion(path, f"the $ref {reference!r}")
        hint = "put the definition under '$defs', and refer to it as '#/$defs/name'."
        if not isinstance(reference, str) or not reference.startswith("#/"):
            raise refusal(path, f"has the $ref {short(reference)}, which lies outside it.", hint)
        target: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            name = step.replace("~1", "/").replace("~0", "~")
            if not isinstance(target, Mapping) or name not in target:
                raise refusal(path, f"has the $ref {reference!r}, which leads nowhere.", hint)
            target = target[name]
        return target

    def _union(
        self, key: str, options: Any, path: Path, depth: int, within: tuple[str, ...]
    ) -> Description:
        if not isinstance(options, list | tuple) or (key == "allOf" and len(options) != 1):
            raise refusal(path, f"has an {key!r} that is not supported.", "merge it into one.")
        self.count(path, depth)
        parts = [self.read(each, path, depth + 1, within) for each in options if not _is_null(each)]
        nulls = len(options) - len(parts) + sum(map(is_nullable, parts))
        values = [value for part in parts for value in choices_of(part)]
        if key == "oneOf" and (nulls > 1 or len(set(values)) < len(values)):
            raise refusal(path, "has a 'oneOf' whose options overlap.", "use 'anyOf'.")
        if len(parts) == 1:
            (part,) = parts
        elif parts and all("enum" in each for each in parts):
            part = _literal({"enum": values}, path)
        else:
            kinds = " and ".join(map(kind_of, parts)) or "nothing but null"
            raise refusal(path, f"is a union of {kinds}.", _ONE_TYPE)
        return or_null(part) if nulls else part

    def _typed(
        self, schema: Mapping[str, Any], path: Path, depth: int, within: tuple[str, ...]
    ) -> Description:
        kinds = _kinds(schema, path) or (["object"] if "properties" in schema else [])
        if len(real := [each for each in kinds if each != "null"]) != 1:
            fault = f"has the types {listing(kinds)}." if kinds else "has no 'type'."
            raise refusal(path, fault, _ONE_TYPE)
        (kind,) = real
        _check_keywords(schema, path, ["type", *_KEYWORDS[kind]], f"for the type {kind!r}")
        part: Description = {"type": kind}
        if kind == "object":
            part |= self._record(schema, path, depth, within)
        elif kind == "array":
            if schema.get("uniqueItems"):
                fault = "has 'uniqueItems', which cannot be enforced."
                raise refusal(path, fault, "leave it out, and drop repeated items afterwards.")
            if "items" not in schema:
                raise refusal(path, "is an array without 'items'.", "give the type of its items.")
            part["items"] = self.read(schema["items"], path, depth + 1, within)
            part |= _counts(schema, path, "minItems", "maxItems")
        elif kind == "string":
            part |= _string(schema, path)
        elif kind != "boolean":
            part |= _bounds(schema, path, kind)
        return or_null(part) if "null" in kinds else part

    def _record(
        self, schema: Mapping[str, Any], path: Path, depth: int, within: tuple[str, ...]
    ) -> Description:
        given, required = schema.get("properties"), schema.get("required", ())
        if not isinstance(given, Mapping) or not given:
            raise refusal(path, "has no fields.", "name at least one, with its type.")
        if not isinstance(required, list | tuple) or any(n not in [*given] for n in required):
            fault = f"requires {short(required)}, which is not a list of its properties."
            raise refusal(path, fault, f"choose from {listing(given)}.")
        fields = {}
        for name, each in given.items():
            field = self.read(each, (*path, _text(name, path, "name")), depth + 1, within)
            may_lack = name not in required and each.get("default") is None
            fields[str(name)] = or_null(field) if may_lack else field
        return {"properties": fields, "required": [*fields], "additionalProperties": False}


def _check_keywords(
    schema: Mapping[str, Any], path: Path, known: Collection[str], where: str
) -> None:
    if unknown := [key for key in schema if key not in known and key not in _NOTES]:
        raise refusal(
            path,
            f"has the keyword {short(unknown[0])}, which is not supported {where}.",
            f"leave it out, and check the column afterwards. Here you may use {listing(known)}.",
        )


def _is_null(schema: Any) -> bool:
    if not isinstance(schema, Mapping):
        return False
    rules = {key: value for key, value in schema.items() if key not in _NOTES}
    return rules in ({"type": "null"}, {"const": None}, {"enum": [None]})


def _kinds(schema: Mapping[str, Any], path: Path) -> list[str]:
    given = schema.get("type", [])
    kinds = list(given) if isinstance(given, list | tuple) else [given]
    for kind in kinds:
        if kind not in [*_KEYWORDS, "null"]:
            fault = f"has the unknown type {short(kind)}."
            raise refusal(path, fault, f"choose from {listing(_KEYWORDS)}.")
    return kinds


def _literal(schema: Mapping[str, Any], path: Path) -> Description:
    key = "enum" if "enum" in schema else "const"
    _check_keywords(schema, path, ["type", key], f"beside {key!r}")
    given = schema["enum"] if key == "enum" else [schema["const"]]
    hint = "list strings, integers, floats or booleans, all of one type."
    values = [each for each in given if each is not None] if isinstance(given, list | tuple) else []
    if not values:
        raise refusal(path, "has no values to choose from.", hint)
    declared = _kinds(schema, path)
    found = {_KINDS_OF_VALUES.get(type(each)) for each in values}
    if found == {"integer", "number"} or (found == {"integer"} and "number" in declared):
        found = {"number"}
    kind = found.pop()
    if found or kind is None or (declared and kind not in declared):
        raise refusal(path, f"has the values {short(values)}, which do not fit one type.", hint)
    for value in values:
        if kind == "string":
            _text(value, path, "value")
        elif not _fits(value, kind):
            raise refusal(path, f"has the value {short(value)}, which no column can hold.", hint)
    distinct = dict.fromkeys(map(float, values) if kind == "number" else values)
    part = {"type": kind, "enum": list(distinct)}
    return or_null(part) if None in given and "null" in (declared or ["null"]) else part


def _fits(value: Any, kind: str) -> bool:
    if kind == "integer":
        return value in INT64
    return bool(abs(value) <= sys.float_info.max and float(value) == value)


def _text(value: Any, path: Path, what: str) -> str:
    if not isinstance(value, str) or not are_unicode([value]):
        raise refusal(path, f"has the {what} {short(value)}, which is not text.", "use a string.")
    return str(value)


def _counts(schema: Mapping[str, Any], path: Path, least: str, most: str) -> Description:
    counts = {key: schema[key] for key in (least, most) if key in schema}
    for key, value in counts.items():
        if type(value) is not int or not 0 <= value <= _LARGEST_COUNT:
            hint = f"use an integer from 0 to {_LARGEST_COUNT}, or leave it out."
            raise refusal(path, f"has {key!r} of {short(value)}.", hint)
    if counts.get(least, 0) > counts.get(most, _LARGEST_COUNT):
        raise refusal(path, f"has {least!r} above {most!r}.", "swap them.")
    return counts


def _string(schema: Mapping[str, Any], path: Path) -> Description:
    if "format" in schema:
        if schema["format"] != "date":
            fault = f"has the format {short(schema['format'])}, and only 'date' is supported."
            raise refusal(path, fault, "give a 'pattern' in its place.")
        _check_keywords(schema, path, ["type", "format"], "beside 'format'")
        return {"format": "date"}
    pattern = {"pattern": _text(schema["pattern"], path, "pattern")} if "pattern" in schema else {}
    return _counts(schema, path, "minLength", "maxLength") | pattern


def _bounds(schema: Mapping[str, Any], path: Path, kind: str) -> Description:
    bounds = {key: schema[key] for key in _KEYWORDS[kind] if key in schema}
    for key, value in bounds.items():
        if type(value) not in (int, float) or not abs(value) < math.inf:
            raise refusal(path, f"has {key!r} of {short(value)}.", "use a finite number.")
    step = bounds.get("multipleOf", 1)
    if type(step) is not int or not 1 <= step <= _LARGEST_STEP:
        hint = f"use an integer from 1 to {_LARGEST_STEP}."
        raise refusal(path, f"has 'multipleOf' of {short(step)}.", hint)
    return bounds
