"""The sources of a session's sequences: when they are let in, and when the encoder runs on them."""

from collections.abc import Iterable

import numpy as np

from onnxtransform import _native
from onnxtransform._core.types import Array
from onnxtransform._execution.decoding.decoder import Source
from onnxtransform._execution.decoding.native.encoding import Encoding, length_of
from onnxtransform._execution.decoding.native.footprint import SessionPlan
from onnxtransform._execution.decoding.native.pages import Cache
from onnxtransform._execution.decoding.native.programs import Programs
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.transformer.timing import Timing

_GROUP_SHARE = 3 / 4  # of what the encoder takes at once


class Sources:
    """A full session lets in no source until there is room for a group of them.

    Otherwise each row would enter as another one ends, and read the encoder's weights for itself.
    """

    def __init__(self, programs: Programs, plan: SessionPlan, slots: int, longest: int) -> None:
        assert programs.encoder
        self._encoding, self._longest = Encoding(programs.encoder), longest
        self._group_length = plan.encoded_rows * longest
        most_tokens = self._encoding.tokens(longest)
        self.cache = Cache(programs.source_floats, plan.source_pages, slots, most_tokens)
        self.tokens = np.zeros(slots, np.int64)
        """The number of keys that each slot's sequence attends to."""
        self._lengths: dict[int, int] = {}
        self._waiting: dict[int, Source] = {}
        self._roots: dict[int, int] = {}
        """The slot that owns each slot's source."""
        self._length_to_end = 0.0

    def tokens_of(self, source: Source | None) -> int:
        if source is None or not 0 < length_of(source) <= self._longest:
            raise ValueError("a sequence needs a source that the session was planned for")
        return self._encoding.tokens(length_of(source))

    @property
    def is_gathering(self) -> bool:
        return self._length_to_end > 0

    def gather(self) -> None:
        """A row did not fit. At most a third of the live ones have to end before the next."""
        live = sum(self._lengths.values())
        self._length_to_end = min(_GROUP_SHARE * self._group_length, live / 3)

    def add(self, slot: int, source: Source) -> None:
        self._waiting[slot], self._lengths[slot] = source, length_of(source)
        self._roots[slot], self.tokens[slot] = slot, self.tokens_of(source)

    def share(self, slot: int, stem: int) -> None:
        self._roots[slot], self.tokens[slot] = self._roots[stem], self.tokens[stem]

    def remove(self, slot: int) -> None:
        self._waiting.pop(slot, None)
        self._length_to_end -= self._lengths.pop(slot, 0)

    def encode(
        self,
        slots: Iterable[int],
        program: _native.TokenProgram,
        arena: Array,
        work: Workspace,
        timing: Timing,
    ) -> None:
        """Encode what these slots still lack. A sequence that only holds a place costs nothing."""
        if not self._waiting:
            return
        roots = dict.fromkeys(self._roots[each] for each in slots)
        if due := {each: self._waiting.pop(each) for each in roots if each in self._waiting}:
            for group in self._encoding.groups(due, self._group_length, len(arena)):
                timing.add(self._encoding.run(program, group, self.cache, arena, work))
