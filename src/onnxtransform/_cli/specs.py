"""The JSON forms of ``inputs`` and ``outputs``."""

import argparse
import dataclasses
import importlib
import json
import re
from collections.abc import Iterator
from typing import Any

from onnxtransform._core.errors import suggestion
from onnxtransform._core.message import command
from onnxtransform._inputs.registry import kinds

UNTAGGED = ("Input", "Constant", "Output")
"""Inside a dict or a list, these classes are known by their arguments, and need not be named."""
_TAGGED_OUTPUTS = ("Answer", "Contributions", "Generate", "Objects")
"""These entries of ``outputs`` are always written with their names."""
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\"}


def source_classes() -> Iterator[Any]:
    return (source for kind in kinds() for source in kind.sources)


def spec_class(name: str) -> Any:
    """Give the class of this name for ``inputs`` or ``outputs``, or None if there is none."""
    if is_output(name):
        return getattr(importlib.import_module("onnxtransform"), name)
    return next((each for each in source_classes() if each.__name__ == name), None)


def is_output(name: str) -> bool:
    return name in ("Output", *_TAGGED_OUTPUTS)


def unescaped(text: str) -> str:
    """Not every shell can put a line break into an argument. Any other backslash stays."""
    return re.sub(r"\\([nt\\])", lambda found: _ESCAPES[found[1]], text)


def escaped(text: str) -> str:
    return text.translate({ord(value): "\\" + key for key, value in _ESCAPES.items()})


def json_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        example = command('{"name": 1}')
        raise argparse.ArgumentTypeError(
            f"{text!r} is not JSON ({error}). Names need double quotes, inside the shell's own, "
            f"as in {example}"
        ) from None


def names_or_json(text: str) -> Any:
    return json_value(text) if text.lstrip().startswith(("[", "{")) else text.split(",")


def read_classes(text: str) -> Any:
    """A space beside a comma is no part of a class, as it may be of a column's name."""
    is_json = text.lstrip().startswith(("[", "{"))
    return json_value(text) if is_json else [each.strip() for each in text.split(",")]


def read_inputs(text: str) -> Any:
    value = names_or_json(text)
    if isinstance(value, dict) and not _tag(value):
        return {name: _source(each) for name, each in value.items()}
    return _source(value)


def read_outputs(text: str) -> Any:
    def output(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if name := _output_tag(value):
            return _build(spec_class(name), value[name])
        return _build(spec_class("Output"), value.get("Output", value))

    value = names_or_json(text)
    if isinstance(value, dict) and list(value) != ["Output"] and not _output_tag(value):
        return {name: output(each) for name, each in value.items()}
    return [*map(output, value)] if isinstance(value, list) else output(value)


def _output_tag(value: dict[str, Any]) -> str | None:
    return next((name for name in _TAGGED_OUTPUTS if list(value) == [name]), None)


def _tag(value: dict[str, Any]) -> Any:
    """Give the source class that the dict's sole key names, if it does."""
    name = next(iter(value)) if len(value) == 1 else ""
    # A class's name is capitalised, so most keys are settled without importing every kind.
    return spec_class(name) if name[:1].isupper() and not is_output(name) else None


def _source(value: Any) -> Any:
    if isinstance(value, list):  # such as a pair of texts, whose first is a Constant
        return [*map(_source, value)]
    if not isinstance(value, dict):
        return value
    if kind := _tag(value):
        source = _build(kind, value[kind.__name__])
        has_pair = isinstance(getattr(source, "column", None), list)
        return dataclasses.replace(source, column=_source(source.column)) if has_pair else source
    return _build(spec_class("Constant" if "value" in value else "Input"), value)


def _build(kind: Any, arguments: Any) -> Any:
    if not isinstance(arguments, dict):
        if dataclasses.fields(kind)[0].kw_only:
            raise argparse.ArgumentTypeError(f"{kind.__name__} takes its options in braces")
        return kind(arguments)
    known = [field.name for field in dataclasses.fields(kind)]
    for name in arguments:
        if name not in known:
            raise argparse.ArgumentTypeError(
                f"{kind.__name__} has no {name!r}; {suggestion(name, known)}"
            )
    if known[0] not in arguments and dataclasses.fields(kind)[0].default is dataclasses.MISSING:
        raise argparse.ArgumentTypeError(f"{kind.__name__} needs {known[0]!r}")
    return kind(**arguments)


def columns_named(inputs: Any) -> list[str]:
    """The columns that ``inputs`` refers to by name."""
    found: list[Any] = []
    for source in inputs.values() if isinstance(inputs, dict) else [inputs]:
        columns = getattr(source, "columns", getattr(source, "column", source))
        if isinstance(template := getattr(source, "template", None), str):
            from onnxtransform._inputs.prompt.template import parse

            columns = parse(template).names
        found += columns if isinstance(columns, list) else [columns]
    return [name for name in found if isinstance(name, str)]
