"""The names of the nodes that make an export fail on a row.

A runtime reports only the name of the node that failed, so the name says what is refused. Released
exports have these names too.
"""

import re
from typing import NamedTuple

import onnx

_REFUSES, _CATEGORIES = " refuses ", "the categories of column "
_SERIAL = re.compile(r"_\d+_*$")  # which tells apart the nodes that would share a name


class Guard(NamedTuple):
    step: str
    refused: str


def guard_name(step: str, refused: str) -> str:
    return step + _REFUSES + refused


def category_guard_name(column: str) -> str:
    return _CATEGORIES + column


def read_guard(node: onnx.NodeProto) -> Guard | None:
    step, found, refused = node.name.partition(_REFUSES)
    return Guard(step, _SERIAL.sub("", refused)) if found and node.op_type == "Gather" else None


def guarded_column_names(node: onnx.NodeProto) -> list[str] | None:
    """The name that a guard of categories has for its column, with and without a serial number."""
    _, found, column = node.name.partition(_CATEGORIES)
    return [column, _SERIAL.sub("", column)] if found and node.op_type == "OneHotEncoder" else None
