"""Read CSV with DuckDB, whose sniffer finds the separator and any title. All cells stay text."""

import argparse
import contextlib
import functools
import glob
import re
import shutil
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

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
}
_MOST_TITLE_LINES = 5
_ENCODING_HINT = "pass its encoding, such as --encoding cp1252 or --encoding utf-16."


def open_csv(
    path: Path, flags: argparse.Namespace, stack: contextlib.ExitStack
) -> pa.RecordBatchReader:
    duckdb = import_extra("duckdb", "csv")
    file = _as_utf8(path, flags.encoding, stack) if flags.encoding else path
    given = {
        "sep": flags.separator or ("\t" if path.suffix.lower() == ".tsv" else None),
        "skip": 0 if flags.header is False and flags.skip_rows is None else flags.skip_rows,
        "header": flags.header,
    }
    options = {**_DIALECT, **{name: value for name, value in given.items() if value is not None}}
    call = f"($path, {', '.join(f'{name} = ${name}' for name in options)})"
    options["path"] = glob.escape(str(file.absolute()))
    with _explained(duckdb, path):
        connection = stack.enter_context(duckdb.connect(config=_SETTINGS))
        query = f"SELECT Delimiter, SkipRows FROM sniff_csv{call}"
        ((separator, skipped),) = connection.execute(query, options).fetchall()
        source = connection.sql(f"FROM read_csv{call}", params=options).to_arrow_reader(_BATCH_ROWS)
    _refuse_guesses(path, flags, source.schema.names, separator, skipped)
    kind = CsvText(flags.decimal)
    schema = pa.schema([(name, kind) for name in _as_spelt(source.schema.names, flags)])
    keeps_empty = getattr(flags, "handle_missing", None) == "propagate"

    def batches() -> Iterator[pa.RecordBatch]:
        with _explained(duckdb, path):
            for batch in source if keeps_empty else _without_empty_rows(source):
                yield pa.record_batch([*map(kind.wrap_array, batch.columns)], schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _without_empty_rows(batches: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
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

    unnamed = [bool(re.fullmatch(r"column\d+", name)) for name in names]  # as DuckDB calls them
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


def _as_utf8(path: Path, encoding: str, stack: contextlib.ExitStack) -> Path:
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "input.csv")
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
            "give all rows one kind of line end and the header's number of cells, or pass "
            "--separator and --skip-rows.",
        ) from None
