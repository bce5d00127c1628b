"""The stages that each tokenizer class of transformers puts around its vocabulary.

Such a class keeps the vocabulary of ``tokenizer.json``, and builds the other stages anew from
``tokenizer_config.json``. Each function here gives those stages, in the form of the first file.
"""

import string
from collections.abc import Callable, Mapping
from typing import Any

Stage = dict[str, Any]
Settings = Mapping[str, Any]
Stages = tuple[Stage | None, Stage | None]
"""A normalizer and a pre-tokenizer."""
Build = Callable[[Settings, Stage], Stages]
"""Such a function gets the settings and the content of ``tokenizer.json``."""

_SPACE_MARK = "\u2581"
_LOWERCASE, _NFC = {"type": "Lowercase"}, {"type": "NFC"}
_CONTRACTIONS = "'s|'t|'re|'ve|'m|'ll|'d"
_CLIP_WORDS = (
    rf"<\|startoftext\|>|<\|endoftext\|>|{_CONTRACTIONS}|[\p{{L}}]+|[\p{{N}}]|[^\s\p{{L}}\p{{N}}]+"
)


def bert(settings: Settings, file: Stage) -> Stages:
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": bool(settings.get("tokenize_chinese_chars", True)),
        "strip_accents": settings.get("strip_accents"),
        "lowercase": bool(settings.get("do_lower_case", True)),
    }
    return normalizer, {"type": "BertPreTokenizer"}


def dpr(settings: Settings, file: Stage) -> Stages:
    return bert({**settings, "do_lower_case": True}, file)


def gpt2(settings: Settings, file: Stage) -> Stages:
    return None, _bytes(settings)


def gpt_neox(settings: Settings, file: Stage) -> Stages:
    return _NFC, _bytes(settings)


def cohere(settings: Settings, file: Stage) -> Stages:
    return _NFC, _splitters({"type": "Digits", "individual_digits": True}, _bytes(settings))


