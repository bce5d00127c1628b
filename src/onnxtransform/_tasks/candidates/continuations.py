"""The log-likelihood of each candidate's tokens, from one run of a prompt that they all follow."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._execution.decoding.decoder import Source
from onnxtransform._tasks.generation.request import Request

MOST_LOGITS = 8
"""A long wording takes several passes, since the logits of each token take up to a MiB."""


class Branch(NamedTuple):
    """One run of tokens after the prompt."""

    tokens: Sequence[int]
    nodes: Array
    """The node that each token leads to."""
    scored: int
    """So many of its first tokens are those of an earlier branch, which takes their logits."""


class Continuations:
    """The candidates as a tree, so that tokens with which several start are scored once.

    A node stands for the start of a candidate. Node 0 is the empty one.
    """

    def __init__(self, candidates: Sequence[Sequence[int]]) -> None:
        self.children: list[dict[int, int]] = [{}]
        """For each node, each token that may come next leads to its own."""
        self._paths = [*map(self._added, candidates)]
        self.branches: list[Branch] = []
        """They cover all nodes that have children."""
        covered = np.zeros(len(self.children), bool)
        for place in sorted(range(len(candidates)), key=lambda each: -len(candidates[each])):
            if (scored := int(covered[nodes := self._paths[place][:-1]].sum())) < len(nodes):
                self.branches.append(Branch(candidates[place][:-1], nodes, scored))
                covered[nodes] = True
        self.longest_branch = max((len(each.tokens) for each in self.branches), default=0)
        ends = {path[-1]: place for place, path in enumerate(self._paths)}
        self._longer: dict[int, list[int]] = {}
        for place, path in enumerate(self._paths):
            shorter = next((ends[node] for node in reversed(path[:-1]) if node in ends), None)
            if shorter is not None:
                self._longer.setdefault(shorter, []).append(place)

    def _added(self, tokens: Sequence[int]) -> Array:
        path = [0]
        for token in tokens:
            path.append(self.children[path[-1]].setdefault(token, len(self.children)))
            if path[-1] == len(self.children):
                self.children.append({})
        return np.array(path[1:])

    def totals(self, scores: Array) -> Array:
        """``scores`` has the log-probability of the last token of each node.

        A candidate such as "1" is not given the chance that the text goes on to another, "10".
        """
        whole = np.array([scores[path].sum() for path in self._paths])
        own = whole.copy()
        with np.errstate(all="ignore"):
            for place, longer in self._longer.items():
                left = -np.expm1(np.logaddexp.reduce(whole[longer] - whole[place]))
                own[place] += np.log(np.fmax(left, np.finfo(np.float32).eps))
        return own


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
        self._scores = np.zeros(len(tree.children))

    def score(self, node: int, logits: Array) -> None:
        """Take the logits of the token that follows the node."""
        children = self._tree.children[node]
        with np.errstate(invalid="ignore"):
            chosen = logits[[*children]].astype(float) - (largest := logits.max())
            logits -= largest
        total = np.log(np.exp(logits, out=logits).sum(dtype=float))
        self._scores[[*children.values()]] = chosen - total

    def advance(self, logits: Array) -> None:
        self.score(0, logits[0])

    def finish(self) -> Iterable[Request]:
        self.count_one()
        return [_Branch(self, *each) for each in self._tree.branches]

    def count_one(self) -> None:
        self._unfinished -= 1
        if not self._unfinished:
            self._then(self._tree.totals(self._scores))


class _Branch(Request):
    def __init__(self, prompt: Prompted, path: Sequence[int], nodes: Array, scored: int) -> None:
        self._prompt, self._path, self._nodes, self._scored = prompt, path, nodes, scored
        self.logits = min(len(path) - scored, MOST_LOGITS)
        self.tokens = path[: scored + self.logits]
        self.room = len(path) - len(self.tokens)

    def advance(self, logits: Array) -> Sequence[int] | None:
        for each in logits:
            self._prompt.score(self._nodes[self._scored], each)
            self._scored += 1
        more = self._path[self._scored : self._scored + MOST_LOGITS]
        self.logits = len(more)
        return more or None

    def finish(self) -> Iterable[Request]:
        self._prompt.count_one()
        return ()
