"""Read a tokenizer, and the settings that are kept beside it, as plain data."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onnxtransform._core.errors import ModelError, short
from onnxtransform._core.message import COLUMN, Message, spec_call
from onnxtransform._inputs.text.configuration import classes, definitions, sentence
from onnxtransform._inputs.text.configuration.options import Loaded, load_as, options_of
from onnxtransform._inputs.text.configuration.settings import (
    ADDED,
    CONFIG,
    SPECIAL,
    read_tokenizer_settings,
)
from onnxtransform._source import configs
from onnxtransform._source.configs import BY_OBJECT
from onnxtransform._source.hub import HubFile, is_on_hub
from onnxtransform._source.originals import Original, original_of
from onnxtransform._source.places import Places
from onnxtransform._source.sentence import read_model_settings

StandIn = Callable[[Path], str | None]
"""This gives a tiny definition in place of a file that is too large to be read, or else None."""
_TOKENIZER, _VOCABULARY = "tokenizer.json", "vocab.txt"
NAME_A_TOKENIZER = Message(
    "pass " + spec_call("Text", COLUMN, tokenizer=...),
    " with the path of a tokenizer.json, or a Hugging Face name such as 'owner/repo'.",
)


def read_tokenizer(
    given: Any, model: Places | None, original: Original | None, stand_in: StandIn = lambda _: None
) -> dict[str, Any]:
    """Unless one is ``given``, read the tokenizer in the places of the ``model``.

    Only a model by name comes with its ``original``, whose settings then hold for any tokenizer.
    """
    held = definitions.of_object(given)
    if given is None and not model:
        raise ModelError(
            "The model was given without a folder to find a tokenizer in.", NAME_A_TOKENIZER
        )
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
    saved = [read_model_settings(each.places) for each in originals]
    saved = saved or [each.read(configs.SENTENCE_CONFIG) for each in places]
    if held:
        definition, settings = held
        if settings[definitions.SPLIT_SPECIAL]:
            raise configs.unsupported(definitions.SPLIT_SPECIAL, True, "its tokenizer", BY_OBJECT)
        loaded = Loaded(definition, settings)
    else:
        assert own
        loaded = _read(given, own, network, text.get("tokenizer", {}), stand_in)
    kinds = [kind for each in originals for kind, _ in each.places.modules()]
    options = options_of(loaded, network, text, kinds)
    return options | sentence.read_prompts(next(filter(None, saved), {}))


def _read(
    given: Any, places: Places, network: dict[str, Any], loading: dict[str, Any], stand_in: StandIn
) -> Loaded:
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
        raise ModelError(f"There is no tokenizer {where}.", NAME_A_TOKENIZER)
    if small := stand_in(path):
        return Loaded(small, settings)

    def parse(data: bytes) -> Loaded:
        text = data.decode("utf-8-sig")
        try:
            if path.name == _VOCABULARY:
                loaded = Loaded("", settings, definitions.of_vocabulary(text, settings))
            else:
                loaded = Loaded(text, settings)
            load_as(kind, loaded, added)
        except (LookupError, AttributeError) as error:
            raise ModelError(
                f"The tokenizer {str(path)!r} cannot be loaded, since it lacks {error}.",
                "pass a tokenizer.json as the tokenizers library saves it.",
            ) from None
        return loaded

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


def _address(given: Any) -> str:
    """Give the path or hub address of the tokenizer's own file."""
    if not isinstance(given, str | os.PathLike):
        raise ModelError(
            f"tokenizer={short(given)} is not a path, a name or a tokenizer.", NAME_A_TOKENIZER
        )
    path = Path(given).expanduser()
    local = not isinstance(given, str) or path.is_absolute() or path.suffix == ".json"
    if not is_on_hub(given) and (local or os.path.exists(path) or str(given).startswith(".")):
        return str(path / _TOKENIZER if os.path.isdir(path) else path)
    file = HubFile.parse(str(given), _TOKENIZER)
    return str(
        file if file.name.endswith(".json") else file._replace(name=f"{file.name}/{_TOKENIZER}")
    )
