"""Tokenize a window of rows, and find those that are equal and the prefix that all share."""

from typing import NamedTuple

import numpy as np

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.types import Array
from onnxtransform._inputs.text.feeder import TextFeeder


class Prompts(NamedTuple):
    ids: list[Array]
    """The distinct prompts."""
    rows: list[list[int]]
    """The rows that have each."""
    reserve: Reserve

    @classmethod
    def of(cls, feeder: TextFeeder, rows: Array) -> "Prompts":
        feeder.start_window(rows)
        ids = feeder.distinct_ids()
        having: list[list[int]] = [[] for _ in ids]
        for row, identity in zip(rows.tolist(), feeder.identities(rows).tolist(), strict=True):
            having[identity].append(row)
        return cls(ids, having, feeder.reserve(1, 0))

    @property
    def longest(self) -> int:
        return max(map(len, self.ids), default=1)

    def shared(self) -> list[int]:
        """Give the tokens that all prompts start with. Each keeps at least one of its own."""
        if len(self.ids) < 2:
            return []
        prefix = self.ids[0][: min(map(len, self.ids)) - 1]
        for ids in self.ids:
            if len(differing := np.flatnonzero(ids[: len(prefix)] != prefix)):
                prefix = prefix[: differing[0]]
        return list(prefix.tolist())
