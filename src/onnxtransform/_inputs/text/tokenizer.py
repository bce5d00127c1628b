"""A Hugging Face tokenizer, through either of the library's two interfaces."""

import functools
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.errors import ModelError
from onnxtransform._core.extras import import_extra
from onnxtransform._core.types import Array

ID, TYPE = np.dtype(np.uint32), np.dtype(np.uint8)
_PAD_TOKENS = ("<pad>", "[PAD]")  # the defaults of transformers' classes, which files leave out
_OPTIONS = (
    *("definition", "lowercase", "cut_side", "pad_token", "pad_id"),
    *("types", "special_tokens", "dropped_id", "token_characters"),
)
_UNKNOWN_TOKENS = ("<unk>", "[UNK]")


class Part(NamedTuple):
    """The tokens of a long text that one chunk holds, beside those that all chunks repeat."""

    place: int
    """The position of the first of them in the chunk."""
    start: int
    """Its position among the text's own tokens."""
    length: int


class Tokens(NamedTuple):
    """A text's ids and types, held as bytes, which are compact and can be compared."""

    id_bytes: bytes
    type_bytes: bytes
    counted: tuple[int, int] | None = None
    """For a chunk of a text, the start and the stop of the tokens that it is pooled over."""
    part: Part | None = None
    """For a chunk of a pair, this is its part of the second text."""

    @property
    def length(self) -> int:
        return len(self.type_bytes)

    @property
    def ids(self) -> Array:
        return np.frombuffer(self.id_bytes, ID)

    @property
    def types(self) -> Array:
        return np.frombuffer(self.type_bytes, TYPE)


class Tokenizer:
    """Encodes one text at a time: the library's batches run on a global pool of all processors."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._library = import_extra("tokenizers", "text")
        self._lowercase, self._side = options["lowercase"], options["cut_side"]
        self._types, self._special = options["types"], options["special_tokens"]
        self._dropped, self._characters = options["dropped_id"], options["token_characters"]
        self._lock = threading.Lock()
        try:
            with tempfile.TemporaryDirectory() as folder:  # version 1 reads only files
                path = Path(folder, "tokenizer.json")
                path.write_text(options["definition"], "utf-8")
                loaded = self._library.Tokenizer.from_file(str(path))
            padding = loaded.padding
            self._compiled = hasattr(loaded, "compile")
            if self._compiled:
                self._tokenizer, pad_id = loaded.compile(), padding and padding.pad_id
            else:
                self._tokenizer, pad_id = loaded, padding and padding["pad_id"]
                loaded.no_padding()
        except Exception as error:  # the library raises the base class
            raise ModelError(
                f"The tokenizer cannot be loaded: {error}",
                "pass a tokenizer.json as the tokenizers library saves it, or upgrade that "
                "library.",
            ) from None
        find = self._tokenizer.token_to_id
        named, usual = (
            find(options["pad_token"]) if options["pad_token"] else None,
            map(find, _PAD_TOKENS),
        )
        candidates = (named, options["pad_id"], pad_id, *usual, 0)
        self.pad_id: int = next(each for each in candidates if each is not None)

    def special_tokens(self, texts: int) -> int:
        """Count the special tokens that are added to one text, or to a pair."""
        return self.encode(("",) * texts, None)[0].length

    def ids_of(self, word: str) -> list[int]:
        """Give a word's ids without special tokens. There are none if the vocabulary lacks it."""
        added, ids = (self.encode((text,), None)[0].ids.tolist() for text in ("", word))
        for each in added:
            ids.remove(each)
        unknown = {self._tokenizer.token_to_id(token) for token in _UNKNOWN_TOKENS if token != word}
        return [each for each in ids if each not in unknown]

    @functools.cached_property
    def surrounding(self) -> tuple[list[int], list[int]]:
        """The tokens that are added before a single text, and after it."""
        added, ids = (self.encode((text,), None)[0].ids.tolist() for text in ("", "a"))
        count = next((i for i, each in enumerate(added) if each != ids[i]), len(added))
        return added[:count], added[count:]

    @functools.cached_property
    def unknown_ids(self) -> set[int]:
        """The token that the model gives for a character that its vocabulary lacks, if any."""
        ids = self.encode(("\U0010fffd\U000e0fff \U00013000",), None)[0].ids.tolist()
        return {*ids} - {*self.encode(("",), None)[0].ids.tolist()}

    @property
    def size(self) -> int:
        """The number of tokens in the vocabulary, without added ones."""
        return int(self._tokenizer.get_vocab_size(with_added_tokens=False))

    def token(self, number: int) -> str:
        return str(self.token_or_none(number))

    def token_or_none(self, number: int) -> str | None:
        return self._tokenizer.id_to_token(number)  # type: ignore[no-any-return]

    def id_of(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)  # type: ignore[no-any-return]

    def decode(self, ids: Sequence[int], skip_special: bool = True) -> str:
        return str(self._tokenizer.decode([*map(int, ids)], skip_special_tokens=skip_special))

    def encode(
        self, texts: tuple[str, ...], most: int | None, side: str | None = None
    ) -> tuple[Tokens, bool]:
        """Tokenize a text or a pair, and tell whether it had to be truncated to ``most``."""
        if self._lowercase:
            texts = tuple(text.lower() for text in texts)
        side, shortened = side or self._side, False
        if most and self._characters:
            room = most * self._characters
            shortened = any(len(text) > room for text in texts)
            texts = tuple(text[:room] if side == "right" else text[-room:] for text in texts)
        encoding = self._encode(texts, most and most + 1, side)
        if cut := most is not None and len(encoding) > most:
            encoding = self._encode(texts, most, side)
        ids = np.array(encoding.ids, ID)
        if self._dropped is not None:
            ids = ids[ids != self._dropped]
        has_types = self._types and self._dropped is None
        types = bytes(encoding.type_ids if has_types else len(ids))
        return Tokens(ids.tobytes(), types), cut or shortened

    def _encode(self, texts: tuple[str, ...], most: int | None, side: str) -> Any:
        tokenizer = self._tokenizer
        if self._compiled:
            cut = self._library.Truncation(most, direction=side) if most else None
            return tokenizer.encode(
                texts if texts[1:] else texts[0],
                add_special_tokens=self._special,
                padding=None,
                truncation=cut,
            )
        with self._lock:
            if most:
                tokenizer.enable_truncation(most, direction=side)
            else:
                tokenizer.no_truncation()
            return tokenizer.encode(*texts, add_special_tokens=self._special)


def shared_tokenizer(shared: dict[Any, Any], options: dict[str, Any]) -> Tokenizer:
    if options["needs_fit"]:
        raise ModelError(
            options["needs_fit"], "make the estimator anew from its model, and fit it."
        )
    key = tuple(options[name] for name in _OPTIONS)
    if key not in shared:
        shared[key] = Tokenizer(options)
    return shared[key]  # type: ignore[no-any-return]
