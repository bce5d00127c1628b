"""Go through a CSV file's lines before DuckDB does, for what none of its options covers.

Its lenient mode takes mixed line ends, but also drops surplus cells. And it leaves out a row that
is longer than its buffer without a word. Bytes are read as Latin-1, which keeps each as it is.
"""

import contextlib
import functools
import itertools
import re
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

from onnxtransform._cli.csv_faults import SEPARATORS, Shape, Splitter, StandIns, is_utf8
from onnxtransform._core.byte_sizes import MIB, format_bytes
from onnxtransform._core.errors import OnnxTransformError

MOST_ROW_BYTES = 2 * MIB
_SAMPLE_ROWS, _SAMPLE_BYTES = 1000, 4 * MIB
_BYTE_ORDER_MARK = "\xef\xbb\xbf"


@dataclass
class Survey:
    rows: int = 0
    mixed_line_ends: bool = False
    lines_of_spaces: bool = False
    ragged_line: int | None = None
    """The first line whose cells are not as the shape says."""
    undecodable_line: int | None = None
    undecodable_rows: int = 0
    accented_rows: int = 0
    """The number of rows that are UTF-8 and not just ASCII."""
    undecodable_header: bool = False


class CsvLines:
    def __init__(self, file: Path, name: Path, separator: str | None, rows_above: int) -> None:
        self._file, self._name, self._rows_above = file, name, rows_above
        # A quote opens a cell only at its start. Elsewhere it is a character like any other.
        marks = re.escape((separator or SEPARATORS).encode()[-4:].decode("latin-1"))
        start = rf"(?:(?<![^{marks}])|(?<=[{marks}] )|(?<=^ ))"
        self._closed = re.compile(rf'(?:[^"]++|{start}"(?:[^"]++|"")*+"|(?!{start})")*+').fullmatch
        with file.open(encoding="latin-1") as text:
            self.trips_on_mark = text.read(4) == _BYTE_ORDER_MARK + '"'
            """Whether a quote follows the byte-order mark, which DuckDB would not see."""

    def _rows(self, shape: Shape | None, resumes: bool) -> Generator[tuple[int, str, bool]]:
        """Each row with the number of its first line, and whether its cells fit the shape.

        A row has its line end, and a quoted cell may hold further ones. If it ``resumes``, a quote
        that nothing closes ends with its line, provided that the next line starts a row.
        """
        separator, gaps = (shape.separator, shape.width - 1) if shape else (",", 0)
        splitter, number, rows = Splitter(separator), 0, 0
        fits = splitter.fits(gaps + 1)
        with self._file.open(encoding="latin-1", newline="") as text:
            if text.read(len(_BYTE_ORDER_MARK)) != _BYTE_ORDER_MARK:
                text.seek(0)
            read, again = functools.partial(text.readline, MOST_ROW_BYTES + 1), deque[str]()
            while row := again.popleft() if again else read():
                first = number = number + 1
                if '"' not in row:
                    regular = not gaps or row.count(separator) == gaps
                elif not (regular := bool(gaps and fits(row))):
                    lines, size, closed = [row], len(row), bool(self._closed(row))
                    while not closed and size <= MOST_ROW_BYTES:
                        if not (line := again.popleft() if again else read()):
                            break
                        lines.append(line)
                        size += len(line)
                        closed = '"' in line and bool(self._closed('"' + line))
                    row = "".join(lines)
                    if resumes and lines[1:] and not splitter.is_well_quoted(row.rstrip("\r\n")):
                        after = next((each for each in lines[1:] if not each.isspace()), "")
                        if not gaps or (after and not fits(after) and self._closed(after)):
                            raise self._open_quote(first)
                        again.extendleft(reversed(lines[1:]))
                        row, lines = lines[0], lines[:1]
                    number, regular = number + len(lines) - 1, not gaps or bool(fits(row))
                if len(row) > MOST_ROW_BYTES:
                    raise self._too_long(rows, first)
                rows += not row.isspace()
                yield first, row, regular

    def _too_long(self, rows: int, line: int) -> OnnxTransformError:
        return OnnxTransformError(
            f"Row {max(rows - self._rows_above, 0)} of {str(self._name)!r}, from line {line}, is "
            f"longer than {format_bytes(MOST_ROW_BYTES)}, which is the limit on a row of CSV and "
            "so on a cell.",
            "close any quote that is left open there, or save the table as Parquet.",
        )

    def _open_quote(self, line: int) -> OnnxTransformError:
        return OnnxTransformError(
            f"A quote in line {line} of {str(self._name)!r} is not closed at the end of a cell, so "
            "there is no telling where its row ends.",
            "close it, and double any quote inside that cell.",
        )

    def sample(self, above: int) -> list[str]:
        """The first rows, without their line ends. ``above`` come on top of the usual number."""
        rows, size = [], 0
        # The survey meets the same error, unless it can resume after an open quote.
        found = self._rows(None, False)
        with contextlib.closing(found), contextlib.suppress(OnnxTransformError):
            for _, row, _ in itertools.islice(found, above + _SAMPLE_ROWS):
                rows.append(row.removesuffix("\n").removesuffix("\r"))
                if len(rows) > above and (size := size + len(row)) > _SAMPLE_BYTES:
                    break
        return rows

    def survey(self, shape: Shape, resumes: bool) -> Survey:
        found, ends, place = Survey(), set(), 0
        for place, (line, row, regular) in enumerate(self._rows(shape, resumes)):
            ends.add(row[-2:] == "\r\n" or row[-1])
            if row[0] in " \r\n" and not row.strip(" \r\n"):
                found.lines_of_spaces |= row[0] == " "
            elif not regular and place >= shape.first:
                found.ragged_line = found.ragged_line or line
            if row.isascii():
                continue
            if is_utf8(row):
                found.accented_rows += 1
            else:
                found.undecodable_line = found.undecodable_line or line
                found.undecodable_rows += 1
                found.undecodable_header |= place < shape.first
        found.rows, found.mixed_line_ends = place + 1, len(ends & {True, "\r", "\n"}) > 1
        return found

    def write_tidy(
        self,
        copy: Path,
        shape: Shape,
        stand_ins: StandIns | None,
        blank_spaces: bool = True,
        spaced: Splitter | None = None,
    ) -> None:
        """Write a copy with one kind of line end. If asked, make lines of only spaces blank."""
        if stand_ins:
            stand_ins.clear()
        with copy.open("w", encoding="latin-1", newline="") as out:
            for place, (line, row, regular) in enumerate(self._rows(shape, bool(stand_ins))):
                cells = row.removesuffix("\n").removesuffix("\r")
                if not cells.strip(" "):
                    cells = "" if blank_spaces else cells
                elif stand_ins and place >= shape.first and not (regular and is_utf8(cells)):
                    cells = stand_ins.take_out(cells, line)
                elif spaced:
                    cells = spaced.without_first_spaces(cells)
                out.write(cells + "\n")
