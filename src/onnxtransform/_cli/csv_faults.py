"""Find the rows of a CSV file that cannot be split into the header's cells.

DuckDB stops at such a row, or its sniffer takes the file for another dialect. So for ``--rejects``
it reads a copy with a stand-in for each, and the row is put back with its reason afterwards.
Rows are bytes that were read as Latin-1.
"""

import json
import re
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from onnxtransform._core.errors import OnnxTransformError, counted

FAULT = "\0fault"
"""The name of a further column, which says why its row cannot be read, and else is null."""
SEPARATORS = ",;\t|"
ENCODING_HINT = "pass its encoding, such as --encoding cp1252 or --encoding utf-16."
_USUAL_SHARE, _USUAL_SHARE_BELOW_A_TITLE = 1 / 2, 2 / 3


def fault_as_cell(cause: str, hint: str = "") -> str:
    """A cell of ``FAULT`` keeps the cause apart from the hint."""
    return json.dumps([cause, hint])


def fault_from_cell(cell: str) -> OnnxTransformError:
    return OnnxTransformError(*json.loads(cell))


class Splitter:
    """Splits rows as DuckDB does. A quote opens a cell only at its start, or after one space."""

    def __init__(self, separator: str) -> None:
        self.separator = separator
        mark = re.escape(separator)
        self._cell = rf'(?: ?"(?:[^"]++|"")*+" *+|(?! ?")[^{mark}\r\n]*+)'
        self._cells = re.compile(rf"(?:^|(?<={mark}))({self._cell})(?:{mark}|\Z)").findall
        self.is_well_quoted = re.compile(rf"{self._cell}(?:{mark}{self._cell})*+").fullmatch

    def fits(self, width: int) -> Callable[[str], object]:
        """A test of whether a row, with any line end, has exactly so many cells."""
        others = rf"(?:{re.escape(self.separator)}{self._cell}){{{width - 1}}}"
        return re.compile(rf"{self._cell}{others}\r?\n?").fullmatch

    def split(self, row: str) -> list[str | None]:
        """Where the quotes are amiss, they count as any other character."""
        if '"' not in row or not self.is_well_quoted(row):
            return [cell or None for cell in row.split(self.separator)]
        return [*map(_unquoted, self._cells(row))]

    def without_first_spaces(self, row: str) -> str:
        """Drop one space after each separator. Inside quotes, none is a separator."""
        if '"' not in row:
            return row.replace(f"{self.separator} ", self.separator)
        if not self.is_well_quoted(row):
            return row
        first, *others = self._cells(row)
        return self.separator.join([first, *(cell.removeprefix(" ") for cell in others)])


def _unquoted(cell: str) -> str | None:
    if cell.startswith(('"', ' "')):
        return cell.strip(" ")[1:-1].replace('""', '"')
    return cell or None


class Shape(NamedTuple):
    """What most rows of a file look like."""

    separator: str
    width: int
    first: int
    """The number of rows, blank ones too, above the first that is known to be data."""


def usual_shape(
    rows: Sequence[str], separator: str | None, skip: int | None, header: bool
) -> Shape:
    """Judge by a file's first rows. A line that ``skip`` points to sets the width itself."""
    filled = [
        (place, row) for place, row in enumerate(rows) if place >= (skip or 0) and row.strip(" ")
    ]
    start = filled[0][0] if filled else 0
    shapes = []
    for each in filter(str.isascii, [separator] if separator else SEPARATORS):
        split = Splitter(each).split
        widths = [len(split(row)) for _, row in filled] or [1]
        ((width, _),) = Counter(widths[:1] if skip is not None and header else widths).most_common(
            1
        )
        above = widths.index(width) if header else 0
        share = widths.count(width) / len(widths[above:])
        if width > 1 and share >= (_USUAL_SHARE_BELOW_A_TITLE if above else _USUAL_SHARE):
            shapes.append((filled[above][0], -share, -width, each))
    if not shapes:
        return Shape(separator or ",", 1, start + header)
    place, _, width, separator = min(shapes)
    return Shape(separator, -width, place + header)


def is_utf8(row: str) -> bool:
    try:
        row.isascii() or row.encode("latin-1").decode()
    except UnicodeDecodeError:
        return False
    return True


def as_text(row: str) -> str:
    return row.encode("latin-1").decode(errors="backslashreplace")


class StandIns:
    """The rows that were taken out wait in a file, in their order."""

    def __init__(self, shape: Shape, file: IO[str]) -> None:
        self._shape, self._file, self._splitter = shape, file, Splitter(shape.separator)
        # A number, so that the sniffer still finds a header above a column of numbers.
        self._mark = str(10**17 + secrets.randbelow(10**17))
        self.waiting = 0

    def take_out(self, row: str, line: int) -> str:
        """Returns the row that stands in for this one."""
        width, text = self._shape.width, as_text(row)
        cells = self._splitter.split(text) if width > 1 else [text]
        hint = ""
        if not is_utf8(row):
            reason, hint = f"Line {line} has bytes that are no text: {text}", ENCODING_HINT
        elif not self._splitter.is_well_quoted(row):
            reason = f"Line {line} has a quote that does not end its cell: {text}"
        else:
            reason = f"Line {line} has {counted(len(cells), 'cell')} in place of {width}: {text}"
        fault = fault_as_cell(reason, hint)
        print(json.dumps([*(cells + [None] * width)[:width], fault]), file=self._file)
        self.waiting += 1
        return self._mark + self._shape.separator * (width - 1)

    def clear(self) -> None:
        self._file.seek(0)
        self._file.truncate()
        self.waiting = 0

    def put_back(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The last column of each batch is ``FAULT``."""
        self._file.seek(0)
        for batch in batches:
            marked = pc.equal(batch.column(0), self._mark).fill_null(False)
            if count := marked.true_count:
                self.waiting -= count
                rows = [json.loads(self._file.readline()) for _ in range(count)]
                pairs = zip(batch.columns, zip(*rows, strict=True), strict=True)
                columns = [
                    pc.replace_with_mask(column, marked, pa.array(cells, column.type))
                    for column, cells in pairs
                ]
                batch = pa.record_batch(columns, batch.schema)
            yield batch
