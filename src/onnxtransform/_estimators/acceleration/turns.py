"""Keep all the graphs of an accelerated estimator inside one memory limit."""

from collections.abc import Iterable
from typing import Any

from onnxtransform._core.byte_sizes import parse_bytes
from onnxtransform._scorer.scorer import Scorer

_FEW_ROWS, _SMALL_SHARE = 256, 32


class Turns:
    """Each graph plans for the whole limit, so the others are unloaded before it runs.

    A few rows through a small model need no room, and would take far less time than a turn.
    """

    def __init__(self, scorers: Iterable[Scorer]) -> None:
        self._scorers = {id(each): each for each in scorers}
        self._had_a_turn = set(self._scorers)
        """The ids of those that may hold more than a small model."""

    def take(self, scorer: Scorer, X: Any) -> None:
        if limit := vars(scorer)["memory_limit"]:
            is_small = len(scorer.model) * _SMALL_SHARE < parse_bytes(limit, "memory_limit")
            if not is_small or _rows(X) > _FEW_ROWS:
                self.take_all(scorer)

    def take_all(self, scorer: Scorer) -> None:
        """For work whose size is not known."""
        if not vars(scorer)["memory_limit"]:
            return
        self._had_a_turn.add(id(scorer))
        for other in self._had_a_turn - {id(scorer)}:
            self._had_a_turn.discard(other)
            if live := self._scorers[other]._live.value:
                live.ready.runtime.release()


def _rows(X: Any) -> int:
    if isinstance(X, dict):
        return 1
    return int(X.shape[0] if hasattr(X, "shape") else len(X))
