"""Find a ``tokenizer.json``, and the settings that are kept beside it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onnxtransform._core.errors import ModelError, short
from onnxtransform._model import configs
from onnxtransform._model import tokenizer_definitions as definitions
from onnxtransform._model.hub import HubFile, is_on_hub
from onnxtransform._model.tokenizer_overrides import with_overrides

_TOKENIZER, _VOCABULARY = "tokenizer.json", "vocab.txt"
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


def read_tokenizer(
    given: Any, model: Any, stand_in: Callable[[Path], str | None] = lambda _: None
) -> dict[str, Any]:
    """The tokenizer as plain data. Unless one is ``given``, it is that of the ``model``'s file."""
    has_folder, levels = isinstance(model, str | os.PathLike), configs.MODEL_LEVELS
    others = [*_SETTINGS, configs.MODEL_CONFIG, configs.SENTENCE_CONFIG]
    beside_model = configs.folders_of(model, others, levels) if has_folder else []
    if held := definitions.of_object(given):
        folders, (definition, config), sentence, special = [], held, {}, {}
    else:
        if given is None and not has_folder:
            raise ModelError("The model was given without a folder to find a tokenizer in.", _HINT)
        address, levels = (model, levels) if given is None else (_address(given), 1)
        name = _TOKENIZER if given is None else os.path.basename(address)
        folders = configs.folders_of(address, [name, *others], levels)
        sentence, config, special = (configs.read_settings(folders, each) for each in _SETTINGS)
        path = configs.find(folders, name)
        if path is None and name == _TOKENIZER and _is_wordpiece(config):
            path = configs.find(configs.folders_of(address, [_VOCABULARY], levels), _VOCABULARY)
        if path is None:
            where = "at" if given else "beside or above"
            raise ModelError(f"There is no tokenizer {where} {os.fspath(given or model)!r}.", _HINT)
        definition = stand_in(path) or _definition(path, {**special, **config})
    if config.get(definitions.SPLIT_SPECIAL):
        raise ModelError(
            f"The tokenizer has {definitions.SPLIT_SPECIAL}=True, which is not implemented.",
            "turn it off, or tokenize the texts yourself and feed the ids with Input(column).",
        )
    network = configs.read_model_config([*beside_model, *folders])
    prompts = configs.read_settings([*beside_model, *folders], configs.SENTENCE_CONFIG).get(
        "prompts"
    )
    pad, pad_id = config.get("pad_token") or special.get("pad_token"), network.get("pad_token_id")
    pad = pad.get("content") if isinstance(pad, dict) else pad
    pad_id = pad_id if isinstance(pad_id, int) and pad_id >= 0 else None
    first = _first_position(network.get("model_type") or config.get("tokenizer_class"), pad_id)
    positions = network.get("max_position_embeddings") or network.get("n_positions")
    lengths = [sentence.get("max_seq_length"), config.get("model_max_length")]
    lengths += [positions - (first or 0)] if isinstance(positions, int) else []
    return {
        "definition": definition,
        "prompts": prompts or {},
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


def _is_wordpiece(config: dict[str, Any]) -> bool:
    classes = tuple(f"{name}Tokenizer" for name in definitions.WORDPIECE_CLASSES)
    return str(config.get("tokenizer_class") or classes[0]).startswith(classes)


def _definition(path: Path, config: dict[str, Any]) -> str:
    def parse(data: bytes) -> str:
        is_list = path.name == _VOCABULARY
        text = definitions.of_vocabulary(data, config) if is_list else data.decode("utf-8-sig")
        return with_overrides(text, config)

    return configs.read_file(path, parse)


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
        raise ModelError(f"tokenizer={short(given)} is not a path, a name or a tokenizer.", _HINT)
    path = Path(given).expanduser()
    local = not isinstance(given, str) or path.is_absolute() or path.suffix == ".json"
    if not is_on_hub(given) and (local or os.path.exists(path) or str(given).startswith(".")):
        return str(path / _TOKENIZER if os.path.isdir(path) else path)
    file = HubFile.parse(str(given), _TOKENIZER)
    return str(
        file if file.name.endswith(".json") else file._replace(name=f"{file.name}/{_TOKENIZER}")
    )
