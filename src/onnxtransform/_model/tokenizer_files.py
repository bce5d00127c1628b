"""Read a tokenizer, and the settings that are kept beside it, as plain data."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onnxtransform._core.errors import ModelError, short
from onnxtransform._model import configs
from onnxtransform._model import tokenizer_classes as classes
from onnxtransform._model import tokenizer_definitions as definitions
from onnxtransform._model import tokenizer_positions as positions
from onnxtransform._model.hub import HubFile, is_on_hub
from onnxtransform._model.pretrained import sentence
from onnxtransform._model.pretrained.conversions import Original, original_of
from onnxtransform._model.pretrained.places import Places
from onnxtransform._model.tokenizer_added import text_of
from onnxtransform._model.tokenizer_settings import (
    ADDED,
    BY_OBJECT,
    CONFIG,
    SPECIAL,
    read_tokenizer_settings,
)
from onnxtransform._model.tokenizer_stages import with_lowercase

StandIn = Callable[[Path], str | None]
"""It gives a tiny definition in place of a file that is too large to be read, or else None."""
_TOKENIZER, _VOCABULARY = "tokenizer.json", "vocab.txt"
_NO_LIMIT = 10**9  # transformers writes 1e30 for a length that it does not know
_MODEL2VEC_LENGTH = 512
_HINT = (
    "pass Text(column, tokenizer=...) with the path of a tokenizer.json, or a Hugging Face name "
    "such as 'owner/repo'."
)


def read_tokenizer(
    given: Any, model: Places | None, original: Original | None, stand_in: StandIn = lambda _: None
) -> dict[str, Any]:
    """Unless one is ``given``, read the tokenizer in the places of the ``model``.

    Only a model by name comes with its ``original``, whose settings then hold for any tokenizer.
    """
    held = definitions.of_object(given)
    if given is None and not model:
        raise ModelError("The model was given without a folder to find a tokenizer in.", _HINT)
    own = None if held else model if given is None else Places.around(_address(given), 1)
    places = [each for each in (model, own) if each]
    network = next(filter(None, (each.read(configs.MODEL_CONFIG) for each in places)), {})
    if original:
        originals = [original, *([Original(own)] if own and given else [])]
    else:
        originals = [
            original_of(each) for each in ([own, model] if given else [own]) if own and each
        ]
    text = next(filter(None, map(sentence.read_text_settings, originals)), {})
    saved = [sentence.read_model_settings(each.places) for each in originals]
    saved = saved or [each.read(configs.SENTENCE_CONFIG) for each in places]
    if held:
        definition, settings = held
        if settings[definitions.SPLIT_SPECIAL]:
            raise configs.unsupported(definitions.SPLIT_SPECIAL, True, "its tokenizer", BY_OBJECT)
        source = _Source(definition, settings)
    else:
        assert own
        source = _read(given, own, network, text.get("tokenizer", {}), stand_in)
    kinds = [kind for each in originals for kind, _ in each.places.modules()]
    options = _options(source, network, text, kinds)
    return options | sentence.read_prompts(next(filter(None, saved), {}))


class _Source:
    """A definition that is being changed, and the settings that go with it."""

    def __init__(self, text: str, settings: dict[str, Any], file: Any = None) -> None:
        self.file: dict[str, Any] = file or dict(json.loads(text))
        self.settings, self.lowers_texts = settings, False
        self._text, self._before = text, self._stages()

    def _stages(self) -> str:
        model = {k: v for k, v in self.file["model"].items() if k not in ("vocab", "merges")}
        return json.dumps({**self.file, "model": model}, sort_keys=True)

    def definition(self) -> str:
        unchanged = self._text and self._stages() == self._before
        return self._text if unchanged else json.dumps(self.file, separators=(",", ":"))


def _read(
    given: Any, places: Places, network: dict[str, Any], loading: dict[str, Any], stand_in: StandIn
) -> _Source:
    name = _TOKENIZER if given is None else os.path.basename(_address(given))
    places.fetch([name, SPECIAL, ADDED])
    settings, added = read_tokenizer_settings(places.folders)
    settings |= loading
    # Without that file, the tokenizer is not one of transformers, and its own file says it all.
    kind = (
        _class_of(settings, places.read(configs.MODEL_CONFIG) or network)
        if places.find(CONFIG)
        else None
    )
    path = places.find(name)
    if not path and name == _TOKENIZER and (kind or classes.BERT).model == classes.BERT.model:
        places.fetch([_VOCABULARY])
        path = places.find(_VOCABULARY)
    if path is None:
        where = f"at {os.fspath(given)!r}" if given else "beside or above the model"
        raise ModelError(f"There is no tokenizer {where}.", _HINT)
    if small := stand_in(path):
        return _Source(small, settings)

    def parse(data: bytes) -> _Source:
        text = data.decode("utf-8-sig")
        try:
            if path.name == _VOCABULARY:
                source = _Source("", settings, definitions.of_vocabulary(text, settings))
            else:
                source = _Source(text, settings)
            _load_as(kind, source, added)
        except (LookupError, AttributeError) as error:
            raise ModelError(
                f"The tokenizer {str(path)!r} cannot be loaded, since it lacks {error}.",
                "pass a tokenizer.json as the tokenizers library saves it.",
            ) from None
        return source

    return configs.read_file(path, parse)


def _class_of(settings: dict[str, Any], network: dict[str, Any]) -> classes.TokenizerClass | None:
    named = settings.get("tokenizer_class") or network.get("tokenizer_class")
    if not (name := classes.class_name(named, network.get("model_type"))):
        return None
    if name not in classes.CLASSES:
        if not named:
            raise configs.unsupported("model_type", name, configs.MODEL_CONFIG, BY_OBJECT)
        file = CONFIG if settings.get("tokenizer_class") else configs.MODEL_CONFIG
        raise configs.unsupported("tokenizer_class", named, file, BY_OBJECT)
    return classes.CLASSES[name]


def _load_as(kind: classes.TokenizerClass | None, source: _Source, added: dict[str, int]) -> None:
    """Do to the definition and its settings what transformers does as it loads them."""
    file, padding = source.file, source.file.get("padding") or {}
    suited = definitions.suited(kind or classes.PLAIN, file)
    source.settings = {
        # A class that is named by mistake says nothing about the inputs.
        **({"model_input_names": ["input_ids", "attention_mask"]} if kind is suited else {}),
        **suited.defaults,
        **({"pad_token": padding["pad_token"]} if padding and kind is suited else {}),
        **({"padding_side": padding["direction"].lower()} if padding else {}),
        **{f"{role}_token": token for role, token in suited.tokens.items()},
        **source.settings,
    }
    if kind is None:
        definitions.follow_settings(file, source.settings)
    definitions.rebuild(file, suited, source.settings, added)
    source.lowers_texts = suited is classes.SIGLIP and source.settings.get("do_lower_case", True)


def _options(
    source: _Source, network: dict[str, Any], text: dict[str, Any], modules: list[str]
) -> dict[str, Any]:
    settings, cut = source.settings, source.file.get("truncation") or {}
    if text.get("lowercase"):
        source.file["normalizer"] = with_lowercase(source.file.get("normalizer"))
    pad_id = network.get("pad_token_id")
    pad_id = pad_id if isinstance(pad_id, int) and pad_id >= 0 else None
    family = network.get("model_type") or settings.get("tokenizer_class")
    is_named = network.get("model_type") or classes.class_name(family, None) not in classes.GENERIC
    first = positions.first_position(family, pad_id) if is_named else None
    count = positions.position_count(network, first)
    most = _least(settings.get("model_max_length", settings.get("max_len")), count)
    if asked := text.get("max_length"):
        most = _least(asked, None if positions.may_exceed_positions(network) else count)
    pad_to = most if text.get("pads_to_length") else None
    inputs = settings.get("model_input_names") or ["token_type_ids", "attention_mask"]
    if pad_to and "Pooling" in modules:
        # Pooling leaves out the padding here, and takes it to be at the end.
        where = "its configuration, which also pads each text to the full length"
        if settings.get("padding_side") == "left":
            raise configs.unsupported("padding_side", "left", where, BY_OBJECT)
        if "attention_mask" not in inputs:
            raise configs.unsupported("model_input_names", inputs, where, BY_OBJECT)
    if positions.is_trained_with_padding(family):
        pad_to = pad_to or count or most
    static: dict[str, Any] = {"dropped_id": None, "token_characters": None}
    is_static = "StaticEmbedding" in modules
    if is_model2vec := definitions.is_model2vec(network):
        static = definitions.as_model2vec(source.file)
        most = network.get("max_length", _MODEL2VEC_LENGTH)
    elif is_static:
        most = cut.get("max_length")
    return {
        "definition": source.definition(),
        "max_length": most,
        "length_doubt": text.get("length_doubt", ""),
        "lowercase": bool(source.lowers_texts),
        "cut_side": settings.get("truncation_side") or cut.get("direction", "right").lower(),
        "pad_side": settings.get("padding_side") or "right",
        "pad_token": text_of(settings.get("pad_token")),
        "pad_id": pad_id,
        "pad_to": pad_to,
        "masks_padding": "attention_mask" in inputs,
        "first_position": first,
        "types": "token_type_ids" in inputs,
        "special_tokens": not (is_static or is_model2vec or text.get("leaves_special_tokens")),
        **static,
        "needs_fit": "",
    }


def _least(*lengths: Any) -> int | None:
    known = [int(n) for n in lengths if isinstance(n, int | float) and 0 < n < _NO_LIMIT]
    return min(known, default=None)


def _address(given: Any) -> str:
    """Give the path or hub address of the tokenizer's own file."""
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
