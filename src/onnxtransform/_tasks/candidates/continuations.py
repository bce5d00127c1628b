"""The log-likelihood of each candidate's tokens, from one run of a prompt that they all follow."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._execution.decoding.decoder import Source
from onnxtransform._tasks.generation.request import Request

Tokens = tuple[int, ...]
MOST_LOGITS = 8
"""A long wording takes several passes, since the logits of each token take up to a MiB."""


class Continuations:
    """The candidates as a tree, so that tokens with which several start are scored once."""

    def __init__(self, candidates: Sequence[Sequence[int]]) -> None:
        self.candidates = [*map(tuple, candidates)]
        self.following: dict[Tokens, list[int]] = {}
        """Each start of a candidate leads to the tokens that may come next."""
        for start in sorted({c[: n + 1] for c in self.candidates for n in range(len(c))}):
            self.following.setdefault(start[:-1], []).append(start[-1])
        inner = {start[:-1] for start in self.following if start}
        self.branches: list[tuple[Tokens, int]] = []
        """These runs cover all starts. Each has a count of first tokens that another one scores."""
        before: Tokens = ()
        for path in sorted(self.following.keys() - inner - {()}):
            self.branches.append((path, _common_length(path, before)))
            before = path
        self.longest_branch = max((len(path) for path, _ in self.branches), default=0)
        places = {tokens: place for place, tokens in enumerate(self.candidates)}
        self._longer: dict[int, list[int]] = {}
        for place, tokens in enumerate(self.candidates):
            starts = (tokens[:n] for n in reversed(range(len(tokens))))
            if (shorter := next((places[s] for s in starts if s in places), None)) is not None:
                self._longer.setdefault(shorter, []).append(place)

    def totals(self, scores: dict[Tokens, float]) -> Array:
        """``scores`` has the log-probability of the last token of each start.

        A candidate such as "1" is not given the chance that the text goes on to another, "10".
        """
        whole = np.array([sum(scores[c[: n + 1]] for n in range(len(c))) for c in self.candidates])
        own = whole.copy()
        with np.errstate(all="ignore"):
            for place, longer in self._longer.items():
                left = -np.expm1(np.logaddexp.reduce(whole[longer] - whole[place]))
                own[place] += np.log(np.fmax(left, np.finfo(np.float32).eps))
        return own


def _common_length(first: Tokens, second: Tokens) -> int:
    differing = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


class Prompted(Request):
    """One row's prompt. Its last logits score each candidate's first token."""

    def __init__(
        self,
        tokens: Sequence[int],
        source: Source | None,
        tree: Continuations,
        then: Callable[[Array], None],
    ) -> None:
        self.tokens, self.source, self.branch_room = tokens, source, tree.longest_branch
        self._tree, self._then, self._unfinished = tree, then, 1 + len(tree.branches)
        self._scores: dict[Tokens, float] = {}

    def score(self, start: Tokens, logits: Array) -> None:
        """Take the logits of the token that follows ``start``."""
        following = self._tree.following[start]
        with np.errstate(invalid="ignore"):
            chosen = logits[following].astype(float) - (largest := logits.max())
            logits -= largest
        chosen -= np.log(np.exp(logits, out=logits).sum(dtype=float))
        self._scores.update(zip(((*start, n) for n in following), chosen.tolist(), strict=True))

    def advance(self, logits: Array) -> None:
        self.score((), logits[0])

    def finish(self) -> Iterable[Request]:
        self.count_one()
        return [_Branch(self, *each) for each in self._tree.branches]

    def count_one(self) -> None:
        self._unfinished -= 1
        if not self._unfinished:
            self._then(self._tree.totals(self._scores))


class _Branch(Request):
    def __init__(self, prompt: Prompted, path: Tokens, scored: int) -> None:
        self._prompt, self._path, self._scored = prompt, path, scored
        self.logits = min(len(path) - scored, MOST_LOGITS)
        self.tokens = path[: scored + self.logits]
        self.room = len(path) - len(self.tokens)

    def advance(self, logits: Array) -> Sequence[int] | None:
        for each in logits:
            self._scored += 1
            self._prompt.score(self._path[: self._scored], each)
        more = self._path[self._scored : self._scored + MOST_LOGITS]
        self.logits = len(more)
        return more or None

    def finish(self) -> Iterable[Request]:
        self._prompt.count_one()
        return ()
