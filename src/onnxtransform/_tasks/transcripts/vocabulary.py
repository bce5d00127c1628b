"""Read the files of transformers' ``Wav2Vec2CTCTokenizer``, and spell tokens as it does."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from onnxtransform._core.errors import ModelError
from onnxtransform._inputs.text.configuration.added import DECODER, TOKEN_LISTS, is_token, text_of
from onnxtransform._inputs.text.configuration.settings import (
    ADDED,
    CONFIG,
    CONFIG_KEYS,
    SPECIAL,
    SPECIAL_KEYS,
)
from onnxtransform._source import configs
from onnxtransform._source.places import Places

VOCABULARY = "vocab.json"
TOKENIZER = "Wav2Vec2CTCTokenizer"
_DEFINITION = "tokenizer.json"
_DELIMITER, _SPACE = "word_delimiter_token", "replace_word_delimiter_char"
_BAR = "|"
_CLEAN_UP = "clean_up_tokenization_spaces"
KEYS = configs.Keys(
    handled={
        *SPECIAL_KEYS.handled,
        *(DECODER, _DELIMITER, _SPACE, _CLEAN_UP, "do_lower_case", "target_lang"),
    },
    harmless={
        *(key for key in CONFIG_KEYS.harmless if key != _CLEAN_UP),
        # These are for encoding a text.
        *("model_max_length", "padding_side", "truncation_side", "model_input_names"),
        *("split_special_tokens", "special_tokens_pattern"),
        # These are left from the time when the tokenizer was also the feature extractor.
        *("do_normalize", "return_attention_mask"),
    },
    only={
        "tokenizer_class": (None, TOKENIZER),
        "trust_remote_code": (None, False),
        "init_inputs": (None, []),
    },
)
_DEFAULTS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
_CLEANED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


class Vocabulary(NamedTuple):
    tokens: dict[int, str]
    unknown: str | None
    """This stands for any other id. It is None if transformers would give some of those to tokens
    that the files only name."""
    blank: str | None
    space: str
    lower_case: bool
    clean_up: bool

    @classmethod
    def read(cls, places: Places, network: dict[str, Any]) -> Self:
        places = places.with_files([VOCABULARY, SPECIAL, ADDED, _DEFINITION])
        settings, added = _settings(places)
        named = settings.get("tokenizer_class") or network.get("tokenizer_class")
        if named not in (None, TOKENIZER):
            raise configs.unsupported("tokenizer_class", named, configs.MODEL_CONFIG)
        if not (file := places.read(VOCABULARY)):
            raise ModelError(
                f"The model has no {VOCABULARY} that says which letters its scores stand for.",
                "put its tokenizer's files beside it, or " + configs.BY_FILE,
            )
        language = settings.get("target_lang")
        ids = file if language is None else file.get(str(language))
        if not isinstance(ids, dict) or not all(isinstance(each, int) for each in ids.values()):
            raise configs.unsupported("target_lang", language, CONFIG)
        tokens = added | {number: token for token, number in ids.items()}
        roles = {key: text_of(value) for key, value in settings.items() if is_token(key, value)}
        roles = {**_DEFAULTS, _DELIMITER: _BAR, **roles}
        listed = [each for key in TOKEN_LISTS for each in _values(settings.get(key))]
        lacking = {*roles.values(), *map(text_of, listed)} - {None, *ids, *added.values()}
        if not isinstance(space := settings.get(_SPACE, " "), str):
            raise configs.unsupported(_SPACE, space, CONFIG)
        # transformers 5 takes "|" whatever the files say, and earlier versions do not.
        delimiters = {_BAR, roles[_DELIMITER]}
        if len(delimiters) > 1 and (delimiters - {space}) & {*tokens.values()}:
            raise configs.unsupported(_DELIMITER, roles[_DELIMITER], CONFIG)
        return cls(
            tokens=tokens,
            unknown=None if lacking else roles["unk_token"],
            blank=roles["pad_token"],
            space=space,
            lower_case=bool(settings.get("do_lower_case")),
            clean_up=bool(settings.get(_CLEAN_UP)),
        )

    def check_width(self, width: int | None) -> None:
        """``width`` is the number of scores that the model gives for a frame."""
        unnamed = [number for number in range(width or 0) if number not in self.tokens]
        if not width or (unnamed and self.unknown is None):
            raise ModelError(
                f"The model gives {width or 'an unknown number of'} scores for a frame, but its "
                f"tokenizer's files name {len(self.tokens)} tokens.",
                f"put the model's own {VOCABULARY} and {CONFIG} beside it.",
            )

    def text(self, ids: Iterable[int]) -> str:
        """Spell the likeliest token of each frame: repeats are merged, and then blanks dropped."""
        tokens = (self.tokens.get(each, self.unknown or "") for each in ids)
        merged = (token for token, _ in itertools.groupby(tokens) if token != self.blank)
        text = "".join(self.space if each == _BAR else each for each in merged).strip()
        text = text.lower() if self.lower_case else text
        cleaned = _CLEANED if self.clean_up else ()
        return functools.reduce(lambda own, each: own.replace(each, each.strip()), cleaned, text)


def _settings(places: Places) -> tuple[dict[str, Any], dict[int, str]]:
    """Give the settings and the added tokens. The older files count only without the newer key."""
    settings, special = places.read(CONFIG), places.read(SPECIAL)
    for name, keys, own in ((CONFIG, KEYS, settings), (SPECIAL, SPECIAL_KEYS, special)):
        keys.check({key: value for key, value in own.items() if not is_token(key, value)}, name)
    file = CONFIG if DECODER in settings else ADDED
    try:
        if DECODER in settings:
            added = [(number, text_of(each)) for number, each in settings[DECODER].items()]
        else:
            added = [(number, token) for token, number in places.read(ADDED).items()]
            defined = places.read(_DEFINITION).get("added_tokens") or []
            added += [(each["id"], each["content"]) for each in defined]
            settings |= special
        return settings, {int(number): str(token) for number, token in added}
    except ModelError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise configs.unsupported("the added tokens", settings.get(DECODER), file) from None


def _values(tokens: Any) -> Iterable[Any]:
    return tokens.values() if isinstance(tokens, dict) else tokens or ()
