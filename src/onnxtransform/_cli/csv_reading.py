"""Read CSV with DuckDB, whose sniffer finds the separator and any title. All cells stay text."""

import argparse
import contextlib
import functools
import glob
import re
import shutil
import tempfile
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from onnxtransform._cli import csv_header
from onnxtransform._cli.csv_faults import (
    ENCODING_HINT,
    FAULT,
    Splitter,
    StandIns,
    as_text,
    fault_as_cell,
    usual_shape,
)
from onnxtransform._cli.csv_lines import MOST_ROW_BYTES, CsvLines, Survey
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
_SHAPE_HINT = "give all rows the header's number of cells, or pass --separator and --skip-rows."
_OTHER_ENCODING_SHARE = 0.1


def open_csv(
    path: Path, flags: argparse.Namespace, stack: contextlib.ExitStack
) -> pa.RecordBatchReader:
    """Under ``--rejects``, the last column is ``FAULT``."""
    duckdb, tolerant = import_extra("duckdb", "csv"), bool(flags.rejects)
    folder = functools.cache(lambda: Path(stack.enter_context(tempfile.TemporaryDirectory())))
    file = _as_utf8(path, flags.encoding, folder()) if flags.encoding else path
    given = {
        "sep": flags.separator or ("\t" if path.suffix.lower() == ".tsv" else None),
        "skip": 0 if flags.header is False and flags.skip_rows is None else flags.skip_rows,
        "header": flags.header,
    }
    has_header = flags.header is not False
    lines_of = functools.partial(CsvLines, file, path, rows_above=(given["skip"] or 0) + has_header)
    sample = lines_of(given["sep"]).sample(given["skip"] or 0)
    shape = usual_shape(sample, given["sep"], given["skip"], has_header)
    lines = lines_of(shape.separator if shape.width > 1 else given["sep"])
    survey, stand_ins = lines.survey(shape, resumes=tolerant), None
    _check_encoding(path, flags.encoding or "UTF-8", survey, tolerant)
    if tolerant and (survey.ragged_line or survey.undecodable_line):
        stand_ins = StandIns(shape, stack.enter_context((folder() / "faults").open("w+")))
        given["sep"] = shape.separator if shape.width > 1 else given["sep"]
    if stand_ins or lines.trips_on_mark or survey.mixed_line_ends or survey.lines_of_spaces:
        file = folder() / "tidy.csv"
        lines.write_tidy(file, shape, stand_ins)
    options = {**_DIALECT, **{name: value for name, value in given.items() if value is not None}}
    options["path"] = glob.escape(str(file.absolute()))
    first_rows = [*map(as_text, sample)]
    with _explained(duckdb, path):
        connection = stack.enter_context(duckdb.connect(config=_SETTINGS))
        separator, skipped, columns = _sniff(connection, options)
        if len(columns) == 1 and survey.lines_of_spaces:
            lines.write_tidy(
                file, shape, stand_ins, blank_spaces=False
            )  # such a line is then a cell
        if "skip" not in options and flags.header is None and len(columns) > 1:
            options, skipped = _below_title(connection, options, first_rows, separator, skipped)
        if csv_header.is_spaced(first_rows[skipped : skipped + 1], separator):
            file = folder() / "tidy.csv"
            lines.write_tidy(file, shape, stand_ins, spaced=Splitter(separator))
            options["path"] = glob.escape(str(file.absolute()))
        query = connection.sql(f"FROM read_csv{_call(options)}", params=options)
        source = query.to_arrow_reader(_BATCH_ROWS)
    csv_header.refuse_guesses(path, flags, source.schema.names, separator, skipped, first_rows)
    kind, names = CsvText(flags.decimal), csv_header.as_spelt(source.schema.names, flags)
    schema = pa.schema([*((name, kind) for name in names), *[(FAULT, pa.string())] * tolerant])
    is_ragged = survey.ragged_line and (separator, len(names)) == shape[:2] and not stand_ins

    def batches() -> Iterator[pa.RecordBatch]:
        with _explained(duckdb, path):
            cells: Iterable[pa.RecordBatch] = (
                each.append_column(FAULT, pa.nulls(len(each), pa.string())) for each in source
            )
            cells = stand_ins.put_back(cells) if stand_ins else cells
            if getattr(flags, "handle_missing", None) != "propagate":
                cells = _without_empty_end(cells, tolerant)
            for batch in cells:
                *own, faults = batch.columns
                yield pa.record_batch([*map(kind.wrap_array, own), *[faults] * tolerant], schema)
        # DuckDB drops surplus cells that are empty, though the cells before may have been shifted.
        if is_ragged or (stand_ins and stand_ins.waiting):
            raise OnnxTransformError(
                f"Line {survey.ragged_line or survey.undecodable_line} of {str(path)!r} does not "
                "have the cells that the other rows have.",
                _SHAPE_HINT,
            )

    return pa.RecordBatchReader.from_batches(schema, batches())


