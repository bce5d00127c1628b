"""Measure the tables that a model keeps in its nodes' attributes, before the file is parsed.

Weights and large tree ensembles stay in the file. Categories, vocabularies and the coefficients of
``ai.onnx.ml`` do not.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from onnxtransform import _native

# These field numbers are from onnx.proto.
_GRAPH, _NODE, _OPERATOR, _ATTRIBUTE, _DOMAIN, _NAME, _TENSOR = 7, 1, 4, 5, 7, 1, 5
_DELIMITED, _FIXED_BYTES = 2, {0: 0, 1: 8, 5: 4}
_KEYS = (b"keys_", b"cats_", b"pool_", b"classes_", b"string_vocabulary", b"int64_vocabulary")
_HEADER_BYTES, _NAME_BYTES, _LEAST_NODE_BYTES = 20, 64, 1024
_MOST_FIELDS, _SAMPLED_FIELDS, _PACKED_BYTES = 20_000, 64, 4


class AttributeTable(NamedTuple):
    nbytes: int
    """The size of its node in the file."""
    keys: int
    """About how many it has, if it is one that values are looked up in."""
    operator: str


def find_tables(file: _native.File) -> list[AttributeTable]:
    """A damaged file has none."""
    try:
        return [
            AttributeTable(stop - start, _keys(file, start, stop), name)
            for graph in _parts(file, 0, file.size, _GRAPH)
            for start, stop in _parts(file, *graph, _NODE)
            if stop - start >= _LEAST_NODE_BYTES and (name := _with_tables(file, start, stop))
        ]
    except ValueError:
        return []


def _keys(file: _native.File, start: int, stop: int) -> int:
    """Estimate the number of keys from the first few, which may be short if they are sorted."""
    count = 0
    for first, last in _parts(file, start, stop, _ATTRIBUTE):
        head = [*itertools.islice(_fields(file, first, last), _SAMPLED_FIELDS)]
        if any(n == _NAME and _text(file, a, b).startswith(_KEYS) for n, a, b in head):
            first, last = next(((a, b) for n, a, b in head if n == _TENSOR), (first, last))
            ends = [b for *_, b in itertools.islice(_fields(file, first, last), _SAMPLED_FIELDS)]
            is_packed = len(ends) < _SAMPLED_FIELDS
            each = _PACKED_BYTES if is_packed else (ends[-1] - ends[2]) / (len(ends) - 3)
            count += int((last - first) / each)
    return count


def _text(file: _native.File, start: int, stop: int) -> bytes:
    return file.read(start, min(stop - start, _NAME_BYTES))


def _with_tables(file: _native.File, start: int, stop: int) -> str:
    """The node's operator, if it is one with tables."""
    operator, domain = (
        b"".join(_text(file, a, b) for a, b in _parts(file, start, stop, field))
        for field in (_OPERATOR, _DOMAIN)
    )
    is_classical = domain == b"ai.onnx.ml" and not operator.startswith(b"TreeEnsemble")
    return operator.decode() if is_classical or operator == b"TfIdfVectorizer" else ""


def _parts(file: _native.File, start: int, stop: int, number: int) -> Iterator[tuple[int, int]]:
    """The ranges of one field of the message in this range."""
    fields = itertools.islice(_fields(file, start, stop), _MOST_FIELDS)
    return ((first, last) for own, first, last in fields if own == number)


def _fields(file: _native.File, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """The number of each, and the range of its content."""
    while start < stop:
        header = file.read(start, min(_HEADER_BYTES, stop - start))
        tag, used = _varint(header, 0)
        if not (length := _FIXED_BYTES.get(tag & 7)):
            value, used = _varint(header, used)
            length = value if tag & 7 == _DELIMITED else 0
        if (end := start + used + length) > stop:
            raise ValueError("a field runs past its message")
        yield tag >> 3, start + used, end
        start = end


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[start:]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise ValueError("a number is cut short")
