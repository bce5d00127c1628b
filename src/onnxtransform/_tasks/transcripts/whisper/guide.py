"""Steer the writing of one window: its language, its opening and its timestamps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._tasks.generation.guide import Guide
from onnxtransform._tasks.transcripts.whisper.timestamps import Timestamps


class Suppressed(NamedTuple):
    always: Array
    at_first: Array


class WindowGuide(Guide):
    def __init__(
        self,
        languages: Sequence[int],
        opening: Sequence[int],
        suppressed: Suppressed,
        timestamps: Timestamps | None,
    ) -> None:
        """The likeliest of any ``languages`` comes first, and then the rest of the ``opening``."""
        self._languages, self._opening = list(languages), opening
        self._suppressed, self._timestamps = suppressed, timestamps
        self._text: list[int] = []
        self._latest: int | None = None

    def forced(self) -> Sequence[int]:
        if self._languages:
            return ()
        forced, self._opening = self._opening, ()
        return forced

    def change(self, logits: Array) -> None:
        if self._languages:  # which is never left to chance
            best = self._languages[logits[self._languages].argmax()]
            logits[:best] = logits[best + 1 :] = -np.inf
            return
        logits[self._suppressed.always] = -np.inf
        if not self._text:
            logits[self._suppressed.at_first] = -np.inf
        if self._timestamps:
            self._timestamps.restrict(logits, self._text, self._latest)

    def accept(self, token: int) -> None:
        if self._languages:
            self._languages = []
            return
        self._text.append(token)
        if self._timestamps and token >= self._timestamps.first:
            self._latest = token
