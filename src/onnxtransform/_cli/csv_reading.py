"""Read CSV with DuckDB, whose sniffer finds the separator and any title. All cells stay text."""

import argparse
import contextlib
import functools
import glob
import itertools
import re
import shutil
import tempfile
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from onnxtransform._cli.csv_lines import MOST_ROW_BYTES, CsvLines
from onnxtransform._cli.specs import columns_named
from onnxtransform._core.csv_text import CsvText
from onnxtransform._core.errors import OnnxTransformError, counted
from onnxtransform._core.extras import import_extra
from onnxtransform._core.notices import warn

_BATCH_ROWS = 2**14
_SETTINGS = {"autoinstall_known_extensions": False, "threads": 1}
_DIALECT: dict[str, Any] = {
    "all_varchar": True,
    "quote": '"',
    "escape": '"',
    "comment": "",
    "allow_quoted_nulls": False,
    "hive_partitioning": False,
    "max_line_size": MOST_ROW_BYTES + 2,
}
_MOST_TITLE_LINES = 5
_ENCODING_HINT = "pass its encoding, such as --encoding cp1252 or --encoding utf-16."


def open_csv(
    path: Path, flags: argparse.Namespace, stack: contextlib.ExitStack
) -> pa.RecordBatchReader:
    duckdb = import_extra("duckdb", "csv")
    folder = functools.cache(lambda: Path(stack.enter_context(tempfile.TemporaryDirectory())))
    file = _as_utf8(path, flags.encoding, folder()) if flags.encoding else path
    given = {
        "sep": flags.separator or ("\t" if path.suffix.lower() == ".tsv" else None),
        "skip": 0 if flags.header is False and flags.skip_rows is None else flags.skip_rows,
        "header": flags.header,
    }
    lines = CsvLines(file, path, given["sep"], (given["skip"] or 0) + (flags.header is not False))
    survey = lines.survey()
    if survey.trips_duckdb or survey.lines_of_spaces:
        file = folder() / "tidy.csv"
        lines.write_tidy(file, blank_spaces=True)
    options = {**_DIALECT, **{name: value for name, value in given.items() if value is not None}}
    options["path"] = glob.escape(str(file.absolute()))
    with _explained(duckdb, path):
        connection = stack.enter_context(duckdb.connect(config=_SETTINGS))
        separator, skipped, columns = _sniff(connection, options)
        if len(columns) == 1 and survey.lines_of_spaces:
            lines.write_tidy(file, blank_spaces=False)  # in a single column, such a line is a cell
        titles = _padded_title(survey.first_rows, separator)
        may_skip = "skip" not in options and flags.header is None and len(columns) > 1
        if may_skip and skipped < titles <= _MOST_TITLE_LINES:
            below = {**options, "skip": titles}
            names = [each["name"] for each in _sniff(connection, below)[2]]
            if names[1:] and not any(map(_is_unnamed, names[1:])):
                options, skipped = below, titles
        source = connection.sql(f"FROM read_csv{_call(options)}", params=options).to_arrow_reader(
            _BATCH_ROWS
        )
    _refuse_guesses(path, flags, source.schema.names, separator, skipped)
    spaced = _is_spaced(survey.first_rows[skipped : skipped + 1], separator)
    kind = CsvText(flags.decimal)
    schema = pa.schema([(name, kind) for name in _as_spelt(source.schema.names, flags)])
    keeps_empty = getattr(flags, "handle_missing", None) == "propagate"

    def batches() -> Iterator[pa.RecordBatch]:
        with _explained(duckdb, path):
            cells = map(_without_first_spaces, source) if spaced else source
            for batch in cells if keeps_empty else _without_empty_rows(cells):
                yield pa.record_batch([*map(kind.wrap_array, batch.columns)], schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _call(options: dict[str, Any]) -> str:
    return f"($path, {', '.join(f'{name} = ${name}' for name in options if name != 'path')})"


def _sniff(connection: Any, options: dict[str, Any]) -> Any:
    query = f"SELECT Delimiter, SkipRows, Columns FROM sniff_csv{_call(options)}"
    return connection.execute(query, options).fetchall()[0]


def _is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"column\d+", name))  # as DuckDB calls them


def _padded_title(rows: list[str], separator: str) -> int:
    """How many of the first rows have nothing past their first cell, as a spreadsheet's title."""
    title = re.compile(
        rf'(?:"(?:[^"]|"")*"|[^{re.escape(separator)}]*)(?:{re.escape(separator)} ?)*'
    )
    return len([*itertools.takewhile(title.fullmatch, rows)])


