"""The user's folder of models that were converted by name."""

import os
from pathlib import Path

from onnxtransform._core.errors import ModelError
from onnxtransform._source.conversion.convert import write_folder
from onnxtransform._source.conversion.sources import Source

_FORMAT = 1


def converted(model: str | os.PathLike[str]) -> Path:
    """Give the folder of a model's conversion."""
    source = Source.of(model)
    if not source.has_weights:
        raise ModelError(f"{source.name!r} has no ONNX file, and no weights to convert.")
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = home / "onnxtransform" / "converted" / f"{source.key()}-{_FORMAT}"
    if not folder.is_dir():
        write_folder(source, folder, None)
    return folder
