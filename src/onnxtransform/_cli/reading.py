"""Open the input of ``run`` as a lazy table."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from onnxtransform._cli.formats import format_of
from onnxtransform._core.csv_text import CsvText
from onnxtransform._core.errors import OnnxTransformError, listing

_IPC_FILE_MAGIC = b"ARROW1"
# As nanoseconds, the default, Spark's timestamps wrap around after the year 2262.
_PARQUET = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us", page_checksum_verification=True)


def open_input(path: Path, flags: argparse.Namespace, stack: contextlib.ExitStack) -> Any:
    if path.is_dir():
        return _open_folder(path, flags.decimal)
    if not path.is_file():
        raise OnnxTransformError(f"There is no file {str(path)!r}.", "check the path of INPUT.")
    kind = format_of(path)
    if kind == "csv":
        from onnxtransform._cli.csv_reading import open_csv

        return open_csv(path, flags, stack)
    if kind == "parquet":
        return ds.dataset(path.absolute(), format=_PARQUET)
    file = stack.enter_context(pa.OSFile(str(path)))
    if file.read_at(len(_IPC_FILE_MAGIC), 0) == _IPC_FILE_MAGIC:
        return ds.dataset(path.absolute(), format="ipc")
    file.seek(0)
    return pa.ipc.open_stream(file)


def _open_folder(path: Path, decimal: str) -> Any:
    dataset = ds.dataset(path.absolute(), format=_PARQUET)
    schemas = {fragment.path: fragment.physical_schema for fragment in dataset.get_fragments()}
    if not schemas:
        raise OnnxTransformError(
            f"The folder {str(path)!r} holds no files.", "check the path of INPUT."
        )
    # Arrow would give the first file's columns to all, with nulls where a file lacks them.
    (first, columns), *others = ((file, set(schema.names)) for file, schema in schemas.items())
    for file, own in others:
        if own != columns:
            raise OnnxTransformError(
                f"Only one of {first!r} and {file!r} has {listing(sorted(own ^ columns))}.",
                "give all files the same columns, or score them one by one.",
            )
    # A folder's value is text as it was typed: zip=00123 is not zip=123.
    inside = [Path(file).relative_to(path.absolute()) for file in schemas]
    parts = (part for file in inside for part in file.parent.parts)
    found = dict.fromkeys(part.partition("=")[0] for part in parts if "=" in part)
    keys = [key for key in found if key not in columns]
    stored = pa.unify_schemas(list(schemas.values()), promote_options="permissive")
    partitioning = ds.HivePartitioning(pa.schema([(key, pa.string()) for key in found]))
    schema = pa.schema([*stored, *((key, CsvText(decimal)) for key in keys)])
    return ds.FileSystemDataset.from_paths(
        list(schemas),
        schema,
        _PARQUET,
        dataset.filesystem,
        [partitioning.parse(f"/{file.as_posix()}") for file in inside],
    )
