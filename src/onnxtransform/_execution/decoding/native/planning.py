"""Divide the memory limit between live rows, the tokens of a pass and the weights that are held."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._execution.decoding.decoder import Demand
from onnxtransform._execution.decoding.native.encoding import Encoding
from onnxtransform._execution.decoding.native.pages import PAGE_TOKENS, pages_for
from onnxtransform._execution.decoding.native.programs import Programs
from onnxtransform._execution.settings import Settings
from onnxtransform._execution.transformer.linears import Dense, Kernel
from onnxtransform._execution.transformer.matrices import MatrixKind

POSITION_BLOCK = 64
"""The tables of positions are computed for so many at a time, which fixes their bits."""
# With all weights held, more rows only push each other's keys out of the processor's cache.
_MOST_ROWS = {False: 64, True: 256}
_PASS_TOKENS = {False: (256,), True: (16, 32, 64, 128, 256, 512, 1024)}
_STREAMING_COST = 3  # of reading a weight from the file, as against one that is held
_ENCODED_TOGETHER = 1024  # tokens or frames
# So much of the cache's size goes to the logits of further rows, for when rows end early.
_SPARE_SLOTS_SHARE = 1 / 16
_ENTRY_COPIES, _VECTOR_COPIES, _COLUMN_BYTES = 3, 2, 16
_SCORE_BYTES, _HEAP_BYTES = 256 * 1024, 2 * MIB


class SessionPlan(NamedTuple):
    live_rows: int
    slots: int
    """The most rows that are live if they are short."""
    pass_tokens: int
    pages: int
    source_pages: int
    source_room: int
    """The encoder takes rows together until their lengths add up to this."""
    arena_floats: int
    cache_bytes: int
    nbytes: int
    """All that the session takes but for the weights that are held."""
    held: tuple[int, ...] = ()
    """The numbers of the linears that are held."""
    held_bytes: int = 0


class Planner:
    """Plans one session. Its figures leave out the process's own memory and the reserve."""

    def __init__(
        self, programs: Programs, kernels: Sequence[Kernel], settings: Settings, demand: Demand
    ) -> None:
        self._programs, self._kernels = programs, kernels
        self._settings, self._demand = settings, demand
        self._encoding = Encoding(programs.encoder) if programs.encoder else None
        self._sizes = [-(-each.held_bytes // 64) * 64 for each in kernels]

    @property
    def least(self) -> SessionPlan:
        """The plan that takes the least memory."""
        streamed = self._shape(1, _PASS_TOKENS[True][0], streams=True)
        held = self._holding_all(self._shape(1, _PASS_TOKENS[True][0], streams=False))
        return min(streamed, held, key=lambda each: each.nbytes + each.held_bytes)

    def plan(self, budget: float, may_hold: bool) -> SessionPlan:
        """Give the fastest plan that fits, or else the least."""
        ample = self._holding_all(
            self._shape(self._most_rows(False), _PASS_TOKENS[False][0], False, True)
        )
        if may_hold and ample.nbytes + ample.held_bytes <= budget:
            return ample
        per_pass = sum(self._sizes[: self._programs.pass_linears])

        def cost(plan: SessionPlan) -> tuple[float, int]:
            """Half of a row's tokens count as its prompt."""
            demand, held = self._demand, min(budget - plan.nbytes, per_pass) * may_hold
            waves = -(-demand.rows // plan.live_rows)
            passes = (waves + demand.rows / plan.pass_tokens) * demand.tokens / 2
            passes += demand.shared_tokens / plan.pass_tokens
            return passes * (held + _STREAMING_COST * (per_pass - held)), plan.nbytes

        if not (best := min(self._fitting(budget), key=cost, default=None)):
            return self.least
        return self._holding(best, budget - best.nbytes) if may_hold else best

    def _most_rows(self, streams: bool) -> int:
        return max(min(self._demand.rows, self._settings.batch_size or _MOST_ROWS[streams]), 1)

    def _fitting(self, budget: float) -> Iterator[SessionPlan]:
        for tokens in _PASS_TOKENS[True]:
            rows = range(1, min(self._most_rows(True), tokens) + 1)
            plans = (self._shape(each, tokens, streams=True) for each in rows)
            yield from itertools.takewhile(lambda each: each.nbytes <= budget, plans)

    def _holding_all(self, plan: SessionPlan) -> SessionPlan:
        return plan._replace(held=tuple(range(len(self._sizes))), held_bytes=sum(self._sizes))

    def _holding(self, plan: SessionPlan, room: float) -> SessionPlan:
        """Hold the largest weights first, of which a pass's come before the encoder's."""
        sizes, held, total = self._sizes, [], 0
        order = sorted(
            range(len(sizes)), key=lambda i: (i >= self._programs.pass_linears, -sizes[i])
        )
        for number in order:
            if total + sizes[number] <= room:
                held.append(number)
                total += sizes[number]
        return plan._replace(held=tuple(sorted(held)), held_bytes=total)

    def _shape(self, rows: int, tokens: int, streams: bool, ample: bool = False) -> SessionPlan:
        programs, demand, encoding = self._programs, self._demand, self._encoding
        row_pages = pages_for(demand.shared_tokens % PAGE_TOKENS + demand.tokens)
        sequences = rows
        if demand.branches:
            row_pages, sequences = (
                row_pages + pages_for(PAGE_TOKENS - 1 + demand.branches),
                2 * rows,
            )
        pages = pages_for(demand.shared_tokens) + rows * row_pages
        source_pages = (
            sequences * pages_for(encoding.tokens(demand.source_length)) if encoding else 0
        )
        cache_floats = pages * sum(programs.own_parts) + source_pages * sum(programs.source_parts)
        cache_bytes = 4 * PAGE_TOKENS * cache_floats

        slot_bytes = 4 * programs.head.floats[1] * demand.logits + demand.row_bytes
        spare_slots = min(
            int(cache_bytes * _SPARE_SLOTS_SHARE / slot_bytes), self._most_rows(streams)
        )
        slots = max(sequences, spare_slots)
        tokens = min(max(tokens, rows), max(slots * demand.tokens, demand.shared_tokens, 1))
        selected = min(tokens, slots * demand.logits)
        _, token_floats, selected_floats = programs.trunk.floats
        arenas = [tokens * token_floats + selected * selected_floats]
        arenas.append(selected * programs.head.floats[1])
        heap = (
            4 * selected * programs.hidden.width + 4 * _ENTRY_COPIES * tokens * self._entry_floats
        )
        source_room = demand.source_length
        if encoding:
            together = min(max(_ENCODED_TOGETHER // max(source_room, 1), 1), rows) if ample else 1
            arenas.append(together * encoding.arena_floats(source_room))
            heap = max(heap, encoding.heap_bytes(source_room, together))
            heap += rows * self._source_bytes
            source_room *= together
        tables = 8 * (slots + 1) * pages_for(self._positions)
        nbytes = cache_bytes + 4 * max(arenas) + heap + slots * demand.row_bytes + tables
        nbytes += self._fixed_bytes + self._streaming_bytes * streams
        shape = rows, slots, tokens, pages, source_pages, source_room, max(arenas)
        return SessionPlan(*shape, cache_bytes, nbytes)

    @property
    def _positions(self) -> int:
        return self._demand.shared_tokens + self._demand.tokens + self._demand.branches

    @functools.cached_property
    def _entry_floats(self) -> int:
        return max(each.width for each in self._programs.trunk.entries)

    @functools.cached_property
    def _source_bytes(self) -> int:
        """A row's source waits for the next pass. It is token ids, or else its first entry."""
        assert self._programs.encoder
        layout = self._programs.encoder.layout
        has_frames = any(each.kind == MatrixKind.UNFOLD for each in layout.computed)
        width = max(each.width for each in layout.entries) if has_frames else 2
        return 4 * width * self._demand.source_length

    @functools.cached_property
    def _fixed_bytes(self) -> int:
        programs, positions = self._programs, self._positions + POSITION_BLOCK
        matrices = [each for layout in programs.layouts for each in layout.computed]
        vectors = sum(v.nbytes for m in matrices for v in (m.gain, m.bias) if v is not None)
        columns = sum(
            each.columns for each in programs.linears if isinstance(each, Dense) and each.integer
        )
        tables = 4 * positions * programs.position_floats
        source = self._encoding.tokens(self._demand.source_length) if self._encoding else 0
        scratch = max(_SCORE_BYTES, 8 * positions, 8 * source, self._thread_bytes)
        return (
            _VECTOR_COPIES * vectors
            + _COLUMN_BYTES * columns
            + tables
            + self._settings.threads * scratch
            + _HEAP_BYTES
        )

    @functools.cached_property
    def _thread_bytes(self) -> int:
        return max((each.thread_bytes for each in self._kernels), default=0)

    @functools.cached_property
    def _streaming_bytes(self) -> int:
        return max((each.slab_bytes for each in self._kernels), default=0)
