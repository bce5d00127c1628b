"""The runs of tokens in a graph, such as an encoder's and a decoder's.

Two runs may be as long in both probes and yet differ in a table. So each place where the program
starts has a level of its own, until a node needs two of them to be as long, which ties them.
"""

from collections.abc import Iterable
from typing import NamedTuple

from onnxtransform._execution.transformer.patterns.views import Size
from onnxtransform._execution.transformer.reasons import require


class Start(NamedTuple):
    tokens: Size
    sizes: str
    """The array with its numbers of rows and of tokens."""
    measured: tuple[str, int]
    """A tensor of the graph with a vector for each token, and the width of that vector."""
    table_rows: int = 0
    """If its tokens are rows of a table that a batch shares, the most that there are."""


class Levels:
    def __init__(self) -> None:
        self.starts: dict[int, Start] = {}
        self._firsts = {0: 0}

    def add(self, start: Start) -> int:
        level = len(self._firsts)
        self.starts[level], self._firsts[level] = start, level
        return level

    def of_table(self, start: Start) -> int:
        """Tables that have the same array of sizes share a level."""
        known = (level for level, own in self.starts.items() if own[:2] == start[:2])
        return next(known, 0) or self.add(start)

    def first(self, level: int) -> int:
        """The first of the levels that are tied to this one."""
        return self._firsts[level]

    def tie(self, a: int, b: int) -> None:
        first, later = sorted(map(self.first, (a, b)))
        if first != later:
            fits = first and self.starts[first].tokens == self.starts[later].tokens
            require(fits, "its inputs differ in their tokens")
            self._firsts = {n: first if own == later else own for n, own in self._firsts.items()}

    def groups(self, used: Iterable[int]) -> list[list[int]]:
        """The levels of tokens that are in use, with those that are tied side by side."""
        found: dict[int, list[int]] = {}
        for level in sorted(set(used) - {0}):
            found.setdefault(self.first(level), []).append(level)
        return list(found.values())
