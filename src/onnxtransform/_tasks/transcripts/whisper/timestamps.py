"""The rules for Whisper's timestamps, and how they lead from one window to the next.

A segment is a timestamp, some text and a timestamp. So two timestamps in a row end one segment and
open another, and one alone at the end says that no more speech follows in the window.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import Array

FRAMES_A_TIMESTAMP = 2  # the stride of the encoder's second convolution


class Timestamps(NamedTuple):
    first: int
    """This token stands for the start of the window. The one before it turns timestamps off."""
    end: int
    """This token ends a text, and all tokens of text lie below it."""
    latest_start: int | None
    """The first segment starts at most so many timestamps into the window."""

    def restrict(self, logits: Array, written: Sequence[int], latest: int | None) -> None:
        """Rule out what cannot follow ``written``, whose last timestamp is ``latest``."""
        others, times = logits[: self.first], logits[self.first :]
        others[-1] = -np.inf
        if latest is None:
            others[:] = -np.inf
            if self.latest_start is not None:
                times[self.latest_start + 1 :] = -np.inf
        elif written[-1] < self.first:  # a segment has to last some time
            times[: latest - self.first + 1] = -np.inf
        elif len(written) < 2 or written[-2] >= self.first:  # one was opened, and needs text
            times[:] = -np.inf
        else:  # one was closed, and the next may start at once
            others[: self.end] = times[: latest - self.first] = -np.inf
        # The chance of a timestamp is spread over many tokens, so it counts as their sum.
        best = times.max(initial=-np.inf)
        if best > -np.inf and best + np.log(np.exp(times - best).sum()) > others.max():
            others[:] = -np.inf

    def settle(self, written: Sequence[int]) -> tuple[Sequence[int], int | None]:
        """Give the tokens that count, and the frames that they cover, or None for the whole window.

        A last segment that was opened and not closed is left to the next window, which starts where
        the one before it ended.
        """
        is_time = [token >= self.first for token in written]
        ends = [at for at in range(len(written) - 1) if is_time[at] and is_time[at + 1]]
        if not ends or is_time[-2:] == [False, True] or written[ends[-1]] == self.first:
            return written, None
        return written[: ends[-1] + 2], FRAMES_A_TIMESTAMP * (written[ends[-1]] - self.first)
