"""llguidance's tokenizer, made of the bytes that each token stands for.

llguidance could load the tokenizer's definition itself, but would then hold a second tokenizer.
"""

import weakref
from collections.abc import Collection, Iterable
from typing import Any

from onnxtransform import _native
from onnxtransform._inputs.text.vocabulary import Vocabulary
from onnxtransform._tasks.generation.fields.grammar import library


class Trie:
    def __init__(
        self, vocabulary: Vocabulary, size: int, ends: Collection[int], slices: list[str]
    ) -> None:
        """``size`` counts the logits. Special tokens and ``ends`` spell nothing, so never come."""
        self._vocabulary, self.size = vocabulary, size
        tokens = _Spellings(vocabulary, size, {*ends, *vocabulary.special})
        # llguidance's hold on the source is hidden from the collector, so it must form no cycle.
        source = library().TokenizerWrapper(_Source(tokens, weakref.proxy(self)))
        self.tokenizer: Any = library().LLTokenizer(source, slices=slices)
        _native.trim_heap()  # of what building the trie freed

    def spelled(self, tokens: Iterable[int]) -> bytes:
        return bytes(self.tokenizer.decode_bytes(list(tokens)))

    def tokens_of(self, text: str) -> list[int]:
        """Tokenize a piece of a record as the model is used to, unless that would change it."""
        tokens = self._vocabulary.encode(text)
        if max(tokens, default=0) < self.size and self.spelled(tokens) == text.encode():
            return tokens
        return list(self.tokenizer.greedy_tokenize(text))

    def can_write(self, text: str) -> bool:
        return self.spelled(self.tokens_of(text)) == text.encode()


class _Spellings:
    """A sequence of each token's bytes, which as a list would take megabytes."""

    def __init__(self, vocabulary: Vocabulary, size: int, silent: set[int]) -> None:
        self._vocabulary, self._numbers, self._silent = vocabulary, range(size), silent

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, number: int) -> bytes:
        return b"" if self._numbers[number] in self._silent else self._vocabulary.bytes_of(number)


class _Source:
    """What llguidance's ``TokenizerWrapper`` reads. A record ends at its brace, with no token."""

    eos_token_id = bos_token_id = None

    def __init__(self, tokens: _Spellings, trie: Trie) -> None:
        self.tokens, self._trie = tokens, trie

    def __call__(self, text: str) -> list[int]:
        if not isinstance(text, str):  # this is how the wrapper learns to pass strings
            raise TypeError
        return self._trie.tokens_of(text)