def _is_spaced(header: list[str], separator: str) -> bool:
    """Only the header can show that a space after each separator is no part of the cell."""
    names = re.sub(r'"[^"]*"', "name", "".join(header)).split(separator)
    return len(names) > 1 and all(name.startswith(" ") for name in names[1:])


def _without_first_spaces(batch: pa.RecordBatch) -> pa.RecordBatch:
    def trimmed(cells: Any) -> Any:
        text = pc.if_else(pc.starts_with(cells, " "), pc.utf8_slice_codeunits(cells, 1), cells)
        return pc.if_else(pc.equal(cells, " "), None, text)

    return pa.record_batch([batch.column(0), *map(trimmed, batch.columns[1:])], batch.schema)


def _without_empty_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Spreadsheets leave such rows, but pandas writes a row of nulls in the same way."""
    seen = empty = first = 0
    for batch in batches:
        filled = functools.reduce(pc.or_, map(pc.is_valid, batch.columns))
        if filled.false_count and not empty:
            first = seen + filled.index(False).as_py()
        seen, empty = seen + len(batch), empty + filled.false_count
        yield batch.filter(filled)
    if empty:
        warn(
            f"Skipped {counted(empty, 'empty row')}, starting with row {first}.\n"
            "Hint: pass --handle-missing propagate to keep such rows, as rows of nulls."
        )


def _refuse_guesses(
    path: Path, flags: argparse.Namespace, names: list[str], separator: str, skipped: int
) -> None:
    """Where the sniffer may be wrong, rows would be lost, added or split."""

    def refuse(problem: str, hint: str) -> NoReturn:
        raise OnnxTransformError(f"{str(path)!r} {problem}.", hint)

    unnamed = [*map(_is_unnamed, names)]
    if not path.stat().st_size:
        refuse("is empty", "check the path of INPUT.")
    if not flags.separator and separator == flags.decimal:
        refuse("may have commas both in and between its numbers", "pass --separator, such as ';'.")
    if not flags.separator and not names[1:] and re.search("[,;\t]", names[0]):
        refuse("has rows of unequal length, or one column", "pass --separator to see which row.")
    if flags.skip_rows is None and skipped > (0 if all(unnamed) else _MOST_TITLE_LINES):
        refuse(
            f"has {counted(skipped, 'line')} with other columns than the lines that follow",
            f"give all rows the same columns, or pass --skip-rows {skipped} if those are no data.",
        )
    if flags.header is None and all(unnamed):
        refuse(
            "has no line that looks like a header",
            "pass --no-header if it has none, or --header if its first line is one. If it is not "
            f"separated by {separator!r}, pass --separator.",
        )
    if flags.header is None and unnamed[1:] and all(unnamed[1:]):
        refuse(
            f"has a header that names only {names[0]!r}, so it may be a title",
            "pass --skip-rows with the number of lines above the real header, or else --header.",
        )
    if flags.skip_rows is None and skipped:
        warn(f"Skipped {counted(skipped, 'line')} above the header.")


def _as_spelt(header: list[str], flags: argparse.Namespace) -> list[str]:
    """A column that a flag names in another letter case takes the flag's spelling."""
    named = [*getattr(flags, "keep", ()), *columns_named(getattr(flags, "inputs", None))]
    spellings = {str(name).casefold(): str(name) for name in named if name not in header}
    return [spellings.get(name.casefold(), name) for name in header]


def _as_utf8(path: Path, encoding: str, folder: Path) -> Path:
    copy = folder / "input.csv"
    try:
        with (
            path.open(encoding=encoding, newline="") as text,
            copy.open("w", encoding="utf-8", newline="") as out,
        ):
            shutil.copyfileobj(text, out)
    except (LookupError, UnicodeError) as error:
        raise OnnxTransformError(
            f"{str(path)!r} cannot be read as {encoding}: {error}", _ENCODING_HINT
        ) from None
    return copy


@contextlib.contextmanager
def _explained(duckdb: Any, path: Path) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        # DuckDB goes on to list its own options, which are not ours.
        cause = " ".join(
            re.split(r"Possible (?:fix|Solution)|The search space", str(error))[0].split()
        )
        if re.search("Invalid unicode|not utf-8 encoded|UTF-16 (BE|LE)", cause, re.IGNORECASE):
            raise OnnxTransformError(f"{str(path)!r} is not UTF-8 text.", _ENCODING_HINT) from None
        raise OnnxTransformError(
            f"{str(path)!r} cannot be read as CSV: {textwrap.shorten(cause, 400)}",
            "give all rows the header's number of cells, or pass --separator and --skip-rows.",
        ) from None
