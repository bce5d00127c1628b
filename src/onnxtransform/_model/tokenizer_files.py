"""Find a ``tokenizer.json``, and the settings that are kept beside it."""

import os
import posixpath
from pathlib import Path
from typing import Any

from onnxtransform._core.errors import ModelError, short
from onnxtransform._model import configs
from onnxtransform._model.hub import HubFile, is_on_hub
from onnxtransform._model.tokenizer_overrides import with_overrides

_TOKENIZER = "tokenizer.json"
_SETTINGS = ("sentence_bert_config.json", "tokenizer_config.json", "special_tokens_map.json")
_NO_LIMIT = 10**9  # transformers writes 1e30 for a length that it does not know
# These follow fairseq, whose positions start after the pad id. Each starts a model_type, or the
# name of a tokenizer's class.
_POSITIONS_AFTER_PAD = (
    "roberta",
    "xlmroberta",
    "camembert",
    "data2vectext",
    "ibert",
    "longformer",
    "luke",
    "mpnet",
    "xmod",
    "esm",
    "markuplm",
    "lilt",
    "layoutlmv3",
)
_FAIRSEQ_PAD_ID = 1
_HINT = (
    "pass Text(column, tokenizer=...) with the path of a tokenizer.json, or a Hugging Face name "
    "such as 'owner/repo'."
)


def read_tokenizer(given: Any, model: Any) -> dict[str, Any]:
    """The tokenizer as plain data. Unless one is ``given``, it is that of the ``model``'s file."""
    has_folder, others = isinstance(model, str | os.PathLike), [*_SETTINGS, configs.MODEL_CONFIG]
    if given is None:
        if not has_folder:
            raise ModelError("The model was given without a folder to find a tokenizer in.", _HINT)
        name = _TOKENIZER
        folders = beside_model = configs.folders_of(model, [name, *others], configs.MODEL_LEVELS)
    else:
        address = _address(given)
        name = posixpath.basename(address)
        folders = configs.folders_of(address, [name, *others], 1)
        beside_model = (
            configs.folders_of(model, [configs.MODEL_CONFIG], configs.MODEL_LEVELS)
            if has_folder
            else []
        )
    path = configs.find(folders, name)
    if path is None:
        where = "at" if given else "beside or above"
        raise ModelError(f"There is no tokenizer {where} {os.fspath(given or model)!r}.", _HINT)
    sentence, config, special = (configs.read_settings(folders, each) for each in _SETTINGS)
    network = configs.read_model_config([*beside_model, *folders])
    pad, pad_id = config.get("pad_token") or special.get("pad_token"), network.get("pad_token_id")
    pad = pad.get("content") if isinstance(pad, dict) else pad
    pad_id = pad_id if isinstance(pad_id, int) and pad_id >= 0 else None
    first = _first_position(network.get("model_type") or config.get("tokenizer_class"), pad_id)
    positions = network.get("max_position_embeddings") or network.get("n_positions")
    lengths = [sentence.get("max_seq_length"), config.get("model_max_length")]
    lengths += [positions - (first or 0)] if isinstance(positions, int) else []
    return {
        "definition": configs.read_file(
            path, lambda data: with_overrides(data.decode("utf-8-sig"), config)
        ),
        "max_length": next(
            (int(n) for n in lengths if isinstance(n, int | float) and 0 < n < _NO_LIMIT), None
        ),
        "lowercase": bool(sentence.get("do_lower_case")),
        "cut_side": "left" if config.get("truncation_side") == "left" else "right",
        "pad_side": "left" if config.get("padding_side") == "left" else "right",
        "pad_token": pad if isinstance(pad, str) else None,
        "pad_id": pad_id,
        "first_position": first,
    }


def _first_position(family: Any, pad_id: int | None) -> int | None:
    """None if the files do not say what kind of model it is."""
    if not isinstance(family, str):
        return None
    if not "".join(filter(str.isalnum, family)).lower().startswith(_POSITIONS_AFTER_PAD):
        return 0
    return (_FAIRSEQ_PAD_ID if pad_id is None else pad_id) + 1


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
