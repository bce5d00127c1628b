"""Count tokenizers and text in flight, and keep a tokenizer that is too large from being loaded."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.byte_sizes import format_bytes
from onnxtransform._engine.room import has_room
from onnxtransform._execution.settings import Settings
from onnxtransform._inputs.text.cells import COPIED_BYTES
from onnxtransform._inputs.text.encoder import PIECE_BYTES, shared_encoder
from onnxtransform._inputs.text.feeder import WINDOW_BYTES
from onnxtransform._inputs.text.tokenizer_memory import (
    bytes_freed_after_loading,
    bytes_of_definition,
    bytes_of_file,
    encoding_bytes,
)

_TEXT_COPIES = 8  # in Arrow, as a dictionary, and in Python, where a character may take four bytes
_MOST_PER_FILE_BYTE = 400  # for a Unigram vocabulary whose tokens share no prefix
_SIZES = "the bytes of a tokenizer"


class ReadTokenizer(Protocol):
    def __call__(self, given: Any, stand_in: Callable[[Path], str | None]) -> dict[str, Any]: ...


def text_reserve(
    texts: Sequence[dict[str, Any]], shared: dict[Any, Any], freed: int = 0
) -> Reserve:
    """Tell what the tokenizers with these options take, and the text on its way through them."""
    # Inputs share a tokenizer only if they use it alike.
    distinct = {(each["definition"], each["lowercase"], each["cut_side"]) for each in texts}
    loaded = sum(_tokenizer_bytes(definition, shared) for definition, *_ in distinct) - freed
    in_flight = (
        len(texts) * WINDOW_BYTES + _TEXT_COPIES * COPIED_BYTES + encoding_bytes(PIECE_BYTES)
    )
    reason = (
        f" The tokenizer takes {format_bytes(loaded)}, and text on its way to the model "
        f"{format_bytes(in_flight)}."
    )
    return Reserve(loaded + in_flight, reason)


def reserve_once_loaded(options: dict[str, Any], shared: dict[Any, Any]) -> Reserve:
    """Load the tokenizer, and count only what it keeps. The model must not be loaded yet."""
    shared_encoder(shared, options)
    return text_reserve([options], shared, bytes_freed_after_loading(options["definition"]))


def _tokenizer_bytes(definition: str, shared: dict[Any, Any]) -> int:
    if (_SIZES, definition) not in shared:
        shared[_SIZES, definition] = bytes_of_definition(definition)
    return int(shared[_SIZES, definition])


class TokenizerFinder:
    """Gives a tiny stand-in for a tokenizer that would break the limit, with that one's size.

    The inputs can then be bound and planned for, so that the error names a limit that will do.
    """

    def __init__(self, read: ReadTokenizer, settings: Settings, shared: dict[Any, Any]) -> None:
        self._read, self._settings, self._shared = read, settings, shared
        self._sizes: dict[str, int] = {}

    def __call__(self, given: Any) -> dict[str, Any]:
        options = self._read(given, self._stand_in_for_file)
        definition = options["definition"]
        if definition not in self._sizes:
            nbytes = _tokenizer_bytes(definition, self._shared)
            if not self._fits(nbytes):
                return {**options, "definition": self._stand_in(nbytes)}
            self._sizes[definition] = nbytes
        return options

    def _fits(self, nbytes: int) -> bool:
        return has_room(self._settings, sum(self._sizes.values()) + nbytes)

    def _stand_in_for_file(self, path: Path) -> str | None:
        if self._fits(_MOST_PER_FILE_BYTE * path.stat().st_size):
            return None
        return None if self._fits(nbytes := bytes_of_file(path)) else self._stand_in(nbytes)

    def _stand_in(self, nbytes: int) -> str:
        unknown = f"[{nbytes}]"  # so that stand-ins for other tokenizers differ
        model = {"type": "WordLevel", "vocab": {unknown: 0}, "unk_token": unknown}
        stages = dict.fromkeys(["normalizer", "pre_tokenizer", "post_processor", "decoder"])
        definition = json.dumps({"version": "1.0", "added_tokens": [], **stages, "model": model})
        self._sizes[definition] = self._shared[_SIZES, definition] = nbytes
        return definition
