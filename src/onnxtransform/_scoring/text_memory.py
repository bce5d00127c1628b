"""Count tokenizers and text in flight, and keep a tokenizer that is too large from being loaded."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from onnxtransform._bindings.binding import Binding
from onnxtransform._bindings.text import WINDOW_BYTES, TextBinding
from onnxtransform._casters.text_cells import COPIED_BYTES
from onnxtransform._casters.text_encoder import PIECE_BYTES
from onnxtransform._casters.tokenizer_memory import (
    bytes_of_definition,
    bytes_of_file,
    encoding_bytes,
)
from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.byte_sizes import format_bytes
from onnxtransform._executor.executor import LEAST_OWN_BYTES
from onnxtransform._executor.settings import Settings

_TEXT_COPIES = 8  # in Arrow, as a dictionary, and in Python, where a character may take four bytes
_MOST_PER_FILE_BYTE = 400  # for a Unigram vocabulary whose tokens share no prefix
_SIZES = "the bytes of a tokenizer"


class ReadTokenizer(Protocol):
    def __call__(self, given: Any, stand_in: Callable[[Path], str | None]) -> dict[str, Any]: ...


class NoRoom(Exception):
    """Feeding alone would break the limit. A plan can then tell which limit will do."""

    def __init__(self, reserve: Reserve) -> None:
        self.reserve = reserve


def check_room(settings: Settings, reserve: Reserve) -> None:
    """For as long as no part of the model is loaded."""
    if not has_room(settings, reserve.nbytes):
        raise NoRoom(reserve)


def has_room(settings: Settings, nbytes: int) -> bool:
    return (
        not (nbytes and settings.limit_given) or LEAST_OWN_BYTES + nbytes <= settings.memory_limit
    )


def text_reserve(bindings: Sequence[Binding], shared: dict[Any, Any]) -> Reserve:
    texts = [each.options for each in bindings if isinstance(each, TextBinding)]
    if not texts:
        return Reserve()
    # Inputs share a tokenizer only if they use it alike.
    distinct = {(each["definition"], each["lowercase"], each["cut_side"]) for each in texts}
    loaded = sum(_tokenizer_bytes(definition, shared) for definition, *_ in distinct)
    in_flight = (
        len(texts) * WINDOW_BYTES + _TEXT_COPIES * COPIED_BYTES + encoding_bytes(PIECE_BYTES)
    )
    reason = (
        f" The tokenizer takes {format_bytes(loaded)}, and text on its way to the model "
        f"{format_bytes(in_flight)}."
    )
    return Reserve(loaded + in_flight, reason)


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
