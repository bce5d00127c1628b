"""Measure the tables that a model keeps in its nodes' attributes, before the file is parsed.

Weights and large tree ensembles stay in the file. Categories, vocabularies and the coefficients of
``ai.onnx.ml`` do not.
"""

from collections.abc import Iterator

from onnxtransform import _native

# These field numbers are from onnx.proto.
_GRAPH, _NODE, _OPERATOR, _DOMAIN = 7, 1, 4, 7
_VARINT, _DELIMITED = 0, 2
_HEADER_BYTES, _NAME_BYTES, _LEAST_NODE_BYTES, _MOST_FIELDS = 20, 64, 1024, 20_000


def table_bytes(file: _native.File) -> tuple[int, str]:
    """Their size in the file, and the operator that has the largest. A damaged file has none."""
    found = [(0, "")]
    try:
        for graph in _parts(file, 0, file.size, _GRAPH):
            for start, stop in _parts(file, *graph, _NODE):
                if stop - start >= _LEAST_NODE_BYTES and (name := _with_tables(file, start, stop)):
                    found.append((stop - start, name))
    except ValueError:
        return found[0]
    return sum(size for size, _ in found), max(found)[1]


def _with_tables(file: _native.File, start: int, stop: int) -> str:
    """The node's operator, if it is one with tables."""
    operator, domain = (
        b"".join(file.read(a, min(b - a, _NAME_BYTES)) for a, b in _parts(file, start, stop, field))
        for field in (_OPERATOR, _DOMAIN)
    )
    is_classical = domain == b"ai.onnx.ml" and not operator.startswith(b"TreeEnsemble")
    return operator.decode() if is_classical or operator == b"TfIdfVectorizer" else ""


def _parts(file: _native.File, start: int, stop: int, number: int) -> Iterator[tuple[int, int]]:
    """The ranges of one field of the message in this range."""
    for _ in range(_MOST_FIELDS):
        if start >= stop:
            return
        header = file.read(start, min(_HEADER_BYTES, stop - start))
        tag, used = _varint(header, 0)
        value, used = _varint(header, used)
        length = value if tag & 7 == _DELIMITED else 0
        if tag & 7 not in (_VARINT, _DELIMITED) or start + used + length > stop:
            raise ValueError("no message of onnx.proto")
        if tag == number << 3 | _DELIMITED:
            yield start + used, start + used + length
        start += used + length


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[start:]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise ValueError("a number is cut short")
