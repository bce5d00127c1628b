"""The memory of a cache, and which of its pages are free."""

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
    def __init__(self, token_floats: int, pages: int, slots: int, most_tokens: int) -> None:
        page_floats = token_floats * PAGE_TOKENS
        self._pages = floats(pages * page_floats).reshape(pages, page_floats)
        self.table = np.full((slots, pages_for(most_tokens)), -1, np.int32)
        """The pages of each slot's sequence, in order."""
        self.native = self._pages, self.table
        self._free = list(reversed(range(pages)))
        """Used pages are given out again first, so the others never enter the process's memory."""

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
        self._pages[self.table[to_slot, place]] = self._pages[self.table[from_slot, place]]
