"""Go through a CSV file's lines before DuckDB does, for what none of its options covers.

Its lenient mode takes mixed line ends, but also drops surplus cells. And it leaves out a row that
is longer than its buffer without a word. Bytes are read as Latin-1, which keeps each as it is.
"""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from onnxtransform._core.byte_sizes import MIB, format_bytes
from onnxtransform._core.errors import OnnxTransformError

MOST_ROW_BYTES = 2 * MIB
_SEPARATORS = ",;\t|"
_FIRST_ROWS = 8
_BYTE_ORDER_MARK = "\xef\xbb\xbf"


class Survey(NamedTuple):
    first_rows: list[str]
    trips_duckdb: bool
    """Its line ends are mixed, or a quote follows its byte-order mark."""
    lines_of_spaces: bool


class CsvLines:
    def __init__(self, file: Path, name: Path, separator: str | None, rows_above: int) -> None:
        self._file, self._name, self._rows_above = file, name, rows_above
        # A quote opens a cell only at its start. Elsewhere it is a character like any other.
        marks = re.escape((separator or _SEPARATORS).encode()[-4:].decode("latin-1"))
        start = rf"(?:(?<![^{marks}])|(?<=[{marks}] )|(?<=^{_BYTE_ORDER_MARK}))"
        self._closed = re.compile(rf'(?:[^"]++|{start}"(?:[^"]++|"")*+"|(?!{start})")*+').fullmatch

    def _rows(self) -> Iterator[str]:
        """Each with its line end. A quoted cell may hold further ones."""
        row, rows, first_line = "", 0, 1
        with self._file.open(encoding="latin-1", newline="") as text:
            for number, line in enumerate(iter(lambda: text.readline(MOST_ROW_BYTES + 1), ""), 1):
                ends = self._closed('"' + line) if row else '"' not in line or self._closed(line)
                row += line
                if len(row) > MOST_ROW_BYTES:
                    raise OnnxTransformError(
                        f"Row {max(rows - self._rows_above, 0)} of {str(self._name)!r}, from line "
                        f"{first_line}, is longer than {format_bytes(MOST_ROW_BYTES)}, which is "
                        "the limit on a row of CSV and so on a cell.",
                        "close any quote that is left open there, or save the table as Parquet.",
                    )
                if ends:
                    yield row
                    row, rows, first_line = "", rows + (not row.isspace()), number + 1
        if row:
            yield row  # DuckDB reports the open quote

    def survey(self) -> Survey:
        rows = self._rows()
        first, ends, spaces = list(itertools.islice(rows, _FIRST_ROWS)), set(), False
        for row in itertools.chain(first, rows):
            ends.add("\r\n" if row.endswith("\r\n") else row[-1])
            spaces = spaces or (row[0] == " " and not row.strip(" \r\n"))
        texts = [
            row.encode("latin-1").decode("utf-8-sig", "replace").rstrip("\r\n") for row in first
        ]
        mixed = len(ends & {"\r\n", "\r", "\n"}) > 1
        return Survey(texts, mixed or "".join(first[:1]).startswith(_BYTE_ORDER_MARK + '"'), spaces)

    def write_tidy(self, copy: Path, blank_spaces: bool) -> None:
        """With one kind of line end, and if asked, with lines of only spaces made blank."""
        with copy.open("w", encoding="latin-1", newline="") as out:
            for number, row in enumerate(self._rows()):
                cells = row.removesuffix("\n").removesuffix("\r")
                cells = cells if number else cells.removeprefix(_BYTE_ORDER_MARK)
                out.write("\n" if blank_spaces and not cells.strip(" ") else cells + "\n")
