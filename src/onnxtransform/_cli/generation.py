"""Make a ``Prompt`` and a ``Generate`` of their flags."""

import argparse
import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

from onnxtransform._cli.arguments import option_flags
from onnxtransform._cli.specs import spec_class
from onnxtransform._cli.targets import check_against_file
from onnxtransform._core.byte_sizes import MIB, format_bytes
from onnxtransform._core.errors import OnnxTransformError, short
from onnxtransform._core.message import command

_MOST_FILE_BYTES = 4 * MIB
_TYPES = {
    "str": {"type": "string"},
    "int": {"type": "integer"},
    "float": {"type": "number"},
    "bool": {"type": "boolean"},
    "date": {"type": "string", "format": "date"},
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FIELDS = "product:str,stars:int,mood:good|bad,tags:list[str],price:float?"


def with_generation(flags: argparse.Namespace, targets: dict[str, Path]) -> argparse.Namespace:
    """Set ``inputs`` and ``outputs``. A flag also changes what their JSON says."""
    given = dict(vars(flags))
    if "prompt_file" in given:
        given["template"] = _text_of(given["prompt_file"], "--prompt-file", targets).rstrip("\n")
    if "schema" in given:
        given["schema"] = _schema(given["schema"], targets)
    for name, parameter in (("Prompt", "inputs"), ("Generate", "outputs")):
        own = option_flags()[name]
        if not (options := {key: given[key] for key in own if key in given}):
            continue
        kind, spec = spec_class(name), given.get(parameter)
        flag = own[next(iter(options))].option_strings[0]
        if isinstance(spec, kind):
            given[parameter] = dataclasses.replace(spec, **options)
        elif spec is None and (name == "Generate" or "template" in options):
            given[parameter] = kind(**options)
        elif name == "Generate" or "template" in options:
            cause = f"{flag} and --{parameter} both say what the model's {parameter} are."
            raise OnnxTransformError(cause, "leave out one of them.")
        else:
            example = command("--prompt", "Review: {review}")
            raise OnnxTransformError(f"{flag} is an option of --prompt.", f"add {example}.")
    return argparse.Namespace(**given)


def _text_of(file: str, flag: str, targets: dict[str, Path]) -> str:
    if not (path := Path(file).expanduser()).is_file():
        raise OnnxTransformError(f"There is no file {file!r}.", f"check the path of {flag}.")
    check_against_file(targets, path, f"the file of {flag}")
    if path.stat().st_size > _MOST_FILE_BYTES:
        cause = f"{file!r} is larger than {format_bytes(_MOST_FILE_BYTES)}."
        raise OnnxTransformError(cause, f"check the path of {flag}.")
    try:
        if "\0" not in (text := path.read_text("utf-8-sig")):
            return text
    except UnicodeError:
        pass
    raise OnnxTransformError(f"{file!r} is not UTF-8 text.", "save it in that encoding.")


def _schema(given: str, targets: dict[str, Path]) -> Any:
    """Read a JSON Schema, or names with their types in short."""
    is_json, where = given.lstrip().startswith("{"), "--schema"
    if not is_json and (given.lower().endswith(".json") or not re.search(r":[^\\/]", given)):
        if not (given.lower().endswith(".json") or os.path.exists(os.path.expanduser(given))):
            raise OnnxTransformError(
                f"--schema {short(given)} is neither a file nor fields with their types.",
                f"write fields as in {command('--schema', _FIELDS)}, or check the path.",
            )
        given, is_json, where = _text_of(given, where, targets), True, repr(given)
    if not is_json:
        fields = [each.rpartition(":")[::2] for each in given.split(",")]
        return _record(_once([(name.strip(), kind) for name, kind in fields]))
    try:
        schema = json.loads(given, object_pairs_hook=_once)
    except OnnxTransformError:
        raise
    except (ValueError, RecursionError) as error:
        hint = f"pass a JSON Schema, or fields as in {command('--schema', _FIELDS)}."
        raise OnnxTransformError(f"{where} is not JSON: {error}.", hint) from None
    if not isinstance(schema, dict):
        raise OnnxTransformError(f"{where} holds no JSON object.", "pass a JSON Schema.")
    is_flat = all(isinstance(each, str | list) for each in schema.values())
    if schema.get("type") == "object" or not is_flat or schema.keys() & {"allOf", "anyOf", "oneOf"}:
        return schema
    return _record(schema)


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise OnnxTransformError(f"--schema has {name!r} twice.", "remove or rename one.")
        found[name] = value
    return found


def _record(fields: dict[str, Any]) -> dict[str, Any]:
    properties = {name: _type(name, kind) for name, kind in fields.items()}
    return {"type": "object", "properties": properties, "required": [*fields]}


def _type(name: str, kind: str | list[Any]) -> dict[str, Any]:
    if isinstance(kind, list):
        return {"enum": kind}
    kind = kind.strip()
    may_be_null = kind.endswith("?")
    is_list = re.fullmatch(r"list\[(.*)\]", kind := kind.removesuffix("?"))
    choices = [each.strip() for each in (is_list[1] if is_list else kind).split("|")]
    # str|None is meant as a type, and would otherwise be two words to choose from.
    is_type = any(each in _TYPES for each in choices)
    if not name or not all(choices) or is_type != (len(choices) == 1):
        raise OnnxTransformError(
            f"--schema has {short(kind)} for the field {name!r}, which is no name with a type.",
            f"write fields as in {command('--schema', _FIELDS)}, where ? allows a null. For "
            "anything else, pass the file of a JSON Schema.",
        )
    values = [*map(int, choices)] if all(map(_INTEGER.fullmatch, choices)) else choices
    schema: dict[str, Any] = _TYPES[choices[0]] if is_type else {"enum": values}
    schema = {"type": "array", "items": schema} if is_list else schema
    return {"anyOf": [schema, {"type": "null"}]} if may_be_null else schema