def _check_encoding(path: Path, encoding: str, survey: Survey, tolerant: bool) -> None:
    """Stray bytes are the fault of their rows. Where they are the rule, the encoding is another."""
    usual = max(_OTHER_ENCODING_SHARE * survey.rows, survey.accented_rows, 1)
    is_other = survey.undecodable_header or survey.undecodable_rows > usual
    if survey.undecodable_line and (is_other or not tolerant):
        raise OnnxTransformError(
            f"{str(path)!r} is not {encoding} text, as line {survey.undecodable_line} shows.",
            ENCODING_HINT,
        )


def _below_title(
    connection: Any, options: dict[str, Any], rows: list[str], separator: str, skipped: int
) -> tuple[dict[str, Any], int]:
    """The sniffer takes a title that is padded with separators for the header."""
    titles = csv_header.padded_title(rows, separator)
    if skipped < titles <= csv_header.MOST_TITLE_LINES:
        below = {**options, "skip": titles}
        names = [each["name"] for each in _sniff(connection, below)[2]]
        if names[1:] and not any(map(csv_header.is_unnamed, names[1:])):
            return below, titles
    return options, skipped


def _call(options: dict[str, Any]) -> str:
    return f"($path, {', '.join(f'{name} = ${name}' for name in options if name != 'path')})"


def _sniff(connection: Any, options: dict[str, Any]) -> Any:
    query = f"SELECT Delimiter, SkipRows, Columns FROM sniff_csv{_call(options)}"
    return connection.execute(query, options).fetchall()[0]


def _without_empty_end(
    batches: Iterable[pa.RecordBatch], tolerant: bool
) -> Iterator[pa.RecordBatch]:
    """A spreadsheet leaves empty rows below its table. Those above any other are rows of nulls."""
    seen = empty = 0
    for batch in batches:
        filled = functools.reduce(pc.or_, map(pc.is_valid, batch.columns))
        end = int(pc.indices_nonzero(filled)[-1].as_py()) + 1 if filled.true_count else 0
        if end:
            yield from _empty_rows(batch.schema, empty, None)
            yield batch[:end]
        seen, empty = seen + len(batch), len(batch) - end + (0 if end else empty)
    hint = "pass --handle-missing propagate to keep such rows, as rows of nulls."
    if empty and tolerant:
        yield from _empty_rows(
            batch.schema, empty, fault_as_cell("This row and all below are empty.", hint)
        )
    elif empty:
        rows = counted(empty, "empty row")
        warn(f"Skipped {rows} at the end, starting with row {seen - empty}.\nHint: {hint}")


def _empty_rows(schema: pa.Schema, count: int, fault: str | None) -> Iterator[pa.RecordBatch]:
    for start in range(0, count, _BATCH_ROWS):
        rows = min(count - start, _BATCH_ROWS)
        cells = [pa.nulls(rows, kind) for kind in schema.types[:-1]]
        yield pa.record_batch([*cells, pa.array([fault] * rows, pa.string())], schema)


def _as_utf8(path: Path, encoding: str, folder: Path) -> Path:
    """A byte that the encoding lacks stays as it is, and so is no UTF-8 in the copy."""
    copy = folder / "input.csv"
    try:
        with (
            path.open(encoding=encoding, errors="surrogateescape", newline="") as text,
            copy.open("w", encoding="utf-8", errors="surrogateescape", newline="") as out,
        ):
            shutil.copyfileobj(text, out)
    except (LookupError, UnicodeError) as error:
        raise OnnxTransformError(
            f"{str(path)!r} cannot be read as {encoding}: {error}", ENCODING_HINT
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
        raise OnnxTransformError(
            f"{str(path)!r} cannot be read as CSV: {textwrap.shorten(cause, 400)}",
            _SHAPE_HINT,
        ) from None
