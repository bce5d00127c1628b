"""Turn a pretrained model into a folder that works by name."""

import json
import os
import tempfile
from pathlib import Path

from onnxtransform._source.conversion.child import Order, run_child
from onnxtransform._source.conversion.sources import Source
from onnxtransform._source.places import CONVERSION


def convert(
    model: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    weights: str | None = None,
) -> Path:
    target = Path(destination).expanduser().absolute()
    write_folder(Source.of(model), target, weights)
    return target


def write_folder(source: Source, target: Path, weights: str | None) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".part", ".", target.parent) as part:
        folder = Path(part, "model")
        found = run_child(Order(source.fetch(), folder, weights), source.name, lambda _: None)
        record = {"source": source.name if source.remote else None, "differences": found}
        (folder / CONVERSION).write_text(json.dumps(record, indent=2))
        folder.rename(target)
