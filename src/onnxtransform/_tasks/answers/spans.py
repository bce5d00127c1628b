"""Choose a context's best span, over all of its chunks, as transformers 4.57's pipeline does.

Each chunk proposes its likeliest spans. They are widened to whole words, and those with the same
text, whatever its case, add up their probabilities.
"""

import bisect
import operator
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._inputs.text.tokenizer import Part
from onnxtransform._inputs.text.words import Word

_PROPOSED = 12
_LENGTHS_AT_ONCE = 16
_PROPOSAL_BYTES = 100  # four numbers, and the arrays that group them


class Span(NamedTuple):
    start: int
    end: int
    score: float


class Proposals:
    """The spans that the chunks of one context have proposed so far."""

    def __init__(self, words: Iterator[Word], max_tokens: int, has_class_token: bool) -> None:
        self._following, self._words = words, list[Word]()
        self._max_tokens, self._has_class_token = max_tokens, has_class_token
        self._keys, self._starts, self._ends = array("q"), array("q"), array("q")
        self._scores = array("d")
        self.no_answer = 1.0 if has_class_token else 0.0
        """The probability that there is no answer, in the chunk that least believes so."""

    @property
    def nbytes(self) -> int:
        return _PROPOSAL_BYTES * len(self._keys)

    def add(self, part: Part, start_logits: Array, end_logits: Array) -> None:
        """Take the next chunk, whose logits are those of all its tokens."""
        starts, none_starts = self._probabilities(part, start_logits)
        ends, none_ends = self._probabilities(part, end_logits)
        self.no_answer = min(self.no_answer, none_starts * none_ends)
        self._move_to(part)
        for first, last, score in _likeliest(starts, ends, self._max_tokens):
            self._propose(part, part.start + first, part.start + last + 1, score)

    def best(self) -> Span | None:
        """Give the text with the highest sum, at the place where it was first proposed."""
        if not self._keys:
            return None
        _, firsts, groups = np.unique(self._keys, return_index=True, return_inverse=True)
        totals = np.bincount(groups, self._scores)
        best = np.lexsort((firsts, -totals))[0]
        return Span(self._starts[firsts[best]], self._ends[firsts[best]], float(totals[best]))

    def _probabilities(self, part: Part, logits: Array) -> tuple[Array, float]:
        """Take the softmax over the context's tokens and the class token, which means no answer."""
        none = logits[0] if self._has_class_token else -np.inf
        own = np.append(logits[part.place :][: part.length], none).astype(np.float64)
        weights = np.exp(own - own.max())
        weights /= weights.sum()
        return weights[:-1], float(weights[-1])

    def _move_to(self, part: Part) -> None:
        """Hold the words that have a token in this chunk, and perhaps one more."""
        words = self._words = [word for word in self._words if word.stop > part.start]
        while not words or words[-1].token < part.start + part.length:
            if (word := next(self._following, None)) is None:
                return
            words.append(word)

    def _propose(self, part: Part, start: int, stop: int, score: float) -> None:
        low = bisect.bisect_right(self._words, start, key=operator.attrgetter("stop"))
        high = bisect.bisect_left(self._words, stop, key=operator.attrgetter("token"))
        if not (words := self._words[low:high]):  # its tokens are only spaces
            return
        first, last = words[0], words[-1]
        # The pipeline's text has half a word where the chunk cuts one, and keeps tokens of spaces
        # at its ends. Such a span adds nothing to the score of the bare words.
        seen = max(first.token, part.start), min(last.stop, part.start + part.length)
        if seen == (first.token, last.stop):
            text = first.text + "".join(each.gap + each.text for each in words[1:])
            key = hash((text.lower(), start < first.token, stop > last.stop))
        else:
            key = hash((*seen, start < first.token, stop > last.stop))
        self._keys.append(key)
        self._starts.append(first.start)
        self._ends.append(last.end)
        self._scores.append(score)


def _likeliest(starts: Array, ends: Array, max_tokens: int) -> Iterator[tuple[int, int, float]]:
    """Yield the first token, the last token and the probability of a few spans, likeliest first."""
    count = len(starts)
    firsts = lasts = np.zeros(0, np.intp)
    for shortest in range(0, min(max_tokens, count), _LENGTHS_AT_ONCE):
        further = np.arange(shortest, min(shortest + _LENGTHS_AT_ONCE, max_tokens))
        new, extents = np.nonzero(np.arange(count)[:, None] + further < count)
        firsts, lasts = np.append(firsts, new), np.append(lasts, new + further[extents])
        if len(firsts) > _PROPOSED:
            kept = np.argpartition(-starts[firsts] * ends[lasts], _PROPOSED)[:_PROPOSED]
            firsts, lasts = firsts[kept], lasts[kept]
    scores = starts[firsts] * ends[lasts]
    order = np.lexsort((lasts, firsts, -scores))
    return zip(firsts[order].tolist(), lasts[order].tolist(), scores[order].tolist(), strict=True)
