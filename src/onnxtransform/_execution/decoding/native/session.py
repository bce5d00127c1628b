"""One call's live sequences on the native layers."""

import itertools
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxtransform import _native
from onnxtransform._core.errors import ExecutionError, OnnxTransformError
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.decoding.decoder import Chunk, Demand, Source
from onnxtransform._execution.decoding.native.encoding import Encoding, length_of
from onnxtransform._execution.decoding.native.pages import Cache, floats
from onnxtransform._execution.decoding.native.planning import POSITION_BLOCK, SessionPlan
from onnxtransform._execution.decoding.native.programs import Programs
from onnxtransform._execution.decoding.native.sequences import Sequences
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.transformer.layout import Layout
from onnxtransform._execution.transformer.linears import Kernel
from onnxtransform._execution.transformer.matrices import Matrix, MatrixKind
from onnxtransform._execution.transformer.timing import Timing

# Chosen columns are read in pieces of 64, for one row at a time. So only a few are worth it.
_CHOSEN_SHARE, _ALWAYS_CHOSEN = 1 / 512, 8


class Loaded(NamedTuple):
    """The native programs, whose weights are held or read as the plan says."""

    held: tuple[int, ...]
    trunk: _native.TokenProgram
    head: _native.TokenProgram
    encoder: _native.TokenProgram | None
    projection: Kernel | None
    """The head's weight, if that is all there is to the head."""


