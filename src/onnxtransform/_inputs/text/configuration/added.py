"""The tokens that transformers adds to a vocabulary as it loads a tokenizer."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from onnxtransform._inputs.text.configuration.stages import Settings, Stage

ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
DECODER = "added_tokens_decoder"
TOKEN_LISTS = ("extra_special_tokens", "additional_special_tokens", "model_specific_special_tokens")


def text_of(token: Any) -> Any:
    """A file holds a token as its text, or as an object with its options."""
    return token.get("content") if isinstance(token, dict) else token


def is_token(key: str, value: Any) -> bool:
    """Whether a setting names a special token. A model may make up roles of its own."""
    return key.endswith("_token") and isinstance(value, str | dict | None)


def added_tokens(
    file: Stage, settings: Settings, more: Mapping[str, int], keeps_file: bool
) -> list[Stage]:
    """Give the list for ``tokenizer.json``. ``more`` is the content of ``added_tokens.json``.

    The ids in the files only set the order. A token that the vocabulary lacks gets the next id.
    """
    own = file.get("added_tokens") or []
    special = [*_special_tokens(settings)]
    if DECODER in settings:
        listed = {int(number): _with_options(each) for number, each in settings[DECODER].items()}
    else:
        texts = {*map(text_of, special)}
        listed = {number: _with_options(text, text in texts) for text, number in more.items()}
        listed |= {each["id"]: _with_options(each) for each in own}
    tokens = {each["content"]: _with_options(each) for each in own} if keeps_file else {}
    tokens |= {listed[number]["content"]: listed[number] for number in sorted(listed)}
    for each in special:
        tokens.setdefault(text_of(each), _with_options(each, True))
    tokens.pop("", None)
    ids, last = _ids_of(tokens, file["model"]["vocab"]), len(file["model"]["vocab"]) - 1
    numbered = []
    for text, token in tokens.items():
        number = ids.get(text, last + 1)
        last = max(last, number)
        numbered.append({"id": number, **token})
    return sorted(numbered, key=lambda each: each["id"])


def _ids_of(texts: Collection[str], vocabulary: Any) -> Mapping[str, int]:
    """A unigram model lists its tokens with their scores, and the others map them to their ids."""
    if isinstance(vocabulary, dict):
        return vocabulary
    return {token: number for number, (token, _) in enumerate(vocabulary) if token in texts}


def _special_tokens(settings: Settings) -> Iterator[Any]:
    usual = [f"{role}_token" for role in ROLES]
    keys = [*usual, *(key for key in settings if key not in usual)]
    yield from (settings[k] for k in keys if settings.get(k) and is_token(k, settings[k]))
    extra, additional, specific = (settings.get(key) or [] for key in TOKEN_LISTS)
    for tokens in (specific, extra or additional):
        yield from tokens.values() if isinstance(tokens, dict) else tokens


def _with_options(token: Any, special: bool = False) -> Stage:
    given = token if isinstance(token, dict) else {}
    special = special or bool(given.get("special"))
    return {
        "content": text_of(token),
        **{name: bool(given.get(name)) for name in ("single_word", "lstrip", "rstrip")},
        "normalized": bool(given.get("normalized", not special)),
        "special": special,
    }
