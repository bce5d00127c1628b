"""The memory of a cache, and which of its pages are free."""

import itertools
from collections.abc import Sequence

import numpy as np

from onnxtransform import _native
from onnxtransform._core.types import FLOAT32, Array

PAGE_TOKENS = _native.PAGE_TOKENS


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def floats(count: int) -> Array:
    """Give memory that starts at a cache line, and leaves the process when it is dropped."""
    return _native.pages(4 * count).view(FLOAT32)


class Cache:
    def __init__(self, parts: Sequence[int], pages: int, slots: int, most_tokens: int) -> None:
        """A token has so many floats in each of the ``parts``, which each hold all pages."""
        memory = floats(sum(parts) * PAGE_TOKENS * pages)
        self.table = np.full((slots, pages_for(most_tokens)), -1, np.int32)
        """The pages of each slot's sequence, in order."""
        self.native = memory, pages, self.table
        self._free = list(reversed(range(pages)))
        self._alike: list[Array] = []
        for width, alike in itertools.groupby(parts):
            shape = len(list(alike)), pages, PAGE_TOKENS * width
            own, memory = np.split(memory, [np.prod(shape)])
            self._alike.append(own.reshape(shape))

    @property
    def free(self) -> int:
        return len(self._free)

    def take(self, slot: int, start: int, stop: int) -> None:
        """Give free pages to these places in a slot's row of the table."""
        self.table[slot, start:stop] = [self._free.pop() for _ in range(start, stop)]

    def give_back(self, slot: int, start: int, stop: int) -> None:
        self._free += reversed(self.table[slot, start:stop].tolist())
        self.table[slot] = -1

    def copy_page(self, place: int, from_slot: int, to_slot: int) -> None:
        old, new = self.table[[from_slot, to_slot], place]
        for part in self._alike:
            part[:, new] = part[:, old]
