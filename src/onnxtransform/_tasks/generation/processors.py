"""Change a sequence's logits by the rules, in float32 and in the order of transformers."""

from collections.abc import Callable, Sequence

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._tasks.generation.rules import Rules

Processor = Callable[[Array, list[int]], None]
"""This changes the logits in place, given all the sequence's tokens so far."""


def processors_of(
    rules: Rules, first: int, prompt: Sequence[int] | Array | None
) -> list[Processor]:
    """Give those of a sequence that starts with ``first`` tokens.

    The ``prompt`` is those same tokens, or an encoder's. Audio has none.
    """
    found: list[Processor] = []
    if rules.repetition_penalty != 1:
        found.append(_Penalty(rules.repetition_penalty))
    if rules.no_repeat_ngram_size:
        found.append(_NGrams(rules.no_repeat_ngram_size, None))
    if rules.encoder_no_repeat_ngram_size and prompt is not None:
        found.append(_NGrams(rules.encoder_no_repeat_ngram_size, np.asarray(prompt)))
    if rules.bad_words:
        found.append(_bad_words(rules))
    if (
        least := first + rules.min_new_tokens if rules.min_new_tokens else rules.min_length
    ) > first:
        found.append(_forbidding(rules.ends, range(least)))
    if is_forced := first == 1 and rules.forced_first is not None:
        found.append(_forcing(rules.forced_first))
    if rules.suppressed:
        found.append(_forbidding(rules.suppressed, range(first + rules.max_tokens)))
    if rules.suppressed_first:
        found.append(_forbidding(rules.suppressed_first, [first + is_forced]))
    return found


class _Tokens:
    """A growing list of tokens as an array, which is not made anew for each token."""

    def __init__(self) -> None:
        self._held, self._length = np.empty(0, np.intp), 0

    def of(self, tokens: list[int]) -> Array:
        if len(tokens) > len(self._held):
            self._held = np.resize(self._held, 2 * len(tokens))
        self._held[self._length : len(tokens)] = tokens[self._length :]
        self._length = len(tokens)
        return self._held[: self._length]


class _Penalty:
    def __init__(self, penalty: float) -> None:
        self._penalty, self._tokens = np.float32(penalty), _Tokens()

    def __call__(self, logits: Array, tokens: list[int]) -> None:
        seen = self._tokens.of(tokens)
        seen = seen[seen < len(logits)]
        own = logits[seen]
        logits[seen] = np.where(own < 0, own * self._penalty, own / self._penalty)


class _NGrams:
    """Forbids each token that would repeat an n-gram of the source, or else of the sequence."""

    def __init__(self, size: int, source: Array | None) -> None:
        self._size, self._source, self._tokens = size, source, _Tokens()

    def __call__(self, logits: Array, tokens: list[int]) -> None:
        earlier = self._tokens.of(tokens) if self._source is None else self._source
        before = self._size - 1
        if len(tokens) < before or (count := len(earlier) - before) < 1:
            return
        starts = np.arange(count)
        for offset, token in enumerate(tokens[len(tokens) - before :]):
            starts = starts[earlier[starts + offset] == token]
        last = earlier[starts + before]
        logits[last[last < len(logits)]] = -np.inf


def _bad_words(rules: Rules) -> Processor:
    words = [word for word in rules.bad_words if word[1:] or word[0] not in rules.ends]
    single = np.array([word[0] for word in words if not word[1:]], np.intp)
    longer = [(list(word[:-1]), word[-1]) for word in words if word[1:]]

    def forbid(logits: Array, tokens: list[int]) -> None:
        logits[single] = -np.inf
        for start, last in longer:
            if tokens[-1] == start[-1] and tokens[-len(start) :] == start:
                logits[last] = -np.inf

    return forbid


def _forbidding(forbidden: Sequence[int], lengths: Sequence[int]) -> Processor:
    ids = np.array(forbidden, np.intp)

    def forbid(logits: Array, tokens: list[int]) -> None:
        if len(tokens) in lengths:
            logits[ids[ids < len(logits)]] = -np.inf

    return forbid


def _forcing(token: int | None) -> Processor:
    def force(logits: Array, tokens: list[int]) -> None:
        if len(tokens) == 1:
            logits[:] = -np.inf
            logits[token] = 0

    return force
