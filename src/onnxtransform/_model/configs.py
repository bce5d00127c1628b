"""Find and read the JSON files that Hugging Face's libraries save beside a model."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from onnxtransform._core.errors import ModelError, short
from onnxtransform._core.notices import warn
from onnxtransform._model.hub import HubFile, is_on_hub

T = TypeVar("T")
MODEL_CONFIG = "config.json"
SENTENCE_CONFIG = "config_sentence_transformers.json"
MODEL_LEVELS = 2  # exports are often kept in a folder 'onnx' below their configuration


def folders_of(file: str | os.PathLike[str], names: Sequence[str], levels: int) -> list[Path]:
    """The local folder of ``file`` and those above it. From the hub, ``names`` are fetched."""
    if not is_on_hub(file):
        return list(Path(file).expanduser().absolute().parents)[:levels]
    remote = HubFile.parse(str(file))
    inside = list(Path(remote.name).parents)[:levels]
    root = remote.download_any([(folder / each).as_posix() for folder in inside for each in names])
    return [root / folder for folder in inside]


def find(folders: list[Path], name: str) -> Path | None:
    return next((folder / name for folder in folders if os.path.isfile(folder / name)), None)


def read_settings(folders: list[Path], name: str) -> dict[str, Any]:
    path = find(folders, name)
    return read_file(path, lambda data: dict(json.loads(data))) if path else {}


def read_model_config(folders: list[Path]) -> dict[str, Any]:
    """A file of so common a name may belong to something else, so a bad one is no error."""
    try:
        return read_settings(folders, MODEL_CONFIG)
    except ModelError:
        path = str(find(folders, MODEL_CONFIG))
        warn(f"{path!r} is not a JSON object, so any settings of the model in it are not used.")
        return {}


def unsupported(setting: str, value: Any, file: str) -> ModelError:
    return ModelError(
        f"The model has {short(value)} for {setting} in {file}, which is not implemented.",
        "pass the path of its ONNX file, and give inputs and outputs yourself.",
    )


def read_file(path: Path, parse: Callable[[bytes], T]) -> T:
    try:
        return parse(path.read_bytes())
    except (OSError, TypeError, ValueError) as error:
        raise ModelError(
            f"{str(path)!r} cannot be read as JSON in UTF-8: {error}", "restore that file."
        ) from None
