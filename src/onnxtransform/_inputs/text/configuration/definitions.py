"""Build a ``tokenizer.json`` that gives the same ids as the model's own library."""

import statistics
from collections.abc import Mapping
from typing import Any

from onnxtransform._inputs.text.configuration import stages
from onnxtransform._inputs.text.configuration.added import added_tokens, text_of
from onnxtransform._inputs.text.configuration.classes import BERT, LLAMA, PLAIN, T5, TokenizerClass
from onnxtransform._inputs.text.configuration.stages import Settings, Stage

_T5_BLANKS = 100
SPLIT_SPECIAL = "split_special_tokens"
_HELD = ("model_max_length", "pad_token", "padding_side", "truncation_side", "model_input_names")
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def of_object(tokenizer: Any) -> tuple[str, dict[str, Any]] | None:
    """Give the definition and the settings of a tokenizer of tokenizers or of transformers."""
    inner = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(inner, "to_str"):
        return None
    settings = {name: getattr(tokenizer, name) for name in _HELD if hasattr(tokenizer, name)}
    settings[SPLIT_SPECIAL] = bool(
        getattr(tokenizer, SPLIT_SPECIAL, None) or getattr(inner, "encode_special_tokens", False)
    )
    if inner is not tokenizer:
        settings["tokenizer_class"] = type(tokenizer).__name__
    return inner.to_str(), settings


def of_vocabulary(text: str, settings: Settings) -> Stage:
    """Make BERT's tokenizer from a ``vocab.txt``. A vocabulary with capitals is a cased one."""
    words = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    ids = {word: number for number, word in enumerate(words)}
    special = {r: text_of(settings.get(f"{r}_token") or usual) for r, usual in BERT.tokens.items()}
    if lacking := [special[role] for role in ("unk", "cls", "sep") if special[role] not in ids]:
        raise ValueError(f"it lacks {lacking[0]}, so it is not a vocabulary like BERT's")
    file: Stage = {"version": "1.0", "truncation": None, "padding": None, "decoder": None}
    file["model"] = {**BERT.model, "unk_token": special["unk"], "vocab": ids}
    cased = any("A" <= word[:1] <= "Z" for word in words)
    own = {name: settings[name] for name in _BERT_SETTINGS if name in settings}
    known = {f"{role}_token": token for role, token in special.items() if token in ids}
    rebuild(file, BERT, {"do_lower_case": not cased, **own, **known}, {})
    return file


def suited(kind: TokenizerClass, file: Stage) -> TokenizerClass:
    """A class that cannot hold the file's vocabulary is named by mistake, so the file counts."""
    splitter = file.get("pre_tokenizer") or {}
    steps = [each.get("type") for each in splitter.get("pretokenizers", [splitter])]
    if kind.model.get("type") != _model_type(file) or (kind is LLAMA and "ByteLevel" in steps):
        return PLAIN
    return kind


def rebuild(file: Stage, kind: TokenizerClass, settings: Settings, more: Mapping[str, int]) -> None:
    """Change ``file`` as the class does. ``more`` is the content of ``added_tokens.json``."""
    if kind is T5:
        blanks = [f"<extra_id_{n}>" for n in range(settings.get("extra_ids", _T5_BLANKS))]
        settings = {"additional_special_tokens": blanks, **settings}
    file["added_tokens"] = added_tokens(file, settings, more, keeps_file=not kind.build)
    if kind.build:
        file["normalizer"], file["pre_tokenizer"] = kind.build(settings, file)
        file["model"] |= kind.model
    by_text = {each["content"]: each for each in file["added_tokens"]}
    named = {role: text_of(settings.get(f"{role}_token")) for role in kind.tokens}
    tokens = {role: by_text[text] for role, text in named.items() if text}
    if kind.templates:
        file["post_processor"] = stages.template(*kind.templates, tokens)
    if kind.sets_unknown and (unknown := tokens.get("unk")):
        if kind.model["type"] != "Unigram":
            file["model"]["unk_token"] = unknown["content"]
        elif unknown["id"] < len(file["model"]["vocab"]):
            file["model"]["unk_id"] = unknown["id"]


def follow_settings(file: Stage, settings: Settings) -> None:
    """Where no file says which class it is, a setting goes to the stage that has that option."""
    normalizer, splitter = file.get("normalizer") or {}, file.get("pre_tokenizer") or {}
    if normalizer.get("type") == "BertNormalizer":
        given = {own: settings[name] for name, own in _BERT_SETTINGS.items() if name in settings}
        file["normalizer"] = normalizer | given
    if isinstance(space := settings.get("add_prefix_space"), bool):
        if splitter.get("type") == "ByteLevel":
            file["pre_tokenizer"] = splitter | {"add_prefix_space": space}
        elif splitter.get("type") == "Metaspace" and not space:
            file["pre_tokenizer"] = splitter | {
                "add_prefix_space": False,
                "prepend_scheme": "never",
            }


def is_model2vec(network: Settings) -> bool:
    """``network`` is the content of ``config.json``. Later versions write no model_type."""
    return network.get("model_type") == "model2vec" or "embedding_dtype" in network


def as_model2vec(file: Stage) -> dict[str, int | None]:
    """Give the id that model2vec leaves out, and the characters that it allows for a token."""
    model = file["model"]
    vocabulary, added = model["vocab"], [each["content"] for each in file.get("added_tokens") or []]
    if isinstance(vocabulary, dict):
        unknown, tokens = vocabulary.get(model.get("unk_token")), {*vocabulary, *added}
    else:
        unknown, tokens = model.get("unk_id"), {*(token for token, _ in vocabulary), *added}
    return {"dropped_id": unknown, "token_characters": int(statistics.median(map(len, tokens)))}


def _model_type(file: Stage) -> str:
    """Early files do not name it."""
    model = file["model"]
    unnamed = "Unigram" if isinstance(model["vocab"], list) else "WordPiece"
    return str(model.get("type") or ("BPE" if "merges" in model else unnamed))