class NativeSession:
    def __init__(
        self, programs: Programs, loaded: Loaded, plan: SessionPlan, demand: Demand, work: Workspace
    ) -> None:
        self._programs, self._loaded, self._plan, self._work = programs, loaded, plan, work
        self._program = program = programs.program
        self.pass_tokens = plan.pass_tokens
        self._most_source = demand.source_length
        longest, slots = (
            max(demand.shared_tokens + demand.tokens + demand.branches, 1),
            plan.slots + bool(demand.shared_tokens),
        )
        self._encoding = Encoding(programs.encoder) if programs.encoder else None
        source = self._encoding and Cache(
            programs.source_parts,
            plan.source_pages,
            slots,
            self._encoding.tokens(demand.source_length),
        )
        own = Cache(programs.own_parts, plan.pages, slots, longest)
        self._sequences = Sequences(own, source)
        self._source_lengths = np.zeros(slots, np.int64)
        self._to_encode: dict[int, Source] = {}
        self._arena = floats(plan.arena_floats)
        self._biases = [
            np.ascontiguousarray(program.by_distance[name](longest), FLOAT32)
            for name in programs.biases
        ]
        self._tables = {
            each.array: np.empty((longest + POSITION_BLOCK, each.width), FLOAT32)
            for each in programs.trunk.entries
            if each.array in program.by_position
        }
        self._tabulated = 0
        self._most_chosen = max(programs.logits.width * _CHOSEN_SHARE, _ALWAYS_CHOSEN)

    def open(
        self,
        tokens: int,
        *,
        after: int | None = None,
        source: Source | None = None,
        least: int | None = None,
    ) -> int | None:
        source_tokens = 0
        if self._encoding and after is None:
            if source is None or not 0 < length_of(source) <= self._most_source:
                raise ValueError("a sequence needs a source that the session was planned for")
            source_tokens = self._encoding.tokens(length_of(source))
        least = tokens if least is None else min(least, tokens)
        if (slot := self._sequences.open(tokens, least, after, source_tokens)) is not None:
            lengths = self._source_lengths
            lengths[slot] = source_tokens if after is None else lengths[after]
            if source_tokens and source:
                self._to_encode[slot] = source
        return slot

    def has_room(self, sequence: int, tokens: int) -> bool:
        return self._sequences.has_room(sequence, tokens)

    def close(self, sequence: int) -> None:
        self._sequences.close(sequence)
        self._to_encode.pop(sequence, None)

    def step(self, chunks: Sequence[Chunk]) -> list[Array]:
        timing = Timing(self._work)
        try:
            self._encode(timing)
            results = self._logits(chunks, self._run_trunk(chunks, timing), timing)
        except OnnxTransformError:
            raise
        except (IndexError, ValueError) as error:
            raise ExecutionError(f"The decoder failed: {error}") from None
        timing.report()
        return results

    def _encode(self, timing: Timing) -> None:
        if not self._to_encode:
            return
        encoding, program, cache = self._encoding, self._loaded.encoder, self._sequences.source
        assert encoding and program and cache
        for group in encoding.groups(self._to_encode, self._plan.source_room, len(self._arena)):
            timing.add(encoding.run(program, group, cache, self._arena, self._work))
        self._to_encode = {}

    def _run_trunk(self, chunks: Sequence[Chunk], timing: Timing) -> Array:
        """Give what the head takes, for each token whose logits are wanted."""
        sequences, trunk = self._sequences, self._programs.trunk
        ids: list[int] = []
        slots: list[int] = []
        positions: list[int] = []
        selected: list[int] = []
        for slot, tokens, logits, _ in chunks:
            if not 0 <= logits <= len(tokens) or not sequences.has_room(slot, len(tokens)):
                raise ValueError("a chunk does not fit its sequence")
            live = sequences.live[slot]
            ids.extend(tokens)
            slots += [slot] * len(tokens)
            positions += range(live.length, live.length + len(tokens))
            selected += range(len(ids) - logits, len(ids))
            live.length += len(tokens)
        count, hidden = len(ids), self._programs.hidden
        if count > self.pass_tokens:
            raise ValueError(f"a pass has more than {self.pass_tokens} tokens")
        if not count:
            return np.empty((0, hidden.width), FLOAT32)
        self._tabulate(max(positions) + 1)
        id_array, slot_array, position_array = np.array([ids, slots, positions], np.int64)
        for entry in trunk.entries:
            rows = self._rows(trunk, entry, count)
            if (table := self._tables.get(entry.array)) is None:
                rows[...] = self._program.by_token[entry.array](id_array)
            else:
                table.take(position_array, 0, rows, "clip")
        cached = _native.Pass(
            sequences.own.native,
            sequences.source.native if sequences.source else None,
            slot_array,
            position_array,
            np.array(selected, np.int64),
            self._source_lengths,
            self._biases,
        )
        self._run(self._loaded.trunk, [count, len(selected)], timing, cached)
        rows = self._rows(trunk, hidden.matrix, len(selected), count * trunk.floats[1])
        return rows[:, hidden.first : hidden.first + hidden.width].copy()

    def _logits(self, chunks: Sequence[Chunk], hidden: Array, timing: Timing) -> list[Array]:
        head, logits, projection = (
            self._programs.head,
            self._programs.logits,
            self._loaded.projection,
        )
        most = self._most_chosen if projection else -1
        are_whole = [each.among is None or len(each.among) > most for each in chunks]
        whole = hidden
        if not all(are_whole):
            whole = hidden[np.repeat(are_whole, [each.logits for each in chunks])]
        if len(whole):
            self._rows(head, head.entries[0], len(whole))[...] = whole
            self._run(self._loaded.head, [len(whole)], timing)
        all_logits, taken, results = self._rows(head, logits, len(whole)), 0, []
        stops = itertools.accumulate(each.logits for each in chunks)
        for (_, _, count, among), is_whole, stop in zip(chunks, are_whole, stops, strict=True):
            if is_whole:
                own, taken = all_logits[taken : taken + count], taken + count
                results.append(own if among is None else _taken_in_place(own, among))
                continue
            assert projection and among is not None
            started, out = time.perf_counter(), np.empty((count, len(among)), FLOAT32)
            if out.size:
                rows, columns = hidden[stop - count : stop], np.asarray(among, np.int64)
                projection.multiply_chosen(rows, out, columns, logits.bias, self._work.pool)
            timing.add_one(MatrixKind.LINEAR, time.perf_counter() - started)
            results.append(out)
        return results

    def _run(
        self,
        program: _native.TokenProgram,
        rows: Sequence[int],
        timing: Timing,
        cached: _native.Pass | None = None,
    ) -> None:
        """To the token program, a pass is one sequence with so many rows on each level."""
        starts = list(np.array([(0, each) for each in (1, *rows)], np.int64))
        timing.add(program.run(self._arena, starts, [], [], self._work.pool, timing.is_on, cached))

    def _rows(self, layout: Layout, matrix: Matrix, count: int, level_start: int = 0) -> Array:
        start = level_start + layout.places[matrix] * count
        return self._arena[start : start + count * matrix.width].reshape(count, matrix.width)

    def _tabulate(self, positions: int) -> None:
        most = self._program.positions
        if most is not None and positions > most:
            raise ValueError(f"the model has no positions beyond {most}")
        while (start := self._tabulated) < positions:
            stop = min(start + POSITION_BLOCK, most or start + POSITION_BLOCK)
            for name, table in self._tables.items():
                table[start:stop] = self._program.by_position[name](start, stop)
            self._tabulated = stop


def _taken_in_place(logits: Array, among: Array) -> Array:
    """Many rows that each choose most of the vocabulary would otherwise take twice the memory."""
    if len(among) > logits.shape[1]:
        return logits[:, among]
    for row in logits:
        row[: len(among)] = row[among]
    return logits[:, : len(among)]
