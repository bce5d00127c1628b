"""The memory that a session takes for so many live rows, and so many tokens in a pass."""

from collections.abc import Sequence
from typing import NamedTuple

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._execution.decoding.decoder import Demand
from onnxtransform._execution.decoding.native.encoding import Encoding
from onnxtransform._execution.decoding.native.pages import PAGE_TOKENS, pages_for
from onnxtransform._execution.decoding.native.programs import Programs
from onnxtransform._execution.transformer.linears import Kernel

POSITION_BLOCK = 64
"""The tables of positions are computed for so many at a time, which fixes their bits."""
# So much of the cache's size goes to the logits of further rows, for when rows are short.
_SPARE_SLOTS_SHARE = 1 / 12
_FORMULA_COPIES = 3  # of an entry or a table, while NumPy computes it
_SCORE_BYTES = 256 * 1024  # for each thread, as in tokens/cache.cpp
_HEAP_BYTES = 2 * MIB


class SessionPlan(NamedTuple):
    live_rows: int
    slots: int
    """The most rows that are live if they are short."""
    pass_tokens: int
    pages: int
    source_pages: int
    encoded_rows: int
    """The encoder takes so many of the longest rows together, or more that are as long in all."""
    arena_floats: int
    cache_bytes: int
    nbytes: int
    """All that the session takes but for the weights that are held."""
    held: tuple[int, ...] = ()
    """The numbers of the linears that are held."""
    held_bytes: int = 0


def positions_of(demand: Demand) -> int:
    return max(demand.shared_tokens + demand.tokens + demand.branches, 1)


class Footprint:
    """Its figures leave out the process's own memory, the reserve and the weights that are held."""

    def __init__(
        self, programs: Programs, kernels: Sequence[Kernel], threads: int, demand: Demand
    ) -> None:
        self._programs, self._demand = programs, demand
        self._encoder = (
            Encoding(programs.encoder).sizes(demand.source_length) if programs.encoder else None
        )
        self._source_tokens = self._encoder.tokens if self._encoder else 0
        self._page_bytes, self._source_page_bytes = (
            4 * PAGE_TOKENS * each for each in (programs.own_floats, programs.source_floats)
        )
        self._entry_floats = max(each.width for each in programs.trunk.entries)
        self._slab_bytes = max((each.slab_bytes for each in kernels), default=0)
        positions = positions_of(demand) + POSITION_BLOCK
        scratch = (_SCORE_BYTES, 8 * positions, 8 * self._source_tokens)
        self._fixed_bytes = (
            programs.vector_bytes
            + _FORMULA_COPIES * 4 * positions * programs.position_floats
            + threads * max(*scratch, *(each.thread_bytes for each in kernels))
            + _HEAP_BYTES
        )

    def plan(
        self, rows: int, most_rows: int, tokens: int, encoded_rows: int, streams: bool
    ) -> SessionPlan:
        """``rows`` of the longest are live, and at most ``most_rows`` of shorter ones."""
        programs, demand = self._programs, self._demand
        row_pages, sequences = pages_for(demand.shared_tokens % PAGE_TOKENS + demand.tokens), rows
        if demand.branches:
            row_pages += pages_for(PAGE_TOKENS - 1 + demand.branches)
            sequences += rows
        pages = pages_for(demand.shared_tokens) + rows * row_pages
        source_pages = sequences * pages_for(self._source_tokens)
        cache_bytes = pages * self._page_bytes + source_pages * self._source_page_bytes

        slot_bytes = 4 * programs.head.floats[1] * max(demand.logits, 1) + demand.row_bytes
        slots = max(sequences, min(int(cache_bytes * _SPARE_SLOTS_SHARE / slot_bytes), most_rows))
        all_tokens = slots * max(demand.tokens, demand.branches, 1)
        tokens = min(max(tokens, rows), max(all_tokens, demand.shared_tokens))
        selected = min(tokens, slots * demand.logits)
        _, token_floats, selected_floats = programs.trunk.floats
        trunk_floats = tokens * token_floats + selected * selected_floats
        arena = max(trunk_floats, selected * programs.head.floats[1])
        heap = 8 * selected * programs.hidden.width
        heap += _FORMULA_COPIES * 4 * tokens * self._entry_floats
        if encoder := self._encoder:
            arena = max(arena, encoded_rows * encoder.arena_floats)
            heap = max(heap, encoded_rows * encoder.row_bytes + encoder.passing_bytes)
            heap += sequences * encoder.source_bytes
        tables = 4 * (slots + 1) * pages_for(positions_of(demand) + self._source_tokens)
        nbytes = cache_bytes + 4 * arena + heap + slots * demand.row_bytes + tables
        nbytes += self._slab_bytes * streams
        # The biases by distance are computed before any of that is touched.
        nbytes = max(nbytes, programs.program.pair_bytes * positions_of(demand) ** 2)
        sizes = rows, slots, tokens, pages, source_pages, encoded_rows, arena, cache_bytes
        return SessionPlan(*sizes, nbytes + self._fixed_bytes)
