"""Read a column's texts a few at a time, and leave a long one where it lies."""

import codecs
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._cells import cells as c
from onnxtransform._cells.strings import StringCaster, is_text
from onnxtransform._core.byte_sizes import KIB
from onnxtransform._core.columns import Rows, run_positions
from onnxtransform._core.errors import short
from onnxtransform._core.types import Array

TextCell = str | memoryview
"""A text, or its UTF-8 in the table's own memory."""

COPIED_BYTES = 128 * KIB
"""The most text that is copied at once."""
_VIEW_FIELDS = 4  # a string view's length, prefix, buffer and offset


def small_groups(sizes: Array, most: int) -> Iterator[slice]:
    """Split rows into groups that have at most ``most`` rows, and that ``read_texts`` takes."""
    ends, start = sizes.cumsum(), 0
    while start < len(ends):
        fitting = int(ends.searchsorted(ends[start] - sizes[start] + COPIED_BYTES, "right"))
        stop = min(max(fitting, start + 1), start + most)
        yield slice(start, stop)
        start = stop


def read_texts(values: Any, rows: Array, sizes: Array) -> list[TextCell]:
    """Read one text of any size, or several of ``COPIED_BYTES`` in all. It may raise Refusal."""
    if sizes[0] > COPIED_BYTES and (cell := _in_place(values, int(rows[0]))) is not None:
        _check_unicode(cell)
        return [cell]
    return StringCaster().cast(taken(values, rows)).tolist()  # type: ignore[no-any-return]


def as_run(rows: Array) -> Rows:
    """Rows that follow each other become a slice, which is read without a copy."""
    first = int(rows[0])
    is_run = len(rows) == 1 or (np.diff(rows) == 1).all()
    return slice(first, first + len(rows)) if is_run else rows


def taken(values: Any, rows: Array) -> Any:
    """Take only these cells. ``cells.take`` may convert all from the first row to the last."""
    if isinstance(values, np.ndarray):
        return values[rows]
    if is_text(values.type):
        return c.take(values, as_run(rows))
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    parts = [c.take(values, slice(int(run[0]), int(run[-1]) + 1)) for run in runs]
    if pa.types.is_dictionary(parts[0].type):  # whose dictionary holds the texts of other rows
        parts = [part.dictionary_decode() for part in parts]
    return pa.concat_arrays(parts) if parts[1:] else parts[0]


def _in_place(values: Any, row: int) -> TextCell | None:
    """View a text without copying it, as an Arrow scalar would. Other cells give None."""
    if isinstance(values, np.ndarray):
        cell = values[row]
        if isinstance(cell, bytes):
            return memoryview(cell)
        return cell if isinstance(cell, str) else None
    cells = values[row : row + 1]
    cells = next(filter(len, getattr(cells, "chunks", [cells])))
    kind = cells.type
    if isinstance(kind, pa.BaseExtensionType):
        return _in_place(cells.storage, 0)
    if pa.types.is_run_end_encoded(kind):
        return _in_place(cells.values, int(run_positions(cells)[0]))
    if cells.null_count:
        return None
    if pa.types.is_dictionary(kind):
        return _in_place(cells.dictionary, cells.indices[0].as_py())
    if kind in (pa.string_view(), pa.binary_view()):
        _, views, *buffers = cells.buffers()
        fields = np.frombuffer(views, np.int32).reshape(-1, _VIEW_FIELDS)[cells.offset]
        length, _, number, start = fields.tolist()
        return memoryview(buffers[number]).cast("B")[start : start + length]
    is_large = kind in (pa.large_string(), pa.large_binary())
    if not is_large and kind not in (pa.string(), pa.binary()):
        return None
    _, offsets, data = cells.buffers()
    start, stop = np.frombuffer(offsets, "i8" if is_large else "i4", cells.offset + 2)[-2:].tolist()
    return memoryview(data).cast("B")[start:stop]


def _check_unicode(cell: TextCell) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        if isinstance(cell, str) and cell.isascii():
            return
        for block in utf8_blocks(cell):
            decoder.decode(block)
        decoder.decode(b"", final=True)
    except UnicodeError:
        start = cell[:40] if isinstance(cell, str) else bytes(cell[:40])
        hint = "decode the column with the encoding that it was written in."
        raise c.Refusal(0, short(start), "which takes only UTF-8 text", hint) from None


def utf8_blocks(cell: TextCell, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
    stop, step = len(cell) if stop is None else stop, COPIED_BYTES // 4
    for first in range(start, stop, step):
        block = cell[first : min(first + step, stop)]
        yield block.encode() if isinstance(block, str) else bytes(block)


def character_at(cell: TextCell, position: int) -> int:
    """Find the first position from this one on at which a character starts, or the end."""
    while isinstance(cell, memoryview) and position < len(cell) and cell[position] >> 6 == 0b10:
        position += 1
    return min(position, len(cell))


def text_between(cell: TextCell, start: int, stop: int) -> str:
    part = cell[character_at(cell, start) : character_at(cell, stop)]
    return part if isinstance(part, str) else str(part, "utf-8")


def characters_between(cell: TextCell, start: int, stop: int) -> str:
    """Give a part of a text, where the bounds count characters and not bytes."""
    if isinstance(cell, str):
        return cell[start:stop]
    parts, passed = [], 0
    for block in codecs.iterdecode(utf8_blocks(cell), "utf-8"):
        parts.append(block[max(start - passed, 0) : stop - passed])
        if (passed := passed + len(block)) >= stop:
            break
    return "".join(parts)
