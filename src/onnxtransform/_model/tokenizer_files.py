"""Find a ``tokenizer.json``, and the settings that are kept beside it."""

import json
import os
import posixpath
from pathlib import Path
from typing import Any

from onnxtransform._core.errors import ModelError, short
from onnxtransform._model.hub import HubFile, is_on_hub

_TOKENIZER = "tokenizer.json"
_SENTENCE_CONFIG, _TOKENIZER_CONFIG = "sentence_bert_config.json", "tokenizer_config.json"
_NO_LIMIT = 10**9  # transformers writes 1e30 for a length that it does not know
_HINT = (
    "pass Text(column, tokenizer=...) with the path of a tokenizer.json, or a Hugging Face name "
    "such as 'owner/repo'."
)


def read_tokenizer(given: Any, model: Any) -> dict[str, Any]:
    """The tokenizer as plain data. Unless one is ``given``, it is that of the ``model``'s file."""
    if given is None:
        if not isinstance(model, str | os.PathLike):
            raise ModelError("The model was given without a folder to find a tokenizer in.", _HINT)
        name, folders = _TOKENIZER, _folders(model, _TOKENIZER, 2)
    else:
        address = _address(given)
        name = posixpath.basename(address)
        folders = _folders(address, name, 1)
    path = _first(folders, name)
    if path is None:
        where = "at" if given else "beside or above"
        raise ModelError(f"There is no tokenizer {where} {os.fspath(given or model)!r}.", _HINT)
    sentence, config = (
        _settings(_first(folders, n)) for n in (_SENTENCE_CONFIG, _TOKENIZER_CONFIG)
    )
    lengths = sentence.get("max_seq_length"), config.get("model_max_length")
    pad = config.get("pad_token")
    pad = pad.get("content") if isinstance(pad, dict) else pad
    return {
        "definition": _read(path, lambda data: data.decode("utf-8-sig")),
        "max_length": next(
            (int(n) for n in lengths if isinstance(n, int | float) and 0 < n < _NO_LIMIT), None
        ),
        "lowercase": bool(sentence.get("do_lower_case")),
        "cut_side": "left" if config.get("truncation_side") == "left" else "right",
        "pad_token": pad if isinstance(pad, str) else None,
    }


def _address(given: Any) -> str:
    """The path or hub address of the tokenizer's own file."""
    if not isinstance(given, str | os.PathLike):
        raise ModelError(f"tokenizer={short(given)} is not a path or a name.", _HINT)
    path = Path(given).expanduser()
    local = not isinstance(given, str) or path.is_absolute() or path.suffix == ".json"
    if not is_on_hub(given) and (local or os.path.exists(path) or str(given).startswith(".")):
        return str(path / _TOKENIZER if os.path.isdir(path) else path)
    file = HubFile.parse(str(given), _TOKENIZER)
    return str(
        file if file.name.endswith(".json") else file._replace(name=f"{file.name}/{_TOKENIZER}")
    )


def _folders(file: str | os.PathLike[str], name: str, levels: int) -> list[Path]:
    """The local folder of ``file``, and those above it."""
    if not is_on_hub(file):
        return list(Path(file).expanduser().absolute().parents)[:levels]
    remote = HubFile.parse(str(file))
    inside = list(Path(remote.name).parents)[:levels]
    names = (name, _SENTENCE_CONFIG, _TOKENIZER_CONFIG)
    root = remote.download_any([(folder / each).as_posix() for folder in inside for each in names])
    return [root / folder for folder in inside]


def _first(folders: list[Path], name: str) -> Path | None:
    return next((folder / name for folder in folders if os.path.isfile(folder / name)), None)


def _settings(path: Path | None) -> dict[str, Any]:
    return _read(path, lambda data: dict(json.loads(data))) if path else {}


def _read(path: Path, parse: Any) -> Any:
    try:
        return parse(path.read_bytes())
    except (OSError, TypeError, ValueError) as error:
        raise ModelError(
            f"{str(path)!r} cannot be read as JSON in UTF-8: {error}", "restore that file."
        ) from None
