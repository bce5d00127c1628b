"""Open the input of ``run`` as a lazy table."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from onnxtransform._cli.csv_reading import open_csv
from onnxtransform._cli.formats import format_of
from onnxtransform._core.errors import OnnxTransformError, listing

_IPC_FILE_MAGIC = b"ARROW1"


def open_input(path: Path, flags: argparse.Namespace, stack: contextlib.ExitStack) -> Any:
    if path.is_dir():
        return _open_folder(path)
    if not path.is_file():
        raise OnnxTransformError(f"There is no file {str(path)!r}.", "check the path of INPUT.")
    kind = format_of(path)
    if kind == "csv":
        return open_csv(path, flags, stack)
    if kind == "parquet":
        return ds.dataset(path.absolute(), format="parquet")
    file = stack.enter_context(pa.OSFile(str(path)))
    if file.read_at(len(_IPC_FILE_MAGIC), 0) == _IPC_FILE_MAGIC:
        return ds.dataset(path.absolute(), format="ipc")
    file.seek(0)
    return pa.ipc.open_stream(file)


def _open_folder(path: Path) -> Any:
    dataset = ds.dataset(path.absolute(), format="parquet", partitioning="hive")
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
    keys = [field for field in dataset.schema if field.name not in columns]
    schema = pa.unify_schemas([*schemas.values(), pa.schema(keys)], promote_options="permissive")
    partitioning = ds.partitioning(pa.schema(keys), flavor="hive") if keys else None
    return ds.dataset(path.absolute(), schema, "parquet", partitioning=partitioning)
