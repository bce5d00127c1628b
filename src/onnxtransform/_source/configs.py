"""Find and read the JSON files that Hugging Face's libraries save beside a model."""

import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from onnxtransform._core.errors import ModelError, OnnxTransformError, short
from onnxtransform._core.message import (
    COLUMN,
    Blank,
    InPython,
    Message,
    Parameter,
    Words,
    fix,
    spec_call,
)
from onnxtransform._source.hub import HubFile, is_on_hub

T = TypeVar("T")
MODEL_CONFIG = "config.json"
SENTENCE_CONFIG = "config_sentence_transformers.json"
MODEL_LEVELS = 2  # exports are often kept in a folder 'onnx' below their configuration
_OWN_KEYS = (b"architectures", b"model_type", b"problem_type", b"id2label")
_LOADED = Blank("AutoTokenizer.from_pretrained(...)")
BY_OBJECT = Message(
    "pass the path of the model's ONNX file, with its " + Parameter("outputs"),
    InPython(
        Message(
            " and a tokenizer that you have loaded: ",
            fix(inputs=spec_call("Text", COLUMN, tokenizer=_LOADED, max_length=...)),
            ". If that is refused too, ",
        ),
        on_command_line=". Then ",
    ),
    "tokenize the texts yourself and feed the ids with " + spec_call("Input", COLUMN) + ".",
)
BY_FILE = Message(
    "pass the path of its ONNX file, and give ",
    Parameter("inputs") + " and " + Parameter("outputs") + " yourself.",
)


def folders_of(file: str | os.PathLike[str], names: Sequence[str], levels: int) -> list[Path]:
    """List the local folder of ``file`` and those above it. From the hub, ``names`` are fetched."""
    if not is_on_hub(file):
        return list(Path(file).expanduser().absolute().parents)[:levels]
    remote = HubFile.parse(str(file))
    inside = list(Path(remote.name).parents)[:levels]
    root = remote.download_any([(folder / each).as_posix() for folder in inside for each in names])
    return [root / folder for folder in inside]


def find(folders: list[Path], name: str) -> Path | None:
    return next((folder / name for folder in folders if os.path.isfile(folder / name)), None)


def read_settings(folders: list[Path], name: str) -> dict[str, Any]:
    """Read the nearest file of that name. The result is empty if there is none."""
    path = find(folders, name)
    return read_object(path) if path else {}


def read_object(path: Path) -> dict[str, Any]:
    def parse(data: bytes) -> dict[str, Any]:
        if not isinstance(settings := json.loads(data), dict):
            raise TypeError("it does not hold an object")
        return settings

    return read_file(path, parse)


def read_model_config(folders: list[Path]) -> dict[str, Any]:
    return read_settings(folders, MODEL_CONFIG)


def has_model_config(folders: list[Path]) -> bool:
    """Beside a model of plain columns, a file of so common a name may be another program's."""
    path = find(folders, MODEL_CONFIG)
    return bool(path and read_file(path, lambda data: any(key in data for key in _OWN_KEYS)))


@dataclass(frozen=True)
class Keys:
    """The closed list of one file's keys. ``conformance/`` holds it against the source library."""

    handled: Collection[str] = ()
    """The reader implements these keys, and refuses those of their values that it does not."""
    harmless: Collection[str] = ()
    """No value of these keys changes a result."""
    only: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """These keys are not implemented, but change nothing while they have one of these values."""

    def __contains__(self, key: str) -> bool:
        return key in self.handled or key in self.harmless or key in self.only

    def check(self, settings: Mapping[str, Any], file: str, hint: Words = BY_FILE) -> None:
        """Refuse the first key that is on no list, or that has a value which is on none."""
        for key, value in settings.items():
            if key not in self:
                raise ModelError(
                    f"The model has the key {key!r} in {file}, with the value {short(value)}. It "
                    "is not known, and may change the results.",
                    "if it changes nothing, remove it from a local copy of that file. Or " + hint,
                )
            if key in self.only and value not in self.only[key]:
                raise unsupported(key, value, file, hint)


def unsupported(setting: str, value: Any, file: str, hint: Words = BY_FILE) -> ModelError:
    return ModelError(
        f"The model has {short(value)} for {setting} in {file}, which is not implemented.", hint
    )


def read_file(path: Path, parse: Callable[[bytes], T]) -> T:
    try:
        return parse(path.read_bytes())
    except OnnxTransformError:
        raise
    except (OSError, TypeError, ValueError) as error:
        raise ModelError(
            f"{str(path)!r} cannot be read as JSON in UTF-8: {error}",
            "restore that file. If it is not the model's, move one of the two to another folder.",
        ) from None
