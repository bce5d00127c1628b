"""Word a message for the command line: parameters become flags, and their values JSON."""

import argparse
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from onnxtransform._cli.arguments import option_flags, parameter_flags
from onnxtransform._cli.specs import (
    UNTAGGED,
    escaped,
    is_output,
    json_value,
    names_or_json,
    read_classes,
    read_inputs,
    read_outputs,
    source_classes,
    spec_class,
    unescaped,
)
from onnxtransform._core.message import (
    Fix,
    InPython,
    Option,
    Parameter,
    SpecCall,
    Words,
    command,
    parts_of,
)

_BLANK = "..."
_LISTS_OF_NAMES = (names_or_json, read_classes, read_inputs, read_outputs)


def with_flags(words: Words) -> str:
    """A fix that has no blank in it can be pasted into this system's shell."""
    return "".join(map(_worded, parts_of(words)))


def _worded(part: Words) -> str:
    match part:
        case str():
            return part
        case InPython():
            return with_flags(part.on_command_line)
        case Parameter("model") | Fix("model"):
            return "MODEL" if isinstance(part, Parameter) else f"{_plain(part.value)} as MODEL"
        case (SpecCall() as call) | Fix(_, SpecCall() as call) if flags := _own_flags(call):
            return flags
        case Parameter(name) | Fix(name):
            if (flag := parameter_flags().get(name)) is None:
                return f"{part!s} (only in Python)"
            return _with_value(flag, part.value) if isinstance(part, Fix) else _name(flag)
        case SpecCall(name):
            return f"{command(_json(part))} in {'--outputs' if is_output(name) else '--inputs'}"
        case Option(name, value):
            own = {key: flag for each in option_flags().values() for key, flag in each.items()}
            if name in own and name != "overflow":  # which Text has too
                return _with_value(own[name], value)
            return f"{_json(name)}: {_json(value)}{_place_of(name)}"
    return str(part)


def _own_flags(call: SpecCall) -> str:
    """Word a call of a class that has flags of its own, unless one of its options has none."""
    if not (flags := option_flags().get(call.name)):
        return ""
    options = {next(iter(flags)): call.first} if call.first is not ... else {}
    options |= call.options
    if not options:  # each of Generate's flags asks for it, and this one changes nothing else
        options = {"temperature": 0} if call.name == "Generate" else {"template": ...}
    if not options.keys() <= flags.keys():
        return ""
    return " ".join(
        _with_value(flags[name], each)
        for name, value in options.items()
        for each in (value if isinstance(value, list | tuple) else [value])
    )


def _name(flag: argparse.Action) -> str:
    return flag.option_strings[0]


def _with_value(flag: argparse.Action, value: Any) -> str:
    if value is None or (flag.nargs == 0 and value is False):
        _, *opposite = flag.option_strings
        return opposite[0] if opposite else f"no {_name(flag)}"
    if flag.nargs == 0:
        return _name(flag)
    if flag.type in _LISTS_OF_NAMES:
        argument = _names(value)
    elif flag.type is unescaped and isinstance(value, str):
        argument = command(escaped(value))
    else:
        argument = command(_json(value)) if flag.type is json_value else _plain(value)
    # argparse would take a separate argument that starts with a dash for another flag.
    return _name(flag) + ("=" if argument.lstrip("'\"").startswith("-") else " ") + argument


def _plain(value: Any) -> str:
    return command(value if isinstance(value, str) else _json(value))


def _names(value: Any) -> str:
    """Write ``a,b`` if that reads back as the same names, and else JSON."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    names = [each if isinstance(each, str) or _json(each) != _BLANK else _BLANK for each in items]
    if all(isinstance(name, str) and name.isprintable() and "," not in name for name in names):
        text = ",".join(names)
        if text and not text.lstrip().startswith(("[", "{")):
            return command(text)
    return command(_json(value if isinstance(value, Mapping | SpecCall) else items))


def _json(value: Any, nested: bool = False) -> str:
    """A blank stays open, and so does a value that JSON cannot hold."""
    match value:
        case SpecCall(name, first, options):
            arguments = {dataclasses.fields(spec_class(name))[0].name: first, **options}
            return _json(arguments if nested and name in UNTAGGED else {name: arguments})
        case Mapping():
            keys = (each if _json(each) == _BLANK else str(each) for each in value)
            pairs = zip(keys, value.values(), strict=True)
            return "{" + ", ".join(f"{_json(k)}: {_json(v, True)}" for k, v in pairs) + "}"
        case list() | tuple():
            return "[" + ", ".join(_json(each, True) for each in value) + "]"
        case str():  # the console would show an unprintable character in a form that JSON lacks
            return json.dumps(value, ensure_ascii=not value.isprintable())
        case int() | float() | None:
            return json.dumps(value)
    return _json(value.tolist()) if hasattr(value, "tolist") else _BLANK


def _place_of(option: str) -> str:
    """Name the flag that takes this option, unless both may."""
    classes = {"--inputs": source_classes(), "--outputs": [spec_class("Output")]}
    flags = [
        flag
        for flag, specs in classes.items()
        if any(field.name == option for spec in specs for field in dataclasses.fields(spec))
    ]
    return f" in {flags[0]}" if len(flags) == 1 else ""
