"""Refuse a model whose graphs alone would break the memory limit, before any is parsed."""

from collections.abc import Sequence

from onnxtransform._core.byte_sizes import MIB, as_limit, format_bytes
from onnxtransform._core.errors import MemoryLimitError
from onnxtransform._core.message import InPython
from onnxtransform._execution.settings import Settings
from onnxtransform._model.attribute_sizes import find_tables
from onnxtransform._model.boosters.graph import opening_bytes
from onnxtransform._model.files import ModelFiles

# Tables are copied out of the file, parsed, and parsed again to infer their nodes' shapes.
_OPENING_BYTES, _OPENING_FACTOR, _OPENING_KEY_BYTES = 16 * MIB, 6, 110
# These are above what any plan counts for a table, and leave room for the rest of the model.
_RUNNING_BYTES, _KEYED_FACTOR, _OTHER_FACTOR, _RUNNING_KEY_BYTES = 56 * MIB, 13, 24, 420
_VOCABULARY_KEY_BYTES = 290  # on top, since a DictVectorizer's keys go into Python's dicts at once
_SMALLEST_KEY_BYTES = 3


def check_opening(settings: Settings, graphs: Sequence[ModelFiles]) -> None:
    room = max(settings.memory_limit - _OPENING_BYTES, 8 * MIB)
    if settings.limit_given and (needed := opening_bytes(graphs[0], room)) > room:
        raise MemoryLimitError(
            f"The model {graphs[0]} is a booster's own file, which takes about "
            f"{format_bytes(needed)} to convert. The memory limit is "
            f"{format_bytes(settings.memory_limit)}.",
            "pass " + as_limit(_RUNNING_BYTES + needed) + ", or convert it once with "
            "to_onnx(booster, X), since an ONNX file opens in less.",
        )
    files = [each.open(each.main) for each in graphs]
    at_most = sum(file.size for file in files) * (
        _OPENING_FACTOR + _RUNNING_KEY_BYTES / _SMALLEST_KEY_BYTES
    )
    if not settings.limit_given or at_most <= room:
        return
    with graphs[0].in_use():  # which covers the files of all graphs
        tables = [table for file in files for table in find_tables(file)]
    nbytes, keys = sum(each.nbytes for each in tables), sum(each.keys for each in tables)
    in_dicts = _VOCABULARY_KEY_BYTES * sum(t.keys for t in tables if t.operator == "DictVectorizer")
    if _OPENING_FACTOR * nbytes + _OPENING_KEY_BYTES * keys + in_dicts > room:
        parsed = sum(t.nbytes * (_KEYED_FACTOR if t.keys else _OTHER_FACTOR) for t in tables)
        raise MemoryLimitError(
            f"The model has {format_bytes(nbytes)} of tables in its nodes, the largest in a "
            f"{max(tables).operator}. They cannot be streamed, and take more than the memory limit "
            f"of {format_bytes(settings.memory_limit)} to open.",
            "pass "
            + as_limit(_RUNNING_BYTES + parsed + _RUNNING_KEY_BYTES * keys)
            + "."
            + InPython(" Its plan_ then shows whether less will do."),
        )
