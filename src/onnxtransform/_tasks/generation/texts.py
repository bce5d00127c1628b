"""Turn new tokens into text as transformers does, and find where a stop text ends it."""

from collections.abc import Sequence
from typing import Any

from onnxtransform._inputs.text.vocabulary import shared_vocabulary

_CLEANED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_CONTEXT_TOKENS = 4  # decoding drops a leading space, and garbles a character that is cut


def cleaned_up(text: str) -> str:
    """Do what transformers' ``clean_up_tokenization_spaces`` does."""
    for spaced in _CLEANED:
        text = text.replace(spaced, spaced.strip())
    return text


class Detokenizer:
    def __init__(
        self, shared: dict[Any, Any], options: dict[str, Any], stop: Sequence[str] = ()
    ) -> None:
        self._vocabulary = vocabulary = shared_vocabulary(shared, options)
        self._cleans_up, self._stop = options.get("clean_up"), stop
        self._stop_tokens = vocabulary.special & {*map(vocabulary.id_of, stop)}
        """A text leaves out special tokens, so these are looked for by their ids."""
        self._tail = max((len(each.encode()) for each in stop), default=0)

    def text(self, ids: Sequence[int]) -> str:
        text = self._vocabulary.decode(ids)
        return cleaned_up(text) if self._cleans_up else text

    def stop_in(self, text: str) -> int | None:
        return min((place for place in map(text.find, self._stop) if place >= 0), default=None)

    def stops(self, ids: list[int]) -> bool:
        """Tell whether the last token completes a stop text. A token has at least one byte."""
        if ids[-1] in self._stop_tokens:
            return True
        tail = self.text(ids[-self._tail - _CONTEXT_TOKENS :])
        return self.stop_in(tail) is not None and self.stop_in(self.text(ids)) is not None
