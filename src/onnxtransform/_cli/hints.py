"""Hints are written for Python. On the command line, the parameters in them become flags."""

import ast
import dataclasses
import json
import re
import shlex
from collections.abc import Sequence
from typing import Any

from onnxtransform._engine.output import Output
from onnxtransform._inputs.image.spec import Image
from onnxtransform._inputs.tabular.spec import Constant, Input
from onnxtransform._inputs.text.spec import Text

_SPECS: dict[str, Any] = {kind.__name__: kind for kind in (Input, Output, Constant, Text, Image)}
_TAGGED = ("Text", "Image")
_LEFT_OPEN = "<...>"


def with_flags(message: str, parameters: Sequence[str]) -> str:
    cause, separator, hint = message.partition("\nHint: ")
    hint = re.sub(r" If a fitted estimator's.*|, or point to an intact copy[^)]*\)", "", hint)
    start = re.compile(rf"\b(?:({'|'.join(parameters)})=|(?=(?:{'|'.join(_SPECS)})\())")
    done = ""
    while found := start.search(hint):
        done, hint = done + hint[: found.start()], hint[found.end() :]
        flag = found[1] and "--" + found[1].replace("_", "-")
        length, value = _expression(hint)
        if not length:
            done, hint = done + (flag or "") + hint[:1], hint[1:]
            continue
        done, hint = done + _as_flag(flag, value), hint[length:]
    return cause + separator + done + hint


def _expression(text: str) -> tuple[int, ast.expr]:
    """The shortest Python expression at the start of the text, and its length."""
    for end in re.finditer(r"""[)\]}'"]|\.\.\.|(?<=\w)(?![\w(])(?!\.\d)""", text):
        source = re.sub(r"=(?=[,)])", "=...", text[: end.end()])
        try:
            if source[0] != " ":
                return end.end(), ast.parse(source, mode="eval").body
        except (SyntaxError, ValueError):
            continue
    return 0, ast.Constant(None)


def _as_flag(flag: str | None, node: ast.expr) -> str:
    value = _plain(node)
    if flag and value is True:
        return flag
    names = value if isinstance(value, list) else [value]
    if all(isinstance(each, str) and re.fullmatch(r"[\w.<>]+", each) for each in names):
        text = ",".join(names)
    else:
        text = shlex.quote(json.dumps(value, ensure_ascii=False))
    text = text.replace(f'"{_LEFT_OPEN}"', "...").replace(_LEFT_OPEN, "...")
    if flag:
        return f"{flag} {text}"
    return f"{text} in {'--outputs' if ast.unparse(node).startswith('Output') else '--inputs'}"


def _plain(node: ast.expr | None) -> Any:
    """The JSON form. What the hint leaves for the user to fill in stays open."""
    match node:
        case ast.Constant(value=value) if value is not ... and not isinstance(value, bytes):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [*map(_plain, items)]
        case ast.Dict(keys=keys, values=values):
            return {str(_plain(k)): _plain(v) for k, v in zip(keys, values, strict=True)}
        case ast.Call(func=ast.Name(id=name), args=given, keywords=named) if name in _SPECS:
            fields = (field.name for field in dataclasses.fields(_SPECS[name]))
            arguments = dict(zip(fields, map(_plain, given), strict=False))
            arguments |= {str(each.arg): _plain(each.value) for each in named}
            return {name: arguments} if name in _TAGGED else arguments
    return _LEFT_OPEN
