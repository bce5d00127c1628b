"""Read CSV with DuckDB, whose sniffer finds the separator and any title. All cells stay text."""

import argparse
import contextlib
import functools
import glob
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from onnxtransform._cli.specs import columns_named
from onnxtransform._core.csv_text import CsvText
from onnxtransform._core.errors import OnnxTransformError, OnnxTransformWarning
from onnxtransform._core.extras import import_extra

_BATCH_ROWS = 2**14
_SETTINGS = {"autoinstall_known_extensions": False, "threads": 1}
_ENCODING_HINT = "pass its encoding, such as --encoding cp1252 or --encoding utf-16."


def open_csv(
    path: Path, flags: argparse.Namespace, stack: contextlib.ExitStack
) -> pa.RecordBatchReader:
    duckdb = import_extra("duckdb", "csv")
    file = _as_utf8(path, flags.encoding, stack) if flags.encoding else path
    given = {
        "sep": flags.separator and flags.separator.replace("\\t", "\t"),
        "skiprows": flags.skip_rows,
        "header": flags.header,
    }
    with _explained(duckdb, path):
        relation = stack.enter_context(duckdb.connect(config=_SETTINGS)).read_csv(
            glob.escape(str(file.absolute())),
            all_varchar=True,
            quotechar='"',
            escapechar='"',
            comment="",
            allow_quoted_nulls=False,
            hive_partitioning=False,
            **{option: value for option, value in given.items() if value is not None},
        )
        source = relation.to_arrow_reader(_BATCH_ROWS)
    if flags.header is None:
        _check_header(path, relation.columns)
    kind = CsvText(flags.decimal)
    schema = pa.schema([(name, kind) for name in _as_spelt(relation.columns, flags)])

    def batches() -> Iterator[pa.RecordBatch]:
        empty = 0
        with _explained(duckdb, path):
            for batch in source:
                filled = batch.filter(functools.reduce(pc.or_, map(pc.is_valid, batch.columns)))
                empty += len(batch) - len(filled)
                yield pa.record_batch([*map(kind.wrap_array, filled.columns)], schema)
        if empty:
            warnings.warn(
                f"Skipped {empty} empty row{'s' * (empty != 1)}.", OnnxTransformWarning, 1
            )

    return pa.RecordBatchReader.from_batches(schema, batches())


def _check_header(path: Path, names: list[str]) -> None:
    """DuckDB numbers the columns that have no name. A wrong header would add or lose a row."""
    unnamed = [bool(re.fullmatch(r"column\d+", name)) for name in names]
    if not path.stat().st_size:
        raise OnnxTransformError(f"{str(path)!r} is empty.", "check the path of INPUT.")
    if all(unnamed):
        raise OnnxTransformError(
            f"No line of {str(path)!r} looks like a header.",
            "pass --no-header if it has none, or --header if its first line is one.",
        )
    if unnamed[1:] and all(unnamed[1:]):
        raise OnnxTransformError(
            f"The header of {str(path)!r} names only {names[0]!r}, so it may be a title.",
            "pass --skip-rows with the number of lines above the real header, or else --header.",
        )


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
        if re.search("unicode|utf-?8|encoding", cause, re.IGNORECASE):
            raise OnnxTransformError(f"{str(path)!r} is not UTF-8 text.", _ENCODING_HINT) from None
        raise OnnxTransformError(
            f"{str(path)!r} cannot be read as CSV: {cause}",
            "give all rows one kind of line end and the header's number of cells, or pass "
            "--separator and --skip-rows.",
        ) from None
