"""Tell a file's format from its name."""

from pathlib import Path

from onnxtransform._core.errors import OnnxTransformError, listing

_FORMATS = {
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".feather", ".ipc"], "ipc"),
    ".arrows": "ipc stream",
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),
}


def format_of(path: Path) -> str:
    if found := _FORMATS.get(path.suffix.lower()):
        return found
    raise OnnxTransformError(
        f"The name {str(path)!r} does not tell the file's format.",
        f"use a name that ends in {listing(_FORMATS, len(_FORMATS))}.",
    )
