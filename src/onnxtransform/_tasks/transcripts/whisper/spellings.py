"""Turn Whisper's tokens into text. Its tokenizer would take as much memory as two live rows."""

import itertools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from onnxtransform._core.errors import ModelError
from onnxtransform._inputs.text.configuration.options import CLEANS_BPE
from onnxtransform._inputs.text.vocabulary import from_byte_level
from onnxtransform._source import configs
from onnxtransform._source.places import Places

TOKENIZER, _VOCABULARY, _ADDED, _SETTINGS = _FILES = (
    *("tokenizer.json", "vocab.json", "added_tokens.json", "tokenizer_config.json"),
)
_MARKER = re.compile(r"<\|.*\|>")
"""Languages, tasks and timestamps have this form, and are no part of a transcript."""
_LENGTH = np.dtype("<u4")


def read_spellings(places: Places, vocabulary: int) -> tuple[bytes, bytes]:
    """Give all tokens' bytes end to end, and where each ends."""
    places = places.with_files(_FILES)
    settings = places.read(_SETTINGS)
    if not str(kind := settings.get("tokenizer_class") or "Whisper").startswith("Whisper"):
        raise configs.unsupported("tokenizer_class", kind, _SETTINGS)
    if settings.get(CLEANS_BPE):
        raise configs.unsupported(CLEANS_BPE, True, _SETTINGS)
    file = TOKENIZER if places.find(TOKENIZER) else _VOCABULARY
    try:
        tokens = _tokens(places, file, settings)
        spelled = [_spelling(tokens.get(number, "")) for number in range(vocabulary)]
    except (AttributeError, KeyError, TypeError, ValueError):
        tokens = {}
    if not tokens:
        raise ModelError(
            f"The model has no {TOKENIZER} or {_VOCABULARY} that lists Whisper's tokens.",
            "copy one beside it, from the model that it was made from.",
        )
    return b"".join(spelled), np.cumsum([0, *map(len, spelled)]).astype(_LENGTH).tobytes()


def _tokens(places: Places, file: str, settings: dict[str, Any]) -> dict[int, str]:
    content = places.read(file)
    if not content:
        return {}
    if file == TOKENIZER:
        plain, added = content["model"]["vocab"], content.get("added_tokens", [])
    else:
        plain = content
        added = [{"id": number, "content": token} for token, number in places.read(_ADDED).items()]
    listed = settings.get("added_tokens_decoder", {})
    added += [{**entry, "id": int(number)} for number, entry in listed.items()]
    tokens = {number: token for token, number in plain.items()}
    tokens |= {each["id"]: "" if each.get("special") else each["content"] for each in added}
    return tokens


def _spelling(token: str) -> bytes:
    return b"" if _MARKER.fullmatch(token) else from_byte_level(token.encode())


class Spellings:
    def __init__(self, spelled: bytes, ends: bytes, first_timestamp: int) -> None:
        self._spelled, self._ends = spelled, np.frombuffer(ends, _LENGTH)
        self._first_timestamp, self.nbytes = first_timestamp, len(spelled) + len(ends)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def text(self, tokens: Iterable[int]) -> str:
        """A character never reaches across a timestamp."""
        runs = itertools.groupby(tokens, self._first_timestamp.__le__)
        return "".join(b"".join(map(self._of, run)).decode(errors="replace") for _, run in runs)

    def _of(self, token: int) -> bytes:
        start, stop = self._ends[token : token + 2]
        return self._spelled[start:stop]