def qwen(settings: Settings, file: Stage, marks: str = "") -> Stages:
    """``marks`` are the characters that count as part of a word, besides letters."""
    letters = rf"[\p{{L}}{marks}]" if marks else r"\p{L}"
    words = (
        rf"(?i:{_CONTRACTIONS})|[^\r\n\p{{L}}\p{{N}}]?{letters}+|\p{{N}}"
        rf"| ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return _NFC, _splitters(_split({"Regex": words}, "Isolated"), _bytes(settings, regex=False))


def clip(settings: Settings, file: Stage) -> Stages:
    words = _split({"Regex": _CLIP_WORDS}, "Removed", invert=True)
    normalizer = _normalizers(_NFC, _replace({"Regex": r"\s+"}, " "), _LOWERCASE)
    return normalizer, _splitters(words, _bytes({}))


def llama(settings: Settings, file: Stage) -> Stages:
    scheme = "always" if settings.get("legacy") else "first"
    return None, _spaces("never" if settings.get("add_prefix_space") is False else scheme, False)


def gemma(settings: Settings, file: Stage) -> Stages:
    return _replace({"String": " "}, _SPACE_MARK), _split({"String": " "}, "MergedWithPrevious")


def siglip2(settings: Settings, file: Stage) -> Stages:
    normalizer, splitter = gemma(settings, file)
    return _normalizers(_LOWERCASE, normalizer), splitter


def siglip(settings: Settings, file: Stage) -> Stages:
    """Its class is written in Python. It lowers the case too, which the caller has to do."""
    punctuation = "".join(rf"\{each}" for each in string.punctuation)
    normalizer = _normalizers(
        _replace({"Regex": f"[{punctuation}]"}, ""), _character_map(file), _strip(left=True)
    )
    return normalizer, _words({})


def xlm_roberta(settings: Settings, file: Stage) -> Stages:
    return _character_map(file), _words(settings)


def t5(settings: Settings, file: Stage) -> Stages:
    return _character_map(file), _words({})


def albert(settings: Settings, file: Stage) -> Stages:
    quotes = [_replace({"String": each}, '"') for each in ("``", "''")]
    accents = [] if settings.get("keep_accents") else [{"type": "NFKD"}, {"type": "StripAccents"}]
    case = _LOWERCASE if settings.get("do_lower_case", True) else None
    return _normalizers(*quotes, *accents, case, _character_map(file)), _words(settings)


def deberta_v2(settings: Settings, file: Stage) -> Stages:
    if characters := _character_map(file):
        steps = [characters, _strip(), _replace({"Regex": " {2,}"}, " ")]
    else:
        steps = [_replace({"Regex": r"\s{2,}|[\n\r\t]"}, " "), _NFC, _strip()]
    punctuation = {"type": "Punctuation", "behavior": "Isolated"}
    splitter = _splitters(
        punctuation if settings.get("split_by_punct") else None,
        _spaces("always" if settings.get("add_prefix_space", True) else "first"),
    )
    return _normalizers(_LOWERCASE if settings.get("do_lower_case") else None, *steps), splitter


def with_lowercase(normalizer: Stage | None) -> Stage | None:
    """Add the step that sentence-transformers does. It spares the special tokens in a text."""
    steps = _steps(normalizer)
    return normalizer if _LOWERCASE in steps else _normalizers(_LOWERCASE, *steps)


def template(single: str, pair: str, tokens: Mapping[str, Stage]) -> Stage:
    """Make a post-processor from two lists such as 'cls A sep B:1 sep:1'.

    A word is one of the two texts or the role of a special token, and may end in its type id.
    """
    used = {}

    def piece(word: str) -> Stage:
        name, _, kind = word.partition(":")
        if name in ("A", "B"):
            return {"Sequence": {"id": name, "type_id": int(kind or 0)}}
        text = tokens[name]["content"]
        used[text] = {"id": text, "ids": [tokens[name]["id"]], "tokens": [text]}
        return {"SpecialToken": {"id": text, "type_id": int(kind or 0)}}

    forms = {"single": [*map(piece, single.split())], "pair": [*map(piece, pair.split())]}
    return {"type": "TemplateProcessing", **forms, "special_tokens": used}


def _steps(normalizer: Stage | None) -> list[Stage]:
    return list(normalizer.get("normalizers", [normalizer])) if normalizer else []


def _character_map(file: Stage) -> Stage | None:
    """SentencePiece's normalization is the one step that the classes keep from the file."""
    return next((s for s in _steps(file.get("normalizer")) if s["type"] == "Precompiled"), None)


def _normalizers(*steps: Stage | None) -> Stage:
    return {"type": "Sequence", "normalizers": [*filter(None, steps)]}


def _splitters(*steps: Stage | None) -> Stage:
    return {"type": "Sequence", "pretokenizers": [*filter(None, steps)]}


def _replace(pattern: Stage, content: str) -> Stage:
    return {"type": "Replace", "pattern": pattern, "content": content}


def _strip(left: bool = False) -> Stage:
    return {"type": "Strip", "strip_left": left, "strip_right": True}


def _split(pattern: Stage, behavior: str, invert: bool = False) -> Stage:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}


def _bytes(settings: Settings, regex: bool = True) -> Stage:
    space = bool(settings.get("add_prefix_space"))
    return {
        "type": "ByteLevel",
        "add_prefix_space": space,
        "trim_offsets": True,
        "use_regex": regex,
    }


def _spaces(scheme: str, split: bool = True) -> Stage:
    return {
        "type": "Metaspace",
        "replacement": _SPACE_MARK,
        "prepend_scheme": scheme,
        "split": split,
    }


def _words(settings: Settings) -> Stage:
    # With no space left and none to add, Metaspace does nothing, and tokenizers 1.0 refuses it.
    words = {"type": "WhitespaceSplit"}
    return _splitters(words, _spaces("always")) if settings.get("add_prefix_space", True) else words
