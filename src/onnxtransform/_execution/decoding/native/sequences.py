"""Hand out slots and pages to sequences, so that some sequence can always go on."""

from collections import deque
from dataclasses import dataclass

from onnxtransform._execution.decoding.native.pages import PAGE_TOKENS, Cache, pages_for

_REMEMBERED_ENDS = 32


@dataclass(slots=True)
class Live:
    """An open sequence. Its ``length`` and its ``pages`` include those that it shares."""

    length: int
    most_tokens: int
    least_tokens: int
    shared_pages: int
    pages: int = 0
    source_pages: int = 0
    """So many pages of the source's cache are its own."""
    followers: int = 0
    after: "Live | None" = None

    @property
    def pages_to_come(self) -> int:
        return pages_for(self.most_tokens) - self.pages


class Sequences:
    """A page is given only if all sequences could still reach their longest, one after another.

    That is the banker's algorithm. It alone would let in sequences that then mostly wait, so a new
    one also has to fit beside the others once they have all grown as much as recent ones did.
    """

    def __init__(self, own: Cache, source: Cache | None) -> None:
        self.own, self.source = own, source
        self.live: dict[int, Live] = {}
        self._free_slots = list(reversed(range(len(own.table))))
        self._growths: deque[int] = deque(maxlen=_REMEMBERED_ENDS)

    def open(self, tokens: int, least: int, after: int | None, source_tokens: int) -> int | None:
        stem = None if after is None else self.live[after]
        length = stem.length if stem else 0
        shared = length // PAGE_TOKENS
        new = Live(length, length + tokens, length + least, shared, pages_for(length + least))
        new.after, new.source_pages = stem, pages_for(source_tokens)
        if pages_for(new.most_tokens) > self.own.table.shape[1]:
            raise ValueError(f"{new.most_tokens} tokens are more than the session was planned for")
        if not self._free_slots or (self.source and new.source_pages > self.source.free):
            return None
        if not self._admits(new):
            return None
        slot = self._free_slots.pop()
        self.live[slot] = new
        self.own.take(slot, shared, new.pages)
        if self.source:
            self.source.take(slot, 0, new.source_pages)
        if stem and after is not None:
            stem.followers, stem.most_tokens = stem.followers + 1, stem.length
            self.own.table[slot, :shared] = self.own.table[after, :shared]
            if length % PAGE_TOKENS:
                self.own.copy_page(shared, after, slot)
            if self.source:
                self.source.table[slot] = self.source.table[after]
        return slot

    def has_room(self, slot: int, tokens: int) -> bool:
        sequence = self.live[slot]
        if (length := sequence.length + tokens) > sequence.most_tokens:
            raise ValueError(f"a sequence was opened for fewer than {length} tokens")
        if length <= (held := sequence.pages) * PAGE_TOKENS:
            return True
        sequence.pages = pages_for(length)
        if not _can_all_finish([*self.live.values()], self.own.free - sequence.pages + held):
            sequence.pages = held
            return False
        self.own.take(slot, held, sequence.pages)
        return True

    def close(self, slot: int) -> None:
        if (sequence := self.live[slot]).followers:
            raise ValueError("a sequence was closed before those that continue it")
        del self.live[slot]
        self._free_slots.append(slot)
        self.own.give_back(slot, sequence.shared_pages, sequence.pages)
        if self.source:
            self.source.give_back(slot, 0, sequence.source_pages)
        if sequence.after:
            sequence.after.followers -= 1
        if sequence.least_tokens < sequence.most_tokens:
            self._growths.append(sequence.length - sequence.least_tokens)

    def _admits(self, new: Live) -> bool:
        every, free = [*self.live.values(), new], self.own.free - new.pages + new.shared_pages
        if sum(max(each.pages_to_come, 0) for each in every) <= free:
            return True
        if not self._growths:
            return False
        growth = -(-sum(self._growths) // len(self._growths))
        expected = (pages_for(min(e.least_tokens + growth, e.most_tokens)) - e.pages for e in every)
        return sum(max(each, 0) for each in expected) <= free and _can_all_finish(every, free)


def _can_all_finish(sequences: list[Live], free: int) -> bool:
    """One that took all its pages at once gives none back, since others may yet continue it."""
    growing = (e for e in sequences if e.least_tokens < e.most_tokens and not e.followers)
    for needed, held in sorted((e.pages_to_come, e.pages - e.shared_pages) for e in growing):
        if max(needed, 0) > free:
            return False
        free += held
    return True
